"""Test a sampler against a proved interval: annealed importance sampling, hurried and patient."""

import numpy as np
from scipy.special import expit, logsumexp

import convexising as ci


def annealed_log_z(model, temperatures, chains=64, seed=0):
    """Annealed importance sampling by Gibbs sweeps, on a square grid."""
    rng = np.random.default_rng(seed)
    side = round(model.n**0.5)
    colours = np.indices((side, side)).sum(axis=0).ravel() % 2
    spins, log_weights = rng.choice([-1.0, 1.0], (chains, model.n)), np.full(chains, model.n * np.log(2))
    for beta in np.arange(1, temperatures + 1) / temperatures:
        log_weights += model.log_weight(spins) / temperatures
        for colour in (0, 1):
            up = rng.random(spins.shape) < expit(2 * beta * (spins @ model.J + model.h))
            spins = np.where(colours == colour, 2.0 * up - 1, spins)
    return logsumexp(log_weights) - np.log(chains)


def main(side=30, width=0.02, schedules=(10, 100, 1000, 5000)):
    model = ci.generators.lattice(
        (side, side), ci.generators.uniform(-1, 1), ci.generators.uniform(-0.1, 0.1)
    )
    log_z = ci.certify(model, width=width, seconds=60).bounds.log_z
    print(f"proved: log Z is in {log_z}")
    misses = []
    for temperatures in schedules:
        estimate = annealed_log_z(model, temperatures)
        misses.append(max(float(log_z.lower) - estimate, estimate - float(log_z.upper), 0))
        print(f"{temperatures:5} temperatures: {estimate:.3f}, which is wrong by at least {misses[-1]:.3f}")
    return log_z, misses


if __name__ == "__main__":
    main()
