"""All that a package needs to add templates and ops. These names last; docs/plugins.md describes them."""

from hiptune.kernels.planning.geometry import ceil_div, launch, output_args, widest_vector
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import Build, Template
from hiptune.model.conv import Conv, Im2col
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.errors import invalid
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Config, Fill, Operand
from hiptune.model.plugin_op import Op, Tolerance
from hiptune.model.problem import Extent, read_shape
from hiptune.model.transform import Transform

__all__ = [
    "Build",
    "Config",
    "Conv",
    "DType",
    "DeviceInfo",
    "Extent",
    "Fill",
    "Gemm",
    "Im2col",
    "Op",
    "Operand",
    "Space",
    "Table",
    "Template",
    "Tolerance",
    "Transform",
    "ceil_div",
    "invalid",
    "launch",
    "output_args",
    "read_shape",
    "widest_vector",
]
