import pytest
import torch
from torchvision.transforms.v2 import functional as vision

from cytoray.augment import photometric
from cytoray.augment.contrastive import ViewSettings, resized_crop, two_views

IMAGES = torch.rand(4, 3, 20, 28, generator=torch.Generator().manual_seed(0))
IMAGES[0, :, :5] = 0.5
UNCHANGED = ViewSettings(size=16, least_area=1, jitter=0, hue=0, grey=0, blur=0)


@pytest.mark.parametrize(
    ("ours", "theirs", "strengths"),
    [
        (photometric.adjust_brightness, vision.adjust_brightness, [0.6, 1, 1.4, 3]),
        (photometric.adjust_contrast, vision.adjust_contrast, [0.6, 1, 1.4, 0]),
        (photometric.adjust_saturation, vision.adjust_saturation, [0.6, 1, 1.4, 0]),
        (photometric.adjust_hue, vision.adjust_hue, [-0.5, -0.1, 0, 0.37]),
        (lambda x, s: photometric.blur(x, s, 6), lambda x, s: vision.gaussian_blur(x, 13, s), [0.1, 0.7, 1.3, 2]),
    ],
)
def test_each_image_gets_torchvisions_operation_at_its_own_strength(ours, theirs, strengths):
    expected = torch.stack([theirs(image, strength) for image, strength in zip(IMAGES, strengths, strict=True)])
    torch.testing.assert_close(ours(IMAGES, torch.tensor(strengths)), expected, atol=1e-4, rtol=0)


def test_grey_crop_and_flip_are_torchvisions():
    torch.testing.assert_close(photometric.grey(IMAGES), vision.rgb_to_grayscale(IMAGES))
    boxes, sides = (
        torch.tensor([[0, 0, 28, 20], [3, 5, 14, 12], [10, 1, 9, 19], [16, 8, 12, 12]]),
        torch.tensor([28, 20]),
    )
    mirrored = torch.tensor([False, True, False, True])
    ours = resized_crop(IMAGES, boxes[:, :2] / sides, boxes[:, 2:] / sides, mirrored, 8)
    for view, image, (x, y, width, height), flip in zip(ours, IMAGES, boxes.tolist(), mirrored, strict=True):
        expected = vision.resized_crop(image, y, x, height, width, [8, 8], antialias=False)
        torch.testing.assert_close(view, vision.horizontal_flip(expected) if flip else expected, atol=1e-5, rtol=0)


def test_a_colour_shift_is_shared_by_two_views_and_each_copy_has_its_own_third():
    torch.manual_seed(0)
    red = torch.tensor([200, 0, 0], dtype=torch.uint8).expand(50, 16, 16, 3)
    first, second = (view.mean((3, 4)) for view in two_views(red, "colour", UNCHANGED))
    torch.testing.assert_close(first, second)
    assert (first.argmax(2) == torch.tensor([0, 1, 2])).all()
    assert first[:, 0].std(0).max() > 0.1


def test_each_copy_is_turned_once_more():
    pixels = torch.zeros(20, 16, 16, 3, dtype=torch.uint8)
    pixels[:, :8] = 255
    for view in two_views(pixels, "rotation", UNCHANGED):
        lit_above = view[..., :4, :].mean((2, 3, 4)) - view[..., -4:, :].mean((2, 3, 4))
        assert (lit_above.round() == torch.tensor([1, 0, -1, 0])).all()


def test_the_images_of_a_batch_get_different_views():
    first, second = two_views(
        (IMAGES[:1] * 255).byte().permute(0, 2, 3, 1).expand(6, -1, -1, -1), "none", ViewSettings(16)
    )
    assert len(torch.cat([first, second]).flatten(1).unique(dim=0)) == 12
