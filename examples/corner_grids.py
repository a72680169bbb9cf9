"""Koehler's two figures: mean field and belief propagation on a grid whose only field is on one corner.

From ones, the error falls at once: at worst as a power of the step, which is Bethe at criticality. From
zeros, an ordered grid makes no progress until the field has crossed it.
"""

import matplotlib.pyplot as plt
import numpy as np

import convexising as ci


def main(side=40, sweeps=300):
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
    errors = {}
    for panel, (regime, beta) in zip(
        panels, {"critical": np.arctanh(1 / 3), "ordered": 0.384}.items(), strict=True
    ):
        model = ci.generators.lattice((side, side), beta, 5.0 * (np.arange(side**2) == 0))
        curves = {}
        for relaxation in (ci.MeanField(), ci.Bethe()):
            optimum = ci.solve(model, relaxation, ci.Newton()).value
            for start in ("ones", "zeros"):
                run = ci.solve(model, relaxation, ci.MessagePassing(start, sweeps, history=True))
                curves[f"{relaxation} from {start}"] = optimum - run.history
        # Below this, a difference of two doubles near the optimum is only rounding.
        visible = {name: curve[: np.argmax(np.append(curve, 0) < 1e-10)] for name, curve in curves.items()}
        ci.plots.convergence(visible, optimum=0, log_steps=True, ax=panel)
        panel.set_title(f"{side}×{side}, β = {beta:.3f} ({regime} for Bethe)")
        errors[regime] = curves
    figure.savefig("corner_grids.png", dpi=150)
    return errors


if __name__ == "__main__":
    main()
