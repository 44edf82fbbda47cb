"""Which images belong together, and so must stay on one side of a split."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from cytoray import storage
from cytoray.data.samples import Dataset, Sample
from cytoray.errors import UserError, some

_NUMBERED_FIELD = re.compile(r"^(.+?)(?:[_\- ]+[xy]?\d+)+$")
_FEWEST_SLIDES = 8  # Fewer prefixes than this are more often class or split names than slides.


def identities(sample: Sample) -> list[str]:
    """Hashed ids under which this sample can be recognised again: its file's content, its patient, its slide."""
    return [sample.content or storage.digest(sample.name), *map(storage.digest, sample.sources)]


def by_group(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.group].append(sample)
    return dict(groups)


def without_groups(samples: list[Sample], seen: set[str]) -> list[Sample]:
    """Leaves out every group in which any sample has an identity in `seen`."""
    excluded = {sample.group for sample in samples if seen.intersection(identities(sample))}
    return [sample for sample in samples if sample.group not in excluded]


def assign_groups(dataset: Dataset, pattern: str | None = None) -> None:
    """Joins samples that share any identity, directly or through others."""
    if pattern is not None:
        _slides_from_pattern(dataset, pattern)
    elif not any(sample.sources for sample in dataset.samples):
        _slides_from_names(dataset)
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]
            key = parent[key]
        return key

    for sample in dataset.samples:
        first, *others = sorted({root(key) for key in identities(sample)})
        parent.update(dict.fromkeys(others, first))
    for sample in dataset.samples:
        sample.group = root(identities(sample)[0])


def _slides_from_pattern(dataset: Dataset, pattern: str) -> None:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"--group-by {pattern} is not a regular expression: {error}.") from error
    for sample in dataset.samples:
        match = expression.search(sample.name)
        if not match or not match[min(1, expression.groups)]:
            raise UserError(f"--group-by {pattern} does not match {sample.name}. It must match every image's path.")
        sample.sources += (f"slide:{match[min(1, expression.groups)].casefold()}",)


def _slides_from_names(dataset: Dataset) -> None:
    """Fields named `SLIDE_07.jpg` are kept together unasked: a needless group costs little, a leak much."""
    slides = defaultdict(list)
    for sample in dataset.samples:
        if match := _NUMBERED_FIELD.match(PurePosixPath(sample.name).stem.casefold()):
            prefix = match[1] if any(map(str.isdigit, match[1])) else re.sub(r"[_\- ]+\d+$", "", match[0])
            slides[prefix].append(sample)
    if len(slides) >= _FEWEST_SLIDES:
        for slide, samples in slides.items():
            for sample in samples:
                sample.sources = (f"slide:{slide}",)
        dataset.notes.append(
            f"Images are grouped into {len(slides)} slides by the start of their names ({some(list(slides))}). "
            "If patients or slides are named another way, pass --group-by."
        )
    else:
        dataset.notes.append(
            "No patient or slide is named, so each image is its own group. If several come from one, pass --group-by."
        )
