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


def breadth_first_order(n: int, edges: Ints) -> Ints:
    """All n nodes, each after its parent in a breadth-first spanning forest."""
    graph = sp.csr_array((np.ones(len(edges)), edges.T), shape=(n, n))
    roots = np.unique(csgraph.connected_components(graph, directed=False)[1], return_index=True)[1]
    # One extra node above every root lets a single search cover all components.
    links = np.concatenate([edges, np.column_stack([np.full(len(roots), n), roots])])
    rooted = sp.csr_array((np.ones(len(links)), links.T), shape=(n + 1, n + 1))
    return csgraph.breadth_first_order(rooted, n, directed=False, return_predecessors=False)[1:]
