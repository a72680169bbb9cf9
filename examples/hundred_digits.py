"""The Bethe optimum of a critical torus to 100 digits, and a file with which anyone can check it."""

import numpy as np

import convexising as ci


def main(side=20, digits=100):
    model = ci.generators.lattice((side, side), np.arctanh(1 / 3), 1e-6, periodic=True)
    ci.certify(model, ci.Bethe(), digits=digits).save("torus.json")

    optimum = ci.Certificate.load("torus.json").check(model).optimum
    print(f"at least {optimum.lower}\nat most  {optimum.upper}")
    return model, optimum


if __name__ == "__main__":
    main()
