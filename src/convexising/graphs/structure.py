"""Connectivity of a model's terms."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from convexising.core.arrays import Ints
from convexising.core.model import IsingModel


def components(model: IsingModel) -> tuple[int, Ints]:
    """The number of connected components, and the component of each spin."""
    links = [block.spins[:, [0, column]] for block in model.blocks for column in range(1, block.degree)]
    pairs = np.concatenate(links)
    graph = sp.csr_array((np.ones(len(pairs)), pairs.T), shape=(model.n, model.n))
    return csgraph.connected_components(graph, directed=False)
