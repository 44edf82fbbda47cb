"""Findings as GeoJSON for QuPath 0.4 and later."""

import json
import math

import numpy as np

from cytoray.evaluation.findings import Findings
from cytoray.reports.class_colours import class_colour

_MOST_ANNOTATIONS = 2_000  # Annotations can be edited, but only detections stay quick in their thousands.


def geojson(findings: Findings, origin: tuple[int, int]) -> bytes:
    """The flagged findings, counted from `origin`, the scanned corner, as QuPath counts."""
    rows = np.flatnonzero(findings.flagged)
    kind = "annotation" if len(rows) <= _MOST_ANNOTATIONS else "detection"
    # QuPath refuses a line break in a class's name.
    classes = [{"name": " ".join(name.splitlines()), "color": class_colour(name)} for name in findings.classes]
    boxes = (findings.boxes.astype(float) - np.tile(origin, 2)).round(2) if len(rows) else findings.boxes

    def feature(row: int) -> str:
        x0, y0, x1, y1 = boxes[row].tolist()
        area = math.nan if findings.areas is None else findings.areas[row]
        measured = {"Score": findings.scores[row], "Nuclear area µm^2": area}
        properties = {
            "objectType": kind,
            "classification": classes[findings.labels[row]],
            # One measurement that is NaN or null makes QuPath refuse the whole file.
            "measurements": {name: round(float(value), 4) for name, value in measured.items() if math.isfinite(value)},
        }
        geometry = {"type": "Polygon", "coordinates": [[[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]]}
        return json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}, allow_nan=False)

    features = ",\n".join(map(feature, rows.tolist()))
    return f'{{"type": "FeatureCollection", "features": [\n{features}\n]}}\n'.encode()
