"""What `compile` returns: a native callable that stands in for a function or another object."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import graphlift_native as native
from graphlift.adapters.discovery import activate
from graphlift.arrays.adapter import ADAPTERS, OwnCall
from graphlift.diagnostics.logs import logger
from graphlift.interp.functions import refuse_if_opaque
from graphlift.interp.registry import RULES, Result, rule
from graphlift.pristine import shield
from graphlift.reasons import Stop
from graphlift.rules.markers import call_with_setting
from graphlift.runtime.cache import Cache, Options, forward_method
from graphlift.trace.members import immutable_field
from graphlift.trace.trace import Trace
from graphlift.trace.values import Value
from graphlift_sources import label

shield(globals())


_CACHES = weakref.WeakKeyDictionary[Cache, None]()


def all_caches() -> list[Cache]:
    """Unlike the members of a WeakSet, `keyrefs` can be listed while another thread adds one."""
    return list(filter(None, [reference() for reference in _CACHES.keyrefs()]))


def call_target(self: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return self(*args, **kwargs)


class Compiled(native.Dispatcher):
    __slots__ = (
        "__wrapped__",
        "_graphlift_cache",
        "_graphlift_function",
        "_graphlift_is_compiling",
    )
    __wrapped__: Any
    _graphlift_cache: Cache

    def __init__(self, target: Any, cache: Cache, prefix: tuple[Any, ...]) -> None:
        native.Dispatcher.__init__(self, cache.function, prefix, cache.root, cache)
        values = target, cache, cache.function, cache.options.is_compiling
        for name, value in zip(Compiled.__slots__, values, strict=True):
            object.__setattr__(self, name, value)
        cache.dispatcher = weakref.ref(self)

    def __repr__(self) -> str:
        return f"<compiled {self.__wrapped__!r}>"

    def __reduce_ex__(self, protocol: object) -> str | tuple[Any, ...]:
        return wrap, (self.__wrapped__, self._graphlift_cache.options)


def _is_inlined(function: Any) -> bool:
    """Whether a call of it would be interpreted, and so it can be the outermost frame itself."""
    if type(function) is not FunctionType:
        return False
    activate()
    try:
        refuse_if_opaque(function)
    except Stop:
        return False
    return id(function) not in RULES and not any(one.claims(function) for one in ADAPTERS)


class CompiledFunction(Compiled):
    """It has the function's name, docstring and signature, and binds as a method does."""

    def __init__(self, target: Any, cache: Cache, prefix: tuple[Any, ...]) -> None:
        functools.update_wrapper(self, target)
        super().__init__(target, cache, prefix)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or type(self.__wrapped__) is not FunctionType:
            return self
        return MethodType(self, instance)

    def __reduce_ex__(self, protocol: object) -> str | tuple[Any, ...]:
        found: Any = sys.modules.get(self.__module__)
        name: str = vars(self).get("__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else super().__reduce_ex__(protocol)


def _forwarded(name: str) -> Any:
    return property(lambda self: getattr(self.__wrapped__, name))


def _applied(function: Any) -> Any:
    return lambda self, *args: function(self.__wrapped__, *args)


# A callable object, such as a module. All but the call goes to the object itself.
class CompiledObject(Compiled):
    __doc__ = _forwarded("__doc__")
    __module__ = _forwarded("__module__")
    __dict__ = _forwarded("__dict__")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.__wrapped__.__class__  # type: ignore[no-any-return]

    # The dispatcher's own attributes must not hide the object's.
    hits = _forwarded("hits")
    fallbacks = _forwarded("fallbacks")
    entry = _forwarded("entry")

    __setattr__, __delattr__, __dir__ = map(_applied, (setattr, delattr, dir))
    __bool__, __len__ = _applied(bool), _applied(len)
    __iter__, __getitem__ = _applied(iter), _applied(operator.getitem)
    __hash__ = _applied(hash)  # A library finds what it has filed under the object.

    def __eq__(self, other: object) -> Any:
        return self.__wrapped__ == (other.__wrapped__ if type(other) is CompiledObject else other)

    def __getattr__(self, name: str) -> Any:
        if name in ("__wrapped__", "__deepcopy__", "__copy__"):
            raise AttributeError(name)
        target = self.__wrapped__
        if name == "_orig_mod" and self._graphlift_cache.options.stands_in:
            return target
        found = getattr(target, name)
        is_own_method = type(found) is MethodType and found.__self__ is target
        if not is_own_method or name == forward_method(target):
            return found

        def chained(_: object, /, *args: Any, **kwargs: Any) -> Any:
            with _seeing_own_calls(self, found.__func__):
                result = found(*args, **kwargs)
            return self if result is target else result  # `model = model.eval()` stays compiled.

        return MethodType(functools.update_wrapper(chained, found.__func__), target)


def _own_call_of(target: object) -> OwnCall | None:
    activate()
    owners = (one for one in ADAPTERS if one.own_call and one.forward_method(type(target)))
    return next((one.own_call for one in owners), None)


def _left_out(self: object, protocol: object) -> tuple[Any, ...]:
    """A module's own `__getstate__` may keep its compiled call. In the copy, that becomes None."""
    return type(None), ()


class _Passing(functools.partial[Any]):
    """A module's call while one of its methods runs, which may copy the module."""

    __reduce_ex__ = _left_out


@contextlib.contextmanager
def _seeing_own_calls(compiled: CompiledObject, method: Callable[..., Any]) -> Iterator[None]:
    """While a module's method runs, such as a training step, it may call the module itself.

    That call is compiled if this stands for `torch.compile`. Otherwise the user is told, once.
    """
    module, cache = compiled.__wrapped__, compiled._graphlift_cache
    own = _own_call_of(module)
    if own is None or own.attribute in vars(module) or not own.is_interchangeable(module, method):
        yield
        return

    def uncompiled(*args: Any, **kwargs: Any) -> Any:
        if "own call" not in cache.history.warned:
            cache.history.warned.add("own call")
            remedy = "compile(module, inplace=True) compiles such calls"
            logger.warning("%s calls its module uncompiled; %s", label(method), remedy)
        return own.function(module, *args, **kwargs)

    has_run = cache.history.captures or "own call" in cache.history.warned
    if has_run and not cache.options.stands_in:
        yield
        return
    vars(module)[own.attribute] = put = (
        compiled if cache.options.stands_in else _Passing(uncompiled)
    )
    try:
        yield
    finally:
        if vars(module).get(own.attribute) is put:
            del vars(module)[own.attribute]


class CompiledCall(Compiled):
    """What a module that is compiled in place runs. `__wrapped__` is the uncompiled call."""

    __reduce_ex__ = _left_out


def compile_in_place(module: Any, options: Options) -> Compiled:
    module = module.__wrapped__ if type(module) is CompiledObject else module
    if (own := _own_call_of(module)) is None:
        raise TypeError(f"inplace=True needs a library's module, not {type(module).__name__}")
    _CACHES[cache := Cache(own.function, options, module)] = None
    compiled = CompiledCall(MethodType(own.function, module), cache, (module,))
    vars(module)[own.attribute] = compiled
    return compiled


def compiled_part(given: Any) -> Compiled | None:
    """The compiled function or object, also as a bound method or within its module."""
    found: Any = given.__func__ if type(given) is MethodType else given
    if not issubclass(type(found), Compiled) and (own := _own_call_of(found)) is not None:
        found = vars(found).get(own.attribute)
    return found if issubclass(type(found), Compiled) else None


def wrap(target: Callable[..., Any], options: Options) -> Compiled:
    if issubclass(type(target), Compiled):
        target = target.__wrapped__  # type: ignore[attr-defined]
    prefix: tuple[Any, ...]
    if _is_inlined(target):
        cache, prefix = Cache(target, options), ()
    elif type(target) is MethodType and _is_inlined(target.__func__):
        cache, prefix = Cache(target.__func__, options), (target.__self__,)
    else:
        own = _own_call_of(target) if options.stands_in else None
        cache, prefix = Cache(own.from_outside if own else call_target, options, target), (target,)
    _CACHES[cache] = None
    cls = CompiledFunction if inspect.isroutine(target) else CompiledObject
    return cls(target, cache, prefix)


@rule(native.Dispatcher.__call__, keywords=True)
def call_compiled(trace: Trace, compiled: Value, /, *args: Value, **kwargs: Value) -> Result | None:
    """Compiled code that calls compiled code takes it into its own graph."""
    if not issubclass(compiled.cls, Compiled):
        return None
    target = immutable_field(trace, compiled, vars(Compiled)["__wrapped__"])
    setting = immutable_field(trace, compiled, vars(Compiled)["_graphlift_is_compiling"])
    if compiled.cls is CompiledObject and (own := _own_call_of(target.real)) is not None:
        function = immutable_field(trace, compiled, vars(Compiled)["_graphlift_function"])
        if trace.guard_identity(function) is own.from_outside:  # The module may lead back here.
            target, args = function, (target, *args)
    return call_with_setting(trace, trace.guard_value(setting), target, args, kwargs)
