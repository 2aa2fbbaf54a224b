"""Finding the fewest task managers, and a parallelism for them, that take a job to a rate."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from math import inf

import numpy as np

from graphalloc.stream.flink.deployment import Deployer, Deployment, Limit
from graphalloc.stream.flink.layout import Indices, group_widths
from graphalloc_core.errors import InputError

MAX_TASK_MANAGERS = 1024
COUNTS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, MAX_TASK_MANAGERS)
# Near a ceiling, the last tenth of the rate would cost more task managers than all the rest.
_NEAR, _NEAR_UNDER_SKEW = 1.1, 1.3
_EXACT = 1 - 1e-9
_TRIMMING_STEPS = 8
# Tasks cost buffers and connections, which are not modelled. Beyond so many, and so many times what the
# threads need, a plan may take other slots, another mode or a quarter more task managers to have fewer.
_FEW_TASKS, _TIMES_THE_NEED, _MORE_MANAGERS = 256, 4, 1.25


class Search:
    """The deployments of a job, judged against one `growth` at one utilisation.

    `ceiling` is the growth that the threads allow at any parallelism, and `reach` what is aimed at. No
    task manager may hold more than `most_state` bytes.
    """

    def __init__(
        self,
        deployer: Deployer,
        groups: Indices,
        slots: int,
        growth: float,
        utilisation: float,
        most_state: float,
    ) -> None:
        self.deployer, self.scaling, self.groups, self.slots = deployer, deployer.scaling, groups, slots
        self._utilisation, self._most_state = utilisation, most_state / _EXACT
        # Flink 2.2 has the TASKS mode. Flink 1.20 fails to start with it, so the version must be known.
        self._can_balance = self.scaling.job.snapshot.version >= (2, 2)
        fixed = deployer.fixed_cores / deployer.cores
        self._most_cpu = max(0.01, (utilisation - fixed) / (1 - fixed))
        self._deploy = cache(
            lambda widths, slots, balanced: deployer.deploy(
                np.array(widths), groups, slots, balanced=balanced
            )
        )
        self._widest = self.scaling.tasks(self.scaling.most)
        self._ceilings = 1 / np.maximum(1e-12, self._widest.threads)
        self.ceiling = float(self.scaling.capacities(self._widest).min())
        self._aim(min(growth, self.ceiling), is_reachable=growth * _EXACT <= self.ceiling)

    def best(self) -> tuple[Deployment, float, Limit]:
        """The plan; and for a growth out of reach, the most that can be had and what limits it."""
        ceiling = self.ceiling, self.deployer.thread_limit(self._widest)
        if found := self._fewest():
            return found, *ceiling
        if not self._every_option():
            raise InputError(
                f"no parallelism keeps the state under {self._most_state / 2**30:.3g} GiB on each of at most "
                f"{MAX_TASK_MANAGERS:,} task managers. Allow more with --max-state-gib."
            )
        fastest = max(self._every_option(), key=lambda option: option.growth)
        if falls_short := fastest.growth < self.reach * _EXACT:
            self._aim(fastest.growth, is_reachable=False)
        options = [option for option in self._every_option() if option.growth >= self._required] or [fastest]
        found = self._fewest(min(_EXACT, max(map(self._headroom, options)) / _NEAR)) or fastest
        fastest = max(found, fastest, key=lambda option: option.growth)
        return (found, fastest.growth, self.deployer.limit(fastest)) if falls_short else (found, *ceiling)

    def curve(self, found: Deployment) -> dict[int, float]:
        """The highest rate on numbers of task managers around the plan's, where they can hold the job."""
        count = len(found.cores)
        counts = sorted({count, *(n for n in COUNTS if count / 8 <= n <= max(4, 2 * count))})
        growths = [
            max([found.growth * (n >= count), *(each.growth for each in self._options(n))]) for n in counts
        ]
        rates = np.maximum.accumulate(growths) * self.scaling.rate
        return {n: rate for n, rate in zip(counts, rates.tolist(), strict=True) if rate}

    def _aim(self, reach: float, *, is_reachable: bool) -> None:
        self.reach, self._required = reach, reach * _EXACT if is_reachable else reach / _NEAR * _EXACT
        # Under skew the last steps towards one key group a task buy little, and little that is certain.
        short = np.where([each.has_hot_key for each in self.scaling.skews], _NEAR, _NEAR_UNDER_SKEW)
        affordable = np.maximum(self._ceilings / np.where(self.scaling.hot > 0, short, 1), self._required)
        self._thread_aims = np.minimum(reach / self._utilisation, affordable)
        self._base = self.scaling.narrowest(self._thread_aims)
        self._layouts = cache(self._list_layouts)

    def _headroom(self, option: Deployment) -> float:
        """1 or more if every thread, CPU and link has the room that is aimed at."""
        threads = float((option.tasks.threads * self._thread_aims).max())
        cpu, link = option.loads.cpu.max(), max(option.loads.sent.max(), option.loads.received.max())
        return 1 / max(1e-12, threads, self.reach * max(cpu / self._most_cpu, link / self._utilisation))

    def _every_option(self) -> list[Deployment]:
        # Beyond a task manager for each slot of the widest job, nothing changes.
        last = bisect_left(COUNTS, self._slots_of(self.scaling.most))
        return [option for count in COUNTS[: last + 1] for option in self._options(count)]

    def _fewest(self, headroom: float = _EXACT) -> Deployment | None:
        """The smallest deployment with this share of the room that is aimed at."""

        def suffices(option: Deployment) -> bool:
            has_room = self._headroom(option) >= headroom and option.state.max() <= self._most_state
            return has_room and option.growth >= self._required

        def enough(count: int, most_tasks: float = inf) -> Iterator[Deployment]:
            return filter(suffices, self._options(count, most_tasks))

        cores = self.scaling.tasks(self.scaling.least).cores.sum() * self.reach / self._most_cpu
        lowest = max(1, int(np.ceil(cores * headroom / self.deployer.cores * _EXACT)))
        widest = max(lowest, self._slots_of(self.scaling.most))
        for count in [count for count in sorted({lowest, *COUNTS}) if lowest <= count <= MAX_TASK_MANAGERS]:
            if any(enough(count)):
                count = bisect_left(range(count), True, lowest, key=lambda n: any(enough(n)))
                found = min(enough(count), key=lambda each: len(each.cores))
                few = max(_FEW_TASKS, _TIMES_THE_NEED * self._kept(self.scaling.current).sum())
                if len(found.placement) > few:
                    counts = range(count, min(MAX_TASK_MANAGERS, int(count * _MORE_MANAGERS)) + 1)
                    lean = (each for n in counts[:: 1 + count // 32] for each in enough(n, few))
                    found = next(lean, min(enough(count), key=lambda each: len(each.placement)))
                return next(filter(suffices, self._trimmed(found)))
            if count >= widest:
                break
            lowest = count + 1
        return None

    def _options(self, count: int, most_tasks: float = inf) -> Iterator[Deployment]:
        """Deployments on at most `count` task managers, each made only when it is asked for."""
        options = (self._deploy(*layout) for layout in self._layouts(count) if sum(layout[0]) <= most_tasks)
        return (option for option in options if option.state.max() <= self._most_state)

    def _list_layouts(self, count: int) -> list[tuple[tuple[int, ...], int, bool]]:
        """The parallelism, slots and balancing of each option, those that ask for the least change first."""
        if count * self.slots <= self.groups.max():
            return []
        # Flink fills a task manager before it takes the next, so only fewer slots spread a job thinner.
        fewest = min(self.slots, -(-self._slots_of(self._base) // count))
        sizes = {-(-width // count) for width in self._widened(count * self.slots).tolist()}
        plain, balanced = [], []
        for slots in sorted(
            {self.slots, fewest, *(n for n in sizes if fewest < n < self.slots)}, reverse=True
        ):
            wide = self._widened(count * slots)
            for widths in (self._kept(self.scaling.current), self._kept(wide), self._base, wide):
                plain.append((widths, slots, False))
                balanced.append((widths, slots, True))
        balanced.append((self._spaced(count * fewest), fewest, True))
        return [
            (tuple(widths.tolist()), slots, is_balanced)
            for widths, slots, is_balanced in plain + balanced * self._can_balance
            if self._slots_of(widths) <= count * slots and (not is_balanced or self._take_turns(widths))
        ]

    def _trimmed(self, found: Deployment) -> Iterator[Deployment]:
        """Versions of `found` with fewer and heavier tasks, the fewest first, and then itself."""
        widths = found.tasks.widths
        if not found.balanced and not np.array_equal(widths, self.scaling.current):
            load = np.bincount(found.tasks.vertex_of, np.maximum(*self.deployer.task_loads(found.tasks)))
            for step in range(_TRIMMING_STEPS):
                wanted = np.ceil(load / (load.max() or 1) * widths.max() * 2 ** (step - 1)).astype(np.int64)
                narrower = self.scaling.allowed(np.maximum(wanted, self._kept(widths)))
                yield self.deployer.deploy(np.minimum(narrower, widths), self.groups, found.slots)
        yield found

    def _kept(self, widths: Indices) -> Indices:
        """What the threads need, and no vertex lowered below `widths`: lowering alone saves nothing."""
        return self.scaling.allowed(np.maximum(self._base, np.minimum(self.scaling.current, widths)))

    def _spaced(self, slots: int) -> Indices:
        """Only the lightest vertex widened. Balanced, the others' tasks then take slots of their own."""
        wide, tie = self._widened(slots), self.scaling.tie
        tasks = self.scaling.tasks(self._base)
        load = np.bincount(tie[tasks.vertex_of], tasks.cores, len(tie))[tie]
        # A source comes last: a task of it without a split would hold the watermarks back.
        is_source = np.bincount(tie, [vertex.rate is not None for vertex in self.scaling.job.vertices])[tie]
        lightest = np.lexsort((load, is_source > 0, -wide))[0]
        return np.where(tie == tie[lightest], wide, self._base)

    def _widened(self, slots: int) -> Indices:
        """Every vertex as wide as `slots` allow, shared among the groups by what their threads need."""
        needs, most = (group_widths(widths, self.groups) for widths in (self._base, self.scaling.most))

        def shares(step: int) -> Indices:
            return np.clip(needs * step // needs.max(), 1, most)

        step = bisect_left(range(slots * int(needs.max()) + 1), True, key=lambda n: shares(n).sum() > slots)
        return self.scaling.allowed(np.maximum(shares(step - 1)[self.groups], self.scaling.least))

    def _slots_of(self, widths: Indices) -> int:
        return int(group_widths(widths, self.groups).sum())

    def _take_turns(self, widths: Indices) -> bool:
        """Whether balancing would move any task."""
        return int(np.count_nonzero(widths < group_widths(widths, self.groups)[self.groups])) > 1
