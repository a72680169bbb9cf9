"""`convexising compare` on the UAI 2014 models, which are not part of the project: set CONVEXISING_DATA."""

import json
from functools import partial

from benchmarks.families import DATA
from benchmarks.harness import Figure, command, timed


def measure(seed):
    for path in sorted(DATA.glob("uai2014/*.uai")):
        seconds, printed = timed(partial(command, "compare", path, "--json"))
        rows = json.loads(printed)
        solved = [row["relaxation"] for row in rows if row["status"] == "ok"]
        remark = f"target 60 s; {len(solved)} of {len(rows)} rows solved; Bethe: {'bethe' in solved}"
        yield Figure(f"convexising compare {path.name}", seconds, remark)
