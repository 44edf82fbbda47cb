"""Accuracy and time on CRIC, beside the peer, on one split in one run.

    python benchmarks/cric.py CRIC_FOLDER OUT_FOLDER

Ours is timed as the whole command, from an empty CYTORAY_HOME. The peer is timed for its training alone.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cytoray
import peer
from cytoray.data.dataset import open_dataset
from cytoray.data.splits import assign_splits
from cytoray.evaluation.detection import Evaluation
from cytoray.evaluation.intervals import bootstrap, mcnemar
from cytoray.methods.base import OperatingPoint
from cytoray.reports.wording import METRIC_NAMES, cases, with_interval

RUNS = {
    "quick": ["--recipe=quick"],
    "best-H": ["--recipe=best"],
    "best-A": ["--recipe=best", "--set=cbcd=false", "--set=cellsgd=false", "--set=ccfs=false"],
}


def main(data: str, out: Path) -> None:
    rows: dict[str, dict] = {}
    scored: dict[str, tuple[Evaluation, float]] = {}

    def record(name: str, seconds: float, val: dict, test: dict) -> None:
        rows[name] = {"seconds": seconds, "val": val, "test": test}
        (out / "results.json").write_text(json.dumps(rows, indent=2))

    out.mkdir(parents=True, exist_ok=True)
    dataset = open_dataset(data)
    with tempfile.TemporaryDirectory() as ledger:
        assign_splits(dataset, ledger)
    val, test = dataset.part("val"), dataset.part("test")
    for name, options in RUNS.items():
        os.environ["CYTORAY_HOME"] = tempfile.mkdtemp(prefix=f"home-{name}-", dir=out)
        started = time.perf_counter()
        command = [sys.executable, "-m", "cytoray", "pgcc", f"--data={data}", f"--out={out / name}", *options]
        subprocess.run(command, check=True, stdout=sys.stderr)
        metrics = json.loads((out / name / "metrics.json").read_text())
        record(name, time.perf_counter() - started, metrics["val"], metrics["test"])
        model = cytoray.load(metrics["model"])
        assert not {sample.content for sample in val + test} & set(model.card.trained_on), "the splits differ"
        classes = list(model.card.classes)
        scored[name] = Evaluation.of(test, classes, list(model.detect_samples(test, None))), model.card.threshold

    started = time.perf_counter()
    network = peer.train(dataset.part("train"), classes)
    seconds = time.perf_counter() - started
    on_val, on_test = (peer.evaluate(network, samples, classes) for samples in (val, test))
    threshold = on_val.threshold_for(OperatingPoint.sensitivity, OperatingPoint.most_false_per_image)
    record("peer", seconds, on_val.summary(threshold), on_test.summary(threshold))
    scored["peer"] = on_test, threshold

    for split in ("val", "test"):
        print(f"\n{split}: {cases(rows['peer'][split])}\n\n| | seconds | {' | '.join(METRIC_NAMES.values())} |")
        print("| --- " * (len(METRIC_NAMES) + 2) + "|")
        for name, row in rows.items():
            figures = " | ".join(with_interval(row[split], metric) for metric in METRIC_NAMES)
            print(f"| {name} | {row['seconds']:.0f} | {figures} |")
    print("\n| test, paired | ratio of AP | McNemar's p |\n| --- | --- | --- |")
    for first, second in (("quick", "peer"), ("best-H", "peer"), ("best-A", "peer"), ("best-H", "best-A")):
        print(f"| {first} to {second} | {compare(*scored[first], *scored[second])} |")


def compare(first: Evaluation, first_threshold: float, second: Evaluation, second_threshold: float) -> str:
    def ratio(weights: np.ndarray | None = None) -> np.ndarray:
        return np.array([first.headline(weights)["ap"] / second.headline(weights)["ap"]])

    ((low, high),) = bootstrap(ratio, [sample.group for sample in first.samples])
    p = mcnemar(first.hits(first_threshold), second.hits(second_threshold))
    return f"{ratio()[0]:.2f} ({low:.2f}–{high:.2f}) | {p:.2g}"


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).absolute())
