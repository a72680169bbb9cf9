import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convexising as ci
from convexising.relaxations.catalogue import support_table
from tests.reference import brute_force, random_ferromagnet

SMALL = random_ferromagnet(5, 6, density=0.7)


@pytest.mark.parametrize(
    "relaxation",
    [ci.MeanField(), ci.Bethe(), ci.TreeReweighted(), ci.SheraliAdams(3), ci.SumOfSquares()],
    ids=str,
)
def test_every_method_agrees_and_keeps_fixed_spins_in_place(relaxation):
    model = ci.IsingModel.from_edges(7, SMALL.edges + 1, SMALL.couplings, [0.4, *SMALL.h], labels="abcdefg")
    model = model.condition({"a": -1})
    check, log_z = ci.cross_check(model, relaxation, seconds=None), brute_force(model).log_z
    assert len(check.estimates) >= 2 and not check.failures
    assert (
        check.value_disagreement < 1e-3
        if relaxation == ci.TreeReweighted()
        else check.value_disagreement < 1e-5
    )
    assert "Largest disagreement" in str(check) and json.dumps(check.to_dict(), allow_nan=False)
    for estimate in check.estimates.values():
        assert estimate.means_by_label["a"] == -1 and len(estimate.correlations) == model.m
        assert {"lower": -1, "upper": 1}[estimate.kind] == np.sign(estimate.value - log_z)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((SMALL, ci.Bethe), "such as Bethe"),
        (("model.uai", ci.Bethe()), "expected an IsingModel"),
        ((SMALL, ci.Bethe(), "newton"), "such as Newton"),
        ((SMALL, ci.Bethe(), ci.MinCut()), "not a method for bethe; use MessagePassing or Newton"),
        ((SMALL, ci.Bethe(), ci.Conic(side="cone")), "post, pre"),
        ((SMALL, ci.Bethe(), ci.MessagePassing(start=[0.5])), "start has 1 values"),
        (
            (ci.IsingModel(np.zeros((3, 3)), terms={(0, 1, 2): 1}), ci.SumOfSquares()),
            "pairwise.*use MeanField",
        ),
    ],
)
def test_what_does_not_apply_is_named(arguments, cause):
    with pytest.raises(ci.InputError, match=cause):
        ci.solve(*arguments)


def test_a_refused_proof_suggests_only_what_can_be_proved():
    model = ci.FactorGraph([3, 3], [((0, 1), 1 + np.eye(3))])
    with pytest.raises(ci.NotApplicableError, match=r"; use SheraliAdams$"):
        ci.certify(model, ci.TreeReweighted())
    assert np.log(12) in ci.certify(model, ci.SheraliAdams(2)).bounds.log_z


def test_the_manual_shows_the_catalogue():
    page = (Path(__file__).parents[1] / "docs" / "choosing.md").read_text(encoding="utf-8")
    assert support_table() in page


def test_a_time_limit_raises_with_the_last_state():
    with pytest.raises(ci.ConvergenceError, match="ran out of time") as caught:
        ci.solve(ci.generators.ring(9, 10.0), ci.Bethe(), ci.MessagePassing(), seconds=1e-9)
    assert caught.value.estimate.iterations > 0


def test_importing_the_package_loads_nothing_heavy():
    script = (
        "import sys, convexising; assert not {'numpy', 'cvxpy', 'numba', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_exists():
    assert all(hasattr(ci, name) for name in ci.__all__)


def test_a_solver_without_the_cones_does_not_apply():
    with pytest.raises(ci.NotApplicableError, match="CLARABEL and SCS do"):
        ci.solve(SMALL, ci.SumOfSquares(), ci.Conic(solver="SCIPY"))


def test_a_cross_check_shows_tolerances_and_calls_nothing_local():
    check = ci.cross_check(ci.generators.ring(3, -0.2, 0.1), ci.Bethe())
    assert "local" not in str(check) and "not known" in str(check)
    assert all(f"{each.tolerance:.1e}" in str(check) for each in check.estimates.values())


def test_a_conic_solve_that_is_cut_short_blames_the_time():
    with pytest.raises(ci.ConvergenceError, match="the time ran out"):
        ci.solve(SMALL, ci.Bethe(), ci.Conic(), seconds=1e-9)
