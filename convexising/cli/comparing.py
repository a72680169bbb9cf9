"""`compare`."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import convexising as ci
from convexising._runtime.errors import InputError
from convexising.cli import choices as c
from convexising.cli import options as o
from convexising.cli.signals import sigterm_as_ctrl_c
from convexising.cli.terminal import progress, show, show_json
from convexising.relaxations.catalogue import RELAXATIONS, rows_for

_LISTS_OF_NUMBERS = ("--beta", "--level", "--table-width")
_LISTS = (*_LISTS_OF_NUMBERS, "--relaxation", "-r")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")


class CommandWithLists(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _spread_lists(args))


def _spread_lists(words: list[str]) -> list[str]:
    """Turn `--beta 1 2` into `--beta 1 --beta 2`, since the parser takes one value for each option."""
    spread: list[str] = []
    for word in words:
        if len(spread) >= 2 and _continues(spread[-2], word):
            spread.append(spread[-2])
        spread += word.split("=", 1) if word.partition("=")[0] in _LISTS else [word]
        if len(spread) >= 2 and spread[-2] in _LISTS and "," in spread[-1]:
            raise InputError(f"{spread[-2]} {spread[-1]}: put spaces between values, and a point in decimals")
    return spread


def _continues(option: str, word: str) -> bool:
    """Whether the word is one more value for the option, and not a file."""
    if option in _LISTS_OF_NUMBERS:
        return bool(_NUMBER.fullmatch(word))
    return option in _LISTS and c.spelled(word.partition(":")[0]) in RELAXATIONS


def compare(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="Models; by default a built-in example.")
    ] = None,
    beta: Annotated[list[float] | None, o.option("B...", "Scale each model by each of these.")] = None,
    relaxation: Annotated[
        list[str] | None,
        o.option("R[:M]...", f"{c.RELAXATION_NAMES}, each perhaps with a method.", "--relaxation", "-r"),
    ] = None,
    level: Annotated[
        list[int] | None, o.option("K...", "Sherali–Adams levels; by default those that fit.")
    ] = None,
    table_width: Annotated[
        list[int] | None, o.option("W...", "Sherali–Adams widths, for sparse graphs.")
    ] = None,
    conditioning: c.Conditioning = None,
    moment_matrix: c.MomentMatrix = None,
    temperature: c.Temperature = 1,
    triangles: c.Triangles = False,
    rounding: Annotated[bool, o.flag("--round", "Round every solve that allows it to lower bounds.")] = False,
    seconds: Annotated[float | None, o.option("S", "The time limit for each row; 10 by default.")] = None,
    proved: Annotated[bool, o.flag("--proved", "Certify each relaxation too.")] = False,
    out: Annotated[
        str | None,
        o.option("FILE", "Keep the rows in this .csv or .json file, and resume from it.", "--out", "-o"),
    ] = None,
    plot: Annotated[str | None, o.option("FILE", "Draw the table as .png, .svg or .pdf.")] = None,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    evidence: o.Evidence = None,
    format: o.Format = None,
    as_json: o.Json = False,
) -> None:
    """Show how far each relaxation is from log Z or max f."""
    from convexising.cli.workers import compiling_ahead, executor_for
    from convexising.comparing import arguments

    for path in filter(None, (out, plot)):
        o.require_writable(path, [*(files or ()), evidence])
    o.require_picture(plot)
    for name in () if files else c.given(evidence=evidence, format=format):
        raise InputError(f"{c.as_flag(name)} needs a model FILE to apply to")
    programs = [
        c.make_relaxation("sherali-adams", c.Shape(k, conditioning, None, moment_matrix)) for k in level or ()
    ]
    programs += [
        c.make_relaxation("sherali-adams", c.Shape(None, None, w, moment_matrix)) for w in table_width or ()
    ]
    if not level and (conditioning is not None or (moment_matrix is not None and not table_width)):
        raise InputError("--conditioning and --moment-matrix need --level")
    if triangles and temperature:
        raise InputError("--triangles needs --temperature 0")
    with sigterm_as_ctrl_c(), progress():
        if files:
            loaded = [o.Reading(None, evidence, format).load(file).model for file in files]
            models, entries = dict(zip(arguments.default_names(files), loaded, strict=True)), None
        else:
            models, entries = arguments.example(rounding, temperature)
        if relaxation or programs or triangles:
            requests = relaxation or [name for name in RELAXATIONS if rows_for(name, temperature)]
            extra: list[Any] = [ci.SumOfSquares(triangles=True)] * triangles
            entries = _entries(requests, programs, models, seconds, temperature) + extra
        with (
            executor_for(jobs, scheduler, "convexising.comparing.tasks") as executor,
            compiling_ahead("compare", next(iter(models.values()))),
        ):
            settings = c.given(
                beta=beta, temperature=temperature, seconds=seconds, out=out, executor=executor
            )
            table = ci.compare(models, entries, proved=proved, rounding=rounding, **settings)
    has_values = any(row.value is not None for row in table)
    try:
        show_json(table.to_records()) if as_json else show(str(table))
    finally:
        # A reader that leaves early, such as `head`, must not cost the plot.
        if plot is not None and has_values:
            o.save_picture(table.plot, plot)
    if not has_values:
        raise typer.Exit(1)


def _entries(
    requests: list[str],
    programs: list[Any],
    models: dict[str, Any],
    seconds: float | None,
    temperature: float,
) -> list[Any]:
    """Pairs of relaxation and method. Sherali–Adams means the programs, or those that fit every model."""
    from convexising.comparing.arguments import fitting_levels

    pairs = [
        (c.relaxation_class(name), method) for name, _, method in (each.partition(":") for each in requests)
    ]
    if programs and all(kind is not ci.SheraliAdams for kind, _ in pairs):
        pairs.append((ci.SheraliAdams, ""))
    entries = []
    for kind, method in pairs:
        relaxations = programs if kind is ci.SheraliAdams else [kind()]
        if not relaxations:
            first, *others = (fitting_levels(model, seconds, temperature) for model in models.values())
            relaxations = [each for each in first if all(each in other for other in others)] or [kind()]
        entries += [(each, c.make_method(each, method or None)) for each in relaxations]
    return entries
