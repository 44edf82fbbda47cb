"""DA-SimCLR on CRIC's tiles, split by field, from normal tiles alone. It uses the job's own loop, without Ray.

python benchmarks/screening.py CRIC_FOLDER OUT_FOLDER [RUN ...]
"""

import argparse
import time
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from cytoray.data.dataset import open_dataset
from cytoray.data.samples import Dataset
from cytoray.data.splits import assign_splits
from cytoray.data.training_tiles import build_tiles
from cytoray.methods import get_method
from cytoray.methods.job import Job, Trained
from cytoray.recipes import override
from cytoray.reports.wording import DOWNSTREAM, cases, metric_name, with_interval
from cytoray.training.feed import Feed
from cytoray.training.hardware import local_device, tune_process

METHOD = get_method("dasimclr")
FROZEN, PLAIN = {"pretrain": False}, {"features": {"nuclei": 0, "top": 0.1}}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "best": ("best", {}),
    "frozen": ("best", FROZEN),
    "unweighted": ("best", PLAIN),
    "unweighted-frozen": ("best", PLAIN | FROZEN),
    "paper-frozen": ("paper", FROZEN | {"backbone.weights": "pretrained"}),
    "paper-short": ("paper", {"schedule.epochs": 1.5}),
}
METRICS = ("auc", "auc_any", "auc_darkness", "sensitivity", "specificity", "iou")


def run(dataset: Dataset, name: str, root: str) -> tuple[Job, Trained]:
    recipe = override(METHOD.recipes[RUNS[name][0]], RUNS[name][1])
    METHOD.kind.arrange(dataset)
    plan = METHOD.plan(recipe, dataset)
    job = Job.of(METHOD, recipe, plan, dataset, 0, root)
    return job, job(Feed(build_tiles(dataset, plan.tiling, f"{root}/tiles"), local_device()), lambda _: None)


def show(title: str, summary: dict[str, Any]) -> None:
    print(f"| {title} | {cases(summary)}, {summary['abnormal_groups']} abnormal | ", end="")
    print(" | ".join(with_interval(summary, metric) for metric in METRICS), "|", flush=True)


def across_folds(data: str, name: str, root: str) -> dict[str, Any]:
    """Every field is scored once, by a model that was fitted to the other three quarters."""
    samples, found, fields = [], [], open_dataset(data).samples
    high = [any(cell.label in ("ASC-H", "HSIL") for cell in field.cells) for field in fields]
    for _, unseen in StratifiedGroupKFold(4, shuffle=True, random_state=0).split(
        high, high, [each.group for each in fields]
    ):
        dataset = open_dataset(data)
        for number, sample in enumerate(dataset.samples):
            sample.split = "train" if number not in unseen else ("val", "test")[np.searchsorted(unseen, number) % 2]
        job, trained = run(dataset, name, root)
        samples += job.held_out["val"] + job.held_out["test"]
        found += trained.found["val"] + trained.found["test"]
    return METHOD.kind.judge(samples, job.plan.classes, found).summary(np.inf) | dict.fromkeys(
        ("sensitivity", "specificity")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("runs", nargs="*", help=f"Any of {', '.join(RUNS)}, also as folds:RUN.")
    options = parser.parse_args()
    tune_process()
    print(f"| run | cases | {' | '.join(map(metric_name, METRICS))} |\n" + "| --- " * (len(METRICS) + 2) + "|")
    for name in options.runs or [*RUNS, "folds:frozen"]:
        if name.startswith("folds:"):
            show(name, across_folds(options.data, name.removeprefix("folds:"), options.out))
            continue
        dataset, started = open_dataset(options.data), time.perf_counter()
        assign_splits(dataset, f"{options.out}/splits")
        job, trained = run(dataset, name, options.out)
        seconds, threshold = time.perf_counter() - started, job.operating_point(trained)[0]
        for split in ("val", "test"):
            show(f"{name}, {seconds:.0f} s, {split}", job.judge(trained, split).summary(threshold))
        if name.startswith("paper"):
            for model, row in METHOD.analyse(job.recipe, job.judge(trained, "val", "test"))[0]["folds"][
                "models"
            ].items():
                print(f"| {name}, {DOWNSTREAM[model]} in four folds | | {with_interval(row, 'auc')} |", flush=True)


if __name__ == "__main__":
    main()
