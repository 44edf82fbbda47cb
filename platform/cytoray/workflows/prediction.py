"""`predict`: a registered model over an image or a folder tree."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from cytoray import storage
from cytoray.data.tables import format_table
from cytoray.errors import UserError, some
from cytoray.slides.files import is_slide, open_slide
from cytoray.slides.images import SUFFIXES, is_image, read_image
from cytoray.threads import read_ahead
from cytoray.workflows.models import load
from cytoray.workflows.output import output_folder, write_files
from cytoray.workflows.progress import Display


@dataclass
class PredictionResult:
    out: str
    flags: str
    """What the model flags: cells, or whole images."""
    flagged: dict[str, int] = field(default_factory=dict)
    """For each image that was read, the number flagged."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """For each other image, the reason."""
    notes: list[str] = field(default_factory=list)


def predict(
    model: str, source: str | Path, out: str | Path, *, mpp: float | None = None, quiet: bool = False
) -> PredictionResult:
    """Writes `predictions.csv`, and `images.csv` with one row per image, so that none is taken for negative unseen.

    `mpp` is the images' µm per pixel. Without it they are taken at the scale of the model's source images.
    """
    files, others = _list_images(storage.absolute(source))
    with Display(quiet) as display:
        display.doing("Loading the model")
        trained = load(model)
        trained.zoom(mpp)
        result = PredictionResult(output_folder(out), trained.kind.flags, notes=trained.caveats(mpp))
        if others:
            result.notes.append(f"Not images that predict reads, and so not looked at: {some(others)}.")
        read: list[str] = []

        def attempt(name: str) -> Image.Image | UserError:
            try:
                if files[name].lower().endswith((".tif", ".tiff")) and is_slide(files[name]):
                    open_slide(files[name]).close()  # Pillow would take one channel of many for a grey image.
                return trained.checked(read_image(files[name]), mpp)
            except UserError as error:
                return error

        def images() -> Iterator[Image.Image]:
            for name, image in zip(files, read_ahead(attempt, files), strict=True):
                if isinstance(image, UserError):
                    result.unreadable[name] = str(image)
                else:
                    read.append(name)
                    yield image

        table = [format_table(["image", *trained.kind.columns], [])]
        flagged = list(trained.kind.columns).index("flagged")
        for number, found in enumerate(trained.score(images(), mpp)):
            rows = trained.rows(found)
            table.append(format_table(None, [(read[number], *row) for row in rows]))
            result.flagged[read[number]] = sum(row[flagged] for row in rows)
            display.advance("Predicting", number + 1 + len(result.unreadable), len(files))
    if not result.flagged:
        raise UserError(some(list(result.unreadable.values()), separator="\n"))
    summary = [(name, result.flagged.get(name, ""), result.unreadable.get(name, "")) for name in files]
    write_files(
        result.out,
        {"predictions.csv": b"".join(table), "images.csv": format_table(["image", "flagged", "problem"], summary)},
    )
    return result


def _list_images(source: str) -> tuple[dict[str, str], list[str]]:
    """The images by their path below `source`, and the other files."""
    storage.check_exists(source)
    root = source.rpartition("/")[0] if storage.is_file(source) else source
    found = [source] if storage.is_file(source) else storage.list_files(source)
    named = {file.removeprefix(f"{root}/"): file for file in found}
    files = {name: file for name, file in named.items() if is_image(name)}
    if not files:
        raise UserError(f"{source} holds no image. Name a file or a folder with any of {', '.join(SUFFIXES)}.")
    return files, [name for name in named if name not in files]
