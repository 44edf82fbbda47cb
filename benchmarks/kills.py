"""Kills a training job's worker or its driver at seeded random moments, and checks that nothing was lost.

python benchmarks/kills.py OUT_FOLDER [--kills 50]
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from mlflow import MlflowClient

_STEPS_PER_KILL = 40
_SETTINGS = {
    "backbone.name": "test_convnext", "backbone.weights": "random", "backbone.frozen_stride": 0,
    "backbone.channels": 32, "detector.head_width": 64, "tiles.cell_size": 16, "view.crop": 64,
    "correction.threshold": 0.2, "precision": "fp32", "checkpoint_seconds": 0,
}  # fmt: skip


def start(home: Path, steps: int) -> psutil.Popen:
    settings = _SETTINGS | {"phase_one.steps": steps, "phase_two.steps": steps}
    command = [sys.executable, "-m", "cytoray", "pgcc", "--recipe", "quick", "--workers", "2", "--out", home / "out"]
    command += [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    return psutil.Popen(command, env=os.environ | {"CYTORAY_HOME": str(home)}, stdout=subprocess.DEVNULL)


def checkpoints(home: Path) -> set[Path]:
    return set(home.glob("stages/*/checkpoint-*"))


def disturbed(home: Path, steps: int, kills: int) -> int:
    """Each kill comes some time after training has got further. Returns how many there were."""
    chance, job = random.Random(0), start(home, steps)
    for done in range(kills):
        before = checkpoints(home)
        while job.poll() is None and checkpoints(home) <= before:
            time.sleep(0.1)
        time.sleep(chance.uniform(0, 2))
        if job.poll() is not None:
            return done if job.returncode == 0 else sys.exit("The job failed.")
        family = job.children(recursive=True)
        workers = [process for process in family if process.is_running() and "RayTrainWorker" in process.name()]
        victims = [chance.choice(workers)] if workers and chance.random() < 0.5 else [job, *family]
        print(f"Kill {done + 1}: {'a worker' if len(victims) == 1 else 'the driver and Ray'}", file=sys.stderr)
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(victims, 10)
        job = job if len(victims) == 1 else start(home, steps)
    return kills if job.wait() == 0 else sys.exit("The job failed.")


def result(home: Path) -> tuple[list[str], list[str], list[tuple[int, float]]]:
    """The hashes of the stages' weights, the status of each run, and the loss curves."""
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("pgcc-synthetic").experiment_id])
    curves = [client.get_metric_history(runs[0].info.run_id, f"{stage}/loss") for stage in ("groups", "fusion")]
    weights = [json.loads(file.read_text())["weights"] for file in sorted(home.glob("stages/*/stage.json"))]
    return weights, [run.info.status for run in runs], sorted((p.step, p.value) for curve in curves for p in curve)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    calm, rough = (options.out.absolute() / name for name in ("undisturbed", "disturbed"))
    for home in (calm, rough):
        shutil.rmtree(home, ignore_errors=True)
    steps = options.kills * _STEPS_PER_KILL // 2
    assert start(calm, steps).wait() == 0
    kills = disturbed(rough, steps, options.kills)
    same = dict(zip(("weights", "runs", "curves"), map(list.__eq__, result(calm), result(rough)), strict=True))
    print(f"After {kills} kills, the same as the undisturbed job: {same}")
    sys.exit(not all(same.values()))


if __name__ == "__main__":
    main()
