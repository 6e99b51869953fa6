"""The names that a function's code can read on any path, from its neutral instructions."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from graphlift.bytecode.code import Line, code_of
from graphlift.bytecode.ops import Op


class Load(NamedTuple):
    op: Op  # LOAD_GLOBAL, LOAD_CELL or IMPORT
    name: str  # for a relative import, with its dots
    attributes: tuple[str, ...]  # those that are read from it at once, as in `np.linalg.norm`
    line: Line


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """It, and the code of the functions, comprehensions and classes within it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested_code(constant)


def words(code: CodeType) -> set[str]:
    """Every attribute that it can name. A `match` statement has those among its constants."""
    constants = [part for one in code.co_consts for part in (one if type(one) is tuple else [one])]
    texts = [one for one in constants if type(one) is str]
    fields = [name for text in texts for name in fields_in(text)]
    return {*code.co_names, *filter(str.isidentifier, texts), *fields}


def fields_in(text: str) -> list[str]:
    """The attributes that it would read as the template of `str.format`."""
    return re.findall(r"\.(\w+)", " ".join(re.findall(r"\{[^{}]*", text)))


def _instructions(real: CodeType) -> Iterator[tuple[Op, Any, int]]:
    code, at = code_of(real), 0
    while 2 * at < len(code.units):
        (op, argument), following = code.decode(at)
        for part in argument if op is Op.SEQUENCE else [(op, argument)]:
            if part[0] is not Op.NOP:
                yield part[0], part[1], at
        at = following


def loads(real: CodeType) -> Iterator[Load]:
    listing, variables = list(_instructions(real)), code_of(real).names
    for index, (op, argument, at) in enumerate(listing):
        if op in (Op.LOAD_GLOBAL, Op.LOAD_NAME):
            op, name = Op.LOAD_GLOBAL, argument if op is Op.LOAD_NAME else argument[0]
        elif op in (Op.LOAD_CELL, Op.LOAD_NAME_OR_CELL):
            op, name = Op.LOAD_CELL, variables[argument if op is Op.LOAD_CELL else argument[0]]
        elif op is Op.IMPORT:
            name = "." * listing[index - 2][1] + argument
        else:
            continue
        following = map(listing.__getitem__, range(index + 1, len(listing)))
        chain = itertools.takewhile(lambda one: one[0] is Op.LOAD_ATTR, following)
        yield Load(op, name, tuple([one[1][0] for one in chain]), Line(real, at))
