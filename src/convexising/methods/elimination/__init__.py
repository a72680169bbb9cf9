"""Summing spins out one at a time: exactly, with pruning, or in mini-buckets."""
