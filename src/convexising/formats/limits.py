"""The largest inputs that the readers take."""

from convexising.core.errors import TooLargeError

MOST_SPINS = 30_000_000
LARGEST_ARITY = 20


def require_spin_count(n: int) -> None:
    """Refuse a count that the file need not back with data, since spins may be in no term."""
    if n > MOST_SPINS:
        raise TooLargeError(f"{n} spins are declared, and the limit is {MOST_SPINS}")
