"""Images with what was found and missed on them."""

import io

import numpy as np
from PIL import ImageDraw, ImageFont

from cytoray.data.pixels import read_sample
from cytoray.evaluation.detection import Evaluation, match_flagged

_SIDE = 900
_FOUND, _FALSE, _MISSED = "#00702a", "#b35c00", "#d0001a"


def choose_images(evaluation: Evaluation, threshold: float, count: int = 6) -> list[int]:
    """From the image with the most missed cells to that with the fewest, evenly, so that none is picked to please."""
    cells = evaluation.any_class.cells
    images = np.repeat(np.arange(len(cells)), cells)
    missed = np.bincount(images[~evaluation.hits(threshold)], minlength=len(cells))
    order = np.lexsort((-cells, -missed))
    return list(dict.fromkeys(order[np.linspace(0, len(order) - 1, count).astype(int)].tolist()))


def draw_findings(evaluation: Evaluation, image: int, threshold: float, synthetic: bool) -> bytes:
    """A JPEG with flagged cells in green if annotated and in orange if not, and missed cells in red."""
    sample, truth, cells = evaluation.samples[image], evaluation.truth[image], evaluation.cells[image]
    picture = read_sample(sample)
    scale = _SIDE / max(picture.size)
    picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)

    def write(x: float, y: float, text: str, colour: str) -> None:
        place = (min(x, picture.width - draw.textlength(text, font)), max(0, y - 16))
        draw.rectangle(draw.textbbox(place, text, font), fill=colour, outline=colour, width=2)
        draw.text(place, text, "white", font)

    def mark(box: np.ndarray, text: str, colour: str) -> None:
        draw.rectangle((box * scale).tolist(), outline=colour, width=2)
        write(box[0] * scale, box[1] * scale, text, colour)

    flagged, matches = match_flagged(cells, truth, threshold)
    for box, label, score, twin in reversed(
        list(zip(flagged.boxes, flagged.labels, flagged.scores, matches, strict=True))
    ):
        annotation = (
            "" if twin < 0 or truth.labels[twin] == label else f" (is {evaluation.classes[truth.labels[twin]]})"
        )
        mark(box, f"{evaluation.classes[label]} {score:.2f}{annotation}", _FALSE if twin < 0 else _FOUND)
    for cell in np.setdiff1d(np.arange(len(truth)), matches):
        mark(truth.boxes[cell], f"missed {evaluation.classes[truth.labels[cell]]}", _MISSED)
    if synthetic:
        write(4, picture.height - 4, "SYNTHETIC", "black")
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=85)
    return content.getvalue()
