"""python -m benchmarks [TOPIC…] [--seed N]"""

import argparse
from importlib import import_module

parser = argparse.ArgumentParser()
parser.add_argument("topics", nargs="*")
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()
for topic in arguments.topics:
    for figure in import_module(f"benchmarks.{topic}").measure(arguments.seed):
        print(f"| {figure.work} | {figure.seconds:.3g} s | {figure.remark} |", flush=True)
