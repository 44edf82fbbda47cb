import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from cytoray.slides.glass import _around, examine
from helpers import SHARED, needs_shared
from slide_helpers import glass, with_cells

EMPTY, MPP = glass(1024, 1024), 0.25
CELL = [(850, 200)]


def drawn(draw):
    image = Image.fromarray(EMPTY)
    draw(ImageDraw.Draw(image))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(3)))


PEN = drawn(lambda draw: draw.line([(0, 900), (600, 1024)], (20, 90, 50), 500))
BUBBLE = drawn(lambda draw: draw.circle((300, 700), 400, outline=(70, 70, 72), width=24))
BLURRED = np.asarray(
    Image.fromarray(with_cells(EMPTY, [(300, 300), (700, 600)], 90)).filter(ImageFilter.GaussianBlur(30))
)


@pytest.mark.parametrize(("pixels", "finding"), [(EMPTY, "glass"), (PEN, "pen"), (BUBBLE, "bubble"), (BLURRED, "blur")])
def test_an_artefact_is_dropped_by_name_but_not_a_cell_beside_it(pixels, finding):
    assert examine(pixels, MPP) == finding
    assert examine(with_cells(pixels, CELL), MPP) == "cells"


@pytest.mark.parametrize("mpp", [0.25, 0.5, 1])
def test_one_bare_pale_nucleus_is_enough(mpp):
    pale = (190, 180, 215)
    assert examine(with_cells(EMPTY, CELL, 4 / mpp, pale, pale), mpp) == "cells"


def test_the_edge_of_the_scan_and_uneven_light_are_glass():
    edge = EMPTY.copy()
    edge[:, 400:] = 255
    assert examine(edge, MPP) == "glass"
    assert examine((EMPTY * np.linspace(0.95, 1, 1024)[:, None]).astype(np.uint8), MPP) == "glass"


def test_a_dark_sheet_of_cells_is_no_ink():
    centres = [(x, y) for x in range(0, 1100, 50) for y in range(0, 1100, 50)]
    assert examine(with_cells(EMPTY, centres, 40, (30, 20, 70), (60, 70, 130)), MPP) == "cells"


@needs_shared
def test_real_fields_are_kept():
    fields = sorted((SHARED / "cric/images").iterdir())[::4]
    assert {examine(np.asarray(Image.open(field)), MPP) for field in fields} == {"cells"}


@pytest.mark.parametrize("side", [1, 5, 7, 45])
def test_the_extremes_around_each_pixel_are_scipys(side):
    values = np.random.default_rng(side).random((30, 70))
    assert np.array_equal(_around(np.maximum, values, side), ndimage.maximum_filter(values, side))


def test_a_dark_cell_on_a_sliver_at_the_edge_is_no_ink():
    sliver = glass(200, 8).copy()
    sliver[:, 70:125] = 40, 40, 120
    assert examine(sliver, 1) == "cells"
