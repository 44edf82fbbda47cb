"""The cell classifiers on public data, split by group. It uses the job's own loop, without Ray.

    python benchmarks/classifiers.py DATA_FOLDER OUT_FOLDER [--validation] ['DATA METHOD RECIPE KEY=VALUE ...' ...]

DATA_FOLDER holds sipakmed, herlev and cric. With --validation, the test split is not scored.
"""

import argparse
import dataclasses
import time

from cytoray.data.dataset import open_dataset
from cytoray.data.splits import assign_splits
from cytoray.data.training_tiles import build_tiles
from cytoray.methods import get_method
from cytoray.methods.job import Job
from cytoray.recipes import override, parse_settings
from cytoray.reports.wording import cases, metric_name, with_interval
from cytoray.training.feed import Feed
from cytoray.training.hardware import local_device, tune_process

RUNS = [f"{data} lcc best" for data in ("sipakmed", "herlev", "cric")]
METRICS = ("accuracy", "balanced_accuracy", "binary_accuracy", "sensitivity", "specificity", "calibration_error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("runs", nargs="*", default=RUNS)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_intermixed_args()
    tune_process()
    print(
        f"| run | seconds | cases | {' | '.join(map(metric_name, METRICS))} |\n" + "| --- " * (len(METRICS) + 3) + "|"
    )
    for run in options.runs:
        data, name, base, *settings = run.split()
        method, dataset, started = get_method(name), open_dataset(f"{options.data}/{data}"), time.perf_counter()
        recipe = override(method.recipes[base], parse_settings(settings))
        method.kind.select(dataset)
        assign_splits(dataset, f"{options.out}/splits")
        method.kind.arrange(dataset)
        plan = method.plan(recipe, dataset)
        job = Job.of(method, recipe, plan, dataset, 0, options.out)
        job = dataclasses.replace(job, held_out={"val": job.held_out["val"]}) if options.validation else job
        trained = job(Feed(build_tiles(dataset, plan.tiling, f"{options.out}/tiles"), local_device()), lambda _: None)
        seconds, threshold = time.perf_counter() - started, job.operating_point(trained)[0]
        for split in job.held_out:
            summary = job.judge(trained, split).summary(threshold)
            figures = " | ".join(with_interval(summary, metric) for metric in METRICS)
            print(f"| {run} | {seconds:.0f} | {split}, {cases(summary)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
