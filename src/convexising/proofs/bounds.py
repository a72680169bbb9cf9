"""What a check returns: intervals with decimal ends, rounded outward."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

INFINITY = Decimal("Infinity")


@dataclass(frozen=True)
class Interval:
    """A closed interval that holds the truth. An end is infinite where nothing is proved."""

    lower: Decimal = -INFINITY
    upper: Decimal = INFINITY


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """What a certificate proves.

    Attributes:
        log_z: Holds log Z.
        optimum: Holds the optimum of `relaxation`.
        means: By spin label, holds that spin's mean at the relaxation's optimum.
        marginals: By spin label, holds that spin's true probability of +1.
        lower_method: The proof that gave the lower end of `log_z`; `upper_method` likewise.
    """

    log_z: Interval = Interval()
    optimum: Interval = Interval()
    relaxation: str | None = None
    means: Mapping[Hashable, Interval] = field(default_factory=dict, repr=False)
    marginals: Mapping[Hashable, Interval] = field(default_factory=dict, repr=False)
    lower_method: str | None = None
    upper_method: str | None = None
    notes: tuple[str, ...] = ()
