"""Results in the forms that other programs read."""

import csv
import io
import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from convexising.core.arrays import Floats
from convexising.core.errors import InputError
from convexising.core.estimate import Estimate
from convexising.formats.text import as_cell

RESULT_FORMATS = ("pr", "mar", "csv", "json")


def strict_json(data: Any) -> str:
    """JSON with null in place of NaN and infinities, which the standard lacks."""
    dump = partial(json.dumps, allow_nan=False, check_circular=False, default=_plain)
    try:
        return dump(data)
    except ValueError:
        # Walking the data first would double the time for the usual large result, which is all finite.
        return dump(_finite(data))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def _finite(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    if isinstance(data, np.generic):
        data = data.item()
    return None if isinstance(data, float) and not math.isfinite(data) else data


def write_result(
    estimate: Estimate, format: str, odd_variables: dict[int, tuple[int, int]] | None = None
) -> Iterator[str]:
    """The estimate in one of `RESULT_FORMATS`.

    `odd_variables` gives, by position, the number of states and the one state that is possible, for
    each variable that the model's file gave other than two states.
    """
    if format == "pr":
        yield f"PR\n{float(estimate.value) / math.log(10)!r}\n"
    elif format == "json":
        yield strict_json(estimate.to_dict()) + "\n"
    elif format == "mar":
        tables = [[(1 - mean) / 2, (1 + mean) / 2] for mean in _means(estimate).tolist()]
        for position, (count, state) in (odd_variables or {}).items():
            tables[position] = [float(other == state) for other in range(count)]
        entries = (" ".join(map(repr, [len(table), *table])) for table in tables)
        yield f"MAR\n{' '.join([str(len(tables)), *entries])}\n"
    else:
        buffer = io.StringIO()
        means = zip(estimate.model.labels, _means(estimate).tolist(), strict=True)
        rows = [(as_cell(str(label)), mean, (1 + mean) / 2) for label, mean in means]
        csv.writer(buffer, lineterminator="\n").writerows([("label", "mean", "probability_of_plus"), *rows])
        yield buffer.getvalue()


def _means(estimate: Estimate) -> Floats:
    if estimate.means is None:
        raise InputError("this solve did not compute means")
    return np.clip(estimate.means, -1, 1)
