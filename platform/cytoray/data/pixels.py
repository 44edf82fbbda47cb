"""A sample's pixels, from its own file or from its row in a tile store."""

import re
import threading

import pyarrow.parquet as pq
from PIL import Image

from cytoray import storage
from cytoray.data.samples import Sample
from cytoray.errors import UserError
from cytoray.slides.images import decode, read_image, to_rgb

_ROW = re.compile(r"(.*)#(\d+)")
_last = threading.local()


def read_sample(sample: Sample) -> Image.Image:
    if sample.crop is None:
        return _read_whole(sample)
    # An image's cells follow one another, so each thread decodes it once for all of them.
    if getattr(_last, "key", None) != (key := (sample.uri, sample.content, sample.upright)):
        _last.image, _last.key = _read_whole(sample), key
    cell = Image.new("RGB", sample.size or (0, 0), "white")
    cell.paste(_last.image, (-sample.crop[0], -sample.crop[1]))
    return cell


def _read_whole(sample: Sample) -> Image.Image:
    if sample.tile is None:
        return read_image(sample.uri, sample.upright)
    return to_rgb(decode(stored_bytes(sample, "jpeg") or b"", sample.name))


def stored_bytes(sample: Sample, column: str) -> bytes | None:
    """Each row is a group of its own, so that one is fetched without the others."""
    place = _ROW.fullmatch(sample.uri or "")
    assert place, "a tile's URI ends with its row"
    try:
        with storage.open_file(place[1]) as file:
            return pq.ParquetFile(file).read_row_group(int(place[2]), [column], use_threads=False)[0][0].as_py()
    except Exception as error:  # Parquet's reader and each storage's driver have their own errors.
        storage.check_reachable(place[1])
        folder = place[1].rpartition("/")[0]
        raise UserError(f"{place[1]} is missing or damaged. Delete {folder}, and prepare its slide again.") from error
