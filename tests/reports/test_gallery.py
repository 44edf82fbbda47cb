import io
import json

import numpy as np
import pytest
from PIL import Image

from cytoray.evaluation.findings import Findings, SlideProfile
from cytoray.reports.gallery import DATA, gallery_files
from cytoray.slides.files import open_slide
from slide_helpers import around, glass, with_cells, write_slide

CENTRES, NONE = [(10, 590), (900, 150)], np.array([], int)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = write_slide(tmp_path_factory.mktemp("gallery") / "a.tif", with_cells(glass(1200, 600), CENTRES))
    with open_slide(str(path)) as slide:
        yield slide


def gallery(slide, boxes, labels, flagged, mpp=0.5):
    scores = np.linspace(1, 0, len(boxes))
    findings = Findings(("NILM", "LSIL", "HSIL"), np.array(boxes), np.array(labels), scores, np.array(flagged), scores)
    files = gallery_files(slide, SlideProfile("a", "a", "a", "screened", mpp=mpp), findings, NONE, NONE)
    data = json.loads(files.pop(DATA).partition(b"=")[2].rstrip(b";\n"))
    return data, {name: np.asarray(Image.open(io.BytesIO(content))) for name, content in files.items()}


@pytest.mark.parametrize(("mpp", "radius", "zoom"), [(0.5, 24, 1), (None, 24, 1), (0.12, 24, 0.5), (0.5, 500, 0.25)])
def test_each_outline_is_around_its_cell_even_at_the_edge(slide, mpp, radius, zoom):
    data, pictures = gallery(slide, [around(*centre, radius) for centre in CENTRES], [1, 2], [True, True], mpp)
    for cell in data["cells"].values():
        x, y = (np.reshape(cell["outline"], (2, 2)).mean(0) + cell["corner"]).astype(int)
        assert pictures[cell["sheet"]][y, x].mean() < 130
        assert cell["zoom"] == zoom


def test_heat_lies_only_on_flagged_findings(slide):
    _, pictures = gallery(slide, [around(*centre) for centre in CENTRES[::-1]], [1, 1], [True, False])
    opacity = pictures["heat.png"][..., 3]
    assert opacity.max() > 128
    assert np.argwhere(opacity).mean(0) * 600 / len(opacity) == pytest.approx([150, 900], abs=6)


def test_many_findings_give_few_cells_and_the_most_severe_first(slide):
    count = 200_000
    data, pictures = gallery(slide, [around(900, 150)] * count, [1] * (count - 1) + [2], [True] * count)
    sections = [(section["name"], section["total"], section["rows"]) for section in data["sections"]]
    assert sections == [("HSIL", 1, [count - 1]), ("LSIL", count - 1, list(range(24)))]
    assert len(pictures) == 4


def test_no_findings_still_give_an_overview(slide):
    data, pictures = gallery(slide, [], [], [])
    assert not data["sections"] and not pictures["heat.png"][..., 3].any()
    assert pictures["overview.jpg"].shape == (512, 1024, 3)
