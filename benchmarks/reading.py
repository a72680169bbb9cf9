"""Reading and writing large models, and how the cost grows."""

import subprocess
import sys
import tempfile
from pathlib import Path

import convexising as ci
from benchmarks.harness import Figure, timed
from convexising.graphs.generators import lattice, uniform

# In a fresh process, so that the peak is the reader's alone.
READER = """
import sys, time, psutil
from convexising.formats.io import read
before, start = psutil.Process().memory_info().rss, time.perf_counter()
read(sys.argv[1])
seconds = time.perf_counter() - start
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, 1024 * peak - before)
"""


def read_cost(path):
    printed = subprocess.run([sys.executable, "-c", READER, path], check=True, capture_output=True).stdout
    return tuple(map(float, printed.split()))


def measure(seed):
    small, large = (lattice((side, side), uniform(-1, 1), uniform(-1, 1), seed=seed) for side in (316, 1000))
    with tempfile.TemporaryDirectory() as folder:
        for ending in ("uai", "csv"):
            path = Path(folder) / f"model.{ending}"
            ci.write(small, path)
            small_seconds, small_bytes = read_cost(path)
            writing, _ = timed(lambda path=path: ci.write(large, path))
            yield Figure(
                f"write a million spins as .{ending}", writing, f"{path.stat().st_size / 1e6:.0f} MB"
            )
            seconds, size = read_cost(path)
            growth = f"{seconds / small_seconds:.1f}× the time and {size / small_bytes:.1f}× the memory"
            remark = f"target about 5 s; {size / 1e6:.0f} MB; {growth} of a tenth the size"
            yield Figure(f"read a million spins as .{ending}", seconds, remark)
