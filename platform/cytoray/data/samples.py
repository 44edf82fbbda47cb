"""The one table that every reader fills."""

import re
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from cytoray import storage
from cytoray.data.hierarchy import ABNORMAL as ABNORMAL
from cytoray.data.hierarchy import NORMAL as NORMAL
from cytoray.data.hierarchy import Hierarchy
from cytoray.data.tables import fold
from cytoray.errors import without_credentials

if TYPE_CHECKING:
    from shapely import Geometry

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1."""
Coverage = Literal["whole", "complete", "around", "unmarked"]
"""Where every abnormal cell is taken to be marked: all over, in regions that say so, near annotations, or nowhere."""
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_NUMBER = "(?:id|identifier|uid|no|nr|num|number|code)"
_SOURCES = {
    "patient": re.compile(f"(?:patient|pat|subject|participant){_NUMBER}?|patientname|(?:p|pt){_NUMBER}"),
    "record": re.compile(f"(?:mrn|medicalrecord|nhs){_NUMBER}?|hospital(?:no|nr|num|number)"),
    "case": re.compile(f"(?:case|accession){_NUMBER}?|specimen{_NUMBER}"),
    "slide": re.compile(f"slide(?:{_NUMBER}|name)?"),
}
_SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Cell(NamedTuple):
    """One annotated object. `box` is x0, y0, x1, y1 in pixels; `cluster` is None where the file does not say."""

    box: Box
    label: str
    place: str
    cluster: bool | None = None
    shape: "Geometry | None" = None
    """Its outline or its point, if it was not drawn as a box."""
    nucleus: "Geometry | None" = None
    texts: tuple[str, ...] = ()
    """What else is written on it, any of which may be its real class."""


class Scan(NamedTuple):
    """What cutting a slide needs to know before it opens it."""

    downsamples: tuple[float, ...]
    quick_to_open: bool


class Tile(NamedTuple):
    """Marks a sample as one piece of a slide. Boxes are in the piece's own pixels."""

    slide: str
    key: str
    """Changes with the piece's pixels."""
    core: Box
    """The part that it answers for. The rest is a margin, which its neighbours share."""
    neighbours: tuple[Box, ...]
    """Cells in view whose centres lie outside the core."""
    corner: tuple[int, int] = (0, 0)
    zoom: float = 1
    """Where it lies in the slide, after the slide was resized by this."""


@dataclass
class Sample:
    """One image, slide or piece of a slide, and its annotations."""

    name: str
    cells: list[Cell] = field(default_factory=list)
    origin: str = ""
    """The annotation file that names this image."""
    uri: str | None = None
    size: tuple[int, int] | None = None
    split: Split | None = None
    sources: tuple[str, ...] = ()
    """Hashes of patient and slide, as far as they are stated. Samples that share one are in one group."""
    guessed: tuple[str, ...] = ()
    """The same, as the file's name suggests."""
    content: str = ""
    """Hash of the image file."""
    look: bytes = b""
    """A sketch by which copies of the image are recognised."""
    upright: bool = True
    """Whether the annotations refer to the image after its EXIF rotation."""
    frame: Literal["pixels", "fractions", "scanned"] = "pixels"
    """What the annotations count in until the image is opened: also its sides, or pixels from the scanned corner."""
    group: str = ""
    label: str | None = None
    """The class of the whole image."""
    attributes: dict[str, str] = field(default_factory=dict)
    mpp: float | None = None
    mask: str | None = None
    complete: list["Geometry"] = field(default_factory=list)
    ignored: list["Geometry"] = field(default_factory=list)
    coverage: Coverage = "whole"
    scan: Scan | None = None
    """Set for a slide, and not for a field."""
    tile: Tile | None = None
    crop: tuple[int, int, int, int] | None = None
    """Set if it is one cell of the image or tile at `uri`. Its name then ends in #number."""
    marks: tuple[tuple[float, ...], ...] = ()
    """If it is cut around a nucleus that is not outlined: x and y of each that is marked, in its own pixels."""
    grades: tuple[str, ...] = ()
    """If it is one cell: its class at each level of the hierarchy, the finest first."""

    @property
    def picture(self) -> str:
        """The name of the image or slide that it is, or is a piece of."""
        return self.tile.slide if self.tile else self.name.rpartition("#")[0] if self.crop else self.name

    def boxes(self, clipped: bool = True) -> np.ndarray:
        """Shape (cells, 4). The box around a point may reach past the image unless clipped."""
        boxes = np.array([cell.box for cell in self.cells], np.float32).reshape(-1, 4)
        return boxes.clip(0, np.array(self.size * 2, np.float32)) if clipped and self.size else boxes


