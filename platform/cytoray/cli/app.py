"""The commands. Each imports its workflow only when it runs, so that `--help` is quick."""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

import cytoray
from cytoray.cli import operations, results
from cytoray.cli.options import (
    Add,
    AsJson,
    Data,
    FixLeaks,
    Format,
    GroupBy,
    Hierarchy,
    HoldOut,
    Labels,
    Masks,
    MinCells,
    Model,
    Name,
    Out,
    Recipe,
    Scale,
    Seed,
    Settings,
    Slides,
    Storage,
    Workers,
    option,
)
from cytoray.errors import Outage, UserError, some
from cytoray.methods import METHODS
from cytoray.recipes import parse_settings
from cytoray.startup import collect_rarely, run_and_leave
from cytoray.workflows.masking import masked_output
from cytoray.workflows.progress import Display

_STYLE: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
app = typer.Typer(help="Train, tune and run cervical cytology models on Ray.", no_args_is_help=True, **_STYLE)
registry = typer.Typer(**_STYLE)


def _loaded(workflow: str) -> Callable[..., Any]:
    with Display() as display:
        display.doing("Loading PyTorch, Ray and MLflow")
        return getattr(cytoray, workflow)


def _training_command(method: str) -> Callable[..., None]:
    def command(
        data: Data = None,
        recipe: Recipe = None,
        settings: Settings = None,
        workers: Workers = None,
        seed: Seed = 0,
        name: Name = None,
        out: Out = None,
        storage: Storage = None,
        format: Format = None,
        hierarchy: Hierarchy = None,
        group_by: GroupBy = None,
        mpp: Scale = None,
        hold_out: HoldOut = None,
        fix_leaks: FixLeaks = False,
        labels: Labels = None,
        add: Add = None,
        masks: Masks = None,
        slides: Slides = None,
        folds: Annotated[int | None, option("K", "For classifiers: also cross-validate, by group.")] = None,
    ) -> None:
        changes = parse_settings(settings or [])
        results.show_training(
            _loaded("train")(
                method, data, recipe=recipe, settings=changes, workers=workers, seed=seed, name=name, out=out,
                storage=storage, format=format, hierarchy=hierarchy, group_by=group_by, mpp=mpp,
                hold_out=hold_out, fix_leaks=fix_leaks, labels=labels, add=add or (), masks=masks, slides=slides,
                folds=folds,
            )
        )  # fmt: skip

    return command


for _method, _summary in METHODS.items():
    app.command(_method, help=_summary)(_training_command(_method))


@app.command()
def tune(
    space: Annotated[str, typer.Argument(metavar="SPACE", help="A YAML file, or a shipped one like pgcc_thresholds.")],
    data: Data = None,
    trials: Annotated[int | None, option("N", "In all, earlier runs included. Default: the space's budget.")] = None,
    time: Annotated[str | None, option("8h", "After which no trial is added. Default: the space's budget.")] = None,
    recipe: Annotated[str | None, option("NAME|FILE", "The base recipe. Default: the space's.")] = None,
    settings: Settings = None,
    concurrent: Annotated[int | None, option("N", "Trials at a time. Default: as many as fit.")] = None,
    workers: Annotated[int, option("N", "Of each trial. Default: 1.")] = 1,
    gpus: Annotated[float | None, option("SHARE", "Of a GPU for each worker, such as 0.25; 0 for none.")] = None,
    reuse: Annotated[bool, typer.Option(help="Share stages and frozen features between trials.")] = True,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run the failed trials again.")] = False,
    seed: Seed = 0,
    name: Name = None,
    out: Out = None,
    storage: Storage = None,
    format: Format = None,
    hierarchy: Hierarchy = None,
    group_by: GroupBy = None,
    mpp: Scale = None,
    hold_out: HoldOut = None,
    fix_leaks: FixLeaks = False,
    labels: Labels = None,
    add: Add = None,
    masks: Masks = None,
    slides: Slides = None,
) -> None:
    """Search for the best recipe and register its model. The same command carries on or extends a campaign."""
    changes = parse_settings(settings or [])
    results.show_tuning(
        _loaded("tune")(
            space, data, trials=trials, time=time, recipe=recipe, settings=changes, concurrent=concurrent,
            workers=workers, gpus=gpus, reuse=reuse, retry_failed=retry_failed, seed=seed, name=name, out=out,
            storage=storage, format=format, hierarchy=hierarchy, group_by=group_by, mpp=mpp,
            hold_out=hold_out, fix_leaks=fix_leaks, labels=labels, add=add or (), masks=masks, slides=slides,
        )
    )  # fmt: skip


