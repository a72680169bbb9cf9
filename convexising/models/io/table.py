"""Edge tables: rows `i, j, J` for the weight exp(J s_i s_j), with i = j for a field."""

import re
from array import array
from collections.abc import Iterator
from itertools import chain, compress, islice

import numpy as np

from convexising._runtime.arrays import Floats, Ints
from convexising._runtime.errors import InputError
from convexising.models.io import ambiguities
from convexising.models.io.cells import (
    closed_quotes,
    filled,
    joined,
    numbers,
    numbers_or_nan,
    require_plain_decimal_marks,
    rows_of,
)
from convexising.models.io.decimals import formatted_rows
from convexising.models.io.header import Header, header_in, names_three_columns, with_row_names_headed
from convexising.models.io.labels import check_lookalikes, label_cells, require_readable, spins_named
from convexising.models.io.rows import Rows
from convexising.models.io.text import quoted
from convexising.models.ising import IsingModel
from convexising.models.validation import LARGEST_COEFFICIENT

# The first cell of a row that gives the constant. Its second cell is empty.
CONSTANT = "constant"
# More rows at once would wake the garbage collector.
_BATCH = 256
_MOST_TITLES = 1000


class _Table:
    """Collects the terms, and sets aside the titles and the header that come before them."""

    def __init__(self, text: str) -> None:
        self.reader = rows_of(with_row_names_headed(text), is_header=names_three_columns)
        self.separator = self.reader.dialect.delimiter
        self.label_cells = bytearray()
        self.couplings, self.lines = array("d"), array("q")
        self.coupling_cells: list[str] = []
        self.constants: dict[int, str] = {}
        self.titles: dict[int, list[str]] = {}
        self.header = Header([])

    def read(self) -> None:
        done = 0
        while rows := list(islice(self.reader, _BATCH)):
            lines = np.arange(done + 1, done + 1 + len(rows), dtype=np.int64)
            done = self.reader.line_num
            if done != lines[-1]:
                # Some quoted cell spans lines.
                lines += np.cumsum([0, *(joined(row).count("\n") for row in rows[:-1])])
            if not all(is_filled := list(map(any, rows))):
                rows, lines = list(compress(rows, is_filled)), lines[is_filled]
            self._take(rows, lines)

    def _take(self, rows: list[list[str]], lines: Ints) -> None:
        """Add the rows as terms if they all are, in the same columns. If not, take each half on its own."""
        if not rows or self._add_terms(rows, lines):
            return
        if half := len(rows) // 2:
            self._take(rows[:half], lines[:half])
            self._take(rows[half:], lines[half:])
        else:
            self._set_aside(rows[0], int(lines[0]))

    def _add_terms(self, rows: list[list[str]], lines: Ints) -> bool:
        if len(set(map(len, rows))) > 1:
            return False
        columns = _columns(rows)
        three = self.header.term_columns(columns)
        if len(three) != 3 or not all(map(all, three)) or self.header.stray_number(columns):
            return False
        couplings = three.pop(self.header.coupling)
        if (values := numbers(text := joined(couplings))) is None:
            return False
        pairs = 2 * three[0]
        pairs[::2], pairs[1::2] = three
        self.label_cells += joined(pairs).encode() + b"\0"
        self.couplings.frombytes(values.tobytes())
        self.coupling_cells.append(text)
        self.lines.frombytes(lines.tobytes())
        return True

    def _set_aside(self, row: list[str], line: int) -> None:
        """Note the constant, the header or a title; pass over a comment; refuse anything else."""
        if (cells := filled(row)) in ([], self.header.names):
            return
        if len(cells) == 2 and cells[0].lower() == CONSTANT:
            self.constants[line] = cells[1]
            return
        if name := self.header.stray_number(columns := _columns([row])):
            raise InputError(
                f"line {line}: the column {quoted(name)} holds a number, but a table has just i, j and J; "
                "remove the column, and give each field a row with i = j"
            )
        cells = [cell for (cell,) in self.header.term_columns(columns)]
        has_begun, is_comment = self.lines or self.header.names, row[0].lstrip().startswith("#")
        if not has_begun and (header := header_in(row, line)):
            self.header = header
        elif cells and not is_comment:
            if has_begun or len(self.titles) == _MOST_TITLES or numbers(joined(cells)) is not None:
                if not self.header.names and self.lines and header_in(row, line):
                    raise ambiguities.title_or_data(self.lines[0])
                raise ambiguities.not_a_row(line, cells, self.separator, self.header.coupling)
            self.titles[line] = cells

    def values(self) -> Floats:
        """The couplings, then the constants."""
        values = np.concatenate([self.couplings, *map(numbers_or_nan, self.constants.values())])
        batches = [*self.coupling_cells, *self.constants.values()]
        lines = np.asarray(self.lines + array("q", self.constants))
        for row in np.flatnonzero(~(np.abs(values) <= LARGEST_COEFFICIENT))[:1]:
            cell = quoted(joined(batches).split("\0")[row])
            raise InputError(
                f"line {lines[row]}: {cell} is not a plain number within ±{LARGEST_COEFFICIENT:g}"
            )
        require_plain_decimal_marks(batches, lines, self.separator)
        return values


def _columns(rows: list[list[str]]) -> list[list[str]]:
    cells, width = list(map(str.strip, chain.from_iterable(rows))), len(rows[0])
    return [cells[place::width] for place in range(width)]


def read_table(text: str) -> IsingModel:
    table = _Table(text)
    with closed_quotes(table.reader):
        table.read()
    labels, spins = spins_named(table.label_cells)
    ambiguities.require_true_titles(table.titles, labels, table.separator, bool(table.header.names))
    if not (table.lines or table.constants):
        raise InputError("there are no rows of the form i, j, J")
    values, count = table.values(), len(table.lines)
    rows = Rows(spins.reshape(-1, 2), values[:count])
    if not table.header.names and count > 1:
        cells = np.column_stack([numbers_or_nan(joined(labels))[rows.ends], rows.values])
        ambiguities.require_no_matrix(cells, bool(table.titles))
        ambiguities.require_no_title(cells, rows.ends, table.lines, table.separator, text)
    _require_no_commented_rows(text, labels, rows.ends, table.lines)
    check_lookalikes(labels)
    rows.require_pairs_once()
    return rows.in_spins(labels, values[count:].sum())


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
    require_readable(model.labels)
    cells, row = label_cells(model.labels), separator.join(["%s"] * 3) + "\n"
    yield row % ("i", "j", "J")
    # A row for every field keeps the spins in order, and keeps those that have no edge.
    yield from formatted_rows(row, cells, cells, model.h)
    yield from formatted_rows(row, cells[model.edges], model.couplings)
    if model.constant != 0 or model.n == 0:
        yield row % (CONSTANT, "", model.constant)
