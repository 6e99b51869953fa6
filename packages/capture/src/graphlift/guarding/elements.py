"""The guard on an array that isn't an argument, which a compiler may take for a constant."""

from __future__ import annotations

import hashlib
from typing import Any

from graphlift.arrays.adapter import adapter_of
from graphlift_guards import Equals, Guard, Is
from graphlift_sources import Source, computed


def checksum(array: Any) -> str:
    adapter = adapter_of(type(array))
    assert adapter is not None
    return hashlib.sha256(adapter.element_bytes(array)).hexdigest()[:32]


def guards_of_constant(source: Source, array: Any) -> list[Guard]:
    """They follow those on its metadata. TypeError if its library doesn't show its elements."""
    return [Is(source, array), Equals(computed(checksum, source), checksum(array))]
