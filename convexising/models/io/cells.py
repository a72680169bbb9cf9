"""Cells of a table as people save them: separators and decimal marks."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np

from convexising._runtime.arrays import Floats, Ints
from convexising._runtime.errors import InputError
from convexising.models.io.decimals import parsed
from convexising.models.io.text import in_pieces, quoted

_SEPARATORS = "\t;,| "
_COMMENT = re.compile(r"^[ \t]*#(?: .*)?$", re.MULTILINE)
_THOUSANDS = re.compile(r"(?<=\0)[+\-−]?[1-9]\d{0,2}[.,]\d{3}(?![^\0])")


def filled(row: list[str]) -> list[str]:
    return [cell for cell in map(str.strip, row) if cell]


def joined(cells: Iterable[str]) -> str:
    """Cells as one text, which takes far less memory than a list. No file that is read holds a zero byte."""
    return "\0".join(cells)


def numbers(cells: str) -> Floats | None:
    """The values of joined cells with a decimal point or comma, or None if one is not a number."""
    try:
        return parsed(cells.replace(",", "."), b"\0")
    except ValueError:
        return None


def number(cell: str) -> float | None:
    return None if (values := numbers(cell)) is None else values.item()


def numbers_or_nan(cells: str) -> Floats:
    return parsed(cells.replace(",", "."), b"\0", np.nan)


def rows_of(
    text: str,
    width: int | None = 3,
    is_value: Callable[[str], bool] | None = None,
    is_header: Callable[[str], bool] = lambda line: False,
) -> Any:
    """A `csv.reader` without the comment lines, and with the separator that best gives rows of this width.

    With no width, it is the separator that best gives numbers, or the cells that `is_value` accepts.
    The titles above a header have no say.
    """
    text = _COMMENT.sub("", text) if "#" in text else text
    sample = [line[1] for line in islice(re.finditer(r"(\S.{0,9999}).*", text), 50)]
    sample = sample[next((place for place, line in enumerate(sample) if is_header(line)), 0) :]

    def fit(separator: str) -> tuple[int, ...]:
        rows = [filled(next(_reader(line, separator))) for line in sample]
        numeric = [int((~np.isnan(numbers_or_nan(joined(row)))).sum()) for row in rows]
        if is_value is not None:
            return sum(sum(map(is_value, row)) for row in rows), -sum(map(len, rows))
        if width is None:
            return (2 * sum(numeric) - sum(map(len, rows)),)
        widths = [len(row) for row, count in zip(rows, numeric, strict=True) if count and len(row) > 1]
        return widths.count(width), len(widths), sum(len(row) == width for row in rows)

    return _reader(text, max(_SEPARATORS, key=fit))


@contextmanager
def closed_quotes(reader: Any) -> Iterator[None]:
    """Explain the one error that a `csv.reader` raises."""
    try:
        yield
    except csv.Error:
        raise InputError(f"line {reader.line_num}: a cell is too long; a quote may be left open") from None


def _reader(text: str, separator: str) -> Any:
    spaced = text.replace("\t", " ").replace("\xa0", " ") if separator == " " else text
    lines = chain.from_iterable(map(io.StringIO, in_pieces(spaced, "\n")))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def require_plain_decimal_marks(batches: list[str], lines: Ints, separator: str) -> None:
    """Refuse 1,234 among batches of joined numbers, unless its comma is plainly a decimal mark."""
    if not any("," in batch for batch in batches):
        return
    cells = joined(batches)
    doubtful = [(match.start(), match[0]) for match in _THOUSANDS.finditer(f"\0{cells}")]
    # Semicolons separate cells just where the comma is the decimal mark.
    settled = separator == ";" or cells.count(",") > len(doubtful)
    if doubtful and ("." in cells or not settled):
        place, cell = doubtful[0]
        line = lines[cells.count("\0", 0, place - 1)]
        raise InputError(
            f"line {line}: {quoted(cell)} may hold a decimal mark or a thousands mark; "
            "write every number with a decimal point and no grouping"
        )
