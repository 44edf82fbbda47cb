"""The cell classifiers on public data, split by group. It uses the job's own loop, without Ray.

    python benchmarks/classifiers.py DATA_FOLDER OUT_FOLDER [--validation] ['DATA METHOD RECIPE KEY=VALUE ...' ...]

DATA_FOLDER holds sipakmed, herlev and cric. With --validation, the test split is not scored. 'DATA baseline' is
logistic regression on frozen DINOv2-S, with the same split.
"""

import argparse
import dataclasses
import time
from itertools import product

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cytoray.data.dataset import open_dataset
from cytoray.data.samples import SPLITS, Dataset, Split
from cytoray.data.splits import assign_splits
from cytoray.evaluation.classification import CellScores, Classification
from cytoray.methods import get_method
from cytoray.methods.cells.network import design
from cytoray.methods.classification import CLASSIFIER, OperatingPoint
from cytoray.methods.job import Job
from cytoray.methods.lcc.method import starting_features
from cytoray.recipes import override, parse_settings
from cytoray.reports.wording import cases, metric_name, with_interval
from cytoray.training.feed import Feed
from cytoray.training.hardware import local_device, tune_process

RUNS = [f"{data} {run}" for data in ("sipakmed", "herlev", "cric") for run in ("lcc best", "baseline")]
METRICS = ("accuracy", "balanced_accuracy", "binary_accuracy", "sensitivity", "specificity", "calibration_error")
FROZEN = {
    "backbone": {"name": "vit_small_patch14_dinov2.lvd142m", "options": {"img_size": 112}},
    "cells.size": 112,
    "correction.layer": None,
}


def trained(dataset: Dataset, splits: list[Split], out: str, name: str, base: str, *settings: str) -> list:
    method = get_method(name)
    recipe = override(method.recipes[base], parse_settings(settings))
    plan = method.plan(recipe, dataset)
    job = Job.of(method, recipe, plan, dataset, 0, out)
    job = dataclasses.replace(job, held_out={split: job.held_out[split] for split in splits})
    result = job(Feed(plan.cut(dataset, f"{out}/tiles"), local_device()), lambda _: None)
    return [job.judge(result, split).summary(job.operating_point(result)[0]) for split in splits]


def baseline(dataset: Dataset, splits: list[Split]) -> list:
    """Its regularisation, and whether it favours rare classes as ours does, are chosen on validation."""
    recipe = override(get_method("lcc").recipes["quick"], FROZEN)
    _, taxonomy, tiling = design(recipe, dataset)
    rows = {split: [sample.split == split for sample in dataset.samples] for split in SPLITS}
    features = starting_features(recipe, dataset, tiling, lambda _: None).float().numpy()
    features = StandardScaler().fit(features[rows["train"]]).transform(features)
    labels = np.array([taxonomy.finest.index(sample.label) for sample in dataset.part("train")])

    def judged(model: LogisticRegression, balance: float, split: Split) -> Classification:
        found = list(map(CellScores, model.predict_proba(own := features[rows[split]]), own))
        return Classification(dataset.part(split), taxonomy, found, balance)

    models = (
        LogisticRegression(alpha=alpha, max_iter=1000).fit(features[rows["train"]], labels) for alpha in (1, 10, 100)
    )
    best = max(
        product(models, (0, recipe.predict.balance)), key=lambda pair: judged(*pair, "val").overall(0.5)["score"]
    )
    threshold = CLASSIFIER.operating_point(judged(*best, "val"), OperatingPoint())[0]
    return [judged(*best, split).summary(threshold) for split in splits]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("runs", nargs="*", default=RUNS)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_intermixed_args()
    splits: list[Split] = ["val"] if options.validation else ["val", "test"]
    tune_process()
    print(
        f"| run | seconds | cases | {' | '.join(map(metric_name, METRICS))} |\n" + "| --- " * (len(METRICS) + 3) + "|"
    )
    for run in options.runs:
        data, *asked = run.split()
        dataset, started = open_dataset(f"{options.data}/{data}"), time.perf_counter()
        CLASSIFIER.select(dataset)
        assign_splits(dataset, f"{options.out}/splits")
        CLASSIFIER.arrange(dataset)
        found = baseline(dataset, splits) if asked == ["baseline"] else trained(dataset, splits, options.out, *asked)
        seconds = time.perf_counter() - started
        for split, summary in zip(splits, found, strict=True):
            figures = " | ".join(with_interval(summary, metric) for metric in METRICS)
            print(f"| {run} | {seconds:.0f} | {split}, {cases(summary)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
