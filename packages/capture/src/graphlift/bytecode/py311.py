"""The decoder for Python 3.11. Later versions state how they differ from the one before."""

from __future__ import annotations

import operator
from typing import Any

from graphlift.bytecode import groups, operators, primitives
from graphlift.bytecode.operators import COMPARISONS
from graphlift.bytecode.ops import (
    DROP,
    METHOD,
    PUSH,
    SPREAD,
    STOP,
    Apply,
    Finish,
    Fixed,
    Instruction,
    Op,
    Then,
)
from graphlift.bytecode.reader import Decoder, Local, Raw, always, apply, top, with_arg, with_name
from graphlift_native import NULL

BINARY = [*map(operators.FUNCTIONS.__getitem__, operators.BINARY), *operators.IN_PLACE.values()]
CONVERSIONS: tuple[Any, ...] = (None, str, repr, ascii)
COMBINE_RAISED = apply(groups.combine_raised, -2, -1)
NOTHING = always((Op.NOP, None))
_SEQUENCE_FLAG, _MAPPING_FLAG = Fixed(1 << 5), Fixed(1 << 6)  # as in `type.__flags__`


def branch(target: int, when: bool) -> Instruction:
    return Op.BRANCH, Then(Finish.BRANCH, target, when)


def iterate(target: int, slots: int = 1) -> Instruction:
    """`slots` is how many the iterator takes on the stack."""
    then = Then(Finish.ITERATE, target, pops=slots)
    return Op.ITERATE, Apply(next, (-slots, Fixed(STOP)), 0, then)


def send(target: int, pops: int, slots: int = 1) -> Instruction:
    then = Then(Finish.SEND, target, pops=pops)
    return apply(primitives.send_to, -1 - slots, -1, pops=1, then=then)


def call(raw: Raw) -> Instruction:
    """KW_NAMES, PRECALL and CALL are one instruction: no frame can be resumed between them."""
    names = raw.constant if raw.name == "KW_NAMES" else ()
    while raw.name != "CALL":
        raw.fuse()
    return Op.CALL, (raw.arg, names)


def merge_keywords(raw: Raw, function_depth: int) -> Instruction:
    function = -raw.arg - 1 - function_depth
    return apply(primitives.merge_keywords, -raw.arg - 1, -1, function, pops=1, then=DROP)


def _keep_or_pop(raw: Raw, when: bool) -> Instruction:
    return apply(bool, -1, pops=0, then=Then(Finish.BRANCH, raw.forward, when, pops=1))


def _into(function: Any, raw: Raw, count: int = 1) -> Instruction:
    """Give the top `count` operands to the container that is being built below them."""
    return apply(function, -raw.arg - count, *top(count), pops=count, then=DROP)


def _format_value(raw: Raw) -> Instruction:
    value, spec = (-2, -1) if raw.arg & 4 else (-1, Fixed(""))
    convert = CONVERSIONS[raw.arg & 3]
    if convert is None:
        return apply(format, value, spec)
    return apply(primitives.format_converted, value, Fixed(convert), spec)


def _unpack(before: int, after: int | None) -> Instruction:
    return apply(primitives.unpack, -1, Fixed(before), Fixed(after), then=SPREAD)


