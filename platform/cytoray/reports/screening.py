"""The figures of a model that scores tiles."""

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont

from cytoray.data.pixels import read_sample
from cytoray.evaluation.screening import Screening
from cytoray.reports.figures import COLOURS, as_png, new_axes, roc, scatter, t_sne
from cytoray.slides.images import encode
from cytoray.slides.slide import PlainSlide

_SIDE, _MOST_EMBEDDED, _SHOWN = 320, 1500, 4


def charts(screening: Screening, threshold: float, caption: str) -> dict[str, bytes]:
    drawn = {"scores": _scores(screening, threshold, caption)} if len(screening.all.score) else {}
    if screening.units.abnormal.any() and not screening.units.abnormal.all():
        drawn = {"roc": _roc(screening, threshold, caption)} | drawn
    return drawn | ({"t-SNE": _embedding(screening, caption)} if len(screening.all.score) > 5 else {})


def heat_maps(screening: Screening, threshold: float, synthetic: bool) -> dict[str, bytes]:
    """Abnormal tiles from the lowest score to the highest, evenly, and then the normal ones that score highest."""
    units, pictures = screening.units, {}
    rising = np.argsort(units.score)
    abnormal, normal = (rising[side[rising]] for side in (units.abnormal, ~units.abnormal))
    spread = abnormal[np.linspace(0, len(abnormal) - 1, 2 * _SHOWN).astype(int)] if len(abnormal) else []
    for number, row in enumerate(dict.fromkeys([*spread, *normal[::-1][:_SHOWN]]), start=1):
        verdict = ("passed", "false alarm", "missed", "flagged")[
            2 * units.abnormal[row] + (units.score[row] >= threshold)
        ]
        truth = "Abnormal" if units.abnormal[row] else "Normal"
        title = f"{number}. {truth}, {verdict} at {units.score[row]:.3f}: {screening.samples[units.image[row]].name}"
        pictures[title] = _heat_map(screening, units.image[row], units.tile[row], synthetic)
    return pictures


def _kinds(screening: Screening) -> list[tuple[str, np.ndarray, str]]:
    units = screening.all
    sides = (
        ("normal", ~units.lesion, COLOURS[0]),
        ("other lesions", units.lesion & ~units.abnormal, COLOURS[2]),
        ("abnormal", units.abnormal, COLOURS[3]),
    )
    return [(f"{name} ({rows.sum():,})", rows, colour) for name, rows, colour in sides if rows.any()]


def _roc(screening: Screening, threshold: float, caption: str) -> bytes:
    units, every = screening.units, screening.all
    others = {"Any lesion": (every.lesion, every.score)} if len(every.score) > len(units.score) else {}
    return roc({"Lesions screened for": (units.abnormal, units.score)} | others, threshold, caption)


def _scores(screening: Screening, threshold: float, caption: str) -> bytes:
    axes, scores = new_axes("Scores", caption), screening.all.score
    for label, rows, colour in _kinds(screening):
        shares = np.full(rows.sum(), 1 / rows.sum())
        axes.hist(
            scores[rows],
            np.histogram_bin_edges(scores, 24).tolist(),
            weights=shares,
            color=colour,
            alpha=0.55,
            label=label,
        )
    axes.axvline(threshold, color="black", linestyle=":", label="threshold")
    axes.set(xlabel="Score", ylabel="Share of its kind")
    axes.legend(frameon=False, fontsize="small")
    return as_png(axes)


def _embedding(screening: Screening, caption: str) -> bytes:
    units = screening.all
    shown = np.random.default_rng(0).permutation(len(units.score))[:_MOST_EMBEDDED]
    features = np.array([screening.found[units.image[row]].features[units.tile[row]] for row in shown], np.float32)
    kinds = [(label, rows[shown]) for label, rows, _ in _kinds(screening)]
    return scatter(t_sne(features), kinds, "t-SNE of the tiles' pooled features", caption)


def _heat_map(screening: Screening, image: int, tile: int, synthetic: bool) -> bytes:
    """The tile with its lesions in green, and beside it the heat map with its box in black."""
    found = screening.found[image]
    place, heat = found.places[tile], found.heat[tile]
    zoom = _SIDE / (place[2] - place[0])
    size = _SIDE, round((place[3] - place[1]) * zoom)
    pixels = PlainSlide(read_sample(screening.samples[image])).read(
        zoom, round(place[0] * zoom), round(place[1] * zoom), *size
    )
    shares = np.asarray(
        Image.fromarray((heat - heat.min()) / max(np.ptp(heat), 1e-9)).resize(size, Image.Resampling.BILINEAR)
    )
    tint = 0.6 * shares[..., None] ** 2
    heated = pixels * (1 - tint) + 255 * colormaps["autumn_r"](shares)[..., :3] * tint
    picture = Image.fromarray(np.hstack([pixels, np.full((size[1], 6, 3), 255), heated]).astype(np.uint8))
    draw, corner = ImageDraw.Draw(picture), np.tile(place[:2], 2)
    for box in screening.lesions_in(image, tile):
        draw.rectangle(((box - corner) * zoom).tolist(), outline="#00a03c", width=2)
    draw.rectangle(
        ((found.box(tile) - corner) * zoom + np.array([_SIDE + 6, 0] * 2)).tolist(), outline="black", width=2
    )
    if synthetic:
        draw.text((4, 4), "SYNTHETIC", "black", ImageFont.load_default(14))
    return encode(picture, quality=88)
