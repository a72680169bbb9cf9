"""On a d-regular graph at (d − 1) tanh β = 1, messages fall as t^(−1/2) and the value's error as t^(−2)."""

import matplotlib.pyplot as plt
import numpy as np

import convexising as ci


def main(n=1000, degree=4, longest=4096):
    beta = np.arctanh(1 / (degree - 1))
    model = ci.generators.regular(n, degree, beta)
    optimum = n * np.log(2) + model.m * np.log(np.cosh(beta))  # all messages 0
    sweeps = 2 ** np.arange(int(np.log2(longest)) + 1)
    runs = [ci.solve(model, ci.Bethe(), ci.MessagePassing(sweeps=count)) for count in sweeps]
    curves = {
        "largest message": [run.messages.max() for run in runs],
        "error in the value": [optimum - run.value for run in runs],
    }
    powers = {name: np.log2(curve[-1] / curve[-2]) for name, curve in curves.items()}
    print({name: f"t^{power:.3f}" for name, power in powers.items()})

    figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
    for (name, curve), style in zip(curves.items(), ("o-", "s--"), strict=True):
        ax.loglog(sweeps, curve, style, label=f"{name}: final slope {powers[name]:.2f}")
    ax.loglog(sweeps, [run.error_bound for run in runs], ":", label="a-priori bound on the error")
    ax.set(xlabel="sweeps t", ylabel="size", title=f"Belief propagation on a critical {degree}-regular graph")
    ax.legend()
    figure.savefig("critical_rates.png", dpi=150)
    return powers


if __name__ == "__main__":
    main()
