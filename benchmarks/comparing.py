"""`convexising compare` on the UAI 2014 models, which are not part of the project: set CONVEXISING_DATA."""

import json
import os
from functools import partial
from pathlib import Path

from benchmarks.harness import Figure, command, timed


def measure(seed):
    data = Path(os.environ.get("CONVEXISING_DATA", Path(__file__).parents[2] / "shared" / "data"))
    for path in sorted(data.glob("uai2014/*.uai")):
        seconds, printed = timed(partial(command, "compare", path, "--json"))
        rows = json.loads(printed)
        solved = [row["relaxation"] for row in rows if row["status"] == "ok"]
        remark = f"target 60 s; {len(solved)} of {len(rows)} rows solved; Bethe: {'bethe' in solved}"
        yield Figure(f"convexising compare {path.name}", seconds, remark)
