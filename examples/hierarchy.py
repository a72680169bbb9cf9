"""Sherali–Adams closes on log Z from above as the level rises, and its roundings close from below."""

import convexising as ci


def main(n=8, beta=1.5):
    model = ci.generators.sherrington_kirkpatrick(n, beta, ci.generators.normal(0.3))
    levels = [ci.SheraliAdams(level) for level in range(2, n + 1)]
    table = ci.compare({f"{n}-spin glass": model}, levels, rounding=True)
    print(table)
    ci.plots.gap_against_level(table).figure.savefig("hierarchy.png", dpi=150)
    return table


if __name__ == "__main__":
    main()
