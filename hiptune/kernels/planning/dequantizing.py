"""The launch of `include/passes/dequantize.hip`, after which quantized weights are a plain matrix."""

from dataclasses import dataclass, replace

from hiptune.kernels.planning.builder import Builder, copy_us
from hiptune.kernels.planning.geometry import ceil_div, launch, round_up
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.views import Digit, View, length, make_view
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import WORKSPACE, BufferArg

INCLUDE = "passes/dequantize.hip"
_OCTET, _OCTETS_PER_THREAD, _THREADS = 8, 4, 256


@dataclass(frozen=True)
class Dequantizing:
    """It writes to the start of the workspace. Weights that a batch shares are converted once."""

    quantized: Product

    @property
    def product(self) -> Product:
        dense = self._dense(length(self.quantized.b.batch))
        return replace(self.quantized, b=dense, scales=(None, None), zeros=None)

    @property
    def size(self) -> int:
        """Of the dense weights, in bytes."""
        return self._matrices * self.quantized.n * self._pitch * self.quantized.a.element_bytes

    def estimate_us(self, device: DeviceInfo) -> float:
        return copy_us(device, self.size * 2 // 3)

    def add_launch(self, builder: Builder) -> None:
        product, dense = self.quantized, self._dense(self._matrices)
        builder.constants |= {
            "QuantizedWeights": product.side_alias(1, "Quantized"),
            "DenseWeights": dense.alias("ViewDense"),
            "WHOLE_OCTETS": product.b.depth_bytes >= product.b.dtype.bits,
            "DEQUANTIZE_OCTETS": _OCTETS_PER_THREAD,
            "DEQUANTIZE_THREADS": _THREADS,
        }
        builder.includes.append(INCLUDE)
        builder.reach = max(builder.reach, product.reach)
        blocks = ceil_div(self._matrices * product.n * self._pitch, _OCTET * _OCTETS_PER_THREAD * _THREADS)
        args = [product.b.buffer, *product.scale_args, dense.buffer]
        builder.launches.append(launch(builder.device, "dequantize", blocks, (_THREADS, 1, 1), args))

    @property
    def _pitch(self) -> int:
        return int(round_up(self.quantized.k, _OCTET))

    @property
    def _matrices(self) -> int:
        return length([digit for digit in self.quantized.b.batch if digit.stride])

    def _dense(self, batch: int) -> View:
        rows, pitch = self.quantized.n, self._pitch
        matrices = Digit(batch, rows * pitch * (self._matrices > 1))
        axes = ([matrices], [Digit(rows, pitch)], [Digit(pitch, 1)])
        return make_view(BufferArg(name=WORKSPACE), self.quantized.a.dtype, axes)
