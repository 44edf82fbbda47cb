"""Synthetic fields, cells and slides, from a seed that nothing else uses. Each is drawn once and kept."""

import csv
import shutil
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

from PIL import Image

from composed import deposit, write_slide
from cytoray.data import masks
from cytoray.data.dataset import open_dataset
from cytoray.data.pixels import read_sample
from cytoray.data.synthetic import Smears, write_smears

SEED = 2027


class Inputs:
    def __init__(self, folder: Path, side: int) -> None:
        self.folder, self.side = folder, side

    def fields(self, count: int) -> Path:
        """In COCO's format, with a mask for each."""

        def draw(folder: Path) -> None:
            write_smears(str(folder), Smears(count, self.side, self.side, fields_per_slide=1, seed=SEED))
            for sample in open_dataset(str(folder)).samples:
                mask = masks.read_mask(sample)
                (Image.new("L", sample.size) if mask is None else Image.fromarray(mask)).save(
                    self.mask(count, sample.name)
                )

        return self._kept(f"fields-{self.side}-{count}", draw)

    def mask(self, count: int, name: str) -> Path:
        (folder := self.folder / f"masks-{self.side}-{count}").mkdir(exist_ok=True)
        return folder / f"{Path(name).stem}.png"

    def cells(self, fields: int) -> Path:
        def cut(folder: Path) -> None:
            rows = []
            for sample in open_dataset(str(self.fields(fields))).samples:
                image = read_sample(sample)
                for cell in sample.cells:
                    image.crop([round(edge) for edge in cell.box]).save(folder / (name := f"{len(rows)}.jpg"))
                    rows.append((name, cell.label, sample.name))
            _write_manifest(folder, rows)

        return self._kept(f"cells-{self.side}-{fields}", cut)

    def tiles(self, count: int) -> Path:
        """The fields, of which every fifth is called abnormal."""

        def label(folder: Path) -> None:
            files = [Path(shutil.copy(file, folder)).name for file in sorted(self.fields(count).glob("images/*"))]
            _write_manifest(folder, [(name, "NILM" if n % 5 else "HSIL", name) for n, name in enumerate(files)])

        return self._kept(f"tiles-{self.side}-{count}", label)

    def repeated(self, source: Path, count: int) -> Path:
        """So many images, without labels."""

        def copy(folder: Path) -> None:
            for number, file in enumerate(islice(cycle(sorted(source.rglob("*.jpg"))), count)):
                shutil.copy(file, folder / f"{number:06}.jpg")

        return self._kept(f"{source.name}-as-{count}", copy)

    def large_fields(self, count: int) -> Path:
        smears = Smears(count, 1280, 1024, fields_per_slide=1, seed=SEED)
        return self._kept(f"large-fields-{count}", lambda folder: write_smears(str(folder), smears))

    def slide(self, side: int) -> Path:
        def compose(folder: Path) -> None:
            fields = open_dataset(str(self.large_fields(8))).samples
            write_slide(folder / "slide.tif", deposit(fields, side), (side, side), fields[0].mpp)

        return self._kept(f"slide-{side}", compose) / "slide.tif"

    def _kept(self, name: str, make: Callable[[Path], None]) -> Path:
        folder, done = self.folder / name, self.folder / f"{name}.done"
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            done.touch()
        return folder


def _write_manifest(folder: Path, rows: list[tuple[str, str, str]]) -> None:
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "label", "slide"), *rows])
