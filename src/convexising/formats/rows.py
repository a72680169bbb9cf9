"""What the writers of numbered formats share."""

from collections.abc import Iterator

import numpy as np

from convexising.core.model import IsingModel
from convexising.core.progress import logger


def formatted_rows(pattern: str, *arrays: np.ndarray) -> Iterator[str]:
    """The %-pattern filled from each row of the arrays laid side by side, many rows to a piece."""
    step = 1 + 100_000 // len(pattern)
    for start in range(0, len(arrays[0]), step):
        rows = np.column_stack([array[start : start + step].astype(object) for array in arrays])
        yield pattern * len(rows) % tuple(rows.ravel())


def warn_of_lost_labels(model: IsingModel, numbers: range) -> None:
    if any(str(label) != str(number) for label, number in zip(model.labels, numbers, strict=True)):
        logger.warning(
            "This format has no labels, so the spins are numbered from %d. An .ising file keeps them.",
            numbers.start,
        )
