"""Reading and writing models by file name."""

from pathlib import Path

import numpy as np

from convexising.core.files import FilePath
from convexising.core.model import IsingModel
from convexising.formats.factors import FREE
from convexising.formats.uai import read_evidence, read_uai


def read(path: FilePath, evidence: FilePath | None = None) -> IsingModel:
    graph = read_uai(Path(path).read_text("utf-8-sig"))
    observed = np.full(len(graph.labels), FREE)
    for variable, state in read_evidence(Path(evidence).read_text("utf-8-sig")) if evidence else ():
        observed[variable] = state
    return graph.model(graph.settled_states(observed))
