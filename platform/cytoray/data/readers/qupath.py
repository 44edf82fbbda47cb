"""QuPath's GeoJSON, one file per image: a list of features up to version 0.2, and a collection since."""

from typing import Any

import numpy as np
import shapely

from cytoray.data.hierarchy import UNCLASSIFIED
from cytoray.data.readers import shapes
from cytoray.data.readers.documents import laid_out_as, read_json
from cytoray.data.samples import Annotations, Cell, Sample


def claims(uri: str, start: str) -> bool:
    return uri.lower().endswith(".geojson") or (uri.lower().endswith(".json") and '"Feature' in start)


def read(documents: list[str], _files: list[str]) -> Annotations:
    samples, lines = [], []
    for uri in documents:
        document, cells = read_json(uri), []
        with laid_out_as("QuPath GeoJSON", uri):
            features = list(document if isinstance(document, list) else document.get("features", [document]))
        for number, feature in enumerate(features, start=1):
            with laid_out_as("QuPath GeoJSON", place := f"{uri}, feature {number}"):
                if "LineString" not in feature["geometry"]["type"]:
                    cells += _cells(feature, place)
                elif _label(feature.get("properties") or {}) != UNCLASSIFIED:  # Else it is a ruler.
                    lines.append(place)
                    points = np.array(shapely.get_coordinates(shapely.geometry.shape(feature["geometry"])))
                    cells.append(shapes.line(points, place))
        samples.append(Sample(uri.rpartition(".")[0].rpartition("/")[2], cells, uri, frame="scanned"))
    return Annotations("QuPath", samples, notes=shapes.lines_left_out(lines))


def _cells(feature: dict[str, Any], place: str) -> list[Cell]:
    """Objects that were merged in QuPath come apart again, so that no box spans the glass between them."""
    label = _label(properties := feature.get("properties") or {})
    cells = [shapes.outlined(part, label, place) for part in _parts(feature["geometry"])]
    cells = shapes.with_texts(cells, [str(properties.get("name") or "")])
    if len(cells) == 1 and feature.get("nucleusGeometry"):
        return [cells[0]._replace(nucleus=shapely.union_all(_parts(feature["nucleusGeometry"])))]
    return cells


def _parts(geometry: dict[str, Any]) -> list[shapely.Geometry]:
    kind = geometry["type"]
    if kind == "GeometryCollection":
        return [part for member in geometry["geometries"] for part in _parts(member)]
    members = geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]
    if kind.endswith("Point"):
        return list(shapely.points(_flat(members)))
    return [shapes.polygon(_flat(rings[0]), [_flat(hole) for hole in rings[1:]]) for rings in members]


def _flat(points: list[list[float]]) -> np.ndarray:
    return shapes.coordinates(value for point in points for value in point[:2])


def _label(properties: dict[str, Any]) -> str:
    stated = properties.get("classification") or {}
    label = stated if isinstance(stated, str) else stated.get("name") or ": ".join(stated.get("names", ()))
    return label.strip() or UNCLASSIFIED
