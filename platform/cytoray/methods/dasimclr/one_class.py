"""Models of normal features. Each score is differentiable, and higher for what is less normal."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cytoray.methods.dasimclr.recipe import OneClassSettings
from cytoray.training.stages import Weights

_MOST_FOR_SVM = 4000  # Its fit takes more than quadratic time.
_MOST_PAIRS = 2**24


def fit_one_class(references: Tensor, settings: OneClassSettings, seed: int) -> Weights:
    """`references` is (count, width), in a random order."""
    from sklearn.mixture import GaussianMixture  # Slow to import, and scoring has no need of them.
    from sklearn.svm import OneClassSVM

    centre = references.float().mean(0)
    vectors = functional.normalize(references.float() - centre, dim=1)
    if settings.model == "kde":
        return {
            "centre": centre,
            "vectors": vectors.half(),
            "log_weights": torch.full([len(vectors)], -math.log(len(vectors))),
        }
    if settings.model == "ocsvm":
        svm = OneClassSVM(gamma=1 / (2 * settings.bandwidth), nu=settings.nu).fit(vectors[:_MOST_FOR_SVM])
        weights = torch.tensor(svm.dual_coef_[0] / svm.dual_coef_.sum()).float()
        return {"centre": centre, "vectors": vectors[svm.support_].half(), "log_weights": weights.log()}
    # A tenth of the mean variance is added, since there may be fewer references than a feature has numbers.
    mixture = GaussianMixture(
        min(settings.components, len(vectors)), reg_covar=0.1 / len(centre), max_iter=30, tol=0.05, random_state=seed
    )
    mixture.fit(vectors.double())
    means, weights, factors = (
        torch.tensor(each).float() for each in (mixture.means_, mixture.weights_, mixture.precisions_cholesky_)
    )
    log_weights = weights.log() + factors.diagonal(dim1=1, dim2=2).log().sum(1)
    return {"centre": centre, "vectors": means, "log_weights": log_weights.log_softmax(0), "factors": factors}


def abnormality(features: Tensor, fitted: Weights, bandwidth: float) -> Tensor:
    """Per row of (count, width): minus the logarithm of the density, shifted and scaled to run from 0 to about 1.

    With a kernel it is about 1 − cosine to the nearest reference. OC-SVM's decision function falls as it rises.
    """
    vectors = functional.normalize(features.float() - fitted["centre"], dim=1)
    if "factors" in fitted:
        return -_mixture_terms(vectors, fitted)[0].logsumexp(1) / features.shape[1]
    references = _references(fitted)
    # How many pieces there are depends on the batch, whose size an exported graph leaves open.
    pieces = (vectors,) if torch.compiler.is_exporting() else vectors.split(max(1, _MOST_PAIRS // len(references)))
    densities = [_kernel_terms(piece, references, fitted, bandwidth).logsumexp(1) for piece in pieces]
    return 1 - bandwidth * torch.cat(densities)


def abnormality_gradient(features: Tensor, fitted: Weights, bandwidth: float) -> Tensor:
    """Of each row's score by its features. It is written out because autograd cannot be exported."""
    centred = features.float() - fitted["centre"]
    vectors = functional.normalize(centred, dim=1)
    if "factors" in fitted:
        terms, whitened = _mixture_terms(vectors, fitted)
        with torch.autocast(features.device.type, enabled=False):
            slopes = (terms.softmax(1).T[..., None] * whitened @ fitted["factors"].mT).sum(0) / features.shape[1]
    else:
        references = _references(fitted)
        slopes = -(_kernel_terms(vectors, references, fitted, bandwidth).softmax(1) @ references).float()
    # Normalising takes out the part along the vector, and divides by its length.
    across = slopes - vectors * (slopes * vectors).sum(1, keepdim=True)
    return across / centred.norm(dim=1, keepdim=True).clamp(min=1e-12)


def _mixture_terms(vectors: Tensor, fitted: Weights) -> tuple[Tensor, Tensor]:
    """The logarithms of the density's terms, (count, components), and the whitened offsets from each mean."""
    with torch.autocast(vectors.device.type, enabled=False):
        whitened = (vectors - fitted["vectors"][:, None]) @ fitted["factors"]
        return fitted["log_weights"] - whitened.square().sum(2).T / 2, whitened


def _kernel_terms(vectors: Tensor, references: Tensor, fitted: Weights, bandwidth: float) -> Tensor:
    """The logarithms of the density's terms, (count, references)."""
    return torch.add(fitted["log_weights"], vectors @ references.T, alpha=1 / bandwidth)


def _references(fitted: Weights) -> Tensor:
    references = fitted["vectors"]
    return references if torch.is_autocast_enabled(references.device.type) else references.float()
