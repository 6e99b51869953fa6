"""The adapter protocol, and the adapters that are in use."""

from __future__ import annotations

import abc
import contextlib
import copy
import functools
import operator
import weakref
from collections.abc import Callable, Container, Hashable, Sequence
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.arrays.operations import Operation
from graphlift.arrays.provenance import is_defined_in
from graphlift.arrays.spellings import STANDARD, spelling_of
from graphlift.introspection import mro_of
from graphlift.ir import ArraySpec, Node, Prim
from graphlift_guards import Guard
from graphlift_sources import Source

_ELEMENT = ("dtype", "device")


class OwnCall(NamedTuple):
    """How a library's module is made to run a compiled call when it is called."""

    attribute: str  # that holds the compiled call
    function: Callable[..., Any]  # what to compile for that: `function(module, *args, **kwargs)`
    from_outside: Callable[..., Any]  # likewise, for one that can also stand for the module
    # Whether the attribute may hold that while this function runs as a method of the module.
    is_interchangeable: Callable[[Any, Callable[..., Any]], bool]


class Adapter(abc.ABC):
    """An array library. Whatever its methods don't vouch for runs as plain Python."""

    name: str
    nests = False  # whether the library reuses the buffers of unnamed temporaries
    warns = False  # whether its operations warn about their data, so each needs the user's line
    fixed_types = False  # whether a result's type and element type never depend on array data
    rank_names: Container[str] = ("ndim",)  # metadata that gives the number of axes
    size_names: Container[str] = ("shape", "size")  # and that gives the sizes, or their product
    writable_values: Container[type] = ()  # value types that have an attribute which can be set
    has_hidden_state: Container[str] = ()  # metadata about which `hidden_state` is asked
    member_tables: Container[str] = ()  # private dicts whose items users write as attributes
    views: Container[str] = ()  # prims whose result always shares its elements with `x`
    own_call: OwnCall | None = None
    loop_rules = ""  # a module of graphlift's that teaches loop kernels the library
    serialiser = ""  # likewise, one whose `SERIALISER` lets the library's programs be saved

    @abc.abstractmethod
    def is_array_type(self, cls: type) -> bool:
        """Whether exactly this class is one of its arrays. A subclass needn't be."""

    @abc.abstractmethod
    def is_value_type(self, cls: type) -> bool:
        """Whether instances are immutable values that `==` tells apart, such as dtypes."""

    @abc.abstractmethod
    def spec(self, array: Any) -> ArraySpec | None:
        """The array's metadata, or None if such an array can't be in a graph."""

    @abc.abstractmethod
    def claims(self, function: Any) -> bool:
        """Whether calls of this function, or unbound method, are for `describe` to judge."""

    @abc.abstractmethod
    def describe(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Operation | None:
        """What the call would do, or None if it can't be a node. It must not make the call.

        `function` is one that the adapter claims, one from `operator`, or the descriptor of an
        array's attribute.
        """

    @abc.abstractmethod
    def metadata_kind(self, name: str) -> str | None:
        """For an attribute or method that only reads metadata, which kind it reads.

        "shape" is about sizes and layout, and "element" about the type of the elements or their
        device. "input" is state that only an input is known to have, and that gets a guard of its
        own when it is read. "attached" is such state that no operation changes, and that the
        program may clear by assigning None.
        """

    @abc.abstractmethod
    def memory(self, array: Any) -> Hashable:
        """A key that arrays which share an allocation have in common."""

    def is_scalar_type(self, cls: type) -> bool:
        """Whether this array type is an immutable scalar, fully described by the type."""
        return False

    def is_subclass(self, cls: type) -> bool:
        """Whether this array type may override the library's operations."""
        return False

    def is_handle_type(self, cls: type) -> bool:
        """Whether instances are opaque state, such as a random generator, that operations take."""
        return False

    def takes_numbers(self, function: Any) -> bool:
        """Whether the call treats another library's 64-bit scalar just as a Python number."""
        return False

    def takes_foreign(self, function: Any, array: Any) -> bool:
        """Whether the call reads this array of another library's as it would one of its own."""
        return False

    def takes_class(self, function: Any, cls: type) -> bool:
        """Whether the call takes this mutable class, and does no more than make an instance."""
        return False

    def marked_dims(self, array: Any) -> dict[int, bool]:
        """The axes that the library's own marks call dynamic (True) or static (False)."""
        return {}

    def saved_state(self, args: Sequence[Any]) -> Callable[[], object] | None:
        """A function that puts back the random state that a stateful operation would use."""
        return None

    def warning_always(self) -> contextlib.AbstractContextManager[object]:
        """A block in which a warning that the library gives only once is given, but not used up."""
        return contextlib.nullcontext()

    def is_parameter(self, array: Any) -> bool:
        """Whether it is a model's weight, whose sizes `dynamic=True` leaves fixed."""
        return False

    def is_lazy(self, array: Any) -> bool:
        """Whether its elements are conjugated or negated as they are read."""
        return False

    def synchronise(self, array: Any) -> None:  # noqa: B027
        """Wait until it has been computed, if the library works asynchronously."""

    def copy(self, array: Any) -> Any:
        """An array with the same elements, and memory of its own."""
        return copy.deepcopy(array)

    def element_bytes(self, array: Any) -> Any:
        """Its elements as a contiguous buffer, for a checksum. TypeError if they can't be had."""
        return memoryview(array).tobytes()

    def forward_method(self, cls: type) -> str | None:
        """For a class of the library's modules, the method that gets the arguments of a call."""
        return None

    def is_own(self, cls: type, name: str, member: Any) -> bool:
        """Whether the library itself gave its array class this member, or one that it relies on."""
        packages = {self.name, *[str(base.__module__).partition(".")[0] for base in mro_of(cls)]}
        return is_defined_in(member, packages - {"builtins"})

    def relies_on(self, name: str) -> Sequence[tuple[ModuleType | None, str]]:
        """What an operator written in Python calls by name: in a module, or on the array."""
        return ()

    def hidden_state(self, name: str, found: Any, array: Any) -> Callable[[Any], Any] | None:
        """A pure C function of this input, if a result's metadata `name` was `found` because of it.

        It is for what costs too much to guard on every input, and is guarded only at such a read.
        """
        return None

    def write_changes_metadata(self, written: Any, operands: Sequence[Any]) -> bool:
        """Whether writing from these arrays changes the metadata of all that share its `base`."""
        return False

    @staticmethod
    def base(array: Any) -> object:
        """The array that it is a view of, or itself. Guards call this."""
        return array

    def guard(self, source: Source, array: Any, dynamic_dims: Sequence[int]) -> Sequence[Guard]:
        """Guards that hold for arrays with this one's metadata, but for the sizes of those axes."""
        try:
            return [guards.ArrayMatches.like(source, array, dynamic_dims)]
        except TypeError:  # It offers no C interface.
            pass
        shape = sources.attribute(source, "shape")
        fixed = [axis for axis in range(len(array.shape)) if axis not in dynamic_dims]
        return [
            guards.TypeIs(source, type(array)),
            *[
                _equal(sources.attribute(source, name), getattr(array, name))
                for name in _ELEMENT
                if hasattr(array, name)  # The scalars of NumPy 2.0 have no device.
            ],
            guards.Length(shape, len(array.shape)),
            *[guards.Equals(sources.tuple_item(shape, axis), array.shape[axis]) for axis in fixed],
        ]

    def prim(self, node: Node) -> Prim | None:
        """The prim of a recorded operation. By default, a name means what it does in NumPy."""
        return STANDARD.bind(*spelling_of(node), node.kwargs)

    def symbolic_shape(self, node: Node, shapes: dict[Node, Any], env: Any) -> Any:
        """For an operation with no shared rule, its result's shape, or a list of them, or None.

        `shapes` has each input's shape, or its expression if it is an int.
        """
        return None

    def ambient(self) -> Sequence[tuple[Callable[..., Any], tuple[Any, ...]]]:
        """Calls that read the state of the library on which its operations depend."""
        return ()

    def intercepted(self) -> bool:
        """Whether a mode is active that runs the user's code inside operations."""
        return False

    def is_capturable(self) -> bool:
        """Whether operations can be captured under the modes that are active."""
        return not self.intercepted()

    def excludes(self, function: Any, code: CodeType) -> bool:
        """Whether this Python function must run for real instead of being interpreted."""
        return False


def _equal(source: Source, value: object) -> Guard:
    """A dtype or a device needn't have a hash, without which `Equals` takes it for mutable."""
    if type(value).__hash__ is None:
        return guards.predicate(operator.eq, source, sources.constant(value))
    return guards.Equals(source, value)


ADAPTERS: list[Adapter] = []


class _Verdicts(dict[int, Any]):
    """What the adapters say of each class, by the id of one that is alive."""

    def __init__(self, judge: Callable[[type], Any]) -> None:
        self._judge = judge
        self._watched: dict[int, weakref.ref[type]] = {}

    def work_out(self, cls: type) -> Any:
        key, count = id(cls), len(ADAPTERS)
        verdict = self._judge(cls)
        if count == len(ADAPTERS):  # If not, another thread has just added one.
            self._watched[key] = weakref.ref(cls, functools.partial(self._forget, key))
            self[key] = verdict
        return verdict

    def _forget(self, key: int, _: object) -> None:
        self.pop(key, None)
        self._watched.pop(key, None)


_OWNERS = _Verdicts(lambda cls: next((one for one in ADAPTERS if one.is_array_type(cls)), None))
_VALUE_TYPES = _Verdicts(lambda cls: any(one.is_value_type(cls) for one in ADAPTERS))


def register(adapter: Adapter) -> None:
    ADAPTERS.append(adapter)
    _OWNERS.clear()
    _VALUE_TYPES.clear()


def adapter_of(cls: type) -> Adapter | None:
    try:
        return _OWNERS[id(cls)]  # type: ignore[no-any-return]
    except KeyError:
        return _OWNERS.work_out(cls)  # type: ignore[no-any-return]


def is_library_value(cls: type) -> bool:
    """Whether some adapter calls this a value type."""
    try:
        return _VALUE_TYPES[id(cls)]  # type: ignore[no-any-return]
    except KeyError:
        return _VALUE_TYPES.work_out(cls)  # type: ignore[no-any-return]


def is_writable_value(cls: type) -> bool:
    return any(cls in one.writable_values for one in ADAPTERS)
