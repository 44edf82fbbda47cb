"""What a stage needs in order to carry on after a kill. Each file is named by its step and by a hash of its content."""

import contextlib
import json
import re
import time
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cytoray import storage
from cytoray.errors import Explained, UserError
from cytoray.training import collectives

FORMAT = 1
_PATIENCE = 20  # At least so many times as long as the last one took to write.
_NAME = re.compile(r"checkpoint-\d+-(\w+)\.safetensors")
_KEPT = 2


class Checkpoints:
    """Every worker makes the same calls. The first one writes."""

    def __init__(self, folder: str, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self._next = time.monotonic() + seconds

    def are_due(self) -> bool:
        return collectives.gathered(time.monotonic() >= self._next)[0]

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Training outlasts a full disk or an outage, and tries again later."""
        started = time.monotonic()
        if collectives.rank() == 0:
            content = _pack({"format": FORMAT, **state})
            try:
                storage.write_bytes(
                    f"{self._folder}/checkpoint-{step:09}-{storage.digest(content)}.safetensors", content
                )
                for file in self._files()[_KEPT:]:
                    storage.remove_file(file)
            except (Explained, OSError):
                started = time.monotonic()  # Its retries say nothing of how long a write takes.
        now = time.monotonic()
        self._next = now + max(self._seconds, _PATIENCE * (now - started) * bool(self._seconds))

    def latest(self) -> dict[str, Any] | None:
        """The newest that every worker finds whole."""
        for file in collectives.gathered(self._files())[0]:
            content = b""
            with contextlib.suppress(UserError):  # Another job on this stage may have removed it.
                content = storage.read_bytes(file)
            if all(collectives.gathered(file.endswith(f"-{storage.digest(content)}.safetensors"))):
                if (state := _unpack(content))["format"] > FORMAT:
                    raise UserError(f"{file} was written by a later cytoray. Upgrade, or delete it.")
                return state
        return None

    def remove(self) -> None:
        for file in self._files():
            storage.remove_file(file)

    def _files(self) -> list[str]:
        """The newest first."""
        return [file for file in storage.list_files(self._folder)[::-1] if _NAME.fullmatch(file.rpartition("/")[2])]


def _pack(state: dict[str, Any]) -> bytes:
    """JSON in which each tensor is a reference, so that nothing is ever unpickled."""
    tensors: dict[str, Tensor] = {}

    def refer(tensor: Tensor) -> dict[str, str]:
        tensors[name := str(len(tensors))] = tensor.detach().to("cpu", copy=True).contiguous()
        return {"$tensor": name}

    text = bytearray(json.dumps(state, default=refer).encode())
    return safetensors.torch.save(tensors | {"json": torch.frombuffer(text, dtype=torch.uint8)})


def _unpack(content: bytes) -> dict[str, Any]:
    tensors = safetensors.torch.load(content)
    text = tensors["json"].numpy().tobytes()
    return json.loads(text, object_hook=lambda each: tensors[each["$tensor"]] if "$tensor" in each else each)
