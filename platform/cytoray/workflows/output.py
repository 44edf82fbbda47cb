"""The folder that a command writes to."""

from collections.abc import Mapping
from pathlib import Path

from cytoray import storage
from cytoray.cluster.environment import job_runtime_env
from cytoray.data.tables import read_table
from cytoray.errors import UserError


def output_folder(out: str | Path) -> str:
    """Checked now, so that no work is lost to a folder that cannot be written.

    A job submitted with a working directory runs in a copy that Ray deletes, so there a relative path is taken
    from CYTORAY_HOME.
    """
    folder = storage.absolute(out)
    if job_runtime_env().get("working_dir") and "://" not in str(out) and not Path(out).expanduser().is_absolute():
        folder = storage.absolute(storage.home() / out)
    storage.check_writable(folder)
    return folder


def write_files(folder: str, files: Mapping[str, bytes]) -> None:
    """A label review takes hours of a pathologist's time, so one that was edited is first saved under another name."""
    for name, content in files.items():
        if name in ("review.csv", "cells.csv") and _is_edited(uri := f"{folder}/{name}"):
            keep_if_edited(uri, None)
        storage.write_bytes(f"{folder}/{name}", content)


def keep_if_edited(table: str, written: str | None) -> None:
    """`written` is the digest of the table as it was written."""
    if storage.exists(table) and (digest := storage.digest(content := storage.read_bytes(table))) != written:
        storage.write_bytes(f"{table.removesuffix('.csv')}-edited-{digest[:6]}.csv", content)


def _is_edited(table: str) -> bool:
    try:
        return any(row.get("given") != row.get("label") for row in read_table(table, ["given", "label"]))
    except UserError:
        return storage.exists(table)
