#include "frame.h"

#include <utility>

namespace graphlift {

using namespace cpython;

namespace {

PyObject *null_marker;
PyTypeObject *index_type;

bool slot_set(Slot *slot, PyObject *value) {
    if (Py_IS_TYPE(value, index_type))
        return slot_set_index(slot, PyLong_AsSsize_t(value));
    *slot = value == null_marker ? slot_null() : slot_steal(Py_NewRef(value));
    return true;
}

// Returns a new reference.
PyObject *slot_get(Slot slot) {
    if (slot_is_index(slot))
        return PyObject_CallFunction(as_object(index_type), "n", slot_index(slot));
    return Py_NewRef(slot_object(slot) ? slot_object(slot) : null_marker);
}

// `below` is the item under this one on the stack, if there is one.
bool value_check(PyCodeObject *code, int position, PyObject *value, PyObject *below = nullptr) {
    bool local = position < code->co_nlocalsplus;
    if (Py_IS_TYPE(value, index_type)) {
        int overflow;
        long long index = PyLong_AsLongLongAndOverflow(value, &overflow);
        if (!local && index >= 0 && index < Py_SIZE(code))
            return true;
        // A loop that has ended leaves -1.
        if (below && iterates_by_index(below) && !overflow && index >= -1 &&
            index < PY_SSIZE_T_MAX >> 2)
            return true;
        PyErr_Format(PyExc_ValueError,
                     "slot %d: an InstructionIndex must be on the stack and lie within %U",
                     position, code->co_qualname);
        return false;
    }
    if (local && local_is_cell(code, position) && value != null_marker && !PyCell_Check(value)) {
        PyErr_Format(PyExc_TypeError, "slot %d (%R) of %U must be a cell, not %s", position,
                     PyTuple_GET_ITEM(code->co_localsplusnames, position), code->co_qualname,
                     Py_TYPE(value)->tp_name);
        return false;
    }
    return true;
}

// Moves the frame's contents into its frame object, which outlives it.
void frame_hand_over(Frame *frame, PyFrameObject *object) {
    auto *kept = reinterpret_cast<Frame *>(object->_f_frame_data);
    int size = frame_size(frame);
    frame->frame_obj = nullptr;
    memcpy(static_cast<void *>(kept), frame, frame_bytes(size));
    frame_set_size(kept, size);
    kept->previous = nullptr;
    kept->owner = FRAME_OWNED_BY_FRAME_OBJECT;
    Py_INCREF(frame_code(kept));
    object->f_frame = kept;
    if (!PyObject_GC_IsTracked(as_object(object)))
        PyObject_GC_Track(object);

    frame_set_size(frame, 0);
    frame_set_function(frame, nullptr);
    frame->f_locals = nullptr;
}

} // namespace

Ref slots_checked(PyCodeObject *code, PyObject *slots, int spare) {
    if (!expect(PyList_Check(slots) || PyTuple_Check(slots), "slots", "a list or tuple", slots))
        return {};
    Ref copy = PyList_Check(slots) ? steal(PyList_AsTuple(slots)) : borrow(slots);
    if (!copy)
        return {};
    Py_ssize_t count = PyTuple_GET_SIZE(copy.ptr());
    int locals = code->co_nlocalsplus;
    if (count < locals || count > locals + code->co_stacksize - spare) {
        PyErr_Format(PyExc_ValueError,
                     "%U takes %d slots for its locals and up to %d for its stack, but got %zd",
                     code->co_qualname, locals, code->co_stacksize - spare, count);
        return {};
    }
    Values values = values_of(copy.ptr());
    for (int at = 0; at < count; at++)
        if (!value_check(code, at, values[at], at > locals ? values[at - 1] : nullptr))
            return {};
    return copy;
}

bool frame_fill(Frame *frame, Values values) {
    PyCodeObject *code = frame_code(frame);
    int given = int(values.size());
    int size = given > code->co_nlocalsplus ? given : code->co_nlocalsplus;
    for (int i = 0; i < size; i++)
        frame->localsplus[i] = slot_null();
    frame_set_size(frame, size);
    for (int i = 0; i < given; i++)
        if (!slot_set(&frame->localsplus[i], values[i]))
            return false;
    if (code->co_ncellvars + code->co_nfreevars == 0)
        return true;
    // CPython reads through a cell's slot without looking, so an unbound one needs an empty cell.
    for (int i = 0; i < code->co_nlocalsplus; i++) {
        if (slot_object(frame->localsplus[i]) || !local_is_cell(code, i))
            continue;
        PyObject *cell = PyCell_New(nullptr);
        if (!cell)
            return false;
        frame->localsplus[i] = slot_steal(cell);
    }
    return true;
}

bool frame_bind(Frame *frame, int local, PyObject *value) {
    if (!value_check(frame_code(frame), local, value))
        return false;
    if (value != null_marker)
        slot_release(std::exchange(frame->localsplus[local], slot_steal(Py_NewRef(value))));
    return true;
}

Ref frame_slots(Frame *frame) {
    // Allocating a tuple can run the collector, and so any code: read the frame in one go first.
    Ref values = steal(PyList_New(0));
    for (int i = 0; values && i < frame_size(frame); i++) {
        Ref value = steal(slot_get(frame->localsplus[i]));
        if (!value || PyList_Append(values.ptr(), value.ptr()) < 0)
            return {};
    }
    return values ? steal(PyList_AsTuple(values.ptr())) : Ref();
}

bool frame_make_iterators(Frame *frame) {
    Slot *slots = frame->localsplus;
    for (int at = frame_code(frame)->co_nlocalsplus; at + 1 < frame_size(frame); at++) {
        if (!slot_is_index(slots[at + 1]) || slot_is_index(slots[at]))
            continue;
        PyObject *sequence = slot_object(slots[at]);
        if (!sequence || !iterates_by_index(sequence))
            continue;
        PyObject *iterator = iterator_at(sequence, slot_index(slots[at + 1]));
        if (!iterator)
            return false;
        slots[at + 1] = slot_null();
        slot_release(std::exchange(slots[at], slot_steal(iterator)));
    }
    return true;
}

void frame_truncate(Frame *frame, int size) {
    for (int top = frame_size(frame) - 1; top >= size; top--) {
        frame_set_size(frame, top);
        slot_release(std::exchange(frame->localsplus[top], slot_null()));
    }
}

Ref frame_object(PyThreadState *thread, Frame *frame) {
    // CPython only exports a way to ask for the object of the current frame.
    Frame *current = std::exchange(current_frame(thread), frame);
    Frame *previous = std::exchange(frame->previous, current);
    PyFrameObject *object = PyThreadState_GetFrame(thread);
    frame->previous = previous;
    current_frame(thread) = current;
    return steal(object ? as_object(object) : PyErr_NoMemory());
}

void frame_object_keep_caller(PyFrameObject *object, PyThreadState *thread) {
    if (object->f_back)
        return;
    PyObject *raised = error_take();
    object->f_back = PyThreadState_GetFrame(thread); // Out of memory, it is left without one.
    if (raised)
        error_restore(raised);
}

void frame_release(Frame *frame) {
    if (PyFrameObject *object = frame->frame_obj) {
        if (Py_REFCNT(object) > 1)
            frame_hand_over(frame, object);
        frame->frame_obj = nullptr;
        Py_DECREF(object);
    }
    // First to last, the order in which CPython finalises a frame's locals.
    for (int i = 0, size = frame_size(frame); i < size; i++)
        slot_release(std::exchange(frame->localsplus[i], slot_null()));
    frame_set_size(frame, 0);
    Py_CLEAR(frame->f_locals);
    Ref function = steal(frame_function(frame));
    frame_set_function(frame, nullptr);
    frame->previous = nullptr;
}

void bind_slots(nb::module_ &module) {
    reprfunc null_repr = [](PyObject *) { return PyUnicode_FromString("NULL"); };
    PyType_Slot null_slots[] = {
        type_doc("The type of NULL, which stands for an unbound local or an empty stack item."),
        type_slot(Py_tp_repr, null_repr),
        {}};
    PyType_Spec null_spec = {"graphlift_native.NullType", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE |
                                 Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             null_slots};
    null_marker = PyType_GenericAlloc(add_type(module, &null_spec), 0);
    if (!null_marker)
        throw nb::python_error();
    module.attr("NULL") = nb::handle(null_marker);

    PyType_Slot index_slots[] = {
        type_doc("The offset // 2 of a raising instruction, as a handler keeps it on the stack."),
        {}};
    PyType_Spec index_spec = {"graphlift_native.InstructionIndex", 0, 0,
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, index_slots};
    index_type = add_type(module, &index_spec, as_object(&PyLong_Type));
}

} // namespace graphlift
