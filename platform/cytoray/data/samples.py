"""The one table that every reader fills."""

import re
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from cytoray import storage
from cytoray.data.hierarchy import Hierarchy
from cytoray.data.tables import fold

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_SOURCE_KINDS = ("patient", "case", "slide")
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

    box: tuple[float, float, float, float]
    label: str
    place: str
    cluster: bool | None = None


@dataclass
class Sample:
    """One image and its annotations."""

    name: str
    cells: list[Cell] = field(default_factory=list)
    origin: str = ""
    """The annotation file that names this image."""
    uri: str | None = None
    size: tuple[int, int] | None = None
    split: Split | None = None
    sources: tuple[str, ...] = ()
    """Patient and slide, as far as they are known. Samples that share one are in one group."""
    content: str = ""
    """Hash of the image file."""
    upright: bool = True
    """Whether the annotations refer to the image after its EXIF rotation."""
    group: str = ""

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
    """What was repaired or left out."""
    problems: list[str] = field(default_factory=list)
    """What must be put right before training."""

    def part(self, split: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def fingerprint(self, splits: Container[Split | None] | None = None) -> str:
        """Changes with any pixel, box, label or split, and not with where the files lie."""
        samples = [sample for sample in self.samples if splits is None or sample.split in splits]
        cells = [[(cell.box, cell.label, cell.cluster) for cell in sample.cells] for sample in samples]
        images = [(sample.content, sample.upright, sample.split) for sample in samples]
        return storage.digest([images, cells, self.points, list(self.class_counts())])

    def describe(self) -> dict[str, Any]:
        def counts(split: Split | None) -> dict[str, Any]:
            samples, classes = self.part(split) if split else self.samples, self.class_counts(split)
            groups = len({sample.group for sample in samples})
            return {"images": len(samples), "groups": groups, "objects": sum(classes.values()), "classes": classes}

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


def sources_in(record: Mapping[str, Any]) -> tuple[str, ...]:
    """The patient and slide that a row or JSON object names, under keys such as `patient` or `Slide_ID`."""
    kinds = ((fold(key).removesuffix("id"), value) for key, value in record.items() if value not in (None, ""))
    return tuple(f"{kind}:{str(value).strip().casefold()}" for kind, value in kinds if kind in _SOURCE_KINDS)


def split_named(text: str) -> Split | None:
    """The split that a name such as `instances_val2017` stands for, if it names just one."""
    named = {_SPLIT_WORDS[word] for word in re.findall("[a-z]+", text.casefold()) if word in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None
