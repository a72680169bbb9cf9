"""How to solve. Each compiled kernel sits beside its caller."""
