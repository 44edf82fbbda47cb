"""Accuracy and time on CRIC, beside the peer, on one split in one run.

    python benchmarks/cric.py CRIC_FOLDER OUT_FOLDER [RUN ...]

Ours is timed as the whole command, from an empty CYTORAY_HOME. The peer is timed for its training alone.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import cytoray
import peer
from cytoray.data.dataset import open_dataset
from cytoray.data.samples import Dataset
from cytoray.data.splits import assign_splits
from cytoray.evaluation.detection import Evaluation
from cytoray.evaluation.intervals import bootstrap, mcnemar
from cytoray.methods.base import OperatingPoint
from cytoray.reports.wording import METRIC_NAMES, cases, with_interval
from cytoray.training.hardware import tune_process

METRICS = ("ap", "ap50", "ar", "ap50_any", "sensitivity", "precision", "false_per_image")
RUNS = {
    "quick": ["--recipe=quick"],
    "best-H": ["--recipe=best"],
    "peer": None,
    "quick-joint": ["--recipe=quick", "--set=joint=true"],
}
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
PAIRS = [("quick", "peer"), ("best-H", "peer"), ("quick-joint", "quick")]


class Result(NamedTuple):
    seconds: float
    threshold: float
    val: Evaluation
    test: Evaluation


def run_ours(dataset: Dataset, options: list[str], out: Path) -> Result:
    os.environ["CYTORAY_HOME"] = tempfile.mkdtemp(prefix="home-", dir=out.parent)
    command = [sys.executable, "-m", "cytoray", "pgcc", f"--data={dataset.uri}", f"--out={out}", *options]
    started = time.perf_counter()
    subprocess.run(
        command, check=True, stdout=sys.stderr, env=ENVIRONMENT | {"CYTORAY_HOME": os.environ["CYTORAY_HOME"]}
    )
    seconds = time.perf_counter() - started
    model = cytoray.load("models:/pgcc@champion")
    assert set(model.card.trained_on) == {sample.content for sample in dataset.part("train")}, "the splits differ"
    parts = (dataset.part("val"), dataset.part("test"))
    scored = [Evaluation.of(part, model.card.classes, list(model.score_samples(part, None))) for part in parts]
    return Result(seconds, model.card.threshold, *scored)


def run_peer(dataset: Dataset) -> Result:
    classes = [name for name in dataset.class_counts() if not dataset.hierarchy[name].normal]
    started = time.perf_counter()
    network = peer.train(dataset.part("train"), classes)
    seconds = time.perf_counter() - started
    val, test = (peer.evaluate(network, dataset.part(split), classes) for split in ("val", "test"))
    return Result(
        seconds, val.threshold_for(OperatingPoint.sensitivity, OperatingPoint.most_false_per_image), val, test
    )


def compare(first: Result, second: Result) -> str:
    def ratio(weights: np.ndarray | None = None) -> np.ndarray:
        return np.divide([first.test.headline(weights)["ap"]], second.test.headline(weights)["ap"])

    ((low, high),) = bootstrap(ratio, [sample.group for sample in first.test.samples])
    p = mcnemar(first.test.hits(first.threshold), second.test.hits(second.threshold))
    return f"{ratio()[0]:.2f} ({low:.2f}–{high:.2f}) | {p:.2g}"


def tables(results: dict[str, Result]) -> Iterator[str]:
    for split in ("val", "test"):
        summaries = {name: getattr(result, split).summary(result.threshold) for name, result in results.items()}
        scored = cases(next(iter(summaries.values())))
        yield f"\n{split}: {scored}\n\n| | seconds | {' | '.join(map(METRIC_NAMES.get, METRICS))} |"
        yield "| --- " * (len(METRICS) + 2) + "|"
        for name, summary in summaries.items():
            figures = " | ".join(with_interval(summary, metric) for metric in METRICS)
            yield f"| {name} | {results[name].seconds:.0f} | {figures} |"
    yield "\n| test, paired | ratio of AP | McNemar's p |\n| --- | --- | --- |"
    for first, second in PAIRS:
        if first in results and second in results:
            yield f"| {first} to {second} | {compare(results[first], results[second])} |"


def main(data: str, out: Path, names: list[str]) -> None:
    runs = {name: RUNS[name] for name in names or RUNS}
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    out.mkdir(parents=True, exist_ok=True)
    dataset = open_dataset(data)
    with tempfile.TemporaryDirectory() as ledger:
        assign_splits(dataset, ledger)
    tune_process()  # The peer gets the same allocator settings as our workers.
    results = {}
    for name, options in runs.items():
        results[name] = run_peer(dataset) if options is None else run_ours(dataset, options, out / name)
        (out / "results.md").write_text("\n".join(tables(results)))
    print((out / "results.md").read_text())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).absolute(), sys.argv[3:])
