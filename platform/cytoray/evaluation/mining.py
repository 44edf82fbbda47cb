"""The cells whose labels would teach a model most."""

from itertools import islice

import numpy as np

from cytoray.evaluation.findings import Findings
from cytoray.evaluation.matching import overlaps

PER_SLIDE = 24
_CANDIDATES = 2000


def most_uncertain(findings: Findings, labelled: np.ndarray) -> np.ndarray:
    """Rows, for active learning. `labelled` are the boxes of cells that have a label."""
    return _unlabelled(findings, np.argsort(-findings.doubt, kind="stable"), labelled)


def hard_negatives(findings: Findings, labelled: np.ndarray, confidence: float) -> np.ndarray:
    """The surest false alarms, if the slide is negative."""
    sure = findings.flagged & (findings.probabilities is None or findings.scores >= confidence)
    return _unlabelled(findings, np.flatnonzero(sure), labelled)


def _unlabelled(findings: Findings, rows: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    kept = (row for row in rows[:_CANDIDATES] if overlaps(findings.boxes[row, None], labelled).max(initial=0) < 0.25)
    return np.fromiter(islice(kept, PER_SLIDE), int)
