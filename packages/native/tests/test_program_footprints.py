"""A program that has often passed checks a footprint instead. Every change must still show."""

import gc
import operator
import weakref
from collections import OrderedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphlift_native import Program
from graphlift_native import program_format as op

WARM = 40  # Enough passes for two footprints, and for CPython to specialise a store.


class World:
    """A tree of layers, and the listing that guards it as a model's guards would."""

    def __init__(self):
        self.base = type("Base", (), {"gain": 1.5, "__slots__": ()})
        self.cls = type("Layer", (self.base,), {"__slots__": ("slot", "__dict__")})
        self.other = type("Other", (self.base,), {"__slots__": ("slot", "__dict__")})
        self.root = {"layers": [self.layer() for _ in range(3)], "step": 0}
        self.listing, self.outputs = [], []
        root, fresh = self.add(op.SLOT, operand=0), self.add(op.SLOT, operand=1)
        layers = self.add(op.DICT_ITEM, root, operand="layers")
        self.add(op.LENGTH, layers, operand=3)
        self.add(op.LACKS_KEY, root, operand="absent")
        self.outputs.append(self.add(op.DICT_ITEM, root, operand="step"))
        cls = self.add(op.WEAK, operand=weakref.ref(self.cls))
        self.add(op.EQUALS, self.add(op.TYPE_LOOKUP, cls, operand="gain"), operand=1.5)
        self.add(op.ABSENT, self.add(op.CLASS_ITEM, cls, operand="forward"), cls)
        hooks = [self.guard(self.add(op.LIST_ITEM, layers, operand=at)) for at in (0, 1, -1)]
        self.add(op.DISTINCT, *hooks, fresh, operand=1)

    def layer(self):
        layer, held = self.cls(), [0]
        layer.weight, layer.scale, layer.sizes = [1], float("0.5"), (1, [2])
        layer.hooks, layer.slot, layer.function = OrderedDict(), [3], lambda x=[4]: held
        return layer

    def add(self, opcode, *inputs, operand=None):
        self.listing.append((opcode, inputs, operand))
        return len(self.listing) - 1

    def guard(self, layer):
        add, members = self.add, vars(type(World.guard))
        add(op.TYPE_IS, layer, operand=weakref.ref(self.cls))
        own = add(op.INSTANCE_DICT, layer)
        names = "weight", "scale", "sizes", "hooks", "function"
        weight, scale, sizes, hooks, function = [add(op.DICT_ITEM, own, operand=n) for n in names]
        add(op.LACKS_KEY, own, operand="forward")
        add(op.EQUALS, scale, operand=0.5)
        add(op.LENGTH, hooks, operand=0)
        add(op.LENGTH, sizes, operand=2)
        add(op.EQUALS, add(op.APPLY, weight, operand=len), operand=1)
        code = add(op.FIELD, function, operand=members["__code__"])
        add(op.IS_WEAK, code, operand=weakref.ref(self.layer().function.__code__))
        cell = add(
            op.TUPLE_ITEM, add(op.FIELD, function, operand=members["__closure__"]), operand=0
        )
        self.outputs += [weight, add(op.TUPLE_ITEM, sizes, operand=1), add(op.CELL_CONTENTS, cell)]
        self.outputs += [add(op.FIELD, function, operand=members["__defaults__"])]
        self.outputs += [add(op.FIELD, layer, operand=vars(self.cls)["slot"])]
        self.outputs += [add(op.TYPE_OF, weight)]
        return hooks

    def program(self):
        return Program(self.listing, self.outputs)

    def agree(self, program, times=1, fresh=None):
        """A new program has no footprint, and so is the oracle."""
        for _ in range(times):
            slots = self.root, {} if fresh is None else fresh
            found, expected = program(*slots), self.program()(*slots)
            assert (found is None) == (expected is None)
            assert all(map(operator.is_, found or (), expected or ()))
        return found is not None


def replaced(layer, name, make):
    """The old value is freed first, so that the new one is likely to get its address."""
    setattr(layer, name, None)
    setattr(layer, name, make())


def grow(weight):
    (weight.add if type(weight) is set else weight.append)(1)


def specialised_store(layer):
    for _ in range(WARM):
        layer.weight = [5]


