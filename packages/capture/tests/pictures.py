"""Frozen pictures of values, for comparing what two runs of a program left behind.

A picture shows types, contents, order, and which mutable parts are one object. Of an array it
shows the metadata and the elements, and of NumPy's arrays also the layout and shared memory.
This module imports no array library: it looks for those that the test has imported.
"""

import collections
import enum
import itertools
import math
import pickle
import re
import sys
import traceback
import types
from typing import NamedTuple

_ATOMS = (type(None), bool, int, float, complex, range, enum.Enum, types.ModuleType)
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which marks the types written in C.
_ITERATOR_ITEMS = 20


class Tolerance(NamedTuple):
    """For the floating-point elements of arrays. Everything else must still be equal."""

    rtol: float
    atol: float


class Elements(NamedTuple):
    """A copy of an array's elements, and its library's way to compare two such copies."""

    copy: object
    assert_close: object


class Picture:
    """A list of (path, fact). Taking one consumes the first items of any iterator in the value."""

    def __init__(self, tolerance=None, /, **values):
        self.tolerance, self.facts = tolerance, []
        self._seen, self._memory = {}, []
        for name, value in values.items():
            self._add(name, value)
        for (path, one), (other_path, other) in itertools.combinations(self._memory, 2):
            if sys.modules["numpy"].shares_memory(one, other):
                self.facts.append((path, f"shares memory with {other_path}"))
        del self._seen, self._memory

    def difference(self, plain):
        """The first way in which this differs from the picture of the plain run, or None."""
        for ours, theirs in itertools.zip_longest(self.facts, plain.facts, fillvalue=("", None)):
            (path, got), (plain_path, want) = ours, theirs
            if path == plain_path and type(got) is type(want) is Elements:
                try:
                    want.assert_close(got.copy, want.copy, self.tolerance)
                except AssertionError as error:
                    return f"{path} differs:\n{error}"
            elif path != plain_path or got != want:
                return f"\n compiled: {path} is {got}\n plain:    {plain_path} is {want}"
        return None

    def __eq__(self, other):
        return isinstance(other, Picture) and self.difference(other) is None

    def __repr__(self):
        return "\n".join(f"{path} is {fact}" for path, fact in self.facts)

    def _add(self, path, value):
        kind = type(value)
        if (text := _atom(value)) is not None:
            self.facts.append((path, (kind, text)))
            return
        if _has_identity(kind):
            if id(value) in self._seen:
                self.facts.append((path, f"the same object as {self._seen[id(value)][0]}"))
                return
            self._seen[id(value)] = path, value
        self.facts.append((path, _class(kind) if issubclass(kind, BaseException) else kind))
        if (facts := self._array_facts(path, value)) is not None:
            self.facts += [(path, fact) for fact in facts]
        else:
            for step, part in self._parts(value):
                self._add(path + step, part)

    def _array_facts(self, path, value):
        kind = type(value)
        np, torch, jax = map(sys.modules.get, ("numpy", "torch", "jax"))
        if np and issubclass(kind, np.ndarray | np.generic):
            if issubclass(kind, np.ndarray):
                self._memory.append((path, value))
            return _numpy_facts(np, value, self.tolerance)
        if np and issubclass(kind, np.random.Generator):
            return [repr(value.bit_generator.state)]
        if torch and issubclass(kind, torch.Tensor):
            metadata = value.dtype, value.shape, value.device, value.layout, value.requires_grad
            return [metadata, Elements(value.detach().clone(), _assert_close_tensors)]
        if jax and kind.__module__.startswith("jax") and isinstance(value, jax.Array):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            data = np.asarray(jax.random.key_data(value) if is_key else value)
            return [jax.typeof(value), Elements(data, _assert_close_arrays)]
        if hasattr(kind, "__array_namespace__"):
            copy = value.__array_namespace__().asarray(value, copy=True)
            return [(value.dtype, value.shape, value.device), Elements(copy, _assert_equal_items)]
        return None

    def _parts(self, value):
        kind = type(value)
        if kind is types.FunctionType:
            return _attributes(value, "__qualname__", "__doc__")
        if kind is types.MethodType:
            return _attributes(value, "__func__", "__self__")
        if issubclass(kind, BaseException):
            return self._error_parts(value) + _stored(value)
        return [(f"[{at}]", item) for at, item in enumerate(_items(value))] + _stored(value)

    def _error_parts(self, error):
        places = ((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
        lines = [(code.co_name, n) for code, n in places if "test_" in code.co_filename]
        texts = [
            (" as text", (_text(str, error), _text(repr, error))),
            (".__traceback__", repr(lines)),
        ]
        links = _attributes(error, "args", "__cause__", "__context__", "__suppress_context__")
        return [*texts, *links, (".exceptions", getattr(error, "exceptions", None))]


def assert_same(got, want, tolerance=None):
    """For a test that makes its own calls: compare two values as `like_plain` does."""
    __tracebackhide__ = True
    difference = Picture(tolerance, value=got).difference(Picture(tolerance, value=want))
    assert difference is None, difference


def _atom(value):
    """What stands for a value that has no parts, or else None."""
    kind, np, torch = type(value), sys.modules.get("numpy"), sys.modules.get("torch")
    if issubclass(kind, str | bytes):
        return re.sub(r"0x[0-9a-f]{8,}", "0x", repr(value))  # Addresses differ.
    if issubclass(kind, type):
        return _class(value)
    if np and issubclass(kind, np.generic):
        return None
    if kind is float:
        return repr(value), math.copysign(1, value)
    if np and issubclass(kind, np.dtype):
        return repr(value), value.metadata
    if issubclass(kind, _ATOMS) or (torch and kind in (torch.dtype, torch.device, torch.layout)):
        return repr(value)
    return None


def _class(cls):
    """The class itself, or its name if each run may have made its own."""
    found = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return cls if found is cls else repr(cls)


def _has_identity(kind):
    np = sys.modules.get("numpy")
    is_scalar = np and issubclass(kind, np.generic)
    return not (is_scalar or issubclass(kind, tuple | frozenset | types.MethodType))


def _attributes(value, *names):
    return [(f".{name}", getattr(value, name)) for name in names]


def _items(value):
    """A container's items, read past whatever a subclass overrides."""
    kind = type(value)
    if issubclass(kind, dict):
        base = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
        return list(base.items(value))
    if issubclass(kind, list | tuple | set | frozenset | collections.deque):
        base = next(base for base in kind.__mro__ if base.__flags__ & _IMMUTABLE_TYPE)
        return list(base.__iter__(value))
    if kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__"):
        return list(itertools.islice(value, _ITERATOR_ITEMS))
    return [_text(repr, value)] if kind.__flags__ & _IMMUTABLE_TYPE else []


def _text(convert, value):
    try:
        return convert(value)
    except TypeError as error:  # It holds an object whose own `__repr__` is at fault.
        return str(error)


def _stored(value):
    """An instance's slots and its dict."""
    parts = []
    for base in type(value).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if type(member) is types.MemberDescriptorType:
                try:
                    parts.append((f".{name}", member.__get__(value)))
                except AttributeError:
                    parts.append((f".{name}, which is unset,", None))
    if type(value).__dictoffset__:
        parts.append((".__dict__", object.__getattribute__(value, "__dict__")))
    return parts


def _numpy_facts(np, value, tolerance):
    flags = value.flags
    facts = [(value.dtype, value.shape, flags.c_contiguous, flags.f_contiguous, flags.writeable)]
    if value.dtype.hasobject or not (type(value) is np.ndarray or isinstance(value, np.generic)):
        return [*facts, pickle.dumps(value)]
    if tolerance is None:  # A compiler is free to choose the stride of an axis of one element.
        facts.append(value.strides)
    return [*facts, Elements(np.array(value), _assert_close_arrays)]


def _assert_close_arrays(got, want, tolerance):
    if tolerance is not None and want.dtype.kind in "fc":
        sys.modules["numpy"].testing.assert_allclose(got, want, *tolerance)
    else:
        assert got.tobytes() == want.tobytes(), f" compiled: {got!r}\n plain:    {want!r}"


def _assert_close_tensors(got, want, tolerance):
    torch = sys.modules["torch"]
    if want.layout is not torch.strided:
        got, want = got.to_dense(), want.to_dense()
    is_inexact = tolerance is not None and (want.is_floating_point() or want.is_complex())
    rtol, atol = tolerance if is_inexact else (0, 0)
    torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)


def _assert_equal_items(got, want, tolerance):
    assert want.__array_namespace__().all(got == want), f" compiled: {got}\n plain:    {want}"
