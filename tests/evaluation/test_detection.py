import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cytoray.data.samples import Cell, Sample
from cytoray.evaluation.detection import Detections, Evaluation
from cytoray.evaluation.intervals import bootstrap, mcnemar
from cytoray.evaluation.predictions import predictions
from helpers import random_boxes

CLASSES = ("a", "absent", "b", "c")


def sample(name, boxes, labels, group=None):
    cells = [Cell(tuple(box), label, "") for box, label in zip(boxes, labels, strict=True)]
    return Sample(name, cells, size=(1000, 1000), group=group or name)


def coco_figures(evaluation):
    def entries(findings):
        rows = [
            (image, *row) for image, f in enumerate(findings) for row in zip(f.boxes, f.labels, f.scores, strict=True)
        ]
        return [
            {"id": number + 1, "image_id": image, "category_id": int(label), "score": float(score), "iscrowd": 0}
            | {"area": 100, "bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]}
            for number, (image, box, label, score) in enumerate(rows)
        ]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(evaluation.samples))],
        "categories": [{"id": label} for label in range(len(CLASSES))],
        "annotations": entries(evaluation.truth),
    }
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(entries(evaluation.labels)), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[[0, 1, 8]]


@pytest.mark.parametrize("seed", range(4))
def test_ap_and_ar_are_those_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    samples, found = [], []
    for image in range(12):
        truth = random_boxes(random.integers(0, 9), seed=100 * seed + image).numpy()
        samples.append(sample(str(image), truth, random.choice(["a", "b", "c"], len(truth))))
        near = np.repeat(truth, 3, 0) + random.normal(0, 1.5, (3 * len(truth), 4))
        boxes = np.vstack([near, random_boxes(int(random.choice([0, 5, 130])), seed=seed + image).numpy()])
        found.append(Detections(boxes, random.dirichlet(np.ones(5), len(boxes))[:, :4]))
    evaluation = Evaluation.of(samples, CLASSES, found)
    ours = evaluation.headline()
    assert ours["ap"] > 0.01
    assert [ours["ap"], ours["ap50"], ours["ar"]] == pytest.approx(coco_figures(evaluation), abs=1e-6)


@pytest.fixture
def by_hand():
    """Of three cells, one is found, one is found under the wrong class, and one is missed. One alarm is false."""
    first, second, third = [0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]
    found = [
        Detections(np.array([first, third], float), np.array([[0.9, 0, 0, 0], [0, 0, 0, 0.6]])),
        Detections(np.array([second], float), np.array([[0.3, 0, 0.1, 0]])),
    ]
    samples = [sample("x", [first, second], ["a", "c"]), sample("y", [second], ["b"])]
    return Evaluation.of(samples, CLASSES, found)


def test_counts_by_hand(by_hand):
    summary = by_hand.summary(0.35)
    assert (summary["tp"], summary["fp"], summary["fn"], summary["false_per_image"]) == (2, 1, 1, 0.5)
    assert summary["sensitivity"] == summary["precision"] == pytest.approx(2 / 3)
    assert summary["ap50_any"] == pytest.approx((34 + 33 * 2 / 3) / 101)
    assert summary["classes"]["absent"]["ap"] is None
    assert [summary["classes"]["b"][key] for key in ("cells", "flagged", "tp", "fn", "ap")] == [1, 1, 0, 1, 1]
    assert summary["classes"]["b"]["intervals"]["ap"] is None
    assert by_hand.hits(0.35).tolist() == [True, False, True]


def test_the_operating_point_seeks_sensitivity_within_the_false_alarms_allowed(by_hand):
    thresholds = [by_hand.threshold_for(*wish) for wish in ((0.3, 9), (0.9, 9), (0.9, 0.1))]
    assert thresholds == pytest.approx([0.9, 0.4, 0.9])


def test_a_cell_in_doubt_between_classes_is_flagged_once():
    rows = predictions(Detections(np.array([[1.0, 2, 3, 4]]), np.array([[0.25, 0, 0.3, 0.2]])), CLASSES, 0.4)
    assert [(row.label, row.score, row.probability, row.rank, row.flagged) for row in rows] == [
        ("b", 0.75, 0.3, 1, True),
        ("a", 0.45, 0.25, 2, False),
        ("c", 0.2, 0.2, 3, False),
    ]


def test_repeating_images_within_their_groups_narrows_no_interval():
    def interval(repeats):
        values = np.repeat(np.arange(10.0), repeats)
        return bootstrap(lambda weights: np.array([weights @ values / weights.sum()]), values.astype(str))

    assert interval(1) == pytest.approx(interval(20))
    assert interval(1)[0] == pytest.approx([4.5 - 1.78, 4.5 + 1.78], abs=0.3)


def test_a_faultless_few_still_get_an_interval():
    box = np.array([[0.0, 0, 10, 10]])
    samples = [sample(name, box, ["a"]) for name in "xyz"]
    summary = Evaluation.of(samples, CLASSES, [Detections(box, np.array([[0.9, 0, 0, 0]]))] * 3).summary(0.5)
    assert summary["intervals"]["sensitivity"] == pytest.approx([0.025 ** (1 / 3), 1])


def test_mcnemar_by_hand():
    first, second = np.array([[1] * 5 + [0, 1, 0], [0] * 5 + [1, 1, 0]], bool)
    assert mcnemar(first, second) == pytest.approx(2 * 7 / 64)
    assert mcnemar(first, first) == 1
