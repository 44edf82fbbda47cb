import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from cytoray.data.tiling import Tiling
from cytoray.methods.detection import DETECTION
from helpers import CPU


def dark_squares(pixels):
    """A detector that reports what a tile shows of each square, however little."""
    boxes, scores = torch.zeros(len(pixels), 50, 4), torch.zeros(len(pixels), 50, 1)
    for tile, picture in enumerate(pixels):
        for row, (ys, xs) in enumerate(ndimage.find_objects(ndimage.label(picture[..., 0].numpy() < 128)[0])):
            boxes[tile, row], scores[tile, row] = torch.tensor([xs.start, ys.start, xs.stop, ys.stop]), 0.9
    return boxes, scores


@given(st.integers(100, 700), st.integers(100, 500), st.integers(0, 20), st.sampled_from([0.5, 1]))
def test_no_cell_is_lost_or_doubled_at_a_seam(width, height, shift, scale):
    pixels = np.full((height, width, 3), 255, np.uint8)
    squares = [(x, y, x + 24, y + 24) for x in range(shift, width - 24, 46) for y in range(shift, height - 24, 50)]
    for x0, y0, x1, y1 in squares:
        pixels[y0:y1, x0:x1] = 0
    images = [Image.fromarray(pixels), Image.new("RGB", (30, 300), "white")]
    found, empty = DETECTION.score_images(dark_squares, images, Tiling(scale, 128, 96, round(36 * scale)), CPU)
    assert (len(found.boxes), len(empty.boxes)) == (len(squares), 0)
    assert np.abs(found.boxes[:, None] - np.array(squares)).max(2).min(0).max() <= 2
