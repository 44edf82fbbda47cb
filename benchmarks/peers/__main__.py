"""python -m peers MODULE FUNCTION SPECIFICATION.json best|defaults; prints when the work began and ended."""

import json
import sys
import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

module, function, specification, settings = sys.argv[1:]
run = getattr(import_module(f"peers.{module}"), function)
started = time.time()
run(SimpleNamespace(**json.loads(Path(specification).read_text()), best=settings == "best"))
print(started, time.time())
