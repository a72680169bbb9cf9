"""`ground-state`."""

from contextlib import ExitStack
from typing import Annotated, Any

import convexising as ci
from convexising.cli import choices as c
from convexising.cli import options as o
from convexising.cli.signals import sigterm_as_ctrl_c, uninterrupted
from convexising.cli.terminal import progress, show, show_json

_OUT = "Save the certificate; or the state, if the name ends in .MAP, .MPE or .csv. It may be repeated."


def ground_state(
    *,
    file: o.File,
    seconds: Annotated[float | None, o.option("S", "The time limit; 60 by default.")] = None,
    gap: Annotated[
        float | None, o.option("G", "Stop once no state's log weight can be more than this much greater.")
    ] = None,
    memory: o.Memory = None,
    seed: Annotated[int, o.option("N", "Seeds the search.", "--seed")] = 0,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    out: Annotated[list[str] | None, o.option("CERT", _OUT, "--out", "-o")] = None,
    reading: o.Reading,
    as_json: o.Json = False,
) -> None:
    """Find and prove a ground state, maximum cut or QUBO optimum.

    Ctrl-C or SIGTERM ends the search early; the best state and proof so far are shown and saved.
    """
    from convexising.cli.workers import compiling_ahead, executor_for
    from convexising.models.io.streams import suffix
    from convexising.search.ground_states.result import ProvedInfeasibleError

    settings, paths = c.given(seconds=seconds, gap=gap, memory=o.memory_in_bytes(memory)), out or []
    for path in paths:
        o.require_writable(path, [file, reading.evidence])
    for_states = [path for path in paths if suffix(path) in ("map", "mpe", "csv")]
    for_proofs = [path for path in paths if path not in for_states]
    with sigterm_as_ctrl_c(), ExitStack() as afterwards, progress():
        model = reading.load(file).model
        with (
            executor_for(jobs, scheduler, "convexising.search.ground_states.ground_state") as executor,
            compiling_ahead("ground-state", model),
        ):
            try:
                best = ci.ground_state(model, executor=executor, seed=seed, **settings)
            except ProvedInfeasibleError as error:
                for path in for_proofs:
                    error.certificate.save(path)
                raise
            with uninterrupted():
                # The state is shown even if a save fails, once the status line is gone.
                afterwards.callback(_report, best, as_json)
                for path in for_states:
                    ci.write(best, path)
                for path in for_proofs:
                    best.certificate.save(path)


def _report(best: Any, as_json: bool) -> None:
    if as_json:
        show_json(best.to_dict())
    else:
        show(str(best))
