"""Arithmetic on tables of doubles, using only + − × ÷ and comparisons.

A table over a sorted list of spins has the first spin in the lowest bit of its index; a clear bit means +1.
Both are the opposite of `core.walsh`, so a table must never pass from one to the other.

A mask marks the bits of a larger table on which a smaller one depends. Indices are unsigned so that the
inner loops vectorise.
"""

import math

import numpy as np
from numba import uint64

from convexising.core.arrays import Floats, Ints
from convexising.core.compiled import kernel
from convexising.proofs.doubles import UNIT

SOFTPLUS_ERROR = 256 * UNIT

_EXP = tuple(1 / math.factorial(k) for k in range(9, -1, -1))
_ATANH = tuple(2 / k for k in range(19, 0, -2))
_LOG_3_HALVES = 0.4054651081081644
_RUN_BITS = 8
_ALL_BUT_SIGN = 2**63 - 1


@kernel
def decay(x: float) -> float:
    """exp(−x) for x ≥ 0, as the 64th power of a Taylor polynomial."""
    small, power = min(x, 40.0) * (-1 / 64), 0.0
    for coefficient in _EXP:
        power = power * small + coefficient
    for _ in range(6):
        power *= power
    return power


@kernel
def log1p(x: float) -> float:
    """log(1 + x) for x in [0, 1]. `log1p(decay(x))` is within SOFTPLUS_ERROR of log(1 + exp(−x))."""
    z, series = (x - 0.5) / (x + 2.5), 0.0
    for coefficient in _ATANH:
        series = series * (z * z) + coefficient
    return _LOG_3_HALVES + z * series


@kernel
def mask_of(part: Ints, whole: Ints) -> int:
    """The bits of `whole` whose spins are also in `part`."""
    mask = 0
    for bit in range(len(whole)):
        for spin in part:
            if spin == whole[bit]:
                mask |= 1 << bit
    return mask


@kernel
def _next_subset(subset: int, mask: int) -> int:
    """The subsets of a mask in rising order, with 0 after the last."""
    return (subset - mask) & mask


@kernel
def _run_indices(bits: int, mask: int) -> Ints:
    """For a run of adjacent entries of the larger table, the matching entries of the smaller."""
    indices = np.zeros(1 << min(bits, _RUN_BITS), np.uint8)
    for bit in range(min(bits, _RUN_BITS)):
        jump = indices[(1 << bit) - 1] + 1 if mask >> bit & 1 else 0
        for i in range(uint64(1 << bit)):
            indices[uint64(1 << bit) + i] = indices[i] + jump
    return indices


@kernel
def spread(large: Floats, bits: int, small: Floats, mask: int, add: int) -> None:
    """Add or copy a table to one over `bits` spins."""
    indices = _run_indices(bits, mask)
    run, values = len(indices), np.empty(len(indices))
    own, others = mask & -run, (1 << bits) - run & ~mask
    source, place, copy = uint64(0), 0, 0
    while True:
        target = uint64(place | copy)
        if copy == 0 and mask & run - 1 == run - 1:
            for i in range(uint64(run)):
                values[i] = small[source + i]
        elif copy == 0:
            for i in range(uint64(run)):
                values[i] = small[source + indices[i]]
        if add:
            for i in range(uint64(run)):
                large[target + i] += values[i]
        else:
            for i in range(uint64(run)):
                large[target + i] = values[i]
        copy = _next_subset(copy, others)
        if copy == 0:
            source, place = source + indices[-1] + uint64(1), _next_subset(place, own)
            if place == 0:
                return


@kernel
def envelopes(large: Floats, bits: int, mask: int, least: Floats, most: Floats) -> None:
    """The least and the greatest entries of a table over the spins outside the mask."""
    indices = _run_indices(bits, mask)
    run = len(indices)
    own, others = mask & -run, (1 << bits) - run & ~mask
    target, place, copy = uint64(0), 0, 0
    while True:
        source = uint64(place | copy)
        if copy == 0:
            for i in range(indices[-1] + uint64(1)):
                least[target + i], most[target + i] = np.inf, -np.inf
        if mask & run - 1 == run - 1:
            for i in range(uint64(run)):
                least[target + i] = min(least[target + i], large[source + i])
                most[target + i] = max(most[target + i], large[source + i])
        else:
            for i in range(uint64(run)):
                entry = target + indices[i]
                least[entry] = min(least[entry], large[source + i])
                most[entry] = max(most[entry], large[source + i])
        copy = _next_subset(copy, others)
        if copy == 0:
            target, place = target + indices[-1] + uint64(1), _next_subset(place, own)
            if place == 0:
                return


@kernel
def evaluate(table: Floats, bits: int) -> None:
    """Turn a polynomial's coefficients, indexed by the spins of each term, into its values."""
    for bit in range(bits):
        half = uint64(1 << bit)
        for block in range(0, 1 << bits, 2 << bit):
            for i in range(uint64(block), uint64(block) + half):
                table[i], table[i + half] = table[i] + table[i + half], table[i] - table[i + half]


@kernel
def halve(table: Floats, even: Floats, odd: Floats) -> float:
    """Write the table as even + s · odd, for its first spin s. Returns the greatest |odd|, or any NaN."""
    for i in range(len(odd)):
        even[i] = 0.5 * (table[2 * i] + table[2 * i + 1])
        odd[i] = 0.5 * (table[2 * i] - table[2 * i + 1])
    # Without their signs doubles sort as their bits do, and only a maximum of integers vectorises.
    patterns, greatest = odd.view(np.int64), 0
    for i in range(len(odd)):
        greatest = max(greatest, patterns[i] & _ALL_BUT_SIGN)
    return np.int64(greatest).view(np.float64)
