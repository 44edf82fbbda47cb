"""Which files are slides, and opening one."""

import contextlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterator

from PIL import Image
from tifffile import TiffFile

from cytoray import storage
from cytoray.errors import Explained, UserError
from cytoray.slides import images
from cytoray.slides.slide import MAX_SIDE, PlainSlide, Slide
from cytoray.slides.tiff import TiffSlide, needs_openslide
from cytoray.slides.vendor import VendorSlide

LARGEST_FIELD = 8192
_TIFFS = (".svs", ".tif", ".tiff", ".btf", ".tf8", ".qptiff")
_SLIDES = (
    ".svs",
    ".btf",
    ".tf8",
    ".qptiff",
    ".ndpi",
    ".mrxs",
    ".dcm",
    ".scn",
    ".bif",
    ".czi",
    ".vms",
    ".vmu",
    ".svslide",
)
_SERIES_UID = re.compile(rb"\x20\x00\x0e\x00UI..([\d.]+)", re.DOTALL)
_SAMPLED_BYTES = 2**18

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def is_picture(uri: str) -> bool:
    return images.is_image(uri) or uri.lower().endswith(_SLIDES)


def find_pictures(files: list[str]) -> dict[str, str]:
    """Every image and slide, by the path under which people know it. A folder of DICOM files is one slide."""
    pictures, series = {}, defaultdict(list)
    for file in filter(is_picture, files):
        if file.lower().endswith(".dcm"):
            series[file.rpartition("/")[0]].append(file)
        else:
            pictures[file] = file
    for folder, parts in series.items():
        with decoding(folder):
            uids = {uid for part in parts for uid in _SERIES_UID.findall(storage.read_start(part, 2**16))[-1:]}
        if len(uids) > 1:
            raise UserError(f"{folder} holds DICOM files of several slides. Give each slide a folder of its own.")
        pictures[folder] = max(parts, key=storage.size)
    return pictures


def stem(name: str) -> str:
    """What a picture and its annotation file have in common: `a` of `x/A.ome.tif`."""
    name = name.replace("\\", "/").rpartition("/")[2].casefold()
    return (name.rpartition(".")[0] if is_picture(name) else name).removesuffix(".ome")


def is_slide(uri: str) -> bool:
    """As opposed to a field, which is decoded whole and taken as annotated in full."""
    if uri.lower().endswith(_SLIDES):
        return True
    with contextlib.suppress(Exception), storage.open_file(uri) as file:  # Damage is reported by whoever reads it.
        if uri.lower().endswith(_TIFFS):
            with TiffFile(file) as tiff:
                page = tiff.pages.first
                special = page.is_tiled or tiff.is_ome or page.samplesperpixel > 4 or len(tiff.series[0].shape) > 3
                channels = "C" in tiff.series[0].axes
                return special or channels or max(page.imagewidth, page.imagelength) > LARGEST_FIELD
        return max(Image.open(file).size) > LARGEST_FIELD
    return uri.lower().endswith(_TIFFS)


def content_id(uri: str) -> str:
    """From the size and five stretches of the file, so that naming a slide in a bucket does not download it."""
    size = storage.size(uri)
    with storage.open_file(uri) as file:
        stretches = []
        for quarter in range(5):
            file.seek(max(0, size - _SAMPLED_BYTES) * quarter // 4)
            stretches.append(storage.digest(file.read(_SAMPLED_BYTES)))
    return storage.digest([size, stretches])


@contextlib.contextmanager
def decoding(name: str) -> Iterator[None]:
    """Decoders raise errors of any kind at damaged bytes."""
    try:
        yield
    except Explained:
        raise
    except Exception as error:
        storage.check_reachable(name)
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(f"{name} is damaged or of an unknown kind ({reason}). Copy it again or remove it.") from error


def open_slide(uri: str) -> Slide:
    with decoding(uri):
        slide = _open(uri)
    if max(slide.size) > MAX_SIDE:
        slide.close()
        raise UserError(f"{uri} claims a side of over {MAX_SIDE:,} px, more than any glass slide has. Remove it.")
    return slide


def _open(uri: str) -> Slide:
    if uri.lower().endswith(_TIFFS):
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(storage.open_file(uri))
            tiff = stack.enter_context(TiffFile(file))
            if not needs_openslide(tiff):
                slide = TiffSlide(tiff, file, uri)
                stack.pop_all()
                return slide
    return VendorSlide(uri) if uri.lower().endswith(_SLIDES + _TIFFS) else PlainSlide(images.read_image(uri))
