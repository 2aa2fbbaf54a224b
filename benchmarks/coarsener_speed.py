"""The shipped coarsener's time, memory and throughput, beside the last release and the search at equal time.

The graphs are generated. Each row is a fresh process on one core, with its code warm; time is the median CPU
time for a graph, and memory the process's peak. The search is given the median time of the row above it.
The release is `git archive 0334c3f lib`, so this needs a clone with its history. Its single attempt packs.
An argument below 1 scales the graphs down, for a trial that is not published.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

from graphalloc.experiments import publish_benchmark

ROOT, RELEASE = Path(__file__).parents[1], "0334c3f"
# Operators, devices and graphs.
SIZES = [(500, 10, 30), (100_000, 20, 1)]

PLACE = """
import json, resource, sys, time
from dataclasses import replace
import numpy as np
from graphalloc import stream
from graphalloc.stream import learning, workloads

placer, (operators, devices, count) = eval(sys.argv[1]), json.loads(sys.argv[2])
setting = workloads.SETTINGS["large" if devices == 10 else "xlarge"]
# A larger graph needs more traffic in all, or any method sustains its full rate.
traffic = max(1, operators / setting.operators[1]) ** 0.75
setting = replace(setting, operators=(operators, operators))
cases = workloads.instances(setting, "test", count, traffic=traffic)
placer(stream.Problem.of(*workloads.instances("medium-10-heavy", "test", 1)[0]), 0)
seconds, throughputs = [], []
for problem in (stream.Problem.of(*case) for case in cases):
    started = time.process_time()
    placement = placer(problem, 0)
    seconds.append(time.process_time() - started)
    throughputs.append(problem.score(placement)[0])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps({"ms": 1000 * np.median(seconds), "peak MiB": peak, "throughput": np.mean(throughputs)}))
"""


def measure(placer: str, size: tuple[int, ...], libraries: list[Path]) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, libraries))}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", PLACE, placer, json.dumps(size)]
    return json.loads(subprocess.check_output(command, env=environment))


def main(scratch: Path, scale: float) -> pd.DataFrame:
    archive = subprocess.check_output(["git", "archive", RELEASE, "lib"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as released:
        released.extractall(scratch)
    this, release, rows = [ROOT / "lib", ROOT / "tools"], [scratch / "lib"], []
    for operators, devices, count in SIZES:
        size = max(50, round(scale * operators)), devices, max(1, round(scale * count))
        for method, placer, code in [
            ("one pass, then METIS", "learning.Coarsener(calls=1)", this),
            ("one pass, then packing", "learning.Coarsener(calls=1, partitioner=learning.pack)", this),
            ("search, equal time", "stream.Method('search', time_limit={seconds})", this),
            ("the release's first attempt", "learning.Coarsener(calls=1)", release),
            ("one pass, then METIS, refined", "learning.Coarsener(calls=1, refine=True)", this),
            ("coarsen+metis", "learning.Coarsener()", this),
            ("search, equal time", "stream.Method('search', time_limit={seconds})", this),
            ("the release's coarsen+metis", "learning.Coarsener()", release),
        ]:
            found = measure(placer.format(seconds=rows[-1]["ms"] / 1000 if rows else None), size, code)
            rows.append({"operators": size[0], "graphs": size[2], "method": method, **found})
    return pd.DataFrame(rows).round({"ms": 1, "peak MiB": 0, "throughput": 4})


if __name__ == "__main__":
    scale = float(sys.argv[1]) if sys.argv[1:] else 1.0
    with tempfile.TemporaryDirectory() as folder:
        table = main(Path(folder), scale)
    if scale == 1:
        publish_benchmark("coarsener_speed", table)
    else:
        print(table.to_string(index=False))
