"""Cells of a table as people save them: separators, decimal marks and labels."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from convexising.core.arrays import Floats
from convexising.core.errors import InputError
from convexising.core.progress import logger
from convexising.core.validation import LARGEST_COEFFICIENT
from convexising.formats.text import as_cell, from_cell, quoted

JOINER = "\0"
_SEPARATORS = "\t;,| "
_COMMENT = re.compile(r"^[ \t]*#(?: .*)?$", re.MULTILINE)
_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")


def filled(row: list[str]) -> list[str]:
    return [cell for cell in map(str.strip, row) if cell]


def number(cell: str) -> float | None:
    """The value of a cell with a decimal point or comma, or None if it is not a number."""
    try:
        return float(cell.replace(",", ".").replace("−", "-").replace("_", "?"))
    except ValueError:
        return None


def rows_of(text: str) -> Any:
    """A `csv.reader` without the comment lines, and with the separator that best gives rows `i, j, J`."""
    text = _COMMENT.sub("", text) if "#" in text else text
    sample = [line[0] for line in islice(re.finditer(r"\S.*", text), 50)]

    def fit(separator: str) -> tuple[int, ...]:
        rows = []
        for line in sample:
            with suppress(csv.Error):
                rows.append(filled(next(_reader(line, separator))))
        numeric = [row for row in rows if len(row) > 1 and any(number(cell) is not None for cell in row)]
        return sum(len(row) == 3 for row in numeric), len(numeric), sum(len(row) == 3 for row in rows)

    return _reader(text, max(_SEPARATORS, key=fit))


def _reader(text: str, separator: str) -> Any:
    spaced = text.replace("\t", " ").replace("\xa0", " ") if separator == " " else text
    return csv.reader(_lines(spaced), delimiter=separator, skipinitialspace=True)


def _lines(text: str) -> Iterator[str]:
    # StringIO would hold four bytes a character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")


def numbers(batches: list[str], lines: Sequence[int], separator: str) -> Floats:
    """A column of finite numbers, read with a decimal comma where that is what it plainly has.

    Each batch is some cells with `JOINER` between them, which takes far less memory than a list of them.
    """
    joined = JOINER.join(batches)
    with suppress(ValueError):
        values = np.concatenate([np.array(batch.split(JOINER), dtype=np.float64) for batch in batches])
        # Python would read 1_0 as 10.
        if "_" not in joined and (np.abs(values) <= LARGEST_COEFFICIENT).all():
            return values
    cells = joined.split(JOINER)
    values = np.array([math.nan if (value := number(cell)) is None else value for cell in cells])
    for row in np.flatnonzero(~(np.abs(values) <= LARGEST_COEFFICIENT))[:1]:
        raise InputError(
            f"line {lines[row]}: {quoted(cells[row])} is not a plain number within ±{LARGEST_COEFFICIENT:g}"
        )
    if "," in joined:
        doubtful = [row for row, cell in enumerate(cells) if _THOUSANDS.fullmatch(cell.strip())]
        # Semicolons separate cells just where the comma is the decimal mark.
        settled = separator == ";" or joined.count(",") > len(doubtful)
        if doubtful and ("." in joined or not settled):
            raise InputError(
                f"line {lines[doubtful[0]]}: {quoted(cells[doubtful[0]])} may hold a decimal mark or a "
                "thousands mark; write every number with a decimal point and no grouping"
            )
    return values


class Labels(dict[str, int]):
    """The spin that each cell names, numbered in order of first appearance."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def __missing__(self, cell: str) -> int:
        label = cell
        if not (cell.isalnum() and cell.isascii()):
            label = from_cell(unicodedata.normalize("NFC", cell.strip()))
            if not label:
                raise InputError(f"the label {quoted(cell)} is blank")
            if as_cell(label) != cell:
                return self.setdefault(cell, self[as_cell(label)])
        self[cell] = spin = len(self.names)
        self.names.append(label)
        return spin

    def check_lookalikes(self) -> None:
        """Labels are text, so Bob and BOB are two spins. That may be meant; 2 beside 2.0 hardly is."""
        first_spelling: dict[str, str] = {}
        has_warned = False
        for label in self.names:
            if label.isdigit() and label[0] != "0":
                continue
            whole, _, decimals = label.partition(".")
            if set(decimals) == {"0"} and whole.isdigit() and whole in self:
                raise InputError(
                    f"the labels {quoted(whole)} and {quoted(label)} may be one spin or two; respell one"
                )
            plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".").lstrip("0")
            other = plain if plain != label and plain in self else first_spelling.setdefault(plain, label)
            if other != label and not has_warned:
                logger.warning("The labels %s and %s are read as two spins.", quoted(other), quoted(label))
                has_warned = True
