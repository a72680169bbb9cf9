"""Cells of a table as people save them: separators, decimal marks and labels."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import Any

import numpy as np

from convexising.core.arrays import Floats, Ints
from convexising.core.errors import InputError
from convexising.core.progress import logger
from convexising.formats.decimals import parsed
from convexising.formats.text import as_cell, from_cell, quoted

_SEPARATORS = "\t;,| "
_COMMENT = re.compile(r"^[ \t]*#(?: .*)?$", re.MULTILINE)
_NEEDS_QUOTES = re.compile(rf'[{_SEPARATORS}\s"#]')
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


def require_plain_decimal_marks(cells: str, lines: Ints, separator: str) -> None:
    """Refuse 1,234 among joined numbers, unless its comma is plainly a decimal mark."""
    if "," not in cells:
        return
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


def numbering() -> defaultdict[str, int]:
    """Gives each text that is looked up a number, in order of first appearance."""
    return defaultdict(count().__next__)


def label_in(cell: str) -> str:
    return from_cell(unicodedata.normalize("NFC", cell))


def label_cells(labels: Iterable[Hashable]) -> np.ndarray:
    """Each label as a cell. Quotes keep it from being taken for a comment, or split at another separator."""
    names = map(as_cell, map(str, labels))
    cells = ['"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name for name in names]
    return np.array(cells, dtype=object)


def check_lookalikes(labels: Sequence[str]) -> None:
    """Labels are text, so Bob and BOB are two spins. That may be meant; 2 beside 2.0 hardly is."""
    spelled = [label for label in labels if not label.isdigit() or label[0] == "0"]
    known, first_spelling, has_warned = set(labels), dict[str, str](), False
    for label in spelled:
        whole, _, decimals = label.partition(".")
        if decimals and not decimals.strip("0") and whole.isdigit() and whole in known:
            raise InputError(
                f"the labels {quoted(whole)} and {quoted(label)} may be one spin or two; respell one"
            )
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".").lstrip("0")
        other = plain if plain != label and plain in known else first_spelling.setdefault(plain, label)
        if other != label and not has_warned:
            logger.warning("The labels %s and %s are read as two spins.", quoted(other), quoted(label))
            has_warned = True