# With whether the guards hold afterwards.
CHANGES = {
    "another weight": (True, lambda world, layer: setattr(layer, "weight", [2])),
    "a weight at the old address": (True, lambda _, layer: replaced(layer, "weight", lambda: [7])),
    "a set at the old address": (True, lambda _, layer: replaced(layer, "weight", lambda: {7})),
    "a specialised store": (True, lambda _, layer: specialised_store(layer)),
    "a longer weight": (False, lambda _, layer: grow(layer.weight)),
    "a float at the old address": (
        False,
        lambda _, one: replaced(one, "scale", lambda: float("2")),
    ),
    "an equal float": (True, lambda _, layer: replaced(layer, "scale", lambda: float("0.5"))),
    "a tuple at the old address": (True, lambda _, one: replaced(one, "sizes", lambda: (1, [9]))),
    "a longer tuple": (False, lambda _, layer: setattr(layer, "sizes", (1, [2], 3))),
    "a hook": (False, lambda _, layer: layer.hooks.update(one=1)),
    "shared hooks": (False, lambda w, _: setattr(w.root["layers"][0], "hooks", w.spare_hooks)),
    "a new attribute": (True, lambda _, layer: setattr(layer, "unread", object())),
    "an attribute that must be absent": (False, lambda _, layer: setattr(layer, "forward", 1)),
    "a deleted attribute": (False, lambda _, layer: delattr(layer, "sizes")),
    "a key that is no string": (True, lambda _, layer: vars(layer).update({1: 2})),
    "another __dict__": (True, lambda w, layer: setattr(layer, "__dict__", vars(w.layer()))),
    "another class": (False, lambda world, layer: setattr(layer, "__class__", world.other)),
    "a slot": (True, lambda _, layer: setattr(layer, "slot", [8])),
    "an empty slot": (False, lambda _, layer: delattr(layer, "slot")),
    "other code": (False, lambda w, one: setattr(one.function, "__code__", (lambda: w).__code__)),
    "other defaults": (True, lambda _, layer: setattr(layer.function, "__defaults__", ([6],))),
    "a cell": (True, lambda _, one: setattr(one.function.__closure__[0], "cell_contents", [1])),
    "an empty cell": (False, lambda _, one: delattr(one.function.__closure__[0], "cell_contents")),
    "another layer": (True, lambda w, _: operator.setitem(w.root["layers"], 1, w.layer())),
    "layers in another order": (True, lambda world, _: world.root["layers"].reverse()),
    "one more layer": (False, lambda world, _: world.root["layers"].append(world.layer())),
    "another root": (True, lambda world, _: setattr(world, "root", dict(world.root, step=[1]))),
    "a step": (True, lambda world, _: world.root.update(step=object())),
    "an absent key": (False, lambda world, _: world.root.update(absent=1)),
    "a base's member": (False, lambda world, _: setattr(world.base, "gain", 2.5)),
    "a new member": (False, lambda world, _: setattr(world.cls, "forward", len)),
    "an unread member": (True, lambda world, _: setattr(world.base, "unread", object())),
}


def warmed():
    world = World()
    world.spare_hooks, program = world.root["layers"][1].hooks, world.program()
    assert world.agree(program, WARM) and program._footprint > 30
    return world, program


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_shows(name):
    (world, program), (holds, change) = warmed(), CHANGES[name]
    change(world, world.root["layers"][1])
    assert world.agree(program) == world.agree(program, 2 * WARM) == holds


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data())
def test_any_history_of_changes_shows(data):
    world, program = warmed()
    harmless = [name for name, (holds, _) in CHANGES.items() if holds]
    names = data.draw(st.lists(st.sampled_from(harmless), max_size=8))
    for name in [*names, data.draw(st.sampled_from(list(CHANGES)))]:
        CHANGES[name][1](world, world.root["layers"][data.draw(st.integers(0, 2))])
        world.agree(program, data.draw(st.sampled_from([1, 3, WARM])))


def test_a_value_that_changes_on_every_call_is_left_out():
    (world, program), steps = warmed(), []
    for _ in range(4 * WARM):
        steps.append(object())
        world.root["step"] = steps[-1]
        assert program(world.root, {})[0] is steps[-1]
    assert program._footprint > 30


def test_a_new_object_must_still_be_distinct():
    world, program = warmed()
    assert not world.agree(program, fresh=world.root["layers"][0].hooks)
    assert world.agree(program, fresh=world.root["layers"][1].hooks)


def test_a_footprint_holds_nothing_alive():
    world, program = warmed()
    function = weakref.ref(world.root["layers"][0].function)
    world.root["layers"].clear()
    del world.spare_hooks
    gc.collect()
    assert function() is None and program(world.root, {}) is None


def test_a_check_may_free_what_the_footprint_gave_and_run_the_program_again():
    world, depth = World(), [0]

    def churn():
        if depth[0] == 0 and program._footprint:
            depth[0] += 1
            for _ in range(WARM):
                world.root["layers"] = [world.layer() for _ in range(3)]
                assert program(world.root, {}) is not None

    world.add(op.APPLY, operand=churn)
    program = world.program()
    for _ in range(WARM):
        assert program(world.root, {})[1] == [1]
    assert depth == [1]


def test_a_dict_whose_keys_may_run_code_is_left_out():
    world = World()
    world.root[object()] = 1
    program = world.program()
    assert world.agree(program, WARM) and 0 < program._footprint < 10
