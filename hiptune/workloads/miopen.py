"""MIOpenDriver's convolution commands."""

import re
from dataclasses import dataclass

from hiptune.workloads.arguments import Arguments, read_flags
from hiptune.workloads.convolutions import unpadded_transposed_extents, untransposed
from hiptune.workloads.workload import Call, Fields, Unserved

_DTYPES = {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16"}
_LAYOUTS = {"NCHW": "nchw", "NCDHW": "nchw", "NHWC": "nhwc", "NDHWC": "nhwc"}
_DIRECTIONS = {1: "forward", 2: "backward_data", 4: "backward_weight"}
_API = re.compile(r"miopen\w{0,40}?(Forward|BackwardData|BackwardWeights)")
_API_MASKS = {"Forward": 1, "BackwardData": 2, "BackwardWeights": 4}
_FLAGS = {
    "-n": "batchsize", "-c": "in_channels", "-k": "out_channels", "-g": "group_count",
    "-!": "in_d", "-H": "in_h", "-W": "in_w", "-@": "fil_d", "-y": "fil_h", "-x": "fil_w",
    "-$": "pad_d", "-p": "pad_h", "-q": "pad_w", "-#": "conv_stride_d", "-u": "conv_stride_h", "-v": "conv_stride_w",
    "-^": "dilation_d", "-l": "dilation_h", "-j": "dilation_w",
    "-%": "trans_output_pad_d", "-Y": "trans_output_pad_h", "-X": "trans_output_pad_w",
    "-m": "mode", "-_": "spatial_dim", "-F": "forw", "-I": "in_layout", "-f": "fil_layout", "-O": "out_layout",
    "-z": "pad_mode", "-r": "pad_val", "-b": "bias", "-Z": "tensor_vect", "-L": "vector_length",
    "-U": "in_cast_type", "-R": "wei_cast_type", "-T": "out_cast_type", "-M": "math_type",
    # These only control the run.
    "-i": "iter", "-V": "verify", "-C": "verification_cache", "-t": "time", "-w": "wall", "-s": "search",
    "-S": "solution", "-P": "printconv", "-o": "dump_output", "-d": "in_data", "-e": "weights", "-a": "in_bias",
    "-D": "dout_data", "-G": "gpualloc", "-N": "init_output_nan", "-&": "tuning_policy", "-~": "gpubuffer_check",
}  # fmt: skip
_NAMES = frozenset(_FLAGS.values())
_ALLOWS_TF32 = 0  # of --math_type


@dataclass(frozen=True)
class Prefix:
    """All that the text before a command says about it."""

    logged: bool
    directions: int


def read_prefix(text: str) -> Prefix:
    api = _API.search(text)
    return Prefix(logged=bool(api) or "LogCmd" in text, directions=_API_MASKS[api[1]] if api else 0)


def read_flags_alone(text: str, layout: str | None) -> Call:
    """A line of a list that leaves the program and the operation to the script that runs it."""
    if unknown := sorted(read_flags(text, _FLAGS).keys() - _NAMES):
        raise Unserved(f"names no program, and these flags are not MIOpenDriver's: {', '.join(unknown)!r:.200}")
    call = read_command(f"conv {text}", Prefix(logged=False, directions=0), layout)
    call.assumed.append("the line names no type, so it is read as MIOpenDriver's conv, which is fp32")
    return call


def read_command(text: str, prefix: Prefix, layout: str | None) -> Call:
    """`text` starts at the operation, such as `convfp16`."""
    operation, *rest = text.split(maxsplit=1)
    if (operation := operation.strip("\"',")) not in _DTYPES:
        raise Unserved(f"MIOpenDriver's {operation!r:.40} is not served, only {', '.join(_DTYPES)}")
    flags = read_flags("".join(rest), _FLAGS)
    _check(flags, _DTYPES[operation])
    rank = flags.whole("spatial_dim", 2)
    if rank not in (2, 3):
        raise Unserved(f"spatial_dim must be 2 or 3, got {rank}")
    axes = "dhw"[-rank:]
    defaults = {"batchsize": 100, "in_channels": 3, "out_channels": 32}
    flags.note_defaults("MIOpenDriver", defaults | {f"in_{it}": 32 for it in axes} | {f"fil_{it}": 3 for it in axes})

    def each(name: str, default: int) -> list[int]:
        return [flags.whole(f"{name}_{axis}", default) for axis in axes]

    n, c, k = (flags.whole(name, default) for name, default in defaults.items())
    groups, dtype = max(1, flags.whole("group_count", 1)), _DTYPES[operation]
    if dtype == "fp32" and flags.whole("math_type", -1) == _ALLOWS_TF32:
        dtype = "tf32"
    layouts = [_ungrouped(flags.get(f"{it}_layout", f"NC{axes}"), it, groups) for it in ("in", "fil", "out")]
    fields: Fields = {
        "op": "conv", "dtype": dtype, "layout": layout or one_layout(layouts),
        "n": n, "c": c, "k": k, "groups": groups,
        "input": each("in", 32), "filter": each("fil", 3),
        "stride": each("conv_stride", 1), "pad": each("pad", 0), "dilation": each("dilation", 1),
    }  # fmt: skip
    if min(fields["stride"]) < 1:
        raise Unserved("a stride must be at least 1")
    mask = flags.whole("forw", prefix.directions)
    if not 0 <= mask <= 7:
        raise Unserved(f"forw must be from 0 to 7, got {mask}")
    directions = [direction for bit, direction in _DIRECTIONS.items() if bit & mask or not mask]
    bias = bool(flags.whole("bias", 0))
    passes = [{"direction": it, "bias": bias and it == "forward"} for it in directions]
    if flags.get("mode") == "trans":
        problems = _transposed(fields, passes, each("trans_output_pad", 0), flags, prefix.logged)
    else:
        fields["pad"] = _pads(fields, flags.get("pad_mode", "default"))
        problems = [fields | it for it in passes]
    return Call(problems, flags.assumed)


def one_layout(names: list[str]) -> str:
    """The layout that the input, the filter and the output share."""
    layouts = {_LAYOUTS.get(name.upper()) for name in names}
    if len(layouts) == 1 and (layout := layouts.pop()):
        return layout
    shown = "input {!r:.12}, filter {!r:.12}, output {!r:.12}".format(*map(str.upper, names))
    cause = "the layouts differ" if len(set(map(str.upper, names))) > 1 else "this layout is not served"
    raise Unserved(f"{cause} ({shown}); --layout nchw or --layout nhwc overrides all three")


def _ungrouped(layout: str, tensor: str, groups: int) -> str:
    """MIOpen's name for a layout of rocMLIR's, which numbers the spatial axes and gives the groups an axis, G.

    Several groups lie as MIOpen's do only where G stands just outside the channels that it divides.
    """
    named, channels = layout.upper().replace("012", "DHW").replace("01", "HW"), "N" if tensor == "fil" else "C"
    return named.replace("G", "") if groups == 1 else named.replace(f"G{channels}", channels)


def _check(flags: Arguments, dtype: str) -> None:
    for name, value in flags.items():
        if not value:
            raise Unserved(f"the flag {name!r:.40} has no value")
    flags.note_unknown(_NAMES)
    for name, choices in (("mode", ("conv", "trans")), ("pad_mode", ("default", "same", "valid"))):
        if flags.get(name, choices[0]) not in choices:
            raise Unserved(f"{name} must be one of {', '.join(choices)}, got {flags[name]!r:.40}")
    if flags.real("pad_val", 0):
        raise Unserved("padding with a value other than 0 is not served")
    if flags.whole("tensor_vect", 0) or flags.whole("vector_length", 1) != 1:
        raise Unserved("vectorised layouts are not served")
    for name in ("in_cast_type", "wei_cast_type", "out_cast_type"):
        if flags.get(name, "-1") not in ("-1", dtype):
            raise Unserved(f"mixed types are not served: {name} is {flags[name]!r:.40}")


def _pads(fields: Fields, mode: str) -> list[int]:
    if mode == "default" or (set(fields["dilation"]) != {1} and set(fields["filter"]) != {1}):
        return list(fields["pad"])
    axes = zip(fields["input"], fields["filter"], fields["stride"], strict=True)
    return [max(taps - (extent % stride or stride), 0) // 2 if mode == "same" else 0 for extent, taps, stride in axes]


def _transposed(
    fields: Fields, passes: list[Fields], output_pads: list[int], flags: Arguments, logged: bool
) -> list[Fields]:
    k, groups = fields["k"], fields["groups"]
    # MIOpen's logger and its driver disagree about -k here. The driver refuses one that the groups do not divide.
    if groups > 1 and (logged or k % groups):
        fields = fields | {"k": k * groups}
        flags.assumed.append("-k counts one group's channels, as MIOpen logs a transposed convolution")
    elif groups > 1:
        flags.assumed.append("-k counts all groups' channels, as the driver reads it; MIOpen logs one group's")
    if max(fields["stride"]) > 1 and not any(name.startswith("trans_output_pad") for name in flags):
        flags.assumed.append("the output padding is 0; MIOpen does not log it")
    unpadded = unpadded_transposed_extents(fields, output_pads)
    outputs = [extent - 2 * pad for extent, pad in zip(unpadded, fields["pad"], strict=True)]
    return [untransposed(fields | it, outputs) for it in passes]
