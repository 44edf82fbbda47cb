"""The peer: torchvision's Faster R-CNN with an ImageNet ResNet-18 and FPN, at 512 px, in fp32."""

import sys

import numpy as np
import timm
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.ops import nms
from torchvision.transforms.functional import pil_to_tensor

from cytoray.data.pixels import read_sample
from cytoray.data.samples import Sample
from cytoray.evaluation.detection import LOWEST_SCORE, Evaluation
from cytoray.evaluation.matching import LabelledBoxes, annotated
from peers.detector import build

SIDE = 512
BATCH = 4


def train(samples: list[Sample], classes: list[str], epochs: int = 8) -> FasterRCNN:
    """AdamW with warm-up and cosine decay, and random flips. Images are decoded once."""
    torch.manual_seed(0)
    model = build(len(classes), "resnet18", SIDE, box_score_thresh=LOWEST_SCORE).train()
    body, weights = model.backbone.body, timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    body.load_state_dict({key: weights[key] for key in body.state_dict()})
    examples = [(pil_to_tensor(read_sample(sample)), annotated(sample, classes)) for sample in samples]
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], weight_decay=0.05)
    steps = epochs * -(-len(examples) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-4, total_steps=steps, pct_start=0.1)
    for epoch in range(epochs):
        for batch in torch.randperm(len(examples)).split(BATCH):
            images, targets = zip(*(_flipped(*examples[index]) for index in batch), strict=True)
            loss = sum(model(list(images), list(targets)).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"peer: epoch {epoch + 1} of {epochs}, loss {loss.item():.3f}", file=sys.stderr)
    return model.eval()


@torch.inference_mode()
def evaluate(model: FasterRCNN, samples: list[Sample], classes: list[str]) -> Evaluation:
    labels, cells = [], []
    for sample in samples:
        (found,) = model([pil_to_tensor(read_sample(sample)) / 255])
        findings = LabelledBoxes(found["boxes"].numpy(), found["labels"].numpy() - 1, found["scores"].numpy())
        labels.append(findings)
        # One cell under two labels must not count against the peer as a false alarm.
        cells.append(findings[np.asarray(nms(found["boxes"], found["scores"], 0.5))])
    return Evaluation(samples, classes, labels, cells)


def _flipped(pixels: torch.Tensor, truth: LabelledBoxes) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    boxes = torch.tensor(truth.boxes)
    for axis, dimension in enumerate((2, 1)):
        if torch.rand(()) < 0.5:
            pixels = pixels.flip(dimension)
            boxes[:, [axis, axis + 2]] = pixels.shape[dimension] - boxes[:, [axis + 2, axis]]
    return pixels / 255, {"boxes": boxes, "labels": torch.tensor(truth.labels) + 1}
