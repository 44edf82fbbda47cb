import numpy as np
import pytest

from cytoray.data.hierarchy import load_hierarchy
from cytoray.data.samples import Cell, Sample
from cytoray.evaluation import mining
from cytoray.evaluation.classification import Taxonomy
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.findings import Findings, SlideProfile, entropy
from cytoray.evaluation.grading import CutOffs, Grading, fit_thresholds, judge_grades
from cytoray.evaluation.profiling import Profiling
from cytoray.evaluation.worklist import in_reading_order, profiled

BETHESDA = load_hierarchy("bethesda")
CLASSES = ("NILM", "ASC-US", "koilocyte", "ASC-H", "SCC")
CUT_OFFS = CutOffs.of(CLASSES[1:])
FITTED = Grading(0.5, {"ASC-US+": 2, "LSIL+": 2, "HSIL+": 1})
NORMAL, LOW, HIGH = [0.9, 0.1, 0, 0, 0], [0.2, 0.2, 0.6, 0, 0], [0.1, 0, 0.2, 0.7, 0]


def findings(*rows):
    each = np.reshape(rows, (-1, 5))
    scores, boxes = 1 - each[:, 0], np.arange(len(each))[:, None] * 100.0 + [0, 0, 90, 90]
    return Findings(CLASSES, boxes, each.argmax(1), scores, scores > 0.3, entropy(each), each, 10.0 + boxes[:, 0])


def slide(name, *rows, cells=4, grading=FITTED, problem=""):
    profile = SlideProfile(name, name, name, "screened", problem, squamous_cells=cells)
    return profiled(profile, findings(*rows), ["NILM"], CUT_OFFS, grading, 4)


def test_the_profile_by_hand():
    """Koilocytes count as LSIL, and ASC-H towards HSIL+."""
    profile = slide("a", HIGH, LOW, *[NORMAL] * 4)
    assert profile.evidence == pytest.approx({"ASC-US+": 2.9, "LSIL+": 2.9, "HSIL+": 1.7, "SCC": 0})
    assert profile.counts == {"NILM": 4, "ASC-US": 0, "koilocyte": 1, "ASC-H": 1, "SCC": 0}
    assert (profile.grade, profile.abnormal_to_normal, profile.nuclear_areas["NILM"]["p50"]) == ("HSIL+", 0.5, 360)


@pytest.mark.parametrize("thresholds", [{}, {"HSIL+": 1}])
def test_no_slide_is_negative_without_the_lowest_threshold(thresholds):
    assert slide("a", NORMAL, grading=Grading(0.5, thresholds)).grade is None


def test_high_grade_cells_do_not_pass_under_a_threshold_for_low_grade_ones():
    low_only = Grading(0.5, {"ASC-US+": 90, "LSIL+": 90})
    assert [slide("a", *[cell] * 50, grading=low_only).grade for cell in (LOW, HIGH)] == ["NILM", None]


def test_a_slide_on_which_the_model_finds_few_of_the_cells_is_not_negative():
    blind = slide("a", *[NORMAL] * 24, cells=100)
    assert (blind.status, blind.grade, slide("a", *[NORMAL] * 25, cells=100).grade) == ("inadequate", None, "NILM")


def test_a_damaged_slide_keeps_an_abnormal_grade_and_no_other():
    damaged = [slide("a", cell, problem="Damaged.") for cell in (HIGH, NORMAL)]
    assert [(each.status, each.grade) for each in damaged] == [("unreadable", "HSIL+"), ("unreadable", None)]


def test_a_sparse_slide_is_never_negative_and_keeps_its_rank_if_abnormal():
    slides = [
        slide("negative", NORMAL),
        slide("negative, one doubtful cell", LOW),
        slide("sparse", cells=3),
        SlideProfile("broken", "", "", "unreadable"),
        slide("sparse, one doubtful cell", LOW, cells=3),
        slide("low", *[LOW] * 50),
        slide("sparse, high", HIGH, cells=3),
    ]
    assert [(each.slide, each.status, each.grade) for each in in_reading_order(slides)] == [
        ("sparse, high", "inadequate", "HSIL+"),
        ("low", "screened", "LSIL+"),
        ("sparse, one doubtful cell", "inadequate", None),
        ("broken", "unreadable", None),
        ("sparse", "inadequate", None),
        ("negative, one doubtful cell", "screened", "NILM"),
        ("negative", "screened", "NILM"),
    ]


