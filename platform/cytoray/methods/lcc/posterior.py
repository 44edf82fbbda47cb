"""What each cell's class probably is, given its features, its label, and how often labels are wrong."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_LANDMARKS = 1024
_RIDGES = (0.1, 0.3, 1, 3, 10)
_ROUNDS = 4
_LEAST_DOUBT = 0.05


@dataclass(frozen=True)
class Belief:
    """Each is (cells, classes)."""

    unlabelled: Tensor
    """From the features alone, by a model that never saw the cell's group."""
    posterior: Tensor
    """With the label too."""
    doubting: Tensor
    """The same if at least 5 % of labels are wrong, so that even a clean set has its worst cells named."""
    flip_rate: float


def infer_classes(features: Tensor, labels: Tensor, classes: int, folds: Tensor) -> Belief:
    """Fits kernel ridge regression out of fold, then the rates at which labels flip, and fits again to the posterior.

    A label may flip to any class, or to a neighbour in severity. On clean labels both rates come out near 0, and the
    posterior is the label.
    """
    basis, targets = _kernel_basis(features), functional.one_hot(labels, classes).double()
    members = [folds == fold for fold in folds.unique()]
    gram = basis.T @ basis
    solvers = [torch.linalg.eigh(gram - basis[own].T @ basis[own]) for own in members]

    def out_of_fold(ridge: float) -> Tensor:
        scores, centred = torch.zeros_like(targets), targets - targets.mean(0)
        for own, (values, vectors) in zip(members, solvers, strict=True):
            solution = vectors @ (vectors.T @ (basis[~own].T @ centred[~own]) / (values[:, None] + ridge))
            scores[own] = basis[own] @ solution
        return scores

    # Only the first round fits the rates. After it, a cell's label has reached its own score through other folds.
    flips = None
    for _ in range(_ROUNDS):
        fits = (_fit_flips(out_of_fold(ridge), labels, flips) for ridge in _RIDGES)
        _, unlabelled, flips = min(fits, key=lambda fit: fit[0])
        targets = functional.normalize(unlabelled * flips.T[labels], p=1)
    assert flips is not None
    flip_rate = float(1 - unlabelled.mean(0) @ flips.diagonal())
    doubtful = flips.lerp((1 - torch.eye(classes).double()) / (classes - 1), max(0, _LEAST_DOUBT - flip_rate))
    doubting = functional.normalize(unlabelled * doubtful.T[labels], p=1)
    return Belief(unlabelled.float(), targets.float(), doubting.float(), flip_rate)


def _kernel_basis(features: Tensor) -> Tensor:
    """Nyström's features of a Gaussian kernel, so that time grows in step with the number of cells."""
    centred = features.float() - features.float().mean(0)
    points = functional.normalize(centred / (centred.std(0) + 0.1 * centred.std() + 1e-8))
    landmarks = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:_LANDMARKS]]
    values, vectors = torch.linalg.eigh((landmarks @ landmarks.T - 1).double().exp())
    usable = values > 1e-5
    return (points @ landmarks.T - 1).double().exp() @ (vectors[:, usable] / values[usable].sqrt())


def _fit_flips(scores: Tensor, labels: Tensor, known: Tensor | None) -> tuple[float, Tensor, Tensor]:
    """What best explains the labels: its loss, the probabilities, and how often a class (row) gets a label."""
    classes = scores.shape[1]
    apart = (torch.arange(classes)[:, None] - torch.arange(classes)).abs()
    kinds = functional.normalize(torch.stack([apart == 0, apart > 0, apart == 1]).double(), p=1, dim=2)
    sharpness, rates = torch.tensor(2.0).double(), torch.tensor([0.0, -3, -3]).double()
    offsets = (labels.bincount(minlength=classes) + 1).double().log() / 2
    optimiser = torch.optim.LBFGS(
        [each.requires_grad_() for each in (sharpness, rates, offsets)], line_search_fn="strong_wolfe", max_iter=40
    )

    def model() -> tuple[Tensor, Tensor, Tensor]:
        probabilities = (scores * sharpness.clamp(max=6).exp() + offsets).softmax(1)
        flips = torch.einsum("k,kij->ij", rates.softmax(0), kinds) if known is None else known
        # Labels are taken to be mostly right, or features that say nothing would be blamed on them.
        prior = -rates.log_softmax(0)[0] / len(labels) ** 0.5
        return -(probabilities * flips.T[labels]).sum(1).clamp(min=1e-12).log().mean() + prior, probabilities, flips

    def step() -> Tensor:
        optimiser.zero_grad()
        (loss := model()[0]).backward()
        return loss

    optimiser.step(step)
    loss, probabilities, flips = (each.detach() for each in model())
    return float(loss), probabilities, flips
