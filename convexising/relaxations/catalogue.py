"""The one list of relaxations and methods, which drives `solve`, `certify`, `compare` and the command line.

Code is named by its path and loaded when it is chosen, since most of it pulls in numba, CVXPY or Arb.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from convexising._runtime.errors import NotApplicableError


class Hypothesis(NamedTuple):
    """What a method asks of a model. Each of `tests` takes a model and a purpose, and may raise."""

    description: str
    tests: tuple[str, ...] = ()

    def require(self, model: Any, purpose: str) -> None:
        for test in self.tests:
            resolve_name(f"convexising.{test}")(model, purpose)

    def holds(self, model: Any) -> bool:
        try:
            self.require(model, "")
        except NotApplicableError:
            return False
        return True


ANY = Hypothesis("any model")
SPINS = Hypothesis("spins", ("models.ising:require_spins",))
PAIRWISE = Hypothesis("pairwise spins", (*SPINS.tests, "models.ising:IsingModel.require_pairwise"))
PAIRS_OR_TABLES = Hypothesis("pairwise spins, or a factor graph", ("models.ising:require_pairs_if_spins",))
ATTRACTIVE = Hypothesis("attractive", (*SPINS.tests, "numerics.flips:require_attractive"))
FERROMAGNETIC = Hypothesis("ferromagnetic", (*SPINS.tests, "numerics.flips:require_ferromagnetic"))


class Support(NamedTuple):
    """One method for one relaxation. Paths start in this folder.

    Attributes:
        method: None for a choice among the others that depends on the model.
        solve: `(model, relaxation, method)` gives an `Estimate`.
        prove: `(model, relaxation, method, request)` gives claims about the optimum.
        proof_needs: What that asks of the model besides.
    """

    method: str | None
    needs: Hypothesis
    solve: str
    prove: str | None = None
    proof_needs: Hypothesis = ANY

    def fits(self, model: Any, to_prove: bool) -> bool:
        return self.needs.holds(model) and (not to_prove or self.proof_needs.holds(model))


RELAXATIONS = {
    "mean-field": "mean_field.definition:MeanField",
    "bethe": "bethe.definition:Bethe",
    "tree-reweighted": "tree_reweighted.definition:TreeReweighted",
    "sherali-adams": "sherali_adams.definition:SheraliAdams",
    "sum-of-squares": "sum_of_squares.definition:SumOfSquares",
}
METHODS = {
    "conic": "methods:Conic",
    "message-passing": "methods:MessagePassing",
    "newton": "methods:Newton",
    "double-loop": "methods:DoubleLoop",
    "interior-point": "methods:InteriorPoint",
    "ellipsoid": "methods:Ellipsoid",
    "min-cut": "methods:MinCut",
}

_CONIC = "relaxation:solve_conic"
_BOXES = "ferromagnet.claims:box_claims"
_FIXED_POINT = (
    Support(None, ANY, "fixed_point.automatic:solve_automatically", _BOXES, SPINS),
    Support("message-passing", ANY, "fixed_point.message_passing:solve_message_passing"),
    Support("newton", FERROMAGNETIC, "ferromagnet.newton:solve_newton", _BOXES),
    Support("conic", ANY, _CONIC),
    Support(
        "ellipsoid",
        FERROMAGNETIC,
        "ferromagnet.ellipsoid.run:solve_ellipsoid",
        "ferromagnet.claims:ellipsoid_claims",
    ),
)
# When no method is named, the first row serves.
SUPPORT = {
    "mean-field": (
        *_FIXED_POINT,
        Support("min-cut", ATTRACTIVE, "mean_field.min_cut:solve_min_cut", _BOXES),
    ),
    "bethe": (
        *_FIXED_POINT,
        Support("double-loop", ANY, "bethe.double_loop:solve_double_loop"),
    ),
    "tree-reweighted": (
        Support(
            "interior-point",
            PAIRS_OR_TABLES,
            "tree_reweighted.weight_search:solve_tree_reweighted",
            "tree_reweighted.claims:tree_reweighted_claims",
            PAIRWISE,
        ),
        Support("conic", PAIRS_OR_TABLES, _CONIC),
    ),
    "sherali-adams": (
        Support(
            "interior-point",
            ANY,
            "sherali_adams.interior_point.run:solve_interior_point",
            "sherali_adams.claims:hierarchy_claims",
        ),
        Support("conic", ANY, _CONIC, "sherali_adams.claims:hierarchy_claims"),
    ),
    "sum-of-squares": (
        Support(
            "newton",
            PAIRWISE,
            "sum_of_squares.solving:solve_sum_of_squares",
            "sum_of_squares.claims:sum_of_squares_claims",
        ),
        Support("conic", PAIRWISE, _CONIC),
    ),
}
_CONIC_AT_ZERO = "relaxation:solve_conic_at_zero"
# At temperature 0, where the concave relaxations bound max f.
SUPPORT_AT_ZERO = {
    "tree-reweighted": (Support("conic", PAIRS_OR_TABLES, _CONIC_AT_ZERO),),
    "sherali-adams": (Support("conic", ANY, _CONIC_AT_ZERO),),
    "sum-of-squares": (
        Support("interior-point", PAIRWISE, "sum_of_squares.interior_point:solve_goemans_williamson"),
        Support("conic", PAIRWISE, _CONIC_AT_ZERO),
    ),
}


def rows_for(relaxation: str, temperature: float = 1) -> tuple[Support, ...]:
    return SUPPORT[relaxation] if temperature else SUPPORT_AT_ZERO.get(relaxation, ())


def load(path: str) -> Any:
    return resolve_name(f"convexising.relaxations.{path}")


def support_for(
    model: Any, relaxation: str, method: str | None, to_prove: bool = False, temperature: float = 1
) -> Support:
    """The row that serves this request, or an error that names the failed hypothesis and what applies."""
    try:
        for row in _rows(relaxation, temperature, to_prove):
            if method in (None, row.method):
                row.needs.require(model, relaxation if method is None else f"{relaxation} by {method}")
                if to_prove:
                    row.proof_needs.require(model, f"a proof of the {relaxation} optimum")
                return row
        if not rows_for(relaxation, temperature):
            raise NotApplicableError(f"{relaxation} gives no bound on max f, so it has no temperature 0")
        verb = "gives no proof of the optimum of" if to_prove else "is not a method for"
        raise NotApplicableError(f"{method} {verb} {relaxation}" + " at temperature 0" * (not temperature))
    except NotApplicableError as error:
        if fitting := methods_for(model, relaxation, temperature, to_prove):
            raise error.with_advice(
                "method", {name: _class_name(METHODS[name]) for name in fitting}
            ) from None
        others = {
            name: _class_name(path)
            for name, path in RELAXATIONS.items()
            if methods_for(model, name, temperature, to_prove)
        }
        others.pop(relaxation, None)
        raise error.with_advice("relaxation", others) from None


def _rows(relaxation: str, temperature: float, to_prove: bool) -> list[Support]:
    return [row for row in rows_for(relaxation, temperature) if row.prove or not to_prove]


def methods_for(model: Any, relaxation: str, temperature: float = 1, to_prove: bool = False) -> list[str]:
    """The methods whose hypotheses the model meets."""
    rows = _rows(relaxation, temperature, to_prove)
    return [row.method for row in rows if row.method and row.fits(model, to_prove)]


def support_table() -> str:
    """The manual's table, in Markdown."""
    lines = [
        ["Method", *(f"`{_class_name(path)}`" for path in RELAXATIONS.values())],
        ["---"] * (len(SUPPORT) + 1),
    ]
    lines.append(["none given", *(rows[0].needs.description for rows in SUPPORT.values())])
    for method, path in METHODS.items():
        cells = (
            "".join(row.needs.description for row in rows if row.method == method)
            for rows in SUPPORT.values()
        )
        lines.append([f"`{_class_name(path)}`", *cells])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _class_name(path: str) -> str:
    return path.partition(":")[2]
