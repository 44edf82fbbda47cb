"""pycocotools' counts, and each image decoded and hashed to find damage and copies. At best small, and in threads."""

import contextlib
import hashlib
import io
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace as Job

from PIL import Image
from pycocotools.coco import COCO


def inspect(job: Job) -> None:
    def check(entry: dict) -> tuple[bool, bytes]:
        content = Path(job.data, entry["file_name"]).read_bytes()
        size = (image := Image.open(io.BytesIO(content))).size
        image.draft(None, (256, 256) if job.best else size)
        image.load()
        return size == (entry["width"], entry["height"]), hashlib.sha256(content).digest()

    with contextlib.redirect_stdout(io.StringIO()):
        data = COCO(f"{job.data}/annotations.json")
    with ThreadPoolExecutor(os.cpu_count() if job.best else 1) as pool:
        fits, hashes = zip(*pool.map(check, data.imgs.values()), strict=True)
    counts = Counter(entry["category_id"] for entry in data.anns.values())
    Path(job.out, "found.txt").write_text(f"{counts} {all(fits)} {len(set(hashes))}")
