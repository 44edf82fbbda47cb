"""Giving every label its name in a hierarchy, and telling regions from cells."""

from functools import cache

import shapely

from cytoray.data.hierarchy import (
    FLAT,
    UNCLASSIFIED,
    Hierarchy,
    choose_hierarchy,
    region_role,
    says_only_abnormal,
    severity,
)
from cytoray.data.samples import ABNORMAL, Annotations, Dataset, Sample
from cytoray.data.tables import fold
from cytoray.errors import counted


def name_classes(uri: str, annotations: Annotations, given: Hierarchy | None) -> Dataset:
    samples = annotations.samples
    unread = _choose_among_texts(samples, given)
    labels = {cell.label for sample in samples for cell in sample.cells}
    roles = {label: role for label in labels if (role := region_role(label, given))}
    first_use: dict[str, str] = {}
    for sample in samples:
        _separate_regions(sample, roles)
        for cell in sample.cells:
            first_use.setdefault(cell.label, cell.place)
    graded = bool(first_use)
    for sample in samples:
        # Beside cells with classes, an image may be called abnormal without saying how.
        if graded and says_only_abnormal(sample.label) and sample.label not in first_use:
            sample.label = ABNORMAL
        elif sample.label:
            first_use.setdefault(sample.label, sample.origin or sample.name)
    hierarchy, problems = choose_hierarchy(first_use, given)
    names = {label: hierarchy[label].name for label in first_use}
    for sample in samples:
        sample.cells = [cell._replace(label=names[cell.label]) for cell in sample.cells]
        sample.label = sample.label and names.get(sample.label, sample.label)
    dataset = Dataset(uri, annotations.format, samples, hierarchy, annotations.points, synthetic=annotations.synthetic)
    dataset.problems, dataset.notes = problems, list(annotations.notes)
    dataset.notes += counted("Texts on objects that did not become their class", unread)
    used = {fold(label) for label in (*first_use, *roles)}
    if unused := [label for label in dict.fromkeys(annotations.declared_classes) if fold(label) not in used]:
        dataset.notes.append(f"No examples of {', '.join(unused)}: declared in the annotations, and left out.")
    if hierarchy.name == FLAT:
        colours = [label for label in first_use if label.startswith("#")]
        dataset.notes += counted("Classes that are only a colour, until --hierarchy names them", colours)
    return dataset


def _choose_among_texts(samples: list[Sample], given: Hierarchy | None) -> list[str]:
    """A region's name goes first, then the most severe class, then the label. Returns the texts passed over."""

    @cache
    def rank(text: str) -> tuple[bool, int]:
        return region_role(text, given) is not None, severity(text, given)

    unread: dict[str, None] = {}
    for sample in samples:
        for index, cell in enumerate(sample.cells):
            if cell.texts:
                label = max((cell.label, *cell.texts), key=rank)
                unread |= dict.fromkeys(text for text in (cell.label, *cell.texts) if text not in (label, UNCLASSIFIED))
                sample.cells[index] = cell._replace(label=label, texts=())
    return list(unread)


def _separate_regions(sample: Sample, roles: dict[str, str]) -> None:
    for cell in sample.cells:
        if cell.label in roles:
            drawn = shapely.box(*cell.box) if cell.shape is None else cell.shape
            (sample.complete if roles[cell.label] == "complete" else sample.ignored).append(drawn)
    sample.cells = [cell for cell in sample.cells if cell.label not in roles]
