"""The named values of a logged call."""

import re
from collections.abc import Container, Iterable, Mapping

from hiptune.workloads.workload import Unserved

# A comment, the next command of a pipeline, or the end of a line that a JSON log has wrapped in a string.
_END = re.compile(r"\s#|[|;]|\s&|\\[rn]")
_REDIRECTION = re.compile(r"\s\d?>>?\s*\S+")
_FLAG = re.compile(r"-(?![\d.]|inf$|nan$).")
_WHOLE = re.compile(r"[-+]?[0-9]{1,18}(\.0*)?")


class Arguments(dict[str, str]):
    """Values as text, by name. `assumed` gathers what reading them took for granted.

    `noun` is what the format calls one of them: a flag, a key or a column.
    """

    def __init__(self, values: Mapping[str, str], noun: str = "key") -> None:
        super().__init__(values)
        self.assumed: list[str] = []
        self._noun = noun

    def spelled(self, name: str) -> str:
        return f"--{name}" if self._noun == "flag" and not name.startswith("-") else name

    def is_set(self, name: str) -> bool:
        return self.get(name, "0").lower() not in ("0", "false")

    def refuse(self, names: Iterable[str]) -> None:
        """Skip the line if it sets any of these, which change the problem in a way that hiptune cannot say."""
        if given := [self.spelled(name) for name in names if self.is_set(name)]:
            raise Unserved(f"{', '.join(given)} {'is' if len(given) == 1 else 'are'} not served")

    def note_unknown(self, known: Iterable[str]) -> None:
        if unknown := ", ".join(map(self.spelled, sorted(self.keys() - known))):
            self.assumed.append(f"unknown {self._noun}s are taken not to change the problem: {unknown!r:.300}")

    def whole(self, name: str, default: int | None = None) -> int:
        text = self.get(name)
        if text is None:
            if default is None:
                raise Unserved(f"{name} is missing")
            return default
        if not _WHOLE.fullmatch(text):
            raise Unserved(f"{name} must be a whole number, got {text!r:.40}")
        digits, point, _ = text.partition(".")
        if point:  # the full stop of a sentence that quoted the command
            self.assumed.append(f"{name} {text!r:.40} is read as {int(digits)}")
        return int(digits)

    def real(self, name: str, default: float) -> float:
        try:
            return float(self.get(name, default))
        except ValueError:
            raise Unserved(f"{name} must be a number, got {self[name]!r:.40}") from None

    def note_defaults(self, program: str, defaults: Mapping[str, int]) -> None:
        """A missing extent more often means a line that was cut short than a wish for the default."""
        if missing := [f"{name} {value}" for name, value in defaults.items() if name not in self]:
            self.assumed.append(f"not given, so {program}'s defaults apply: {', '.join(missing)}")


def read_flags(text: str, aliases: Mapping[str, str], switches: Container[str] = ()) -> Arguments:
    """Flags by their long names, without dashes. The last repeat wins, and a flag with no value has an empty one.

    `switches` need no value, so any other word after one is a mistake, or a shell variable that may hold more flags.
    """
    command = _REDIRECTION.sub(" ", _END.split(text, maxsplit=1)[0])
    flags: dict[str, str] = {}
    name = None
    for word in command.split():
        token = word.strip("\"'`,\\").replace("-\\", "-")
        if _FLAG.match(token):
            if "=" in token:
                raise Unserved(f"{token!r:.40} must be written as a flag, a space and a value")
            name = aliases.get(token) or token.removeprefix("--")
            flags[name] = ""
        elif name and (name not in switches or token.lower() in ("", "0", "1", "true", "false")):
            flags[name], name = token, None
        elif token.startswith("$"):
            raise Unserved(f"the shell variable {token!r:.40} may hold flags, and is not expanded")
        elif token:
            raise Unserved(f"{token!r:.40} follows no flag")
    return Arguments(flags, "flag")
