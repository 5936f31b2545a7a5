"""Reading a file of any format, which its content tells."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from hiptune.model.conv import Conv
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.problem import MAX_EXTENT
from hiptune.workloads.logs import LogReader
from hiptune.workloads.workload import Workload

_ONNX_START = b"\x08"  # the tag of a model's first field, and a backspace in text


class Importer:
    """`layout` overrides that of every convolution. Each of `onnx_dims` is `NAME=N`, for a symbolic dimension."""

    def __init__(self, layout: str | None = None, onnx_dims: Sequence[str] = ()) -> None:
        self._layout = _layout(layout) if layout else None
        self._onnx_dims = dict(map(_dimension, onnx_dims))

    def read(self, path: Path) -> Workload:
        try:
            with path.open("rb") as file:
                if file.peek(1).startswith(_ONNX_START):
                    return self._read_onnx(file)
                return self._read_text(file)
        except OSError as error:
            raise invalid("file", f"cannot read {path}: {error.strerror}") from None

    def _read_text(self, file: io.BufferedReader) -> Workload:
        return LogReader(self._layout).read(io.TextIOWrapper(file, "utf-8-sig", "replace", newline=""))

    def _read_onnx(self, file: io.BufferedReader) -> Workload:
        try:
            from hiptune.workloads.onnx_model import read_model
        except ModuleNotFoundError:
            cause = 'file: an ONNX model needs the onnx extra: pip install ".[onnx]" in a clone of hiptune.'
            raise HiptuneError(cause, "unsupported", "file") from None
        return read_model(file, self._layout, self._onnx_dims)


def _layout(name: str) -> str:
    """In any spelling that a problem takes."""
    try:
        return str(TypeAdapter(Conv.model_fields["layout"].rebuild_annotation()).validate_python(name))
    except ValidationError:
        raise invalid("layout", f"must be nchw or nhwc, got {name!r:.60}") from None


def _dimension(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch("(.+)=([0-9]{1,10})", text)) or not 1 <= int(found[2]) <= MAX_EXTENT:
        raise invalid("onnx_dim", f"expected a name and an extent, like batch=32, got {text!r:.60}")
    return found[1], int(found[2])
