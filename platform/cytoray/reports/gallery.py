"""What the review page shows of one slide: its overview, a heat map, and chosen cells in their surroundings."""

import json
import math
from itertools import batched
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from cytoray.evaluation.findings import Findings, SlideProfile
from cytoray.reports.class_colours import class_colour
from cytoray.slides.images import encode
from cytoray.slides.slide import Slide, nearest_zoom

DATA = "gallery.js"
"""A script, since a page that is opened from a folder may not fetch JSON."""
_MOST_PER_CLASS, _MOST_FLAGGED, _MOST_UNFLAGGED = 24, 72, 12
_OVERVIEW, _HEAT, _BLUR, _CROWDED = 1024, 256, 2.5, 8
_SIDE, _ACROSS = 512, 4
_FINEST_MPP = 0.18  # A finer scan is halved, so that there is room for a cell's neighbours.
_HEAT_STOPS = {0: (255, 214, 0, 0), 0.25: (255, 190, 0, 150), 0.6: (240, 80, 0, 185), 1: (150, 0, 30, 215)}


def gallery_files(
    slide: Slide, profile: SlideProfile, findings: Findings, uncertain: np.ndarray, hard_negatives: np.ndarray
) -> dict[str, bytes]:
    """By their names in `profile.folder`. `uncertain` and `hard_negatives` are rows of `findings`."""
    sections = _most_suspicious(findings)
    for kind, chosen in (("uncertain", uncertain), ("hard", hard_negatives)):
        sections.append({"kind": kind, "rows": chosen.tolist()})
    sections = [section for section in sections if section["rows"]]
    rows = list(dict.fromkeys(row for section in sections for row in section["rows"]))
    files = {"overview.jpg": encode(slide.thumbnail(_OVERVIEW), quality=88)}
    files["heat.png"] = encode(_heat_map(findings, slide.size), "PNG", compress_level=3)
    cells = {}
    # A few sheets are written sooner than a file per cell, and a browser decodes only those in view.
    for number, batch in enumerate(batched(rows, _ACROSS**2), start=1):
        name = f"cells-{number}.jpg"
        sheet = Image.new("RGB", (min(len(batch), _ACROSS) * _SIDE, math.ceil(len(batch) / _ACROSS) * _SIDE), "white")
        for place, row in enumerate(batch):
            corner = place % _ACROSS * _SIDE, place // _ACROSS * _SIDE
            pixels, zoom, box = _surroundings(slide, findings.boxes[row].astype(float), profile.mpp)
            sheet.paste(Image.fromarray(pixels), corner)
            shown = {"sheet": name, "sheetSize": sheet.size, "corner": corner, "zoom": zoom, "outline": box}
            cells[row] = _described(findings, row) | shown
        files[name] = encode(sheet, quality=85)
    colours = [(name, class_colour(name)) for name in findings.classes]
    data = {"size": slide.size, "side": _SIDE, "colours": colours, "sections": sections, "cells": cells}
    return files | {DATA: f"document.currentScript.gallery = {json.dumps(data, allow_nan=False)};\n".encode()}


def _most_suspicious(findings: Findings) -> list[dict[str, Any]]:
    """A section per class with flagged cells, the most severe first. Without any, the highest scores."""
    flagged = np.flatnonzero(findings.flagged)
    if not len(flagged):
        return [{"kind": "under", "rows": list(range(min(len(findings), _MOST_UNFLAGGED)))}]
    labels = findings.labels[flagged]
    present = np.unique(labels)[::-1]
    most = min(_MOST_PER_CLASS, math.ceil(_MOST_FLAGGED / len(present)))
    by_class = {findings.classes[label]: flagged[labels == label] for label in present}
    return [
        {"kind": "class", "name": name, "total": len(rows), "rows": rows[:most].tolist()}
        for name, rows in by_class.items()
    ]


def _described(findings: Findings, row: int) -> dict[str, Any]:
    likeliest = []
    if findings.probabilities is not None:
        shares = findings.probabilities[row]
        likeliest = [(findings.classes[label], _rounded(shares[label], 3)) for label in np.argsort(-shares)[:3]]
    return {
        "box": findings.boxes[row].astype(float).round(1).tolist(),
        "suggested": findings.classes[findings.labels[row]],
        "score": _rounded(findings.scores[row], 4),
        "flagged": bool(findings.flagged[row]),
        "area": None if findings.areas is None else _rounded(findings.areas[row], 1),
        "likeliest": likeliest,
    }


def _surroundings(slide: Slide, box: np.ndarray, mpp: float | None) -> tuple[np.ndarray, float, list[float]]:
    """The pixels, their zoom, and the box in them. Most cells are shown as scanned, which needs no resampling."""
    low, high = box.reshape(2, 2)
    shrink = max(1, _FINEST_MPP / (mpp or _FINEST_MPP), 1.5 * (high - low).max() / _SIDE)
    zoom = nearest_zoom((level.downsample for level in slide.levels), 0.5 ** math.ceil(math.log2(shrink)))
    x, y = (round(edge) for edge in (low + high) / 2 * zoom - _SIDE / 2)
    return slide.read(zoom, x, y, _SIDE, _SIDE), zoom, (box * zoom - [x, y, x, y]).round(1).tolist()


def _heat_map(findings: Findings, size: tuple[int, int]) -> Image.Image:
    """The density of flagged findings. A lone one is always seen, and never looks like a crowd."""
    width, height = size
    centres = findings.boxes.reshape(-1, 2, 2)[np.flatnonzero(findings.flagged)].mean(1).clip(0, size)
    bins = [max(1, round(side * _HEAT / max(size))) for side in (height, width)]
    counts = np.histogram2d(centres[:, 1], centres[:, 0], bins, [(0, height), (0, width)])[0]
    near = gaussian_filter(counts, _BLUR, mode="constant") * 2 * math.pi * _BLUR**2
    heat = np.log1p(near) / math.log1p(max(near.max(), _CROWDED))
    heat = np.maximum(heat, np.minimum(near, 1) / 4)
    channels = [np.interp(heat, list(_HEAT_STOPS), values) for values in zip(*_HEAT_STOPS.values(), strict=True)]
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


def _rounded(value: float, digits: int) -> float | None:
    return round(float(value), digits) if math.isfinite(value) else None
