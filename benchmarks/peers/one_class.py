"""A timm encoder, and a kernel density of normal tiles' features."""

import timm
import torch
from torch import Tensor, nn

from peers import classifier, loops
from peers.loops import Job


def predict(job: Job) -> None:
    encoder, (weights, references) = timm.create_model(job.backbone, num_classes=0), torch.load(job.weights)
    encoder.load_state_dict(weights)
    score(job, loops.placed(job, encoder).eval(), references, job.records)


def features(job: Job, encoder: nn.Module, records: list[dict]) -> Tensor:
    return nn.functional.normalize(classifier.outputs(job, encoder, records))


def score(job: Job, encoder: nn.Module, references: Tensor, records: list[dict]) -> None:
    scores = -(features(job, encoder, records) @ references.T / 0.05).logsumexp(1)
    loops.write_rows(job, zip((record["file"] for record in records), scores.tolist(), strict=True))
