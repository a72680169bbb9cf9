"""The largest inputs that the readers take."""

MOST_SPINS = 30_000_000
LARGEST_ARITY = 20
# Text is refused beyond this many bytes for each byte of gzip; real models stay far below it.
LARGEST_INFLATION = 500
