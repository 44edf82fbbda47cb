"""Each batched step gives what torchvision's gives image by image."""

import math

import pytest
import torch
from torch.testing import assert_close
from torchvision import ops
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, BoxCoder, Matcher
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork

from cytoray.methods.rcnn import boxes, rpn, targets
from cytoray.methods.rcnn.anchors import lay_anchors, level_of
from cytoray.methods.rcnn.pooling import RoIPool
from helpers import random_boxes

PRESENT = torch.arange(6) < torch.tensor([[6], [2], [0]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def levels():
    grids = [lay_anchors(torch.tensor([[3.0, 4], [5, 3]]) * s, s, 272 // s, 272 // s) for s in (8, 16)]
    return [rpn.Level(torch.randn(3, len(grid)), 0.3 * torch.randn(3, len(grid), 4), grid) for grid in grids]


def their_rpn(samples=256):
    counts = {"training": 300, "testing": 300}, {"training": 100, "testing": 100}
    return RegionProposalNetwork(None, None, 0.7, 0.3, samples, 0.5, *counts, 0.7)


@pytest.mark.parametrize(("low", "high", "rescue"), [(0.3, 0.7, True), (0.5, 0.5, False)])
def test_matching(low, high, rescue):
    truth, candidates = random_boxes(3, 6), random_boxes(3, 2000, seed=1)
    ours = targets.match(truth, PRESENT, candidates, low, high, rescue)
    for image in range(2):
        theirs = Matcher(high, low, rescue)(ops.box_iou(truth[image, PRESENT[image]], candidates[image]))
        assert (theirs >= 0).any()
        assert_close(ours[image], theirs)
    assert (ours[2] == targets.BELOW).all()


@pytest.mark.parametrize(("positives", "negatives"), [(50, 200), (3, 200), (0, 200), (50, 10), (0, 0)])
def test_sampling_takes_as_many_of_each_kind(positives, negatives):
    labels = torch.tensor([1] * positives + [0] * negatives + [-1] * 70)[torch.randperm(positives + negatives + 70)]
    (their_positives,), (their_negatives,) = BalancedPositiveNegativeSampler(64, 0.25)([labels])
    chosen, real = targets.sample(labels[None] == 1, labels[None] == 0, 64, 0.25)
    assert chosen.shape == (1, 64)
    assert len(chosen.unique()) == 64
    taken = labels[chosen[real]]
    assert [(taken == kind).sum() for kind in (1, 0, -1)] == [their_positives.sum(), their_negatives.sum(), 0]


def test_sampling_is_uniform():
    positive = (torch.arange(40) < 20).expand(4000, -1)
    chosen, _ = targets.sample(positive, ~positive, 20, 0.25)
    assert_close(chosen.flatten().bincount() / 4000, torch.tensor([0.25] * 20 + [0.75] * 20), atol=0.03, rtol=0)


def test_box_coding():
    first, second, coder = random_boxes(50), random_boxes(50, seed=1), BoxCoder((10, 10, 5, 5))
    assert_close(boxes.encode(first, second, (10, 5)), coder.encode_single(first, second), atol=1e-4, rtol=1e-4)
    offsets = 10 * torch.randn(50, 4)
    assert_close(boxes.decode(offsets, second, (10, 5)), coder.decode_single(offsets, second), atol=1e-3, rtol=1e-4)


def test_suppression():
    candidates, scores = random_boxes(3, 400), torch.rand(3, 400)
    best, real = boxes.best_distinct(candidates, scores, 0.5, 400, rounds=16)
    for image in range(3):
        assert_close(best[image, real[image]], ops.nms(candidates[image], scores[image], 0.5))


def test_proposals(levels):
    ours, real = rpn.propose(levels, 300, 100, (272, 272))
    logits, offsets = (torch.cat([level[part] for level in levels], 1) for part in (0, 1))
    anchors, network = torch.cat([level.anchors for level in levels]), their_rpn()
    decoded = network.box_coder.decode(offsets.flatten(0, 1), [anchors] * 3).view(3, -1, 4)
    theirs, _ = network.filter_proposals(decoded, logits, [(272, 272)] * 3, [len(level.anchors) for level in levels])
    assert real.all()
    assert_close(ours, torch.stack(theirs), atol=1e-3, rtol=0)


def test_proposal_losses(levels):
    """With room for every anchor in the sample, chance plays no part."""
    truth, network = random_boxes(3, 6), their_rpn(samples=10_000)
    ours = rpn.proposal_losses(levels, truth, PRESENT, torch.zeros_like(PRESENT), 10_000)
    anchors = [torch.cat([level.anchors for level in levels])] * 3
    labels, matched = network.assign_targets_to_anchors(anchors, [{"boxes": truth[i, PRESENT[i]]} for i in range(3)])
    logits, offsets = (torch.cat([level[part] for level in levels], 1).flatten(0, 1) for part in (0, 1))
    assert_close(ours, network.compute_loss(logits, offsets, labels, network.box_coder.encode(matched, anchors)))


def test_head_losses_ignore_padding():
    logits, offsets, wanted = torch.randn(3, 6, 4), torch.randn(3, 6, 4), torch.randn(3, 6, 4)
    labels = torch.randint(0, 4, (3, 6))
    theirs = fastrcnn_loss(logits[PRESENT], offsets[PRESENT].repeat(1, 4), [labels[PRESENT]], [wanted[PRESENT]])
    assert_close(targets.class_loss(logits, labels, PRESENT, PRESENT), theirs[0])
    wanted[~PRESENT] = math.inf
    assert_close(targets.box_loss(offsets, wanted, PRESENT & (labels > 0), PRESENT), theirs[1])


def test_pooling_and_its_gradient():
    strides, regions = (4, 8, 16), random_boxes(2, 40, side=240) - 20
    maps = [torch.randn(2, 5, 224 // stride, 256 // stride, requires_grad=True) for stride in strides]
    ours = RoIPool(maps, strides, 3)(regions).view(80, 3, 3, 5)
    level = level_of(regions[..., 2:] - regions[..., :2], strides).flatten()
    pooled = [ops.roi_align(m, list(regions), 3, 1 / stride, 2, True) for m, stride in zip(maps, strides, strict=True)]
    theirs = torch.stack(pooled)[level, torch.arange(80)].permute(0, 2, 3, 1)
    assert len(level.unique()) == 3
    assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert_close(*(torch.autograd.grad(result.square().sum(), maps) for result in (ours, theirs)), atol=1e-3, rtol=0)
