"""Giving every label its name in a hierarchy, and telling regions from cells."""

import shapely

from cytoray.data.hierarchy import FLAT, Hierarchy, choose_hierarchy, region_role
from cytoray.data.samples import Annotations, Dataset, Sample
from cytoray.data.tables import fold
from cytoray.errors import counted

ABNORMAL = "abnormal"


def name_classes(uri: str, annotations: Annotations, given: Hierarchy | None) -> Dataset:
    samples = annotations.samples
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
        if graded and fold(sample.label or "") in (ABNORMAL, "positive") and sample.label not in first_use:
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
    used = {fold(label) for label in (*first_use, *roles)}
    if unused := [label for label in dict.fromkeys(annotations.declared_classes) if fold(label) not in used]:
        dataset.notes.append(f"No examples of {', '.join(unused)}: declared in the annotations, and left out.")
    if hierarchy.name == FLAT:
        colours = [label for label in first_use if label.startswith("#")]
        dataset.notes += counted("Classes that are only a colour, until --hierarchy names them", colours)
    return dataset


def _separate_regions(sample: Sample, roles: dict[str, str]) -> None:
    for cell in sample.cells:
        if cell.label in roles:
            drawn = shapely.box(*cell.box) if cell.shape is None else cell.shape
            (sample.complete if roles[cell.label] == "complete" else sample.ignored).append(drawn)
    sample.cells = [cell for cell in sample.cells if cell.label not in roles]
