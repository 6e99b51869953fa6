"""A run of operations that will be one piece, and the rules for joining one."""

from __future__ import annotations

from typing import Any

from graphlift.extend import Group, Node


class Run(Group):
    def __init__(self) -> None:
        super().__init__()
        self.results: dict[Node, Any] = {}  # the members' fake values
        self.dtypes: dict[Node, Any] = {}  # in which each takes its floats, if it has any
        self.tensors: dict[Node, Any] = {}  # the inputs, as they were when it first read them
        self.floats: dict[Node, int] = {}
        self.same: dict[Node, Node] = {}  # members that give back an operand, unlike their fakes
        self.views: dict[Node, Node] = {}  # members that only view an operand, with that operand
        self.made: set[int] = set()  # storages
        self.touched: set[int] = set()
        self.written: set[int] = set()
        self.saves: dict[Node, set[int]] = {}  # what autograd saves when torch runs each member
        self.colour = 0  # see `colours.py`; 0 while no member has one
        self.has_check = False  # see `checks.py`
        self.is_state = False  # whether its members only initialise state

    @property
    def writes_outside(self) -> bool:
        return not self.written <= self.made

    def takes(self, colour: int, is_check: bool, written: set[int]) -> bool:
        if colour and self.colour not in (0, colour):
            return False
        return not ((is_check or self.has_check) and not (self.written | written) <= self.made)
