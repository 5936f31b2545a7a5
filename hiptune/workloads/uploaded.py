"""Reading a file that a stranger may have sent, in a process of its own."""

import io
import os
import resource
from functools import partial
from importlib import import_module
from pathlib import Path

from hiptune.model.errors import invalid
from hiptune.workloads.importer import Importer
from hiptune.workloads.workload import Workload

FREE_LINES = 500_000
LINE_BYTES = 32  # for each further line; a logged call has more
ONNX_BYTES = 512 * 2**20
ONNX_COPIES = 3  # the file, and its weights as they are parsed, which may take twice their bytes


class UploadImporter(Importer):
    """Refuses a file that holds far more items than its size would suggest."""

    def _read_text(self, file: io.BufferedReader) -> Workload:
        lines, limit = 0, FREE_LINES + os.fstat(file.fileno()).st_size // LINE_BYTES
        for chunk in iter(partial(file.read, 2**20), b""):
            lines += chunk.count(b"\n") + chunk.count(b"\r") - chunk.count(b"\r\n")
            if lines > limit:
                raise invalid("file", f"has more than {limit} lines, which is the limit for an upload of its size")
        file.seek(0)
        return super()._read_text(file)

    def _read_onnx(self, file: io.BufferedReader) -> Workload:
        """Two bytes of a model can be a node that takes a hundred, and its functions can call each other."""
        import_module("numpy")  # first, since it reserves memory for each core
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        limit = used + ONNX_BYTES + ONNX_COPIES * os.fstat(file.fileno()).st_size
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if ceiling == resource.RLIM_INFINITY or limit < ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, ceiling))
        return super()._read_onnx(file)
