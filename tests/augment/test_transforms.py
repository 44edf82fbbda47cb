import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cytoray.augment.colour import recolour, restain
from cytoray.augment.geometry import orientation, warp_boxes, warp_pixels
from cytoray.augment.occlusion import cut_out, mix_up
from cytoray.data.training_tiles import IGNORED, PADDING


@given(st.booleans(), st.booleans(), st.integers(0, 3), st.floats(0.7, 1.4), st.integers(-6, 6))
def test_boxes_follow_their_pixels(flip_x, flip_y, quarters, zoom, shift):
    pixels = torch.full((1, 60, 80, 3), 255, dtype=torch.uint8)
    pixels[0, 20:30, 32:54] = 0
    turn = orientation(torch.tensor([flip_x]), torch.tensor([flip_y]), torch.tensor([quarters * math.pi / 2]))
    view = (torch.tensor([[40.0 + shift, 30]]), turn, torch.tensor([zoom]), (72, 64))
    ys, xs = torch.nonzero(warp_pixels(pixels, *view)[0, 0] < 0.5).T.numpy()
    boxes, labels = warp_boxes(torch.tensor([[[32.0, 20, 54, 30]]]), torch.tensor([[2]]), *view, points=False)
    assert boxes[0, 0].tolist() == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], abs=0.8)
    assert labels.item() == 2


def test_cells_that_leave_the_view_are_no_examples():
    boxes = torch.tensor([[[5.0, 5, 15, 15], [18, 5, 28, 15], [40, 5, 50, 15]]])
    view = (torch.tensor([[10.0, 10]]), torch.eye(2)[None], torch.ones(1), (20, 20))
    assert warp_boxes(boxes, torch.tensor([[1, 1, 1]]), *view, points=False)[1].tolist() == [[1, IGNORED, PADDING]]


def test_colour_by_hand():
    red, one = torch.tensor([0.8, 0.2, 0.2]).view(1, 3, 1, 1), torch.ones(1)
    assert recolour(red, one / 3, one, one).flatten().tolist() == pytest.approx([0.2, 0.8, 0.2], abs=1e-6)
    assert recolour(red, 0 * one, 0 * one, one / 2).flatten().tolist() == pytest.approx([0.2] * 3)
    assert restain(red, torch.tensor([[2.0, 1, 2]])).flatten().tolist() == pytest.approx([0.64, 0.2, 0.04])


def test_cutout_drops_a_covered_cell_and_mixup_keeps_both_images_cells():
    images, boxes = torch.zeros(1, 3, 20, 20), torch.tensor([[[0.0, 0, 8, 8], [7, 7, 19, 19]]])
    painted, labels = cut_out(images, boxes, torch.tensor([[1, 2]]), torch.tensor([[0.0, 0, 9, 9]]))
    assert (painted[0, 0].sum(), labels.tolist()) == (81, [[IGNORED, 2]])
    mixed, labels = mix_up(torch.arange(2.0).view(2, 1, 1, 1), torch.tensor([[1], [2]]), torch.tensor([0.25, 0]))
    assert (mixed.flatten().tolist(), labels.tolist()) == ([0.25, 1], [[1, 2], [2, PADDING]])