@dataclass
class Annotations:
    """What a reader found in the annotation files alone."""

    format: str
    samples: list[Sample]
    declared_classes: tuple[str, ...] = ()
    points: bool = False
    """Whether each box is a square of fixed size around a marked nucleus, rather than an outline."""
    mpp: float | None = None
    synthetic: bool = False
    hierarchy: Hierarchy | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Dataset:
    """Checked samples, whose labels are names in the hierarchy."""

    uri: str
    format: str
    samples: list[Sample]
    hierarchy: Hierarchy
    points: bool = False
    mpp: float | None = None
    synthetic: bool = False
    listed: dict[str, int] = field(default_factory=dict)
    """Objects per class as the files list them, before any was left out."""
    notes: list[str] = field(default_factory=list)
    """What was repaired or left out. Names of files come after a colon, where they can be cut off."""
    problems: list[str] = field(default_factory=list)
    """What must be put right before training."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The same for single images, by name, which need not keep the others from being prepared."""
    leaks: list[str] = field(default_factory=list)
    """Where the data's own splits share a patient or an image."""
    parent: tuple[str, tuple[str, ...]] | None = None
    """The model whose encoder training starts from, and the hashed ids that it was trained on."""
    corrections: list[tuple[tuple[object, ...], str]] = field(default_factory=list)
    """The cells that `--labels` changed, each with its new label."""
    masks: "Dataset | None" = None
    """Other images, whose nuclei are outlined."""
    slides: "Dataset | None" = None
    """Labelled slides, to fit the grades to."""

    @property
    def short_name(self) -> str:
        uri = without_credentials(self.uri)
        return "synthetic" if self.synthetic else uri.partition("?")[0].rpartition("/")[2] or uri

    def is_normal(self, label: str | None) -> bool:
        entry = self.hierarchy.find(label or "")
        return entry is not None and entry.normal

    def part(self, split: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def fingerprint(self, splits: Container[Split | None] | None = None) -> str:
        """Changes with any pixel, box, label or split, and not with where the files lie."""
        samples = [sample for sample in self.samples if splits is None or sample.split in splits]
        cells = [[(cell.box, cell.label, cell.cluster) for cell in sample.cells] for sample in samples]
        images = [(sample.content, sample.upright, sample.split, sample.tile, sample.crop) for sample in samples]
        return storage.digest([images, cells, self.points, list(self.class_counts())])

    def describe(self) -> dict[str, Any]:
        def counts(split: Split | None) -> dict[str, Any]:
            samples, classes = self.part(split) if split else self.samples, self.class_counts(split)
            groups = len({sample.group for sample in samples})
            labels = Counter(filter(None, {sample.picture: sample.label for sample in samples}.values()))
            found = {"objects": sum(classes.values()), "classes": classes, "labels": dict(labels)}
            return {"images": len(samples), "groups": groups, **found}

        return {
            "uri": self.uri,
            "format": self.format,
            **counts(None),
            "splits": {split: counts(split) for split in SPLITS if self.part(split)},
            "hierarchy": self.hierarchy.name,
            "mpp": self.mpp,
            "synthetic": self.synthetic,
        }

    def class_counts(self, split: Split | None = None) -> dict[str, int]:
        """Cells per class, in order of severity."""
        counts = Counter(
            cell.label for sample in (self.part(split) if split else self.samples) for cell in sample.cells
        )
        return {entry.name: counts[entry.name] for entry in self.hierarchy.classes if entry.name in counts}


def source(kind: str, value: object) -> str:
    """Hashed at once, so that no patient's id travels with a sample."""
    return storage.digest(f"{kind}:{str(value).strip().casefold()}")


def source_kind(key: str) -> str | None:
    """What a key such as `patient` or `Slide_ID` names, if it is an id."""
    return next((kind for kind, pattern in _SOURCES.items() if pattern.fullmatch(fold(key))), None)


def sources_in(record: Mapping[str, Any]) -> tuple[str, ...]:
    """The patient and slide that a row or JSON object names."""
    stated = {key: value for key, value in record.items() if value not in (None, "")}
    return tuple(source(kind, value) for key, value in stated.items() if (kind := source_kind(key)))


def split_named(text: str) -> Split | None:
    """The split that a name such as `instances_val2017` stands for, if it names just one."""
    named = {_SPLIT_WORDS[word] for word in re.findall("[a-z]+", text.casefold()) if word in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None
