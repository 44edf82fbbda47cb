import numpy as np

from cytoray.data.dataset import open_dataset
from cytoray.evaluation.detection import Detections, Evaluation
from cytoray.reports.page import report_files
from cytoray.training.task import Progress
from helpers import write_coco

MARKUP = r"<img src=x onerror=alert(1)> $\oops{$"


def test_users_text_stays_text_even_when_nothing_was_found(tmp_path):
    write_coco(tmp_path, [[MARKUP], []])
    dataset = open_dataset(str(tmp_path))
    dataset.samples[0].name = MARKUP
    evaluation = Evaluation.of(dataset.samples, [MARKUP], [Detections(np.zeros((0, 4)), np.zeros((0, 1)))] * 2)
    metrics = {"model": MARKUP, "threshold": 0.5, "synthetic": False, "notes": [MARKUP], "data": dataset.describe()}
    page = report_files("Title", metrics | {"test": evaluation.summary(0.5)}, "test", evaluation)[
        "report.html"
    ].decode()
    assert "<img src=x" not in page
    assert page.count("&lt;img src=x") == 5


def test_a_kind_without_illustrations_gets_its_figures_and_curves():
    summary = {"images": 12, "groups": 3, "auc": 0.75, "intervals": {"auc": [0.5, 0.9]}}
    metrics = {"threshold": 0.5, "synthetic": False, "data": {}, "test": summary}
    files = report_files("Title", metrics, "test", object(), [Progress("only", 2, 2, {"loss": 1})])
    assert list(files) == ["report.html", "figures/loss.png"]
    assert all(text in files["report.html"].decode() for text in ("12 images in 3 groups", "0.750 (0.500–0.900)"))


def test_a_second_model_gets_a_column():
    first, second = ({"images": 12, "groups": 3, "auc": auc, "intervals": {"auc": [0.5, 0.9]}} for auc in (0.75, 0.625))
    metrics = {"model": "models:/a/2", "threshold": 0.5, "synthetic": False, "data": {}, "test": first}
    metrics["against"] = {"model": "models:/a/1", "test": second}
    page = report_files("Title", metrics, "test", object())["report.html"].decode()
    assert "<th>models:/a/1<br>" in page
    assert "<td>0.750 (0.500–0.900)</td><td>0.625 (0.500–0.900)</td>" in page
