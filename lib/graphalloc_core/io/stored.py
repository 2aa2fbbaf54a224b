"""What users store: format versions with their migrations, and checksums."""

import json
import mmap
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from graphalloc_core.errors import InputError
from graphalloc_core.io.files import PathLike, atomic_path, open_binary, read_bytes

Arrays = dict[str, np.ndarray]
Metadata = dict[str, str]

# A file holds this text anywhere in its metadata, and sealing fills in the CRC-32 of all the rest.
UNSEALED = "graphalloc-crc32:00000000"
MAX_STORED_BYTES = 4 * 2**30

_MARK, _DIGITS = UNSEALED[:-8].encode(), 8
_MAX_HEADER_BYTES = 64 * 2**20


@dataclass(frozen=True)
class StoredFormat:
    """A kind of stored file. `migrations[n]` turns the content of version n into that of n + 1."""

    name: str
    version: int
    what: str
    """The kind in a message, as in "an advisor model"."""
    remedy: str
    migrations: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)

    def upgraded(self, content: Any, found: object, path: object) -> Any:
        """The content of a file of version `found`, as the current version has it."""
        if not (str(found).isdecimal() and len(str(found)) < 10 and int(str(found)) >= 1):
            raise InputError(
                f"{path}: {str(found)[:40]!r} is no format version of {self.what}. {self.remedy}"
            )
        if (version := int(str(found))) > self.version:
            raise InputError(
                f"{path}: format version {version}, newer than the {self.version} that this graphalloc "
                "reads. Upgrade graphalloc."
            )
        for older in range(version, self.version):
            content = self.migrations[older](content)
        return content

    def save(self, path: PathLike, arrays: Arrays, metadata: Metadata, *, private: bool = False) -> None:
        """Write a safetensors file. Each array has a checksum of its own, so a few can be read alone."""
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        checksums = json.dumps({name: zlib.crc32(array) for name, array in arrays.items()})  # type: ignore[arg-type]
        own = {"format": self.name, "version": str(self.version), "checksums": checksums, "seal": UNSEALED}
        content = memoryview(safetensors.numpy.save(arrays, {**metadata, **own}))
        header = bytearray(content[8 : 8 + int.from_bytes(content[:8], "little")])
        _seal(header)
        with atomic_path(path, private=private) as temporary, open(temporary, "wb") as file:
            file.writelines([content[:8], header, content[8 + len(header) :]])

    def load(self, path: PathLike, only: Callable[[str], bool] | None = None) -> tuple[Arrays, Metadata]:
        """The arrays that `save` wrote, sorted by name, and the metadata. `only` picks which to read."""
        metadata = self.metadata(path)
        try:
            if only and metadata.get("version") == str(self.version):
                with safetensors.safe_open(Path(path).expanduser(), "np") as file:
                    arrays = {name: file.get_tensor(name) for name in filter(only, file.keys())}
            else:
                arrays = safetensors.numpy.load(read_bytes(path, limit=MAX_STORED_BYTES))
        except (safetensors.SafetensorError, KeyError, TypeError):
            raise _damaged(path, self.remedy) from None
        if metadata.pop("seal", None):  # The first release wrote none.
            checksums = json.loads(metadata.pop("checksums"))
            if any(zlib.crc32(array) != checksums.get(name) for name, array in arrays.items()):
                raise _damaged(path, self.remedy)
        arrays, metadata = self.upgraded((arrays, metadata), metadata.get("version"), path)
        return {name: arrays[name] for name in sorted(arrays) if not only or only(name)}, metadata

    def metadata(self, path: PathLike) -> Metadata:
        """A file's metadata as stored, read without its arrays."""
        with open_binary(path) as stream:
            size = int.from_bytes(stream.read(8), "little")
            header = stream.read(size) if size <= _MAX_HEADER_BYTES else b""
        if f'"{self.name}"'.encode() not in header:
            raise InputError(f"{path}: not {self.what}, or a damaged one. {self.remedy}")
        try:
            metadata = json.loads(header)["__metadata__"]
            expects_seal = "checksums" in metadata or "seal" in metadata
        except (ValueError, KeyError, TypeError, RecursionError):
            raise _damaged(path, self.remedy) from None
        if not _is_intact(header) or expects_seal != (_MARK in header):
            raise _damaged(path, self.remedy)
        return metadata


def seal(path: Path) -> None:
    """Fill in the checksum of a file whose metadata holds `UNSEALED`."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        _seal(content)


def verify(path: Path, remedy: str) -> None:
    """Refuse a file that has changed since it was sealed. One that has no seal passes."""
    if path.stat().st_size:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if not _is_intact(content):
                raise _damaged(path, remedy)


def _seal(content: bytearray | mmap.mmap) -> None:
    place, digits = _checksum(content)
    content[place] = digits


def _is_intact(content: bytes | mmap.mmap) -> bool:
    if content.rfind(_MARK) < 0:
        return True
    place, digits = _checksum(content)
    return content[place] == digits


def _checksum(content: bytes | bytearray | mmap.mmap) -> tuple[slice, bytes]:
    start = content.rfind(_MARK) + len(_MARK)
    with memoryview(content) as view:
        crc = zlib.crc32(view[start + _DIGITS :], zlib.crc32(view[:start]))
    return slice(start, start + _DIGITS), b"%08x" % crc


def _damaged(path: PathLike, remedy: str) -> InputError:
    return InputError(f"{path}: the file is damaged or cut off. {remedy}")