def test_thresholds_are_fitted_for_sensitivity_and_judged_by_hand():
    labels = ["NILM", "negative", "NILM", "ASCUS", "HSIL", "positive"]
    truth = np.array([CUT_OFFS.truth(label, BETHESDA) for label in labels])
    evidence = np.array([[0, 0, 0, 0], [2, 0, 0, 0], [9, 1, 0, 0], [4, 0, 0, 0], [20, 9, 3, 0], [7, 7, 7, 7]])
    names = list(CUT_OFFS.starts)
    expected = {"ASC-US+": 2.848, "LSIL+": 3.225, "HSIL+": 1.040}  # sinh((arsinh 4 + arsinh 2) / 2), and so on.
    assert fit_thresholds(names, evidence, truth, 1) == pytest.approx(expected, abs=1e-3)
    assert fit_thresholds(names, evidence, truth, 0.3)["ASC-US+"] == pytest.approx((9 * 20) ** 0.5, rel=0.01)

    judged = judge_grades(names, evidence, truth, list("abcdef"), Grading(0.5, {"ASC-US+": 8, "HSIL+": 1.5}))
    lowest = judged["ASC-US+"]  # The last slide is under its threshold, but graded above it.
    assert [lowest[key] for key in ("positive", "negative", "sensitivity", "specificity", "auc")] == pytest.approx(
        [3, 3, 2 / 3, 2 / 3, 7 / 9]
    )
    assert (judged["HSIL+"]["negative"], judged["HSIL+"]["sensitivity"]) == (4, 1)
    assert judged["HSIL+"]["intervals"]["sensitivity"] == pytest.approx([0.025, 1])
    assert "sensitivity" not in judged["LSIL+"]


def test_a_slide_whose_grade_is_withheld_is_neither_cleared_nor_caught():
    low_only = Grading(0.5, {"ASC-US+": 3, "LSIL+": 3})
    labels = ["NILM", "NILM", "NILM", "NILM", "ASC-US", "LSIL", "HSIL"]
    slides = [
        slide("a", *cells, *[NORMAL] * 4, grading=low_only)
        for cells in ([], [LOW], [HIGH], [LOW] * 3, [], [LOW] * 3, [HIGH])
    ]
    assert [each.grade for each in slides] == ["NILM", "NILM", None, "LSIL+", "NILM", "LSIL+", None]

    evidence = np.array([list(each.evidence.values()) for each in slides])
    truth = np.array([CUT_OFFS.truth(label, BETHESDA) for label in labels])
    judged = judge_grades(list(CUT_OFFS.starts), evidence, truth, list("abcdefg"), low_only)
    figures = [judged[name][key] for name in low_only.thresholds for key in ("sensitivity", "specificity")]
    assert figures == pytest.approx([1 / 3, 2 / 4, 1 / 2, 3 / 5])


def test_other_classes_are_cut_offs_in_their_own_order():
    cut_offs = CutOffs.of(["light_dysplastic", "carcinoma_in_situ"])
    assert list(cut_offs.starts) == ["light_dysplastic+", "carcinoma_in_situ"]
    assert cut_offs.truth("normal_columnar", load_hierarchy("herlev")).tolist() == [0, 0]
    assert CutOffs.of(["abnormal"]).truth("LSIL", BETHESDA).tolist() == [1]


def test_mining_skips_cells_that_have_a_label():
    found = findings(HIGH, LOW, [0.6, 0.4, 0, 0, 0], NORMAL)
    assert mining.most_uncertain(found, np.zeros((0, 4))).tolist() == [1, 0, 2, 3]
    assert mining.most_uncertain(found, found.boxes[1:2] + 5).tolist() == [0, 2, 3]
    assert mining.hard_negatives(found, found.boxes[:1], 0.5).tolist() == [1]


def test_a_missed_nucleus_is_a_missed_cell_and_an_unannotated_one_a_false_alarm():
    marks = [(100, "HSIL"), (200, "HSIL"), (300, "NILM"), (400, "NILM")]
    cells = [Cell((x - 45, 55, x + 45, 145), label, "") for x, label in marks]
    sample = Sample("a", cells, size=(800, 200), mpp=0.25, group="g")
    # The second is 11 px from its mark, and 10 px are 2.5 µm.
    boxes = np.array([[x - 10, 90, x + 10, 110] for x in (100, 221, 300, 419, 600)], float)
    abnormal = np.array([0.8, 0.9, 0.7, 0.1, 0.2])
    each = np.column_stack([1 - abnormal, abnormal])
    found = Detections(boxes, each, {"nucleus": boxes})
    taxonomy = Taxonomy.of(BETHESDA, {"NILM": 1, "HSIL": 1}, "finest")
    figures = Profiling([sample], taxonomy, [found], 0).overall(0.5)
    wanted = {"nuclei_found": 0.75, "sensitivity": 0.5, "specificity": 0.5, "false_per_image": 2, "ap_abnormal": 0.25}
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted)