@app.command()
def ablate(
    method: Annotated[str, typer.Argument(metavar="METHOD", help=f"One of {', '.join(METHODS)}.")],
    data: Data = None,
    recipe: Recipe = None,
    settings: Settings = None,
    row: Annotated[list[str] | None, option("NAME", "Only this, beside the full method. Repeatable.")] = None,
    workers: Workers = None,
    seed: Seed = 0,
    name: Annotated[str | None, option("NAME", "Of the MLflow experiment. Default: the method's.")] = None,
    out: Out = None,
    storage: Storage = None,
    format: Format = None,
    hierarchy: Hierarchy = None,
    group_by: GroupBy = None,
    mpp: Scale = None,
    hold_out: HoldOut = None,
    fix_leaks: FixLeaks = False,
    labels: Labels = None,
    add: Add = None,
    masks: Masks = None,
) -> None:
    """Run the rows of a paper's ablation table. It registers nothing, and the same command carries on."""
    changes = parse_settings(settings or [])
    results.show_ablation(
        _loaded("ablate")(
            method, data, recipe=recipe, settings=changes, rows=row or (), workers=workers, seed=seed, name=name,
            out=out, storage=storage, format=format, hierarchy=hierarchy, group_by=group_by, mpp=mpp,
            hold_out=hold_out, fix_leaks=fix_leaks, labels=labels, add=add or (), masks=masks,
        )
    )  # fmt: skip


@app.command()
def predict(
    model: Model,
    source: Annotated[str, typer.Argument(metavar="INPUT", help="An image, or a folder tree of them.")],
    out: Annotated[str, option("DIR", "For predictions.csv and images.csv.")],
    mpp: Scale = None,
) -> None:
    """Run a registered model over images."""
    result = cytoray.predict(model, source, out, mpp=mpp)
    results.show_prediction(result)
    if result.unreadable:
        raise UserError(results.unreadable_images(result))


@app.command()
def screen(
    model: Model,
    slides: Annotated[str, typer.Argument(metavar="SLIDES", help="A slide, a folder tree of them, or a manifest.")],
    out: Annotated[str, option("DIR", "For the worklist, the findings and the review page.")],
    mpp: Scale = None,
    min_cells: MinCells = None,
    workers: Annotated[int | None, option("N", "Default: one per GPU, else one per core.")] = None,
) -> None:
    """Screen whole slides, and rank them. The same command carries on where it stopped."""
    run = _loaded("screen")
    result = run(model, slides, out, mpp=mpp, min_cells=min_cells, workers=workers)
    results.show_screening(result)
    if problems := [slide.problem for slide in result.slides if slide.status == "unreadable"]:
        reasons = some(problems, separator="\n")
        raise UserError(f"{len(problems)} of the slides could not be read, and are marked in the worklist.\n{reasons}")


@app.command()
def export(model: Model, out: Annotated[str, option("DIR", "For the .onnx files and model.json.")]) -> None:
    """Write a registered model as ONNX, and check that its outputs match."""
    result = cytoray.export(model, out)
    print(f"ONNX Runtime and PyTorch differ by at most {result.largest_difference:.1e}.")
    print(f"Exported: {result.out} ({', '.join(result.files)})")


@app.command()
def evaluate(
    model: Model,
    path: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="Annotated images or slides, or a tile store.")
    ] = None,
    data: Annotated[str | None, option("URI", "The same as DATA, as training names it.")] = None,
    out: Annotated[str | None, option("DIR", "For metrics.json and report.html.")] = None,
    against: Annotated[str | None, option("MODEL", "A second model, to compare by McNemar's test.")] = None,
    by: Annotated[str | None, option("COLUMN", "Of the manifest, to break the results down by.")] = None,
    by_slide: Annotated[bool, typer.Option("--by-slide", help="Judge the slides' grades, and not the cells.")] = False,
    min_cells: MinCells = None,
    labels: Labels = None,
    format: Format = None,
    hierarchy: Hierarchy = None,
    group_by: GroupBy = None,
    mpp: Scale = None,
    as_json: AsJson = False,
) -> None:
    """Score a registered model on labelled data that it has not seen."""
    if (path is None) == (data is None):
        raise UserError("Name the labelled data once: cytoray evaluate MODEL DATA")
    result = cytoray.evaluate(
        model, path or data or "", out=out, against=against, by=by, mpp=mpp, format=format, hierarchy=hierarchy,
        group_by=group_by, labels=labels, by_slide=by_slide, min_cells=min_cells,
    )  # fmt: skip
    print(json.dumps(result.metrics, indent=2)) if as_json else results.show_evaluation(result)


