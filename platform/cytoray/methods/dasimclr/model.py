"""The registered model: an encoder, and what it made of normal tiles."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cytoray.errors import UserError
from cytoray.methods.backbones import Backbone, Encoder, as_images, for_inference
from cytoray.methods.dasimclr.one_class import abnormality, abnormality_gradient, fit_one_class
from cytoray.methods.dasimclr.recipe import FeatureSettings, OneClassSettings
from cytoray.methods.kind import Outputs, Predictor, surveyed
from cytoray.methods.screening import is_normal, nuclear_darkness, stained_share
from cytoray.recipes import restore
from cytoray.training import collectives
from cytoray.training.feed import Batch, Feed
from cytoray.training.hardware import narrowed
from cytoray.training.stages import Weights, prefixed, under

_FITTED = "one_class."


@dataclass(frozen=True)
class Network:
    backbone: Backbone
    features: FeatureSettings
    one_class: OneClassSettings
    nucleus: int
    """Pixels across one."""


def load(stored: dict[str, Any], weights: Weights, device: torch.device) -> Predictor:
    network = restore(Network, stored)
    trained = {name: value for name, value in weights.items() if not name.startswith(_FITTED)}
    encoder = for_inference(Encoder(network.backbone), trained, device)
    fitted = {name: value.to(device) for name, value in under(_FITTED, weights).items()}

    settings = network.features.layer, network.features.neighbourhood

    def survey(pixels: Tensor) -> Batch:
        places = encoder.places(as_images(pixels), *settings)
        nuclei = highest_within(nuclear_darkness(pixels, network.nucleus), places.shape[2], places.shape[3])[:, 0]
        return {"places": narrowed(places), "stained": stained_share(pixels), "nuclei": nuclei}

    return Predictor(survey, partial(decide, network, fitted), settings)


def decide(network: Network, fitted: Weights, batch: Batch) -> Outputs:
    places, score = batch["places"], partial(abnormality, fitted=fitted, bandwidth=network.one_class.bandwidth)
    pooled, plain = places.float().mean((2, 3)), (batch["stained"], batch["nuclei"].amax((1, 2)))
    if network.features.local:
        heat = score(_rows(places)).view(-1, *places.shape[2:]) * batch["nuclei"] ** network.features.nuclei
        scores = heat.flatten(1).topk(max(1, round(network.features.top * heat[0].numel()))).values.mean(1)
        return scores, heat, pooled, *plain
    # Grad-CAM. The score sees the places only through their mean, so its gradient is the same at each.
    weights = abnormality_gradient(pooled, fitted, network.one_class.bandwidth)
    return score(pooled), (places * weights[..., None, None]).sum(1).relu(), pooled, *plain


def highest_within(maps: Tensor, rows: int, columns: int) -> Tensor:
    """Adaptive max pooling. ONNX has it only for sizes that divide the maps', and a transformer's grid may not."""
    if not torch.compiler.is_exporting():
        return functional.adaptive_max_pool2d(maps, (rows, columns))
    for count in (columns, rows):
        side, cells = maps.shape[3], torch.arange(count, device=maps.device)[:, None]
        reach = cells * side // count + torch.arange(side // count + 2, device=maps.device)
        maps = maps[..., reach.minimum(((cells + 1) * side - 1) // count)].amax(4).mT
    return maps


@torch.no_grad()
def fit(stored: dict[str, Any], weights: Weights, feed: Feed, seed: int) -> Weights:
    """From the normal training tiles of all workers. Each worker gets the same result."""
    network = restore(Network, stored)
    maps = (batch["places"] for batch in surveyed(load(stored, weights, feed.device), feed, "train", is_normal))
    features = (_rows(places) if network.features.local else places.float().mean((2, 3)) for places in maps)
    most, generator = network.one_class.references, torch.Generator().manual_seed(seed * 100_003 + collectives.rank())
    drawn = [pair for pair in collectives.gathered(draw_evenly(features, most, generator)) if pair]
    if sum(len(lots) for lots, _ in drawn) < 2:
        raise UserError("The training split has fewer than two normal tiles. Add normal images.")
    fitted = fit_one_class(_luckiest(drawn, most)[1], network.one_class, seed)
    return prefixed(_FITTED, fitted)


def draw_evenly(batches: Iterable[Tensor], most: int, generator: torch.Generator) -> tuple[Tensor, Tensor] | None:
    """Each row draws a lot, and the lowest are kept with theirs. Memory does not grow with the number of rows."""
    kept, count, bar = [], 0, 1.0
    for rows in batches:
        lots = torch.rand(len(rows), generator=generator, dtype=torch.float64)
        kept.append((lots[lots < bar], rows[(lots < bar).to(rows.device)].float().cpu()))
        if (count := count + len(kept[-1][0])) > 2 * most:
            kept, count = [_luckiest(kept, most)], most
            bar = float(kept[0][0][-1])
    return _luckiest(kept, most) if kept else None


def _luckiest(drawn: list[tuple[Tensor, Tensor]], most: int) -> tuple[Tensor, Tensor]:
    lots, rows = (torch.cat(parts) for parts in zip(*drawn, strict=True))
    order = lots.argsort()[:most]
    return lots[order], rows[order]


def _rows(places: Tensor) -> Tensor:
    return places.permute(0, 2, 3, 1).flatten(0, 2)
