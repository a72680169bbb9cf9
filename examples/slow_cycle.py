"""On a cycle with no field, belief propagation needs about e^{2β} sweeps. The ellipsoid method does not."""

import matplotlib.pyplot as plt
import numpy as np

import convexising as ci


def main(n=5, betas=(1, 2, 3, 4, 5, 6, 8, 10), eps=1e-12):
    sweeps, cuts = [], []
    for beta in betas:
        cycle = ci.generators.ring(n, beta)
        # The messages are tanh(β)^t: see that on a short run, then extend it to where they fall below eps.
        rate = ci.solve(cycle, ci.Bethe(), ci.MessagePassing(sweeps=100)).messages[0] ** (1 / 100)
        sweeps.append(np.log(eps) / np.log(rate))
        cuts.append(ci.solve(cycle, ci.Bethe(), ci.Ellipsoid(eps)).iterations)
        print(f"β = {beta:>2}: {sweeps[-1]:9.3g} sweeps, {cuts[-1]:5} cuts")
    figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
    ax.semilogy(betas, sweeps, "o-", label="belief propagation: sweeps, from the measured rate")
    ax.semilogy(betas, cuts, "s--", label="ellipsoid method: cuts")
    ax.set(xlabel="coupling β", ylabel=f"steps to reach {eps:g}", title=f"A cycle of {n} spins with no field")
    ax.legend()
    figure.savefig("slow_cycle.png", dpi=150)
    return np.array(sweeps), np.array(cuts)


if __name__ == "__main__":
    main()
