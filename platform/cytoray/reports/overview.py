"""A slide's thumbnail, with what became of each tile."""

import io
from collections.abc import Mapping

from PIL import Image, ImageDraw, ImageFont

from cytoray.reports.wording import TILE_FINDINGS
from cytoray.slides.grid import Grid, Place
from cytoray.slides.images import encode

_TINTS = {
    "glass": (90, 90, 90),
    "blur": (230, 159, 0),
    "pen": (204, 60, 160),
    "bubble": (0, 114, 178),
    "outside": (0, 0, 0),
}
_KEPT = (0, 140, 70)
_WIDTH, _LEGEND = 1100, 36


def draw_overview(thumbnail: bytes, grid: Grid, findings: Mapping[Place, str], counts: Mapping[str, int]) -> bytes:
    """Kept tiles are outlined in green. The others are tinted by their cause."""
    slide = Image.open(io.BytesIO(thumbnail))
    picture = Image.new("RGB", (max(slide.width, _WIDTH), slide.height + _LEGEND), "white")
    picture.paste(slide)
    draw, font = ImageDraw.Draw(picture, "RGBA"), ImageFont.load_default(15)

    def mark(box: list[int], finding: str) -> None:
        if finding in _TINTS:
            draw.rectangle(box, (*_TINTS[finding], 130 if finding == "outside" else 80))
        else:
            draw.rectangle(box, outline=_KEPT)

    for place in grid.places((0, 0, *grid.shape[::-1])):
        x0, y0, x1, y1 = (round(edge * slide.width / grid.size[0]) for edge in grid.core(place))
        mark([x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)], findings.get(place, "outside"))
    x, y = 8, slide.height + 10
    for finding, name in TILE_FINDINGS.items():
        mark([x, y, x + 16, y + 16], finding)
        draw.text((x + 22, y), text := f"{counts.get(finding, 0):,} {name}", "black", font)
        x += 50 + round(draw.textlength(text, font))
    return encode(picture, quality=90, subsampling=0)
