"""What stain normalisation does to a detector, on CRIC's test fields as they are and recoloured as if by another site.

python benchmarks/stain.py CRIC_FOLDER OUT_FOLDER
"""

import argparse
import os
from pathlib import Path

import numpy as np

import cytoray
from cytoray.data.dataset import open_dataset
from cytoray.data.pixels import read_sample
from cytoray.data.splits import assign_splits
from cytoray.data.tables import format_table
from cytoray.reports.wording import cases, with_interval

# The colour of the glass, and the factor on optical density, in red, green and blue.
SITES = {"faded, in warm light": ((240, 228, 205), (0.55, 0.7, 0.6)), "overstained": ((235, 240, 250), (1.7, 1.3, 1.2))}


def recolour(data: str, out: Path, light: tuple[int, ...], strength: tuple[float, ...]) -> Path:
    dataset, rows = open_dataset(data), []
    assign_splits(dataset, f"{os.environ['CYTORAY_HOME']}/splits")
    table = np.array(light)[:, None] * np.linspace(0, 1, 256) ** np.array(strength)[:, None]
    out.mkdir(parents=True, exist_ok=True)
    for sample in dataset.part("test"):
        name = f"{sample.content}.png"
        read_sample(sample).point(table.round().astype(int).ravel().tolist()).save(out / name)
        rows += [(name, cell.label, *np.reshape(cell.box, (2, 2)).mean(0).tolist()) for cell in sample.cells]
    header = ["image_filename", "bethesda_system", "nucleus_x", "nucleus_y"]
    (out / "classifications.csv").write_bytes(format_table(header, rows))
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    os.environ["CYTORAY_HOME"] = str(options.out.absolute() / "home")
    sites = {site: recolour(options.data, options.out / site, *change) for site, change in SITES.items()}
    print("| normalised | fields | AP | AP50, any class | sensitivity | false alarms |\n" + "| --- " * 6 + "|")
    for normalised in (False, True):
        trained = cytoray.train("pgcc", options.data, recipe="quick", settings={"tiles.normalise_stain": normalised})
        scored = {"validation": trained.metrics["val"], "test": trained.metrics["test"]}
        scored |= {site: cytoray.evaluate(trained.model, folder).metrics["test"] for site, folder in sites.items()}
        for site, summary in scored.items():
            figures = [
                with_interval(summary, metric) for metric in ("ap", "ap50_any", "sensitivity", "false_per_image")
            ]
            print(f"| {normalised} | {site}, {cases(summary)} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
