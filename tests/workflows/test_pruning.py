import json
import os
import threading
import time

import pytest
import typer
from typer.testing import CliRunner

from cytoray import storage, threads
from cytoray.cli.operations import register
from cytoray.errors import UserError
from cytoray.workflows import leases
from cytoray.workflows.pruning import prune, stages
from helpers import prepare

KEY = "0123456789abcdef0123"
CACHED = [
    f"stages/phase_one-{KEY}/stage.json",
    f"stages/fitted/{KEY}.safetensors",
    f"studies/pgcc/space-1/stages/7/phase_two-{KEY}/stage.json",
    f"tiles/{KEY}/train/part-00000.parquet",
    f"prepared/slides/{KEY}/tiles.json",
    f"weights/{KEY}.safetensors",
]
PRECIOUS = [
    "mlflow.db",
    f"artifacts/models/m-1/artifacts/stages/phase_one-{KEY}/weights.safetensors",
    f"splits/1-{KEY}.json",
    f"held-out-splits/{KEY}/1.json",
    "studies/pgcc/space-1/study.json",
    f"encoders/{KEY}/{KEY}.safetensors",
    "runs/pgcc-1/report.html",
    "weights/mine.safetensors",
    "tiles/mine/a.png",
    "stages/notes.txt",
]


def write(root, names, days):
    for name in names:
        storage.write_bytes(f"{root}/{name}", b"12345")
        os.utime(root / name, (time.time() - days * 86400,) * 2)


def held(root):
    return {file.name for file in storage.list_details(str(root))}


def test_only_what_is_old_and_can_be_made_again_is_removed(tmp_path):
    recent = [f"stages/phase_two-{KEY}/first", f"stages/phase_two-{KEY}/checkpoints/latest"]
    write(tmp_path, [*CACHED, *PRECIOUS, recent[0]], days=31)
    write(tmp_path, recent[1:], days=29)
    foreseen = prune("30d", storage=tmp_path, dry_run=True)
    assert held(tmp_path) == {*CACHED, *PRECIOUS, *recent}
    assert prune("30d", storage=tmp_path) == foreseen
    assert held(tmp_path) == {*PRECIOUS, *recent}
    assert [(entry.path, entry.bytes) for entry in stages(tmp_path)] == [(f"stages/phase_two-{KEY}", 10)]


def test_a_tile_store_of_the_users_own_stays(tmp_path):
    write(tmp_path, [f"prepared/slides/{KEY}/tiles.json", "prepared/cytoray.json"], days=99)
    assert prune("1d", storage=tmp_path) == []


def test_a_jobs_own_files_are_recognised(smears, tmp_path):
    job, feed = prepare(smears, tmp_path, {"phase_one.steps": 1, "phase_two.steps": 1})
    job(feed, lambda _: None)
    assert sorted(entry.kind for entry in prune("0m", storage=tmp_path)) == ["stage", "stage", "tiles", "weights"]
    assert {name.partition("/")[0] for name in held(tmp_path)} == {"splits"}


def test_nothing_is_removed_while_a_job_runs_however_long(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "_SECONDS", 0.01)
    write(tmp_path, CACHED, days=31)
    with leases.in_use(str(tmp_path), print):
        (own,) = (tmp_path / "leases").glob("job-*")
        os.utime(own, (0, 0))
        while not own.stat().st_mtime:
            time.sleep(0.01)
        with pytest.raises(UserError, match="in use by a job"):
            prune("30d", storage=tmp_path)
    assert held(tmp_path) == set(CACHED)


def test_a_killed_jobs_lease_lapses(tmp_path):
    write(tmp_path, [*CACHED, "leases/job-1-elsewhere"], days=1)
    assert len(prune("1h", storage=tmp_path)) == len(CACHED)
    assert held(tmp_path) == set()


def test_a_job_waits_for_pruning_to_end(tmp_path):
    events, waiting = [], threading.Event()

    def job():
        with leases.in_use(str(tmp_path), lambda _: waiting.set()):
            events.append("started")

    with leases.lease(str(tmp_path), "prune"):
        (thread := threading.Thread(target=job)).start()
        assert waiting.wait(30)
        events.append("pruned")
    thread.join()
    assert events == ["pruned", "started"]


def test_an_interrupted_removal_leaves_nothing_that_passes_for_whole(tmp_path, monkeypatch):
    def refuse(_):
        raise PermissionError

    write(tmp_path, [f"tiles/{KEY}/manifest.json", f"tiles/{KEY}/part"], days=2)
    monkeypatch.setattr(storage, "remove_folder", refuse)
    with pytest.raises(UserError, match="Cannot remove"):
        prune("1d", storage=tmp_path)
    assert held(tmp_path) == {f"tiles/{KEY}/part"}


def test_the_commands(tmp_path):
    register(app := typer.Typer())
    write(tmp_path, CACHED, days=31)

    def run(*arguments):
        return (
            CliRunner().invoke(app, ["stages", "--storage", str(tmp_path), *arguments], catch_exceptions=False).stdout
        )

    assert len(json.loads(run("--json"))) == 6
    assert run("prune", "--older-than", "4w", "--dry-run").endswith("Would be removed: 6, holding 30 bytes.\n")
    with pytest.raises(UserError, match="written like"):
        run("prune", "--older-than", "30")
    assert run("prune", "--older-than", "4w").endswith("Removed: 6, holding 30 bytes.\n")
    assert run() == "Stored: nothing.\n"
