"""A slide's profile from its findings, and the order in which slides should be read."""

import dataclasses
from collections.abc import Container, Iterable

import numpy as np

from cytoray.evaluation.findings import Findings, SlideProfile
from cytoray.evaluation.grading import NEGATIVE, CutOffs, Grading

_PERCENTILES = (5, 25, 50, 75, 95)
_FEWEST_FOUND = 0.25


def profiled(
    slide: SlideProfile, findings: Findings, normal: Container[str], cut_offs: CutOffs, grading: Grading, min_cells: int
) -> SlideProfile:
    """`slide` has its count of squamous cells already, and the problem if part of it could not be read."""
    members = {
        name: (findings.labels == label) & (findings.flagged | (name in normal))
        for label, name in enumerate(findings.classes)
    }
    counts = {name: int(rows.sum()) for name, rows in members.items()}
    flagged, healthy = int(findings.flagged.sum()), sum(count for name, count in counts.items() if name in normal)
    areas = {
        name: {f"p{share}": round(float(np.percentile(findings.areas[rows], share)), 1) for share in _PERCENTILES}
        for name, rows in members.items()
        if findings.areas is not None and rows.any()
    }
    evidence = cut_offs.evidence(findings, grading.confidence)
    slide = dataclasses.replace(
        slide, flagged=flagged, counts=counts, abnormal_to_normal=flagged / healthy if healthy else None,
        nuclear_areas=areas, evidence=evidence, suspicion=round(sum(evidence.values()), 4),
        grade=grading.grade(evidence),
    )  # fmt: skip
    cells, grade = slide.squamous_cells, None if slide.grade == NEGATIVE else slide.grade
    if slide.problem:
        problem = slide.problem + f" What could be read has {flagged:,} flagged, in findings.csv." * bool(flagged)
        return dataclasses.replace(slide, status="unreadable", problem=problem, grade=grade)
    if cells < min_cells:
        problem = f"About {cells:,} squamous cells, and {min_cells:,} are needed to call a slide negative."
    elif findings.areas is not None and len(findings) < _FEWEST_FOUND * cells:
        problem = f"The model found {len(findings):,} nuclei among about {cells:,} cells. Check the stain and scale."
    else:
        return slide
    return dataclasses.replace(slide, status="inadequate", problem=problem, grade=grade)


def in_reading_order(slides: Iterable[SlideProfile]) -> list[SlideProfile]:
    """Those with something abnormal, however few their cells, then those that were not judged, then the rest."""

    def place(slide: SlideProfile) -> tuple[object, ...]:
        grade = list(slide.evidence).index(slide.grade) + 1 if slide.grade in slide.evidence else 0
        is_abnormal = grade > 0 or (slide.flagged > 0 and slide.grade is None)
        return not is_abnormal, -grade, not is_abnormal and slide.status == "screened", -slide.suspicion, slide.slide

    return sorted(slides, key=place)
