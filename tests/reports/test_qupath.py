import json

import numpy as np
import pytest

from cytoray.data.dataset import open_dataset
from cytoray.evaluation.findings import Findings
from cytoray.reports.qupath import geojson
from cytoray.slides.tiff import TiffSlide
from slide_helpers import glass, write_slide

BOXES = np.array([[110.25, 120, 150, 161.5], [200, 210, 240, 250], [300, 300, 340, 340]], np.float32)


def findings(flagged=(True, True, False), classes=("NILM", "LSIL", "HSIL")):
    scores, areas = np.array([0.9, 0.8, 0.1], np.float32), np.array([61.5, np.nan, 30])
    return Findings(classes, BOXES, np.array([2, 1, 0]), scores, np.array(flagged), scores, areas=areas)


@pytest.mark.parametrize("origin", [(0, 0), (100, 60)])
def test_our_reader_gives_back_the_flagged_boxes(tmp_path, monkeypatch, origin):
    monkeypatch.setattr(TiffSlide, "origin", origin)
    write_slide(tmp_path / "a.tif", glass(400, 400))
    (tmp_path / "a.geojson").write_bytes(geojson(findings(), origin))
    (sample,) = open_dataset(str(tmp_path)).samples
    assert [cell.label for cell in sample.cells] == ["HSIL", "LSIL"]
    assert sample.boxes().tolist() == BOXES[:2].tolist()


def test_it_holds_nothing_that_qupath_refuses():
    features = json.loads(geojson(findings(classes=("NILM", "two\nlines", "HSIL")), (100, 60)))["features"]
    (ring,) = features[0]["geometry"]["coordinates"]
    assert ring[0] == ring[-1] == [10.25, 60]
    first, second = (feature["properties"] for feature in features)
    assert first == {
        "objectType": "annotation",
        "classification": {"name": "HSIL", "color": [208, 0, 26]},
        "measurements": {"Score": 0.9, "Nuclear area µm^2": 61.5},
    }
    assert (second["classification"]["name"], second["measurements"]) == ("two lines", {"Score": 0.8})


def test_nothing_flagged_is_an_empty_collection():
    assert json.loads(geojson(findings([False] * 3), (0, 0))) == {"type": "FeatureCollection", "features": []}
