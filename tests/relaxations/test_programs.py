"""What every relaxation's program offers."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest

import convexising as ci
from tests.reference import random_ferromagnet


@pytest.mark.parametrize("relaxation", [ci.TreeReweighted(), ci.SumOfSquares(), ci.SheraliAdams(3)], ids=str)
def test_a_users_own_problem_is_read_but_not_called_a_bound(relaxation):
    program = relaxation.formulate(random_ferromagnet(1, 6))
    cp.Problem(program.problem.objective, [*program.problem.constraints, program.means[0] <= -0.9]).solve()
    estimate = program.estimate()
    assert estimate.means[0] == pytest.approx(-0.9, abs=1e-4) and estimate.kind == "estimate"


@pytest.mark.skipif("ECOS" not in cp.installed_solvers(), reason="ECOS has no wheel here")
def test_ecos_recovers_where_its_first_attempt_loses_its_way():
    couplings = np.random.default_rng(5).uniform(0.1, 0.7, 15)
    model = ci.IsingModel.from_edges(10, list(nx.petersen_graph().edges), couplings, 0.1)
    conic, own = (ci.solve(model, ci.SheraliAdams(3), method) for method in (ci.Conic("ECOS"), None))
    assert conic.value == pytest.approx(own.value, abs=1e-5)
