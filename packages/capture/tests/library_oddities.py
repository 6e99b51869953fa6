"""Arguments for any callable, as expressions: ordinary ones, and odd ones that log each call."""

import abc
import collections
import contextvars
import enum
import functools
import itertools
import operator
import re
import types
import weakref

import graphlift

NAMESPACE = globals()
MODULES = abc, contextvars, functools, itertools, operator, re, types, weakref
LOG, BREAKS = [], []
Point = collections.namedtuple("Point", "x y")
Colour = enum.IntEnum("Colour", "RED GREEN")
_OVERRIDDEN = """__iter__ __len__ __getitem__ __setitem__ __delitem__ __contains__ __index__ __int__
    __float__ __eq__ __lt__ __add__ __radd__ __mul__ __rmod__ __repr__ __str__ __bool__ __missing__
    keys items get append insert add update copy""".split()


def note(event):
    LOG.append(event)
    if BREAKS:
        graphlift.graph_break()


def _logged(name, method):
    def logged(self, *args):
        note(name)
        return method(self, *args)

    return logged


def _define(name, bases, members):
    NAMESPACE[name] = type(name, bases, {"__module__": __name__, **members})


def _answer(self, *args):
    """The class's one special method gives, or raises, what the instance was made with."""
    if self.answer is TypeError or self.answer is StopIteration:
        raise self.answer("its own words")
    return self.answer


class Answering:
    def __init__(self, answer):
        self.answer = answer


# `Index(2)` has only `__index__`, and so on.
for _name in """index int float bool len hash iter call lt eq add radd contains getitem repr str
    format round floor reversed fspath bytes abs""".split():
    _hook = f"__{_name}__"
    _define(_name.title(), (Answering,), {_hook: _logged(_hook, _answer)})

# `SubList` adds nothing to `list`. `LoudList` overrides its methods.
for _base in (
    *(int, float, str, bytes, list, tuple, dict, set, frozenset),
    *(collections.deque, collections.OrderedDict, collections.defaultdict),
):
    _own = {key: _logged(key, getattr(_base, key)) for key in _OVERRIDDEN if hasattr(_base, key)}
    _define(f"Sub{_base.__name__.title()}", (_base,), {})
    _define(f"Loud{_base.__name__.title()}", (_base,), _own | {"__hash__": _base.__hash__})


class Plain:
    pass


class Slotted:
    __slots__ = ("a",)


class Failure(Exception):
    pass


class Steps:
    """An iterator that raises the exceptions among its items, and goes on afterwards."""

    def __init__(self, *items):
        self.items = list(items)

    def __iter__(self):
        note("iter")
        return self

    def __next__(self):
        note("next")
        item = self.items.pop(0) if self.items else StopIteration
        if item is StopIteration or item is KeyError:
            raise item
        return item


class Hinted(Steps):
    def __length_hint__(self):
        note("hint")
        return 1


class Rows:
    def __init__(self, *items):
        self.items = items

    def __getitem__(self, at):
        note("getitem")
        return self.items[at]


class SizedRows(Rows):
    def __len__(self):
        note("len")
        return len(self.items)


class Listed:
    def __init__(self, *items):
        self.items = lambda: items


class Keyed:
    def __init__(self, answer=("a",)):
        self.answer = answer

    def keys(self):
        note("keys")
        return self.answer

    def __getitem__(self, key):
        note("getitem")
        return {"a": 1}[key]


class Managed(Answering):
    def __enter__(self):
        note("enter")

    __exit__ = _logged("exit", _answer)


def logs(*args, **kwargs):
    note(len(args))
    return args[0] if args else 0


def fails(*args):
    raise KeyError("fails")


def generated(*items):
    for item in items:
        note("yield")
        if item is KeyError:
            raise item
        yield item


def begun(iterator):
    next(iterator)
    return iterator


def expressions(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" ; ")]


