"""A few examples of each class with their labels drawn, to see at a glance whether the annotations fit."""

from collections import defaultdict

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from cytoray.data.pixels import read_sample
from cytoray.data.samples import Cell, Dataset, Sample
from cytoray.slides.files import decoding, open_slide
from cytoray.slides.images import encode
from cytoray.slides.slide import PlainSlide

_SIDE, _CAPTION, _COLUMNS, _MOST_ROWS = 168, 22, 8, 40
_OWN, _OTHER = "#d0001a", "#0072b2"


def draw_contact_sheet(dataset: Dataset) -> bytes | None:
    """One row per class, evenly spread over the data. None if there is nothing to draw."""
    examples: dict[str, list[tuple[Sample, Cell | None]]] = defaultdict(list)
    for sample in dataset.samples:
        if sample.content and sample.size and sample.name not in dataset.unreadable:
            for cell in sample.cells:
                examples[cell.label].append((sample, cell))
            if not sample.cells:
                examples[f"{sample.label or 'No label'}, whole image"].append((sample, None))
    order = {name: rank for rank, name in enumerate(dataset.class_counts())}
    rows = sorted(examples, key=lambda name: (order.get(name, len(order)), name))[:_MOST_ROWS]
    if not rows:
        return None
    sheet = Image.new("RGB", (_COLUMNS * (_SIDE + 4), len(rows) * (_SIDE + _CAPTION + 6)), "white")
    for row, name in enumerate(rows):
        top, title = (
            row * (_SIDE + _CAPTION + 6),
            f"{name} ({len(examples[name]):,})" + ", SYNTHETIC" * dataset.synthetic,
        )
        ImageDraw.Draw(sheet).text((2, top + 3), title, "black", ImageFont.load_default(15))
        chosen = dict.fromkeys(np.linspace(0, len(examples[name]) - 1, _COLUMNS).round().astype(int).tolist())
        for column, index in enumerate(chosen):
            sheet.paste(_example(*examples[name][index]), (column * (_SIDE + 4) + 2, top + _CAPTION))
    return encode(sheet, quality=90, subsampling=0)


def _example(sample: Sample, cell: Cell | None) -> Image.Image:
    uri = sample.uri or ""
    with (
        decoding(uri),
        open_slide(uri) if sample.scan and not sample.tile else PlainSlide(read_sample(sample)) as slide,
    ):
        if cell is None:
            return slide.thumbnail(_SIDE)
        low, high = np.reshape(cell.box, (2, 2))
        zoom = min(4, _SIDE / (2 * (high - low).max()))
        corner = ((low + high) / 2 * zoom - _SIDE / 2).round()
        picture = Image.fromarray(slide.read(zoom, int(corner[0]), int(corner[1]), _SIDE, _SIDE))
    draw, boxes = ImageDraw.Draw(picture), sample.boxes() * zoom - np.tile(corner, 2)
    near = [sample.cells[index] for index in np.flatnonzero(((boxes[:, 2:] > 0) & (boxes[:, :2] < _SIDE)).all(1))]
    for other in (*near, cell):
        outline = shapely.box(*other.box) if other.shape is None else other.shape
        for ring in shapely.get_rings(shapely.get_parts(outline)):
            points = (shapely.get_coordinates(ring) * zoom - corner).ravel().tolist()
            draw.line(points, *((_OWN, 2) if other is cell else (_OTHER, 1)))
    return picture
