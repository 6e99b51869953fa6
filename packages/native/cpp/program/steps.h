// What each instruction does.
//
// A fetch returns a new reference, or null when its value is missing; a check returns whether it
// holds. Either may leave an exception set when it fails. Registers own their values and hold null
// for a missing one. `op` is the instruction's, as a constant where speed counts. The first input
// is passed as `base` and is never null, except for ABSENT.
#pragma once

#include "arrays.h"
#include "instruction.h"
#include "values.h"

#include <algorithm>

namespace graphlift {

struct Machine {
    Code &code;
    PyObject *const *slots;
    Py_ssize_t slot_count;
    PyObject **registers;

    PyObject *input(const Instruction &instruction, size_t i) const {
        return registers[code.inputs_of(instruction)[i]];
    }

    bool all_present(const Instruction &instruction, size_t from) const {
        for (size_t i = from; i < instruction.input_count; ++i)
            if (!input(instruction, i))
                return false;
        return true;
    }
};

// ---- Cached lookups: these return borrowed references ------------------------------------------

// With `presence_only`, the answer is only good for comparing with null.
inline PyObject *dict_lookup(Instruction &instruction, PyObject *dict, bool presence_only) {
    if (cpython::dict_unchanged(dict, instruction.cache.stamp))
        return instruction.cache.value;
    cpython::DictStamp stamp =
        cpython::dict_stamp(dict); // Taken first, in case comparing keys changes the dict.
    PyObject *value = _PyDict_GetItem_KnownHash(dict, instruction.operand, instruction.number);
    if (value ? presence_only || cpython::dict_stamp_covers_values(dict) : !PyErr_Occurred())
        instruction.cache = {stamp, value};
    return value;
}

inline Py_ALWAYS_INLINE PyObject *class_lookup(Instruction &instruction, PyObject *base,
                                               bool own_dict_only) {
    auto *type = reinterpret_cast<PyTypeObject *>(base);
    unsigned int version = cpython::type_version(type);
    if (version && version == instruction.cache.stamp.version)
        return instruction.cache.value;
    PyObject *value = _PyType_Lookup(type, instruction.operand); // Gives the type a version.
    if (own_dict_only) {
        PyObject *dict = cpython::type_own_dict(type);
        value = dict ? PyDict_GetItemWithError(dict, instruction.operand) : nullptr;
        Py_XDECREF(dict);
    }
    if (!PyErr_Occurred()) {
        instruction.cache.stamp.version = cpython::type_version(type);
        instruction.cache.value = value;
    }
    return value;
}

// ---- Fetches ----------------------------------------------------------------------------------

inline PyObject *sequence_item(PyObject *sequence, Py_ssize_t index) {
    Py_ssize_t size = Py_SIZE(sequence);
    if (index < 0)
        index += size;
    return index >= 0 && index < size ? Py_NewRef(PySequence_Fast_ITEMS(sequence)[index]) : nullptr;
}

inline PyObject *sequence_item_at(PyObject *sequence, PyObject *index) {
    if (!index || !PyLong_Check(index))
        return nullptr;
    Py_ssize_t position = PyLong_AsSsize_t(index);
    return position == -1 && PyErr_Occurred() ? nullptr : sequence_item(sequence, position);
}

inline PyObject *call_with_inputs(const Machine &machine, const Instruction &instruction) {
    Scratch<PyObject *, 8> arguments(instruction.input_count);
    for (size_t i = 0; i < instruction.input_count; ++i)
        if (!(arguments.data()[i] = machine.input(instruction, i)))
            return nullptr;
    if (PyCFunction_Check(instruction.operand)) // It checks the recursion limit itself.
        return PyObject_Vectorcall(instruction.operand, arguments.data(), instruction.input_count,
                                   nullptr);
    if (Py_EnterRecursiveCall(" in a guard program")) // The callee may be a Program itself.
        return nullptr;
    PyObject *value = PyObject_Vectorcall(instruction.operand, arguments.data(),
                                          instruction.input_count, nullptr);
    Py_LeaveRecursiveCall();
    return value;
}

inline Py_ALWAYS_INLINE PyObject *fetch(Op op, const Machine &machine, Instruction &instruction,
                                        PyObject *base) {
    PyObject *operand = instruction.operand;
    switch (op) {
    case Op::SLOT:
        return instruction.number < machine.slot_count
                   ? Py_NewRef(machine.slots[instruction.number])
                   : nullptr;
    case Op::CONSTANT:
        return Py_NewRef(operand);
    case Op::WEAK:
        return cpython::weakref_target(operand);
    case Op::APPLY:
        return call_with_inputs(machine, instruction);
    case Op::ATTRIBUTE:
        return PyObject_GetAttr(base, operand);
    case Op::FIELD:
        if (base == Py_None) // To a descriptor, None can mean "no instance".
            return nullptr;
        return Py_TYPE(operand)->tp_descr_get(operand, base,
                                              reinterpret_cast<PyObject *>(Py_TYPE(base)));
    case Op::INSTANCE_DICT:
        return PyType_Check(base) ? nullptr : PyObject_GenericGetDict(base, nullptr);
    case Op::TYPE_OF:
        return Py_NewRef(Py_TYPE(base));
    case Op::TYPE_LOOKUP:
        return PyType_Check(base) ? Py_XNewRef(class_lookup(instruction, base, false)) : nullptr;
    case Op::CLASS_ITEM:
        return PyType_Check(base) ? Py_XNewRef(class_lookup(instruction, base, true)) : nullptr;
    case Op::DICT_ITEM:
        return PyDict_Check(base) ? Py_XNewRef(dict_lookup(instruction, base, false)) : nullptr;
    case Op::DICT_ITEM_AT: {
        PyObject *key = machine.input(instruction, 1);
        return key && PyDict_Check(base) ? Py_XNewRef(PyDict_GetItemWithError(base, key)) : nullptr;
    }
    case Op::LIST_ITEM:
        return PyList_Check(base) ? sequence_item(base, instruction.number) : nullptr;
    case Op::LIST_ITEM_AT:
        return PyList_Check(base) ? sequence_item_at(base, machine.input(instruction, 1)) : nullptr;
    case Op::TUPLE_ITEM:
        return PyTuple_Check(base) ? sequence_item(base, instruction.number) : nullptr;
    case Op::TUPLE_ITEM_AT:
        return PyTuple_Check(base) ? sequence_item_at(base, machine.input(instruction, 1))
                                   : nullptr;
    case Op::DICT_KEYS:
        return PyDict_Check(base) ? dict_keys(base) : nullptr;
    case Op::CELL_CONTENTS:
        return PyCell_Check(base) ? Py_XNewRef(PyCell_GET(base)) : nullptr;
    default:
        Py_UNREACHABLE();
    }
}

// ---- Checks -----------------------------------------------------------------------------------

inline Py_ssize_t length_of(PyObject *container) {
    return PyDict_Check(container) ? PyDict_GET_SIZE(container) : base_length(container);
}

inline bool keys_match(Instruction &instruction, PyObject *dict) {
    if (dict_has_own_order(dict))
        return dict_keys_equal(dict, instruction.operand);
    if (PyDict_GET_SIZE(dict) == 0)
        return PyTuple_GET_SIZE(instruction.operand) == 0;
    if (cpython::dict_unchanged(dict, instruction.cache.stamp))
        return true;
    cpython::DictStamp stamp = cpython::dict_stamp(dict);
    if (!dict_keys_equal(dict, instruction.operand))
        return false;
    instruction.cache.stamp = stamp;
    return true;
}

// 1, 0, or -1 if it can't be told.
inline int membership(PyObject *container, PyObject *key) {
    if (PyDict_Check(container))
        return PyDict_Contains(container, key);
    if (!PyAnySet_Check(container))
        return -1;
    // Unlike PySet_Contains, the slot looks a set up as a frozenset, as `in` does.
    PyTypeObject &base = PySet_Check(container) ? PySet_Type : PyFrozenSet_Type;
    return base.tp_as_sequence->sq_contains(container, key);
}

inline int constant_membership(Instruction &instruction, PyObject *container) {
    if (!PyDict_Check(container))
        return membership(container, instruction.operand);
    return dict_lookup(instruction, container, true) ? 1 : PyErr_Occurred() ? -1 : 0;
}

// Whether the first `number` inputs' extents meet neither each other nor those of the rest.
template <typename Measure>
bool extents_apart(const Machine &machine, const Instruction &instruction, Measure measure) {
    if (!machine.all_present(instruction, 0))
        return false;
    Scratch<Extent, 64> scratch(instruction.number);
    Extent *first = scratch.data(), *last = first;
    for (Py_ssize_t i = 0; i < instruction.number; ++i) {
        if (!measure(machine.input(instruction, i), *last))
            return false;
        last += last->begin != last->end;
    }
    std::sort(first, last, [](const Extent &a, const Extent &b) { return a.begin < b.begin; });
    auto meet = [](const Extent &a, const Extent &b) { return b.begin < a.end; };
    if (std::adjacent_find(first, last, meet) != last)
        return false;
    for (size_t i = instruction.number; i < instruction.input_count; ++i) {
        Extent other;
        if (!measure(machine.input(instruction, i), other))
            return false;
        Extent *next = std::partition_point(first, last,
                                            [&](const Extent &a) { return a.end <= other.begin; });
        if (other.begin != other.end && next != last && next->begin < other.end)
            return false;
    }
    return true;
}

// Identity as an extent: objects are distinct when their first bytes are.
inline bool object_extent(PyObject *object, Extent &extent) {
    extent.begin = reinterpret_cast<uintptr_t>(object);
    extent.end = extent.begin + 1;
    return true;
}

inline bool objects_distinct(const Machine &machine, const Instruction &instruction) {
    if (instruction.number > 4)
        return extents_apart(machine, instruction, object_extent);
    const uint32_t *inputs = machine.code.inputs_of(instruction);
    for (size_t i = 0; i < instruction.input_count; ++i) {
        PyObject *object = machine.registers[inputs[i]];
        bool clashes = !object;
        for (size_t j = 0; j < std::min(i, size_t(instruction.number)); ++j)
            clashes |= machine.registers[inputs[j]] == object;
        if (clashes)
            return false;
    }
    return true;
}

inline Py_ALWAYS_INLINE bool check(Op op, const Machine &machine, Instruction &instruction,
                                   PyObject *base) {
    PyObject *operand = instruction.operand;
    switch (op) {
    case Op::TYPE_IS:
        return cpython::weakref_is(operand, reinterpret_cast<PyObject *>(Py_TYPE(base)));
    case Op::IS:
        return base == operand;
    case Op::IS_WEAK:
        return cpython::weakref_is(operand, base);
    case Op::DERIVED_IS: // The first input is only what a failure is about.
        return machine.input(instruction, 1) == operand;
    case Op::EQUALS:
        return base == operand || values_equal(base, operand);
    case Op::LENGTH:
        return length_of(base) == instruction.number;
    case Op::KEYS:
        return PyDict_Check(base) && keys_match(instruction, base);
    case Op::HAS_KEY:
        return constant_membership(instruction, base) == 1;
    case Op::LACKS_KEY:
        return constant_membership(instruction, base) == 0;
    case Op::CONTAINS: {
        PyObject *key = machine.input(instruction, 1);
        return key && membership(base, key) == instruction.number;
    }
    case Op::PRESENT:
        return true;
    case Op::ABSENT:
        return !base && machine.all_present(instruction, 1);
    case Op::SAME:
        return base == machine.input(instruction, 1);
    case Op::DISTINCT:
        return objects_distinct(machine, instruction);
    case Op::NO_OVERLAP:
        return extents_apart(machine, instruction, array_extent);
    case Op::ARRAY:
        return array_matches(base, machine.code.arrays[instruction.number]);
    default:
        Py_UNREACHABLE();
    }
}

// ---- Errors -----------------------------------------------------------------------------------

enum class Failure {
    Plain,   // The value is missing, or the check does not hold.
    Unknown, // The fetch could not tell whether the value is there, so ABSENT can't hold either.
    Fatal,   // The exception stays set, for the caller.
};

// Sorts out the exception, if any, that a failed instruction left.
inline Failure settle(Op op) {
    if (!PyErr_Occurred())
        return Failure::Plain;
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return Failure::Fatal;
    if (error_is_from_signal())
        return Failure::Fatal;
    bool unknown = op == Op::ATTRIBUTE ? !PyErr_ExceptionMatches(PyExc_AttributeError)
                                       : PyErr_ExceptionMatches(PyExc_RecursionError);
    PyErr_Clear();
    return unknown ? Failure::Unknown : Failure::Plain;
}

} // namespace graphlift
