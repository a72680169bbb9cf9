"""Edge tables: rows `i, j, J` for the weight exp(J s_i s_j), with i = j for a field."""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import numpy as np

from convexising.core.errors import InputError
from convexising.core.model import IsingModel
from convexising.core.progress import logger
from convexising.formats.cells import JOINER, Labels, filled, number, numbers, rows_of
from convexising.formats.header import SPOILT_NUMBER, Header, header_in
from convexising.formats.matrices import require_no_matrix
from convexising.formats.text import as_cell, quoted

# The first cell of a row that gives the constant. Its second cell is empty.
CONSTANT = "constant"
_BATCH = 256


class _Table:
    """Collects the rows of data, and sets aside the titles and the header that come before them."""

    def __init__(self, text: str) -> None:
        self.reader = rows_of(text)
        self.labels, self.ends, self.lines = Labels(), array("q"), array("q")
        self.couplings: list[str] = []
        self.constants: dict[int, str] = {}
        self.titles: dict[int, list[str]] = {}
        self.header = Header([])

    def read(self) -> None:
        line = 0
        while batch := list(islice(self.reader, _BATCH)):
            if self.reader.line_num == line + len(batch) and self._is_plain(batch):
                self._add(batch, range(line + 1, self.reader.line_num + 1))
            else:
                for row in batch:
                    if cells := self._data_in(row, line + 1):
                        self._add([cells], [line + 1])
                    line += 1 + "".join(row).count("\n")
            line = self.reader.line_num

    def _is_plain(self, batch: list[list[str]]) -> bool:
        """Whether the rows are plainly i, j, J, as nearly all of a large file are, and need no more care."""
        if not self.lines or self.header.coupling != 2 or self.header.extras or set(map(len, batch)) != {3}:
            return False
        # Blanks and comments sort before "$", and numbers before ":".
        return min(map(min, batch)) > "$" and max(map(itemgetter(2), batch)) < ":"

    def _add(self, rows: list[list[str]], lines: Iterable[int]) -> None:
        cells = list(chain.from_iterable(rows))
        self.couplings.append(JOINER.join(cells[2::3]))
        del cells[2::3]
        self.ends.fromlist(list(map(self.labels.__getitem__, cells)))
        self.lines.fromlist(list(lines))

    def _data_in(self, row: list[str], line: int) -> list[str]:
        """The cells i, j and J, or none if this row is not a term."""
        if (cells := filled(row)) in ([], self.header.names):
            return []
        if len(cells) == 2 and cells[0].lower() == CONSTANT:
            self.constants[line] = cells[1]
            return []
        has_begun = self.lines or self.header.names
        try:
            cells = self.header.term_cells(row)
            if len(cells) == 3 and number(cells[self.header.coupling]) is not None:
                cells.append(cells.pop(self.header.coupling))
                return cells
            header = None if has_begun else header_in(row)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        is_comment = row[0].lstrip().startswith("#")
        if header is not None:
            self.header = header
        elif has_begun and cells and not is_comment:
            raise self.fault(line, cells)
        elif len(cells) == 3 or (cells and not is_comment):
            self.titles[line] = cells
        return []

    def fault(self, line: int, cells: list[str]) -> InputError:
        if len(cells) == 3:
            return InputError(f"line {line}: {quoted(cells[self.header.coupling])} is not a plain number")
        advice = ""
        if len(cells) == 2 and all(map(str.isdigit, cells)) and line <= min(self.lines, default=line):
            advice = "; if this is a max-cut graph, name the format maxcut"
        elif len(cells) == 4 and self.reader.dialect.delimiter == "," and cells[3].isdigit():
            advice = "; a decimal comma needs quotes, or semicolons between cells"
        shown = quoted(self.reader.dialect.delimiter.join(cells))
        count = f"{len(cells)} cell{'s' * (len(cells) != 1)}"
        return InputError(f"line {line}: {shown} has {count}, but a row is i, j, J{advice}")

    def require_true_titles(self) -> None:
        """Refuse to pass over a row that may be data with a mistake in it."""
        for line, cells in self.titles.items():
            names_spin = len(cells) > 1 and any(cell in self.labels for cell in cells[:2])
            is_numeric = len(cells) > 1 and all(number(cell) is not None for cell in cells[:2])
            if self.header.names and not names_spin:
                continue
            spoilt = len(cells) >= 3 and SPOILT_NUMBER.fullmatch(cells[-1]) and len(cells) <= 4
            if names_spin or is_numeric or spoilt or not self.lines:
                raise self.fault(line, cells)
            if len(cells) > 1 and not cells[0].startswith("#"):
                logger.warning("Line %d, %s, is taken as a title.", line, quoted(" ".join(cells)))


