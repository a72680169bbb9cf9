"""Means that are an increasing function of a program's variables, and so are not themselves DCP."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.elementwise import Elementwise

from convexising.core.arrays import Floats
from convexising.core.errors import InputError

_Function = Callable[[Floats], Floats]


class Increasing(Elementwise):
    """An odd `function` of each entry. A comparison with numbers becomes one on its argument."""

    def __init__(self, argument: cp.Expression, function: _Function, inverse: _Function) -> None:
        self._function, self._inverse = function, inverse
        super().__init__(argument)

    def _threshold(self, other: Any) -> Floats:
        if isinstance(other, cp.Expression):
            raise InputError(
                "this program's means are not linear in it, and can be compared only with numbers"
            )
        return self._inverse(np.asarray(other, dtype=np.float64))

    def __getitem__(self, key: Any) -> "Increasing":
        return Increasing(self.args[0][key], self._function, self._inverse)

    def __neg__(self) -> "Increasing":
        return Increasing(-self.args[0], self._function, self._inverse)

    def __le__(self, other: Any) -> cp.Constraint:
        return self.args[0] <= self._threshold(other)

    def __ge__(self, other: Any) -> cp.Constraint:
        return self.args[0] >= self._threshold(other)

    def __eq__(self, other: Any) -> cp.Constraint:
        return self.args[0] == self._threshold(other)

    __hash__ = Elementwise.__hash__

    def numeric(self, values: list[Floats]) -> Floats:
        return self._function(values[0])

    def get_data(self) -> list[_Function]:
        return [self._function, self._inverse]

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_convex(self) -> bool:
        return False

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, index: int) -> bool:
        return True

    def is_decr(self, index: int) -> bool:
        return False

    def _grad(self, values: list[Floats]) -> list[None]:
        return [None]
