"""How Flink fills task managers with a job's tasks, and what limits the job then."""

from dataclasses import dataclass

import numpy as np

from graphalloc.stream.fields import shown
from graphalloc.stream.flink.layout import Indices, group_widths
from graphalloc.stream.flink.profiles.job import CORE_MIPS, FLINK_TRANSFER_IPB, Pattern
from graphalloc.stream.flink.profiles.tasks import channels
from graphalloc.stream.flink.scaling import POINTWISE, Scaling, Tasks, max_parallelism
from graphalloc_core.simulator.graph import Floats
from graphalloc_core.simulator.problem import Loads


@dataclass(frozen=True)
class Limit:
    """What holds a job back.

    `kind` is "thread", "hot key", "non-parallel vertex", "splits", "max parallelism", "not measured", "cpu"
    or "network". `vertex` is the id of the vertex most to blame.
    """

    kind: str
    vertex: str
    text: str


@dataclass(frozen=True, eq=False)
class Deployment:
    """A job's tasks on task managers of `slots` slots and these `cores`, with `loads` at the profiled rate.

    `balanced` is Flink's `taskmanager.load-balance.mode: TASKS`. `observed` marks the tasks' real places.
    A CPU's load is a share of what the fixed cost leaves of it. `growth` is the highest rate, as a multiple
    of the profiled one, and `state` the bytes on each task manager.
    """

    tasks: Tasks
    groups: Indices
    slots: int
    balanced: bool
    cores: list[float]
    placement: Indices
    loads: Loads
    growth: float
    state: np.ndarray
    observed: bool = False


