import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from cytoray.data.samples import Cell, Sample
from cytoray.evaluation.screening import Screening, TileScores, auc, choose_threshold


def scored(scores, heat=None, occupied=None):
    count = len(scores)
    places = np.array([[100 * tile, 0, 100 * tile + 100, 100] for tile in range(count)], float)
    heat = np.zeros((count, 10, 10)) if heat is None else heat
    return TileScores(
        np.array(scores), heat, np.zeros((count, 2)), np.array(occupied or [True] * count), np.zeros(count), places
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 3)), max_size=30))
def test_auc_is_scikit_learns_with_ties_and_weights(cases):
    scores, abnormal, weights = map(np.array, zip(*cases, (2, True, 1), (3, False, 1), strict=True))
    assert auc(scores, abnormal, weights) == pytest.approx(roc_auc_score(abnormal, scores, sample_weight=weights))


def test_thresholds_by_hand():
    scores, abnormal = np.arange(29.0), np.arange(29) >= 19
    assert choose_threshold(scores, abnormal, 0.9, 0.5) == 20
    assert 17 < choose_threshold(scores[:19], abnormal[:19], 0.9, 0.9) < 17.001
    assert 9 < choose_threshold(scores, abnormal, None, 0.5) < 9.001


def test_which_tiles_count_and_how_a_box_is_scored():
    """By tile: HSIL; a sliver of it; LSIL; 6 % of that; normal; glass."""
    cells = [Cell((60, 20, 104, 60), "HSIL", ""), Cell((270, 0, 310, 60), "LSIL", "")]
    heat = np.zeros((6, 10, 10))
    heat[0, 2:6, 8:] = 1
    found = scored([0.8, 0.9, 0.1, 5, 0.2, 5], heat, [True] * 5 + [False])
    screening = Screening([Sample("a", cells, size=(600, 100))], ["HSIL"], [found])
    assert (screening.units.tile.tolist(), screening.all.tile.tolist()) == ([0, 1, 4], [0, 1, 2, 4])
    summary = screening.summary(0.5)
    assert [summary[name] for name in ("auc", "auc_any", "sensitivity", "specificity")] == [0.5, 0.25, 1, 0.5]
    # The box is x 82.5 to 100 by y 22.5 to 57.5, within a lesion of 40 by 40.
    assert summary["iou"] == pytest.approx(17.5 * 35 / 1600)
    assert summary["intervals"]["auc"] is None


def test_an_image_that_has_only_a_label_counts_once_by_its_worst_tile():
    samples = [Sample(label, label=label, size=(200, 100)) for label in ("abnormal", "normal")]
    found = [scored([0.1, 0.7]), scored([0.6, 0.9], occupied=[True, False])]
    assert Screening(samples, ["abnormal"], found).units.score.tolist() == [0.7, 0.6]
