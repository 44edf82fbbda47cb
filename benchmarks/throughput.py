"""Images per second beside torchvision's Faster R-CNN, in training and in prediction. Needs no Ray, data or weights.

    python benchmarks/throughput.py [--backbone resnet50] [--batch 8] [--steps 30]

Both have the same backbone and starting weights, five pyramid levels of 256 channels, 512 px input, 1,000 proposals,
512 sampled regions, precision, memory format and optimiser. Each starts from uint8 tiles on the device.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice

import torch

import peer
from cytoray.data.dataset import open_dataset
from cytoray.data.splits import assign_splits
from cytoray.data.synthetic import Smears, ensure_smears
from cytoray.data.training_tiles import build_tiles
from cytoray.methods import get_method
from cytoray.recipes import override
from cytoray.training.feed import Batch, Feed
from cytoray.training.hardware import autocast, fastest_precision, local_device, tune_process
from cytoray.training.stepper import Stepper
from cytoray.training.task import Runtime

DEVICE = local_device()
PRECISION = fastest_precision(DEVICE)
PROPOSALS = 1000
ABLATIONS = {"A": {"cbcd": False, "cellsgd": False, "ccfs": False}, "H": {}}


def rate(work: Callable[[Batch], object], batches: list[Batch], steps: int) -> float:
    """After a warm-up, which includes any compilation."""
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    seconds = []
    for count in (max(2, steps // 5), steps):
        wait()
        started = time.perf_counter()
        for batch in islice(cycle(batches), count):
            work(batch)
        wait()
        seconds.append(time.perf_counter() - started)
    speed = steps * len(batches[0]["pixels"]) / seconds[1]
    print(f"{speed:.2f} images/s after {seconds[0]:.0f} s of warm-up", file=sys.stderr, flush=True)
    return speed


def training(stepper: Stepper) -> Callable[[Batch], object]:
    return lambda batch: stepper(stepper.prepare(batch))


def predicting(detect: Callable[[torch.Tensor], object]) -> Callable[[Batch], object]:
    def work(batch: Batch) -> object:
        with torch.no_grad(), autocast(DEVICE, PRECISION):
            return detect(batch["pixels"])

    return work


def time_peer(backbone: str, weights: dict, batches: list[Batch], steps: int) -> tuple[float, float]:
    counts = {f"rpn_{when}_nms_top_n_{mode}": PROPOSALS for when in ("pre", "post") for mode in ("train", "test")}
    model = peer.build(5, backbone, weights, **counts).to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD([w for w in model.parameters() if w.requires_grad], 1e-5, momentum=0.9, fused=True)
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=PRECISION == "fp16")
    targets = {
        id(batch): [
            {"boxes": boxes[labels > 0], "labels": labels[labels > 0]}
            for boxes, labels in zip(batch["boxes"], batch["labels"], strict=True)
        ]
        for batch in batches
    }

    def step(batch: Batch) -> None:
        with autocast(DEVICE, PRECISION):
            losses = model(list(batch["pixels"].permute(0, 3, 1, 2) / 255), targets[id(batch)])
        scaler.scale(sum(losses.values())).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    trained = rate(step, batches, steps)
    # As in a trained model, most regions are background. Else the peer would filter thousands of boxes per image.
    model.roi_heads.box_predictor.cls_score.bias.data[0] = 10
    model.eval()
    return trained, rate(predicting(lambda pixels: model(list(pixels.permute(0, 3, 1, 2) / 255))), batches, steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    tune_process(DEVICE)
    method = get_method("pgcc")
    schedule = {"batch_size": options.batch, "learning_rate": 1e-5}
    backbone = {"name": options.backbone, "weights": "random", "strides": [4, 8, 16, 32, 64]}
    recipe = override(method.recipes["paper"], {"backbone": backbone, "phase_one": schedule, "phase_two": schedule})
    start = method.starting_weights(recipe, 0)
    runtime = Runtime(0, PRECISION, compile=DEVICE.type == "cuda")
    rates = {}
    with tempfile.TemporaryDirectory() as root:
        dataset = open_dataset(ensure_smears(root, Smears(images=48, width=512, height=512)))
        assign_splits(dataset, f"{root}/splits")
        for name, switches in ABLATIONS.items():
            plan = method.plan(override(recipe, switches), dataset)
            feed, weights = Feed(build_tiles(dataset, plan.tiling, root), DEVICE), start
            for stage in plan.stages:
                task = stage.build(stage.settings, weights).to(DEVICE, memory_format=torch.channels_last).train()
                batches = list(islice(feed.batches(options.batch, task.showings, 0), 4))
                stepper = Stepper(task, stage.schedule, 10**6, runtime, DEVICE)
                rates[f"{name}, stage {stage.name}", "training"] = rate(training(stepper), batches, options.steps)
                weights = task.model.state_dict()
            rates[name, "prediction"] = rate(
                predicting(method.load(plan.network, weights, DEVICE)), batches, options.steps
            )
    theirs = dict(
        zip(("training", "prediction"), time_peer(options.backbone, start, batches, options.steps), strict=True)
    )
    machine = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{machine}, {PRECISION}, {options.backbone}, batch {options.batch}, synthetic smears\n")
    print("| work | ablation | images/s | peer | ratio |\n| --- | --- | --- | --- | --- |")
    for (name, work), ours in rates.items():
        print(f"| {work} | {name} | {ours:.2f} | {theirs[work]:.2f} | {ours / theirs[work]:.2f} |")


if __name__ == "__main__":
    main()
