"""Guards on all that a call can reach, whichever path it takes. Nothing is run.

It is a conservative reachability analysis. From the function and its arguments, it follows each
global and free variable that the code loads, and every part of each container and instance. Of a
module or a class it follows the members that any reached code names. It stops at C code that is
known to read nothing but its arguments, and refuses whatever else it can't see into.
"""

from __future__ import annotations

import collections
import functools
import importlib.util
import operator
import sys
import types
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift import limits
from graphlift.arrays.adapter import ADAPTERS, Adapter, adapter_of, is_library_value
from graphlift.backends import COMPILER_PACKAGES
from graphlift.bytecode.code import Line
from graphlift.bytecode.ops import Op
from graphlift.guarding import names
from graphlift.guarding.elements import guards_of_constant
from graphlift.interp.functions import builtins_of
from graphlift.interp.registry import C_METHODS, RULES
from graphlift.introspection import dict_of
from graphlift.reasons import GraphCaptureError
from graphlift.rules.construction import layout_of
from graphlift.standalone.structures import slots_of
from graphlift.trace.values import ATOMS, NUMBERS
from graphlift_sources import Source, label

# Standard modules whose results follow from what they are given, but for the builtins below.
_PURE_MODULES = frozenset(
    "builtins abc _abc bisect _bisect cmath collections _collections _collections_abc contextlib "
    "dataclasses enum _functools heapq _heapq itertools math numbers operator _operator reprlib "
    "types typing _warnings".split()
)
_IMPURE_BUILTINS = frozenset("__import__ breakpoint eval exec globals input open".split())
_FRAME_WORDS = frozenset("__globals__ __builtins__ __subclasses__ __closure__ f_globals".split())
# They read an attribute by a name that the code may have computed.
_REFLECTIVE = (getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller)
_REFLECTIVE_WORDS = frozenset({"__dict__", "__getattribute__"})
_DESCRIPTORS = (
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType),
    type(vars(Line)["at"]),
)
_METHODS = (FunctionType, staticmethod, classmethod, property)
# The C classes that can be seen into, with the fields that they have besides any items.
_FIELDS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((object, types.SimpleNamespace, tuple, list, set, frozenset), ()),
    **dict.fromkeys((dict, collections.OrderedDict), ()),
    collections.defaultdict: ("default_factory",),
    collections.deque: ("maxlen",),
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    **dict.fromkeys((staticmethod, classmethod), ("__func__",)),
}
_PLAIN_VALUE: dict[type, Any] = {int: int.__int__, float: float.__float__, str: str.__str__}
_INSTANCE_DICT = sources.instance_dict(sources.local("instance", 0))


class _Item(NamedTuple):
    source: Source
    value: Any
    is_argument: bool
    line: Line | None  # that leads to it


def _package(module: object) -> str:
    return module.partition(".")[0] if type(module) is str else ""


def _library(module: object) -> Adapter | None:
    return next((one for one in ADAPTERS if one.name == _package(module)), None)


def _vouching(function: Any) -> Adapter | None:
    """The library whose operation it is. A builtin that only has a rule may read a setting."""
    has_rule = id(function) in RULES and type(function) not in (BuiltinFunctionType, FunctionType)
    found = _library(getattr(function, "__module__", None)) if has_rule else None
    return found or next((one for one in ADAPTERS if one.claims(function)), None)


def _is_trusted(cls: type) -> bool:
    """Whether its methods read nothing but the instance, their arguments and a library's state."""
    home = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    if layout_of(cls) is not cls and home.get(cls.__name__) is not cls:
        return False  # One that `exec` or `make_dataclass` made claims to be of a standard module.
    if (adapter := _library(cls.__module__)) is not None:
        return adapter.forward_method(cls) is None  # A module also runs hooks from elsewhere.
    package = _package(cls.__module__)  # A compiler's classes are the types in its language.
    return package in _PURE_MODULES or package in COMPILER_PACKAGES or cls is functools.partial


