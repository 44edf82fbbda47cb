"""The CRIC table: one row per marked nucleus."""

from cytoray.data.samples import Annotations, Cell, Sample, sources_in
from cytoray.data.tables import fold, read_table

BOX_SIDE = 90
MPP = 0.25  # An estimate: CRIC states no scale.


def claims(uri: str, start: str) -> bool:
    words = fold(start[:2000]) if uri.lower().endswith((".csv", ".tsv", ".txt")) else ""
    return "imagefilename" in words and ("nucleus" in words or "cellid" in words)


def read(tables: list[str], _files: list[str]) -> Annotations:
    samples: dict[str, Sample] = {}
    half = BOX_SIDE / 2
    for table in tables:
        for row in read_table(table, ["image_filename", "bethesda_system", "nucleus_x", "nucleus_y"]):
            name, x, y = row.text("image_filename"), row.number("nucleus_x"), row.number("nucleus_y")
            sample = samples.setdefault(name.casefold(), Sample(name, origin=table))
            sample.sources = tuple(dict.fromkeys(sample.sources + sources_in(row.cells)))
            box = (x - half, y - half, x + half, y + half)
            sample.cells.append(Cell(box, row.text("bethesda_system"), row.place, cluster=False))
    return Annotations("CRIC", list(samples.values()), points=True, mpp=MPP)
