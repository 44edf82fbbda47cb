import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from cytoray.augment.geometry import elastic_field, warp_pixels
from cytoray.data.hierarchy import load_hierarchy
from cytoray.data.pixel_labels import ANY, BACKGROUND, CYTOPLASM, NUCLEUS, allowed_classes
from cytoray.data.samples import Sample
from cytoray.evaluation.classification import Taxonomy
from cytoray.evaluation.segmentation import confusions, scores
from cytoray.methods.backbones import Backbone
from cytoray.methods.cells.network import Architecture, CellNet
from cytoray.methods.slide_profile.crf import DeformableCRF, mean_field, pair_potentials
from cytoray.methods.slide_profile.nuclei import area_rule, find_nuclei, patches
from cytoray.methods.slide_profile.recipe import CRFSettings, Thresholds
from cytoray.methods.slide_profile.segmenting import dice_loss, partial_label_loss
from slide_helpers import glass, with_cells


def test_equation_3_by_hand():
    features, offsets = torch.tensor([[2.0, 0], [3, 4]]), torch.tensor([[0, 0], [0.3, 0.4]])
    pairs = pair_potentials(features, offsets, torch.full((2, 2), 2.0), sigma=0.5)
    expected = 2 * math.exp(-0.25 / 0.5) * (1 - 0.6)
    assert pairs.flatten().tolist() == pytest.approx([0, expected, expected, 0])


def test_one_round_of_mean_field_by_hand():
    logits, pairs = torch.tensor([[0, 0], [math.log(3), 0]]), torch.tensor([[0, -2.0], [-2, 0]])
    assert mean_field(logits, pairs, 1).flatten().tolist() == pytest.approx([1.5, 0.5, math.log(3) + 1, 1])


@pytest.mark.parametrize("backbone", ["test_convnext", "test_resnet"])
def test_the_crf_starts_as_its_classifier_and_learns_offsets_weights_and_features(backbone):
    torch.manual_seed(0)
    architecture = Architecture(Backbone(backbone, "random"), 1, 0, 3)
    classifier, crf = CellNet(architecture).eval(), DeformableCRF(architecture, CRFSettings()).eval()
    crf.take(classifier.state_dict())
    images = torch.rand(2, 3, 128, 128)
    expected = classifier.logits(classifier.features(images[..., 32:-32, 32:-32]))
    assert torch.allclose(crf.logits(crf.features(images)), expected, atol=1e-6)

    crf.pair_weights.data.fill_(-1)
    images.requires_grad_()
    crf.logits(crf.features(images))[:, 0].sum().backward()
    assert all(each.grad.abs().sum() > 0 for each in (crf.offsets.bias, crf.pair_weights, next(crf.parameters())))
    assert images.grad[..., :32].abs().sum() > 0


def test_losses_with_partial_labels_by_hand():
    logits = torch.tensor([0.2, 0.3, 0.5]).log().view(1, 3, 1, 1).expand(1, 3, 1, 4)
    allowed = torch.tensor([[[NUCLEUS, BACKGROUND | CYTOPLASM, ANY, CYTOPLASM | NUCLEUS]]], dtype=torch.uint8)
    assert partial_label_loss(logits, allowed).item() == pytest.approx(-math.log(0.5 * 0.5 * 1 * 0.8) / 4)
    # Two pixels settle the nucleus. No pixel is surely cytoplasm, so that class adds nothing.
    assert dice_loss(logits, allowed).item() == pytest.approx((1 - 2 * 0.5 / (0.5 + 0.5 + 1)) / 2)


def test_segmentation_scores_by_hand():
    allowed = np.array([[BACKGROUND, BACKGROUND, CYTOPLASM, NUCLEUS, ANY], [CYTOPLASM, CYTOPLASM, *[NUCLEUS] * 3]])
    found = scores(confusions(allowed, np.array([[0, 1, 1, 2, 2], [1, 1, 2, 2, 1]])))
    assert found["dice_nucleus"] == pytest.approx((1 + 4 / 5) / 2)
    assert found["dice_cytoplasm"] == pytest.approx((2 / 3 + 4 / 5) / 2)
    assert found["pooled_dice_nucleus"] == pytest.approx(6 / 7)
    assert found["pixel_accuracy"] == pytest.approx(7 / 9)
    assert found["mean_pixel_accuracy"] == pytest.approx((1 / 2 + 1 + 3 / 4) / 3)
    assert found["mean_iou"] == pytest.approx((1 / 2 + 3 / 5 + 3 / 4) / 3)


