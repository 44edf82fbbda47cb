#!/usr/bin/env python3
"""The command `cytoray ablate`, for `ray job submit`."""

import sys
from pathlib import Path

# The package beside this file, which a cluster's nodes need not have installed.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "platform"))

from cytoray.cli.app import main

main(["ablate", *sys.argv[1:]])