@app.command()
def compare(
    first: Model,
    second: Annotated[str, typer.Argument(metavar="MODEL|TABLE", help="Another classifier, or a reader's labels.")],
    data: Annotated[str, typer.Argument(metavar="DATA", help="Labelled cells.")],
    labels: Labels = None,
    format: Format = None,
    hierarchy: Hierarchy = None,
    group_by: GroupBy = None,
    mpp: Scale = None,
    as_json: AsJson = False,
) -> None:
    """Test whether one cell classifier is right more often than another, or than a reader."""
    found = cytoray.compare(
        first, second, data, labels=labels, format=format, hierarchy=hierarchy, group_by=group_by, mpp=mpp
    )
    print(json.dumps(found, indent=2)) if as_json else results.show_comparison(found)


@app.command()
def review(
    data: Annotated[str, typer.Argument(metavar="DATA", help="Labelled cells.")],
    out: Annotated[str, option("DIR", "For review.html, review.csv and cells.csv.")],
    recipe: Annotated[str | None, option("NAME|FILE", "LCC-Net's, of which the backbone and correction count.")] = None,
    settings: Settings = None,
    labels: Labels = None,
    format: Format = None,
    hierarchy: Hierarchy = None,
    group_by: GroupBy = None,
    mpp: Scale = None,
) -> None:
    """List the cells whose labels are suspect, worst first, without training."""
    results.show_review(
        _loaded("review")(
            data, out, recipe=recipe, settings=parse_settings(settings or []), labels=labels, format=format,
            hierarchy=hierarchy, group_by=group_by, mpp=mpp,
        )
    )  # fmt: skip


@app.command()
def prepare(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A folder of slides or images, a manifest, or a slide.")
    ],
    out: Annotated[str, option("URI", "The tile store. One that exists is added to.")],
    tile_mpp: Annotated[
        float | None, option("NUMBER", "The tiles' µm per pixel. Default: the coarsest slide's.")
    ] = None,
    format: Format = None,
    hierarchy: Hierarchy = None,
    group_by: GroupBy = None,
    mpp: Scale = None,
    fix_leaks: FixLeaks = False,
) -> None:
    """Cut slides and their annotations into a tile store. The same command carries on, and adds new slides."""
    result = cytoray.prepare(
        source, out, tile_mpp=tile_mpp, format=format, hierarchy=hierarchy, group_by=group_by, mpp=mpp,
        fix_leaks=fix_leaks,
    )  # fmt: skip
    results.show_preparation(result)
    if result.failed:
        raise UserError(
            "\n".join([f"{len(result.failed)} of the images are not in the store.", *result.failed.values()])
        )


@app.command()
def inspect(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A folder, an annotation file, a manifest or a slide.")],
    out: Annotated[str | None, option("DIR", "For a contact sheet with the labels drawn.")] = None,
    storage: Annotated[str | None, option("URI", "Where training keeps its splits. Default: CYTORAY_HOME.")] = None,
    format: Format = None,
    hierarchy: Hierarchy = None,
    group_by: GroupBy = None,
    mpp: Scale = None,
    as_json: AsJson = False,
) -> None:
    """Say what a data set or a slide holds, and what is wrong with it."""
    found = cytoray.inspect(
        path, out=out, storage=storage, format=format, hierarchy=hierarchy, group_by=group_by, mpp=mpp
    )
    print(json.dumps(found, indent=2)) if as_json else results.show_inspection(found)


@registry.callback(invoke_without_command=True)
def models(context: typer.Context, as_json: AsJson = False) -> None:
    """List the registered models."""
    if context.invoked_subcommand is None:
        results.show_models(cytoray.models(), as_json)


@registry.command()
def promote(name: str, version: int) -> None:
    """Make a version the champion, whatever it scored."""
    cytoray.promote(name, version)
    print(f"Version {version} is now models:/{name}@champion.")


app.add_typer(registry, name="models")
operations.register(app)


def main(arguments: Sequence[str] | None = None) -> None:
    collect_rarely()
    try:
        with masked_output():
            app(arguments, prog_name="cytoray")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except Outage as error:
        print(f"Error: {error} The same command carries on.", file=sys.stderr)
        sys.exit(1)


def run() -> None:
    """The program `cytoray`."""
    run_and_leave(main)
