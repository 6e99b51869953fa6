"""Random sequences of operations on containers that are new, passed in or aliased."""

import bisect
import collections
import operator

from harness import ANY, like_plain
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

# {a} and {b} are containers, {i} and {j} are small ints and {v} is an item.
OPERATIONS = {
    list: """{a}.append({v}) | {a}.extend({b}) | {a}.insert({i}, {v}) | {a}.pop() | {a}.pop({i})
        | {a}[{i}] | {a}[{i}:{j}] | {a}[::{i}] | setitem({a}, {i}, {v}) | delitem({a}, {i})
        | setitem({a}, slice({i}, {j}), {b}) | delitem({a}, slice({i}, None, 2)) | len({a})
        | {a}.remove({v}) | {a}.index({v}) | {a}.index({v}, {i}, {j}) | {a}.count({v}) | {v} in {a}
        | {a}.reverse() | {a}.sort(key=str) | {a}.clear() | {a} + {b} | {a} == {b} | bool({a})
        | iadd({a}, {b}) | imul({a}, {i}) | {a}.copy() | list(reversed({a})) | repr({a})""",
    collections.deque: """{a}.append({v}) | {a}.appendleft({v}) | {a}.extend({b}) | {a}.pop()
        | {a}.extendleft({b}) | {a}.popleft() | {a}.rotate({i}) | {a}[{i}] | len({a}) | {a}.clear()
        | setitem({a}, {i}, {v}) | delitem({a}, {i}) | {a}.insert({i}, {v}) | {a}.remove({v})
        | {a}.reverse() | {a}.copy() | {a} == {b} | {v} in {a} | list({a}) | {a}.index({v})""",
    dict: """setitem({a}, {v}, {i}) | delitem({a}, {v}) | {a}[{v}] | {a}.get({v}) | {v} in {a}
        | {a}.pop({v}, {i}) | {a}.popitem() | {a}.setdefault({v}, {i}) | {a}.update({b}) | len({a})
        | {a}.clear() | {a}.copy() | or_({a}, {b}) | ior({a}, {b}) | {a} == {b} | list({a}.items())
        | list(reversed({a})) | {a}.keys() <= {b}.keys() | bool({a}) | repr({a})""",
    set: """{a}.add({v}) | {a}.discard({v}) | {a}.remove({v}) | {v} in {a} | len({a}) | {a}.clear()
        | {a}.update({b}) | ior({a}, {b}) | iand({a}, {b}) | isub({a}, {b}) | ixor({a}, {b})
        | sorted({a} - {b}, key=str) | sorted({a} ^ {b}, key=str) | len({a} & {b}) | {a} <= {b}
        | {a} == {b} | {a}.isdisjoint({b}) | bool({a}) | sorted(frozenset({a}), key=str)""",
    str: """{a}[{i}] | {a}[{i}:{j}] | {a} + {b} | {a} * {i} | {a}.split(str({v})) | {a} < {b}
        | {a}.join({b}) | {a}.index({b}) | {a}.replace({b}, str({v})) | {b} in {a} | int({a})
        | "%s %r" % ({a}, {v}) | "{{}}{{!r:>4}}".format({a}, {v}) | list({a}) | {a}.zfill({i})""",
}
OPERATIONS[collections.OrderedDict] = (
    OPERATIONS[dict] + " | {a}.move_to_end({v}) | {a}.move_to_end({v}, False) | {a}.popitem(False)"
)
ITEMS = [0, 1, 2, True, 1.0, 8, "a", None, (1, "a")]
_ints = st.integers(-3, 3).map(str) | st.just("n")
_containers = st.sampled_from(["first", "second", "new"])
_items = st.sampled_from([*map(repr, ITEMS), "n"])


def make(kind, items):
    if kind is str:
        return "".join(map(str, items))
    if kind is collections.deque:
        return kind(items, 3 if len(items) == 2 else None)
    return kind(zip(items, range(9))) if issubclass(kind, dict) else kind(items)


@st.composite
def programs(draw):
    kind = draw(st.sampled_from(list(OPERATIONS)))
    templates = st.sampled_from([text.strip() for text in OPERATIONS[kind].split("|")])
    lines = ["def program(first, second, n):", "    seen, new = [], make(kind, [1, 'a'])"]
    for template in draw(st.lists(templates, min_size=3, max_size=10)):
        a, b, i, j, v = map(draw, (_containers, _containers, _ints, _ints, _items))
        lines.append(f"    try: seen.append({template.format(a=a, b=b, i=i, j=j, v=v)})")
        lines.append("    except (LookupError, ValueError) as error: seen.append(error)")
    return kind, "\n".join([*lines, "    return seen, new"])


_contents = st.lists(st.sampled_from(ITEMS), max_size=4)
_worlds = st.tuples(_contents, st.none() | _contents, st.integers(-2, 2))


@settings(max_examples=150, phases=[Phase.generate])
@given(programs(), st.lists(_worlds, min_size=2, max_size=3))
def test_operations_agree_with_plain_python(program, worlds):
    kind, text = program
    note(text)
    namespace = vars(operator) | {"make": make, "kind": kind, "__name__": __name__}
    exec(text, namespace)

    def arguments(step):
        items, others, n = worlds[step]
        first = make(kind, items)
        return first, first if others is None else make(kind, others), n

    steps = [*range(len(worlds))] * 2
    calls = [*steps, steps[-1]]
    like_plain(namespace["program"], arguments, calls, may_raise=True, plain_calls=ANY)


def test_a_bound_that_is_too_large_for_bisect_is_an_overflow():
    def search(high):
        return bisect.bisect([1, 2, 3], 2, 0, high)

    calls = [(high,) for high in (3, 2, 1, 10**400, 3, 10**400)]
    like_plain(search, calls, may_raise=True, plain_calls=ANY)
