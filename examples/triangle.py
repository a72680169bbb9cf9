"""Three spins, each pair always unequal: level 2 believes it; level 3 and sum of squares do not."""

from itertools import combinations

import convexising as ci


def main():
    pairs = list(combinations(range(3), 2))
    unequal = ci.PseudoDistribution.from_tables(dict.fromkeys(pairs, ((0, 0.5), (0.5, 0))))
    square = unequal.expectation({(): 3.0} | dict.fromkeys(pairs, 2.0))
    print(f"The tables agree: {unequal.is_consistent()}. Yet they give (s0 + s1 + s2)² the mean {square:g}.")

    triangle, reached = ci.generators.ring(3, -10.0), {}
    for relaxation in (ci.SheraliAdams(2), ci.SheraliAdams(3), ci.SumOfSquares()):
        reached[relaxation] = ci.solve(triangle, relaxation).correlations.sum()
        print(f"{relaxation}: the three correlations sum to {reached[relaxation]:.3f}")
    return square, reached


if __name__ == "__main__":
    main()
