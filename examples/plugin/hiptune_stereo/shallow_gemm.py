"""A template for one of hiptune's own ops."""

from hiptune.plugin import (
    Build,
    Config,
    DeviceInfo,
    Gemm,
    Space,
    Table,
    Template,
    ceil_div,
    launch,
    output_args,
    widest_vector,
)


class ShallowGemm(Template[Gemm]):
    name = "shallow_gemm"
    summary = "GEMM at most 8 deep, with a thread's columns of b in registers"
    ops = ("gemm",)
    starts_early = True
    parameters = {"threads": "threads in a block", "rows": "rows that a thread owns"}

    def serves(self, problem: Gemm, device: DeviceInfo) -> bool:
        return problem.k <= 8 and problem.batch == 1 and not problem.trans_a and not problem.trans_b

    def space(self, problem: Gemm, device: DeviceInfo) -> Space:
        table = Table().vary(threads=(64, 128, 256), rows=(1, 2, 4, 8, 16))
        table = table.keep(table.rows <= problem.m)
        memory_us = problem.traffic_bytes / (1e3 * device.memory_gbytes_per_s)
        # A launch, the traffic with each thread's own read of b, and a thread's walk down its rows.
        return table.ranked(self.parameters, 2 + memory_us * (1 + problem.k / table.rows / 4) + 0.1 * table.rows)

    def build(self, problem: Gemm, device: DeviceInfo, config: Config) -> Build:
        vector = widest_vector(problem.dtype.size, [problem.n, problem.ldb, problem.ldc])
        constants = {name.upper(): getattr(problem, name) for name in ("m", "n", "k", "lda", "ldb", "ldc")}
        constants |= {"THREADS": config["threads"], "ROWS": config["rows"], "VECTOR": vector}
        blocks = ceil_div(ceil_div(problem.m, config["rows"]) * (problem.n // vector), config["threads"])
        args = ["a", "b", *output_args(problem)]
        return Build(constants, [launch(device, self.name, blocks, (config["threads"], 1, 1), args)])
