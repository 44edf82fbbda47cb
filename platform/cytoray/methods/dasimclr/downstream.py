"""The paper's comparison of downstream models (section 2.3.3), in four folds of groups that the encoder never saw."""

import dataclasses
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from cytoray.data.samples import NORMAL
from cytoray.data.tables import format_table
from cytoray.evaluation.intervals import with_intervals
from cytoray.evaluation.screening import Screening, auc, choose_threshold, flagging
from cytoray.methods.dasimclr.one_class import abnormality, fit_one_class
from cytoray.methods.dasimclr.recipe import DASimCLRRecipe, OneClassSettings

FOLDS, _CLUSTERS, _MOST_NORMAL = 4, 4, 20_000
_ONE_CLASS = ("kde", "ocsvm", "gmm")


def analyse(recipe: DASimCLRRecipe, held_out: Screening) -> tuple[dict[str, Any], dict[str, bytes]]:
    """For `metrics.json`, and files."""
    slides, table = _slides(recipe, held_out)
    return {"folds": _tiles(recipe, held_out), "slides": slides}, {"slide_scores.csv": table}


def _tiles(recipe: DASimCLRRecipe, held_out: Screening) -> dict[str, Any] | None:
    units = held_out.units
    normal = np.random.default_rng(0).permutation(np.flatnonzero(~units.abnormal))[:_MOST_NORMAL]
    rows = np.sort(np.concatenate([normal, np.flatnonzero(units.abnormal)]))
    features = np.array([held_out.found[units.image[row]].features[units.tile[row]] for row in rows], np.float32)
    abnormal, groups = units.abnormal[rows], [held_out.samples[image].group for image in units.image[rows]]
    if (folds := _folds(groups, abnormal)) is None or not abnormal.any():
        return None
    results = {}
    for model in (*_ONE_CLASS, "kmeans", "mlp"):
        scores = _out_of_fold(model, recipe.one_class, features, abnormal, folds)
        flagged = scores >= 0.5
        for fold in range(FOLDS) if model in _ONE_CLASS else ():
            own, wanted = folds == fold, recipe.operating
            flagged[own] = scores[own] >= choose_threshold(
                scores[~own], abnormal[~own], wanted.sensitivity, wanted.specificity
            )
        results[model] = _summary(scores, flagged, abnormal, folds, groups)
    return {"abnormal": int(abnormal.sum()), "normal": len(normal), "groups": len(set(groups)), "models": results}


def _slides(recipe: DASimCLRRecipe, held_out: Screening) -> tuple[dict[str, Any] | None, bytes]:
    """A slide's feature is the mean or the maximum of its tiles'. Each field that is not of a slide counts as one."""
    members = defaultdict(list)
    for sample, found in zip(held_out.samples, held_out.found, strict=True):
        members[sample.picture].append((sample, found))
    pooled, labels, groups, highest = defaultdict(list), [], [], []
    for pieces in members.values():
        occupied = np.concatenate([found.occupied for _, found in pieces])
        counted = occupied if occupied.any() else slice(None)
        features = np.concatenate([found.features for _, found in pieces]).astype(np.float32)[counted]
        pooled["mean"].append(features.mean(0))
        pooled["max"].append(features.max(0))
        highest.append(np.concatenate([found.scores for _, found in pieces])[counted].max())
        first = pieces[0][0]
        stated = {cell.label for sample, _ in pieces for cell in sample.cells} | {first.label} - {None}
        # Without a label, only a field that is marked in full is known to be normal.
        is_normal = stated == {NORMAL} or (not stated and first.coverage == "whole")
        labels.append("abnormal" if any(map(held_out.is_target, stated)) else NORMAL if is_normal else "other")
        groups.append(first.group)
    abnormal, known = np.equal(labels, "abnormal"), np.not_equal(labels, "other")
    scores = {"highest_tile": np.array(highest)}
    folds = _folds(groups, np.not_equal(labels, NORMAL))
    for name, values in pooled.items() if folds is not None else ():
        scores[name] = _out_of_fold("kde", recipe.one_class, np.array(values), np.not_equal(labels, NORMAL), folds)
    table = format_table(
        ["image", "label", *scores], zip(members, labels, *(each.tolist() for each in scores.values()), strict=True)
    )
    if folds is None or not abnormal.any():
        return None, table
    groups = np.array(groups)[known].tolist()
    results = {
        name: _summary(each[known], None, abnormal[known], folds[known], groups) for name, each in scores.items()
    }
    counts = {"abnormal": int(abnormal.sum()), "normal": int((known & ~abnormal).sum()), "groups": len(set(groups))}
    return {**counts, "models": results}, table


def _folds(groups: list[str], abnormal: np.ndarray) -> np.ndarray | None:
    """Groups are dealt out in turn, the abnormal first. None unless each fold leaves both kinds to learn from."""
    sick = {group for group, flag in zip(groups, abnormal, strict=True) if flag}
    order = {
        group: rank for rank, group in enumerate(sorted(set(groups), key=lambda group: (group not in sick, group)))
    }
    folds = np.array([order[group] % FOLDS for group in groups])
    enough = len(order) >= FOLDS and len(sick) != 1
    return folds if enough and all((~abnormal[folds != fold]).sum() >= _CLUSTERS for fold in range(FOLDS)) else None


def _out_of_fold(
    model: str, settings: OneClassSettings, features: np.ndarray, abnormal: np.ndarray, folds: Any
) -> np.ndarray:
    scores = np.zeros(len(features))
    for fold in range(FOLDS):
        own = folds == fold
        if model in _ONE_CLASS:
            references = torch.from_numpy(np.random.default_rng(0).permutation(features[~own & ~abnormal]))
            fitted = fit_one_class(references, dataclasses.replace(settings, model=model), 0)  # type: ignore[arg-type]
            scores[own] = abnormality(torch.from_numpy(features[own]), fitted, settings.bandwidth).numpy()
        else:
            scores[own] = _supervised(model, features[~own], abnormal[~own], features[own])
    return scores


def _supervised(model: str, features: np.ndarray, abnormal: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Both classes weigh the same, as in the paper's balanced sets."""
    from sklearn.cluster import KMeans
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import StandardScaler

    weights, scaler = len(abnormal) / 2 / np.bincount(abnormal)[abnormal.astype(int)], StandardScaler().fit(features)
    features, unseen = scaler.transform(features), scaler.transform(unseen)
    with warnings.catch_warnings(action="ignore"):  # The number of passes is a budget, not a failure to converge.
        if model == "mlp":
            return (
                MLPClassifier((128,), max_iter=50, random_state=0)
                .fit(features, abnormal, weights)
                .predict_proba(unseen)[:, 1]
            )
        clusters = KMeans(_CLUSTERS, random_state=0).fit(features, sample_weight=weights)
    sick, total = (np.bincount(clusters.labels_, each, _CLUSTERS) for each in (weights * abnormal, weights))
    return (sick / total.clip(1e-9))[clusters.predict(unseen)]


def _summary(
    scores: np.ndarray, flagged: np.ndarray | None, abnormal: np.ndarray, folds: np.ndarray, groups: list[str]
) -> dict[str, Any]:
    """AUC is the mean over the folds, whose scores have different scales."""

    def measure(weights: np.ndarray) -> dict[str, float]:
        areas = np.array([auc(scores, abnormal, weights * (folds == fold)) for fold in range(FOLDS)])
        area = np.nan if np.isnan(areas).all() else float(np.nanmean(areas))
        return {"auc": area, **({} if flagged is None else flagging(flagged, abnormal, weights))}

    return with_intervals(measure, groups)
