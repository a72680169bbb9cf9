"""How far mean field is from log Z, against the bounds of Jain–Koehler–Risteski and Eldan.

On Curie–Weiss the coupling matrix has rank 1, and Eldan's bounds grow only as log n. On regular graphs with
couplings β/d, the gap and the pinning bound both fall as the graph gets denser.
"""

import matplotlib.pyplot as plt
import numpy as np

import convexising as ci


def gaps(model, diagonal=0.0):
    return {
        "gap": ci.exact(model, means=False).value - ci.solve(model, ci.MeanField()).value,
        "pinning bound": ci.theory.pinning_gap(model),
        "log-determinant bound": ci.theory.eldan_gap(model, diagonal=diagonal),
        "rank bound": ci.theory.rank_gap(model),
    }


def main(beta=1.2, sizes=(4, 6, 8, 12, 16), n=16, degrees=(2, 3, 4, 6, 10, 15)):
    families = {
        "Curie–Weiss": (
            "spins",
            sizes,
            [gaps(ci.generators.curie_weiss(size, beta), beta / size) for size in sizes],
        ),
        f"Regular graphs on {n} spins": (
            "degree",
            degrees,
            [gaps(ci.generators.regular(n, d, beta / d)) for d in degrees],
        ),
    }
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
    results = {}
    for ax, (title, (variable, positions, rows)) in zip(panels, families.items(), strict=True):
        results[title] = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        for (name, curve), style in zip(results[title].items(), ("s-", "v--", "v:", "v-."), strict=True):
            ax.semilogy(positions, curve, style, label=name)
        ax.set(xlabel=variable, ylabel="log Z − mean field", title=f"{title}, β = {beta}")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, handlelength=4)
    figure.savefig("mean_field_gap.png", dpi=150)
    return results


if __name__ == "__main__":
    main()
