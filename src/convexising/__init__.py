"""Variational inference in Ising models by convex optimisation, with proved intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import convexising.plots as plots
    import convexising.theory as theory
    from convexising.certifying.entry import certify
    from convexising.comparing.sweep import compare
    from convexising.core.errors import (
        CertificateError,
        ConvergenceError,
        ConvexisingError,
        InputError,
        NotApplicableError,
        TooLargeError,
    )
    from convexising.core.estimate import Estimate
    from convexising.core.model import IsingModel
    from convexising.core.pseudo_distribution import PseudoDistribution
    from convexising.cross_checking import cross_check
    from convexising.describing import describe
    from convexising.formats.io import read, write
    from convexising.graphs import generators
    from convexising.methods.choices import (
        Conic,
        DoubleLoop,
        Ellipsoid,
        InteriorPoint,
        MessagePassing,
        MinCut,
        Newton,
    )
    from convexising.methods.rounding import round_to_mixture, round_to_product
    from convexising.proofs.certificate import Certificate
    from convexising.relaxations.fixed_point.bethe import Bethe, max_sum_of_messages
    from convexising.relaxations.fixed_point.mean_field import MeanField
    from convexising.relaxations.sherali_adams.definition import SheraliAdams
    from convexising.relaxations.sum_of_squares.definition import SumOfSquares
    from convexising.relaxations.tree_reweighted.definition import TreeReweighted
    from convexising.solving import exact, solve

# Names load on first use, so that importing the package costs no numpy, numba or CVXPY.
_MODULES = {"generators": "graphs.generators", "plots": "plots", "theory": "theory"}
_NAMES_BY_MODULE = {
    "certifying.entry": "certify",
    "comparing.sweep": "compare",
    "core.errors": "CertificateError ConvergenceError ConvexisingError InputError NotApplicableError "
    "TooLargeError",
    "core.estimate": "Estimate",
    "core.model": "IsingModel",
    "core.pseudo_distribution": "PseudoDistribution",
    "cross_checking": "cross_check",
    "describing": "describe",
    "formats.io": "read write",
    "methods.choices": "Conic DoubleLoop Ellipsoid InteriorPoint MessagePassing MinCut Newton",
    "methods.rounding": "round_to_mixture round_to_product",
    "proofs.certificate": "Certificate",
    "relaxations.fixed_point.bethe": "Bethe max_sum_of_messages",
    "relaxations.fixed_point.mean_field": "MeanField",
    "relaxations.sherali_adams.definition": "SheraliAdams",
    "relaxations.sum_of_squares.definition": "SumOfSquares",
    "relaxations.tree_reweighted.definition": "TreeReweighted",
    "solving": "exact solve",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
