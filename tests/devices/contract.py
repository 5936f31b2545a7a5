"""What every backend promises. It runs in a child process, where a driver's double can be loaded."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hiptune.devices.backends import compiler, discover, open_device
from hiptune.devices.base import TOKENS, DeviceError
from hiptune.model.errors import HiptuneError
from hiptune.model.plan import BufferArg, Im2colWalk, Launch, Rule, ScalarArg, TensorMapArg

SOURCE = Path(__file__).with_name("contract.hip").read_text()


def launch(kernel, *args, grid=(1, 1, 1), block=(1, 1, 1), **more):
    """A string stands for a buffer, and a number for a scalar."""
    kinds = {str: lambda name: BufferArg(name=name), int: lambda value: ScalarArg(value=value)}
    args = [kinds[type(arg)](arg) if type(arg) in kinds else arg for arg in args]
    return Launch(kernel=kernel, grid=grid, block=block, args=args, **more)


class Contract:
    def __init__(self, backend, ordinal, pretend):
        self.ordinal, self.pretend = ordinal, pretend
        self.device = open_device(backend, ordinal)
        builder = (open_device("cpu") if pretend else self.device).info
        self.binary = compiler(builder.backend).compile_cached(SOURCE, builder.target)
        self.module = self.device.load(self.binary)

    def zeros(self, count):
        address = self.device.allocate(8 * count)
        self.device.fill(address, 0, 8 * count)
        return address

    def read(self, address, count):
        return np.frombuffer(self.device.download(address, 8 * count), np.int64)

    def run(self, count, *args, **geometry):
        out = self.zeros(count)
        self.module.launcher(launch(*args, **geometry))({"out": out}, self.device.stream)
        return self.read(out, count)

    def check_it_describes_itself_as_discovery_does(self):
        info = self.device.info
        assert info == discover(info.backend)[self.ordinal]
        assert info.compiler == compiler(info.backend).version
        assert self.device.identifier == open_device(info.backend, self.ordinal).identifier
        with pytest.raises(HiptuneError, match="device 99"):
            open_device(info.backend, 99)

    def check_memory_is_aligned_and_keeps_what_is_written(self):
        for size in (0, 1, 1000, 2**20 + 3):
            data = np.random.default_rng(size).bytes(size)
            address = self.device.allocate(size)
            assert address % 256 == 0
            self.device.upload(address, data)
            self.device.fill(address + size // 2, 0xAB, size - size // 2)
            assert self.device.download(address, size) == data[: size // 2].ljust(size, b"\xab")
            self.device.free(address)

    def check_memory_is_copied(self):
        source, target = self.device.allocate(8), self.device.allocate(8)
        self.device.upload(source, b"abcdefgh")
        self.device.fill(target, ord("-"), 8)
        self.device.copy(target + 1, source + 2, 5)
        assert self.device.download(target, 8) == b"-cdefg--"

    def check_too_much_memory_is_an_error_that_it_survives(self):
        with pytest.raises(DeviceError, match=r"(?i)out.?of.?memory"):
            self.device.allocate(2**48)
        assert_array_equal(self.run(1, "add", "out", 3), [3])

    def check_every_thread_gets_its_own_coordinates(self):
        places = np.indices((2, 3, 4, 5, 6, 7)).reshape(6, -1)
        found = self.run(places.shape[1], "coordinates", "out", grid=(4, 3, 2), block=(7, 6, 5))
        assert_array_equal(found, 10 ** np.arange(5, -1, -1) @ places)

    def check_arguments_arrive_whole_and_in_order(self):
        values = [-1, 2**63 - 1, -(2**63), 2**32, 0, 5, 6, 7, 8, -9]
        found = self.run(12, "echo", *values[:9], BufferArg(name="out", offset=16), values[9])
        assert_array_equal(found, [0, 0, *values])

    def check_a_constant_can_be_set(self):
        self.module.set_constant("secret", np.int64(-42).tobytes())
        assert_array_equal(self.run(1, "reveal", "out"), [-42])
        with pytest.raises(DeviceError, match="secret has 8 bytes, but got 9"):
            self.module.set_constant("secret", bytes(9))
        with pytest.raises(DeviceError, match="cannot find the constant absent"):
            self.module.set_constant("absent", bytes(8))

    def check_a_block_shares_memory_across_a_barrier(self):
        found = self.run(5 * 1024, "reverse_static", "out", grid=(5, 1, 1), block=(1024, 1, 1))
        assert_array_equal(found, np.arange(5 * 1024).reshape(5, -1)[:, ::-1].ravel())

    def check_all_of_the_shared_memory_can_be_used(self):
        clusters = self.device.info.arch == "sm_90"
        for size in (400, self.device.info.shared_bytes_per_block):
            for cluster in {(1, 1, 1), (2 if clusters else 1, 1, 1)}:
                geometry = {"grid": (4, 1, 1), "block": (100, 1, 1), "shared_bytes": size, "cluster": cluster}
                found = self.run(400, "reverse_dynamic", "out", size // 4, **geometry)
                assert_array_equal(found, np.arange(400).reshape(4, -1)[:, ::-1].ravel())

    def check_a_tensor_map_follows_its_buffer_or_is_refused(self):
        """The templates' tests run real maps. Here a kernel reads the first word of the double's."""
        tensor = {
            "name": "x",
            "offset": 32,
            "dtype": "fp16",
            "swizzle_bytes": 128,
            "extents": (64, 9, 2),
            "strides": (128, 1152),
        }
        walk = Im2colWalk(lower=(-1,), upper=(-1,), stride=(1,))
        for arg in (TensorMapArg(**tensor, box=(64, 8, 1)), TensorMapArg(**tensor, box=(64, 8), im2col=walk)):
            if self.device.info.backend != "cuda":
                with pytest.raises(DeviceError, match="no tensor maps"):
                    self.module.launcher(launch("add", "out", arg))
            elif self.pretend:
                add = self.module.launcher(launch("add", "out", arg, early_start=True))
                for address in (2**40, 2**41, 2**40):
                    add({"out": (out := self.zeros(1)), "x": address}, self.device.stream)
                    assert self.read(out, 1) == [address + 32 + 1024 + (9 << 48)]
                with pytest.raises(DeviceError, match="tensor map of x: CUDA_ERROR_INVALID_VALUE"):
                    add({"out": out, "x": 2}, self.device.stream)
                with pytest.raises(DeviceError, match="tensor map of x: its elements are fp64"):
                    self.module.launcher(
                        launch("add", "out", TensorMapArg(**tensor | {"dtype": "fp64"}, box=(8, 8, 1)))
                    )

    def check_a_count_of_tokens_reaches_the_grid_the_scalars_and_the_maps(self):
        amount = ScalarArg(value=307, by_m=Rule(times=3, plus=7))
        add = self.module.launcher(launch("add", "out", amount, grid=(1, 4, 1), by_m=Rule(axis=1, per=2, at_most=4)))
        for count, blocks, added in (
            ({TOKENS: 3}, 2, 16),
            ({TOKENS: 50}, 4, 157),
            ({TOKENS: 1}, 1, 10),
            ({}, 4, 307),
        ):
            add({"out": (out := self.zeros(5)), **count}, self.device.stream)
            assert_array_equal(self.read(out, 5), [added] * blocks + [0] * (5 - blocks))
        if self.pretend and self.device.info.backend == "cuda":
            tensor = {"name": "x", "dtype": "fp16", "swizzle_bytes": 128, "strides": (128,), "box": (64, 8)}
            rows = TensorMapArg(**tensor, extents=(64, 90), by_m=Rule(axis=1))
            add = self.module.launcher(launch("add", "out", rows, grid=(9, 1, 1), by_m=Rule(), early_start=True))
            for m in (5, 2, 5):
                add({"out": (out := self.zeros(9)), "x": 2**40, TOKENS: m}, self.device.stream)
                assert_array_equal(self.read(out, 9), [2**40 + 1024 + (m << 48)] * m + [0] * (9 - m))

    def check_impossible_launches_are_refused(self):
        cases = {
            "empty": {"grid": (0, 1, 1)},
            "1056 threads": {"block": (32, 33, 1)},
            "too large": {"grid": (1, 65536, 1)},
            "shared memory": {"shared_bytes": self.device.info.shared_bytes_per_block + 1},
            "clusters": {"grid": (3, 1, 1), "cluster": (2, 1, 1)},
        }
        for cause, geometry in cases.items():
            with pytest.raises(DeviceError, match=cause):
                self.module.launcher(launch("add", "out", 1, **geometry))
        with pytest.raises(DeviceError, match="absent"):
            self.module.launcher(launch("absent"))
        with pytest.raises(DeviceError, match="cannot load"):
            self.device.load(b"not a binary")

    def check_a_gpu_refuses_a_launch_past_the_kernels_own_limits(self):
        self.module.launcher(launch("bounded", "out", block=(64, 1, 1)))
        if self.device.info.backend != "cpu":
            with pytest.raises(DeviceError, match="allow 64 threads, not 128"):
                self.module.launcher(launch("bounded", "out", block=(64, 2, 1)))
            with pytest.raises(DeviceError, match="shared memory"):
                self.module.launcher(launch("bounded", "out", shared_bytes=self.device.info.shared_bytes_per_block))

    def check_a_graph_runs_only_when_replayed_with_its_own_addresses(self):
        add = self.module.launcher(launch("add", "out", 1, grid=(3, 1, 1)))
        first, second = self.zeros(3), self.zeros(3)
        graph = self.device.record(lambda: [add({"out": at}, self.device.stream) for at in (first, second, first)])
        assert_array_equal(self.read(first, 3), 0)
        times = [graph.time_us(), graph.time_us()]
        graph.close()
        assert_array_equal([self.read(first, 3), self.read(second, 3)], [[4] * 3, [2] * 3])
        assert min(times) > 0
        if self.pretend:  # its clock counts blocks, and shows any cost of submitting
            assert times == pytest.approx([9, 9])

    def check_a_failed_recording_leaves_the_stream_usable(self):
        with pytest.raises(ZeroDivisionError):
            self.device.record(lambda: 1 / 0)
        assert_array_equal(self.run(1, "add", "out", 3), [3])

    def check_threads_can_share_a_launcher(self):
        add, together = self.module.launcher(launch("add", "out", 1)), threading.Barrier(4)

        def count_to(total):
            out = self.zeros(1)
            together.wait(60)
            for _ in range(total):
                add({"out": out}, self.device.stream)
            return self.read(out, 1)[0]

        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(count_to, [50, 60, 70, 80])) == [50, 60, 70, 80]

    def check_closing_a_module_lets_its_work_finish(self):
        out, module = self.zeros(1), self.device.load(self.binary)
        module.launcher(launch("add", "out", 7))({"out": out}, self.device.stream)
        module.close()
        module.close()
        assert_array_equal(self.read(out, 1), [7])
