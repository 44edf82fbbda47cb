"""A class has one colour, in QuPath and on the review page, whichever model found it."""

import colorsys
import zlib

from cytoray.data.hierarchy import BUILT_IN, load_hierarchy
from cytoray.data.tables import fold

_GREEN = (0, 133, 96)
_USUAL = {
    "ascus": (0, 114, 178),
    "lsil": (176, 132, 0),
    "asch": (222, 96, 0),
    "hsil": (208, 0, 26),
    "abnormal": (208, 0, 26),
    "scc": (128, 32, 160),
}


def class_colour(name: str) -> tuple[int, ...]:
    """Red, green and blue, dark enough to be seen on glass. Only a class that is known to be normal is green."""
    if any(entry.normal for each in BUILT_IN if (entry := load_hierarchy(each).find(name))):
        return _GREEN
    hue = 0.55 + 0.55 * zlib.crc32(name.encode()) / 2**32  # From blue, through red, to orange.
    return _USUAL.get(fold(name)) or tuple(round(255 * part) for part in colorsys.hls_to_rgb(hue % 1, 0.36, 0.8))
