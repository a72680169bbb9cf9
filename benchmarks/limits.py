"""How well `certify` keeps its limits on time and memory, and what it proves of large models."""

import logging
import time

import convexising as ci
from benchmarks.families import HARD
from benchmarks.harness import Figure, in_own_process, one_core, peak_bytes, timed
from convexising.generators import uniform

_KINDS = ("grid40_cold", "regular500_glass", "rbm50x50")
_MEMORY = 200e6


def measure(seed):
    models = [HARD[name](seed=seed) for name in _KINDS]
    for model in models:
        ci.certify(model, seconds=1)
    for limit in (1, 3):
        longest = max(timed(lambda m=model, s=limit: ci.certify(m, seconds=s))[0] for model in models)
        yield Figure(f"certify with a limit of {limit} s, the longest of three", longest, "at most 10% over")
    yield Figure("certify, first interval from two provers", _first_interval(models[1]), "about 1 s")

    for name in _KINDS[:2]:
        (seconds, before), peak = in_own_process(_within_memory, name, seed)
        remark = f"{(peak - before) / 1e6:.0f} MB beyond the loaded library"
        yield Figure(f"certify {name} in {_MEMORY / 1e6:.0f} MB", seconds, remark, peak)

    grid = ci.generators.lattice((300, 300), uniform(-0.5, 0.5), uniform(-0.1, 0.1), seed=seed)
    with one_core():
        seconds, certificate = timed(lambda: ci.certify(grid, seconds=30))
    remark = f"width {certificate.bounds.log_z.width / grid.n:.2g} a spin (target 1e-3)"
    yield Figure("certify a warm 300×300 grid on one core", seconds, remark)


def _first_interval(model):
    """Seconds until neither end is the trivial bound."""
    logger, handler, times = logging.getLogger("convexising"), logging.Handler(), []
    handler.emit = lambda record: "term by term" in record.getMessage() or times.append(time.perf_counter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    start = time.perf_counter()
    ci.certify(model, seconds=3)
    logger.removeHandler(handler)
    logger.setLevel(logging.NOTSET)
    return times[0] - start


def _within_memory(name, seed):
    model = HARD[name](seed=seed)
    ci.certify(model, seconds=1, memory=_MEMORY / 10)
    before = peak_bytes()
    return timed(lambda: ci.certify(model, seconds=8, memory=_MEMORY))[0], before
