"""Whether the nodes are fit to train. Each function says what it found, or raises UserError with the remedy."""

from collections.abc import Mapping
from functools import partial
from importlib.metadata import version

from cytoray.cluster.environment import cluster_address
from cytoray.cluster.growth import can_grow, total
from cytoray.cluster.nodes import faults_on, live_nodes
from cytoray.errors import UserError

_PACKAGES = ("torch", "torchvision", "timm", "numpy", "pyarrow", "fsspec", "safetensors")


def check_nodes(seconds: float) -> str:
    nodes = live_nodes()
    if faults := faults_on(nodes, partial(_has_packages, _versions()), seconds):
        raise UserError(f"{' '.join(faults)} Give every node the same image or environment, and see: ray status")
    if not (total("CPU") or can_grow()):
        raise UserError("The cluster has no node with CPUs to train on. Add a worker node, and see: ray status")
    where = f"At {address}" if (address := cluster_address()) else "Embedded, since RAY_ADDRESS names none"
    return f"{where}: {_counted(len(nodes), 'node')}, {_counted(total('CPU'), 'CPU')}{', autoscaled' * can_grow()}."


def check_gpus(seconds: float) -> str:
    """Starts no node."""
    nodes = [node for node in live_nodes() if node["Resources"].get("GPU")]
    if not nodes:
        return "None now; a job asks the autoscaler for them." if can_grow() else "None, so jobs train on CPUs."
    if faults := faults_on(nodes, _computes_on_gpus, seconds):
        raise UserError(f"{' '.join(faults)} Check nvidia-smi there, and that PyTorch's build suits the driver.")
    return f"{total('GPU')} on {_counted(len(nodes), 'node')}, and PyTorch computes on each."


def _versions() -> dict[str, str]:
    """A head may well have PyTorch's build for CPUs."""
    return {package: version(package).partition("+")[0] for package in _PACKAGES}


def _has_packages(expected: Mapping[str, str]) -> None:
    if others := [
        f"{name} is {own}, not {expected[name]}" for name, own in _versions().items() if own != expected[name]
    ]:
        raise UserError("; ".join(others))


def _computes_on_gpus() -> None:
    import torch

    if not torch.cuda.is_available():
        raise UserError(f"Ray counts GPUs, but PyTorch {torch.__version__} sees none")
    for device in range(torch.cuda.device_count()):
        torch.ones(1, device=f"cuda:{device}").add(1).item()


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
