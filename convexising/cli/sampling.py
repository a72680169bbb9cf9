"""`sample` and `measure`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import convexising as ci
from convexising._runtime.errors import InputError
from convexising._runtime.summary import printable
from convexising.cli import choices as c
from convexising.cli import options as o
from convexising.cli.signals import sigterm_as_ctrl_c, uninterrupted
from convexising.cli.terminal import note, progress, show, show_json

File = Annotated[
    str | None,
    typer.Argument(metavar="FILE", help="A model, or - for standard input; by default the one inside CERT."),
]
Cert = Annotated[str | None, o.option("CERT", "Draw from this saved certificate.", "--certificate")]
Seconds = Annotated[float | None, o.option("S", "The time limit; 30 by default.")]
Seed = Annotated[int | None, o.option("N", "By default a fresh one, which is reported.", "--seed")]
_WORKERS_IMPORT = "convexising.search.sampling.measure"


def sample(
    *,
    file: File = None,
    count: Annotated[int, o.option("N", "The number of samples.", "--count", "-n")],
    out: Annotated[str, o.option("OUT", "A .npy or .csv file, with a row for each sample.", "--out", "-o")],
    seconds: Seconds = None,
    seed: Seed = None,
    certificate: Cert = None,
    memory: o.Memory = None,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    reading: o.Reading,
    as_json: o.Json = False,
) -> None:
    """Draw exact, independent samples.

    If the time runs out, or on Ctrl-C, the samples so far are saved and the exit status is 1.
    """
    from convexising.cli.workers import compiling_ahead, executor_for
    from convexising.models.io.states import require_states_ending, write_states

    require_states_ending(out)
    o.require_writable(out, [file, certificate, reading.evidence])
    settings = c.given(seconds=seconds, seed=seed, memory=o.memory_in_bytes(memory))
    shortfall = None
    with sigterm_as_ctrl_c(), progress():
        model, proof = _subject(file, certificate, reading)
        with executor_for(jobs, scheduler, _WORKERS_IMPORT) as executor, compiling_ahead("sample", model):
            try:
                samples = ci.sample(model, count, certificate=proof, executor=executor, **settings)
            except ci.TooFewSamplesError as error:
                samples, shortfall = error.samples, error
        with uninterrupted():
            path = out if shortfall is None else _beside(out)
            if is_saved := shortfall is None or len(samples) > 0:
                write_states(path, samples.states, model.labels)
    if as_json:
        needed = {} if shortfall is None else {"seconds_needed": shortfall.seconds_needed}
        show_json(samples.to_dict() | {"path": path if is_saved else None} | needed)
    elif shortfall is None:
        coding = ", in spins: −1 is the bit 0, and +1 the bit 1" * model.objective.in_bits
        show(f"{samples}\n\nSaved to {printable(path)}{coding}.")
    if shortfall is not None:
        if is_saved:
            note(f"Saved the {len(samples):,} samples so far to {path}.")
        raise shortfall


def _beside(out: str) -> str:
    """Too few samples must not replace an earlier file, nor pass for the whole."""
    path = Path(out)
    names = (path.with_stem(f"{path.stem}.partial{number or ''}") for number in range(10**6))
    return str(next(name for name in names if not name.exists()))


def measure(
    *,
    file: File = None,
    seconds: Seconds = None,
    risk: Annotated[
        float | None, o.option("R", "The chance that any interval misses; 1e-9 by default.")
    ] = None,
    beta: Annotated[
        list[float] | None, o.option("B...", "Scale the model. Several give a table of thermodynamics.")
    ] = None,
    plot: Annotated[str | None, o.option("FILE", "Draw the thermodynamics as .png, .svg or .pdf.")] = None,
    means: Annotated[bool, o.flag("--means", "Print every mean or marginal, and every correlation.")] = False,
    pair: Annotated[
        list[str] | None, o.option("U,V", "Measure this correlation too; may be repeated.", "--pair")
    ] = None,
    seed: Seed = None,
    draws: Annotated[int | None, o.option("N", "Stop after this many draws.")] = None,
    certificate: Cert = None,
    out: Annotated[str | None, o.option("CERT", "Save the certificate.", "--out", "-o")] = None,
    memory: o.Memory = None,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    evidence: o.Evidence = None,
    format: o.Format = None,
    as_json: o.Json = False,
) -> None:
    """Estimate log Z, means, energy and entropy, with intervals.

    Each interval is proved or holds with the stated risk. Ctrl-C or SIGTERM ends the run early.
    """
    from convexising.cli.workers import compiling_ahead, executor_for

    betas: list[Any] = beta or [None]
    is_table = len(betas) > 1 or plot is not None
    for name in (
        c.given(pair=pair or None, means=means or None, certificate=certificate, out=out) if is_table else ()
    ):
        raise InputError(f"{c.as_flag(name)} is for one β, so it cannot go with several or with --plot")
    for path in filter(None, (out, plot)):
        o.require_writable(path, [file, certificate, evidence])
    o.require_picture(plot)
    settings = c.given(seconds=seconds, risk=risk, seed=seed, draws=draws, memory=o.memory_in_bytes(memory))
    reading = o.Reading(None, evidence, format)
    with sigterm_as_ctrl_c(), progress():
        model, proof = _subject(file, certificate, reading if is_table else replace(reading, beta=betas[0]))
        pairs = _pairs(model, pair or [])
        with executor_for(jobs, scheduler, _WORKERS_IMPORT) as executor, compiling_ahead("measure", model):
            found: Any
            if is_table:
                found = ci.thermodynamics(model, beta or [1.0], executor=executor, **settings)
            else:
                found = ci.measure(model, pairs=pairs, certificate=proof, executor=executor, **settings)
    with uninterrupted():
        try:
            show_json(found.to_dict()) if as_json else show(
                "\n".join([str(found), *_details(found, means, pairs)])
            )
        finally:
            # A reader that leaves early, such as `head`, must not cost the files.
            if out is not None:
                found.certificate.save(out)
            if plot is not None:
                o.save_picture(lambda: ci.plots.thermodynamics(found), plot)


def _subject(file: str | None, certificate: str | None, reading: o.Reading) -> tuple[Any, Any]:
    """The model, and the certificate if there is one."""
    proof = None if certificate is None else ci.Certificate.load(certificate)
    if file is not None:
        return reading.load(file).model, proof
    if proof is None:
        raise InputError("give a model FILE, or --certificate")
    for name in c.given(**vars(reading)):
        raise InputError(f"{c.as_flag(name)} needs a model FILE to apply to")
    return proof.model, proof


def _pairs(model: Any, requests: list[str]) -> list[tuple[Any, ...]]:
    known, pairs = {str(label): label for label in model.labels} if requests else {}, []
    for request in requests:
        # A label may itself hold a comma.
        cuts = [
            (request[:k].strip(), request[k + 1 :].strip()) for k, sign in enumerate(request) if sign == ","
        ]
        fitting = [names for names in cuts if all(name in known for name in names)] or cuts
        if len(fitting) != 1:
            raise InputError(f"--pair needs two labels with a comma between, not {request!r}")
        pairs.append(tuple(known.get(name, name) for name in fitting[0]))
    return pairs


def _details(found: Any, everything: bool, pairs: list[tuple[Any, ...]]) -> list[str]:
    if not (everything or pairs):
        return []
    lines, are_spins = [], found.model.variables.are_spins
    if everything and are_spins:
        lines += [f"mean of {label}: {each}" for label, each in found.means.items()]
    elif everything:
        lines += [
            f"P({label} = {k}): {each}"
            for label, own in found.marginals.items()
            for k, each in enumerate(own)
        ]
    for u, v in found.correlations if everything else pairs:
        name = f"correlation of {u} and {v}" if are_spins else f"P({u} and {v} agree)"
        lines.append(f"{name}: {found.correlations[u, v]}")
    return ["", f"Unless marked as proved, these hold with risk {found.risk:g}.", *map(printable, lines)]
