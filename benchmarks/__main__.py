"""Time every feature, and print Markdown tables: python -m benchmarks [TOPIC…] [--seed N]"""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path


def topics():
    modules = {
        each.name: import_module(f"benchmarks.{each.name}")
        for each in pkgutil.iter_modules([Path(__file__).parent])
    }
    return [name for name, module in modules.items() if hasattr(module, "measure")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help="modules of benchmarks/; by default all")
    parser.add_argument("--seed", type=int, default=1, help="another seed gives other models of each family")
    arguments = parser.parse_args()
    for topic in arguments.topics or topics():
        print(f"\n## {topic}\n\n| Work | Time | Peak memory | Remark |\n|---|--:|--:|---|")
        for figure in import_module(f"benchmarks.{topic}").measure(arguments.seed):
            peak = f"{figure.peak_bytes / 1e6:.0f} MB" if figure.peak_bytes else ""
            print(f"| {figure.work} | {duration(figure.seconds)} | {peak} | {figure.remark} |", flush=True)


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


if __name__ == "__main__":
    main()
