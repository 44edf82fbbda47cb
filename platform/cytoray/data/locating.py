"""Finding the image that an annotation or a manifest's row names."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from cytoray import storage
from cytoray.data.samples import Sample
from cytoray.errors import some
from cytoray.slides.files import stem

Folders = tuple[str, ...]
_PREVIEWS = (".jpg", ".jpeg", ".png", ".bmp", ".webp")


class _Pictures:
    """Labs reuse names from folder to folder, so a namesake in the wrong folder must not pass for a missing image."""

    def __init__(self, root: str, names: list[str]) -> None:
        self._root = root
        self._ending, self._below = defaultdict(set), defaultdict(set)
        self._folders = {_folders(name) for name in names}
        self._folder_names = {folders[-1] for folders in self._folders if folders}
        for name in names:
            for cut in range(len(folders := _folders(name)) + 1):
                self._ending[folders[cut:], _stem(name)].add(name)
                self._below[folders[:cut], _stem(name)].add(name)

    def named_by(self, sample: Sample, exact: bool) -> list[str]:
        """Those that end most like the given path, and of them the nearest to the annotation file."""
        given, home = _folders(sample.name), _folders(sample.origin.removeprefix(f"{self._root}/"))
        endings = [given[cut:] for cut in range(len(given) + 1)]
        if given and (exact or given[-1] in self._folder_names):
            endings.pop()
        alike = next(filter(None, (self._ending.get((ending, _stem(sample.name))) for ending in endings)), set())
        beside = home and not given and home in self._folders
        homes = [home] if beside else [home[:cut] for cut in range(len(home), -1, -1)]
        found = next(
            filter(None, (alike & self._below.get((each, _stem(sample.name)), set()) for each in homes)), set()
        )
        ranks = {name: _likeness(name, sample) for name in found}
        best = max(ranks.values(), default=None)
        return sorted(name for name, rank in ranks.items() if rank == best)


def locate_images(samples: list[Sample], root: str, pictures: Mapping[str, str], rows: bool = False) -> list[str]:
    """Sets each sample's `uri`, and its name to its path below `root`. Returns the problems.

    `pictures` are by that path. A manifest's `rows` mean their relative paths, and may lead out of `root`, as may a
    sample that is named by its `uri`.
    """
    index, problems, missing, claimed = _Pictures(root, list(pictures)), [], [], dict[str, Sample]()
    for sample in (sample for sample in samples if sample.uri in (None, sample.name)):
        is_full = sample.name.startswith(("/", "\\")) or ":" in sample.name
        if (rows or sample.uri) and is_full and storage.is_file(sample.name):
            found = {storage.absolute(sample.name).removeprefix(f"{root}/"): storage.absolute(sample.name)}
        else:
            found = {name: pictures[name] for name in index.named_by(sample, exact=rows and not is_full)}
        if not found:
            missing.append(sample)
        elif len(found) > 1:
            problems.append(f"{sample.origin}: {sample.name} could be {some(list(found))}. Give its folder too.")
        elif (first := claimed.setdefault(min(found), sample)) is not sample:
            problems.append(f"{min(found)} is listed twice, in {first.origin} and {sample.origin}. Keep one entry.")
        else:
            ((sample.name, sample.uri),) = found.items()
    if missing:
        problems.append(
            f"{missing[0].origin} names images that are not under {root}, or not in the folder that it implies: "
            f"{some([sample.name for sample in missing])}. Add them, or remove their entries."
        )
    return problems


def _composed(path: str) -> str:
    """A copy made on macOS may spell an accent as a character of its own."""
    return unicodedata.normalize("NFC", path)


def _stem(path: str) -> str:
    return stem(_composed(path))


def _folders(path: str) -> Folders:
    return PurePosixPath(_composed(path).replace("\\", "/").casefold()).parts[:-1]


def _likeness(name: str, sample: Sample) -> tuple[bool, ...]:
    """By the annotation's split, then by the suffix given. A slide goes before its preview."""
    folder, origin = "".join(_folders(name)[-1:]) or "/", PurePosixPath(sample.origin.casefold())
    same_suffix = PurePosixPath(name.casefold()).suffix == PurePosixPath(sample.name.casefold()).suffix
    return folder == origin.parent.name, folder in origin.stem, same_suffix, not name.lower().endswith(_PREVIEWS)
