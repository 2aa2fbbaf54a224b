"""How far a job's true highest rate may lie from the predicted one, and what to measure to narrow that."""

from dataclasses import dataclass

import numpy as np

from graphalloc.stream.fields import shown
from graphalloc.stream.flink.deployment import Deployer, Deployment
from graphalloc.stream.flink.scaling import Scaling, Tasks

# The factors by which a record's cost may differ at another rate and parallelism: on its thread, and on a
# shared CPU or link. The notebook stream/31 tests them.
_THREAD_ERROR, _DEVICE_ERROR = 1.15, 1.35
_LOAD_TEST = "profile the job at a rate nearer to the target"


@dataclass(frozen=True)
class Range:
    """Records a second, and what to measure to move each end inwards."""

    low: float
    high: float
    to_raise_low: str
    to_lower_high: str


def rate_range(
    deployer: Deployer, deployment: Deployment, *, is_running: bool, knows_cores: bool = False
) -> Range:
    """The range of a deployment's highest rate. One that `is_running` has carried the profiled rate."""
    scaling, loads = deployer.scaling, deployment.loads
    lows, high, step = _by_threads(scaling, deployment.tasks)
    cpu, link = 1 / max(1e-12, loads.cpu.max()), 1 / max(1e-12, loads.sent.max(), loads.received.max())
    lows[_LOAD_TEST] = min(lows.get(_LOAD_TEST, np.inf), min(cpu, link) / _DEVICE_ERROR)
    manager = scaling.job.snapshot.usual_manager
    if manager and not (knows_cores or manager.requested_cores) and manager.cores > 2 * manager.slots:
        text = f"give a task manager's own cores: the {manager.cores:g} that Flink reports may be the host's"
        lows[text] = cpu * manager.slots / manager.cores
    high = min(high, _DEVICE_ERROR * min(link, cpu * _cpu_overstatement(scaling)))
    doubt = min(lows, key=lows.__getitem__)
    low = min(deployment.growth, max(lows[doubt], is_running))
    return Range(float(low * scaling.rate), float(max(high, deployment.growth) * scaling.rate), doubt, step)


def ceiling_range(deployer: Deployer, by_devices: float | None) -> Range:
    """The range of the most that any parallelism gives, which is `by_devices` if a CPU or link sets it."""
    scaling = deployer.scaling
    lows, high, step = _by_threads(scaling, scaling.tasks(scaling.most))
    low, high = min(lows.values()) * scaling.rate, high * scaling.rate
    if by_devices is not None:
        low = min(low, by_devices / _DEVICE_ERROR)
        high, step = min(high, by_devices * _DEVICE_ERROR * _cpu_overstatement(scaling)), _LOAD_TEST
    return Range(low, high, "", step)


def _by_threads(scaling: Scaling, tasks: Tasks) -> tuple[dict[str, float], float, str]:
    """The lowest growth under each doubt, by what would settle it; the highest; and what would lower that."""
    vertices, margin = scaling.job.vertices, np.log(_THREAD_ERROR)
    typical = 1 / np.maximum(1e-12, tasks.threads)
    light, heavy = np.abs(np.log(tasks.busiest)).T
    # The two errors are independent, so their logarithms add as squares.
    slow, fast = typical / np.exp(np.hypot(heavy, margin)), typical * np.exp(np.hypot(light, margin))
    fast[[vertex.is_assumed for vertex in vertices]] = 1e12
    # Further tasks of a source may find no split to read.
    lacks_splits = np.array([v.rate is not None and not (v.splits or v.stated_parallelism) for v in vertices])
    as_now = np.where(lacks_splits & (tasks.widths > scaling.current), 1, np.inf)
    as_now /= np.maximum(1e-12, scaling.tasks(scaling.current).threads)

    def step(v: int, is_skewed: bool) -> str:
        name = shown(scaling.labels[v])
        if scaling.is_unmeasured[v] and tasks.proven[v] <= slow[v]:
            return f"give the cost of {name} as `busy_us_per_record` in a costs file"
        if is_skewed and vertices[v].task_records is None:
            return f"save the job with `graphalloc flink profile`, which counts each task of {name}"
        if is_skewed:
            return (
                f"run {name} as more tasks and profile again, since more tasks show more of how its keys fall"
            )
        return _LOAD_TEST

    lows = np.minimum(slow, tasks.proven)
    worst, short, limit = int(lows.argmin()), int(as_now.argmin()), int(scaling.capacities(tasks).argmin())
    splits = f"give the `splits` of {shown(scaling.labels[short])}, such as its partitions, in a costs file"
    doubts = {step(worst, heavy[worst] > margin): float(lows[worst]), splits: float(as_now[short])}
    return doubts, float(fast.min()), step(limit, light[limit] > margin)


def _cpu_overstatement(scaling: Scaling) -> float:
    """How far the CPU cost may be too high: beyond busy time it may be fixed, and busy time may be waits."""
    job, rates = scaling.job, scaling.job.vertex_graph().operator_rates
    cpu, busy = rates @ [(vertex.cpu_seconds or 0, vertex.thread_seconds) for vertex in job.vertices]
    if job.has_cpu_time or "measured" not in job.origins:
        return max(1.0, float(cpu / (busy or 1e-12)))
    return np.inf
