"""UAI evidence files, for a model in any format."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from convexising.core.arrays import Ints
from convexising.core.errors import InputError
from convexising.core.files import FilePath
from convexising.core.progress import logger
from convexising.formats.factors import FREE
from convexising.formats.text import naming, read_text
from convexising.formats.tokens import Tokens


def observed_states(path: FilePath, labels: Sequence[Hashable], state_counts: Ints) -> Ints:
    """The state that the file gives each variable, or FREE.

    It names a variable by its label if all labels are whole numbers, and otherwise by its position from 0.
    """
    names = list(map(str, labels))
    if not all(name.isdecimal() for name in names):
        names = list(map(str, range(len(labels))))
    positions = {name: position for position, name in enumerate(names)}
    states = np.full(len(labels), FREE)
    with naming(path):
        for variable, state in _pairs(read_text(path)):
            if (position := positions.get(str(variable))) is None:
                known = ", ".join(names[:3]) + ", …" * (len(names) > 3)
                raise InputError(f"there is no variable {variable}; the model's {len(names)} are {known}")
            if state >= state_counts[position]:
                count = state_counts[position]
                raise InputError(f"variable {variable} has no state {state}; its {count} states count from 0")
            if states[position] not in (FREE, state):
                raise InputError(f"variable {variable} is observed in two different states")
            states[position] = state
    return states


def _pairs(text: str) -> list[tuple[int, int]]:
    """Each variable and its state, from the 2014 form or from the 2010 form with one sample."""
    tokens = Tokens(text)
    numbers = tokens.whole(np.arange(len(tokens)), "each count, variable and state").tolist()
    if len(numbers) % 2 == 0 and numbers[:1] == [1]:
        numbers = numbers[1:]
    count, *pairs = numbers or [0]
    if len(pairs) != 2 * count:
        raise InputError(
            f"the count is {count}, but {len(pairs)} numbers follow; evidence is one sample: "
            "the number of observed variables, then a variable and a state for each"
        )
    return list(zip(pairs[::2], pairs[1::2], strict=True))


def warn_of_unused_evidence(model_path: FilePath) -> None:
    beside = Path(f"{str(model_path).removesuffix('.gz')}.evid")
    with suppress(InputError):
        if beside.is_file() and _pairs(read_text(beside)):
            logger.warning("%s holds evidence, which is not applied unless you pass it as evidence.", beside)
