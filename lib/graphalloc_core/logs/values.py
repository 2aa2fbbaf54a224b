"""Slurm's spellings of durations, sizes, counts and states, parsed a column at a time.

Each parser takes an Arrow array of trimmed text and returns floats: NaN where Slurm says that it
has no value, and UNREADABLE where the text is not a value of that kind.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphalloc_core.logs.columns import STATES
from graphalloc_core.logs.gres import gres_gpus

UNREADABLE = -np.inf
KIB, MIB = 2.0**10, 2.0**20

_NO_VALUE = pa.array(
    ["", "unknown", "none", "unlimited", "infinite", "partition_limit", "invalid", "n/a", "(null)", "null"]
    + ["na", "nan", "nat"]
)
_DECIMAL = r"\d+(?:\.\d*)?(?:[eE][+-]?\d{1,3})?"
_CLOCK = r"^(?:(?:\d+(?:-| days?,? ))?\d+:)?\d+:\d+(?:\.\d+)?$"
_SECONDS_A_PLACE = np.array([1, 60, 3600, 86400])
_ZERO_CLOCK = np.frombuffer(b"00:00:00", np.uint8)
_LARGEST_DIGITS = np.frombuffer(b"99:99:99", np.uint8) - _ZERO_CLOCK
_SECONDS_A_DIGIT = np.array([36000, 3600, 0, 600, 60, 0, 10, 1], np.int32)
_SCALED = rf"^{_DECIMAL} ?[KMGTPkmgtp]?(?:i?[Bb])?$"
_UNITS = pa.array(["", "B", "I", "K", "M", "G", "T", "P"])
# Slurm subtracts unsigned times, so a clock step prints as half a trillion years.
LONGEST_S = 100 * 365 * 86400.0
_LARGEST_MIB = 2.0**40
_GPU_PLUGIN_ID = 7696487  # What AllocGRES may print in place of "gpu".
_SHORT_STATES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "DL": "DEADLINE", "F": "FAILED",
    "NF": "NODE_FAIL", "OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING",
    "RQ": "REQUEUED", "RS": "RESIZING", "RV": "REVOKED", "S": "SUSPENDED", "TO": "TIMEOUT",
    "CANCELED": "CANCELLED",
}  # fmt: skip


def flags(array: pa.Array) -> np.ndarray:
    """Arrow booleans as NumPy's, with null as false."""
    return (array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False)


def is_no_value(text: pa.Array) -> np.ndarray:
    """Where the text is blank or one of Slurm's words for no value."""
    return flags(pc.is_in(pc.ascii_lower(text), value_set=_NO_VALUE))


def duration(text: pa.Array, unit_s: float | None = None, longest_s: float = LONGEST_S) -> np.ndarray:
    """Seconds from `[[D-]HH:]MM:SS[.fff]`, or from a bare number where its unit is given."""
    # Nearly all are HH:MM:SS, whose digits stand in known places and need no regular expression.
    simple = pc.binary_length(text).to_numpy() == 8
    characters = np.frombuffer(text.filter(simple).buffers()[2], np.uint8, 8 * simple.sum())
    digits = characters.reshape(-1, 8) - _ZERO_CLOCK
    seconds = np.empty(len(text))
    seconds[simple] = digits @ _SECONDS_A_DIGIT
    simple[simple] = (digits > _LARGEST_DIGITS).view(np.uint64).ravel() == 0
    if not simple.all():
        seconds[~simple] = _duration_in_any_form(text.filter(~simple), unit_s)
    return np.where(seconds > longest_s, UNREADABLE, seconds)


def _duration_in_any_form(text: pa.Array, unit_s: float | None) -> np.ndarray:
    is_clock = flags(pc.match_substring_regex(text, _CLOCK))
    clocks = text.filter(is_clock)
    if flags(pc.match_substring(clocks, "d")).any():
        clocks = pc.replace_substring_regex(clocks, " days?,? ", "-")  # As pandas writes durations.
    parts = pc.split_pattern(pc.replace_substring(clocks, "-", ":"), ":")
    owner = pc.list_parent_indices(parts).to_numpy()
    place = parts.offsets.to_numpy()[1:][owner] - 1 - np.arange(len(owner))
    amounts = parts.flatten().cast(pa.float64()).to_numpy() * _SECONDS_A_PLACE[place]
    seconds = np.zeros(len(text))
    seconds[is_clock] = np.round(np.bincount(owner, amounts), 6)
    seconds = _settle(text, seconds, is_clock)
    return seconds if unit_s is None else np.where(seconds == UNREADABLE, number(text) * unit_s, seconds)


def cpu_time(text: pa.Array) -> np.ndarray:
    """A duration summed over CPUs, which for a large job is centuries."""
    return duration(text, longest_s=1e14)


def raw(text: pa.Array, most: float = np.finfo(float).max) -> np.ndarray:
    """A field that sacct prints as an integer. In `2.880`, a spreadsheet has marked thousands."""
    if flags(pc.ascii_is_decimal(text)).all():
        values = text.cast(pa.float64()).to_numpy()
    else:
        values = np.where(flags(pc.match_substring_regex(text, r"\.\d{3}$")), UNREADABLE, number(text))
    return np.where(values > most, UNREADABLE, values)


def number(text: pa.Array) -> np.ndarray:
    """A plain number, zero or more."""
    plain = pc.match_substring_regex(text, f"^{_DECIMAL}$")
    values = pc.cast(pc.if_else(plain, text, "0"), pa.float64()).to_numpy()
    return _settle(text, values, flags(plain) & np.isfinite(values))


