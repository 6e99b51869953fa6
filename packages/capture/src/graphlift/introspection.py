"""Reading a class as C code does, with no guard, and past the hooks of its metaclass."""

import ctypes
from typing import Any

_mro = type.__dict__["__mro__"].__get__
dict_of = type.__dict__["__dict__"].__get__
dict_offset = type.__dict__["__dictoffset__"].__get__  # zero if instances have no `__dict__`
_MISSING = object()
_TP_GETATTR = 57  # in the stable ABI
_slot_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)


def mro_of(cls: type) -> tuple[type, ...]:
    """A C type may not be ready until an attribute of it is read, as with `co_lines()` on 3.11."""
    return _mro(cls) or cls.__mro__


def peek_member(cls: type, name: str, default: Any = None) -> Any:
    """The first binding of `name` in the MRO, unbound."""
    for base in mro_of(cls):
        real = dict_of(base).get(name, _MISSING)
        if real is not _MISSING:
            return real
    return default


def c_title(cls: type) -> str:
    """The name in the class's C struct. Only messages show it."""
    return repr(super(cls)).removeprefix("<super: <class '").removesuffix("'>, NULL>")


def reads_attributes_in_c(cls: type) -> bool:
    """Whether it has the old slot `tp_getattr`, which no member of its dict shows."""
    return _slot_of(ctypes.py_object(cls), _TP_GETATTR) is not None