def test_touching_nuclei_part_and_specks_go():
    image = Image.new("1", (120, 60))
    for centre, radius in (((20, 30), 12), ((41, 30), 12), ((90, 30), 14), ((110, 5), 1)):
        ImageDraw.Draw(image).circle(centre, radius, 1)
    ImageDraw.Draw(image).circle((90, 30), 4, 0)
    nuclei = find_nuclei(np.asarray(image), smallest=20, waist=0.8)
    assert nuclei[:, :4].reshape(-1, 2, 2).mean(1)[:, 0].tolist() == pytest.approx([90, 20, 41], abs=2)
    assert nuclei[:, 4].tolist() == pytest.approx([math.pi * 14.5**2, *[math.pi * 12.5**2] * 2], rel=0.08)


@pytest.mark.parametrize(
    ("hierarchy", "classes", "expected"),
    [
        ("bethesda", ["NILM", "LSIL", "HSIL", "SCC"], [[0.8, 0.2, 0, 0], [0.4, 0.2, 0, 0.4]]),
        ("slide-profile", ["inflammatory", "folded", "HSIL", "SCC"], [[0.4, 0.6, 0, 0], [0.4, 0.2, 0, 0.4]]),
    ],
)
def test_the_rule_on_nuclear_area(hierarchy, classes, expected):
    taxonomy = Taxonomy.of(load_hierarchy(hierarchy), dict.fromkeys(classes, 1), "finest")
    given = torch.tensor([[0.1, 0.2, 0.3, 0.4]] * 3)
    ruled = area_rule(given, torch.tensor([6.2, 12.4, 12.5]), taxonomy, Thresholds())
    assert torch.allclose(ruled, torch.tensor([*expected, given[0].tolist()]))


def test_patches_are_centred_on_their_nuclei():
    pixels = torch.zeros(2, 40, 60, 3, dtype=torch.uint8)
    pixels[1, 9:11, 29:31] = 7
    (patch,) = patches(pixels, torch.tensor([1]), torch.tensor([[30.0, 10.0]]), 8)
    assert patch[3:5, 3:5].sum() == patch.sum() == 7 * 12


def test_elastic_views_bend_a_nucleus_and_keep_its_area():
    torch.manual_seed(0)
    pixels = torch.tensor(with_cells(np.full((96, 96, 3), 255, np.uint8), [(48, 48)], 15, (0,) * 3, (0,) * 3))
    view = pixels.expand(32, -1, -1, -1), torch.full((32, 2), 48.0), torch.eye(2).expand(32, 2, 2), torch.ones(32)
    plain, bent = (
        1 - warp_pixels(*view, (96, 96), bend) for bend in (None, elastic_field(32, 96, 0.02, pixels.device))
    )
    assert ((bent.sum((1, 2, 3)) / plain[0].sum() - 1).abs().mean()) < 0.03
    assert (bent - plain).abs().sum() > 0.1 * plain.sum()


@pytest.mark.parametrize(("coverage", "unmarked"), [("whole", BACKGROUND | CYTOPLASM), ("around", ANY)])
def test_a_mark_labels_its_nucleus_and_leaves_open_what_it_cannot_know(coverage, unmarked):
    picture = Image.fromarray(with_cells(glass(160, 96), [(48, 48), (120, 48)], 36))
    sample = Sample("a", size=picture.size, mpp=0.4, marks=((48, 48),), coverage=coverage)
    allowed = allowed_classes(sample, picture)
    assert (allowed == NUCLEUS).sum() == pytest.approx(math.pi * 12**2, rel=0.15)
    assert [allowed[48, 68], allowed[48, 120], allowed[2, 2]] == [BACKGROUND | CYTOPLASM, unmarked, BACKGROUND]
