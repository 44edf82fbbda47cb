import math

import pytest
import torch

from cytoray.methods.pgcc.augmentation import draw_operations
from cytoray.methods.pgcc.cbcd import copy_probability, draw_showings
from cytoray.methods.pgcc.ccfs import FeatureCentres
from cytoray.methods.pgcc.groups import Group
from cytoray.methods.pgcc.model import in_context
from cytoray.methods.pgcc.recipe import BalanceSettings


def test_copy_probability_by_hand():
    """Totals 3, 1 and 0 give rarities 4/3, 4 and 0."""
    counts = torch.tensor([[1, 0, 0], [0, 1, 0], [2, 1, 0], [1, 1, 0], [0, 0, 0]])
    e = math.exp
    expected = [e(4 / 3) / (e(4 / 3) + 2), 0.8, e(8 / 9) / (e(8 / 9) + e(4 / 3) + 1), e(2) / (e(2 / 3) + e(2) + 1), 0.2]
    assert copy_probability(counts, torch.tensor([3, 1, 0])).tolist() == pytest.approx(expected, abs=1e-4)
    assert copy_probability(torch.tensor([[0, 1]]), torch.tensor([10**7, 1])).item() == 0.8


def test_a_tile_is_shown_once_and_again_while_the_coin_comes_up():
    showings = draw_showings(torch.tensor([0.2, 0.8]).expand(40_000, 2), torch.Generator().manual_seed(0))
    assert showings.min() == 1
    assert showings.double().mean(0).tolist() == pytest.approx([1.25, 5], rel=0.02)


def test_only_copies_are_transformed_each_by_one_family():
    torch.manual_seed(0)
    copies = torch.arange(20_000) % 2 == 0
    magnitudes = torch.stack(draw_operations(copies, BalanceSettings())).abs()
    assert not magnitudes[:, ~copies].any()
    assert 0.5 <= magnitudes[magnitudes > 0].min() <= magnitudes.max() <= 1
    drawn = torch.stack([family.sum(0) for family in (magnitudes[:, copies] > 0).split(3)], 1)
    kinds, counts = drawn.unique(dim=0, return_counts=True)
    assert kinds.tolist() == [[0, 0, 1], [0, 2, 0], [2, 0, 0]]
    assert (counts / 10_000).tolist() == pytest.approx([0.5, 0.4, 0.1], abs=0.02)


def show(centres, features, label, cluster=0, momentum=0.99):
    count = len(features)
    marks = (torch.full((count,), label), torch.full((count,), cluster), torch.ones(count, dtype=torch.bool))
    centres.update(centres.tally(torch.tensor(features), *marks), momentum)


def test_centres_start_at_the_mean_and_forget_no_slower_than_tau():
    centres, seen = FeatureCentres(2, 1), []
    for features in ([[1.0], [3]], [[4.0]], [[13.0]]):
        show(centres, features, label=2, momentum=0.6)
        seen.append(centres.centres[2].item())
    assert seen == pytest.approx([2, 0.5 * 2 + 0.5 * 4, 0.6 * 3 + 0.4 * 13])
    assert centres.updates.tolist() == [0, 0, 3, 0]


def test_a_cell_takes_the_class_of_the_most_similar_started_centre():
    centres = FeatureCentres(3, 2)
    show(centres, [[100.0, 0]], label=1)
    show(centres, [[0.0, 1]], label=2, cluster=1)
    corrected, judged = centres.correct(torch.tensor([[1.0, 2], [2, 1], [-1, -2]]), torch.tensor([1, 1, 3]))
    assert (corrected.tolist(), judged.tolist()) == ([2, 1, 1], [True, True, False])


def test_a_head_calls_other_groups_cells_background():
    group = Group("basal_cluster", ("HSIL", "SCC"), cluster=True)
    assert group.local_labels(["LSIL", "HSIL", "SCC"]) == [[0, 0], [0, 0], [0, 1], [0, 2]]


def test_context_moves_the_class_and_never_the_score():
    moved = in_context(torch.tensor([[[1.0, 0], [0, 0.5], [0, 0]]]), 0.25)
    assert moved.flatten().tolist() == pytest.approx([0.95, 0.05, 0.1, 0.4, 0, 0])
