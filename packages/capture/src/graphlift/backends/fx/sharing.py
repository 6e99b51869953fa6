"""Compiling each distinct module once: in a graph, across a function's graphs, and on disk.

Code for sizes that change holds only under what the compiler has assumed of them. Those conditions
are kept with it, and are assumed again wherever it is used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, NamedTuple

import torch
import torch.fx

from graphlift.backends.fx.ambient import Modes
from graphlift.backends.fx.backward import backward_settings
from graphlift.backends.fx.blueprints import Code
from graphlift.backends.fx.layouts import storage_of

FxCompiler = Callable[[Any, list[Any]], Any]


class Compiled(NamedTuple):
    code: Any
    assumed: str | None  # an expression of torch's, about the sizes
    held: list[object]  # what the key tells by its address


Memo = Callable[[str, Callable[[], Compiled]], Compiled]


def in_memory(table: MutableMapping[object, Any], context: object) -> Memo:
    def memo(key: str, make: Callable[[], Compiled]) -> Compiled:
        if (context, key) not in table:
            table[context, key] = make()
        return table[context, key]  # type: ignore[no-any-return]

    return memo


class Modules:
    """Those of one graph. `is_lasting` says that a key must hold in other processes."""

    def __init__(self, compiler: FxCompiler, memo: Memo, is_lasting: bool) -> None:
        self._compiler, self._memo, self._is_lasting = compiler, memo, is_lasting
        self._codes: dict[str, Code] = {}

    def code_of(self, module: Any, examples: list[Any], fake_mode: Any) -> Code:
        held: list[object] = []
        key = repr((Modes.now(), *_inputs(module, examples), *self._operations(module, held)))
        if key in self._codes:
            return self._codes[key]
        sizes = [one for one in examples if type(one) is torch.SymInt]
        hints, env = [one.node.hint for one in sizes], fake_mode.shape_env
        make = functools.partial(self._compile, module, examples, fake_mode, sizes, held)
        found = self._memo(key, make)
        if found.assumed and not env.evaluate_guards_expression(found.assumed, hints):
            found = self._memo(f"{key}{hints}", make)
        if found.assumed:
            env.evaluate_guards_expression(found.assumed, sizes)
        return self._codes.setdefault(key, found.code)

    def _compile(
        self, module: Any, examples: list[Any], fake_mode: Any, sizes: list[Any], held: list[object]
    ) -> Compiled:
        with torch._guards.tracing(torch._guards.TracingContext(fake_mode)), backward_settings():
            code, env = self._compiler(module, examples), fake_mode.shape_env
        assumed = sizes and env.produce_guards_expression(
            sizes, guards=env.get_pruned_guards(sizes)
        )
        return Compiled(code, assumed or None, held)

    def _operations(self, module: Any, held: list[object]) -> Iterator[object]:
        position = {node: at for at, node in enumerate(module.graph.nodes)}

        def spelled(part: Any) -> object:
            if type(part) is torch.fx.Node:
                return f"%{position[part]}"
            if not callable(part):
                return type(part), part
            held.append(part)
            return _name(part) if self._is_lasting else id(part)

        for node in position:
            if node.op != "placeholder":
                yield node.op, torch.fx.node.map_aggregate((node.target, node.args), spelled)
                yield dict(torch.fx.node.map_aggregate(node.kwargs, spelled))


def _name(function: Any) -> str:
    """A replica's functions are all of torch or of Python, and can be imported."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return repr(function).partition(" at 0x")[0]
    return f"{getattr(function, '__module__', '')}:{function.__qualname__}"


def _inputs(module: Any, examples: list[Any]) -> Iterator[object]:
    storages: dict[int, int] = {}
    for node, x in zip(module.graph.nodes, examples, strict=False):
        if type(x) is torch.SymInt:
            yield x
            continue
        shared = storages.setdefault(storage_of(x), len(storages))
        yield x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), shared
        yield x.requires_grad, x.is_leaf, node.meta.get("tensor_dict")
