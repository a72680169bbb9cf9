"""Reading and writing large models, and how the cost grows."""

import tempfile
from pathlib import Path

import convexising as ci
from benchmarks.harness import Figure, in_own_process, peak_bytes, timed
from convexising.formats.io import read
from convexising.generators import lattice, uniform


def read_cost(path):
    """The least time to read, and the memory beyond that of the imports."""
    before = peak_bytes()
    seconds, _ = timed(lambda: read(path).n, repeats=3)
    return seconds, peak_bytes() - before


def measure(seed):
    small, large = (lattice((side, side), uniform(-1, 1), uniform(-1, 1), seed=seed) for side in (316, 1000))
    with tempfile.TemporaryDirectory() as folder:
        for ending in ("uai", "csv"):
            path = Path(folder) / f"model.{ending}"
            ci.write(small, path)
            (small_seconds, small_bytes), _ = in_own_process(read_cost, path)
            writing, _ = timed(lambda path=path: ci.write(large, path))
            yield Figure(
                f"write a million spins as .{ending}", writing, f"{path.stat().st_size / 1e6:.0f} MB"
            )
            (seconds, size), peak = in_own_process(read_cost, path)
            growth = f"{seconds / small_seconds:.1f}× the time and {size / small_bytes:.1f}× the memory"
            remark = f"target about 5 s; {growth} of a tenth the size"
            yield Figure(f"read a million spins as .{ending}", seconds, remark, peak)
