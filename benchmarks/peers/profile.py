"""No library has this method. The baseline is cytoray's U-Net and a timm classifier, in plain loops."""

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy import ndimage
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.functional import to_tensor

from cytoray.methods.backbones import Backbone
from cytoray.methods.slide_profile.recipe import UNetSettings
from cytoray.methods.slide_profile.unet import UNet
from peers import classifier, loops
from peers.loops import DEVICE, ON_GPU, Files, Job

_NUCLEUS, _LIKELY, _FEWEST_PIXELS = 2, 0.3, 16


def train(job: Job) -> None:
    def example(image: Image.Image, record: dict) -> tuple[Tensor, Tensor]:
        return view(to_tensor(image), tv_tensors.Mask(np.array(Image.open(record["mask"]))))

    def loss(network: nn.Module, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(network(loops.moved(job, batch[0])), batch[1].to(DEVICE).long())

    turns = [v2.RandomHorizontalFlip(), v2.RandomAffine(180, scale=(0.8, 1.2))]
    view = v2.Compose([v2.RandomCrop(job.crop), *turns, v2.ColorJitter(0.1, 0.1, 0.3, 0.03)])
    unet, cells = _unet(job), classifier.build(job)
    loops.train(job, unet, loops.loader(job, Files(loops.part(job, "train"), example), job.batch, job.steps), loss)
    classifier.fit(job, cells, job.cells)
    torch.save([unet.state_dict(), cells.state_dict()], job.weights)
    _profile(job, unet, cells, loops.part(job, "val", "test"))


def predict(job: Job) -> None:
    """With cytoray's segmenter, so that both sides classify as many nuclei."""
    unet, cells, ours = _unet(job), classifier.build(job), load_file(job.our_weights)
    unet.load_state_dict({name: ours[f"segmenter.{name}"] for name in unet.state_dict()})
    cells.load_state_dict(torch.load(job.weights)[1])
    _profile(job, unet.eval(), cells.eval(), job.records)


def _unet(job: Job) -> UNet:
    return loops.placed(job, UNet(UNetSettings(Backbone(job.unet, "random"), job.widths)))


def _profile(job: Job, unet: nn.Module, cells: nn.Module, records: list[dict]) -> None:
    def rows(images: Tensor) -> list[list[float]]:
        images, half = loops.moved(job, images), job.size // 2
        likely = (unet(images).float().softmax(1)[:, _NUCLEUS] >= _LIKELY).cpu().numpy()
        patches, places = [], []
        for padded, mask in zip(nn.functional.pad(images, [half] * 4, value=1), likely, strict=True):
            for down, across in ndimage.find_objects(ndimage.label(mask)[0]):
                if mask[down, across].sum() >= _FEWEST_PIXELS:
                    y, x = (down.start + down.stop) // 2, (across.start + across.stop) // 2
                    patches.append(padded[:, y : y + job.size, x : x + job.size])
                    places.append([x, y])
        found = cells(loops.moved(job, torch.stack(patches))).softmax(1).tolist() if patches else []
        return [place + probabilities for place, probabilities in zip(places, found, strict=True)]

    batches = loops.loader(job, Files(records, lambda image, _: to_tensor(image)), 16 if ON_GPU else 2)
    loops.write_rows(job, (row for batch in loops.scored(job, rows, batches) for row in batch))
