"""Scanners' own formats, through OpenSlide."""

import contextlib
import io
import mmap
import tempfile
from pathlib import Path

import numpy as np
import openslide
from PIL import Image, JpegImagePlugin

from cytoray import storage
from cytoray.slides.slide import Level, Slide, on_glass

_DICOM_JPEG, _DICOM_PIXELS = "1.2.840.10008.1.2.4.50", b"\xe0\x7f\x10\x00"


class VendorSlide(Slide):
    def __init__(self, uri: str) -> None:
        with contextlib.ExitStack() as stack:
            path = uri if storage.is_local(uri) else _download(uri, stack.enter_context(tempfile.TemporaryDirectory()))
            self._slide = stack.enter_context(openslide.OpenSlide(path))
            self._open = stack.pop_all()
        self.quick_to_open = storage.is_local(uri)
        facts = self._slide.properties
        self.format = facts[openslide.PROPERTY_NAME_VENDOR]
        stated = facts.get("dicom.PhotometricInterpretation"), facts.get("dicom.TransferSyntaxUID")
        self._ycbcr = stated == ("RGB", _DICOM_JPEG) and _has_subsampled_jpeg(path)
        sizes = zip(self._slide.level_dimensions, self._slide.level_downsamples, strict=True)
        self.levels = [Level(*size, downsample) for size, downsample in sizes]
        across, down = (float(facts.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        self.stated_mpp = (across, down) if across else None
        self.origin = int(facts.get("openslide.bounds-x", 0)), int(facts.get("openslide.bounds-y", 0))

    def close(self) -> None:
        self._open.close()

    def read_level(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        downsample = self.levels[level].downsample
        corner = round(x * downsample), round(y * downsample)
        region = self._slide.read_region(corner, level, (width, height))
        if self._ycbcr:
            *colour, alpha = region.split()
            region = Image.merge("YCbCr", colour).convert("RGB")
            region.putalpha(alpha)
        return on_glass(np.asarray(region))


def _has_subsampled_jpeg(path: str) -> bool:
    """Only YCbCr is ever subsampled. Some converters write it into DICOM as RGB, and OpenSlide believes them."""
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(b"\xff\xd8\xff", content.find(_DICOM_PIXELS))
        frame = Image.open(io.BytesIO(content[start : start + 2**20]))
        return JpegImagePlugin.get_sampling(frame) > 0


def _download(uri: str, folder: str) -> str:
    """OpenSlide reads only from a disk. Some formats keep their pixels in files beside the one that is named."""
    parent, _, name = uri.rpartition("/")
    stem, _, suffix = uri.rpartition(".")
    files = [uri]
    if suffix.lower() == "mrxs":
        files += storage.list_files(stem)
    elif suffix.lower() in ("dcm", "vms", "vmu"):
        files = [file for file in storage.list_files(parent) if suffix.lower() == "dcm" or file.startswith(stem)]
    for file in files:
        filesystem, path = storage.locate(file)
        target = Path(folder, file.removeprefix(f"{parent}/"))
        target.parent.mkdir(parents=True, exist_ok=True)
        filesystem.get_file(path, str(target))
    return f"{folder}/{name}"
