"""OpenSlide's tiles through the same model. At best they are read ahead, and glass is skipped."""

import numpy as np
import openslide
import timm  # noqa: F401  # Not at the model's loading, which is timed.
import torch
from PIL import Image
from torch.utils.data import Dataset

from cytoray.methods.trained import TrainedModel
from peers import loops
from peers.loops import ON_GPU, Job
from peers.tiling import occupied


class Windows(Dataset):
    def __init__(self, path: str, corners: list[tuple[int, int]], scale: float, size: tuple[int, int]) -> None:
        self.path, self.corners, self.scale, self.size, self.slide = path, corners, scale, size, None

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: int) -> torch.Tensor:
        slide = self.slide = self.slide or openslide.OpenSlide(self.path)
        level = slide.get_best_level_for_downsample(1 / self.scale)
        extent = [round(side / self.scale / slide.level_downsamples[level]) for side in self.size]
        region = slide.read_region(self.corners[index], level, extent).convert("RGB")
        return torch.from_numpy(np.array(region.resize(self.size, Image.Resampling.BICUBIC)))


def screen(job: Job) -> None:
    model = TrainedModel.read(job.model)
    tiling = model.tiling(job.mpp)
    with openslide.OpenSlide(job.slide) as slide:
        corners = [(round(x / tiling.scale), round(y / tiling.scale)) for x, y in tiling.origins(slide.dimensions)]
        corners = occupied(slide, corners, round(tiling.width / tiling.scale)) if job.best else corners
    windows = Windows(job.slide, corners, tiling.scale, (tiling.width, tiling.height))
    batches = loops.loader(job, windows, 16 if ON_GPU else 1)
    found = (tile for batch in batches for tile in model.kind.on_host(model.predict(batch)))
    loops.write_rows(
        job, ((*corner, *row) for corner, tile in zip(corners, found, strict=True) for row in model.rows(tile))
    )
