"""Writing LLVM assembly as text. Instructions go to the current block of the active module.

Operators on a `Word` emit the signed, wrapping instruction for ints and the ordered one for floats.
Operations on int literals are folded, so a rule can tell a size or an axis that is constant.
"""

from __future__ import annotations

import contextlib
import contextvars
import operator
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

I1, I8, I32, I64, F32, F64, PTR, VOID = "i1", "i8", "i32", "i64", "float", "double", "ptr", "void"
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
}
_RELATIONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_NEUTRAL = {"add": 0, "or": 0, "xor": 0, "mul": 1}
# In a loop with the second as a hint, accesses with the first don't depend on other iterations.
INDEPENDENT, PARALLEL = ", !llvm.access.group !2", '!"llvm.loop.parallel_accesses", !2'


class Word:
    """A register, or a literal. Equality is identity: use `eq` to compare at run time."""

    __slots__ = ("literal", "text", "type")

    def __init__(self, type: str, text: str, literal: Any = None) -> None:
        self.type, self.text, self.literal = type, text, literal

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def is_float(self) -> bool:
        return self.type == F64 or self.type == F32

    @property
    def bits(self) -> int:
        return int(self.type[1:])

    def like(self, other: Operand) -> Word:
        return other if isinstance(other, Word) else literal(other, self.type)

    def binary(self, name: str, other: Operand) -> Word:
        other = self.like(other)
        if self.is_float:
            return emit(self.type, f"f{name} {self}, {other.text}")
        if name in _FOLDS and self.literal is not None and other.literal is not None:
            return literal(_FOLDS[name](self.literal, other.literal), self.type)
        for one, rest in ((self, other), (other, self)):
            if one.literal is not None and self.type == I1 and name in ("and", "or"):
                return rest if one.literal == (name == "and") else one
            if one.literal is not None and one.literal == _NEUTRAL.get(name):
                return rest
        if name == "sub" and other.literal == 0:
            return self
        return emit(self.type, f"{name} {self}, {other.text}")

    def compare(self, relation: str, other: Operand, signed: bool = True) -> Word:
        other = self.like(other)
        if self.is_float:
            name = "une" if relation == "ne" else "o" + relation
            return emit(I1, f"fcmp {name} {self}, {other.text}")
        if signed and self.literal is not None and other.literal is not None:
            return literal(_RELATIONS[relation](self.literal, other.literal), I1)
        if self.text == other.text:
            return literal(_RELATIONS[relation](0, 0), I1)
        prefix = "" if relation in ("eq", "ne") else "s" if signed else "u"
        return emit(I1, f"icmp {prefix}{relation} {self}, {other.text}")

    def eq(self, other: Operand) -> Word:
        return self.compare("eq", other)

    def ne(self, other: Operand) -> Word:
        return self.compare("ne", other)

    def below(self, other: Operand) -> Word:
        """Unsigned, so `at.below(size)` also says that `at` isn't negative."""
        return self.compare("lt", other, signed=False)

    def cast(self, how: str, type: str) -> Word:
        return self if type == self.type else emit(type, f"{how} {self} to {type}")

    def resize(self, type: str, signed: bool = True) -> Word:
        if self.literal is not None and (signed or self.literal >= 0):
            return literal(int(self.literal), type)
        widen = "sext" if signed and self.type != I1 else "zext"
        return self.cast("trunc" if int(type[1:]) < self.bits else widen, type)

    def __add__(self, other: Operand) -> Word:
        return self.binary("add", other)

    def __sub__(self, other: Operand) -> Word:
        return self.binary("sub", other)

    def __mul__(self, other: Operand) -> Word:
        return self.binary("mul", other)

    def __truediv__(self, other: Operand) -> Word:
        return self.binary("div" if self.is_float else "sdiv", other)

    def __and__(self, other: Operand) -> Word:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Word:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Word:
        return self.binary("xor", other)

    def __invert__(self) -> Word:
        return self ^ -1

    def __neg__(self) -> Word:
        return emit(self.type, f"fneg {self}") if self.is_float else self.like(0) - self

    def __lt__(self, other: Operand) -> Word:
        return self.compare("lt", other)

    def __le__(self, other: Operand) -> Word:
        return self.compare("le", other)

    def __gt__(self, other: Operand) -> Word:
        return self.compare("gt", other)

    def __ge__(self, other: Operand) -> Word:
        return self.compare("ge", other)

    def __bool__(self) -> bool:
        raise TypeError("a word has no truth until the kernel runs")


Operand = Word | int | float
Words = tuple[Word, ...]


def literal(value: Any, type: str = I64) -> Word:
    """Ints wrap to the type's width."""
    if type in (F64, F32):
        number = float(value)
        if type == F32:
            number = struct.unpack("f", struct.pack("f", number))[0]
        return Word(type, "0x" + struct.pack(">d", number).hex(), number)
    if type == PTR:
        return NULL
    if type == I1:
        return Word(I1, "true" if value & 1 else "false", bool(value & 1))
    half = 1 << int(type[1:]) - 1
    number = (int(value) + half) % (2 * half) - half
    return Word(type, str(number), number)


