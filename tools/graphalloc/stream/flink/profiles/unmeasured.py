"""The vertices whose busy time does not show what they can carry."""

from graphalloc.stream.flink.profiles.job import (
    ASYNCHRONOUS,
    MAYBE_ASYNCHRONOUS,
    NO_BUSY_TIME,
    NO_RECORDS,
    Edge,
    Job,
    Pattern,
    Vertex,
)
from graphalloc.stream.flink.profiles.window import BUSY, RECORDS_IN, RECORDS_OUT, Activity

METERS = _MAILS, _READ, _WRITTEN, _TIMERS, _LOCAL, _REMOTE, _SENT = (
    "mailboxMailsPerSecond",
    "numRecordsInPerSecond",
    "numRecordsOutPerSecond",
    "numFiredTimersPerSecond",
    "numBuffersInLocalPerSecond",
    "numBuffersInRemotePerSecond",
    "numBuffersOutPerSecond",
)
_FEW_RECORDS_A_TASK = 5
# So many records take a millisecond, however cheap they are.
_MANY_RECORDS = 10_000
# Checkpoints and Flink's own measurements post a few mails a second to every task.
_IDLE_MAILS = 2
# A chain may filter most records out before its asynchronous operator.
_MAILS_A_RECORD = 0.1
_NEARLY_IDLE = 0.1


def mark_unmeasured(job: Job, activities: list[Activity], seconds: float) -> None:
    """Say of each running vertex why its capacity is unknown, if it is."""
    for vertex, activity, inputs in zip(job.vertices, activities, job.inputs(), strict=True):
        records, own = (vertex.profiled_rate or 0) * seconds, vertex.details.meters
        if vertex.finished:
            vertex.unmeasured = ""
        elif records < _FEW_RECORDS_A_TASK * vertex.parallelism:
            vertex.unmeasured = NO_RECORDS
        elif activity.total(BUSY) == 0 and records >= _MANY_RECORDS:
            vertex.unmeasured = NO_BUSY_TIME
        elif own.get(_MAILS):
            vertex.unmeasured = ASYNCHRONOUS if _posts_mails(vertex, own) else vertex.unmeasured
        elif _looks_asynchronous(vertex, activity, inputs):
            vertex.unmeasured = vertex.unmeasured or MAYBE_ASYNCHRONOUS


def _posts_mails(vertex: Vertex, meters: dict[str, float]) -> bool:
    """Each answer to an asynchronous operator is a mail. So is a timer, and waking for a network buffer."""
    # Meters average over a minute, even in a younger job, so one is compared with another.
    records = meters.get(_READ) or meters.get(_WRITTEN) or vertex.profiled_rate or 0
    buffers = max(meters.get(_LOCAL, 0) + meters.get(_REMOTE, 0), meters.get(_SENT, 0))
    answers = meters[_MAILS] - buffers - meters.get(_TIMERS, 0) - _IDLE_MAILS * vertex.parallelism
    if vertex.rate is not None:  # A source also wakes up for whatever it fetches.
        return " -> " in vertex.name and answers > 0.75 * records
    return answers > _MAILS_A_RECORD * records


def _looks_asynchronous(vertex: Vertex, activity: Activity, inputs: list[Edge]) -> bool:
    """A lookup has one plain input, passes every record on, and seems idle until its capacity is full."""
    read, written = activity.total(RECORDS_IN), activity.total(RECORDS_OUT)
    patterns = [edge.pattern for edge in inputs]
    is_plain = patterns in ([Pattern.FORWARD], [Pattern.ALL_TO_ALL], [Pattern.RESCALE])
    is_idle = activity.total(BUSY) < _NEARLY_IDLE * vertex.parallelism
    return is_plain and is_idle and abs(written - read) < 0.05 * read
