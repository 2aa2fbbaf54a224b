"""Stable stand-ins for names, from a keyed hash whose key never travels with a report."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from graphalloc_core.errors import InputError
from graphalloc_core.logs import fitness

# Accounts are often named after their group's leader, and a project's title identifies its people.
_PREFIXES = {
    "user": "user", "group": "group", "account": "account", "name": "job", "project": "project",
    "comment": "comment", "failed_step_name": "step",
}  # fmt: skip
_MIN_KEY_BYTES = 16


def pseudonymise(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy with user, group, account, job, step and project names and comments replaced.

    Args:
        frame: A log, or any table with some of those columns.

    Returns:
        The table with stand-ins such as `user-0a1b2c3d4e5f`, which are the same under the same key.
    """
    masked = frame.copy(deep=False)
    masked.attrs = {}  # The fitness report lists unmatched users by name.
    for column, prefix in _PREFIXES.items():
        if column in frame:
            names = frame[column].dropna().unique()
            stand_ins = dict(zip(names, pseudonyms(prefix, map(str, names)), strict=True))
            masked[column] = frame[column].map(stand_ins).astype("str").where(frame[column].notna())
    return masked


def fitness_report(log: pd.DataFrame, *, real_names: bool = False) -> fitness.Fitness:
    """What reading a log or a users file used, repaired, set aside and could not know.

    Args:
        log: A table as `read_log` or `read_users` returned it.
        real_names: Give the users that a join did not match by name, and not by pseudonym.

    Returns:
        The report, to print or to list with its `table()`.
    """
    return fitness.fitness_report(log, list if real_names else partial(pseudonyms, "user"))


def look_up(pseudonym: str, log: pd.DataFrame) -> str:
    """The name in the log that has this pseudonym under the caller's key."""
    for column, prefix in _PREFIXES.items():
        if column in log and pseudonym.startswith(f"{prefix}-"):
            names = [str(name) for name in log[column].dropna().unique()]
            if name := dict(zip(pseudonyms(prefix, names), names, strict=True)).get(pseudonym):
                return name
    raise InputError(
        f"{pseudonym}: no name in the log has this pseudonym. Use the report's log, and its key "
        "(GRAPHALLOC_KEY_FILE)."
    )


def pseudonyms(prefix: str, names: Iterable[str]) -> list[str]:
    """`prefix-` and 48 bits of HMAC-SHA256 for each name."""
    messages = [f"{prefix}\0{name}".encode(errors="surrogatepass") for name in names]
    key = _key() if messages else b""
    return [f"{prefix}-{hmac.digest(key, message, 'sha256')[:6].hex()}" for message in messages]


def _key() -> bytes:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    path = Path(os.environ.get("GRAPHALLOC_KEY_FILE") or config / "graphalloc/pseudonym.key").expanduser()
    remedy = "Set GRAPHALLOC_KEY_FILE to a private file"
    if "results" in path.resolve().parts:
        raise InputError(f"{path}: a key under results/ would be shared with the reports. {remedy}.")
    try:
        if not path.exists():
            _create_key(path)
        key = path.read_bytes().strip()
    except OSError as error:
        raise InputError(f"{path}: the pseudonym key cannot be used ({error.strerror}). {remedy}.") from None
    if len(key) < _MIN_KEY_BYTES:
        raise InputError(
            f"{path}: a key under {_MIN_KEY_BYTES} bytes can be guessed. Delete it for a new one."
        )
    return key


def _create_key(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as private:
        private.write(secrets.token_hex(32) + "\n")
        private.flush()
        with suppress(FileExistsError):  # Another process was first, and both must use its key.
            os.link(private.name, path)
