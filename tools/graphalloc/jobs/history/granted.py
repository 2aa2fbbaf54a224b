"""What a queue is known to allow, going by what anybody's jobs have had there."""

import numpy as np

from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.jobs import Jobs
from graphalloc.jobs.history.windows import Index, gather, scope_key


def granted(history: History, jobs: Jobs, now: np.ndarray) -> dict[str, np.ndarray]:
    """The longest time limit, and the most MiB on one GPU, of the jobs that had ended by `now`."""
    past = history.jobs
    keys, ran = scope_key(past, "granted"), np.where(past.used_time > 0, past.end, np.nan)
    order, first, stop = Index(keys, ran).find(scope_key(jobs, "granted"), now)
    amounts = np.column_stack([past.asked_time, past.gpu_memory / np.fmax(past.gpus, 1)])[order[:-1]]
    groups = np.split(amounts, np.flatnonzero(np.diff(keys[order[:-1]])) + 1)
    longest, largest = np.concatenate([np.fmax.accumulate(group) for group in groups]).T
    latest = np.where(stop > first, stop - 1, -1)
    return {"longest_limit": gather(longest, latest), "gpu_size": gather(largest, latest)}
