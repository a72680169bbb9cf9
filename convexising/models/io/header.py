"""Telling from an edge table's header which column is which."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from convexising._runtime.errors import InputError
from convexising.models.io.cells import filled, number

_END = re.compile(r"(?i)[ijuv]|from|to|source|target|src|dst|row|col(umn)?|(node|spin|site)[ _]?\w?")
_COUPLING = re.compile(r"(?i)w|(edge.)?weights?|couplings?|value|strength|j_?ij")
_INDEX = ("", "index", "id", "unnamed: 0")
# A blank, an error value or a mistyped number, which no column is named.
SPOILT_NUMBER = re.compile(r"(?i)\W*(n/?a|none|null|tbd)?\W*|[#=].*|\W*[ol]?\W*\d.*")
# R's write.table gives its quoted row numbers no name in the header.
_R_HEADER = re.compile(
    r'(?:"[^"]*"([ \t,;])){2}"[^"]*" *\n"\d+"(?:\1(?:"[^"]*"|[^\s",;]+)){3}(?<!")\s*(?:\n|\Z)'
)


class Header(NamedTuple):
    """The names as written; the place of J among i, j and J; and the names of other columns by position."""

    names: list[str]
    coupling: int = 2
    extras: Mapping[int, str] = {}

    def term_columns(self, columns: list[list[str]]) -> list[list[str]]:
        """The columns that are not blank, but for the header's other ones."""
        return [each for place, each in enumerate(columns) if place not in self.extras and any(each)]

    def stray_number(self, columns: list[list[str]]) -> str | None:
        """The name of another column that holds a number. That may be a field, so it is not passed over."""
        for place, name in self.extras.items():
            is_read = name.lower() not in _INDEX and place < len(columns)
            if is_read and any(number(cell) is not None for cell in set(columns[place])):
                return name
        return None


def header_in(row: list[str], line: int) -> Header | None:
    """The header, if this row names the columns in a way that we know."""
    names = {column: cell.strip().lstrip("#") for column, cell in enumerate(row) if cell.strip()}
    extras = {}
    if names.get(0, "").lower() in _INDEX and len(names.keys() - {0}) >= 3:
        extras[0] = names.pop(0, "")
    if len(names) > 3:
        known = {column for column, name in names.items() if _is_known(name)}
        if len(known) > 3:
            raise InputError(f"line {line}: the header names more columns than just i, j and J")
        extras |= {column: names.pop(column) for column in names.keys() - known}
    three = list(names.values())
    if len(three) != 3 or SPOILT_NUMBER.fullmatch(three[2]):
        return None
    couplings = [place for place, name in enumerate(three) if _COUPLING.fullmatch(name)]
    if not couplings and "J" in three and "I" not in three and ("j" in three or "i" not in three):
        couplings = [three.index("J")]
    others = [place for place, name in enumerate(three) if not _END.fullmatch(name)]
    if not couplings and len(others) > 1:
        return None
    return Header(filled(row), (couplings or others or [2])[-1], extras)


def names_three_columns(line: str) -> bool:
    """Whether the line is plainly a header, whatever its separator."""
    words = re.findall(r"\w+", line)
    return sum(map(_is_known, words)) >= 3 and not any(word[0].isdigit() for word in words)


def _is_known(name: str) -> bool:
    return bool(_END.fullmatch(name) or _COUPLING.fullmatch(name))


def with_row_names_headed(text: str) -> str:
    match = _R_HEADER.match(text)
    return f'""{match[1]}{text}' if match else text
