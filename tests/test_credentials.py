"""Credentials in URIs reach nothing that is shown or kept."""

import json
import pickle
import sqlite3
import subprocess
import sys

import pytest
import yaml
from fsspec import register_implementation
from fsspec.implementations.ftp import FTPFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from cytoray import storage
from cytoray.data.samples import Dataset
from cytoray.errors import UserError, without_credentials

LOGIN, SIGNED = "https://ann:hunter2@lab.example/cells", "https://lab.example/w.safetensors?se=1&sig=hunter2"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (LOGIN, "https://***@lab.example/cells"),
        (f"Cannot read {SIGNED}: gone.", "Cannot read https://lab.example/w.safetensors?***: gone."),
        ("postgresql+psycopg://ann:hun@ter2@db:5432/mlflow", "postgresql+psycopg://***@db:5432/mlflow"),
        ("s3://AKIA:hun/ter+2@bucket/a@2x.png", "s3://***@bucket/a@2x.png"),
        ("sftp://ann@lab.example:hunter2@host/a", "sftp://***@host/a"),
        ("redis://:hunter2@host", "redis://***@host"),
        ("https://hunter2@lab.example", "https://***@lab.example"),
        ("postgresql://db/mlflow?user=ann&password=hunter2", "postgresql://db/mlflow?***"),
        ("a.png?X-Amz-Credential=AKIA%2F1&X-Amz-Signature=hunter2,LSIL", "a.png?***,LSIL"),
        ("<td>a.png?se=1&amp;token=hunter2</td>", "<td>a.png?***</td>"),
        (f"{LOGIN},{LOGIN}", "https://***@lab.example/cells,https://***@lab.example/cells"),
    ],
)
def test_credentials_are_masked_once_and_for_all(given, shown):
    assert without_credentials(given) == without_credentials(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "models:/pgcc@champion",
        "http://127.0.0.1:5000/#/models/pgcc@champion",
        "http://[::1]:5000/a@2x.png",
        "abfss://container@account.example/cells",
        "https://lab.example/a.png?size=2",
        "simplecache::s3://bucket/a@2x.png",
        "const next = done?key===a&&token==b:null;",
    ],
)
def test_other_text_is_left_alone(text):
    assert without_credentials(text) == text


def test_data_at_a_servers_root_is_not_named_after_the_login():
    assert Dataset("ftp://ann:secret@host", "COCO", [], None).short_name == "***@host"


def test_errors_are_masked_also_on_their_way_from_a_worker():
    with pytest.raises(UserError) as raised:
        storage.exists("nowhere://ann:hunter2@lab.example/cells")
    assert "nowhere://***@lab.example/cells" in str(pickle.loads(pickle.dumps(raised.value)))
    assert "hunter2" not in repr(raised.value)


def test_text_files_are_masked_and_still_parse(tmp_path):
    value = {"data": LOGIN, "note": f'µm of "{SIGNED}"\n', "weights": SIGNED}
    storage.write_json(f"{tmp_path}/a.json", value)
    storage.write_bytes(f"{tmp_path}/a.yaml", yaml.safe_dump(value).encode())
    masked = {name: without_credentials(text) for name, text in value.items()}
    assert json.loads((tmp_path / "a.json").read_text()) == yaml.safe_load((tmp_path / "a.yaml").read_text()) == masked
    for name, content in (("a.safetensors", LOGIN.encode()), ("a.csv", "µm".encode("cp1252"))):
        storage.write_bytes(f"{tmp_path}/{name}", content)
        assert (tmp_path / name).read_bytes() == content


def test_a_run_keeps_none(tmp_path, monkeypatch):
    from cytoray.tracking import server
    from cytoray.tracking.runs import start_run

    monkeypatch.setenv("CYTORAY_HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # So that what MLflow writes there is undone.
    with start_run(server.connect(), "lab", f"quick on {SIGNED.rpartition('/')[2]}", {"data.uri": LOGIN}) as run:
        run.log_parameters({"backbone.weights": SIGNED})
        run.log_tags({"trial.cause": f"Cannot read {SIGNED}"})
        run.log_files({"report.html": f"<p>{LOGIN}</p>".encode()})
    database = sqlite3.connect(tmp_path / "mlflow.db")
    kept = "\n".join([*database.iterdump(), run.files()["report.html"].decode()])
    database.close()
    assert kept.count("lab.example") == 4
    assert "hunter2" not in kept


def test_the_terminal_shows_none_even_in_a_traceback():
    script = f"""
import logging, sys
from cytoray.workflows.masking import masked_output
from cytoray.workflows.progress import Display
with masked_output():
    print({LOGIN!r})
    Display().say({LOGIN!r})
    logging.warning("retrying %s", {SIGNED!r})
    raise RuntimeError("failed") from OSError({SIGNED!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("lab.example")) == (1, 1)
    assert done.stderr.count("lab.example") >= 3
    assert "hunter2" not in done.stdout + done.stderr


def test_a_login_still_reaches_the_storage_that_needs_it():
    class Guarded(MemoryFileSystem):
        protocol = "guarded"
        _strip_protocol = FTPFileSystem._strip_protocol
        _get_kwargs_from_urls = staticmethod(FTPFileSystem._get_kwargs_from_urls)

        def __init__(self, host, username, password, **_):
            assert (host, username, password) == ("lab", "ann", "hunter2")
            super().__init__()

    register_implementation("guarded", Guarded, clobber=True)
    root = storage.absolute("guarded://ann:hunter2@lab/guarded-cells/")
    storage.write_bytes(f"{root}/a.png", b"pixels")
    assert [storage.read_bytes(file) for file in storage.list_files(root)] == [b"pixels"]