HUGE = expressions("2**70 ; -2**70 ; Index(2**70) ; 10**400")
# Each call gets the same object for these, so nothing may write to their attributes.
SHARED = expressions("""
    Plain ; Slotted ; Failure ; Point ; Colour.RED ; SubInt ; SubStr ; SubFloat ; SubBytes ; SubList
    SubTuple ; SubDict ; SubSet ; SubFrozenset ; LoudDict ; SubOrdereddict ; SubDeque ; logs ; fails
    collections.abc.Sequence ; types
""")
COMMON = expressions("""
    None ; None ; 0 ; 1 ; 2 ; -1 ; True ; 1.5 ; 'a' ; '' ; (1, 2) ; [2, 1] ; [] ; {'a': 1} ; Plain()
    (lambda *args: args[-1]) ; Index(1) ; Steps(2, 1)
""")
OTHERS = expressions(r"""
    False ; 3 ; -7 ; 300 ; 0.0 ; -0.0 ; float('nan') ; float('inf') ; 1e308 ; 2j ; ...
    NotImplemented ; 'a b,a' ; '12' ; 'é\n' ; '{} {a}' ; '{0!r:>4}' ; '%s' ; '%d %r' ; '%(a)s'
    '%5%%s' ; '>4' ; 'big' ; 'utf-8' ; '__class__' ; '__dict__' ; '__doc__' ; 'real.imag'
    b'' ; b'a' ; b'%s' ; bytearray(b'a')
    () ; (1,) ; ('a', 'b') ; ((1, 2), (3, 4)) ; (int, str) ; (float('nan'), 1) ; ([],) ; Point(1, 2)
    [3, 1, 2, 1] ; [3, 2, 1, 'a', 0] ; ['b', 'a'] ; [('a', 1), 'bc'] ; [0.1, 0.2, 0.3] ; [[1], [0]]
    [Lt(True), Lt(False), Lt(TypeError)] ; [Eq(True), Eq([])] ; [Iter(TypeError)] ; [Rows(1, 2)]
    [Steps(1, 2)] ; [None] ; [KeyError(1), ValueError()] ; [True, 1, 1.0] ; [Radd(1), Index(1)]
    {} ; {1: 2, 2: 1} ; {'a': 1, 'b': [2]} ; {None: 0, (1, 2): 1} ; set() ; {1, 2} ; frozenset({1})
    {'a': 1}.keys() ; {'a': 1}.values() ; {'a': 1}.items() ; types.MappingProxyType({'a': 1})
    collections.OrderedDict(a=1, b=2) ; collections.OrderedDict(a=1).keys()
    collections.OrderedDict(a=1).values() ; collections.OrderedDict(a=1).items()
    collections.defaultdict(list, a=[]) ; collections.defaultdict() ; collections.Counter('aab')
    collections.deque([1, 2]) ; collections.deque([1, 2], 2) ; types.SimpleNamespace(a=1)
    range(3) ; range(0) ; slice(1) ; slice(None, None, -1) ; slice(0, 1, 0) ; slice(Index(1), None)
    SubInt(1) ; LoudInt(2) ; SubFloat(1.5) ; LoudFloat(2.0) ; SubStr('a') ; LoudStr('a')
    SubStr('%s') ; SubBytes(b'a') ; LoudBytes(b'a') ; SubList([2, 1]) ; LoudList([2, 1])
    SubTuple((1, 2)) ; LoudTuple((1, 2)) ; SubDict(a=1) ; LoudDict(a=1) ; LoudDict() ; SubSet({1})
    LoudSet({1, 2}) ; SubFrozenset({1}) ; LoudFrozenset({1}) ; SubDeque([1]) ; LoudDeque([2, 1])
    SubOrdereddict(a=1) ; LoudOrdereddict(a=1) ; SubDefaultdict(int) ; LoudDefaultdict(int, a=1)
    Index(-1) ; Index('a') ; Index(True) ; Index(TypeError) ; Int(1) ; Int(1.5) ; Float(1.5)
    Float(1) ; Bool(True) ; Bool(1) ; Bool(StopIteration) ; Len(1) ; Len(-1) ; Len(TypeError)
    Hash(1) ; Hash('a') ; Iter(TypeError) ; Iter(StopIteration) ; Iter(1) ; Iter(Steps(1))
    Iter(Hinted('a')) ; Call(1) ; Call(StopIteration) ; Lt(1) ; Lt(NotImplemented) ; Eq(True)
    Eq(NotImplemented) ; Eq(TypeError) ; Add(1) ; Radd(1) ; Radd(NotImplemented) ; Contains(2)
    Getitem(StopIteration) ; Repr('é') ; Repr(1) ; Str(SubStr('a')) ; Str(None) ; Format('a')
    Format(1) ; Round(1) ; Floor('a') ; Reversed(1) ; Fspath('a') ; Bytes(b'a') ; Abs(1)
    Slotted() ; object() ; Keyed() ; Rows(2, 1) ; SizedRows('a', 'b') ; Hinted(2, 1)
    Steps(1, KeyError, 2) ; Steps(1, StopIteration, 2) ; Steps('a', 'b') ; Steps(('a', 1), (1,))
    generated(2, 1) ; generated('a', KeyError) ; generated((1, 2), [3]) ; begun(generated(1, 2))
    iter([1, 2]) ; iter((1, 2)) ; iter('ab') ; iter(b'a') ; iter(range(2)) ; iter({1})
    iter({1: 2}) ; zip('a', 'b') ; Listed(('a', 1)) ; Keyed(Iter(TypeError)) ; [SubStr('a')]
    Keyed(Hinted('a')) ; generated(1, [], 2) ; Steps(Hash(1), 2) ; [Hinted(1, 2)]
    [LoudTuple('ab')] ; Managed(True) ; Managed(Bool(TypeError))
    iter({1: 2}.values()) ; iter({1: 2}.items()) ; iter(collections.deque([1])) ; iter(Rows(1, 2))
    reversed([1, 2]) ; reversed((1, 2)) ; reversed(SizedRows(1, 2)) ; enumerate('ab')
    map(abs, [1]) ; filter(None, [0, 1]) ; itertools.chain([1], [2]) ; itertools.repeat(1, 2)
    itertools.islice([1, 2], 1) ; itertools.accumulate([1, 2]) ; itertools.pairwise('abc')
    object ; type ; int ; float ; str ; bytes ; list ; tuple ; dict ; set ; frozenset ; bool ; abs
    collections.OrderedDict ; collections.deque ; itertools.chain ; list[int] ; int | None
    type('Made', (), {'a': 1}) ; KeyError ; StopIteration ; OSError ; ExceptionGroup ; KeyError('a')
    Failure(1, 2) ; StopIteration(1) ; OSError(2, 'a') ; ImportError('a') ; SystemExit(1)
    AttributeError('a', name='a') ; NameError('a') ; ExceptionGroup('a', [KeyError(), Failure()])
    property(logs, logs, logs) ; property() ; staticmethod(logs) ; classmethod(logs)
    types.MethodType(logs, 1) ; [1].append ; (1).__add__ ; list.append ; int.__add__
    vars(Slotted)['a'] ; vars(type)['__name__'] ; vars(BaseException)['args'] ; vars(Point)['x']
    vars(complex)['real'] ; vars(dict)['fromkeys'] ; super(SubList, SubList())
    functools.partial(logs, 1, a=2) ; functools.cmp_to_key(operator.sub)(1) ; functools.cache(logs)
    functools.cmp_to_key(logs) ; operator.itemgetter(0) ; operator.attrgetter('real')
    operator.methodcaller('copy') ; re.compile('(a)|b') ; re.match('(a)(?P<a>b)?', 'a')
    contextvars.ContextVar('a') ; contextvars.ContextVar('a', default=1) ; weakref.ref(Plain)
""")
