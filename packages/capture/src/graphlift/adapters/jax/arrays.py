"""JAX's arrays are immutable, and abstract evaluation tells what a result's shape depends on."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import config
from jax._src.core import trace_state_clean

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import EVERYWHERE, Operation, is_operator
from graphlift.arrays.provenance import original
from graphlift.bytecode.operators import BINARY, COMPARISONS, FUNCTIONS, IN_PLACE
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, rule
from graphlift.interruptions import failures
from graphlift.ir import ArraySpec, Node, Prim
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.recorder.operations import record
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Value
from graphlift_guards import Guard
from graphlift_sources import Source

_NUMPY = (jnp, jnp.linalg, jnp.fft)
_NAMESPACES = (*_NUMPY, jax.nn, jax.lax, jax.random)
# They do more than compute, or answer questions in Python values. Each call is a break.
_NOT_OPERATIONS = frozenset(
    "array_repr array_str can_cast create_token finfo from_dlpack frombuffer fromfile fromiter "
    "get_printoptions iinfo infeed isdtype isscalar issubdtype iterable load outfeed printoptions "
    "promote_types result_type rng_uniform save savez set_printoptions".split()
)
_MEMBERS = (
    "T all any argmax argmin argsort astype clip conj copy cumprod cumsum diagonal dot flatten "
    "imag item mT max mean min nonzero prod ptp ravel real repeat reshape round sort squeeze std "
    "sum swapaxes take trace transpose var view"
)
_CHUNK = 100  # rows that JAX takes apart at once, as an array is iterated
_UPDATES = "get set add subtract multiply mul divide power min max"
_INTERPRETED = ("_IndexUpdateHelper.", "_IndexUpdateRef.__init")  # They only build `x.at[index]`.
_INTERPRETED_MODULES = ("jax._src.tree", "jax._src.tree_util")  # `pytrees.py` has their C code.
_METADATA = {
    **dict.fromkeys(("shape", "ndim", "size"), "shape"),
    **dict.fromkeys(("dtype", "weak_type", "__array_namespace__"), "element"),
}
ATTRIBUTES = frozenset({"at", *_MEMBERS.split(), *_METADATA})  # that arrays and tracers share
_SETTINGS = (
    "enable_x64 numpy_dtype_promotion numpy_rank_promotion default_device default_prng_impl "
    "debug_nans debug_infs disable_jit"
)
_settings = operator.attrgetter(*[f"{name}.value" for name in _SETTINGS.split()])
_ARRAYS = (jax.Array, np.ndarray, np.generic)
_JITTED = (type(jax.jit(abs)), jnp.ufunc)
_AS_JITTED = (original(jnp, "where"), original(jax.nn, "one_hot"))  # They check, and call one.
_OPERATORS = (*COMPARISONS, *[table[name] for table in (FUNCTIONS, IN_PLACE) for name in BINARY])
_signature = operator.attrgetter("aval", "sharding")  # An aval has shape, dtype and weak type.
# The same for an array on one device, without the Python that reads and compares a sharding.
_local_signature = operator.attrgetter("aval", "_sharding._device")


def indexed(array: Any, index: Any, how: str, *args: Any, **kwargs: Any) -> Any:
    """`array.at[index].how(...)` as one operation."""
    return getattr(array.at[index], how)(*args, **kwargs)


def rows(array: Any) -> tuple[Any, ...]:
    """All that iterating gives, as one operation."""
    return tuple(array)


def is_numpy(array: Any) -> bool:
    """Whether it is a NumPy array or scalar of numbers, and of no subclass."""
    cls = type(array)
    is_own = cls is np.ndarray or (issubclass(cls, np.generic) and cls is array.dtype.type)
    return is_own and array.dtype.kind in "biufc"


class Jax(Adapter):
    name = "jax"
    fixed_types = warns = True

    def __init__(self) -> None:
        self._types: set[type] = set()
        self._functions = {
            id(function): function
            for namespace in _NAMESPACES
            for name in vars(namespace).keys() - _NOT_OPERATIONS
            if name[0] != "_" and _is_function(function := original(namespace, name, "jaxlib"))
        }
        self._numpy = {id(one) for namespace in _NUMPY for one in vars(namespace).values()}

    def is_array_type(self, cls: type) -> bool:
        # By name, because making an array to see its class would start JAX's devices.
        if cls not in self._types:
            if type.__dict__["__name__"].__get__(cls) not in ("ArrayImpl", "PRNGKeyArray"):
                return False
            if not cls.__module__.startswith(("jax.", "jaxlib.")):
                return False
            self._learn(cls)
        return True

    def _learn(self, cls: Any) -> None:
        self._types.add(cls)
        for name in (*_MEMBERS.split(), *_METADATA):
            member = getattr(cls, name, None)
            function = member.fget if type(member) is property else member
            if type(function) is FunctionType and self.is_own(cls, name, function):
                self._functions[id(function)] = function
                self._numpy.add(id(function))
        if self.is_own(cls, "__iter__", iterate := getattr(cls, "__iter__", None)):
            rule(iterate)(_iterate)
        if type(helper := getattr(getattr(cls, "at", None), "fget", None)) is type:
            reference = type(helper(None)[0])
            # A method with two names gets one rule.
            names = [name for name in _UPDATES.split() if hasattr(reference, name)]
            for method, name in {getattr(reference, name): name for name in names}.items():
                rule(method, keywords=True)(functools.partial(_update, name))

    def is_value_type(self, cls: type) -> bool:
        return cls is type(jnp.float32) or cls is jax.lax.Precision

    def spec(self, array: Any) -> ArraySpec | None:
        return ArraySpec("jax", type(array), array.dtype, array.shape, (), array.sharding)

    def guard(self, source: Source, array: Any, dynamic_dims: Sequence[int]) -> Sequence[Guard]:
        try:
            read, signature = _local_signature, _local_signature(array)
        except AttributeError:
            read, signature = _signature, _signature(array)
        matches = guards.Equals(sources.computed(read, source), signature)
        return [guards.TypeIs(source, type(array)), matches]

    def marked_dims(self, array: Any) -> dict[int, bool]:
        return dict.fromkeys(range(array.ndim), False)  # XLA compiles for each shape anyway.

    def claims(self, function: Any) -> bool:
        return id(function) in self._functions

    def takes_foreign(self, function: Any, array: Any) -> bool:
        """Only a call that goes straight to `jit` treats NumPy's array as it does a tracer."""
        is_binary = any(function is one for one in _OPERATORS) and not _is_power(function)
        is_jitted = type(function) in _JITTED or any(function is one for one in _AS_JITTED)
        return (is_binary or is_jitted) and is_numpy(array)

    def describe(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Operation | None:
        if function is operator.setitem or not (
            is_operator(function)
            or function is indexed
            or function is rows
            or self.claims(function)
        ):
            return None
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        for kinds in ((*_ARRAYS, float), _ARRAYS):
            if _traces(function, args, kwargs, kinds):
                if function is indexed or (is_operator(function) and not _is_power(function)):
                    return Operation(data=EVERYWHERE)
                data = {
                    place
                    for place, value in given
                    if any(isinstance(leaf, kinds) for leaf in jax.tree.leaves(value))
                }
                return Operation(data=data)
        return Operation(static=False, typed=False)

    def prim(self, node: Node) -> Prim | None:
        """Only `jax.numpy` follows NumPy: `lax.max` is no reduction."""
        key = id(node.target)
        return None if key in self._functions and key not in self._numpy else super().prim(node)

    def metadata_kind(self, name: str) -> str | None:
        return _METADATA.get(name)

    def memory(self, array: Any) -> Hashable:
        return id(array)

    def synchronise(self, array: Any) -> None:
        array.block_until_ready()

    def ambient(self) -> Sequence[tuple[Callable[..., Any], tuple[Any, ...]]]:
        return [(trace_state_clean, ()), (_settings, (config,))]

    def intercepted(self) -> bool:
        checks_results = jax.config.jax_debug_nans or jax.config.jax_debug_infs
        return not trace_state_clean() or bool(checks_results)

    def excludes(self, function: Any, code: CodeType) -> bool:
        module = str(function.__globals__.get("__name__"))
        is_interpreted = module in _INTERPRETED_MODULES or code.co_qualname.startswith(_INTERPRETED)
        return module.partition(".")[0] in ("jax", "jaxlib") and not is_interpreted


def _is_function(value: Any) -> bool:
    if isinstance(value, type):
        return type(value) is type(jnp.float32)
    return callable(value) and not str(getattr(value, "__module__", "")).startswith("numpy")


def _is_power(function: Any) -> bool:
    """JAX treats an int exponent as part of the operation."""
    return function is operator.pow or function is operator.ipow


def _traces(function: Any, args: Sequence[Any], kwargs: dict[str, Any], kinds: Any) -> bool:
    """Whether JAX finds the result's metadata without the values of arguments of these kinds."""
    leaves, tree = jax.tree.flatten((tuple(args), kwargs))
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, kinds)]

    def call(*abstract: Any) -> Any:
        given = dict(zip(places, abstract, strict=True))
        args, kwargs = tree.unflatten([given.get(at, leaf) for at, leaf in enumerate(leaves)])
        return function(*args, **kwargs)

    try:
        jax.eval_shape(call, *[leaves[at] for at in places])
    except failures():
        return False
    return True


def _update(how: str, trace: Trace, reference: Value, /, *args: Value, **kwargs: Value) -> Result:
    return run(trace, _as_indexed, reference, Constant(how), *args, **kwargs)


def _iterate(trace: Trace, array: Value) -> Result | None:
    shape = guard_metadata(trace, array, JAX).shape if array_adapter(array) is JAX else ()
    if not shape or not 0 < shape[0] <= _CHUNK:
        return None
    return run(trace, _each, record(trace, JAX, rows, [array]))


def _each(items: tuple[Any, ...]) -> Iterator[Any]:
    yield from items


def _as_indexed(reference: Any, how: str, /, *args: Any, **kwargs: Any) -> Any:
    return indexed(reference.array, reference.index, how, *args, **kwargs)


@rule(indexed, keywords=True)
def record_update(trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
    return record(trace, JAX, indexed, args, kwargs)


JAX = Jax()