def read_table(text: str) -> IsingModel:
    table = _Table(text)
    try:
        require_no_matrix(text)
        table.read()
    except csv.Error:
        raise InputError(
            f"line {table.reader.line_num}: a cell is too long; a quote may be left open"
        ) from None
    table.require_true_titles()
    if not (table.lines or table.constants):
        raise InputError("there are no rows of the form i, j, J")
    batches, lines = [*table.couplings, *table.constants.values()], table.lines + array("q", table.constants)
    values = numbers(batches, lines, table.reader.dialect.delimiter)
    ends, labels = np.array(table.ends, dtype=np.int64).reshape(-1, 2), table.labels.names
    _require_no_commented_rows(text, labels, ends, table.lines)
    table.labels.check_lookalikes()
    if (
        re.match(r"0[,;\t]1[,;\t]2\n", text)
        and len(values) > 3
        and JOINER.join(batches).count(".") == len(values) - 1
    ):
        raise InputError(
            "line 1 may be the header that pandas gives unnamed columns, or an edge; "
            "replace it by i, j, J, or write the coupling as 2.0"
        )
    constant, values, loops = values[len(ends) :].sum(), values[: len(ends)], ends[:, 0] == ends[:, 1]
    blocks = [(ends[loops, :1], values[loops]), (ends[~loops], values[~loops])]
    return IsingModel.from_terms(len(labels), blocks, constant=constant, labels=labels)


def _require_no_commented_rows(text: str, labels: list[str], ends: np.ndarray, lines: array) -> None:
    """A row such as `#a,b,1` is a comment or data. Quotes, or such a label in second place, settle it."""
    if "#" in text and re.search(r"(?m)^[ \t]*#", text) and '"#' not in text:
        marked = np.array([label.startswith("#") for label in labels], dtype=bool)[ends]
        if marked.any() and not marked[:, 1].any():
            raise InputError(
                f"line {lines[marked[:, 0].argmax()]}: this row may be a comment or data; "
                "put a space after # for a comment, or quote the label"
            )


def write_table(model: IsingModel, separator: str) -> Iterator[str]:
    model.require_pairwise("an edge table")
    for spin in np.flatnonzero(model.fixed)[:1]:
        raise InputError(
            f"an edge table cannot mark spin {model.labels[spin]} as fixed; write a .uai or .ising file"
        )
    names = [as_cell(str(label)) for label in model.labels]
    seen = Labels()
    for spin, name in enumerate(names):
        if not name or name != name.strip() or "\n" in name or "\r" in name or seen[name] != spin:
            raise InputError(
                f"label {model.labels[spin]!r} would not read back as a spin of its own; write an .ising file"
            )
    seen.check_lookalikes()
    # A row for every field keeps the spins in order, and keeps those that have no edge.
    rows = chain(
        [("i", "j", "J")],
        zip(names, names, model.h.tolist(), strict=True),
        zip(*np.array(names, dtype=object)[model.edges.T], model.couplings.tolist(), strict=True),
        [(CONSTANT, "", model.constant)] * (model.constant != 0 or model.n == 0),
    )
    # Quotes keep a label from being taken for a comment, or for cells under another separator.
    quoting: Any = csv.QUOTE_MINIMAL if all(map(str.isalnum, names)) else csv.QUOTE_NONNUMERIC
    while batch := list(islice(rows, 10_000)):
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(batch)
        yield buffer.getvalue()
