"""Times every command beside its peer, on a small input and one ten times as large, and writes the table.

    python benchmarks/performance.py OUT_FOLDER [NAME...] [--scale N] [--page docs/performance.md]

It needs the extra `peers`. With names, only those rows are measured again, and the others are kept from OUT_FOLDER.
"""

import argparse
import dataclasses
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from cytoray.startup import collect_rarely
from cytoray.training.hardware import tune_process
from speed import commands, methods
from speed.inputs import Inputs
from speed.timing import Row

WORK = {name: partial(methods.train_and_predict, case) for name, case in methods.CASES.items()}
WORK |= {name: getattr(commands, name) for name in ("prepare", "screen", "inspect", "campaign", "start")}
_TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end -->)", re.DOTALL)


def lines(found: dict) -> Iterator[str]:
    yield f"On {found['machine']}. Each cell has the command first, and then the Python function.\n"
    yield "| Work, and its peer | Input | Seconds | Speed to the peer | To its defaults | Share of the bare rate |"
    yield "| --- " * 6 + "|"
    works: dict[str, list[Row]] = {}
    for row in (Row(**row) for name in WORK for row in found.get(name, [])):
        works.setdefault(row.work, []).append(row)
    for work in sorted(
        works, key=lambda work: (work.strip("`") not in methods.CASES, not work.startswith("`predict`"))
    ):
        small, *large = works[work]
        for row in [small, *large, *(each.less(small) for each in large)]:
            cells = [
                f"{work}; {row.peer}" if row is small else "",
                row.size,
                ", ".join(f"{ours:.{1 + (ours < 1)}f}" for ours in row.ours),
                *(", ".join(f"{a / b:.2f}" for a, b in zip(peer, row.ours, strict=True)) for peer in row.peers),
                ", ".join(f"{a / b:.0%}" for a, b in zip(row.bare, row.ours, strict=True)) if row.bare else "",
            ]
            yield f"| {' | '.join(cells)} |".replace("|  ", "| ")
    if shares := found.get("ray"):
        yield (
            f"\nOver {shares['steps']:,} steps of `ets`, the training loop runs at {shares['ray']:.0%} of the bare "
            f"rate under Ray Train, and at {shares['alone']:.0%} without Ray."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", choices=[*WORK, "ray"], metavar="NAME", help=", ".join([*WORK, "ray"]))
    parser.add_argument("--scale", type=int, default=20 if methods.ON_GPU else 1, help="Multiplies the work.")
    parser.add_argument("--page", type=Path, help="A Markdown file whose table is replaced.")
    options = parser.parse_args()
    collect_rarely()
    tune_process()
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    inputs, kept = Inputs(options.out.absolute() / "inputs", methods.SIDE), options.out / "performance.json"
    inputs.folder.mkdir(parents=True, exist_ok=True)
    found = json.loads(kept.read_text()) if options.names and kept.exists() else {}
    machine = torch.cuda.get_device_name() if methods.ON_GPU else f"{torch.get_num_threads()} CPU cores"
    found["machine"] = f"{machine}, in {methods.PRECISION}, with torch {torch.__version__.partition('+')[0]}"
    for name in options.names or [*WORK, "ray"]:
        print(f"Timing {name}", file=sys.stderr, flush=True)
        if name == "ray":
            found[name] = methods.through_ray(inputs, options.scale)
        else:
            found[name] = [dataclasses.asdict(row) for row in WORK[name](inputs, options.scale)]
        kept.write_text(json.dumps(found, indent=1))
    print(table := "\n".join(lines(found)) + "\n")
    if options.page:
        options.page.write_text(_TABLE.sub(lambda _: table, options.page.read_text()))


if __name__ == "__main__":
    main()
