"""The sum-of-squares bound: Newton's method on its dual, and the searches that tighten it."""
