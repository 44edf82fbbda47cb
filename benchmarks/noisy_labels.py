"""What flipped labels cost on SIPaKMeD, beside cleanlab, on the same frozen features in five folds by field.

    pip install cleanlab
    python benchmarks/noisy_labels.py SIPAKMED_FOLDER [--recipe best] [--set KEY=VALUE ...]

Every side ends in the same logistic regression, and loses against its own accuracy on clean labels.
"""

import argparse
from collections import defaultdict

import numpy as np
import torch
from cleanlab.classification import CleanLearning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cytoray.data.cells import cut_cells, group_folds
from cytoray.data.dataset import open_dataset
from cytoray.evaluation.intervals import bootstrap
from cytoray.methods.cells.network import design
from cytoray.methods.lcc.correction import FOLDS, Correction, correct
from cytoray.methods.lcc.method import starting_features
from cytoray.methods.lcc.recipe import RECIPES
from cytoray.recipes import override, parse_settings

FLIPPED = 0.3


def regression() -> LogisticRegression:
    return LogisticRegression(C=0.01, max_iter=300)


def flip(labels: np.ndarray, kind: str, random: np.random.Generator) -> np.ndarray:
    classes, chosen = labels.max() + 1, random.random(len(labels)) < FLIPPED * (kind != "none")
    step = np.where(labels == 0, 1, np.where(labels == classes - 1, -1, random.choice([-1, 1], len(labels))))
    others = labels + step if kind == "neighbours" else (labels + random.integers(1, classes, len(labels))) % classes
    return np.where(chosen, others, labels)


def with_cleanlab(features: np.ndarray, labels: np.ndarray) -> tuple[LogisticRegression, np.ndarray]:
    learner = CleanLearning(regression(), seed=0, find_label_issues_kwargs={"n_jobs": 1}).fit(features, labels)
    return learner.clf, learner.get_label_issues()["is_label_issue"].to_numpy()


def with_correction(
    settings: Correction, features: np.ndarray, labels: np.ndarray
) -> tuple[LogisticRegression, np.ndarray]:
    found = correct(settings, torch.from_numpy(features), torch.from_numpy(labels))[0]
    weights = (found["cells.targets"] * found["cells.trusted"][:, :1]).numpy()
    cells, classes = np.nonzero(weights > 0.01)
    return regression().fit(features[cells], classes, weights[cells, classes]), found[
        "cells.suggested"
    ].numpy() != labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recipe", default="best")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    recipe, dataset = override(RECIPES[options.recipe], parse_settings(options.set)), open_dataset(options.data)
    cut_cells(dataset)
    for cell in dataset.samples:
        cell.split = "train"
    _, taxonomy, tiling = design(recipe, dataset)
    raw = starting_features(recipe, dataset, tiling, lambda _: None).float().numpy()
    truth = np.array([taxonomy.finest.index(cell.label) for cell in dataset.samples])
    folds, right, counts = group_folds(dataset.samples, 5), defaultdict(lambda: np.zeros(len(truth))), defaultdict(int)
    for kind in ("none", "random", "neighbours"):
        noisy = flip(truth, kind, np.random.default_rng(0))
        for own in (folds != fold for fold in range(5)):
            features, labels = StandardScaler().fit(raw[own]).transform(raw), noisy[own]
            inner = tuple(group_folds([dataset.samples[row] for row in np.flatnonzero(own)], FOLDS).tolist())
            sides = {"no correction": (regression().fit(features[own], labels), labels < 0)}
            sides["cleanlab"] = with_cleanlab(features[own], labels)
            for method in ("clusters", "posterior"):
                sides[method] = with_correction(Correction(method, taxonomy, inner, ()), features[own], labels)
            for side, (model, suspect) in sides.items():
                right[side, kind][~own] = model.predict(features[~own]) == truth[~own]
                wrong = labels != truth[own]
                counts[side, kind] += np.array([2 * (suspect & wrong).sum(), suspect.sum() + wrong.sum()])
    groups = [cell.group for cell in dataset.samples]
    print(f"{recipe.backbone.name} at {recipe.cells.size} px, {len(truth):,} cells in {len(set(groups))} groups\n")
    print("| | clean | random flips: points lost | F1 | flips to neighbours: points lost | F1 |\n" + "| --- " * 6 + "|")
    for side in sides:
        row = [f"{right[side, 'none'].mean():.3f}"]
        for kind in ("random", "neighbours"):
            lost = 100 * (right[side, "none"] - right[side, kind])
            low, high = bootstrap(lambda weights, lost=lost: np.array([np.average(lost, weights=weights)]), groups)[0]
            row += [f"{lost.mean():.1f} ({low:.1f} to {high:.1f})", f"{np.divide(*counts[side, kind]):.2f}"]
        print(f"| {side} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
