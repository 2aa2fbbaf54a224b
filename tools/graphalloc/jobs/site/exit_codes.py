"""What an exit code usually means."""

import re

_STATUSES = {
    1: "a general error: see the job's output", 2: "wrong arguments, a missing file or a shell syntax error",
    124: "that the `timeout` command ended the program", 126: "a command that may not be executed",
    127: "a command not found: check its name, the PATH and the modules loaded",
    255: "an error from ssh, MPI or a program that exits with -1",
}  # fmt: skip
_SIGNALS = {
    1: "SIGHUP: a lost terminal", 2: "SIGINT: an interrupt", 4: "SIGILL: a program built for another CPU",
    6: "SIGABRT: a failed assertion or allocation", 7: "SIGBUS: a full /dev/shm, a lost file or bad hardware",
    8: "SIGFPE: an arithmetic error", 9: "SIGKILL: a kill, often for lack of memory",
    10: "SIGUSR1: often a warning of the time limit", 11: "SIGSEGV: a segmentation fault",
    12: "SIGUSR2: often a warning of the time limit", 13: "SIGPIPE: a closed pipe",
    15: "SIGTERM: a request to stop", 24: "SIGXCPU: a limit on CPU time", 25: "SIGXFSZ: a limit on file size",
    53: "that Slurm could not start the job: check that the folder for its output exists",
}  # fmt: skip


def meaning(exit_code: object) -> str:
    """Slurm writes `status:signal`. Up to version 25.05, sacct takes 128 from a status of 128 or more."""
    if not (parts := re.fullmatch(r"(\d+)(?::(\d+))?", str(exit_code))):
        return "The log has no exit code for it."
    status, signal = int(parts[1]), int(parts[2] or 0)
    what = f"Signal {signal}" if signal else f"Exit code {status}"
    usual = _SIGNALS.get(signal) if signal else _of(status)
    if signal or not (other := _of(status + 128)):
        said = f"usually means {usual}" if usual else "has no usual meaning: see the job's output"
        return f"{what} {said}."
    first = f"usually means {usual}" if usual else "may be the program's own"
    return f"{what} {first}. sacct may also print {status + 128} so, which means {other}."


def _of(status: int) -> str | None:
    """A shell reports a signal as 128 plus its number."""
    return _STATUSES.get(status) or (_SIGNALS.get(status - 128) if status < 160 else None)