class Deployer:
    """Puts one job on task managers of one size, and adds up their loads."""

    def __init__(self, scaling: Scaling, cores: float, bandwidth_mbps: float) -> None:
        self.scaling, self.cores, self.bandwidth_mbps = scaling, cores, bandwidth_mbps
        job = scaling.job
        self.fixed_cores = min(job.fixed_cores, 0.9 * cores)
        self._is_skewed = (scaling.hot > 0) & [not each.has_hot_key for each in scaling.skews]
        self._task_state = np.array([vertex.details.state_bytes for vertex in job.vertices])
        # The adaptive scheduler, which Flink 2 needs for any plan, pays no heed to a task's inputs.
        scheduler = job.snapshot.scheduler
        is_adaptive = scheduler == "Adaptive" or (bool(scheduler) and job.snapshot.version >= (2,))
        self._follows_inputs = not is_adaptive and any(edge.pattern is Pattern.RESCALE for edge in job.edges)
        self._link_bytes = bandwidth_mbps * 1e6 / 8
        ends = np.r_[scaling.graph.senders, scaling.graph.receivers]
        self._vertex_bytes = np.bincount(ends, np.tile(scaling.bytes, 2), len(job.vertices))

    def deploy(self, widths: Indices, groups: Indices, slots: int, *, balanced: bool = False) -> Deployment:
        """Fill as few task managers as hold the slots, as Flink does."""
        tasks = self.scaling.tasks(widths)
        slot = self._slot_of_each_task(tasks, groups, balanced)
        # Flink heeds no load when it chooses which slots share a task manager, so the heaviest may. But
        # which tasks a sample of the key groups makes heavy is chance, and says nothing of their slots.
        is_sampled = (self._is_skewed & (widths != self.scaling.current))[tasks.vertex_of]
        scale = np.where(is_sampled, 1 / np.maximum(1e-12, tasks.share * widths[tasks.vertex_of]), 1)
        cpu, network = (np.bincount(slot, load * scale) for load in self.task_loads(tasks))
        rank = np.argsort(np.argsort(-np.maximum(cpu, network).round(12), kind="stable"))
        placement = (rank // slots)[slot]
        cores = [self.cores] * (placement.max() + 1)
        return Deployment(
            tasks, groups, slots, balanced, cores, placement, *self._measure(tasks, cores, placement)
        )

    def as_profiled(self, modelled: Deployment) -> Deployment:
        """The job where it ran, if the profile says; or else where it is `modelled` to."""
        job, tasks = self.scaling.job, modelled.tasks
        managers = {each.id: each for each in job.snapshot.taskmanagers}
        hosts = [task.taskmanager_id for vertex in job.vertices for task in vertex.details.subtasks]
        if len(hosts) != len(tasks.share) or not managers:
            return modelled
        # A finished task's manager may be gone, and it adds no load anywhere.
        hosts = [host if host in managers else next(iter(managers)) for host in hosts]
        used, placement = np.unique(hosts, return_inverse=True)
        slots, cores = managers[used[0]].slots, [managers[name].usable_cores for name in used]
        balanced, measures = job.snapshot.load_balance_mode == "TASKS", self._measure(tasks, cores, placement)
        return Deployment(tasks, modelled.groups, slots, balanced, cores, placement, *measures, observed=True)

    def cpu_load(self, deployment: Deployment, growth: float) -> float:
        """The busiest task manager's CPU load at this growth, its fixed cost included."""
        fixed = self.fixed_cores / np.array(deployment.cores)
        return float((fixed + (1 - fixed) * deployment.loads.cpu * growth).max())

    def _measure(
        self, tasks: Tasks, cores: list[float], placement: Indices
    ) -> tuple[Loads, float, np.ndarray]:
        """A deployment's loads, growth and state.

        The loads are the simulator's, summed by task manager, which spares a stream for each pair of tasks.
        """
        n, graph = len(cores), self.scaling.graph

        def by_manager(weights: Floats) -> np.ndarray:
            return np.bincount(tasks.vertex_of * n + placement, weights, graph.n_operators * n).reshape(-1, n)

        senders, receivers, volumes = tasks.pointwise
        crossing = volumes * (placement[senders] != placement[receivers])
        sent, received = (np.bincount(placement[end], crossing, n) * 1.0 for end in (senders, receivers))
        share = by_manager(tasks.share)
        taken = (tasks.takes, np.ones(len(placement)), 1.0 * (tasks.subtask_of == 0))
        for edges, weights in zip(self.scaling.exchanges, taken, strict=True):
            if len(edges):
                leaving = share[graph.senders[edges]] * self.scaling.bytes[edges, None]
                arriving = by_manager(weights)[graph.receivers[edges]]
                sent += (leaving * (arriving.sum(axis=1, keepdims=True) - arriving)).sum(axis=0)
                received += (arriving * (leaving.sum(axis=1, keepdims=True) - leaving)).sum(axis=0)
        transfers = (sent + received) * FLINK_TRANSFER_IPB / (CORE_MIPS * 1e6)
        cpu = (np.bincount(placement, tasks.cores, n) + transfers) / (np.array(cores) - self.fixed_cores)
        loads = Loads(
            cpu, sent / self._link_bytes, received / self._link_bytes, thread=float(tasks.threads.max())
        )
        growth = min(1 / max(1e-12, loads.worst), float(self.scaling.capacities(tasks).min()))
        return loads, growth, np.bincount(placement, (self._task_state / tasks.widths)[tasks.vertex_of], n)

    def limit(self, deployment: Deployment) -> Limit:
        """The busiest thread, CPU or link."""
        loads, tasks = deployment.loads, deployment.tasks
        if self.scaling.capacities(tasks).min() * loads.worst_device <= 1 + 1e-9:
            return self.thread_limit(tasks)
        network = np.maximum(loads.sent, loads.received)
        is_cpu = bool(loads.cpu.max() >= network.max())
        here = deployment.placement == np.argmax(loads.cpu if is_cpu else network)
        vertex = int(np.bincount(tasks.vertex_of, self.task_loads(tasks)[not is_cpu] * here).argmax())
        what = "the CPU of a task manager" if is_cpu else "the network link of a task manager"
        text = f"{what}, used most by {shown(self.scaling.labels[vertex])}"
        return Limit("cpu" if is_cpu else "network", self.scaling.job.vertices[vertex].id, text)

    def thread_limit(self, tasks: Tasks) -> Limit:
        """The busiest thread, and why its vertex cannot spread further, if it cannot."""
        scaling, v = self.scaling, int(self.scaling.capacities(tasks).argmin())
        vertex, name, width = scaling.job.vertices[v], shown(scaling.labels[v]), int(tasks.widths[v])
        if tasks.proven[v] * tasks.threads[v] < 1:
            kind, text = "not measured", f"{name}, which is not known to carry more a task than it did"
        elif width > 1 and scaling.hot[v] > tasks.share[tasks.vertex_of == v].max() / 2:
            what = "key" if vertex.rate is None else "split"
            kind, text = "hot key", f"a hot {what} in {name}, with about {scaling.hot[v]:.0%} of its records"
        elif width < scaling.most[v]:
            kind, text = "thread", f"the {'thread' if width == 1 else 'threads'} of {name}"
        elif vertex.stated_parallelism:
            kind, text = "thread", f"{name}, at the parallelism that the costs file gives"
        elif width < scaling.own_most[v]:
            kind, text = "max parallelism", f"{name}, which a forward edge holds at parallelism {width}"
        elif vertex.splits and width >= vertex.splits:
            kind, text = "splits", f"{name}, which has splits for only {vertex.splits} of its tasks"
        elif 1 < width == max_parallelism(vertex):
            kind, text = "max parallelism", f"{name}, at its maxParallelism of {width}"
        else:
            kind, text = "non-parallel vertex", f"{name}, a non-parallel vertex: one thread takes all records"
        return Limit(kind, vertex.id, text)

    def task_loads(self, tasks: Tasks) -> tuple[Floats, Floats]:
        """Each task's share of a task manager's CPU, and of its link if all its streams crossed it."""
        return tasks.cores / self.cores, self._vertex_bytes[tasks.vertex_of] * tasks.share / self._link_bytes

    def _slot_of_each_task(self, tasks: Tasks, groups: Indices, balanced: bool) -> Indices:
        """Slot i of a group holds task i of each vertex. Balanced, the narrower vertices take turns."""
        slots = group_widths(tasks.widths, groups)
        start, turn = np.zeros(len(groups), dtype=np.int64), np.zeros(len(slots), dtype=np.int64)
        for v in self.scaling.flink_order if balanced else ():
            if tasks.widths[v] < slots[groups[v]]:
                start[v] = turn[groups[v]]
                turn[groups[v]] += tasks.widths[v]
        group = groups[tasks.vertex_of]
        inner = (
            self._beside_inputs(tasks, groups) if self._follows_inputs and not balanced else tasks.subtask_of
        )
        return (np.cumsum(slots) - slots)[group] + (start[tasks.vertex_of] + inner) % slots[group]

    def _beside_inputs(self, tasks: Tasks, groups: Indices) -> Indices:
        """As in the default scheduler, a task takes the slot of one that feeds it, or the first free."""
        widths, inputs, slots = tasks.widths, self.scaling.job.inputs(), {}
        for v in self.scaling.flink_order:
            slots[v] = np.full(widths[v], -1)
            for edge in [e for e in inputs[v] if e.sender in slots and groups[e.sender] == groups[v]][:1]:
                senders = receivers = np.arange(min(widths[edge.sender], widths[v]))
                if edge.pattern in POINTWISE:
                    senders, receivers, _ = channels(Pattern.RESCALE, widths[edge.sender], widths[v])
                sent, taken = (np.unique(end, return_index=True)[1] for end in (senders, receivers))
                firsts = np.intersect1d(sent, taken)
                slots[v][receivers[firsts]] = slots[edge.sender][senders[firsts]]
            homeless = slots[v] < 0
            slots[v][homeless] = np.setdiff1d(np.arange(widths[v]), slots[v])[: homeless.sum()]
        return np.concatenate([slots[v] for v in range(len(widths))])
