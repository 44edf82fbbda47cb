"""Trials per hour of a search over T, λ and τ, beside the same campaign with reuse switched off.

    python benchmarks/campaign.py CRIC_FOLDER OUT_FOLDER [--trials 30] [--unshared 3] [OPTIONS OF cytoray tune]

Each starts from an empty CYTORAY_HOME. The campaign is timed as the whole command, phase one and start-up included.
Without reuse only the trials' own time counts, and of that only the fastest's.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cytoray.reports.wording import cases, trial_settings, with_interval


def campaign(data: str, out: Path, options: list[str]) -> tuple[float, list[dict[str, str]]]:
    command = [sys.executable, "-m", "cytoray", "tune", "pgcc_thresholds", f"--data={data}", f"--out={out}", *options]
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    with tempfile.TemporaryDirectory() as home:
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=sys.stderr, env=environment | {"CYTORAY_HOME": home})
        seconds = time.perf_counter() - started
    return seconds, list(csv.DictReader((out / "trials.csv").read_text().splitlines()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--unshared", type=int, default=3, help="How many trials to time without reuse.")
    ours, options = parser.parse_known_args()
    seconds, shared = campaign(ours.data, ours.out / "reuse", [f"--trials={ours.trials}", *options])
    _, alone = campaign(ours.data, ours.out / "no-reuse", [f"--trials={ours.unshared}", "--no-reuse", *options])
    summary = json.loads((ours.out / "reuse/campaign.json").read_text())
    fastest = min(float(trial["seconds"]) for trial in alone if trial["state"] == "finished")
    baseline = 3600 * summary["concurrent"] / fastest
    finished = summary["trials"]["finished"]
    print("| | trials | seconds | trials per hour | ratio |\n| --- | --- | --- | --- | --- |")
    print(f"| no reuse, fastest of {len(alone)} | {summary['concurrent']} | {fastest:.0f} | {baseline:.1f} | |")
    for title, count in (("reuse", len(shared)), ("reuse, not counting trials stopped early", finished)):
        rate = 3600 * count / seconds
        print(f"| {title} | {count} | {seconds:.0f} | {rate:.1f} | {rate / baseline:.1f} |")
    print("\n| trial | score with reuse | without | seconds with | without |\n| --- | --- | --- | --- | --- |")
    for first, second in zip(shared, alone, strict=False):
        pairs = [trial[column] for column in ("val_score", "seconds") for trial in (first, second)]
        print(f"| {' | '.join([first['trial'], *pairs])} |")
    print(f"\nBase recipe {summary['base_recipe']}: validation AP {float(shared[0]['val_ap']):.3f}")
    print(f"Winner: {trial_settings(summary['winner']['values'])}")
    for split in ("val", "test"):
        print(f"  {split} AP {with_interval(summary[split], 'ap')}, {cases(summary[split])}")
    print(summary["verdict"])


if __name__ == "__main__":
    main()
