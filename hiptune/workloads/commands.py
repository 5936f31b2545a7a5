"""Commands as logs and shell scripts hold them: wrapped over lines, behind a variable, or with no program at all."""

import re
from collections.abc import Callable

from hiptune.workloads import bench, miopen
from hiptune.workloads.lines import MAX_LINE, Lines
from hiptune.workloads.workload import Call, Unserved

_THEN = r"(?:\.exe)?[\"',]{0,2}\s+"
# A program that arguments follow. Each alternative starts with a literal, which keeps the search quick.
PROGRAM = (
    rf"MIOpenDriver{_THEN}(?=[\"']?(?:conv|\$|\w+[\"',]{{0,2}}\s+[\"']?-)|[\\^`]$)"
    rf"|rocblas-bench{_THEN}(?=[\"']?[-$]|[\\^`]$)|hipblaslt-bench{_THEN}(?=[\"']?[-$]|[\\^`]$)"
)

_MAX_VARIABLES, _MAX_VALUE = 100, 1000
_ASSIGNMENT = re.compile(r"""\s*(?:export |local )?(\w{1,80})=("[^"]*"|'[^']*'|\$\([^)]*\)|\S*);?(?:\s+#.*)?""")
_VALUE = re.compile(r"(?:MIOpenDriver|rocblas-bench|hipblaslt-bench)(?:\.exe)?(?: .*?)?(?=[\"')}]*$)")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_BARE_CONV = re.compile(r"\bconv\w{0,8}\s+(?=-)")
_CHANNELS = re.compile(r"(?<!\S)(?:-c|--in_channels)\s")
_EXTENT = re.compile(r"(-(?<!\S-)(?:[mnkcHW]|-(?:size)?[mnk]|-batchsize|-in_channels|-out_channels))[\s=]+[\"']?[0-9$]")
_COMMAND = re.compile(f"{PROGRAM}|{_BARE_CONV.pattern}|{_EXTENT.pattern}")
_CONTINUED = ("\\", " ^", " `")  # in sh, cmd and PowerShell
_LEADING_FLAG = re.compile(r"\s*--?[A-Za-z]\w*(?:\s|$)")
_FIRST_FLAG = re.compile(r"(?<!\S)--?[A-Za-z]")
_NO_PROGRAM = re.compile(r"(?:^[\s#]*|\$\{?\w+\}?\"?\s+)$")
_TELLTALES: dict[str, tuple[re.Pattern[str], Callable[[str], Call]]] = {
    "rocblas-bench": (re.compile(r"(?:-f|--function)\s+gemm|--transpose[AB]\s"), bench.read_rocblas),
    "hipblaslt-bench": (re.compile(r"(?:-f|--function)\s+matmul|--trans[AB]\s|--api_method"), bench.read_hipblaslt),
}


def expanded(lines: Lines) -> Lines:
    """Puts programs in place of the shell variables that hold them. Other variables stay: a loop may set them."""
    programs: dict[str, str] = {}
    for number, line in lines:
        if "=" in line and (assignment := _ASSIGNMENT.fullmatch(line)):
            name, value = assignment.groups()
            programs.pop(name, None)
            # With extents it is a command in its own right.
            program = len(value) <= _MAX_VALUE and not _EXTENT.search(value) and _VALUE.search(value)
            if program and len(programs) < _MAX_VARIABLES:
                programs[name], line = program[0], f"{name}="
        elif programs and "$" in line and len(line) <= MAX_LINE:
            line = _VARIABLE.sub(lambda found: programs.get(found[1] or found[2], found[0]), line)
        yield number, line


def joined(lines: Lines) -> Lines:
    first, text = 0, ""
    for number, line in lines:
        if _continues(text, line):
            text = f"{text[:-1] if text.endswith(_CONTINUED) else text} {line}"
        else:
            yield first, text
            first, text = number, line
    yield first, text


def _continues(text: str, line: str) -> bool:
    """A command goes on after a shell's mark, or where an editor wrapped it. Other output never does."""
    marked = text.endswith(_CONTINUED)
    if not (marked or _LEADING_FLAG.match(line)) or len(text) > MAX_LINE or not _COMMAND.search(text):
        return False
    extents = set(_EXTENT.findall(line))  # a line that repeats one is a command of its own
    return marked or not (re.search(PROGRAM, line) or (extents and extents.intersection(_EXTENT.findall(text))))


def bare_conv(line: str) -> re.Match[str] | None:
    """The start of MIOpenDriver's arguments without the program, as lists of them are kept."""
    return _BARE_CONV.search(line) if "conv" in line and _CHANNELS.search(line) else None


def looks_like_command(line: str) -> bool:
    """Whether it gives extents as flags, though it names no program that hiptune knows."""
    return "-" in line and (len(set(_EXTENT.findall(line))) >= 3 or bool(_EXTENT.match(line.lstrip())))


def read_unnamed(line: str, layout: str | None) -> Call:
    """Where the flags stand alone or after an unknown variable, they may tell whose they are."""
    start = first.start() if (first := _FIRST_FLAG.search(line)) else 0
    if not _NO_PROGRAM.search(line[max(start - 100, 0) : start]):
        raise Unserved("looks like a command, but not of MIOpenDriver, rocblas-bench or hipblaslt-bench")
    flags = line[start:]
    if _CHANNELS.search(flags):
        return miopen.read_flags_alone(flags, layout)
    for program, (telltale, read) in _TELLTALES.items():
        if telltale.search(flags):
            call = read(flags)
            call.assumed.append(f"the line names no program, and by its flags is read as {program}'s")
            return call
    raise Unserved("looks like a command, but names no program; put rocblas-bench or hipblaslt-bench before it")
