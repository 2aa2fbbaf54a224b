"""Which files make up a log, and which reader each one needs."""

import re
from collections.abc import Iterable
from pathlib import Path

from graphalloc.jobs.formats import cache, mapped
from graphalloc.jobs.formats.json_stream import is_json
from graphalloc.jobs.formats.sacct_json import read_sacct_json
from graphalloc.jobs.formats.swf import is_swf, read_swf
from graphalloc_core.errors import InputError
from graphalloc_core.logs import lines
from graphalloc_core.logs.accounting import Source, paths_of, read_sacct
from graphalloc_core.logs.cells import Part
from graphalloc_core.logs.fitness import Notes
from graphalloc_core.logs.options import Reading
from graphalloc_core.logs.sacct.steps import finish

_NOT_LOGS = re.compile(r"(?i)(readme|licen[cs]e|notice)([._-].*)?|.*\.(md|ldif|xlsx|py|sh)|thumbs\.db")


def log_files(source: Source, notes: Notes, exclude: Iterable[Path]) -> dict[Path, bool]:
    """The files named and those below the folders named, each with whether it was named itself."""
    excluded = {path.expanduser().resolve() for path in exclude}
    files: dict[Path, bool] = {}
    for path in paths_of(source):
        if path.exists() and not (path.is_dir() or path.is_file()):
            raise InputError(f"{path}: a pipe or device, which cannot be read twice. Save the log to a file.")
        if not path.is_dir():
            files[path] = True
            continue
        logs = []
        for file in sorted(path.rglob("*")):
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if is_hidden or not file.is_file() or file.resolve() in excluded:
                continue
            if _NOT_LOGS.fullmatch(file.name):
                Notes(file.name, notes.fitness).add("note", "skipped: by its name, not a log", count=1)
            else:
                logs.append(file)
        if not logs:
            raise InputError(f"{path}: the folder holds no log files. Check the path.")
        files = files | {file: files.get(file, False) for file in logs}
    if not files:
        raise InputError("No log file was named. Give a file, a folder or a list of them.")
    return files


def read_any(head: bytes, reading: Reading) -> list[Part]:
    """The jobs in one file of any known format, which is recognised from its content."""
    path = Path(reading.file)
    if path.name.endswith(".own.txt.gz"):
        reading.add("warning", "PrivateData may have hidden other users' jobs from this export", count=1)
    if head.startswith(b"PAR1"):
        with cache.open_parquet(path) as source:
            if cache.is_cache(source):
                return [cache.read_part(source, reading)]
            return mapped.read_parquet(source, reading)
    if head.startswith((b"PK\x03\x04", b"\x28\xb5\x2f\xfd")) or head[257:262] == b"ustar":
        raise lines.NotALog(f"{path}: an archive or workbook. Unpack it, or save the sheet as CSV.")
    if is_json(head):
        return finish(read_sacct_json(reading), reading)
    text = lines.whole_lines(path, head)
    if (parts := mapped.read_csv(text, reading)) is not None:
        return parts
    if reading.options.columns is None and is_swf(text):
        return list(read_swf(reading))
    return read_sacct(head, reading)
