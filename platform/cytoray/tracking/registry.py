"""Registered models and their `champion`."""

import contextlib
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from cytoray import storage
from cytoray.errors import UserError, suggest
from cytoray.tracking import server
from cytoray.tracking.runs import Run

CHAMPION = "champion"
_CONTEST, _CONTEST_SECONDS = "contest", 600
SCHEMES = ("models:/", "runs:/")
_NEEDED_TO_PREDICT = (
    "mlflow torch torchvision timm safetensors numpy pandas pillow pyarrow scipy shapely fsspec pyyaml "
    "charset-normalizer"
)
_COLUMN_TYPES = {int: "long", float: "double", str: "string", bool: "boolean"}


@dataclass(frozen=True)
class ModelVersion:
    name: str
    version: int
    aliases: tuple[str, ...]
    created: str
    run: str | None
    tags: dict[str, str]

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.\-]{0,199}", name):
        raise UserError(f"--name {name!r}: use only letters, digits, dots, dashes and underscores.")


def register(
    run: Run,
    name: str,
    write: Callable[[str], None],
    columns: dict[str, type],
    purpose: str,
    description: str,
    tags: dict[str, str],
) -> int:
    """Stores what `write` puts in a folder with the code that reads them, and returns the new version.

    A run has one version, even if it was killed after registering and has been resumed.
    """
    if earlier := [entry for entry in run.client.search_model_versions(f"run_id = '{run.id}'") if entry.name == name]:
        return int(earlier[0].version)
    outputs = {"image": int, **columns}
    signature = ModelSignature(
        Schema([ColSpec("binary", "image")]),
        Schema([ColSpec(_COLUMN_TYPES[kind], column) for column, kind in outputs.items()]),
        ParamSchema([ParamSpec("mpp", "double", 0.0)]),
    )
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # MLflow asks for an example in order to check the signature, at the cost of loading the model again.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        write(folder := f"{scratch}/model")
        logged = mlflow.pyfunc.log_model(
            name="model",
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"model": folder},
            code_paths=[str(Path(__file__).parents[1])],
            signature=signature,
            pip_requirements=[f"{p}=={installed_version(p).partition('+')[0]}" for p in _NEEDED_TO_PREDICT.split()],
        )
    try:
        run.client.create_registered_model(name, description=purpose)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    created = run.client.create_model_version(
        name, logged.model_uri, run.id, tags | {_CONTEST: "pending"}, description=description, model_id=logged.model_id
    )
    return int(created.version)


def versions(name: str | None = None) -> list[ModelVersion]:
    """By name, newest first."""
    server.connect()
    aliases = {model.name: model.aliases for model in mlflow.search_registered_models()}
    if name is not None and name not in aliases:
        hint = suggest(name, aliases) if aliases else "It is empty: train one, or check CYTORAY_HOME."
        raise UserError(f"The registry at {server.shown_uri()} has no model {name}. {hint}")
    found = [
        ModelVersion(
            entry.name,
            int(entry.version),
            tuple(alias for alias, version in aliases[entry.name].items() if str(version) == str(entry.version)),
            datetime.fromtimestamp(entry.creation_timestamp / 1000, UTC).strftime("%Y-%m-%d %H:%M UTC"),
            entry.run_id,
            entry.tags,
        )
        for entry in mlflow.search_model_versions()
        if name in (None, entry.name)
    ]
    return sorted(found, key=lambda entry: (entry.name, -entry.version))


def champion(client: MlflowClient, name: str) -> int | None:
    version = client.get_registered_model(name).aliases.get(CHAMPION)
    return None if version is None else int(version)


@contextlib.contextmanager
def in_turn(client: MlflowClient, name: str, version: int) -> Iterator[None]:
    """Versions challenge the champion in the order of their numbers, so that no job overwrites another's verdict.

    MLflow has no lock, but it never gives out a number twice. A job that died before its turn is waited for a while.
    """

    def is_ahead(entry: Any) -> bool:
        is_recent = entry.creation_timestamp / 1000 > time.time() - _CONTEST_SECONDS
        return int(entry.version) < version and _CONTEST in entry.tags and is_recent

    try:
        while any(map(is_ahead, client.search_model_versions(f"name = '{name}'", order_by=["version_number DESC"]))):
            time.sleep(1)
        yield
    finally:
        client.delete_model_version_tag(name, str(version), _CONTEST)


def promote(name: str, version: int) -> None:
    known = [entry.version for entry in versions(name)]
    if version not in known:
        raise UserError(f"{name} has no version {version}. Choose from: {', '.join(map(str, known))}.")
    server.connect().set_registered_model_alias(name, CHAMPION, str(version))


def pinned(uri: str) -> str:
    """With the version in place of an alias, which may move."""
    if aliased := re.fullmatch(r"models:/([^/@]+)@([^/@]+)", uri):
        with contextlib.suppress(MlflowException):  # Fetching it has the better message.
            return f"models:/{aliased[1]}/{server.connect().get_model_version_by_alias(*aliased.groups()).version}"
    return uri


def link(uri: str) -> str | None:
    """To a version's page, from any other of MLflow's."""
    found = re.fullmatch(r"models:/([\w.\-]+)/(\d+)", uri)
    return f"#/models/{found[1]}/versions/{found[2]}" if found else None


def fetch(uri: str, scratch: str) -> str:
    """The folder with the card and weights of an MLflow model, downloaded into `scratch` unless it is a path."""
    if uri.startswith(SCHEMES):
        server.connect()
        try:
            folder = mlflow.artifacts.download_artifacts(uri, dst_path=scratch)
        except (MlflowException, OSError) as error:
            if uri.startswith("models:/"):
                versions(re.split("[@/]", uri.removeprefix("models:/"))[0])  # Has the better message for a wrong name.
            raise UserError(f"Cannot load {uri}: {str(error).splitlines()[0]} See: cytoray models") from error
    else:
        folder = storage.absolute(uri)
    with storage.first_contact():
        is_ours = storage.exists(f"{folder}/artifacts/model")
    if not is_ours:
        raise UserError(f"{uri} is not a cytoray model. Name one like models:/NAME@champion; see: cytoray models")
    return f"{folder}/artifacts/model"
