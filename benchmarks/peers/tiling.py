"""OpenSlide's tiles, kept as JPEG unless they are glass. At best in a process per core, after a look at a thumbnail."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from types import SimpleNamespace as Job

import numpy as np
import openslide
from PIL import Image

_SHRUNK = 16


def is_glass(image: Image.Image) -> bool:
    return (np.asarray(image.convert("L")) < 200).mean() < 1e-4


def occupied(slide: openslide.OpenSlide, corners: list[tuple[int, int]], side: int) -> list[tuple[int, int]]:
    small = slide.get_thumbnail([extent // _SHRUNK for extent in slide.dimensions])
    limits = (*small.size, *small.size)
    boxes = (np.minimum(np.array([x, y, x + side, y + side]).clip(0) // _SHRUNK, limits) for x, y in corners)
    return [corner for corner, box in zip(corners, boxes, strict=True) if not is_glass(small.crop(box.tolist()))]


def prepare(job: Job) -> None:
    with openslide.OpenSlide(job.slide) as slide:
        corners = list(product(*(range(0, extent, job.side) for extent in slide.dimensions)))
        corners = occupied(slide, corners, job.side) if job.best else corners
    if not job.best:
        return _cut(job, corners)
    cores = os.cpu_count()
    with ProcessPoolExecutor(cores, get_context("fork")) as pool:
        list(pool.map(partial(_cut, job), np.array_split(corners, 4 * cores)))
    return None


def _cut(job: Job, corners: list[tuple[int, int]]) -> None:
    with openslide.OpenSlide(job.slide) as slide:
        for x, y in corners:
            tile = slide.read_region((x - job.margin, y - job.margin), 0, (job.side + 2 * job.margin,) * 2).convert(
                "RGB"
            )
            if job.best or not is_glass(tile.reduce(_SHRUNK)):
                tile.save(f"{job.out}/{x}-{y}.jpg", quality=95, subsampling=0)
