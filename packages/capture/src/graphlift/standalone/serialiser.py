"""What a library provides so that its programs can be saved, and run once they are loaded."""

from __future__ import annotations

import abc
import importlib
from collections.abc import Callable, Container, Mapping
from contextlib import AbstractContextManager
from typing import Any

from graphlift.arrays.adapter import Adapter
from graphlift.ir import ArraySpec

Readings = Mapping[tuple[Any, ...], Any]  # as `Graph.ambient`
State = dict[str, Any]


class Serialiser(abc.ABC):
    """A file is untrusted, so each name that it gives is looked up in an allowlist here.

    Released names must keep their meaning, since they are in users' files.
    """

    members: Container[str]  # the methods and attributes of arrays that a graph may use
    array_types: Mapping[str, type]
    unsafe_keywords: Container[str] = ()  # those that make some operation take an int as an address

    @abc.abstractmethod
    def function(self, name: str) -> Callable[..., Any] | None:
        """The operation of this name, if it touches nothing but arrays and the library's state."""

    @abc.abstractmethod
    def function_name(self, function: Any) -> str | None:
        """The inverse of `function`."""

    @abc.abstractmethod
    def encode(self, value: Any) -> tuple[Any, ...] | None:
        """One of the library's constants, such as a dtype, as a word and its parts."""

    @abc.abstractmethod
    def decode(self, kind: str, *parts: Any) -> Any:
        """The inverse of `encode`. It raises on anything else."""

    @abc.abstractmethod
    def state(self, readings: Readings) -> State:
        """The ambient state that a graph was recorded in, as plain values."""

    @abc.abstractmethod
    def entered(self, state: State) -> AbstractContextManager[object]:
        """Run a graph in that state, and restore the caller's however the graph ends."""

    @abc.abstractmethod
    def address(self, array: Any) -> int | None:
        """Where its first element is. None if the bytes there aren't its elements as they stand."""

    @abc.abstractmethod
    def stride_unit(self, dtype: Any) -> int:
        """The bytes that a stride of one stands for."""

    @abc.abstractmethod
    def write(self, memory: bytearray, offset: int, array: Any) -> None:
        """Copy the elements to where an array with these strides has them, from a byte offset."""

    @abc.abstractmethod
    def view(self, block: Any, offset: int, spec: ArraySpec, is_writeable: bool) -> Any:
        """An array within a `block`. The caller has checked its bounds."""

    def block(self, memory: bytearray, device: Any) -> Any:
        """These bytes on a device."""
        return memory

    def is_writeable(self, array: Any) -> bool:
        return True

    def weight_names(self, module: Any) -> Mapping[int, str]:
        """If it is one of the library's modules, its arrays' qualified names, by their ids."""
        return {}


def serialiser_of(adapter: Adapter) -> Serialiser | None:
    if not adapter.serialiser:
        return None
    found: Serialiser = importlib.import_module(adapter.serialiser).SERIALISER
    return found
