"""A timm classifier. `folds` trains it in turns that each validate on a fold, as ETS does."""

import timm
import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from peers import loops
from peers.loops import DEVICE, Files, Job

AS_INPUT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)]


def train(job: Job, records: list[dict] | None = None) -> None:
    model, records = build(job), records or loops.part(job, "train")
    for fold in range(job.folds):
        held = records[fold :: job.folds] if job.folds > 1 else []
        fit(job, model, [each for n, each in enumerate(records) if not held or n % job.folds != fold])
        if held:
            outputs(job, model, held)
    torch.save(model.state_dict(), job.weights)
    _classify(job, model, loops.part(job, "val", "test"))


def predict(job: Job) -> None:
    model = build(job)
    model.load_state_dict(torch.load(job.weights))
    _classify(job, model.eval(), job.records)


def build(job: Job) -> nn.Module:
    return loops.placed(job, timm.create_model(job.backbone, num_classes=job.classes))


def fit(job: Job, model: nn.Module, records: list[dict]) -> None:
    def loss(network: nn.Module, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(network(loops.moved(job, batch[0])), batch[1].to(DEVICE))

    flips = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomAffine(180, (0.04, 0.04))]
    view = v2.Compose([v2.Resize((job.size,) * 2), *flips, v2.ColorJitter(0.1, 0.1, 0.3, 0.03), *AS_INPUT])
    files = Files(records, lambda image, record: (view(image), record["label"]))
    loops.train(job, model, loops.loader(job, files, job.batch, job.steps // job.folds), loss)


def outputs(job: Job, network: nn.Module, records: list[dict]) -> Tensor:
    view = v2.Compose([v2.Resize((job.size,) * 2), *AS_INPUT])
    batches = loops.loader(job, Files(records, lambda image, _: view(image)), job.batch)
    return torch.cat(list(loops.scored(job, lambda images: network(loops.moved(job, images)).float().cpu(), batches)))


def _classify(job: Job, model: nn.Module, records: list[dict]) -> None:
    found = outputs(job, model, records).softmax(1).tolist()
    loops.write_rows(job, ((record["file"], *row) for record, row in zip(records, found, strict=True)))
