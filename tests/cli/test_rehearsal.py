"""The process that compiles beside a command's first run."""

import networkx as nx
import psutil
import pytest

import convexising as ci
from convexising.cli import workers
from convexising.cli.rehearsal import rehearse
from convexising.search.ground_states.ground_state import PROVERS as FOR_MAXIMA
from convexising.search.provers.log_z import PROVERS as FOR_LOG_Z
from convexising.search.search import Search
from tests.models.test_kernels import fresh_run  # noqa: F401

MODELS = [ci.generators.ring(4, 1.0), ci.generators.potts(nx.path_graph(2), 3, 1.0)]


def helpers():
    children = [each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE]
    return [each for each in children if "convexising.cli.rehearsal" in each.cmdline()]


@pytest.mark.parametrize("cores", [1, 2])
def test_a_helper_needs_a_missing_kernel_and_a_spare_core(fresh_run, monkeypatch, cores):  # noqa: F811
    monkeypatch.setattr(workers, "cores", lambda: cores)
    with workers.compiling_ahead("certify", MODELS[0]):
        assert not helpers()
        assert not fresh_run()
        assert len(helpers()) == cores - 1
    assert not helpers()
    with workers.compiling_ahead("certify", MODELS[0]):
        assert fresh_run()
        assert not helpers()


def test_no_helper_starts_after_the_command(fresh_run, monkeypatch):  # noqa: F811
    monkeypatch.setattr(workers, "cores", lambda: 2)
    with workers.compiling_ahead("certify", MODELS[0]):
        pass
    assert not fresh_run()
    assert not helpers()


@pytest.mark.parametrize("model", MODELS, ids=["spins", "tables"])
@pytest.mark.parametrize("command", ["certify", "compare", "ground-state"])
def test_a_rehearsal_reaches_every_prover_of_upper_bounds(monkeypatch, command, model):
    # The command ignores the helper's errors, so only this would show that one has crept in.
    searches, run = [], Search.run

    def record(search, *arguments, **keywords):
        run(search, *arguments, **keywords)
        searches.append(search)

    monkeypatch.setattr(Search, "run", record)
    rehearse(command, type(model).__name__)
    stand_in = searches[0].model
    assert type(stand_in) is type(model)
    provers = FOR_MAXIMA if command == "ground-state" else FOR_LOG_Z
    needed = {each for each in provers if each.applies_to(stand_in) and "upper" in each.sides}
    assert needed
    assert needed <= {each for search in searches for each in search.provers}
