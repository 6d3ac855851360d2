"""The grammar that dhcpd.conf and dhcpd.leases share: statements, and blocks in braces."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from booter.tools.importing.reading import Reading

MAX_DEPTH = 100

# A comment, a string, a mark, or a run of bare words. Even an open string matches, so time stays linear.
_TOKEN = re.compile(r'#[^\n]*|"[^"\\]*(?:\\.[^"\\]*)*"?|[{};]|[^\s{};"#][^\n{};"#]*', re.DOTALL)
_OCTAL_OR_ESCAPE = re.compile(r"\\(?:([0-3][0-7]{2})|(.))", re.DOTALL)


class Statement(NamedTuple):
    line: int
    words: list[str]


class Block(NamedTuple):
    """Without the blocks inside it, and their statements."""

    line: int
    words: list[str]
    statements: list[Statement]


def blocks(text: str, reading: Reading) -> Iterator[Block]:
    """Each as it ends, at any depth. The last is the file itself, which has no words."""
    stack, words = [Block(1, [], [])], list[str]()
    line, counted = 1, 0

    def line_at(position: int) -> int:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, position), position
        return line

    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == ";":
            if words:
                stack[-1].statements.append(Statement(line, words))
                words = []
        elif token == "{":
            if len(stack) > MAX_DEPTH:
                reading.fault(line, f"blocks are nested more than {MAX_DEPTH} deep; is a }} missing?")
                return
            stack.append(Block(line if words else line_at(match.start()), words, []))
            words = []
        elif token == "}":
            if words and stack[-1].words[-1:] != ["="]:  # the braces of an option's definition hold a list
                reading.fault(line, "this statement lacks its ;")
            words = []
            if stack[1:]:
                yield stack.pop()
            else:
                reading.fault(line_at(match.start()), "this } closes no block")
        elif token[0] != "#":
            if not words:
                line_at(match.start())
            words += [token] if token[0] == '"' else token.replace(",", " ").split()
    if words or stack[1:]:
        reading.fault(
            line if words else stack[-1].line,
            'the file ends before this does: a ;, } or " is missing, or the file was copied while it grew',
        )
    yield stack[0]


def unquoted(word: str) -> str:
    if not word.startswith('"'):
        return word
    return _OCTAL_OR_ESCAPE.sub(lambda each: each[2] or chr(int(each[1], 8)), word[1:-1])
