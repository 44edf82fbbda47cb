"""Finding the image that an annotation or a manifest's row names."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile
from pathlib import PurePosixPath

from cytoray import storage
from cytoray.data.samples import Sample
from cytoray.errors import some
from cytoray.slides.files import stem


def locate_images(samples: list[Sample], root: str, pictures: Mapping[str, str], anywhere: bool = False) -> list[str]:
    """Sets each sample's `uri`, and its name to its path below `root`. Returns the problems.

    `pictures` are by that path. With `anywhere`, a full path or URI is followed even if it leads out of `root`.
    """
    by_stem = defaultdict(list)
    for name in pictures:
        by_stem[stem(name)].append(name)
    problems, missing, claimed = [], [], dict[str, Sample]()
    for sample in (sample for sample in samples if sample.uri is None):
        if anywhere and (sample.name.startswith("/") or "://" in sample.name) and storage.is_file(sample.name):
            found = {storage.absolute(sample.name).removeprefix(f"{root}/"): storage.absolute(sample.name)}
        else:
            ranks = {name: _likeness(f"{root}/{name}", sample) for name in by_stem.get(stem(sample.name), [])}
            best = max(ranks.values(), default=None)
            found = {name: pictures[name] for name, rank in ranks.items() if rank == best}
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
            f"{missing[0].origin} names images that are not under {root}: "
            f"{some([sample.name for sample in missing])}. Add them, or remove their entries."
        )
    return problems


def _likeness(file: str, sample: Sample) -> tuple[int, int, int, bool, bool]:
    """Ranks files of one name: by the folders given, by nearness to the annotation file, then by its split."""
    wanted = PurePosixPath(sample.name.replace("\\", "/").casefold())
    parts, origin = PurePosixPath(file.casefold()).parts, PurePosixPath(sample.origin.casefold())
    return (
        _shared_start(parts[-2::-1], wanted.parts[-2::-1]),
        _shared_start(parts, origin.parts),
        len(parts) > 1 and parts[-2] == origin.parent.name,
        len(parts) > 1 and parts[-2] in origin.stem,
        parts[-1] == wanted.name,
    )


def _shared_start(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))
