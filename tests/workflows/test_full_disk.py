import contextlib
import os
import subprocess

import pytest

import cytoray
from cytoray.tracking import server
from cytoray.workflows import fitting
from helpers import SMALL_CLASSIFIER

SETTINGS = SMALL_CLASSIFIER | {"sequence": 1, "schedule": {"steps": 60, "epochs": 0}, "checkpoint_seconds": 0}


@pytest.fixture
def disk(tmp_path):
    if os.geteuid() or subprocess.call(["mount", "-t", "tmpfs", "-o", "size=200m", "none", tmp_path]):
        pytest.skip("needs the right to mount a small disk")
    yield tmp_path
    subprocess.check_call(["umount", "--lazy", tmp_path])


@pytest.mark.slow
def test_a_full_disk_is_one_message_and_the_same_job_carries_on_once_there_is_room(smears, disk, monkeypatch):
    show = fitting._Watch.show

    def fill(watch, progress):
        if progress.step == 20:
            with contextlib.suppress(OSError), (disk / "filling").open("wb", buffering=0) as file:
                while file.write(bytes(2**16)):
                    pass
        show(watch, progress)

    monkeypatch.setenv("CYTORAY_HOME", str(disk))
    with monkeypatch.context() as patched, pytest.raises(cytoray.UserError, match="Free some space"):
        patched.setattr(fitting._Watch, "show", fill)
        cytoray.train("ets", smears, settings=SETTINGS)
    assert not list(disk.glob("stages/*/.*"))

    (disk / "filling").unlink()
    result = cytoray.train("ets", smears, settings=SETTINGS)
    assert result.model == "models:/ets-synthetic/1"
    assert result.metrics["stages"][0]["resumed_at"] >= 20
    client = server.connect()
    (run,) = client.search_runs([server.experiment(client, "ets-synthetic")])
    assert run.info.status == "FINISHED"
    steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "fold_1/loss"))
    assert steps == list(range(10, 61, 10))
