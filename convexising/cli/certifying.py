"""`certify` and `check`."""

from collections.abc import Hashable
from contextlib import ExitStack
from typing import Annotated, Any

import typer

import convexising as ci
from convexising._runtime.errors import InputError, OtherModelError
from convexising._runtime.summary import printable
from convexising.cli import choices as c
from convexising.cli import options as o
from convexising.cli.signals import sigterm_as_ctrl_c, uninterrupted
from convexising.cli.terminal import progress, show, show_json

ShowMeans = Annotated[bool, o.flag("--means", "Print the interval on each mean at the optimum.")]


def certify(
    *,
    file: o.File,
    seconds: Annotated[
        float | None, o.option("S", "A time limit; for log Z, 10 unless --width is given.")
    ] = None,
    width: Annotated[float | None, o.option("W", "Stop once the interval on log Z is this narrow.")] = None,
    memory: o.Memory = None,
    marginals: Annotated[
        list[str] | None, o.option("LABELS", "Enclose marginals too: labels with commas between, or all.")
    ] = None,
    seed: Annotated[int, o.option("N", "Seeds the search.", "--seed")] = 0,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    relaxation: Annotated[
        str | None, o.option("R", f"Enclose the optimum of {c.RELAXATION_NAMES}.", "--relaxation", "-r")
    ] = None,
    digits: Annotated[int | None, o.option("D", "Enclose the optimum to a width of 10^−D.")] = None,
    method: c.MethodName = None,
    eps: c.Eps = None,
    solver: c.Solver = None,
    side: c.Side = None,
    shape: c.Shape,
    out: Annotated[str | None, o.option("CERT", "Save the certificate.", "--out", "-o")] = None,
    means: ShowMeans = False,
    reading: o.Reading,
    as_json: o.Json = False,
) -> None:
    """Prove an interval on log Z or on an optimum.

    Ctrl-C or SIGTERM ends the search for log Z early; the best proof so far is shown and saved.
    """
    from convexising.cli.workers import compiling_ahead, executor_for

    what = how = None
    if relaxation is not None:
        what = c.make_relaxation(relaxation, shape)
        how = c.make_method(what, method, eps=eps, solver=solver, side=side)
    else:
        for name in c.given(
            digits=digits, method=method, eps=eps, solver=solver, side=side, **shape.settings()
        ):
            raise InputError(f"{c.as_flag(name)} needs --relaxation; for log Z, give --width or --seconds")
        if means:
            raise InputError("--means needs --relaxation; for the model's own, give --marginals all")
    limits: dict[str, Any] = {
        "digits": digits,
        "seconds": seconds,
        "memory": o.memory_in_bytes(memory),
        "width": width,
    }
    if out is not None:
        o.require_writable(out, [file, reading.evidence])
    with sigterm_as_ctrl_c(), ExitStack() as afterwards, progress():
        model = reading.load(file).model
        spins = _labels(model, marginals or [])
        with (
            executor_for(jobs, scheduler, "convexising.search.distributed") as executor,
            compiling_ahead("certify", model),
        ):
            certificate = ci.certify(
                model, what, how, marginals=spins, executor=executor, seed=seed, **limits
            )
            with uninterrupted():
                # The interval is shown even if the save fails, once the status line is gone.
                afterwards.callback(_report, certificate.bounds, means, as_json)
                if out is not None:
                    certificate.save(out)


def check(
    *,
    certificate: Annotated[str, typer.Argument(metavar="CERT", help="A certificate that --out saved.")],
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="Your model; by default the one inside CERT.")
    ] = None,
    seconds: Annotated[float | None, o.option("S", "Refuse a check that would take longer.")] = None,
    memory: o.Memory = None,
    means: ShowMeans = False,
    reading: o.Reading,
    as_json: o.Json = False,
) -> None:
    """Check a certificate, and recompute what it proves."""
    for name in c.given(**vars(reading)) if file is None else ():
        raise InputError(f"{c.as_flag(name)} needs a model FILE to apply to")
    limits = c.given(seconds=seconds, memory=o.memory_in_bytes(memory))
    with progress():
        loaded = ci.Certificate.load(certificate, **limits)
        model = None if file is None else reading.load(file).model
        try:
            bounds = loaded.check(model, **limits)
        except ci.CertificateError as error:
            subject = "" if file is None else f" for {file}"
            hint = ". Give the --beta and --evidence that certify had" * (
                model is not None and model.n == loaded.model.n and isinstance(error, OtherModelError)
            )
            raise ci.CertificateError(f"{certificate} does not hold{subject}: {error}{hint}") from None
    if not as_json:
        show(printable(f"The proof holds for {file or f'the model inside it, {loaded.model!r}'}."))
    _report(bounds, means, as_json)
    if not as_json and model is not None and model.objective.name != "f" and bounds.maximum.width.is_finite():
        low, high = sorted(map(model.objective.at, bounds.maximum.floats))
        best = f"{'largest' if model.objective.scale > 0 else 'least'} {model.objective.name}"
        show(f"So the {best} is {low:.12g}" + f" to {high:.12g}" * (f"{low:.12g}" != f"{high:.12g}") + ".")


def _labels(model: Any, requests: list[str]) -> list[Hashable]:
    """The spins that the requests name. A request that is itself a label is not split or expanded."""
    known = {str(label): label for label in model.labels} if requests else {}
    names: list[str] = []
    for request in requests:
        if request in known:
            names.append(request)
        else:
            names += known if request == "all" else map(str.strip, request.split(","))
    return [known.get(name, name) for name in names]


def _report(bounds: Any, means: bool, as_json: bool) -> None:
    if as_json:
        show_json(bounds.to_dict())
        return
    lines = []
    for label, marginal in bounds.marginals.items():
        if isinstance(marginal, tuple):
            lines += [f"P(variable {label} = {state}) in {each}" for state, each in enumerate(marginal)]
        else:
            lines.append(f"P(spin {label} = +1) in {marginal}")
    lines += [f"mean of spin {label} in {each}" for label, each in bounds.means.items() if means]
    show("\n".join([str(bounds), *map(printable, lines)]))
