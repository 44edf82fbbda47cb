"""lightly's SimCLR, and then a one-class model on the encoder's features."""

import os

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # Else importing it asks a server for the latest version.

import timm
import torch
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform

from peers import loops, one_class
from peers.loops import Files, Job


def train(job: Job) -> None:
    encoder, criterion = timm.create_model(job.backbone, num_classes=0), NTXentLoss(0.2)
    model = loops.placed(job, torch.nn.Sequential(encoder, SimCLRProjectionHead(encoder.num_features, 512, 128)))
    views, normal = SimCLRTransform(job.view), [each for each in loops.part(job, "train") if not each["labels"]]
    batches = loops.loader(job, Files(normal, lambda image, _: views(image)), job.batch, job.steps)
    loops.train(job, model, batches, lambda net, pair: criterion(*net(loops.moved(job, torch.cat(pair))).chunk(2)))
    references = one_class.features(job, encoder, normal)
    torch.save((encoder.state_dict(), references), job.weights)
    one_class.score(job, encoder, references, loops.part(job, "val", "test"))
