"""The figures of a cell classifier."""

import warnings

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from cytoray.data.pixels import read_sample
from cytoray.data.samples import Sample
from cytoray.evaluation.classification import Classification
from cytoray.reports import figures
from cytoray.slides.images import encode

_SIDE, _MOST_EMBEDDED, _SHOWN = 160, 1500, 12


def charts(judged: Classification, threshold: float, caption: str, embed: bool = True) -> dict[str, bytes]:
    drawn = {}
    for level in judged.taxonomy.levels:
        names, title = judged.taxonomy.names(level), f"Answers against labels, {level} level"
        drawn[f"confusion_{level}"] = figures.matrix(
            judged.confusion(level), ("Label", names), ("Answer", names), title, caption
        )
    if judged.abnormality is not None and judged.abnormal.any() and not judged.abnormal.all():
        drawn["roc"] = figures.roc({"Abnormal cells": (judged.abnormal, judged.abnormality)}, threshold, caption)
    drawn["calibration"] = _calibration(judged, caption)
    return drawn | (_embeddings(judged, caption) if embed and len(judged.rows) > 5 else {})


def worst_errors(judged: Classification, synthetic: bool) -> dict[str, bytes]:
    """Abnormal cells that were called normal come first, and then the most confident."""
    level, taxonomy = judged.taxonomy.level, judged.taxonomy
    answers, truth = judged.answers[level], judged.truth[level]
    missed = judged.abnormal & (judged.answers.get("binary", judged.truth["binary"]) == 0)
    order = np.lexsort((judged.probabilities[np.arange(len(truth)), truth], ~missed))
    shown = {}
    for row in order[((answers != truth) & ((truth >= 0) | missed))[order]][:_SHOWN]:
        sample, answer = judged.samples[judged.rows[row]], taxonomy.names(level)[answers[row]]
        title = (
            f"{sample.cells[0].label}, called {answer} ({judged.probabilities[row, answers[row]]:.2f}): {sample.name}"
        )
        shown[title] = cell_picture(sample, synthetic)
    return shown


def cell_picture(sample: Sample, synthetic: bool) -> bytes:
    picture = ImageOps.pad(read_sample(sample), (_SIDE, _SIDE), color="white")
    if synthetic:
        ImageDraw.Draw(picture).text((3, 2), "SYNTHETIC", "black", ImageFont.load_default(11))
    return encode(picture, quality=88)


def _calibration(judged: Classification, caption: str) -> bytes:
    axes = figures.new_axes("Calibration", caption)
    cells, claimed, true = judged.calibration(np.ones(len(judged.rows)))
    used = cells > 0
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.scatter(
        claimed[used] / cells[used],
        true[used] / cells[used],
        10 + 300 * cells[used] / cells.sum(),
        figures.COLOURS[0],
        clip_on=False,
    )
    axes.set(
        xlabel="Highest probability; a dot's area is its cells", ylabel="Share that is right", xlim=(0, 1), ylim=(0, 1)
    )
    return figures.as_png(axes)


def _embeddings(judged: Classification, caption: str) -> dict[str, bytes]:
    from sklearn.decomposition import FastICA  # Slow to import, and a detector's report has no need of it.

    shown = np.sort(np.random.default_rng(0).permutation(len(judged.rows))[:_MOST_EMBEDDED])
    features = np.array([judged.found[row].features for row in judged.rows[shown]], np.float32)
    small = (read_sample(judged.samples[row]).resize((16, 16), Image.Resampling.BOX) for row in judged.rows[shown])
    pixels = np.array([np.asarray(image, np.float32).ravel() for image in small])
    with warnings.catch_warnings(action="ignore"):  # A rotation that has not converged shows the same plane.
        before, after = (FastICA(2, random_state=0).fit_transform(each) for each in (pixels, features))
    kinds = [(name, judged.labels[shown] == name) for name in judged.classes]
    return {
        "t-SNE": figures.scatter(figures.t_sne(features), kinds, "t-SNE of the learnt features", caption),
        "ICA_before": figures.scatter(before, kinds, "ICA of the pixels", caption),
        "ICA_after": figures.scatter(after, kinds, "ICA of the learnt features", caption),
    }
