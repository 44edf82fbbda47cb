"""What a model found on one slide, whatever the kind of model."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import entr

Status = Literal["screened", "inadequate", "unreadable"]
"""`inadequate` has too few cells to be called negative."""


@dataclass(frozen=True)
class Findings:
    """One row per cell, or per tile for a one-class model, the most suspicious first."""

    classes: tuple[str, ...]
    """From the least to the most severe."""
    boxes: np.ndarray
    """x0, y0, x1, y1 in level-0 pixels."""
    labels: np.ndarray
    """Positions in `classes`. A flagged row's is an abnormal class."""
    scores: np.ndarray
    """Higher is more abnormal. A probability, except from a one-class model."""
    flagged: np.ndarray
    doubt: np.ndarray
    """Higher where a label would teach the model more."""
    probabilities: np.ndarray | None = None
    """(rows, classes)."""
    areas: np.ndarray | None = None
    """Of the nuclei, in µm²."""

    def __len__(self) -> int:
        return len(self.scores)

    def table(self) -> dict[str, np.ndarray]:
        """The columns of `findings.csv`."""
        columns = {"label": np.array(self.classes, object)[self.labels], "score": self.scores.astype(float).round(6)}
        columns |= zip(("x0", "y0", "x1", "y1"), self.boxes.astype(float).round(2).T, strict=True)
        columns["flagged"] = self.flagged
        if self.areas is not None:
            columns["nuclear_area"] = self.areas.astype(float).round(2)
        if self.probabilities is not None:
            columns |= zip(
                (f"p_{name}" for name in self.classes), self.probabilities.astype(float).round(6).T, strict=True
            )
        return columns


def entropy(probabilities: np.ndarray) -> np.ndarray:
    return entr(probabilities.clip(0, 1)).sum(1)


@dataclass
class SlideProfile:
    """As in a slide's `profile.json`, and in its row of the worklist."""

    slide: str
    """Its path below the folder that was screened."""
    uri: str
    folder: str
    """Of its results, below the output folder. Only letters, digits, dots, dashes, underscores and one slash."""
    status: Status
    problem: str = ""
    """Why it is inadequate or unreadable."""
    label: str | None = None
    """What a manifest or its folder declares it to be."""
    group: str = ""
    """Hashes of its patient and slide, if a manifest names them."""
    size: tuple[int, ...] = ()
    mpp: float | None = None
    squamous_cells: int = 0
    """Estimated without the model."""
    flagged: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """By class: the flagged cells, and the normal ones if the model finds those."""
    abnormal_to_normal: float | None = None
    nuclear_areas: dict[str, dict[str, float]] = field(default_factory=dict)
    """By class: percentiles in µm², under `p5`, `p25`, `p50`, `p75` and `p95`."""
    evidence: dict[str, float] = field(default_factory=dict)
    """For each cut-off."""
    suspicion: float = 0
    grade: str | None = None
    """None if the model's thresholds were not fitted, and for an inadequate slide that shows nothing abnormal."""