NULL, RUN = Word(PTR, "null"), Word(PTR, "%run")  # Every function is given the state of the run.
TRUE, FALSE, ZERO, ONE = literal(1, I1), literal(0, I1), literal(0), literal(1)


class Block:
    __slots__ = ("end", "label", "lines", "phis")

    def __init__(self, label: str) -> None:
        self.label, self.end = label, "unreachable"
        self.lines: list[str] = []
        self.phis: list[tuple[Word, list[str]]] = []

    def __str__(self) -> str:
        phis = [f"{word.text} = phi {word.type} {', '.join(arms)}" for word, arms in self.phis]
        return "\n  ".join([f"{self.label}:", *phis, *self.lines, self.end])


class Function:
    def __init__(self) -> None:
        self.count = 0
        self.blocks = [Block("entry")]
        self.block = self.blocks[0]

    def register(self, type: str) -> Word:
        self.count += 1
        return Word(type, f"%v{self.count}")


class Module:
    def __init__(self) -> None:
        self.function = Function()
        self.size = 0  # instructions so far
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.addresses: dict[str, int] = {}  # of the C functions that no loader could find
        self.outlined: dict[Hashable, tuple[str, list[str]]] = {}
        self.metadata = ['!{!"branch_weights", i32 2000, i32 1}', "!{}", "distinct !{}"]

    def text(self) -> str:
        metadata = [f"!{at} = {line}" for at, line in enumerate(self.metadata)]
        return "\n".join([*self.declarations.values(), *self.definitions, *metadata, ""])

    def node(self, text: str) -> str:
        """A new metadata node. `!self` in the text stands for itself."""
        name = f"!{len(self.metadata)}"
        self.metadata.append(text.replace("!self", name))
        return name


ACTIVE = contextvars.ContextVar[Module]("module")
module = ACTIVE.get


def emit(type: str, text: str) -> Word:
    active = module()
    active.size += 1
    word = active.function.register(type)
    active.function.block.lines.append(text if type == VOID else f"{word.text} = {text}")
    return word


def new_block() -> Block:
    blocks = module().function.blocks
    blocks.append(Block(f"b{len(blocks)}"))
    return blocks[-1]


def here() -> Block:
    return module().function.block


def go_to(block: Block) -> None:
    module().function.block = block


@contextlib.contextmanager
def within(block: Block) -> Iterator[None]:
    function = module().function
    before, function.block = function.block, block
    try:
        yield
    finally:
        function.block = before


def jump(target: Block) -> None:
    here().end = f"br label %{target.label}"


def branch(condition: Word, yes: Block, no: Block, is_likely: bool = False) -> None:
    here().end = f"br {condition}, label %{yes.label}, label %{no.label}" + ", !prof !0" * is_likely


def switch(tag: Word, cases: dict[int, Block], otherwise: Block) -> None:
    arms = " ".join(f"{tag.like(key)}, label %{block.label}" for key, block in cases.items())
    here().end = f"switch {tag}, label %{otherwise.label} [{arms}]"


def require(condition: Word, otherwise: Block, is_likely: bool = True) -> None:
    if condition.literal is not True:
        following = new_block()
        branch(condition, following, otherwise, is_likely)
        go_to(following)


def give(word: Word | None = None) -> None:
    here().end = f"ret {VOID if word is None else word}"


def phi(block: Block, type: str) -> Word:
    block.phis.append((module().function.register(type), []))
    return block.phis[-1][0]


def jump_with(target: Block, words: Iterable[Word]) -> None:
    """`words` go to the target's phis."""
    for (_, arms), word in zip(target.phis, words, strict=True):
        arms.append(f"[{word.text}, %{here().label}]")
    jump(target)


def join(arms: Sequence[tuple[Block, Sequence[Word]]]) -> Words:
    """Go on in a block that follows all of these. Gives the words of whichever came before."""
    joined, first = new_block(), arms[0][1]
    columns = range(len(first))
    differing = [at for at in columns if any(w[at].text != first[at].text for _, w in arms)]
    phis = {at: phi(joined, first[at].type) for at in differing}
    for block, words in arms:
        go_to(block)
        jump_with(joined, [words[at] for at in differing])
    go_to(joined)
    return tuple([phis[at] if at in phis else first[at] for at in columns])


def choose(
    condition: Word,
    yes: Callable[[], Sequence[Word]],
    no: Callable[[], Sequence[Word]],
    is_likely: bool = False,
) -> Words:
    if condition.literal is not None:
        return tuple(yes() if condition.literal else no())
    blocks, arms = (new_block(), new_block()), []
    branch(condition, *blocks, is_likely)
    for block, arm in zip(blocks, (yes, no), strict=True):
        go_to(block)
        words = arm()
        arms.append((here(), words))
    return join(arms)


@contextlib.contextmanager
def when(condition: Word, is_rare: bool = False) -> Iterator[None]:
    body, after = new_block(), new_block()
    branch(~condition, after, body, is_rare)
    go_to(body)
    yield
    if here().end == "unreachable":
        jump(after)
    go_to(after)


