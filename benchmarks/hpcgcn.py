"""Time and memory of training the HPCGCN paper's status network, beside the last release's code.

python benchmarks/hpcgcn.py [SCALE]

The baseline is `git archive 0334c3f lib`, whose sampler and layers were hand-written, so this needs a clone
with its history. Each row is a fresh process on one thread, timed in CPU seconds from the cleaned table to
the predictions. The paper's size is 56,727 jobs of LANL CM-5 (generated ones where that is absent) and 400
epochs; the two codes are set side by side over 24. An epoch here has four times the release's steps, so 8
epochs are shown too, which take less time than its 24. Peak memory does not grow with the epochs, so the
million generated jobs get one. A SCALE such as 0.01 shrinks the jobs and epochs, and only prints the table.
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

from graphalloc import experiments, jobs
from graphalloc.jobs import hpcgcn, site

ROOT = Path(__file__).resolve().parents[1]
RELEASE, PAPER_JOBS, MILLION = "0334c3f", 56_727, 1_000_000
TRAIN = """
import json, resource, sys, time
import pandas as pd
from graphalloc.jobs.hpcgcn import run_clustergcn as train
from sklearn.metrics import roc_auc_score
jobs = pd.read_parquet(sys.argv[1])
train(jobs.iloc[:200], "status", epochs=1)  # loads torch and DGL
start = time.process_time()
test = train(jobs, "status", epochs=int(sys.argv[2])).test
print(json.dumps({
    "cpu_seconds": round(time.process_time() - start, 1),
    "peak_gib": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
    "auc": round(roc_auc_score(test["actual"], test["predicted"]), 3),
}))
"""


def generated(count: int) -> pd.DataFrame:
    """Copies of one generated site's jobs, each copy with users of its own."""
    base = hpcgcn.clean(site.generated_log(jobs=min(count, 25_000), seed=0))["status"]
    copies = (base.assign(user=base["user"] + f" {copy}") for copy in range(-(-count // len(base))))
    return pd.concat(copies, ignore_index=True).iloc[:count]


def measure(libraries: list[Path], table: Path, epochs: int) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, libraries)), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", TRAIN, str(table), str(epochs)]
    return json.loads(subprocess.check_output(command, env=environment))


def main(scratch: Path, scale: float) -> pd.DataFrame:
    archive = subprocess.check_output(["git", "archive", RELEASE, "lib"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as released:
        released.extractall(scratch)
    codes = {"this": [ROOT / "lib", ROOT / "tools"], RELEASE: [scratch / "lib"]}
    size = round(scale * PAPER_JOBS)
    if folder := experiments.dataset("jobs/lanl-cm5"):
        log, sample = "LANL CM-5", hpcgcn.clean(jobs.read_trace(folder), sample=size)["status"]
    else:
        log, sample = "generated", generated(size)
    rows = []
    for name, table, runs in [
        (log, sample, [("this", 400), ("this", 24), ("this", 8), (RELEASE, 24)]),
        ("generated", generated(round(scale * MILLION)), [("this", 1), (RELEASE, 1)]),
    ]:
        table.to_parquet(scratch / "jobs.parquet")
        for code, full in runs:
            epochs = max(round(scale * full), 1)
            found = measure(codes[code], scratch / "jobs.parquet", epochs)
            rows.append({"log": name, "jobs": len(table), "code": code, "epochs": epochs, **found})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:]:
            print(main(Path(folder), float(sys.argv[1])))
        else:
            experiments.publish_benchmark("hpcgcn_training", main(Path(folder), 1))