class Reach:
    def __init__(self, found: guards.GuardSet, why: str, frees_arguments: bool) -> None:
        self._guards, self._why, self._frees_arguments = found, why, frees_arguments
        self._pending = collections.deque[_Item]()
        self._added: set[Source] = set()
        self._first: dict[int, _Item] = {}  # of each object that has an identity, by its id
        self._words: set[str] = set()
        self._is_reflective = False
        self._by_name: list[Callable[[], None]] = []  # to run again when there are more words
        self._adapters: set[Adapter] = set()
        self._line: Line | None = None

    def add(self, source: Source, value: Any, is_argument: bool = False) -> None:
        if source not in self._added:
            self._added.add(source)
            self._pending.append(_Item(source, value, is_argument, self._line))

    def finish(self) -> None:
        while self._pending:
            while self._pending:
                item = self._pending.popleft()
                self._line = item.line
                if len(self._added) > limits.WALKED_ITEMS:
                    self._refuse(f"more than {limits.WALKED_ITEMS:,} objects")
                self._visit(item)
            for follow in self._by_name:
                follow()
        # `is` can tell an argument from another object that is just like it.
        given = [item.source for item in self._first.values() if item.is_argument]
        others = [item.source for item in self._first.values() if not item.is_argument]
        if given:
            self._require(guards.Distinct(given, others))

    def _require(self, guard: guards.Guard) -> None:
        self._guards.add(guard, self._line)

    def _refuse(self, what: str) -> NoReturn:
        raise GraphCaptureError(
            str(self._line or "guards_of"),
            f"the call may read {what}, which no guard can cover. Every path has to be covered "
            f"({self._why})",
            "Read it outside the function, and pass the result as an argument.",
        )

    def _visit(self, item: _Item) -> None:
        source, value, is_argument, _ = item
        cls = type(value)
        adapter = adapter_of(cls)
        is_number = cls in NUMBERS or cls is complex or (adapter and adapter.is_scalar_type(cls))
        if is_number and is_argument and self._frees_arguments:
            return self._require(guards.TypeIs(source, cls))
        if cls is str:
            self._words.update(names.fields_in(value))
        if is_number or cls in ATOMS or is_library_value(cls):
            return self._require(guards.Equals(source, value))
        if cls is not tuple:  # A getter may make a new one each time.
            first = self._first.setdefault(id(value), item)
            if first is not item:
                self._require(guards.Same(source, first.source))
                if is_argument or not first.is_argument:
                    return None
            if not is_argument:
                self._require(guards.Is(source, value))
        if adapter is not None:
            return self._array(item, adapter)
        if issubclass(cls, type):
            return self._class(source, value)
        if issubclass(cls, ModuleType):
            return self._module(source, value)
        if (owner := _vouching(value)) is not None:
            self._use(owner)
            return self._require(guards.Is(source, value))
        if cls is FunctionType:
            return self._function(source, value)
        if cls is BuiltinFunctionType or cls in C_METHODS or cls in _DESCRIPTORS:
            return self._builtin(source, value)
        if any(one.is_handle_type(cls) for one in ADAPTERS):  # Each call draws anew.
            return self._require(guards.TypeIs(source, cls))
        return self._instance(item)

    def _use(self, adapter: Adapter) -> None:
        if adapter not in self._adapters:
            self._adapters.add(adapter)
            if adapter.intercepted():
                self._refuse(f"anything, through a mode of {adapter.name}")
            for function, args in adapter.ambient():
                self._require(guards.Equals(sources.ambient(function, *args), function(*args)))

    def _array(self, item: _Item, adapter: Adapter) -> None:
        source, array, is_argument, _ = item
        self._use(adapter)
        if adapter.is_subclass(type(array)) or (spec := adapter.spec(array)) is None:
            self._refuse(f"{source}, which isn't a plain array of numbers")
        free = range(len(spec.shape)) if is_argument and self._frees_arguments else ()
        try:
            constant = [] if is_argument else guards_of_constant(source, array)
        except TypeError:
            self._refuse(f"the elements of {source}")
        for guard in (*adapter.guard(source, array, free), *constant):
            self._require(guard)
        self._attributes(item)

        def follow() -> None:
            for name in self._words:
                if adapter.metadata_kind(name) in ("input", "attached"):
                    self.add(sources.attribute(source, name), getattr(array, name), is_argument)

        self._by_name.append(follow)

    def _builtin(self, source: Source, value: Any) -> None:
        self._require(guards.Is(source, value))
        self._is_reflective |= any(value is one for one in _REFLECTIVE)
        owner = value.__self__ if type(value) is BuiltinFunctionType else None
        if owner is not None and not isinstance(owner, ModuleType):
            self.add(sources.attribute(source, "__self__"), owner)
        elif type(value) is BuiltinFunctionType:
            is_impure = value.__module__ == "builtins" and value.__name__ in _IMPURE_BUILTINS
            if is_impure or value.__module__ not in _PURE_MODULES:
                self._refuse(f"whatever {source}() reads")
        elif type(value) in C_METHODS and not _is_trusted(value.__objclass__):
            self._refuse(f"whatever {source}() reads")

    def _function(self, source: Source, function: FunctionType) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        self._require(guards.TypeIs(source, FunctionType))
        self._require(guards.Is(sources.function_code(source), code))
        self._attributes(_Item(source, function, False, self._line))
        if _package(module) in _PURE_MODULES:
            return self._require(guards.Is(source, function))
        if any(one.excludes(function, code) for one in ADAPTERS):
            self._refuse(f"whatever {source}() reads")
        scope = sources.field(source, vars(FunctionType)["__globals__"])
        self._require(guards.Is(scope, function.__globals__))
        self.add(sources.function_defaults(source), function.__defaults__)
        self.add(sources.function_kwdefaults(source), function.__kwdefaults__)
        for part in names.nested_code(code):
            self._code(source, function, part)
        return None

    def _code(self, source: Source, function: FunctionType, code: CodeType) -> None:
        words, free = names.words(code), function.__code__.co_freevars
        self._line = Line(code, 0)
        if found := words & _FRAME_WORDS:
            self._refuse(f"anything, through {min(found)}")
        self._words |= words
        self._is_reflective |= not words.isdisjoint(_REFLECTIVE_WORDS)
        for op, name, attributes, self._line in names.loads(code):
            if op is Op.IMPORT:
                self._import(name, function.__globals__.get("__package__"))
            elif op is Op.LOAD_GLOBAL:
                for scope in (function.__globals__, builtins_of(function.__globals__)):
                    if self._member(sources.constant(scope), scope, name, attributes):
                        break
            elif name in free:
                cell = sources.tuple_item(sources.function_closure(source), free.index(name))
                try:
                    value = (function.__closure__ or ())[free.index(name)].cell_contents
                except ValueError:
                    self._require(guards.Absent(sources.cell_contents(cell)))
                else:
                    self._chain(sources.cell_contents(cell), value, attributes)

    def _member(self, source: Source, scope: Any, name: str, attributes: tuple[str, ...]) -> bool:
        """Whether the namespace has this name."""
        if name not in scope:
            self._require(guards.Contains(source, name, False))
            return False
        self._chain(sources.dict_item(source, name), scope[name], attributes)
        return True

    def _chain(self, source: Source, value: Any, attributes: tuple[str, ...]) -> None:
        """Of a module that only serves to name one of its members, nothing else can be read."""
        if type(value) is not ModuleType or not attributes:
            return self.add(source, value)
        self._require(guards.Is(source, value))
        self._require(guards.TypeIs(source, ModuleType))
        name, rest = attributes[0], attributes[1:]
        is_known = _library(value.__name__) or _package(value.__name__) in COMPILER_PACKAGES
        if is_known and name not in vars(value) and hasattr(value, name):  # It imports on demand.
            return self._chain(sources.attribute(source, name), getattr(value, name), rest)
        if not self._member(sources.instance_dict(source), vars(value), name, rest):
            self.add(source, value)
        return None

    def _import(self, name: str, package: str | None) -> None:
        full = importlib.util.resolve_name(name, package) if package else name
        for one in (full, _package(full)):
            if one not in sys.modules:
                self._refuse(f"the module {full} before it is imported")
            self.add(sources.imported_module(one), sys.modules[one])

    def _module(self, source: Source, module: ModuleType) -> None:
        self._require(guards.Is(source, module))
        self.add(sources.type_of(source), type(module))
        scope, line = sources.instance_dict(source), self._line
        hook = () if _library(vars(module).get("__name__")) else ("__getattr__",)

        def follow() -> None:
            self._line = line
            if self._is_reflective:
                self._refuse(f"any member of {source}, by a name that it computes")
            for name in sorted({*self._words, *hook}):
                self._member(scope, vars(module), name, ())

        self._by_name.append(follow)

    def _class(self, source: Source, cls: type) -> None:
        self._require(guards.Is(source, cls))
        self._is_reflective |= any(cls is one for one in _REFLECTIVE)
        if (adapter := _library(cls.__module__)) is not None:
            self._use(adapter)
        if _is_trusted(cls):
            return
        if layout_of(cls) is cls:
            self._refuse(f"whatever the class {label(cls)} reads")
        members, line, held = dict_of(cls), self._line, sources.weak(cls)
        self.add(sources.type_of(held), type(cls))
        self.add(sources.field(held, vars(type)["__bases__"]), cls.__bases__)
        keys = sources.computed(tuple, sources.type_dict(held))
        self._require(guards.Equals(keys, tuple(members)))

        def follow() -> None:
            self._line = line
            for name, member in members.items():
                if self._may_read(name, member):
                    self.add(sources.class_item(held, name), member)

        self._by_name.append(follow)
        # A base that isn't looked into may call any method of its subclass.
        if any(_is_trusted(base) and layout_of(base) is not base for base in cls.__bases__):
            self._words |= {name for name, one in members.items() if type(one) in _METHODS}

    def _may_read(self, name: str, member: Any) -> bool:
        if name in self._words:
            return True
        if name.startswith("__annotate"):
            return False
        if name.startswith(("__", "_abc_")):  # The interpreter calls these without naming them.
            return callable(member) or type(member) in _METHODS
        return self._is_reflective

    def _instance(self, item: _Item) -> None:
        source, value, is_argument, _ = item
        cls, base = type(value), layout_of(type(value))
        self._require(guards.TypeIs(source, cls))
        if issubclass(cls, tuple) and "n_sequence_fields" in dict_of(cls):
            return self._items(item, tuple)
        if base in _PLAIN_VALUE:
            self.add(sources.computed(_PLAIN_VALUE[base], source), _PLAIN_VALUE[base](value))
        elif base not in _FIELDS:
            return self._wrapper(source, value)
        if cls is not base:
            self.add(sources.weak(cls), cls)
        fields = [vars(base)[name] for name in _FIELDS.get(base, ())]
        for field in (*fields, *slots_of(cls).values()):
            try:
                self.add(sources.field(source, field), field.__get__(value), is_argument)
            except AttributeError:
                self._require(guards.Absent(sources.field(source, field)))
        self._attributes(item)
        return self._items(item, base)

    def _wrapper(self, source: Source, value: Any) -> None:
        """Such as another compiler's version of a function, which reads what that one does."""
        wrapped = sources.generic_attribute(source, "__wrapped__")
        is_cache = _package(type(value).__module__) in sys.stdlib_module_names
        try:
            function = object.__getattribute__(value, "__wrapped__")
        except AttributeError:
            function = None
        if function is None or is_cache or not callable(value):
            self._refuse(f"the state of {source}, a {label(type(value))}")
        self._require(guards.Is(source, value))
        self.add(wrapped, function)

    def _attributes(self, item: _Item) -> None:
        if type(item.value).__dictoffset__:
            found = _INSTANCE_DICT.fetch([item.value])
            self.add(sources.instance_dict(item.source), found, item.is_argument)

    def _items(self, item: _Item, base: Any) -> None:
        source, value, is_argument, _ = item
        if base in (set, frozenset):
            self.add(sources.set_items(source), tuple(base.__iter__(value)))
        elif base is collections.deque:
            self.add(sources.computed(_deque_items, source), _deque_items(value), is_argument)
        elif base is tuple or base is list:
            self._require(guards.Length(source, base.__len__(value)))
            step = sources.tuple_item if base is tuple else sources.list_item
            for at, part in enumerate(base.__iter__(value)):
                self.add(step(source, at), part, is_argument)
        elif issubclass(base, dict):
            keys = tuple(base.__iter__(value))
            is_plain = all(type(key) in ATOMS and sources.is_index(key) for key in keys)
            if is_plain:
                self._require(guards.Keys(source, keys))
            else:
                self.add(sources.dict_keys(source), keys)
            for at, key in enumerate(keys):
                index = key if is_plain else sources.dict_key(source, at)
                self.add(sources.dict_item(source, index), dict.get(value, key), is_argument)


def _deque_items(items: Any) -> tuple[Any, ...]:
    return tuple(collections.deque.__iter__(items))
