import math

import pytest
import torch

from cytoray.augment.contrastive import five_positives
from cytoray.data.hierarchy import load_hierarchy
from cytoray.evaluation.classification import Taxonomy
from cytoray.methods.cells.losses import LevelWeights, level_loss
from cytoray.methods.lcc.correction import Correction, agreement, audit_of, correct
from cytoray.training.contrastive import info_nce

TAXONOMY = Taxonomy.of(load_hierarchy("bethesda"), dict.fromkeys(["NILM", "ASC-US", "LSIL", "HSIL"], 100), "finest")
TRUE = torch.arange(400) % 4
FEATURES = 3 * torch.eye(16)[TRUE] + 0.6 * torch.randn(400, 16, generator=torch.Generator().manual_seed(0))
FOLDS = tuple((torch.arange(400) // 80).tolist())


def test_info_nce_by_hand():
    """Each anchor agrees with its first positive, and is at a right angle to its second and to all others."""
    positives = torch.eye(4).view(2, 2, 4)
    expected = (math.log(1 + 2 / math.e**2) + math.log(3)) / 2
    assert info_nce(positives[:, 0], positives, 0.5).item() == pytest.approx(expected)


def test_the_five_positives():
    images = 0.2 + 0.5 * torch.rand(2, 3, 16, 16)
    turned, flipped, swapped, erased, stretched = five_positives(images).unbind(1)
    assert torch.equal(turned[..., 15, 0], images[..., 0, 0])
    assert torch.equal(flipped[:, :, 0], images[:, :, 15])
    assert torch.equal(swapped[:, 0], images[:, 2])
    assert (erased != images).sum((2, 3)).unique().tolist() == [64]
    assert (stretched.amin((2, 3)).max(), stretched.amax((2, 3)).min()) == (0, 1)


def test_a_coarser_level_forgives_confusion_within_it():
    logits, target = torch.tensor([[0.1, 0.2, 0.3, 0.4]]).log(), torch.eye(4)[1:2]
    losses = [level_loss(logits, target, torch.tensor(members).float()).item() for members in TAXONOMY.levels.values()]
    assert losses == pytest.approx([-math.log(0.2), -math.log(0.5), -math.log(0.9)])


def test_wsgls_weights_by_hand():
    module, losses = LevelWeights(3), torch.tensor([2.0, 0.5, 0.25], requires_grad=True)
    weighted, uncertainty = module(losses)
    (weighted.sum() + uncertainty).backward()
    assert (weighted.sum() + uncertainty, losses.grad.tolist()) == (2.75, [1, 1, 1])
    assert module.log_sigma.grad.tolist() == [1 - 2 * 2, 1 - 2 * 0.5, 1 - 2 * 0.25]
    module.log_sigma.data = -torch.tensor([1.0, 2, 3]).log() / 2
    module.update()
    assert module.weights.tolist() == pytest.approx([0.75, 1, 1.25])
    module.update()
    assert module.weights.tolist() == pytest.approx([2 / 3, 1, 4 / 3])


def test_typical_confusable_and_noisy():
    levels = agreement(TAXONOMY, torch.tensor([1, 1, 1, 1]), torch.tensor([1, 2, 3, 0]))
    assert levels.tolist() == [[True] * 3, [False, True, True], [False, False, True], [False] * 3]


@pytest.mark.parametrize("method", ["clusters", "posterior"])
def test_flipped_labels_are_found_and_do_not_train_as_given(method):
    labels = TRUE.clone()
    labels[::5] = (labels[::5] + torch.arange(80) // 4 % 3 + 1) % 4
    weights, tallies = correct(Correction(method, TAXONOMY, FOLDS, ()), FEATURES, labels)
    suspect = torch.tensor([status != "typical" for status in audit_of(weights, TAXONOMY, labels).statuses])
    assert (suspect != (labels != TRUE)).sum() <= 3
    as_given = weights["cells.targets"][torch.arange(400), labels] * weights["cells.trusted"][:, 0]
    assert as_given[labels != TRUE].mean() < 0.1 < 0.95 < as_given[labels == TRUE].mean()
    assert tallies.get("flip_rate", 0.2) == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    "features",
    [
        FEATURES,
        0.3 * FEATURES + torch.randn(400, 16, generator=torch.Generator().manual_seed(1)),
        torch.rand(400, 16, generator=torch.Generator().manual_seed(2)),
    ],
)
def test_clean_labels_stay_however_little_the_features_say(features):
    targets = correct(Correction("posterior", TAXONOMY, FOLDS, ()), features, TRUE)[0]["cells.targets"]
    assert (targets.argmax(1) == TRUE).float().mean() > 0.98


def test_a_class_is_never_emptied_silently():
    """The only cells that are called HSIL look like those of other classes."""
    labels = TRUE.clamp(max=2)
    labels[[1, 2, 4]] = 3
    features = FEATURES + 6 * torch.eye(16)[TRUE]
    weights, tallies = correct(Correction("clusters", TAXONOMY, FOLDS, (1, 2, 4, 0, 5, 6)), features, labels)
    assert (weights["cells.suggested"][labels == 3] != 3).all()
    assert weights["cells.trusted"][labels == 3].all()
    assert tallies["spared/HSIL"] == 1
