"""Cells per second of `cytoray predict` beside a plain timm and DataLoader script with the same weights.

    python benchmarks/predict_cells.py MODEL CELL_FOLDER [--cells 10000]

MODEL is a classifier with one encoder, no hidden layer and one view, such as `quick`. The cells are repeated as needed.
Each side is timed from loading its model to having every label; starting Python is timed for neither.
"""

import argparse
import csv
import os
import shutil
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.utils.data import DataLoader, Dataset

import cytoray
from cytoray.methods.trained import WEIGHTS, Card
from cytoray.slides.images import is_image
from cytoray.tracking import registry
from cytoray.training.hardware import local_device, tune_process
from cytoray.workflows.prediction import predict


class Cells(Dataset):
    def __init__(self, files: list[Path], card: Card, config: dict) -> None:
        self.files, self.tiling = files, card.tiling
        self.mean, self.deviation = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        (pixels,) = self.tiling.cut(Image.open(self.files[index]).convert("RGB"))
        return (torch.from_numpy(pixels).permute(2, 0, 1) / 255 - self.mean) / self.deviation


def plain_script(folder: str, files: list[Path]) -> list[str]:
    card, weights, device = (
        Card.read(folder),
        load_file(f"{folder}/{WEIGHTS}"),
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    model = timm.create_model(card.network["architecture"]["backbone"]["name"], num_classes=0)
    model.load_state_dict(
        {name.removeprefix("encoders.0.body."): value for name, value in weights.items() if "body" in name}
    )
    model.eval().to(device)
    loader = DataLoader(
        Cells(files, card, model.pretrained_cfg), 64, num_workers=os.cpu_count(), multiprocessing_context="fork"
    )
    with torch.inference_mode():
        features = torch.cat([model(images.to(device)).cpu() for images in loader])
    logits = (features @ weights["head.0.weight"].T + weights["head.0.bias"]) * weights["calibration.factor"]
    priors = np.log(card.network["taxonomy"]["counts"]) * card.network["predict"]["balance"]
    return [card.classes[index] for index in ((logits + weights["calibration.offsets"]).numpy() - priors).argmax(1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (cells := Path(scratch, "cells")).mkdir()
        sources = cycle(sorted(file for file in options.folder.rglob("*") if is_image(file.name)))
        files = [
            Path(shutil.copy(source, cells / f"{n:06}{source.suffix}"))
            for n, source in zip(range(options.cells), sources, strict=False)
        ]
        stored = registry.fetch(options.model, f"{scratch}/model")
        started = time.perf_counter()
        theirs = plain_script(stored, files)
        between = time.perf_counter()
        tune_process(local_device())  # As the command does.
        predict(options.model, cells, f"{scratch}/out", quiet=True)
        seconds = {
            "timm and DataLoader": between - started,
            f"cytoray {cytoray.__version__}": time.perf_counter() - between,
        }
        ours = [row["label"] for row in csv.DictReader(Path(scratch, "out/predictions.csv").read_text().splitlines())]
    print("| | cells per second | ratio |\n| --- | --- | --- |")
    for name, taken in seconds.items():
        print(f"| {name} | {options.cells / taken:.0f} | {(between - started) / taken:.2f} |")
    print(f"\nThe same label on {np.equal(ours, theirs).mean():.2%} of {options.cells:,} cells")


if __name__ == "__main__":
    main()
