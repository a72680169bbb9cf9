"""On a cold binary tree with no field, the root's messages stay large until the leaves are heard from."""

import convexising as ci


def main(depth=10, beta=2.0):
    tree = ci.generators.tree(depth, beta)
    out_of_root = tree.directed_edges[:, 0] == 0
    messages = []
    for sweeps in range(depth + 3):
        run = ci.solve(tree, ci.Bethe(), ci.MessagePassing(sweeps=sweeps))
        messages.append(run.messages[out_of_root].max())
        print(f"sweep {sweeps:2}: the root sends {messages[-1]:.4f}")
    return messages


if __name__ == "__main__":
    main()
