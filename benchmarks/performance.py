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
from speed import commands, methods, timing
from speed.inputs import Inputs
from speed.timing import Row

WORK = {name: partial(methods.train_and_predict, case) for name, case in methods.CASES.items()}
WORK |= {name: getattr(commands, name) for name in ("prepare", "screen", "inspect", "campaign", "start")}
_TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end -->)", re.DOTALL)


def lines(found: dict) -> Iterator[str]:
    yield f"On {found['machine']}.\n"
    yield "| Work | Input | Peer | Through | Seconds | To the peer | To its defaults | Of the bare rate |"
    yield "| --- " * 8 + "|"
    rows = [Row(**row) for name in WORK for row in found.get(name, [])]
    for row in sorted(rows, key=lambda row: (not row.remarks, row.work.startswith("`predict`") is False)):
        for side, through in enumerate(("command", "Python")):
            ours, bare = row.ours[side], row.bare and row.bare + (found["imports"] if through == "command" else 0)
            named = [row.work, row.size, row.peer] if through == "command" else [""] * 3
            ratios = [f"{theirs[side] / ours:.2f}" for theirs in (row.best, row.defaults)]
            cells = [*named, through, f"{ours:.{1 + (ours < 1)}f}", *ratios, f"{bare / ours:.0%}" if bare else ""]
            yield f"| {' | '.join(cells)} |".replace("|  ", "| ")
    if loops := {row.work: row.remarks["loop"] for row in rows if row.remarks}:
        shares = ", ".join(f"{work} {share:.0%}" for work, share in loops.items())
        yield f"\nThe training loop alone, on the large input, as a share of the bare rate: {shares}."
    if "ray" in found:
        yield f"\nUnder Ray Train the loop keeps {found['ray']:.0%} of its rate."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", choices=[*WORK, "ray"], metavar="NAME", help=", ".join([*WORK, "ray"]))
    parser.add_argument("--scale", type=int, default=20 if methods.ON_GPU else 1, help="Multiplies the work.")
    parser.add_argument("--page", type=Path, help="A Markdown file whose table is replaced.")
    options = parser.parse_args()
    collect_rarely()
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    inputs, kept = Inputs(options.out.absolute() / "inputs", methods.SIDE), options.out / "performance.json"
    inputs.folder.mkdir(parents=True, exist_ok=True)
    found = json.loads(kept.read_text()) if options.names and kept.exists() else {}
    machine = torch.cuda.get_device_name() if methods.ON_GPU else f"{torch.get_num_threads()} CPU cores"
    found["machine"] = f"{machine}, in {methods.PRECISION}, with torch {torch.__version__.partition('+')[0]}"
    found["imports"] = timing.imports()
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
