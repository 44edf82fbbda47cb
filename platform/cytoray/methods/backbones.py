"""Any timm model, as an encoder or as a feature pyramid."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import timm
import torch
from huggingface_hub import constants as hub
from torch import Tensor, nn
from torch.nn import functional

from cytoray.errors import UserError, suggest
from cytoray.recipes import Count, Whole
from cytoray.training.stages import Weights, read_weights

_HOOKS = threading.Lock()


@dataclass(frozen=True)
class Backbone:
    name: str = "resnet50.a1_in1k"
    weights: str = "pretrained"
    """`pretrained` (downloaded by timm), `random`, a safetensors file of this timm model, or a registered encoder."""
    options: dict[str, Any] = field(default_factory=dict)
    """Passed to `timm.create_model`."""

    def without_weights(self) -> Self:
        """For stages, which are keyed by the values of the starting weights, and not by where they came from."""
        return replace(self, weights="random")


@dataclass(frozen=True)
class BackboneSettings(Backbone):
    frozen_stride: Whole = 0
    """Layers down to this stride are not trained."""
    frozen_depthwise: bool = False
    """Depthwise filters are not trained. On a CPU their gradient takes a third of a step."""
    strides: tuple[Count, ...] = (4, 8, 16, 32)
    """The levels of the pyramid."""
    channels: Count = 256

    def __post_init__(self) -> None:
        if not self.strides or any(b != 2 * a for a, b in zip(self.strides, self.strides[1:], strict=False)):
            raise UserError(
                f"backbone.strides must double from one to the next, like [8, 16], not {list(self.strides)}."
            )


class Encoder(nn.Module):
    """A timm model without its classifier. It takes images from 0 to 1."""

    def __init__(self, backbone: Backbone, pretrained: bool = False) -> None:
        super().__init__()
        self.body = create(backbone, pretrained, num_classes=0)
        self.width: int = getattr(self.body, "head_hidden_size", self.body.num_features)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(standardised(images, self.body))

    def places(self, images: Tensor, layer: int, side: int) -> Tensor:
        """One layer's map, (batch, width, rows, columns), with each place averaged over a square of that side."""
        options = {"indices": [layer], "intermediates_only": True, "stop_early": True}
        (features,) = self.body.forward_intermediates(standardised(images, self.body), **options)
        return functional.avg_pool2d(features, side, 1, side // 2, count_include_pad=False) if side > 1 else features


def as_images(pixels: Tensor) -> Tensor:
    """From uint8 (batch, height, width, 3) to (batch, 3, height, width), from 0 to 1."""
    return pixels.permute(0, 3, 1, 2) / 255


def for_inference[Model: nn.Module](model: Model, weights: Weights, device: torch.device) -> Model:
    model.load_state_dict(weights)
    return model.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def standardised(images: Tensor, body: Any) -> Tensor:
    """As the timm model's weights expect them."""
    mean, deviation = (
        torch.stack([images.new_full((1, 1), value) for value in body.pretrained_cfg[key]]) for key in ("mean", "std")
    )
    return ((images - mean) / deviation).contiguous(memory_format=torch.channels_last)


def feature_maps(body: Any, images: Tensor) -> list[Tensor]:
    """Some timm models gather them in one dict, where two threads would take each other's."""
    if torch.compiler.is_compiling() or not (getattr(body, "hooks", None) or getattr(body, "feature_hooks", None)):
        return body(images)
    with _HOOKS:
        return body(images)


class Pyramid(nn.Module):
    """Images from 0 to 1 in, one map per stride out. Batch norm keeps its pretrained statistics."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, settings: BackboneSettings, pretrained: bool = False) -> None:
        super().__init__()
        self.strides = settings.strides
        with torch.device("meta"):
            offered = create(settings, features_only=True).feature_info
        reductions = offered.reduction()
        # The deepest feature of the nearest stride. Transformers have one stride, and are resized to the others.
        nearest = [
            min(reversed(range(len(reductions))), key=lambda i: abs(math.log2(reductions[i] / s))) for s in self.strides
        ]
        used = sorted(set(nearest))
        self._sources = [used.index(index) for index in nearest]
        self.body = create(
            settings, pretrained, features_only=True, out_indices=[offered.out_indices[index] for index in used]
        )
        self._channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        widths = self.body.feature_info.channels()
        self.lateral = nn.ModuleList(nn.Conv2d(widths[source], settings.channels, 1) for source in self._sources)
        self.smooth = nn.ModuleList(nn.Conv2d(settings.channels, settings.channels, 3, padding=1) for _ in self.strides)
        config = self.body.pretrained_cfg
        self.register_buffer("mean", torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(config["std"]).view(3, 1, 1))
        self._freeze(settings.frozen_stride)
        for module in self.body.modules():
            if settings.frozen_depthwise and isinstance(module, nn.Conv2d) and module.groups == module.in_channels:
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> "Pyramid":
        super().train(mode)
        for module in self.body.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        standard = ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        features = feature_maps(self.body, standard)
        maps: list[Tensor] = []
        for level in reversed(range(len(self.strides))):
            size = [-(-side // self.strides[level]) for side in images.shape[2:]]
            feature = features[self._sources[level]]
            lateral = self.lateral[level](feature.permute(0, 3, 1, 2) if self._channels_last else feature)
            if list(lateral.shape[2:]) != size:
                lateral = functional.interpolate(lateral, size, mode="bilinear").to(lateral.dtype)
            maps.insert(0, lateral + functional.interpolate(maps[0], size).to(lateral.dtype) if maps else lateral)
        return [smooth(level) for smooth, level in zip(self.smooth, maps, strict=True)]

    def _freeze(self, stride: int) -> None:
        """Also freezes weights that no output depends on, for whose gradients other workers would wait."""
        shallow = [info["module"] for info in self.body.feature_info.info if info["reduction"] <= stride]
        named = list(self.body.named_parameters())
        prefixes = tuple(f"{spelling}." for name in shallow for spelling in (name, name.replace(".", "_")))
        last = max((index for index, (name, _) in enumerate(named) if name.startswith(prefixes)), default=-1)
        with torch.enable_grad():
            total = torch.stack([feature.sum() for feature in self.body.eval()(torch.zeros(1, 3, 64, 64))]).sum()
            gradients = torch.autograd.grad(total, [weight for _, weight in named], allow_unused=True)
        for index, ((_, weight), gradient) in enumerate(zip(named, gradients, strict=True)):
            weight.requires_grad_(index > last and gradient is not None)


def starting_weights(settings: BackboneSettings, seed: int) -> Weights:
    """The weights of the pyramid's `body`."""
    return fetch_weights(settings, seed, lambda pretrained: Pyramid(settings, pretrained).body)


def encoder_weights(backbone: Backbone, seed: int) -> Weights:
    return fetch_weights(backbone, seed, lambda pretrained: Encoder(backbone, pretrained))


def check_encoder(backbone: Backbone, use: Callable[[Encoder], object], setting: str) -> None:
    """Tries `use` before any training, and without any memory."""
    if not timm.is_model(backbone.name):
        return  # Fetching its weights has the better message.
    try:
        with torch.device("meta"):
            use(Encoder(backbone))
    except (RuntimeError, AssertionError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise UserError(
            f"{backbone.name} gives no features with {setting} ({str(error).splitlines()[0]}). Change one of them. "
            "A transformer needs --set 'backbone.options={dynamic_img_size: true, dynamic_img_pad: true}'."
        ) from error


def fetch_weights(settings: Backbone, seed: int, build: Callable[[bool], nn.Module]) -> Weights:
    """Failing to get them is an error, never a random start."""
    if not timm.is_model(settings.name):
        raise UserError(
            f"backbone.name: timm has no model {settings.name}. {suggest(settings.name, timm.list_models())[:80]}"
        )
    torch.manual_seed(seed)
    try:
        body = build(False)
    except (RuntimeError, AssertionError, TypeError, AttributeError) as error:
        raise UserError(f"backbone.name: {settings.name} gives no feature maps ({error}). Choose another.") from error
    if settings.weights == "random":
        return body.state_dict()
    # A timeout of years is set for some mirrors, and with it the hub's client overflows when it connects again.
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, 86_400)
    try:
        return build(True).state_dict()
    except Exception as error:  # The hub's client raises many unrelated kinds.
        raise UserError(
            f"Could not load the weights of {settings.name} ({str(error).splitlines()[0]}). Connect to huggingface.co, "
            "or pass --set backbone.weights=FILE.safetensors, or --set backbone.weights=random to do without."
        ) from error


def create(settings: Backbone, pretrained: bool = False, **more: Any) -> Any:
    if pretrained and settings.weights != "pretrained":
        more["pretrained_cfg_overlay"] = {"state_dict": read_weights(settings.weights)}
    return timm.create_model(settings.name, pretrained, **(settings.options | more))
