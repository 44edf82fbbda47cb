"""torchvision's Faster R-CNN."""

import torch
from PIL import Image
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.transforms.functional import to_tensor

from peers import loops
from peers.loops import DEVICE, ON_GPU, Files, Job


def build(classes: int, name: str, side: int, **options: float) -> FasterRCNN:
    backbone = resnet_fpn_backbone(backbone_name=name, weights=None, trainable_layers=3)
    anchors = AnchorGenerator(((16,), (32,), (64,), (128,), (256,)), ((0.5, 1.0, 2.0),) * 5)
    return FasterRCNN(backbone, classes + 1, side, side, rpn_anchor_generator=anchors, **options)


def train(job: Job) -> None:
    def loss(network: FasterRCNN, batch: list) -> torch.Tensor:
        targets = [{name: values.to(DEVICE) for name, values in target.items()} for _, target in batch]
        return sum(network([image.to(DEVICE) for image, _ in batch], targets).values())

    model, files = _model(job), Files(loops.part(job, "train"), _example)
    job.compile = False  # Its shapes change with every batch.
    loops.train(job, model, loops.loader(job, files, job.batch, job.steps, collate_fn=list), loss)
    torch.save(model.state_dict(), job.weights)
    _detect(job, model, loops.part(job, "val", "test"))


def predict(job: Job) -> None:
    model = _model(job)
    model.load_state_dict(torch.load(job.weights))
    _detect(job, model.eval(), job.records)


def _model(job: Job) -> FasterRCNN:
    counts = {f"rpn_{when}_nms_top_n_{mode}": job.proposals for when in ("pre", "post") for mode in ("train", "test")}
    model = build(job.classes, job.backbone, job.side, box_batch_size_per_image=job.regions, **counts)
    # As in a trained model, most regions are background. Else it would filter thousands of boxes per image.
    model.roi_heads.box_predictor.cls_score.bias.data[0] = 5
    for name, weight in model.backbone.body.named_parameters():  # Random residual branches would overflow.
        weight.data *= 0.1 if "conv2" in name else 1
    return loops.placed(job, model)


def _example(image: Image.Image, record: dict) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    boxes, labels = torch.tensor(record["boxes"]).view(-1, 4), torch.tensor(record["labels"], dtype=torch.long)
    return to_tensor(image), {"boxes": boxes, "labels": labels}


def _detect(job: Job, model: FasterRCNN, records: list[dict]) -> None:
    batches = loops.loader(job, Files(records, lambda image, _: to_tensor(image)), 16 if ON_GPU else 2)
    found = (
        each for batch in loops.scored(job, lambda images: model(list(images.to(DEVICE))), batches) for each in batch
    )
    loops.write_rows(
        job,
        (
            (record["file"], *row)
            for record, cells in zip(records, found, strict=True)
            for row in zip(*(values.tolist() for values in cells.values()), strict=True)
        ),
    )
