import pytest

from cytoray.cluster.workers import Workers, size_workers
from cytoray.errors import UserError


@pytest.mark.parametrize(
    ("nodes", "asked", "expected"),
    [
        ([{"CPU": 2}], None, Workers(1, False, 2)),
        ([{"CPU": 2}], 3, Workers(3, False, 0.66)),
        ([{}, {"CPU": 4}, {"CPU": 16}], None, Workers(3, False, 5)),
        ([{"CPU": 128}], None, Workers(8, False, 16)),
        ([{"CPU": 4}, {"CPU": 12, "GPU": 4}], None, Workers(4, True, 3)),
        ([{"CPU": 64, "GPU": 8}] * 2, None, Workers(8, True, 8)),
    ],
)
def test_workers_fit_the_cluster(nodes, asked, expected):
    assert size_workers(nodes, asked, batch_size=8) == expected


def test_more_workers_than_gpus_are_refused():
    with pytest.raises(UserError, match="has 1 GPUs"):
        size_workers([{"CPU": 8, "GPU": 1}], 2, batch_size=8)