def count(text: pa.Array) -> np.ndarray:
    """A count, which Slurm may shorten (`2K`) or, for a waiting job's nodes, give as a range."""
    counts = _scaled(text, 1.0)
    if (counts == UNREADABLE).any():
        return _scaled(pc.replace_substring_regex(text, r"^(\d+K?)-\d+K?$", r"\1"), 1.0)
    return counts


def size_mib(text: pa.Array, unit_bytes: float = 1.0) -> np.ndarray:
    """MiB from a size with a binary suffix. Zero and overflowed values are not measurements."""
    mib = _scaled(text, unit_bytes) / MIB
    return np.where((mib == 0) | (mib >= _LARGEST_MIB), np.nan, mib)


def requested_mib(text: pa.Array) -> np.ndarray:
    """The amount in ReqMem, whether it is for the job, each CPU or each node."""
    mib = size_mib(pc.replace_substring_regex(text, r"(\d|[KMGTP])[cn?]$", r"\1"), MIB)
    return np.where(flags(pc.ends_with(text, "?")), np.nan, mib)


def resource(text: pa.Array, name: str, unit_bytes: float = MIB) -> np.ndarray:
    """One resource's amount in a TRES list such as `cpu=4,mem=600M`; memory in MiB."""
    if name == "gres/gpu":
        return gpus(text)
    amount = _listed(text, name)
    return size_mib(amount, unit_bytes) if name.endswith("mem") else count(amount)


def resource_cpu_time(text: pa.Array) -> np.ndarray:
    """The CPU time in a list of what a step used."""
    return cpu_time(_listed(text, "cpu"))


def piece(text: pa.Array, separator: str, side: int) -> pa.Array:
    """What precedes (0) the first separator, or follows it (1) where every text has one."""
    halves = pc.split_pattern(text, separator, max_splits=1)
    return halves.values.take(halves.offsets.to_numpy()[:-1] + side)  # Faster than `list_element`.


def _listed(text: pa.Array, name: str) -> pa.Array:
    # Splitting is several times as fast as a regular expression with a group.
    padded = pc.binary_join_element_wise(",", text, f",{name}=", "")
    amount = piece(piece(padded, f",{name}=", 1), ",", 0)
    return pc.if_else(pc.ends_with(amount, "+"), "", amount)


def gpus(text: pa.Array) -> np.ndarray:
    """GPUs in a TRES list or an old GRES list: the plain count, else the sum over types.

    A whole list that names none has none. One that is blank or cut says nothing.
    """
    whole = flags(pc.match_substring_regex(text, r"[=:].*[^+]$"))
    counts = np.where(whole, 0.0, np.nan)
    for row in np.flatnonzero(flags(pc.match_substring_regex(text, f"gpu|{_GPU_PLUGIN_ID}"))).tolist():
        kinds = _gpu_kinds(text[row].as_py())
        counts[row] = kinds.get("", sum(kinds.values()) if whole[row] else np.nan)
    return counts


def gpu_types(text: str) -> str:
    """The types in such a list, in order and with commas."""
    return ",".join(sorted(kind for kind in _gpu_kinds(text) if kind))


@lru_cache(2**14)
def _gpu_kinds(text: str) -> dict[str, int]:
    plain = re.sub(r"\([^)]*\)|PER_[A-Z]+:|(?:^|,)[^,]*\+$", "", text)
    return gres_gpus(plain.replace(f"{_GPU_PLUGIN_ID}:", "gpu:"))


def state(text: str) -> str:
    """The state word in full, without the canceller's id. An unknown one is kept as it is."""
    word = re.sub(r" BY\b.*| B?\+$", "", text.upper(), flags=re.DOTALL)
    if word.endswith("+"):
        fitting = [known for known in STATES if known.startswith(word[:-1])]
        return fitting[0] if len(fitting) == 1 else word
    spelled = word.replace(" ", "_")
    return spelled if spelled in STATES else _SHORT_STATES.get(word, word)


def _scaled(text: pa.Array, bare_unit: float) -> np.ndarray:
    """A number with a binary suffix. Nearly all are digits and K, which need no regular expression."""
    digits = pc.ascii_rtrim(text, "K")
    length = pc.binary_length(text).to_numpy()
    suffix = length - pc.binary_length(digits).to_numpy()
    simple = flags(pc.ascii_is_decimal(digits)) & (suffix <= 1) & (length < 19)
    values = np.where(suffix, KIB, bare_unit)
    values[simple] *= digits.filter(simple).cast(pa.int64()).to_numpy()
    values[length == 0] = np.nan
    if (others := ~simple & (length > 0)).any():
        values[others] = _scaled_in_any_form(text.filter(others), bare_unit)
    return values


def _scaled_in_any_form(text: pa.Array, bare_unit: float) -> np.ndarray:
    readable = pc.match_substring_regex(text, _SCALED)
    amounts = pc.if_else(readable, pc.ascii_rtrim(text, " KMGTPkmgtpiBb"), "0").cast(pa.float64()).to_numpy()
    unit = pc.utf8_slice_codeunits(pc.ascii_upper(pc.ascii_ltrim(text, "0123456789.eE+- ")), 0, 1)
    scales = np.array([bare_unit, 1, 1, *KIB ** np.arange(1, 6)])
    values = amounts * scales[pc.index_in(unit, value_set=_UNITS).fill_null(0).to_numpy()]
    return _settle(text, values, flags(readable) & np.isfinite(values))


def _settle(text: pa.Array, values: np.ndarray, readable: np.ndarray) -> np.ndarray:
    values = np.array(values)
    others = np.flatnonzero(~readable)
    if len(others):
        values[others] = np.where(is_no_value(text.take(others)), np.nan, UNREADABLE)
    return values
