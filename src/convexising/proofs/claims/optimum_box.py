"""A box that holds the mean-field or Bethe optimum of an attractive model. See docs/proofs/optima.md."""

from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from flint import arb

from convexising.core.arrays import Flags, Ints, sum_by
from convexising.core.model import IsingModel
from convexising.graphs.structure import components
from convexising.proofs.ball_maps import BALL_MAPS, BallMap
from convexising.proofs.balls import Balls, at_least, balls, between, enclose, precision, total
from convexising.proofs.bounds import Bounds, Interval
from convexising.proofs.claim import Claim, Cost
from convexising.proofs.witness import floats, integers, require, whole

MOST_BITS = 2**18
_ANY_MEAN = Interval(Decimal(-1), Decimal(1))
_bottoms, _tops = np.frompyfunc(arb.lower, 1, 1), np.frompyfunc(arb.upper, 1, 1)


@dataclass(frozen=True, eq=False)
class OptimumBox(Claim):
    """Where no field is negative after the flips, two vectors that the map moves towards each other.

    In a component with a negative field they are ignored, and the checker iterates from both extremes.

    Attributes:
        relaxation: "mean-field" or "bethe".
        signs: Flips that make every coupling positive.
        lower: Doubles; or for each entry a row of bytes, an unsigned little-endian multiple of 2^−bits.
        upper: Likewise.
        bits: The precision of the check.
        sweeps: How often the checker applies the map to both ends.
        added_field: The box is for the model with this added to every field.
    """

    kind = "optimum-box"
    relaxation: str
    signs: Ints
    lower: np.ndarray
    upper: np.ndarray
    bits: int
    sweeps: int = 0
    added_field: float = 0.0

    def cost(self, model: IsingModel) -> Cost:
        bits, sweeps = whole("bits", self.bits, 16, MOST_BITS), whole("sweeps", self.sweeps, 0, 10**12)
        entries, stored = model.n + 2 * model.m + 30, self.lower.nbytes + self.upper.nbytes
        evaluation = entries * (1.5e-6 + 1e-7 * (bits / 64) ** 1.6)
        return Cost((2 * sweeps + 6) * evaluation + 1e-8 * stored, entries * (1000 + 2 * bits) + 8 * stored)

    def check(self, model: IsingModel) -> Bounds:
        self.cost(model)
        require(self.relaxation in BALL_MAPS, "the relaxation must be mean-field or bethe")
        signs = integers("signs", self.signs, (model.n,), -1, 1)
        added = float(floats("the added field", np.array(self.added_field), (), low=0))
        count, component = components(model)
        is_mixed = (sum_by(component, signs * model.h < 0, count) > 0)[component]
        require(not (added and is_mixed.any()), "a field can be added only to a ferromagnet")
        with precision(self.bits):
            fixed_map = BALL_MAPS[self.relaxation](model, signs, added)
            value, low_totals, high_totals = self._enclose(fixed_map, is_mixed[fixed_map.owners])
            # A field of B on every spin of a ferromagnet raises the optimum by at most Bn.
            bottom = value - arb(added) * model.n
            if self.relaxation == "mean-field":
                log_z, upper_method = between(bottom, value + _mean_field_gap(model)), "pinning lemma"
            elif model.m == model.n - count:
                log_z, upper_method = between(bottom, value), "Bethe optimum on a forest"
            else:
                log_z, upper_method = at_least(bottom), None
            return Bounds(
                log_z=log_z,
                optimum=between(bottom, value),
                relaxation=self.relaxation,
                means={} if added else _means(model, signs, component, low_totals, high_totals),
                lower_method="Bethe optimum" if self.relaxation == "bethe" else "mean-field optimum",
                upper_method=upper_method,
            )

    def _enclose(self, fixed_map: BallMap, is_mixed: Flags) -> tuple[arb, Balls, Balls]:
        """The optimum, and two ends for each spin's total field there."""
        lower, upper = (self._read(name, len(is_mixed)) for name in ("lower", "upper"))
        if is_mixed.any():
            extreme = (total(abs(fixed_map.h)) + total(fixed_map.couplings)).upper()
            lower[is_mixed], upper[is_mixed] = -extreme, extreme
        low, high, zero = fixed_map(lower), fixed_map(upper), arb(0)
        require((is_mixed | (lower == zero) | (lower <= low.z)).all(), "the map must not lower the lower end")
        require((is_mixed | (upper > zero)).all(), "the upper end must be positive")
        require((is_mixed | (high.z <= upper)).all(), "the map must not raise the upper end")
        for _ in range(self.sweeps):
            raised, lowered = _bottoms(low.z), _tops(high.z)
            lower, upper = np.where(raised > lower, raised, lower), np.where(lowered < upper, lowered, upper)
            low, high = fixed_map(lower), fixed_map(upper)
        # The map sends the box into itself, so inside it no entry of |map(z) − z| exceeds its width.
        widths = upper - lower
        value = fixed_map.value(lower, low.totals) + total(widths * widths) * arb(0, 1)
        return value, low.totals, high.totals

    def _read(self, name: str, length: int) -> Balls:
        """Exact numbers, none of them negative."""
        stored = getattr(self, name)
        if stored.dtype != np.uint8:
            return balls(floats(name, stored, (length,), low=0))
        require(stored.ndim == 2 and len(stored) == length, f"{name} must have {length} rows of bytes")
        numbers = (arb((int.from_bytes(row.tobytes(), "little"), -self.bits)).mid() for row in stored)
        return np.fromiter(numbers, object, length)


def _mean_field_gap(model: IsingModel) -> arb:
    """A bound on log Z minus the mean-field optimum: from pinning `pinned` spins, or all of them."""
    couplings = balls(model.couplings)
    size = model.n * total(couplings * couplings).nonnegative_part().sqrt()
    pinned = int((model.n * np.linalg.norm(model.couplings) / np.log(4)) ** (2 / 3))
    return (pinned * arb.const_log2() + size / arb(pinned + 1).sqrt()).min(model.n * arb.const_log2())


def _means(
    model: IsingModel, signs: Ints, component: Ints, low: Balls, high: Balls
) -> dict[Hashable, Interval]:
    # Without a field a component has two mirrored optima. The one meant has its first spin's mean ≥ 0.
    has_field = np.bincount(component, model.h != 0) > 0
    first_spins = np.unique(component, return_index=True)[1]
    is_flipped = signs * np.where(has_field, 1, signs[first_spins])[component] < 0
    bottoms, tops = np.tanh(np.where(is_flipped, -high, low)), np.tanh(np.where(is_flipped, -low, high))
    return {
        label: Interval(enclose(bottom).lower, enclose(top).upper) & _ANY_MEAN
        for label, bottom, top in zip(model.labels, bottoms, tops, strict=True)
    }
