"""From a path to a checked data set."""

from dataclasses import dataclass

from cytoray import storage
from cytoray.data import tile_store
from cytoray.data.checking import check_images, settle_scales
from cytoray.data.coverage import coverage_notes, settle_coverage
from cytoray.data.groups import assign_groups, name_slides
from cytoray.data.hierarchy import Hierarchy, load_hierarchy
from cytoray.data.naming import name_classes
from cytoray.data.readers import check_format
from cytoray.data.repairs import box_points, repair_boxes
from cytoray.data.samples import Dataset
from cytoray.data.sources import gather
from cytoray.errors import UserError, some
from cytoray.slides.scale import check_mpp


@dataclass(frozen=True)
class Reading:
    """The options that every command which reads data has."""

    format: str | None = None
    hierarchy: str | None = None
    group_by: str | None = None
    mpp: float | None = None
    fix_leaks: bool = False


def open_dataset(uri: str, reading: Reading | None = None) -> Dataset:
    """Reads annotations, and opens every image once to find damage early. Any problem is an error."""
    dataset = survey(uri, reading)
    refuse(all_problems(dataset))
    return dataset


def refuse_unsplit(dataset: Dataset) -> Dataset:
    """Its problems, for uses to which the data's own splits, and so their leaks, do not matter."""
    dataset.leaks = []
    refuse(all_problems(dataset))
    return dataset


def survey(uri: str, reading: Reading | None = None, usual: Hierarchy | None = None) -> Dataset:
    """Like `open_dataset`, but lists the problems instead of stopping at them. `usual` is the default hierarchy."""
    uri, reading = storage.absolute(uri), reading or Reading()
    if reading.mpp is not None:
        check_mpp(reading.mpp)
    storage.check_exists(uri)
    given = load_hierarchy(reading.hierarchy) if reading.hierarchy else usual
    dataset = (_from_store if tile_store.is_store(uri) else _from_files)(uri, reading, given)
    dataset.notes += coverage_notes(dataset)
    assign_groups(dataset, reading.fix_leaks)
    return dataset


def all_problems(dataset: Dataset, unreadable: bool = True) -> list[str]:
    remedy = "Put both in one split, or pass --fix-leaks to have the later one moved."
    leaks = [f"The split leaks: {leak}. {remedy}" for leak in dataset.leaks]
    return [*dataset.problems, *(dataset.unreadable.values() if unreadable else ()), *leaks]


def refuse(problems: list[str]) -> None:
    if problems:
        raise UserError(some(problems, shown=5, separator="\n"))


def _from_files(uri: str, reading: Reading, given: Hierarchy | None) -> Dataset:
    annotations, problems = gather(uri, reading.format and check_format(reading.format), given)
    unreadable = check_images(annotations.samples)
    dataset = name_classes(uri, annotations, given)
    dataset.problems += problems
    dataset.unreadable, dataset.listed = unreadable, dataset.class_counts()
    settle_scales(dataset, reading.mpp, annotations.mpp)
    box_points(dataset)
    repair_boxes(dataset)
    settle_coverage(dataset)
    dataset.samples.sort(key=lambda sample: sample.name)
    name_slides(dataset, reading.group_by)
    return dataset


def _from_store(uri: str, reading: Reading, given: Hierarchy | None) -> Dataset:
    if reading.group_by or reading.format:
        raise UserError(f"{uri} is a tile store. Give --group-by and --format to cytoray prepare, which made it.")
    annotations = tile_store.read_store(uri)
    dataset = name_classes(uri, annotations, given or annotations.hierarchy)
    dataset.listed = dataset.class_counts()
    settle_scales(dataset, reading.mpp, None)
    return dataset
