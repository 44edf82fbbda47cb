"""The commands that look after a set-up. Each imports its workflow only when it runs, so that `--help` is quick."""

import dataclasses
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from cytoray.cli.options import AsJson, Settings
from cytoray.errors import UserError
from cytoray.recipes import parse_settings

if TYPE_CHECKING:
    from cytoray.workflows.pruning import Stored

Storage = Annotated[str | None, typer.Option(metavar="URI", help="As jobs are given it. Default: CYTORAY_HOME.")]


def register(app: typer.Typer) -> None:
    for command in (doctor, weights, ui, head):
        app.command()(command)
    stored = typer.Typer(rich_markup_mode=None)
    stored.callback(invoke_without_command=True)(stages)
    stored.command()(prune)
    app.add_typer(stored, name="stages")


def doctor(
    storage: Storage = None,
    data: Annotated[str | None, typer.Option(metavar="URI", help="Also look for this from every node.")] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="Whose starting weights to load.")] = "pgcc",
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Default: large with GPUs, else quick.")
    ] = None,
    settings: Settings = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each of the four groups of checks.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Check the storage, the cluster and its GPUs, MLflow and the starting weights."""
    from cytoray.workflows import diagnosis

    changes = parse_settings(settings or [])
    found = diagnosis.doctor(
        storage=storage, data=data, method=method, recipe=recipe, settings=changes, timeout=timeout
    )
    lines = (f"{'ok' if check.ok else 'FAILED':6}  {check.name:8}  {check.detail}" for check in found)
    print(json.dumps([check._asdict() for check in found], indent=2) if as_json else "\n".join(lines))
    if failed := [check.name for check in found if not check.ok]:
        raise UserError(f"{len(failed)} of {len(found)} checks failed: {', '.join(failed)}.")


def weights(
    methods: Annotated[list[str] | None, typer.Argument(metavar="[METHOD]...", help="Default: all.")] = None,
    recipes: Annotated[
        list[str] | None, typer.Option("--recipe", metavar="NAME|FILE", help="Repeatable. Default: quick and large.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Fetch the starting weights now, to train later without internet."""
    from cytoray.workflows import prefetch

    fetched = prefetch.weights(methods or (), recipes=recipes or (), settings=parse_settings(settings or []))
    for title, size in fetched.bytes.items():
        print(f"{_size(size):>9}  {title}")
    print(f"Downloads are in {fetched.cache}. Copy it over, name the copy in HF_HUB_CACHE, and set HF_HUB_OFFLINE=1.")


def stages(context: typer.Context, storage: Storage = None, as_json: AsJson = False) -> None:
    """List the stored stages, cached tiles and starting weights, oldest first."""
    from cytoray.workflows import pruning

    if context.invoked_subcommand is None:
        _show_stored(pruning.stages(storage), "Stored", as_json)


def prune(
    context: typer.Context,
    older_than: Annotated[str, typer.Option(metavar="30d", help="Since it was last written, in m, h, d or w.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Remove the old ones. Models, splits, studies and reports stay."""
    from cytoray.workflows import pruning

    before = context.parent.params if context.parent else {}  # As in: stages --storage URI prune
    removed = pruning.prune(older_than, storage=storage or before.get("storage"), dry_run=dry_run)
    _show_stored(removed, "Would be removed" if dry_run else "Removed", as_json or before.get("as_json", False))


def ui(port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 5000) -> None:
    """Serve MLflow's pages on this machine."""
    from cytoray.tracking import server

    if server.is_served():
        print(f"MLflow is at {server.shown_uri()}")
        return
    print(
        f"MLflow is starting at http://127.0.0.1:{port}{server.first_page()} (Ctrl-C stops it)",
        flush=True,
    )
    raise typer.Exit(server.serve_ui(port))


def head(
    stop: Annotated[bool, typer.Option("--stop", help="Stop what this command started.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="For jobs and the dashboard.")] = 8265,
    mlflow: Annotated[bool, typer.Option("--mlflow", help="Also start an MLflow server.")] = False,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="For that server.")] = 5000,
) -> None:
    """Start a Ray head on this machine, for `ray job submit`."""
    from cytoray.workflows.services import start_services, stop_services

    if stop:
        print(" ".join(f"{name} has stopped." for name in stop_services()) or "No head is running.")
        return
    address, tracking = start_services(port, mlflow_port if mlflow else None)
    if tracking:
        print(f"MLflow is at {tracking}")
    print(f"The head is at {address}, and runs jobs in this folder. Stop it with: cytoray head --stop")


def _show_stored(entries: Sequence["Stored"], heading: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps([dataclasses.asdict(entry) for entry in entries], indent=2, default=str))
        return
    for entry in entries:
        print(f"{entry.written:%Y-%m-%d %H:%M} UTC  {_size(entry.bytes):>9}  {entry.kind:7}  {entry.path}")
    total = f"{len(entries):,}, holding {_size(sum(entry.bytes for entry in entries))}" if entries else "nothing"
    print(f"{heading}: {total}.")


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
