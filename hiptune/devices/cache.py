"""Compiled code on disk, keyed by content. Any of it may be deleted at any time.

It is plain files, where diskcache would unpickle what a shared folder holds and serve half-written entries.
"""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from hiptune.model.errors import invalid

DEFAULT_MB = 2048
_FOLDERS = 256  # each keeps to its share of the limit, so that no process needs a lock or a look at the others


def cache_dir() -> Path:
    path = Path(os.environ.get("HIPTUNE_CACHE_DIR") or platformdirs.user_cache_dir("hiptune"))
    path.mkdir(parents=True, exist_ok=True)
    return path


def cache_limit() -> int:
    """The most bytes that binaries may take."""
    text = os.environ.get("HIPTUNE_CACHE_MB") or str(DEFAULT_MB)
    if not (text.isascii() and text.isdigit()):
        raise invalid("HIPTUNE_CACHE_MB", f"expected a whole number of MiB, got {text!r:.60}")
    return int(text) * 2**20


def cached(build: Callable[[], bytes], *key: str) -> bytes:
    """What `build` gave earlier under this key, or else what it gives now."""
    name, share = hashlib.sha256("\0".join(key).encode()).hexdigest(), cache_limit() // _FOLDERS
    with suppress(OSError):
        if (data := read_entry(_path(name))) is not None:
            with suppress(OSError):
                _path(name).touch()
            return data
    data = build()
    with suppress(OSError):  # a full or read-only disk costs only time
        if len(data) < share:
            write_entry(_path(name), data)
        _trim(_path(name).parent, share)
    return data


def read_entry(path: Path) -> bytes | None:
    """None if it is damaged. Entries are not synced, so a power cut can leave half of one, and loaders crash on it."""
    entry = path.read_bytes()
    checksum, data = entry[:32], entry[32:]
    return data if checksum == hashlib.sha256(data).digest() else None


def write_entry(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(hashlib.sha256(data).digest() + data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _path(name: str) -> Path:
    return cache_dir() / "binaries" / name[:2] / name


def _trim(folder: Path, room: int) -> None:
    """Keep the most recently used entries that fit."""
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # another process got there first
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
