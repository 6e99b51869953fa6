"""Weights as views of blocks of bytes, so that they keep their strides and what they share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from graphlift.arrays.adapter import adapter_of
from graphlift.ir import ArraySpec
from graphlift.saving.values import Decoder, Encoder
from graphlift.standalone.errors import NotStandalone
from graphlift.standalone.serialiser import Serialiser
from graphlift_sources import label

_ALIGNMENT = 16  # of a block's start, so that each dtype in it is aligned as it was


def _extent(serialiser: Serialiser, spec: ArraySpec) -> tuple[int, int]:
    """The bytes that the elements span, from the first element."""
    if 0 in spec.shape:
        return 0, 0
    unit = serialiser.stride_unit(spec.dtype)
    reaches = [(n - 1) * step * unit for n, step in zip(spec.shape, spec.strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    return low, sum(reaches) - low + spec.dtype.itemsize


@dataclasses.dataclass
class Block:
    serialiser: Serialiser
    device: Any
    start: int
    end: int
    arrays: list[tuple[Any, int]]  # with their offsets

    def contents(self) -> bytearray:
        """What lies between the elements of a view is no part of the program, and stays zero."""
        memory = bytearray(self.end - self.start)
        for array, offset in self.arrays:
            if 0 not in array.shape:
                self.serialiser.write(memory, offset, array)
        return memory


def describe(weights: dict[str, Any], encoder: Encoder) -> tuple[dict[str, Any], Iterator[Any]]:
    """The table for the manifest, and the blocks. Each is copied only when it is asked for."""
    table: dict[str, Any] = {}
    placed = []
    for at, (name, array) in enumerate(weights.items()):
        adapter = adapter_of(type(array))
        assert adapter is not None
        serialiser, spec = encoder.serialiser(adapter), adapter.spec(array)
        if spec is None or spec.type not in serialiser.array_types.values():
            raise NotStandalone(f"{name} is a {label(type(array))} that isn't a plain dense array")
        table[name] = {"spec": encoder.spec(spec), "writeable": serialiser.is_writeable(array)}
        low, high = _extent(serialiser, spec)
        address = serialiser.address(array) if high else None
        space = adapter.name, str(spec.device), -1 if address is not None else at
        address = -low if address is None else address
        placed.append((space, address + low, address + high, address, name, serialiser, spec))
    blocks: dict[str, Block] = {}
    last_space = block = None
    for space, start, end, address, name, serialiser, spec in sorted(placed, key=lambda p: p[:2]):
        if block is None or space != last_space or start >= block.end:
            block = Block(serialiser, spec.device, start - start % _ALIGNMENT, end, [])
        last_space, block.end, blocks[name] = space, max(block.end, end), block
        block.arrays.append((weights[name], address - block.start))
        table[name]["offset"] = address - block.start
    numbered: dict[int, tuple[int, Block]] = {}  # In the weights' order, whatever the addresses.
    for name, entry in table.items():
        entry["block"] = numbered.setdefault(id(blocks[name]), (len(numbered), blocks[name]))[0]
    return table, (block.contents() for _, block in numbered.values())


def restore(
    table: dict[str, Any], decoder: Decoder, read_block: Callable[[int], bytearray]
) -> dict[str, Any]:
    blocks: dict[int, tuple[Any, int, object]] = {}
    weights = {}
    for name, entry in table.items():
        spec, number, offset = decoder.spec(entry["spec"]), entry["block"], entry["offset"]
        serialiser = decoder.serialisers[spec.library]
        if number not in blocks:
            memory = read_block(number)
            blocks[number] = serialiser.block(memory, spec.device), len(memory), spec.library
        block, size, library = blocks[number]
        low, high = _extent(serialiser, spec)
        if type(offset) is not int or offset + low < 0 or offset + high > size:
            raise ValueError(f"the weight {name!r} doesn't fit its block")
        if library != spec.library:
            raise ValueError(f"the weight {name!r} is in another library's block")
        weights[name] = serialiser.view(block, offset, spec, bool(entry["writeable"]))
    return weights