@contextlib.contextmanager
def counting(count: Word, *hints: str) -> Iterator[Word]:
    """A loop over `range(count)`. `hints` are LLVM's metadata for it."""
    if count.literal == 1:
        yield ZERO
        return
    first, body, after = new_block(), new_block(), new_block()
    at = phi(body, I64)
    branch(count > 0, first, after)
    go_to(first)
    jump_with(body, [ZERO])
    go_to(body)
    yield at
    following = emit(I64, f"add nuw nsw {at}, 1")
    body.phis[0][1].append(f"[{following.text}, %{here().label}]")
    branch(following < count, body, after)
    if hints:
        nodes = ", ".join(f"!{{{hint}}}" for hint in hints)
        here().end += f", !llvm.loop {module().node(f'distinct !{{!self, {nodes}}}')}"
    go_to(after)


def select(condition: Word, yes: Operand, no: Operand) -> Word:
    first = yes if isinstance(yes, Word) else no.like(yes) if isinstance(no, Word) else literal(yes)
    second = first.like(no)
    if condition.literal is not None or first.text == second.text:
        return second if condition.literal is False else first
    return emit(first.type, f"select {condition}, {first}, {second}")


def every(conditions: Iterable[Word]) -> Word:
    result = TRUE
    for condition in conditions:
        result &= condition
    return result


def some(conditions: Iterable[Word]) -> Word:
    result = FALSE
    for condition in conditions:
        result |= condition
    return result


def local(type: str, count: int = 1) -> Word:
    """The address of a variable on the stack, which LLVM keeps in a register if it can."""
    with within(module().function.blocks[0]):
        return emit(PTR, f"alloca {type}, i32 {count}, align 8")


def offset(address: Word, count: Operand, type: str = I8) -> Word:
    steps = ZERO.like(count)
    if steps.literal == 0:
        return address
    return emit(PTR, f"getelementptr {type}, {address}, {steps}")


def load(type: str, address: Word, notes: str = "") -> Word:
    return emit(type, f"load {type}, {address}{notes}")


def store(word: Word, address: Word, notes: str = "", is_volatile: bool = False) -> None:
    emit(VOID, f"store {'volatile ' * is_volatile}{word}, {address}{notes}")


def extern(name: str, result: str, *args: Word, traits: str = "", address: int = 0) -> Word:
    """Call a C function, or one that the back end defines."""
    active = module()
    parameters = ", ".join(arg.type for arg in args)
    active.declarations[name] = f'declare {result} @"{name}"({parameters}) nounwind {traits}'
    if address:
        active.addresses[name] = address
    return emit(result, f'call {result} @"{name}"({", ".join(map(str, args))})')


def intrinsic(name: str, *args: Word, result: str = "") -> Word:
    """One of LLVM's own, overloaded on the type of the first operand."""
    type = args[0].type
    suffix = {F32: "f32", F64: "f64"}.get(type, type)
    return extern(f"llvm.{name}.{suffix}", result or type, *args)


def libm(name: str, *args: Word) -> Word:
    """The C library's function. Nothing reads `errno`."""
    if name == "pow" and args[1].literal == 2:
        return args[0] * args[0]
    traits = "memory(none) willreturn" + " nobuiltin" * (name == "pow")  # LLVM's forms lose digits.
    return extern(name + "f" * (args[0].type == F32), args[0].type, *args, traits=traits)


def member(aggregate: Word, at: int, type: str) -> Word:
    return emit(type, f"extractvalue {aggregate}, {at}")


@contextlib.contextmanager
def defining(name: str, parameters: Sequence[Word], traits: str) -> Iterator[list[str]]:
    """Write a function. Append its return type to the list."""
    active, result = module(), list[str]()
    outer, active.function = active.function, Function()
    try:
        body = new_block()
        jump(body)
        go_to(body)
        yield result
        linkage = "internal " * bool(traits)
        head = f'define {linkage}{result[0]} @"{name}"({", ".join(map(str, parameters))})'
        blocks = "\n".join(map(str, active.function.blocks))
        active.definitions.append(f"{head} nounwind {traits} {{\n{blocks}\n}}")
    finally:
        active.function = outer


def outlined(key: Hashable, body: Callable[..., Sequence[Word]], *args: Word) -> Words:
    """`body(*args)`, as a call of a function that is written once for each key."""
    active = module()
    if key not in active.outlined:
        name, types = active.outlined[key] = f"helper{len(active.outlined)}", []
        parameters = [Word(arg.type, f"%p{at}") for at, arg in enumerate(args)]
        with defining(name, [RUN, *parameters], "noinline") as result:
            words = body(*parameters)
            types += [word.type for word in words]
            packed = Word(f"{{{', '.join(types)}}}", "poison")
            for at, word in enumerate(words):
                packed = emit(packed.type, f"insertvalue {packed}, {word}, {at}")
            give(packed)
            result.append(packed.type)
    name, types = active.outlined[key]
    type = f"{{{', '.join(types)}}}"
    packed = emit(type, f'call {type} @"{name}"({", ".join(map(str, (RUN, *args)))})')
    return tuple([member(packed, at, type) for at, type in enumerate(types)])
