"""`stages`: seeing and removing what a job can make again."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cytoray import storage as files
from cytoray.errors import UserError, some
from cytoray.recipes import parse_duration
from cytoray.workflows.leases import LAPSE_SECONDS, clear_lapsed, holders, lease

_KEY = "[0-9a-f]{20}"
# Only names that jobs give: models, splits, studies, encoders and whatever else the storage holds never match.
_KINDS = {
    "stage": rf"(?:stages|studies/[^/]+/[^/]+/stages/\d+)/(?:[\w-]+-{_KEY}(?=/)|fitted/{_KEY}\.safetensors$)",
    "tiles": rf"tiles/{_KEY}(?=/)",
    "slide": rf"prepared/slides/{_KEY}(?=/)",
    "profiles": rf"screened/{_KEY}(?=/)",
    "weights": rf"weights/{_KEY}\.safetensors$",
}
_FOLDERS = ("stages", "studies", "tiles", "prepared", "screened", "weights")
_MARKERS = ("stage.json", "manifest.json", "tiles.json")


@dataclass(frozen=True)
class Stored:
    kind: str
    """stage, tiles (of one recipe), slide (cut by a job), profiles (of diagnosed slides) or weights (starting ones)."""
    path: str
    """Within the storage."""
    bytes: int
    written: datetime
    """Of its newest file."""


def stages(storage: str | Path | None = None) -> list[Stored]:
    """The stages, cached tiles and starting weights in a storage, oldest first."""
    return _listed(_root(storage))


def prune(older_than: str, *, storage: str | Path | None = None, dry_run: bool = False) -> list[Stored]:
    """Removes and returns those last written longer ago than `older_than`, such as 30d. Refuses while a job runs."""
    if (age := parse_duration(older_than)) is None:
        raise UserError(f"--older-than must be written like 90m, 12h, 30d or 8w, not {older_than}.")
    root, newest = _root(storage), time.time() - age

    def old() -> list[Stored]:
        return [entry for entry in _listed(root) if entry.written.timestamp() < newest]

    if dry_run:
        return old()
    with lease(root, "prune"):
        # A campaign decides trial by trial what it reuses, so a running job may need anything.
        if running := holders(root, "job"):
            raise UserError(
                f"Nothing was removed, since {root} is in use by a job on {some(running)}. Try again when it has "
                f"ended. A job that was killed counts for {LAPSE_SECONDS // 60} minutes."
            )
        for entry in (removed := old()):
            _remove(f"{root}/{entry.path}")
        clear_lapsed(root)
    return removed


def _root(storage: str | Path | None) -> str:
    root = files.absolute(files.home() if storage is None else storage)
    if storage is not None:
        files.check_exists(root, "Pass the --storage that your jobs use.")
    return root


def _listed(root: str) -> list[Stored]:
    found: dict[tuple[str, str], list[files.FileDetails]] = {}
    for folder in _FOLDERS:
        if files.exists(f"{root}/{folder}/cytoray.json"):
            continue  # A tile store that the user prepared there, whose slides may be gone.
        for file in files.list_details(f"{root}/{folder}"):
            for kind, pattern in _KINDS.items():
                if named := re.match(pattern, f"{folder}/{file.name}"):
                    found.setdefault((kind, named[0]), []).append(file)
    entries = [
        Stored(*key, sum(file.size for file in own), datetime.fromtimestamp(max(file.written for file in own), UTC))
        for key, own in found.items()
    ]
    return sorted(entries, key=lambda entry: (entry.written, entry.path))


def _remove(uri: str) -> None:
    """The file that marks it as whole goes first, so that an interruption leaves nothing that passes for whole."""
    try:
        for marker in () if uri.endswith(".safetensors") else _MARKERS:
            files.remove_file(f"{uri}/{marker}")
        files.remove_folder(uri)
    except OSError as error:
        raise UserError(f"Cannot remove {uri}: {error.strerror or error}. Check your permissions.") from error
