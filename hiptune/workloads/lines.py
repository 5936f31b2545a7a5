"""Cutting text into numbered lines, in constant memory. A JSON object counts as a line, however it is laid out."""

import re
from collections.abc import Iterator
from typing import TextIO

from hiptune.model.jsontext import MAX_DEPTH
from hiptune.workloads.lists import JSON_FIELD

MAX_LINE = 16_384  # characters, with its continuation lines

Lines = Iterator[tuple[int, str]]

_WINDOW = MAX_LINE + len("\r\n")
_CHUNK = 16 * MAX_LINE
_LINE_END = re.compile(r"\r\n?|\n")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_TYPESET_DASH = re.compile(r"(?<!\S)[–—−]-?(?=[A-Za-z](\w)?)")  # what a word processor makes of a flag's - or --


def _braces(depth: int) -> str:
    """A pattern for matching braces, which passes over those in strings. Whether it is JSON is left to the parser."""
    inner = f"|{_braces(depth - 1)}" if depth > 1 else ""
    return rf'\{{(?:[^{{}}"]++|"(?:[^"\\\r\n]++|\\.)*+"{inner})*+\}}'


_LIST_START = r'\{\s*+"(?:problems|items)"\s*+:\s*+\[\s*+'  # as the service's answers begin
_OBJECT = re.compile(rf"[ \t,\[\ufeff]*+(?:{_LIST_START})?({_braces(MAX_DEPTH)})[ \t,]*+(?=[]{{#\r\n]|\Z)")


def read_lines(file: TextIO) -> Lines:
    """Numbered as `grep -n` does, though the lone return of a progress bar also ends one. A long one is cut."""
    text, at, number = "", 0, 1
    while True:
        if len(text) - at < _WINDOW:
            text, at = text[at:] + file.read(_CHUNK), 0
            if not text:
                return
        if (item := _OBJECT.match(text, at, at + _WINDOW)) and JSON_FIELD.search(item[1]):
            yield number + text.count("\n", at, item.start(1)), item[1]
            at, number = item.end(), number + item[0].count("\n")
            continue
        end = _LINE_END.search(text, at)
        line = text[at : min(end.start() if end else len(text), at + _WINDOW)]
        yield number, line if len(line) > MAX_LINE else _plain(line)
        while not end and (text := file.read(_CHUNK)):
            end = _LINE_END.search(text)
        if not end:
            return
        at, number = end.end(), number + end[0].endswith("\n")


def _plain(line: str) -> str:
    if not line.isascii():  # a byte order mark may start any line of files that were joined
        line = _TYPESET_DASH.sub(lambda dash: "--" if dash[1] else "-", line.lstrip("\ufeff"))
    return (_COLOUR.sub("", line) if "\x1b" in line else line).rstrip()
