"""Running claims' checks, and remembering what they proved so that no one pays twice."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from convexising.core.errors import CertificateError, ConvexisingError
from convexising.core.model import IsingModel
from convexising.proofs.bounds import Bounds, intersect
from convexising.proofs.claim import Claim, Cost
from convexising.proofs.witness import require

# By the id of a living claim, the model that it was last checked against and the result.
_proved: dict[int, tuple[IsingModel, Bounds]] = {}
_afresh = ContextVar("afresh", default=False)


@contextmanager
def afresh() -> Iterator[None]:
    """Inside, no earlier result is reused."""
    token = _afresh.set(True)
    try:
        yield
    finally:
        _afresh.reset(token)


def _remembered(claim: Claim, model: IsingModel) -> Bounds | None:
    earlier = None if _afresh.get() else _proved.get(id(claim))
    return earlier[1] if earlier and (earlier[0] is model or earlier[0] == model) else None


@contextmanager
def _naming(claim: Claim) -> Iterator[None]:
    """Whatever goes wrong with a claim is a refusal that names it."""
    require(isinstance(claim, Claim), f"a {type(claim).__name__} stands where a claim should")
    try:
        yield
    except (ConvexisingError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise CertificateError(f"the {claim.kind} claim fails: {error}") from error


def check_claim(claim: Claim, model: IsingModel) -> Bounds:
    """`claim.check(model)`, or its earlier result for this very claim and an equal model."""
    bounds = _remembered(claim, model)
    if bounds is None:
        with _naming(claim):
            bounds = claim.check(model)
        if id(claim) not in _proved:
            weakref.finalize(claim, _proved.pop, id(claim), None)
        _proved[id(claim)] = model, bounds
    return bounds


def check_claims(claims: Iterable[Claim], model: IsingModel) -> Bounds:
    """What the claims prove together."""
    return intersect(check_claim(claim, model) for claim in claims)


def cost_of(claims: Iterable[Claim], model: IsingModel) -> Cost:
    """What `check_claims` would take now."""
    seconds = memory = 0.0
    for claim in claims:
        if _remembered(claim, model) is None:
            with _naming(claim):
                cost = claim.cost(model)
                require(cost.seconds >= 0 and cost.memory >= 0, "its cost cannot be counted")
                seconds, memory = seconds + cost.seconds, max(memory, float(cost.memory))
    return Cost(seconds, memory)
