"""Constants, functions and templates as JSON.

None, bools, strs and ordinary numbers are themselves. Anything else is `[tag, *parts]`. A function
is never a value: it appears only as a name, which is looked up in an allowlist.
"""

from __future__ import annotations

import builtins
import math
import operator
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphlift import markers
from graphlift.arrays.adapter import ADAPTERS, Adapter
from graphlift.ir import ArraySpec, control_flow
from graphlift.ir.printing import describe
from graphlift.standalone.errors import NotStandalone
from graphlift.standalone.serialiser import Serialiser, serialiser_of
from graphlift.standalone.structures import (
    COLLECTIONS,
    KINDS,
    Collection,
    Instance,
    Omitted,
    Weight,
)
from graphlift_guards import LoadError
from graphlift_sources import label

_BINARY = "add sub mul matmul truediv floordiv mod pow lshift rshift xor".split()
_OPERATORS = [*_BINARY, *[f"i{name}" for name in (*_BINARY, "and", "or")]]
_OPERATORS += "and_ or_ lt le eq ne gt ge neg pos abs invert not_ truth index".split()
_OPERATORS += "getitem setitem".split()
_BUILTINS = "abs bool complex divmod float int len max min pow round".split()
_FUNCTIONS: dict[str, Any] = {
    **{f"operator.{name}": getattr(operator, name) for name in _OPERATORS},
    **{f"builtins.{name}": getattr(builtins, name) for name in _BUILTINS},
    **{f"math.{name}": one for name, one in vars(math).items() if type(one) is type(math.sqrt)},
    "graphlift.check": markers.check,
    "graphlift.cond": control_flow.cond,
    "graphlift.while_loop": control_flow.while_loop,
    "graphlift.fail": control_flow.fail,
}
_FUNCTION_NAMES = {id(function): name for name, function in _FUNCTIONS.items()}
_ERRORS: list[Any] = [one for one in vars(builtins).values() if type(one) is type]
_VALUES: list[Any] = [bool, int, float, complex, str, bytes, type(None), type(...), slice, range]
_VALUES += [tuple, list, dict, *COLLECTIONS]
_VALUES += [cls for cls in _ERRORS if issubclass(cls, Exception)]
_CLASSES: dict[str, Any] = {cls.__name__: cls for cls in _VALUES}
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "list": list, "frozenset": frozenset}
_EXACT_INT_BITS = 53


