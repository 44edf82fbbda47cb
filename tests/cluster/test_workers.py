import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cytoray.cluster.workers import Workers, size_trials, size_workers
from cytoray.errors import UserError


@pytest.mark.parametrize(
    ("nodes", "asked", "expected"),
    [
        ([{"CPU": 2}], None, Workers(1, 0, 2)),
        ([{"CPU": 2}], 3, Workers(3, 0, 0.6666)),
        ([{}, {"CPU": 4}, {"CPU": 16}], None, Workers(3, 0, 5)),
        ([{"CPU": 128}], None, Workers(8, 0, 16)),
        ([{"CPU": 4}, {"CPU": 12, "GPU": 4}], None, Workers(4, 1, 3)),
        ([{"CPU": 64, "GPU": 8}] * 2, None, Workers(8, 1, 8)),
    ],
)
def test_workers_fit_the_cluster(nodes, asked, expected):
    assert size_workers(nodes, asked, batch_size=8) == expected


def test_more_workers_than_gpus_are_refused():
    with pytest.raises(UserError, match="has 1 GPUs"):
        size_workers([{"CPU": 8, "GPU": 1}], 2, batch_size=8)


@pytest.mark.parametrize(
    ("workers", "concurrent", "gpus", "expected"),
    [
        (1, None, None, (2, Workers(1, 1, 8))),
        (1, None, 0.25, (8, Workers(1, 0.25, 2))),
        (1, 6, None, (6, Workers(1, 0.3333, 2))),
        (2, 9, 0.5, (2, Workers(2, 0.5, 4))),
        (2, None, 0, (1, Workers(2, 0, 8))),
    ],
)
def test_trials_share_the_gpus(workers, concurrent, gpus, expected):
    assert size_trials([{"CPU": 16, "GPU": 2}], workers, concurrent, gpus) == expected


@settings(max_examples=300)
@given(
    st.lists(st.fixed_dictionaries({"CPU": st.integers(0, 20), "GPU": st.integers(0, 3)}), min_size=1, max_size=4),
    st.integers(1, 8),
    st.none() | st.integers(1, 12),
    st.none() | st.just(0) | st.floats(0.01, 1),
)
def test_all_concurrent_trials_fit_at_once_or_the_request_is_refused(nodes, workers, concurrent, gpus):
    cards = sum(node["GPU"] for node in nodes)
    try:
        slots, team = size_trials(nodes, workers, concurrent, gpus)
    except UserError:
        assert workers > cards * int(1 / gpus) if gpus else not any(node["CPU"] for node in nodes)
        return

    def room(node):
        by_cpu = int(node["CPU"] / team.cpus + 1e-9) if team.cpus else 10**6
        return min(by_cpu, node["GPU"] * int(1 / team.gpus)) if team.gpus else by_cpu

    assert team.count == workers
    assert team.cpus or team.gpus
    assert 1 <= slots * workers <= sum(map(room, nodes))
