"""Turning what a user passes for a model into checked arrays."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexising.core.arrays import Floats
from convexising.core.errors import InputError
from convexising.core.terms import Terms

# Beyond this, sums and squares of coefficients could overflow a double.
LARGEST_COEFFICIENT = 1e100
# How far J[i, j] and J[j, i] may differ, relative to the largest entry: the rounding of a matrix product.
_SYMMETRY_TOLERANCE = 1e-14


def real_array(name: str, values: Any) -> Floats:
    """A fresh array of finite doubles."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must hold real numbers: {error}") from None
    allowed = np.abs(array) <= LARGEST_COEFFICIENT
    if not allowed.all():
        place = np.unravel_index(np.argmin(allowed), array.shape)
        entry = f"entry {', '.join(map(str, place))} is" if place else "it is"
        raise InputError(f"{name} must be finite and at most {LARGEST_COEFFICIENT:g}; {entry} {array[place]}")
    return array


def builder_for(source: object) -> str:
    """The call that makes a model of such a thing."""
    if hasattr(source, "adj") and hasattr(source, "nodes"):
        return "IsingModel.from_networkx(graph)"
    if hasattr(source, "vartype"):
        return "IsingModel.from_dimod(bqm)"
    return "read(path)" if isinstance(source, str | PathLike) else "IsingModel(J, h)"


def labelled_matrix(J: Any) -> tuple[Any, list[Hashable] | None]:
    """A DataFrame with its columns in the order of its rows, and their names. Other matrices have none."""
    if isinstance(J, str | PathLike) or hasattr(J, "adj") or hasattr(J, "vartype"):
        raise InputError(f"J must be a matrix, not {type(J).__name__}; use {builder_for(J)}")
    if isinstance(J, Mapping) and not sp.issparse(J):
        raise InputError("J must be a matrix; for a list of couplings, use IsingModel.from_edges")
    if not hasattr(J, "columns") or not hasattr(J, "index") or J.shape[0] != J.shape[1]:
        return J, None
    rows, columns = list(J.index), list(J.columns)
    checked_labels(columns, len(columns))
    # A file's header is read as text, even where its first column is read as numbers.
    places = {str(label): place for place, label in enumerate(columns)}
    if sorted(map(str, rows)) == sorted(places):
        return J.iloc[:, [places[str(label)] for label in rows]], rows
    if rows == list(range(len(rows))):
        return J, columns
    strays = (f"row {label!r} has no column" for label in rows if str(label) not in places)
    cause = next(strays, "a row's name is repeated")
    raise InputError(f"the rows and columns of J name different spins: {cause}; J.to_numpy() drops the names")


def in_order(h: Any, labels: Sequence[Hashable]) -> Any:
    """A pandas Series in the order of the labels, if both it and the spins have names."""
    if not hasattr(h, "iloc") or h.shape != (len(labels),):
        return h
    names, unnamed = list(h.index), list(range(len(labels)))
    if set(names) == set(labels):
        return h.loc[list(labels)]
    if unnamed in (names, list(labels)):
        return h
    stray = next(label for label in labels if label not in names)
    raise InputError(f"h has no field for spin {stray!r}; h.to_numpy() drops its names")


def field_terms(h: Any, n: int) -> Terms:
    """Degree-1 terms from one field for each spin, or one for all."""
    fields = real_array("h", 0.0 if h is None else h)
    if fields.shape not in ((), (n,)):
        raise InputError(f"h has shape {fields.shape}, but the model has {n} spins")
    return Terms(np.arange(n)[:, None], np.broadcast_to(fields, (n,)))


def matrix_terms(J: Any) -> tuple[int, Terms]:
    """The number of spins, and the terms of ½ sᵀJs."""
    matrix = J if sp.issparse(J) else real_array("J", J)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"J must be a square matrix, but has shape {matrix.shape}")
    entries = sp.coo_array(matrix)
    values = real_array("J", entries.data)
    matrix = sp.csr_array((values, entries.coords), shape=matrix.shape)
    skew = abs(matrix - matrix.T).tocoo()
    if skew.data.max(initial=0) > _SYMMETRY_TOLERANCE * np.abs(values).max(initial=0):
        i, j = (axis[skew.data.argmax()] for axis in skew.coords)
        raise InputError(
            f"J is not symmetric: J[{i}, {j}] = {matrix[i, j]} but J[{j}, {i}] = {matrix[j, i]}. "
            "Pass J + J.T if each pair is listed once, or (J + J.T) / 2 to keep ½ sᵀJs"
        )
    upper = sp.triu(matrix + matrix.T).tocoo()
    halves = upper.data * np.where(upper.row == upper.col, 0.25, 0.5)
    return matrix.shape[0], Terms(np.column_stack(upper.coords), halves)


def mapping_terms(terms: Mapping[Sequence[int], float]) -> list[Terms]:
    by_degree = defaultdict(list)
    for spins in terms:
        if not isinstance(spins, Iterable):
            raise InputError(f"a term is keyed by a tuple of spin indices, not by {spins!r}")
        by_degree[len(spins)].append(spins)
    return [
        Terms(np.array([list(key) for key in keys]), real_array("terms", [terms[key] for key in keys]))
        for keys in by_degree.values()
    ]


def checked_terms(spins: Any, coefficients: Any, n: int) -> Terms:
    spins, coefficients = np.asarray(spins), real_array("the coefficients", coefficients)
    if spins.ndim != 2 or coefficients.shape not in ((), (len(spins),)):
        raise InputError(
            f"spins of shape {spins.shape} do not fit coefficients of shape {coefficients.shape}"
        )
    if spins.size and spins.dtype.kind not in "iu":
        raise InputError(f"spin indices must be whole numbers, not {spins.dtype}")
    if spins.size and not 0 <= spins.min() <= spins.max() < n:
        stray = spins.min() if spins.min() < 0 else spins.max()
        raise InputError(f"a term names spin {stray}, but the {n} spins are counted from 0")
    return Terms(spins.astype(np.int64, copy=False), np.broadcast_to(coefficients, (len(spins),)))


def checked_labels(labels: Iterable[Hashable] | None, n: int) -> Sequence[Hashable]:
    if labels is None or (isinstance(labels, range) and labels == range(n)):
        return range(n)
    names = tuple(labels.tolist() if isinstance(labels, np.ndarray) else labels)
    if len(names) != n:
        raise InputError(f"there are {len(names)} labels for {n} spins")
    try:
        distinct = len(set(names))
    except TypeError as error:
        raise InputError(f"labels must be hashable: {error}") from None
    if distinct != n:
        raise InputError(f"label {Counter(names).most_common(1)[0][0]!r} is used more than once")
    return names
