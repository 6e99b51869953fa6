"""Every rule for a builtin, the standard library or an instruction, against what it stands for."""

import collections
import random
import re
import sys

import library_oddities
import pytest
from rule_checks import Call, Pool, check, check_all, drawn, home_of, title_of

from graphlift.interp.registry import RULES
from graphlift.rules.sys import frame_access

POOL = Pool(vars(library_oddities))
# The rule for a primitive is reached through the syntax that it stands for.
STATEMENTS = {
    "build_dict": ["r = {a: b, b: 1}"],
    "build_keyed_dict": ["r = {1: a, True: b}"],
    "build_set": ["r = {a, b, 1}"],
    "build_string": ["r = f'{a}{b!r}'", "r = f'{a:{b}} '"],
    "compare_to_bool": ["r = 1 if a < b else 2", "r = 1 if a != b else 2"],
    "exception_matches": ["try: raise a\nexcept b as e: r = e"],
    "extend_display": ["r = [0, *a]", "r = logs(*a)", "r = {0, *a}"],
    "get_slice": ["r = a[b:]"],
    "has_type_flag": ["match a:\n case [_, *r]: pass\n case {'a': _, **r}: pass"],
    "import_missing": ["from types import a as r"],
    "lacks": ["r = a not in b"],
    "match_group": ["try: raise a\nexcept* b as e: r = e"],
    "matches_itself": ["match a:\n case b(r): pass"],
    "merge_keywords": ["r = dict(b=b, **a)"],
    "send_to": ["def items(): yield from a\nr = list(items())"],
    "set_slice": ["r = [0, 1]\nr[:b] = a", "r = [0, 1]\nr[::2] = a"],
    "special_method": ["with a as r: raise b"],
    "start_traceback": ["try: raise a from b\nexcept* KeyError: raise"],
    "super_attribute": ["r = super(a, b).__len__()"],
    "unpack": ["r, b = a", "b, *r = a", "*r, b = a"],
    "update_display": ["r = {1: b, **a}"],
}


def _functions_by_module():
    """Left out are the rules that hand the call over to CPython whatever their arguments are."""
    found = collections.defaultdict(list)
    for rule in list(RULES.values()):
        package = home_of(rule.function).partition(".")[0]
        if package in sys.stdlib_module_names and rule.apply is not frame_access:
            found[package.lstrip("_")].append(rule.function)
    return {name: sorted(found[name], key=title_of) for name in sorted(found)}


def statement(text):
    space = dict(POOL.namespace)
    parameters = "a, b" if re.search(r"\bb\b", text) else "a"
    lines = [f"def statement({parameters}):", "r = None", *text.splitlines(), "return r"]
    exec("\n    ".join(lines), space)
    space["statement"].__qualname__ = f"statement {text!r}"
    return space["statement"]


BY_MODULE = _functions_by_module()
PRIMITIVES = sorted(
    rule.function.__name__
    for rule in list(RULES.values())
    if home_of(rule.function).startswith("graphlift.bytecode.")
)


@pytest.mark.parametrize("module", BY_MODULE)
@drawn
def test_rules_agree_with_cpython_on_any_arguments(module, seed, atoms):
    check_all(BY_MODULE[module], POOL, seed, atoms)


@drawn
def test_statements_agree_with_cpython_on_any_operands(seed, atoms):
    texts = [text for name in PRIMITIVES for text in STATEMENTS[name]]
    check_all(map(statement, texts), POOL, seed, atoms)


RARE = [  # calls that few seeds come upon
    "hex ; Index(True)",
    "set.__repr__ ; LoudSet({1, 2})",
    "hex ; [2, 1] ; Index(1)",
    "tuple.__class_getitem__ ; Point(1, 2)",
    "set.isdisjoint ; {1} ; LoudFrozenset({1})",
    "set.update ; {1} ; LoudSet({1, 2}) ; 'ab'",
    "str.__mod__ ; '%5%%s' ; Plain()",
    "tuple.__mul__ ; (1, 2) ; Index(2**70)",
    "collections.deque.__delitem__ ; LoudDeque([2, 1]) ; -1",
    "collections.OrderedDict.pop ; collections.OrderedDict() ; SubTuple((1, 2))",
    "operator.imul ; LoudFloat(2.0) ; ''",
    "operator.mul ; {'a': 1} ; 'a'",
    "operator.iadd ; LoudList([2, 1]) ; Eq(True)",
    "re.Match.groups ; re.match('(a)(b)?', 'a') ; SubBytes(b'a')",
    "list.append ; [] ; itertools.islice([1, 2], 1)",
    "format ; Repr(1)",
    "str.maketrans ; {'a': [2]}",
    "types.GeneratorType.throw ; generated(1, 2) ; ExceptionGroup",
    "object.__getattribute__ ; SubDeque ; 'a'",
    "functools.cached_property.__get__ ; 1 ; Plain()",
    "SubFrozenset ; 1 ; 2",
    "(lambda a: dict(**a)) ; Keyed(Hinted('a'))",
]


@pytest.mark.parametrize("text", RARE)
def test_a_rare_call_agrees_with_cpython(text):
    function, *arguments = library_oddities.expressions(text)
    call = Call(eval(function, POOL.namespace), POOL, tuple(arguments), ())
    assert sum(check(call, random.Random(seed)) for seed in range(6)) > 0
