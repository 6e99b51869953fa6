from collections.abc import Callable, Generator, Iterable
from types import CodeType, TracebackType
from typing import Any, Final, NoReturn, Protocol, TypeAlias, TypeVar, final

_T = TypeVar("_T")
_Globals: TypeAlias = dict[str, Any]
_Place: TypeAlias = tuple[CodeType, _Globals, int]
_Slots: TypeAlias = list[Any] | tuple[Any, ...]
_Generator: TypeAlias = Generator[Any, Any, Any]
_Step: TypeAlias = tuple[Exit | None, Any]

# Frames

@final
class NullType: ...

NULL: Final[NullType]

@final
class InstructionIndex(int): ...

def resume(
    code: CodeType,
    globals: _Globals,
    offset: int,
    slots: list[Any],
    handled: BaseException | None,
    throw: BaseException | None = None,
    generator: _Generator | None = None,
    namespace: Any = None,
) -> Any: ...
def reraise(error: BaseException) -> NoReturn: ...

# Generators

CREATED: Final = 0
SUSPENDED: Final = 1
RUNNING: Final = 2
FINISHED: Final = 3

def new_generator(code: CodeType, globals: _Globals, name: str, qualname: str) -> _Generator: ...

# After the status come code, globals, offset, slots and handled, or five times None.
def generator_state(generator: _Generator) -> tuple[int, Any, Any, Any, Any, Any]: ...
def set_generator_state(
    generator: _Generator,
    status: int,
    offset: int = 0,
    slots: _Slots = (),
    handled: BaseException | None = None,
) -> None: ...

# Stand-in frames

@final
class Site:
    def __new__(cls, frames: Iterable[_Place | tuple[*_Place, tuple[int | None, ...]]]) -> Site: ...
    def __call__(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T: ...

def call_under(
    frames: Iterable[tuple[CodeType, _Globals, int, _Slots | None, BaseException | None]],
    fn: Callable[..., _T],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    hide: int = 0,
) -> _T: ...
def traceback_entry(
    next: TracebackType | None,
    code: CodeType,
    globals: _Globals,
    offset: int,
    slots: _Slots | None = None,
) -> TracebackType: ...

# Dispatch

class Segment:
    hits: int
    def __init__(
        self,
        guard: Callable[..., tuple[Any, ...] | None],
        runner: Callable[..., Any],
        exit: Exit | None,
    ) -> None: ...
    @property
    def guard(self) -> Callable[..., tuple[Any, ...] | None]: ...
    @property
    def runner(self) -> Callable[..., Any]: ...
    @property
    def exit(self) -> Exit | None: ...

class Exit:
    def __init__(self, entry: Entry, site: Site | None) -> None: ...
    @property
    def entry(self) -> Entry: ...
    @property
    def site(self) -> Site | None: ...

class Entry:
    closed: bool
    def __init__(self) -> None: ...
    @property
    def segments(self) -> tuple[Segment, ...]: ...
    def add(self, segment: Segment, /) -> bool: ...
    def remove(self, segment: Segment, /) -> bool: ...
    def set_index(self, key: Callable[..., Any], positions: dict[Any, int], /) -> None: ...
    def clear(self) -> None: ...

# A handler gets back its own subclasses of Entry, Segment and Exit, hence Any.
class _Handler(Protocol):
    def missed(self, entry: Any, slots: list[Any], /) -> _Step: ...
    def failed(self, segment: Any, slots: list[Any], error: BaseException, /) -> _Step: ...
    def raised(self, exit: Any, slots: list[Any], error: BaseException, /) -> _Step: ...
    def code_changed(self) -> Entry: ...

class Dispatcher:
    entry: Entry
    hits: int
    fallbacks: int
    def __init__(
        self, function: Callable[..., Any], prefix: tuple[Any, ...], entry: Entry, handler: _Handler
    ) -> None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

def is_traced() -> bool: ...
def describe_frame_hook(
    get_callback: Callable[[], object], swap_callback: Callable[[Any], object]
) -> None: ...

# The recursion limit

def stack_room() -> int: ...
def get_recursion_limit() -> int: ...
def set_recursion_limit(limit: int) -> None: ...

class recursion_scope:
    def __init__(self, limit: int | None = None, *, strict: bool = True) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(
        self,
        type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...
