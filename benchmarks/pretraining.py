"""Tiles per second of SimCLR pretraining beside lightly, and the time to score against a million reference tiles.

    pip install lightly
    python benchmarks/pretraining.py [--batch 256] [--size 224] [--steps 30]

Both sides have the same network, optimiser, precision and memory format, and two views of each decoded, synthetic tile.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler

from cytoray.methods.backbones import encoder_weights
from cytoray.methods.dasimclr.model import draw_evenly
from cytoray.methods.dasimclr.one_class import abnormality, fit_one_class
from cytoray.methods.dasimclr.recipe import PAPER
from cytoray.methods.dasimclr.task import Pretraining, PretrainSettings
from cytoray.recipes import override
from cytoray.training.hardware import autocast, fastest_precision, local_device, tune_process
from cytoray.training.stepper import Stepper
from cytoray.training.task import Runtime

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # Else importing it asks a server for the latest version.
DEVICE = local_device()
PRECISION = fastest_precision(DEVICE)


class Views(Dataset):
    def __init__(self, tiles: np.ndarray, transform: Callable) -> None:
        self.tiles, self.transform = tiles, transform

    def __len__(self) -> int:
        return len(self.tiles)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return self.transform(Image.fromarray(self.tiles[index]))


def peer(task: Pretraining, tiles: np.ndarray, batch: int, size: int) -> Iterator[None]:
    from lightly.loss import NTXentLoss
    from lightly.transforms import SimCLRTransform

    views, cores = Views(tiles, SimCLRTransform(input_size=size)), os.cpu_count()
    sampler, on_gpu = RandomSampler(views, num_samples=10**7), DEVICE.type == "cuda"
    loader = DataLoader(
        views, batch, sampler=sampler, num_workers=cores, pin_memory=on_gpu, multiprocessing_context="fork"
    )
    network, criterion = torch.nn.Sequential(task.model.body, task.head), NTXentLoss(PAPER.contrast.temperature)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, fused=True)
    network = torch.compile(network) if on_gpu else network
    for pair in loader:
        images = torch.cat([view.to(DEVICE, non_blocking=True) for view in pair])
        with autocast(DEVICE, PRECISION):
            loss = criterion(*network(images.contiguous(memory_format=torch.channels_last)).chunk(2))
        loss.backward()
        optimizer.step()
        yield optimizer.zero_grad()


def ours(task: Pretraining, tiles: np.ndarray, batch: int, resident: bool) -> Iterator[object]:
    schedule, runtime = override(PAPER.schedule, {"batch_size": batch}), Runtime(0, PRECISION, DEVICE.type == "cuda")
    stepper, pixels = Stepper(task, schedule, 10**6, runtime, DEVICE), torch.from_numpy(tiles).to(DEVICE)

    def prepared() -> dict[str, torch.Tensor]:
        return stepper.prepare({"pixels": pixels[torch.randint(len(pixels), [batch], device=DEVICE)]})

    kept = prepared()
    while True:
        yield stepper(kept if resident else prepared())


def seconds(steps: Iterator[object], count: int) -> float:
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    list(islice(steps, count))
    wait()
    return time.perf_counter() - started


def time_references() -> None:
    features, settings = torch.randn(1000, 512), PAPER.one_class
    for count in (20, 1000):
        started = time.perf_counter()
        drawn = draw_evenly((features + number for number in range(count)), settings.references, torch.Generator())
        fitted = {name: value.to(DEVICE) for name, value in fit_one_class(drawn[1], settings, 0).items()}
        fitting = time.perf_counter() - started
        with autocast(DEVICE, PRECISION):
            scoring = seconds(
                map(abnormality, [features.to(DEVICE)] * 10, [fitted] * 10, [settings.bandwidth] * 10), 10
            )
        print(
            f"{count * 1000:,} reference tiles: fitted in {fitting:.1f} s, "
            f"{10_000 / scoring:,.0f} features scored per second"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("batch", 256), ("size", 224), ("steps", 30)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    tune_process(DEVICE)
    recipe = override(PAPER, {"contrast.shift": "none", "view.size": options.size})
    settings = PretrainSettings(recipe.backbone, recipe.contrast, recipe.view, options.batch)
    tiles = np.random.default_rng(0).integers(0, 256, (1024, 256, 256, 3), np.uint8)

    def task() -> Pretraining:
        return Pretraining(settings, encoder_weights(recipe.backbone, 0)).to(DEVICE, memory_format=torch.channels_last)

    runs = {
        "model alone": ours(task(), tiles, options.batch, resident=True),
        "cytoray": ours(task(), tiles, options.batch, resident=False),
        "lightly": peer(task(), tiles, options.batch, options.size),
    }
    rates = {}
    for name, steps in runs.items():
        seconds(steps, max(3, 2 * (os.cpu_count() or 1)))  # Compiles, and uses up what the loader has fetched ahead.
        rates[name] = options.steps * options.batch / seconds(steps, options.steps)
        steps.close()
    machine = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{machine}, {PRECISION}, batch {options.batch}, views of {options.size} px\n")
    print("| | tiles per second | to lightly | to the model alone |\n| --- | --- | --- | --- |")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.1f} | {rate / rates['lightly']:.2f} | {rate / rates['model alone']:.2f} |")
    time_references()


if __name__ == "__main__":
    main()