DECODER: Decoder = {
    "NOP": NOTHING,
    "RESUME": NOTHING,
    "POP_TOP": always((Op.POP, 1)),
    "PUSH_NULL": always((Op.LOAD_CONST, NULL)),
    "COPY": with_arg(Op.COPY),
    "SWAP": with_arg(Op.SWAP),
    # Names
    "LOAD_CONST": lambda raw: (Op.LOAD_CONST, raw.constant),
    "LOAD_ASSERTION_ERROR": always((Op.LOAD_CONST, AssertionError)),
    "LOAD_BUILD_CLASS": always((Op.LOAD_BUILTIN, "__build_class__")),
    "LOAD_FAST": with_arg(Op.LOAD_FAST),
    "LOAD_CLOSURE": with_arg(Op.LOAD_FAST),
    "STORE_FAST": with_arg(Op.STORE_FAST),
    "DELETE_FAST": with_arg(Op.DELETE_FAST),
    "MAKE_CELL": with_arg(Op.MAKE_CELL),
    "LOAD_DEREF": with_arg(Op.LOAD_CELL),
    "STORE_DEREF": with_arg(Op.STORE_CELL),
    "DELETE_DEREF": with_arg(Op.DELETE_CELL),
    "LOAD_GLOBAL": lambda raw: (Op.LOAD_GLOBAL, (raw.code.co_names[raw.arg >> 1], raw.arg & 1)),
    "STORE_GLOBAL": with_name(Op.STORE_GLOBAL),
    "DELETE_GLOBAL": with_name(Op.DELETE_GLOBAL),
    "LOAD_NAME": with_name(Op.LOAD_NAME),
    "STORE_NAME": with_name(Op.STORE_NAME),
    "DELETE_NAME": with_name(Op.DELETE_NAME),
    "LOAD_CLASSDEREF": lambda raw: (Op.LOAD_NAME_OR_CELL, (raw.arg, False)),
    "SETUP_ANNOTATIONS": always((Op.SETUP_ANNOTATIONS, None)),
    "IMPORT_NAME": with_name(Op.IMPORT),
    "IMPORT_FROM": lambda raw: apply(primitives.import_from, -1, Fixed(raw.identifier), pops=0),
    # Attributes, items and operators
    "LOAD_ATTR": lambda raw: (Op.LOAD_ATTR, (raw.identifier, PUSH)),
    "LOAD_METHOD": lambda raw: (Op.LOAD_ATTR, (raw.identifier, METHOD)),
    "STORE_ATTR": lambda raw: apply(setattr, -1, Fixed(raw.identifier), -2, then=DROP),
    "DELETE_ATTR": lambda raw: apply(delattr, -1, Fixed(raw.identifier), then=DROP),
    "BINARY_SUBSCR": always(apply(operator.getitem, -2, -1)),
    "STORE_SUBSCR": always(apply(operator.setitem, -2, -1, -3, then=DROP)),
    "DELETE_SUBSCR": always(apply(operator.delitem, -2, -1, then=DROP)),
    "UNARY_POSITIVE": always(apply(operator.pos, -1)),
    "UNARY_NEGATIVE": always(apply(operator.neg, -1)),
    "UNARY_INVERT": always(apply(operator.invert, -1)),
    "UNARY_NOT": always(apply(operator.not_, -1)),
    "BINARY_OP": Local(lambda arg: apply(BINARY[arg], -2, -1)),
    "COMPARE_OP": Local(lambda arg: apply(COMPARISONS[arg], -2, -1)),
    "IS_OP": Local(lambda arg: apply(operator.is_not if arg else operator.is_, -2, -1)),
    "CONTAINS_OP": Local(lambda arg: apply(primitives.lacks if arg else operator.contains, -1, -2)),
    # Displays
    "BUILD_TUPLE": with_arg(Op.BUILD_TUPLE),
    "BUILD_LIST": with_arg(Op.BUILD_LIST),
    "BUILD_SLICE": lambda raw: apply(slice, *top(raw.arg)),
    "BUILD_SET": lambda raw: apply(primitives.build_set, *top(raw.arg)),
    "BUILD_MAP": lambda raw: apply(primitives.build_dict, *top(2 * raw.arg)),
    "BUILD_CONST_KEY_MAP": lambda raw: apply(
        primitives.build_keyed_dict, -1, *range(-raw.arg - 1, -1)
    ),
    "BUILD_STRING": lambda raw: apply(primitives.build_string, *top(raw.arg)),
    "FORMAT_VALUE": _format_value,
    "LIST_APPEND": lambda raw: _into(list.append, raw),
    "LIST_EXTEND": lambda raw: _into(primitives.extend_display, raw),
    "LIST_TO_TUPLE": always(apply(tuple, -1)),
    "SET_ADD": lambda raw: _into(set.add, raw),
    "SET_UPDATE": lambda raw: _into(set.update, raw),
    "MAP_ADD": lambda raw: _into(dict.__setitem__, raw, 2),
    "DICT_UPDATE": lambda raw: _into(primitives.update_display, raw),
    "DICT_MERGE": lambda raw: merge_keywords(raw, 2),
    "UNPACK_SEQUENCE": lambda raw: _unpack(raw.arg, None),
    "UNPACK_EX": lambda raw: _unpack(raw.arg & 255, raw.arg >> 8),
    # Jumps and loops
    "JUMP_FORWARD": lambda raw: (Op.JUMP, raw.forward),
    "JUMP_BACKWARD": lambda raw: (Op.LOOP, raw.backward),
    "JUMP_BACKWARD_NO_INTERRUPT": lambda raw: (Op.JUMP, raw.backward),
    "POP_JUMP_FORWARD_IF_TRUE": lambda raw: branch(raw.forward, True),
    "POP_JUMP_FORWARD_IF_FALSE": lambda raw: branch(raw.forward, False),
    "POP_JUMP_BACKWARD_IF_TRUE": lambda raw: branch(raw.backward, True),
    "POP_JUMP_BACKWARD_IF_FALSE": lambda raw: branch(raw.backward, False),
    "POP_JUMP_FORWARD_IF_NONE": lambda raw: (Op.JUMP_IF_NONE, (raw.forward, True)),
    "POP_JUMP_FORWARD_IF_NOT_NONE": lambda raw: (Op.JUMP_IF_NONE, (raw.forward, False)),
    "POP_JUMP_BACKWARD_IF_NONE": lambda raw: (Op.JUMP_IF_NONE, (raw.backward, True)),
    "POP_JUMP_BACKWARD_IF_NOT_NONE": lambda raw: (Op.JUMP_IF_NONE, (raw.backward, False)),
    "JUMP_IF_TRUE_OR_POP": lambda raw: _keep_or_pop(raw, True),
    "JUMP_IF_FALSE_OR_POP": lambda raw: _keep_or_pop(raw, False),
    "GET_ITER": always(apply(iter, -1)),
    "FOR_ITER": lambda raw: iterate(raw.forward),
    # Calls and generators
    "KW_NAMES": call,
    "PRECALL": call,
    "CALL": call,
    "CALL_FUNCTION_EX": lambda raw: (Op.CALL_UNPACKED, raw.arg & 1),
    "MAKE_FUNCTION": with_arg(Op.MAKE_FUNCTION),
    "RETURN_VALUE": always((Op.RETURN, None)),
    "YIELD_VALUE": always((Op.YIELD, None)),
    "GET_YIELD_FROM_ITER": always(apply(iter, -1)),
    "SEND": lambda raw: send(raw.forward, pops=1),
    # Exceptions
    "RAISE_VARARGS": with_arg(Op.RAISE),
    "RERAISE": always((Op.RERAISE, None)),
    "PUSH_EXC_INFO": always((Op.PUSH_HANDLED, None)),
    "POP_EXCEPT": always((Op.POP_HANDLED, None)),
    "CHECK_EXC_MATCH": always(apply(primitives.exception_matches, -2, -1, pops=1)),
    "CHECK_EG_MATCH": always(apply(groups.match_group, -2, -1, then=Then(Finish.CATCH))),
    "PREP_RERAISE_STAR": always(COMBINE_RAISED),
    "BEFORE_WITH": always(apply(primitives.enter_context, -1, then=SPREAD)),
    "WITH_EXCEPT_START": always((Op.EXIT_WITH_ERROR, False)),
    # Patterns
    "GET_LEN": always(apply(len, -1, pops=0)),
    "MATCH_SEQUENCE": always(apply(primitives.has_type_flag, -1, _SEQUENCE_FLAG, pops=0)),
    "MATCH_MAPPING": always(apply(primitives.has_type_flag, -1, _MAPPING_FLAG, pops=0)),
    "MATCH_KEYS": always(apply(primitives.match_keys, -2, -1, pops=0)),
    "MATCH_CLASS": lambda raw: apply(primitives.match_class, -3, -2, -1, Fixed(raw.arg)),
}
