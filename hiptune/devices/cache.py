"""Compiled code on disk, keyed by content. Any of it may be deleted at any time."""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    path = Path(os.environ.get("HIPTUNE_CACHE_DIR") or platformdirs.user_cache_dir("hiptune"))
    path.mkdir(parents=True, exist_ok=True)
    return path


def cached(build: Callable[[], bytes], *key: str) -> bytes:
    """What `build` gave earlier under this key, or else what it gives now."""
    name = hashlib.sha256("\0".join(key).encode()).hexdigest()
    with suppress(OSError):
        entry = _path(name).read_bytes()
        # Entries are not synced, so a power cut can leave half of one. Loaders crash on those.
        checksum, data = entry[:32], entry[32:]
        if checksum == hashlib.sha256(data).digest():
            return data
    data = build()
    with suppress(OSError):  # a full or read-only disk costs only time
        _publish(_path(name), hashlib.sha256(data).digest() + data)
    return data


def _path(name: str) -> Path:
    return cache_dir() / "binaries" / name[:2] / name


def _publish(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