class Encoder:
    """`references` encodes the leaves that only the caller knows, by their class."""

    def __init__(self, adapters: Iterable[Adapter]) -> None:
        self.used: dict[Adapter, Serialiser] = {}
        self.references: dict[type, Callable[[Any], Any]] = {}
        for adapter in adapters:
            self.serialiser(adapter)

    def serialiser(self, adapter: Adapter) -> Serialiser:
        if (found := self.used.get(adapter) or serialiser_of(adapter)) is None:
            known = " and ".join(sorted(one.name for one in ADAPTERS if one.serialiser))
            hint = f", as those for {known} can" if known else ""
            raise NotStandalone(f"graphlift's adapter for {adapter.name} can't save programs{hint}")
        return self.used.setdefault(adapter, found)

    def _ask(self, question: Callable[[Serialiser], Any]) -> tuple[str, Any] | None:
        """The first library that has an answer, which the file then needs."""
        for adapter in [*self.used, *ADAPTERS]:
            serialiser = serialiser_of(adapter)
            if serialiser is not None and (answer := question(serialiser)):
                self.used[adapter] = serialiser
                return adapter.name, answer
        return None

    def function(self, function: Any) -> str:
        if id(function) in _FUNCTION_NAMES:
            return _FUNCTION_NAMES[id(function)]
        if (found := self._ask(lambda one: one.function_name(function))) is None:
            raise NotStandalone(f"it calls {describe(function)}, which is no plain array operation")
        return ".".join(found)

    def member(self, name: str) -> str:
        if self._ask(lambda one: name in one.members) is None:
            raise NotStandalone(f"it uses an array's .{name}, which is no plain array operation")
        return name

    def array_type(self, cls: type) -> list[str] | None:
        found = self._ask(lambda one: [n for n, known in one.array_types.items() if known is cls])
        return found and [found[0], found[1][0]]

    def spec(self, spec: ArraySpec) -> dict[str, Any]:
        if (cls := self.array_type(spec.type)) is None:
            raise NotStandalone(f"it takes a {label(spec.type)}, which isn't a plain dense array")
        return {
            "type": cls,
            "dtype": self(spec.dtype),
            "shape": list(spec.example_shape),
            "strides": list(spec.strides),
            "device": self(spec.device),
            "requires_grad": spec.requires_grad,
        }

    def __call__(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls is bool or cls is str:
            return value
        if cls is int:
            return value if value.bit_length() < _EXACT_INT_BITS else ["int", hex(value)]
        if cls is float:
            return value if math.isfinite(value) else ["float", struct.pack(">d", value).hex()]
        if cls in self.references:
            return self.references[cls](value)
        if cls is bytes:
            return ["bytes", value.hex()]
        tag, *parts = self._parts(value)
        return [tag, *map(self, parts)]

    def _parts(self, value: Any) -> tuple[Any, ...]:
        cls = type(value)
        if cls in _SEQUENCES.values():
            return label(cls), *value
        if cls is dict:
            return "dict", *[part for pair in value.items() for part in pair]
        if cls is slice or cls is range:
            return cls.__name__, value.start, value.stop, value.step
        if cls is complex:
            return "complex", value.real, value.imag
        if value is ...:
            return ("ellipsis",)
        if cls is type and value in _VALUES:
            return "class", value.__name__
        if cls in (Weight, Omitted, Collection, Instance):
            return cls.__name__.lower(), *vars(value).values()
        if (found := self._ask(lambda one: one.encode(value))) is None:
            what = f"the class {label(value)}" if isinstance(value, type) else f"a {label(cls)}"
            raise NotStandalone(f"it holds {what}, which has no saved form")
        return "library", found[0], *found[1]

    def or_omitted(self, value: Any) -> Any:
        """For a value that the program never reads from the file."""
        cls = type(value)
        if cls is tuple or cls is list:
            return [cls.__name__, *map(self.or_omitted, value)]
        if cls is dict:
            return ["dict", *[self.or_omitted(part) for pair in value.items() for part in pair]]
        try:
            return ["spec", self.spec(value)] if cls is ArraySpec else self(value)
        except NotStandalone:
            return self(Omitted(label(cls)))


def _collection(cls: Any, items: tuple[Any, ...]) -> Collection:
    is_shape = isinstance(cls, type) and issubclass(cls, tuple)
    if not is_shape and cls not in COLLECTIONS:
        raise ValueError(f"{label(cls)} is no collection")
    return Collection(cls, checked(items, tuple))


def _instance(
    module: str, name: str, kind: str, fields: Any, items: Any, attributes: Any
) -> Instance:
    for text in (module, name, *checked(fields, tuple), *checked(attributes, dict)):
        checked(text, str)
    if kind not in KINDS:
        raise ValueError(f"{kind!r} is no kind of object")
    return Instance(module, name, kind, fields, checked(items, tuple), attributes)


def checked(value: Any, *classes: type) -> Any:
    if type(value) not in classes:
        raise ValueError(f"a {label(type(value))} stands where a {label(classes[0])} belongs")
    return value


_MAKERS: dict[str, Callable[..., Any]] = {
    **{tag: lambda *items, cls=cls: cls(items) for tag, cls in _SEQUENCES.items()},
    "int": lambda digits: int(digits, 16),
    "float": lambda bits: struct.unpack(">d", bytes.fromhex(bits))[0],
    "bytes": bytes.fromhex,
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "slice": slice,
    "range": range,
    "complex": complex,
    "ellipsis": lambda: ...,
    "class": _CLASSES.__getitem__,
    "omitted": Omitted,
    "collection": _collection,
    "instance": _instance,
}


class Decoder:
    """`references` decodes the leaves that only the caller knows, by their tag."""

    def __init__(self, serialisers: Mapping[str, Serialiser]) -> None:
        self.serialisers = serialisers
        self.references: dict[str, Callable[..., Any]] = {}

    def function(self, name: str) -> Callable[..., Any]:
        library, _, rest = checked(name, str).partition(".")
        serialiser = self.serialisers.get(library)
        found = _FUNCTIONS.get(name) if serialiser is None else serialiser.function(rest)
        if found is None:
            raise _unknown(name)
        return found

    def member(self, name: str) -> str:
        if not any(checked(name, str) in one.members for one in self.serialisers.values()):
            raise _unknown(name)
        return name

    def keyword(self, name: str) -> str:
        if any(name in one.unsafe_keywords for one in self.serialisers.values()):
            raise LoadError(f"it passes the keyword {name!r}, which takes an address")
        return name

    def array_type(self, library: str, name: str) -> type:
        return self.serialisers[library].array_types[name]

    def spec(self, data: dict[str, Any]) -> ArraySpec:
        shape, strides = [[checked(n, int) for n in data[key]] for key in ("shape", "strides")]
        if min(shape, default=0) < 0:
            raise ValueError(f"an array has the shape {shape}")
        kind = data["type"][0], self.array_type(*data["type"]), self(data["dtype"])
        place = self(data["device"]), checked(data["requires_grad"], bool)
        return ArraySpec(*kind, tuple(shape), tuple(strides), *place)

    def __call__(self, data: Any) -> Any:
        if type(data) is not list:
            return checked(data, str, int, float, bool, type(None))
        tag, *parts = data
        if tag in self.references:
            return self.references[tag](*parts)
        if tag == "library":
            return self.serialisers[parts[0]].decode(*map(self, parts[1:]))
        if tag not in _MAKERS:
            raise ValueError(f"a value has the unknown tag {tag!r}")
        return _MAKERS[tag](*map(self, parts))


def _unknown(name: str) -> LoadError:
    return LoadError(
        f"it calls {name!r}, which isn't known here as a plain array operation. If the file can be "
        "trusted, install the versions of graphlift and the array library that it was saved with"
    )
