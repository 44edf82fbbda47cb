"""Which images belong together, and so must stay on one side of a split."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from cytoray import storage
from cytoray.data.duplicates import twins
from cytoray.data.samples import SPLITS, Dataset, Sample, source
from cytoray.data.tables import fold
from cytoray.errors import UserError, counted, some, suggest

NOT_STATED = "(not stated)"
_NUMBERED_FIELD = re.compile(r"^(.+?)(?:[_\- ]+[xy]?\d+)+$")
_AUGMENTED = re.compile(r"(.+?)(?:_[a-zA-Z]{3,4})?\.rf\.[0-9a-f]{32}")  # Roboflow's copies of one image.
_FEWEST_SLIDES = 8  # Fewer prefixes than this are more often class or split names than slides.


def identities(sample: Sample) -> list[str]:
    """Hashed ids under which this sample can be recognised again: its file's content, its patient, its slide."""
    return [sample.content or storage.digest(sample.name), *sample.sources, *sample.guessed]


def identities_of(samples: Iterable[Sample]) -> set[str]:
    return {key for sample in samples for key in identities(sample)}


def by_group(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.group].append(sample)
    return dict(groups)


def by_attribute(samples: Iterable[Sample], column: str) -> dict[str, list[Sample]]:
    """By the value in a manifest's column, under its first spelling."""
    parts, spellings, columns = defaultdict(list), dict[str, str](), set[str]()
    for sample in samples:
        value = sample.attributes.get(fold(column)) or NOT_STATED
        parts[spellings.setdefault(value.casefold(), value)].append(sample)
        columns.update(sample.attributes)
    if fold(column) not in columns:
        remedy = suggest(fold(column), sorted(columns)) if columns else "Add a manifest that has it."
        raise UserError(f"The data has no column {column}. {remedy}")
    return dict(sorted(parts.items()))


def without_groups(samples: list[Sample], seen: set[str]) -> list[Sample]:
    """Leaves out every group in which any sample has an identity in `seen`."""
    excluded = {sample.group for sample in samples if seen.intersection(identities(sample))}
    return [sample for sample in samples if sample.group not in excluded]


def name_slides(dataset: Dataset, pattern: str | None) -> None:
    if pattern is not None:
        _slides_from_pattern(dataset, pattern)
    elif len(dataset.samples) > 1 and not any(sample.sources for sample in dataset.samples):
        _slides_from_names(dataset)
    for sample in dataset.samples:
        if match := _AUGMENTED.fullmatch(PurePosixPath(sample.name).stem):
            sample.guessed += (source("original", match[1]),)


def relate(other: Dataset, dataset: Dataset, pattern: str | None) -> None:
    """Gives another data set's images the ids that their names have by `dataset`'s rules, wherever those apply."""
    guesses = {key for sample in dataset.samples for key in sample.guessed}
    for sample in other.samples:
        path = PurePosixPath(sample.name)
        for name in ("/".join(path.parts[-2:]), path.name) if path.is_absolute() else (sample.name,):
            if pattern and (match := re.search(pattern, name)) and (slide := match[min(1, match.re.groups)]):
                sample.sources += (source("slide", slide),)
        sample.guessed += tuple({source("slide", path.name.partition(".")[0])} & guesses)
    assign_groups(other, fix_leaks=True)


def assign_groups(dataset: Dataset, fix_leaks: bool = False) -> None:
    """Joins samples that share any identity or look alike, directly or through others, and finds the leaks."""
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]
            key = parent[key]
        return key

    def join(keys: Iterable[str]) -> None:
        first, *others = sorted({root(key) for key in keys})
        parent.update(dict.fromkeys(others, first))

    def regroup(links: Iterable[Iterable[str]]) -> None:
        for keys in links:
            join(keys)
        for sample in dataset.samples:
            sample.group = root(identities(sample)[0])

    regroup(twins({sample.content: sample.look for sample in dataset.samples}))
    copies = [names for samples in by_group(dataset.samples).values() if len(names := _pictures(samples)) > 1]
    dataset.notes += counted("Copies of one image are kept in one group", [" = ".join(c[:3]) for c in copies], "; ")
    leaks = _leaks(dataset, "show the same image", fix_leaks)
    regroup([identities(sample)[0], *sample.sources] for sample in dataset.samples)
    leaks = _leaks(dataset, "are of one patient or slide", fix_leaks) | leaks
    # A guess from names is no ground to refuse a split. Such a group goes whole to the earlier split.
    regroup(map(identities, dataset.samples))
    if fix_leaks:
        dataset.notes += counted("Leaks mended by moving to the earlier split", list(leaks.values()), "; ")
    else:
        dataset.leaks = list(leaks.values())


def _pictures(samples: list[Sample]) -> list[str]:
    return list(dict.fromkeys(sample.picture for sample in samples))


def _leaks(dataset: Dataset, relation: str, fix: bool) -> dict[tuple[str, str], str]:
    leaks = {}
    for samples in by_group(dataset.samples).values():
        sides = {sample.split: sample for sample in reversed(samples) if sample.split}
        if len(sides) > 1:
            first, second, *_ = (sides[split] for split in SPLITS if split in sides)
            pair = f"{first.picture} ({first.split}) and {second.picture} ({second.split})"
            leaks[first.picture, second.picture] = f"{pair} {relation}"
            for sample in samples if fix else ():
                sample.split = first.split
    return leaks


def _slides_from_pattern(dataset: Dataset, pattern: str) -> None:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"--group-by {pattern} is not a regular expression: {error}.") from error
    for sample in dataset.samples:
        match = expression.search(sample.name)
        if not match or not match[min(1, expression.groups)]:
            raise UserError(f"--group-by {pattern} does not match {sample.name}. It must match every image's path.")
        sample.sources += (source("slide", match[min(1, expression.groups)]),)


def _slides_from_names(dataset: Dataset) -> None:
    """Fields named `SLIDE_07.jpg` are kept together unasked: a needless group costs little, a leak much."""
    slides = defaultdict(list)
    for sample in dataset.samples:
        if match := _NUMBERED_FIELD.match(_AUGMENTED.sub(r"\1", PurePosixPath(sample.name).stem).casefold()):
            prefix = match[1] if any(map(str.isdigit, match[1])) else re.sub(r"[_\- ]+\d+$", "", match[0])
            slides[prefix].append(sample)
    if len(slides) >= _FEWEST_SLIDES:
        for slide, samples in slides.items():
            for sample in samples:
                sample.guessed = (source("slide", slide),)
        dataset.notes.append(
            f"Images are grouped into {len(slides)} slides by the start of their names, unless --group-by says "
            f"otherwise: {some(list(slides))}."
        )
    else:
        dataset.notes.append(
            "No patient or slide is named, so each image is its own group. If several come from one, list them in a "
            "manifest, or pass --group-by."
        )
