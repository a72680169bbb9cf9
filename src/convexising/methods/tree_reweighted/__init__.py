"""The tree-reweighted bound by an interior-point method."""
