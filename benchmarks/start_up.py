"""What a user waits for before any work is done, and each command on a small model."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import convexising as ci
from benchmarks.families import HARD, TABLES, ferromagnet, spin_glass
from benchmarks.harness import Figure, command, timed
from convexising.relaxations.catalogue import RELAXATIONS


def measure(seed):
    importing = [sys.executable, "-c", "import convexising"]
    yield Figure(
        "`import convexising`", timed(lambda: subprocess.run(importing, check=True), 5)[0], "target 0.3 s"
    )
    yield Figure("`--help`", timed(lambda: command("--help"), 5)[0], "target 0.3 s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ferro, glass, proof = folder / "ferro.uai", folder / "glass.uai", folder / "proof.json"
        ci.write(ferromagnet(5, seed), ferro)
        ci.write(spin_glass(10, seed), glass)
        ci.write(HARD["cube8_glass"](seed=seed), folder / "cube.uai")
        ci.write(TABLES["colouring200"](seed=seed), folder / "colouring.uai")
        lines = {
            **{f"solve --relaxation {each}": ("solve", glass, "--relaxation", each) for each in RELAXATIONS},
            "solve --relaxation bethe --method conic": (
                "solve",
                ferro,
                "--relaxation",
                "bethe",
                "--method",
                "conic",
            ),
            "info": ("info", glass),
            "exact": ("exact", glass),
            "compare": ("compare", glass),
            "certify": ("certify", glass, "--out", proof),
            "check": ("check", proof),
            "certify --seconds 5, on the 8×8×8 glass": ("certify", folder / "cube.uai", "--seconds", 5),
            "compare, on the 8×8×8 glass": ("compare", folder / "cube.uai"),
            **{
                f"{each} --seconds 5, on 4-colourings": (each, folder / "colouring.uai", "--seconds", 5)
                for each in ("certify", "compare", "measure", "ground-state")
            },
            "certify --relaxation bethe --digits 100": (
                "certify",
                ferro,
                "--relaxation",
                "bethe",
                "--digits",
                100,
            ),
        }
        for number, (title, line) in enumerate(lines.items()):
            with patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / f"cache{number}")):
                first, later = (timed(lambda line=line: command(*line), repeats)[0] for repeats in (1, 2))
            yield Figure(f"`{title}`", later, f"{first:.1f} s on the first run ever")
