"""Plain PyTorch loops. `job.best` turns on what PyTorch's tuning guide advises. The precision stays the same."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace as Job
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"


class Files(Dataset):
    def __init__(self, records: list[dict], make: Callable[[Image.Image, dict], Any]) -> None:
        self.records, self.make = records, make

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Any:
        return self.make(Image.open(self.records[index]["file"]).convert("RGB"), self.records[index])


def part(job: Job, *splits: str) -> list[dict]:
    return [record for record in job.records if record["split"] in splits]


def loader(job: Job, files: Files, batch: int, steps: int | None = None, **options: Any) -> DataLoader:
    if job.best:
        workers = os.cpu_count() if ON_GPU else max(1, os.cpu_count() // 4)  # On a CPU the network needs the rest.
        options |= {"num_workers": workers, "pin_memory": ON_GPU, "multiprocessing_context": "fork"}
    return DataLoader(files, batch, sampler=steps and RandomSampler(files, num_samples=steps * batch), **options)


def placed[Model: nn.Module](job: Job, model: Model) -> Model:
    torch.backends.cudnn.benchmark = job.best
    return model.to(DEVICE, memory_format=_layout(job))


def moved(job: Job, images: Tensor) -> Tensor:
    return images.to(DEVICE, non_blocking=job.best, memory_format=_layout(job))


def train(job: Job, model: nn.Module, batches: Iterable, loss: Callable[[nn.Module, Any], Tensor]) -> None:
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-3 if job.method != "pgcc" else 1e-4, fused=job.best or None)
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=job.precision == "fp16")
    network = torch.compile(model) if job.best and job.compile else model
    for batch in batches:
        with _autocast(job):
            total = loss(network, batch)
        scaler.scale(total).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(weights, 10)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    model.eval()


def scored(job: Job, score: Callable[[Any], Any], batches: Iterable) -> Iterator[Any]:
    for batch in batches:
        with torch.inference_mode() if job.best else torch.no_grad(), _autocast(job):
            result = score(batch)
        yield result


def write_rows(job: Job, rows: Iterable[Iterable]) -> None:
    with open(f"{job.out}/predictions.csv", "w", newline="") as file:  # noqa: PTH123
        csv.writer(file).writerows(rows)


def _layout(job: Job) -> torch.memory_format:
    return torch.channels_last if job.best else torch.contiguous_format


def _autocast(job: Job) -> torch.autocast:
    dtype = torch.float16 if job.precision == "fp16" else torch.bfloat16
    return torch.autocast(DEVICE.type, dtype, enabled=job.precision != "fp32")
