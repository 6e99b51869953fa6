"""The object model and the standard library, against plain Python."""

import importlib
import pathlib

import library_world
import pytest
from harness import assert_whole
from library_programs import in_worlds, program

_MODULES = "bisect copy heapq inspect itertools math operator os re struct sys weakref".split()
NAMESPACE = vars(library_world) | {name: importlib.import_module(name) for name in _MODULES}
_LINES = pathlib.Path(__file__).with_name("library_corpus.txt").read_text().splitlines()
PROGRAMS = {at: line for at, line in enumerate(_LINES, 1) if line and not line.startswith("#")}


@pytest.mark.parametrize("line", PROGRAMS)
def test_program_agrees_with_plain_python(line):
    text = PROGRAMS[line]
    function, names = program(text.removeprefix("! "), NAMESPACE, library_world.ARGUMENTS)
    ran = in_worlds(function, lambda step: [library_world.ARGUMENTS[name](step) for name in names])
    if not text.startswith("! "):
        assert_whole(ran)
