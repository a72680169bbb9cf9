"""How long commands take from the shell, start-up included."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import convexising as ci
from benchmarks.families import ferromagnet, spin_glass
from benchmarks.harness import Figure, command, timed


def measure(seed):
    importing = partial(subprocess.run, [sys.executable, "-c", "import convexising"], check=True)
    yield Figure("import convexising", timed(importing, 3)[0], "target 0.3 s")
    yield Figure("convexising --help", timed(partial(command, "--help"), 3)[0], "target 0.3 s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.uai"
        ci.write(ferromagnet(5, seed), path)
        for line in (["solve", path, "--relaxation", "bethe"], ["exact", path], ["info", path]):
            seconds, _ = timed(partial(command, *line), 3)
            yield Figure(f"convexising {line[0]}, 25 spins", seconds, "target 1.5 s" * (line[0] == "solve"))
        yield Figure("convexising compare, the built-in example", timed(partial(command, "compare"), 2)[0])
        ci.write(spin_glass(25, seed), path)
        for line in (["solve", path, "--relaxation", "bethe"], ["compare"]):
            with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(folder) / line[0])):
                seconds, _ = timed(partial(command, *line))
            yield Figure(f"convexising {line[0]}, first run ever", seconds, "target 20 s")
