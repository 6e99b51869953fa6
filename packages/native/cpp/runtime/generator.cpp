#include "generator.h"

#include "bytecode.h"

#include <utility>

namespace graphlift {

using namespace cpython;
using namespace nb::literals;

namespace {

enum Status { CREATED, SUSPENDED, RUNNING, FINISHED };

Status status_of(PyGenObject *generator) {
    int state = generator->gi_frame_state;
    if (state == FRAME_CREATED)
        return CREATED;
    if (state == FRAME_EXECUTING)
        return RUNNING;
    return state < FRAME_EXECUTING ? SUSPENDED : FINISHED;
}

// Leaves the frame at its first RESUME, where CPython won't look for a delegate on the stack.
void park(PyGenObject *generator) {
    generator->gi_frame_state = FRAME_EXECUTING;
    frame_set_current(generator_frame(generator), generator_code(generator)->_co_firsttraceable);
    generator_set_finalizable(generator, false); // Closing it would only say "already executing".
}

PyGenObject *generator_from(nb::handle value) {
    if (!expect(PyGen_CheckExact(value.ptr()), "generator", "a generator", value.ptr()))
        return nullptr;
    return as<PyGenObject>(value.ptr());
}

// The index of the next instruction for a generator in `status`, or -1 if it can't stop there.
int stop_index(const Bytecode &bytecode, Status status, Py_ssize_t offset) {
    if (status == CREATED && offset == 0)
        return bytecode.creation() + 1;
    int before = status == CREATED ? RETURN_GENERATOR : YIELD_VALUE;
    if (offset > 0 && offset % 2 == 0 && offset / 2 < bytecode.size() &&
        bytecode.opcode(int(offset / 2) - 1) == before)
        return int(offset / 2);
    PyErr_Format(PyExc_ValueError, "offset %zd does not follow a %s instruction", offset,
                 status == CREATED ? "RETURN_GENERATOR" : "YIELD_VALUE");
    return -1;
}

bool can_overwrite(PyGenObject *generator, int status) {
    const char *problem = nullptr;
    if (status < CREATED || status > FINISHED)
        problem = "status must be CREATED, SUSPENDED, RUNNING or FINISHED";
    else if (status_of(generator) == RUNNING && !generator_is_parked(generator))
        problem = "cannot set the state of a generator that CPython is executing";
    else if (status_of(generator) == FINISHED && status != FINISHED)
        problem = "a finished generator cannot be given another state";
    if (problem)
        PyErr_SetString(PyExc_ValueError, problem);
    return !problem;
}

bool set_stopped(PyGenObject *generator, Status status, Py_ssize_t offset, PyObject *slots,
                 PyObject *handled) {
    PyCodeObject *code = generator_code(generator);
    Bytecode bytecode(code);
    int next = bytecode ? stop_index(bytecode, status, offset) : -1;
    if (next < 0)
        return false;
    Ref values = slots_checked(code, slots, 1); // The sent value needs a slot.
    if (!values)
        return false;
    bool delegates = bytecode.opcode(next) == RESUME && (bytecode.argument(next) & 3) >= 2;
    if (delegates && PyTuple_GET_SIZE(values.ptr()) < code->co_nlocalsplus + iterator_slots) {
        PyErr_SetString(PyExc_ValueError, "a generator in `yield from` needs its delegate in the "
                                          "last of its slots, but its stack is too short");
        return false;
    }
    Ref replaced = generator_load(generator, values_of(values.ptr()), handled);
    if (!replaced)
        return false;
    frame_set_next(generator_frame(generator), next);
    generator->gi_frame_state = status == CREATED
                                    ? int8_t(FRAME_CREATED)
                                    : generator_suspended_state(bytecode.argument(next - 1));
    generator_set_finalizable(generator, true);
    return true;
}

Ref set_generator_state(nb::handle target, int status, Py_ssize_t offset, nb::handle slots,
                        nb::handle handled) {
    PyGenObject *generator = generator_from(target);
    if (!generator || !can_overwrite(generator, status) ||
        !expect_exception_or_none("handled", handled.ptr()))
        return {};
    if (status == FINISHED)
        generator_finish(generator);
    else if (status == RUNNING && !generator_load(generator, {}, nullptr))
        return {};
    else if (status != RUNNING &&
             !set_stopped(generator, Status(status), offset, slots.ptr(), or_null(handled)))
        return {};
    return nb::none();
}

Ref generator_state(nb::handle target) {
    PyGenObject *generator = generator_from(target);
    if (!generator)
        return {};
    Status status = status_of(generator);
    if (status == RUNNING || status == FINISHED)
        return steal(Py_BuildValue("iOOOOO", status, Py_None, Py_None, Py_None, Py_None, Py_None));
    Frame *frame = generator_frame(generator);
    int offset = 2 * frame_next(frame);
    Ref globals = borrow(frame->f_globals);
    Ref handled = borrow(generator->gi_exc_state.exc_value);
    Ref slots = frame_make_iterators(frame) ? frame_slots(frame) : Ref();
    if (!slots)
        return {};
    return steal(Py_BuildValue("iOOiOO", status, generator_code(generator), globals.ptr(), offset,
                               slots.ptr(), handled ? handled.ptr() : Py_None));
}

Ref new_generator(nb::handle code, nb::handle globals, nb::handle name, nb::handle qualname) {
    if (!place_check(code.ptr(), globals.ptr(), 0) ||
        !expect(PyUnicode_Check(name.ptr()), "name", "a str", name.ptr()) ||
        !expect(PyUnicode_Check(qualname.ptr()), "qualname", "a str", qualname.ptr()))
        return {};
    if (!(as<PyCodeObject>(code.ptr())->co_flags & CO_GENERATOR))
        return steal(PyErr_Format(PyExc_ValueError, "%U is not the code of a generator",
                                  as<PyCodeObject>(code.ptr())->co_qualname));
    return generator_new(code.ptr(), globals.ptr(), name.ptr(), qualname.ptr());
}

} // namespace

Ref generator_new(PyObject *code, PyObject *globals, PyObject *name, PyObject *qualname) {
    Ref function = steal(PyFunction_New(code, globals));
    PyGenObject *generator = function ? generator_allocate(function.ptr()) : nullptr;
    if (!generator)
        return {};
    generator->gi_name = Py_NewRef(name);
    generator->gi_qualname = Py_NewRef(qualname);
    PyObject_GC_Track(generator);
    park(generator);
    Ref result = steal(generator);
    return frame_fill(generator_frame(generator), {}) ? result : Ref();
}

bool generator_is_parked(PyGenObject *generator) {
    // While CPython runs a generator, its exception state is linked to the thread's. While it
    // passes throw() or close() on to a delegate, the delegate is on the stack.
    return generator->gi_frame_state == FRAME_EXECUTING && !generator->gi_exc_state.previous_item &&
           frame_size(generator_frame(generator)) == generator_code(generator)->co_nlocalsplus;
}

Ref generator_load(PyGenObject *generator, Values slots, PyObject *handled) {
    Frame *frame = generator_frame(generator);
    park(generator);
    Ref old_slots = frame_slots(frame);
    PyObject *&handling = generator->gi_exc_state.exc_value;
    Ref replaced;
    if (old_slots)
        replaced = steal(PyTuple_Pack(2, old_slots.ptr(), handling ? handling : Py_None));
    if (replaced) {
        frame_truncate(frame, 0);
        Py_XSETREF(handling, Py_XNewRef(handled));
        if (frame_fill(frame, slots))
            return replaced;
    }
    generator_finish(generator);
    return {};
}

void generator_finish(PyGenObject *generator) {
    if (generator->gi_frame_state != FRAME_CLEARED) {
        generator->gi_frame_state = FRAME_CLEARED;
        frame_release(generator_frame(generator));
        generator_release_code(generator);
    }
    Py_CLEAR(generator->gi_exc_state.exc_value);
}

void bind_generators(nb::module_ &module) {
    module.attr("CREATED") = int(CREATED);
    module.attr("SUSPENDED") = int(SUSPENDED);
    module.attr("RUNNING") = int(RUNNING);
    module.attr("FINISHED") = int(FINISHED);
    module.def("new_generator", new_generator, "code"_a, "globals"_a, "name"_a, "qualname"_a,
               "Make a real generator in status RUNNING, with no slots.");
    module.def("generator_state", generator_state, "generator"_a,
               "Return (status, code, globals, offset, slots, handled).");
    module.def("set_generator_state", set_generator_state, "generator"_a, "status"_a,
               "offset"_a = 0, "slots"_a = nb::tuple(), "handled"_a = nb::none(),
               "Overwrite a generator's state without running any of its code.");
}

} // namespace graphlift
