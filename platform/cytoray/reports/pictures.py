"""Images with what was found and missed on them."""

import numpy as np
from PIL import ImageDraw, ImageFont

from cytoray.data.pixels import read_sample
from cytoray.data.samples import Sample
from cytoray.evaluation.detection import Evaluation, match_flagged
from cytoray.evaluation.profiling import Profiling
from cytoray.slides.images import encode

_SIDE = 900
_FOUND, _FALSE, _MISSED, _NUCLEUS = "#00702a", "#b35c00", "#d0001a", "#00b7ff"


class _Canvas:
    def __init__(self, sample: Sample) -> None:
        picture = read_sample(sample)
        self._scale = scale = _SIDE / max(picture.size)
        self._picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
        self._draw, self._font = ImageDraw.Draw(self._picture), ImageFont.load_default(14)

    def mark(self, box: np.ndarray, text: str, colour: str) -> None:
        self._draw.rectangle((box * self._scale).tolist(), outline=colour, width=2 if text else 1)
        if text:
            self._write(box[0] * self._scale, box[1] * self._scale, text, colour)

    def as_jpeg(self, synthetic: bool) -> bytes:
        if synthetic:
            self._write(4, self._picture.height - 4, "SYNTHETIC", "black")
        return encode(self._picture, quality=85)

    def _write(self, x: float, y: float, text: str, colour: str) -> None:
        place = (min(x, self._picture.width - self._draw.textlength(text, self._font)), max(0, y - 16))
        self._draw.rectangle(self._draw.textbbox(place, text, self._font), fill=colour, outline=colour, width=2)
        self._draw.text(place, text, "white", self._font)


def choose_images(evaluation: Evaluation, threshold: float) -> list[int]:
    cells = evaluation.any_class.cells
    return _spread(np.repeat(np.arange(len(cells)), cells), evaluation.hits(threshold), len(cells))


def _spread(images: np.ndarray, hits: np.ndarray, total: int, count: int = 6) -> list[int]:
    """From the image with the most missed cells to that with the fewest, evenly, so that none is picked to please."""
    order = np.lexsort((-np.bincount(images, minlength=total), -np.bincount(images[~hits], minlength=total)))
    return list(dict.fromkeys(order[np.linspace(0, len(order) - 1, count).astype(int)].tolist()))


def draw_findings(evaluation: Evaluation, image: int, threshold: float, synthetic: bool) -> bytes:
    """A JPEG with flagged cells in green if annotated and in orange if not, and missed cells in red."""
    canvas, truth = _Canvas(evaluation.samples[image]), evaluation.truth[image]
    flagged, matches = match_flagged(evaluation.cells[image], truth, threshold)
    for box, label, score, twin in reversed(
        list(zip(flagged.boxes, flagged.labels, flagged.scores, matches, strict=True))
    ):
        annotation = (
            "" if twin < 0 or truth.labels[twin] == label else f" (is {evaluation.classes[truth.labels[twin]]})"
        )
        canvas.mark(box, f"{evaluation.classes[label]} {score:.2f}{annotation}", _FALSE if twin < 0 else _FOUND)
    for cell in np.setdiff1d(np.arange(len(truth)), matches):
        canvas.mark(truth.boxes[cell], f"missed {evaluation.classes[truth.labels[cell]]}", _MISSED)
    return canvas.as_jpeg(synthetic)


def nuclei_found(judged: Profiling, threshold: float, synthetic: bool) -> dict[str, bytes]:
    """Every nucleus in blue, or in orange if it is flagged, and each abnormal cell in green or, if missed, in red."""
    shown, abnormal, hits = {}, np.flatnonzero(judged.cells.abnormal), judged.hits(threshold)
    for image in _spread(judged.fields[abnormal], hits, len(judged.samples)):
        canvas, found = _Canvas(judged.samples[image]), judged.found[image]
        for box, score in zip(found.measures["nucleus"], judged.abnormality(found), strict=True):
            canvas.mark(box, "", _FALSE if score >= threshold else _NUCLEUS)
        for row, hit in zip(abnormal, hits, strict=True):
            if judged.fields[row] == image:
                cell = judged.cell_samples[row]
                canvas.mark(np.array(cell.crop), f"{'' if hit else 'missed '}{cell.label}", _FOUND if hit else _MISSED)
        shown[judged.samples[image].name] = canvas.as_jpeg(synthetic)
    return shown
