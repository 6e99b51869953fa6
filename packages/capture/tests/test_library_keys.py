"""Keys that are equal, but are different objects."""

import collections
import enum

import pytest
from harness import assert_whole
from library_programs import in_worlds

Red = enum.IntEnum("Red", "ONE")
Blue = enum.IntEnum("Blue", "ONE")
Letter = enum.StrEnum("Letter", "A")
Pair = collections.namedtuple("Pair", "left right")
Span = collections.namedtuple("Span", "start stop")

EQUAL = [
    (Red.ONE, Blue.ONE),
    (Red.ONE, 1),
    (True, Red.ONE),
    (Letter.A, "a"),
    ("a", Letter.A),
    (Pair(1, 2), Span(1, 2)),
    ((1, 2), Span(1, 2)),
    ((1, int), (True, int)),
]


def in_different_containers(older, first, second):
    return {first: 1}, {second: 2}, {first}, {second}


def replaced(older, first, second):
    for mapping in (older, newer := {}):
        mapping[first] = 1
        mapping["between"] = 2
        mapping[second] = 3
        mapping[first] = 4
    return newer


def removed(older, first, second):
    for mapping in (older, newer := {}):
        mapping[first] = 1
        del mapping[second]
    return newer


def removed_and_bound_again(older, first, second):
    for mapping in (older, newer := {}):
        mapping[first] = 1
        mapping["between"] = 2
        del mapping[second]
        mapping[second] = 3
    return newer


@pytest.mark.parametrize("keys", EQUAL, ids=repr)
@pytest.mark.parametrize(
    "function", [in_different_containers, replaced, removed, removed_and_bound_again]
)
def test_a_container_keeps_the_key_that_plain_python_does(function, keys):
    def arguments(step):
        return ({}, {keys[1]: 0}, collections.OrderedDict({keys[0]: 0}))[step], *keys

    assert_whole(in_worlds(function, arguments))


def test_a_set_gives_back_the_member_that_was_added_last():
    def function(members):
        members.discard(1)
        members.add(True)
        return list(members)

    assert_whole(in_worlds(function, lambda step: [{1}]))
