"""The folder that a command writes to."""

from collections.abc import Mapping
from pathlib import Path

from cytoray import storage
from cytoray.cluster.environment import job_runtime_env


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
    for name, content in files.items():
        storage.write_bytes(f"{folder}/{name}", content)
