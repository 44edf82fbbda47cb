"""Kills a two-worker job's driver or a worker at seeded random moments, and checks that nothing was lost.

    python benchmarks/kills.py OUT_FOLDER [--kills 50]

Two kills in three come while it trains. The others come at any time from its start to its end, and so also while it
cuts tiles, scores and registers. A job that has finished is compared with an undisturbed one, and the next begins.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from mlflow import MlflowClient

_NAME = "pgcc-synthetic"
_SETTINGS = {
    "backbone.name": "test_convnext", "backbone.weights": "random", "backbone.frozen_stride": 0,
    "backbone.channels": 32, "detector.head_width": 64, "tiles.cell_size": 12, "view.crop": 64,
    "correction.threshold": 0.2, "precision": "fp32", "checkpoint_seconds": 0,
    "phase_one": "{steps: 120, epochs: 0, batch_size: 4}", "phase_two": "{steps: 120, epochs: 0, batch_size: 4}",
}  # fmt: skip


class Job:
    def __init__(self, home: Path) -> None:
        self.home, self.log = home, home / "log"
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "cytoray", "pgcc", "--recipe=quick", "--workers=2", f"--out={self.home}/out"]
        command += [f"--set={name}={value}" for name, value in _SETTINGS.items()]
        with self.log.open("a") as log:
            variables = os.environ | {"CYTORAY_HOME": str(self.home)}
            self.process = psutil.Popen(command, env=variables, stdout=log, stderr=log)

    def outlasts(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.poll() is None

    def await_checkpoint(self) -> None:
        before = self._checkpoints()
        while self._checkpoints() <= before and self.outlasts(0.1):
            pass

    def kill(self, chance: random.Random) -> str:
        family = self.process.children(recursive=True)
        workers = []
        for process in family:
            with suppress(psutil.Error):
                workers += [process] if "RayTrainWorker" in process.name() else []
        victims = [chance.choice(workers)] if workers and chance.random() < 0.6 else [self.process, *family]
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if self.process not in victims:
            psutil.wait_procs(workers, 30)
            return "a worker"
        self.process.wait()
        if not self._is_recorded_as_finished():  # Or else the same command would be a new job.
            self.start()
        return "the driver"

    def result(self) -> dict[str, object]:
        self.process.wait()
        if not self._is_recorded_as_finished():
            sys.exit(f"The job failed. See {self.log}")
        client, runs = self._client(), self._runs()
        curves = [client.get_metric_history(runs[0].info.run_id, f"{stage}/loss") for stage in ("groups", "fusion")]
        stages = sorted(self.home.glob("stages/*/stage.json"))
        return {
            "weights": [json.loads(file.read_text())["weights"] for file in stages],
            "runs": [run.info.status for run in runs],
            "curves": [sorted((point.step, point.value) for point in curve) for curve in curves],
            "versions": [version.version for version in client.search_model_versions()],
            "champion": client.get_registered_model(_NAME).aliases,
            "test": json.loads((self.home / "out/metrics.json").read_text())["test"],
        }

    def _checkpoints(self) -> set[Path]:
        return set(self.home.glob("stages/*/checkpoint-*"))

    def _client(self) -> MlflowClient:
        return MlflowClient(f"sqlite:///{self.home}/mlflow.db")

    def _runs(self) -> list:
        return self._client().search_runs([self._client().get_experiment_by_name(_NAME).experiment_id])

    def _is_recorded_as_finished(self) -> bool:
        return (self.home / "out/metrics.json").exists() and self._runs()[0].info.status == "FINISHED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    started = time.monotonic()
    expected = Job(options.out.absolute() / "undisturbed").result()
    span, chance, kills, jobs = time.monotonic() - started, random.Random(0), Counter[str](), 0
    while kills.total() < options.kills:
        jobs += 1
        job = Job(options.out.absolute() / f"disturbed-{jobs}")
        while kills.total() < options.kills:
            if in_training := chance.random() < 2 / 3:
                job.await_checkpoint()
            if not job.outlasts(chance.uniform(0, 2 if in_training else span / 2)):
                break
            last = job.log.read_text().strip().rpartition("\n")[2][:70]
            kills[victim := job.kill(chance)] += 1
            print(f"Kill {kills.total()}: {victim}, after: {last}", file=sys.stderr, flush=True)
        if lost := [name for name, value in job.result().items() if value != expected[name]]:
            sys.exit(f"The job in {job.home} differs from the undisturbed one in: {', '.join(lost)}")
    print(f"{kills.total()} kills ({dict(kills)}) in {jobs} jobs. Each ended with the same {', '.join(expected)}.")


if __name__ == "__main__":
    main()
