import numpy as np
import pytest

from cytoray.data.hierarchy import load_hierarchy
from cytoray.data.samples import Cell, Sample
from cytoray.evaluation.classification import CellScores, Classification, Taxonomy

COUNTS = {"NILM": 900, "ASC-US": 50, "LSIL": 25, "HSIL": 25}
TAXONOMY = Taxonomy.of(load_hierarchy("bethesda"), COUNTS, "finest")
CASES = [
    ("NILM", [0.9, 0.1, 0, 0]),
    ("NILM", [0.4, 0.3, 0.3, 0]),
    ("ASC-US", [0, 0.2, 0.8, 0]),
    ("HSIL", [0.6, 0, 0, 0.4]),
]


def judged(cases=CASES, taxonomy=TAXONOMY, balance=0):
    samples = [Sample(str(n), [Cell((0, 0, 1, 1), label, "")], group=str(n)) for n, (label, _) in enumerate(cases)]
    for sample in samples:
        entry = load_hierarchy("bethesda")[sample.cells[0].label]
        sample.grades = entry.name, entry.middle, "normal" if entry.normal else "abnormal"
    return Classification(samples, taxonomy, [CellScores(np.array(each), np.zeros(2)) for _, each in cases], balance)


def test_every_level_by_hand_with_a_class_absent():
    summary = judged().summary(0.5)
    levels = summary["levels"]
    assert summary["cells"] == 4
    assert [level["accuracy"] for level in levels.values()] == [0.5, 0.5, 0.5]
    assert [level["balanced_accuracy"] for level in levels.values()] == pytest.approx([1 / 3, 0.5, 0.5])
    assert levels["middle"]["confusion"] == [[1, 1, 0], [0, 1, 0], [1, 0, 0]]
    assert (levels["binary"]["auc"], levels["finest"]["specificity"]) == (0.75, pytest.approx((0.5 + 1 + 1) / 3))
    assert summary["calibration_error"] == pytest.approx((0.1 + 0.6 + 0.8 + 0.6) / 4)
    assert (summary["classes"]["LSIL"]["accuracy"], summary["classes"]["HSIL"]["flagged"]) == (None, 0)


def test_the_operating_point_moves_flags_and_not_answers():
    low = judged().overall(0.35)
    assert [low[name] for name in ("sensitivity", "specificity", "precision", "f1")] == pytest.approx(
        [1, 0.5, 2 / 3, 0.8]
    )
    assert low["binary_accuracy"] == judged().overall(0.9)["binary_accuracy"]


def test_balance_favours_rare_classes_but_not_at_the_binary_level():
    assert [judged(balance=balance).answers["finest"][3] for balance in (0, 0.5)] == [0, 3]
    assert judged(balance=1).answers["binary"][3] == 0


def test_a_binary_model_is_scored_on_each_subtype():
    binary = Taxonomy.of(load_hierarchy("bethesda"), COUNTS, "binary")
    summary = judged([("NILM", [0.8, 0.2]), ("LSIL", [0.1, 0.9]), ("HSIL", [0.7, 0.3])], binary).summary(0.5)
    assert list(summary["levels"]) == ["binary"]
    assert [row["accuracy"] for row in summary["classes"].values()] == [1, None, 1, 0]


def test_a_missed_cell_of_a_class_that_the_model_lacks_counts_against_its_sensitivity():
    without, with_it = (judged(cases).summary(0.35) for cases in (CASES, [*CASES, ("AGC", [1, 0, 0, 0])]))
    assert (without["sensitivity"], with_it["sensitivity"]) == (1, pytest.approx(2 / 3))
    assert (with_it["accuracy"], with_it["classes"]["AGC"]["flagged"]) == (without["accuracy"], 0)


def test_no_errors_among_a_few_cells_is_no_certainty():
    summary = judged([("NILM", [1, 0, 0, 0]), ("HSIL", [0, 0, 0, 1])] * 5).summary(0.5)
    intervals = [summary["intervals"][name] for name in ("accuracy", "sensitivity", "specificity", "precision")]
    assert max(low for low, _ in [*intervals, summary["levels"]["binary"]["intervals"]["specificity"]]) < 0.7
