// A frame that the interpreter can run and clear must live on the thread's private data stack or
// in a generator. So an ordinary function's frame is housed in a generator object too. It is
// evaluated directly, not through send(), so its code is the original and its StopIteration is
// an exception like any other.
#include "resume.h"

#include "bytecode.h"
#include "generator.h"
#include "recursion.h"

#include <utility>

namespace graphlift {

using namespace cpython;
using namespace nb::literals;

namespace {

// ---- Checks, all made before anything changes --------------------------------------------------

bool refuse(const char *format, PyCodeObject *code) {
    PyErr_Format(PyExc_ValueError, format, code->co_qualname);
    return false;
}

bool home_check(PyCodeObject *code, PyObject *globals, PyObject *generator, PyObject *names) {
    if (code->co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR))
        return refuse("%U is asynchronous and cannot be resumed", code);
    if (!(code->co_flags & CO_OPTIMIZED) && !names)
        return refuse("%U is a module or class body: pass its namespace", code);
    if (!generator)
        return !(code->co_flags & CO_GENERATOR) ||
               refuse("%U is the code of a generator: pass the generator to run it in", code);
    if (!expect(PyGen_CheckExact(generator), "generator", "a generator or None", generator))
        return false;
    auto *home = as<PyGenObject>(generator);
    if (!generator_is_parked(home))
        return refuse("the generator for %U must have been put in status RUNNING by "
                      "new_generator or set_generator_state",
                      code);
    return (generator_code(home) == code && generator_frame(home)->f_globals == globals) ||
           refuse("the generator has other code or globals than those given for %U", code);
}

bool index_check(PyCodeObject *code, const Bytecode &bytecode, int index) {
    if (bytecode.opcode(index) == CACHE)
        return refuse("the offset is in an inline cache of %U, not at an instruction", code);
    if (code->co_flags & CO_GENERATOR && index <= bytecode.creation())
        return refuse("the offset must be after the RETURN_GENERATOR of %U", code);
    return true;
}

bool handler_check(PyCodeObject *code, int index, Py_ssize_t slots) {
    std::optional<Handler> handler = handler_find(code, index);
    Py_ssize_t depth = slots - code->co_nlocalsplus;
    if (!handler || depth >= handler->depth)
        return true;
    PyErr_Format(PyExc_ValueError, "the handler at offset %d of %U needs %d stack items, not %zd",
                 2 * index, code->co_qualname, handler->depth, depth);
    return false;
}

// ---- Running -----------------------------------------------------------------------------------

// Makes a generator's frame the thread's current one, for Python code that runs on its behalf.
class Linked {
  public:
    Linked(PyThreadState *thread, Frame *frame) : thread_(thread), frame_(frame) {
        frame->previous = std::exchange(current_frame(thread), frame);
    }
    ~Linked() { current_frame(thread_) = frame_->previous; }

  private:
    PyThreadState *thread_;
    Frame *frame_;
};

void push_exception_state(PyThreadState *thread, PyGenObject *home) {
    home->gi_exc_state.previous_item = std::exchange(thread->exc_info, &home->gi_exc_state);
}

void pop_exception_state(PyThreadState *thread, PyGenObject *home) {
    thread->exc_info = std::exchange(home->gi_exc_state.previous_item, nullptr);
}

// Evaluates a frame whose exception state has been pushed, and leaves it suspended or finished.
Ref evaluate(PyThreadState *thread, PyGenObject *home, bool throwing) {
    Ref result = steal(_PyEval_EvalFrameDefault(thread, generator_frame(home), throwing));
    if constexpr (!interpreter_finishes_generators)
        pop_exception_state(thread, home);
    if (home->gi_frame_state < FRAME_EXECUTING)
        generator_frame(home)->previous = nullptr;
    else
        generator_finish(home);
    return result;
}

// A frame that starts in the middle passes no RESUME, which would bring the code's monitoring
// instructions up to date. A throw does the same, so throw into a spare frame, unobserved.
bool update_monitoring(PyThreadState *thread, PyCodeObject *code, PyObject *globals) {
    Ref spare = generator_new(as_object(code), globals, code->co_name, code->co_qualname);
    if (!spare)
        return false;
    auto *home = as<PyGenObject>(spare.ptr());
    frame_set_next(generator_frame(home), 0); // No handler covers this place.
    PyThreadState_EnterTracing(thread);
    PyErr_SetNone(PyExc_GeneratorExit);
    push_exception_state(thread, home);
    evaluate(thread, home, true);
    PyErr_Clear();
    PyThreadState_LeaveTracing(thread);
    return true;
}

// Trace and profile functions will hear of the frame's return, so they must hear of its call.
bool announce(PyThreadState *thread, Frame *frame) {
    if (thread->tracing || !(thread->c_tracefunc || thread->c_profilefunc))
        return true;
    Ref object = frame_object(thread, frame);
    if (!object)
        return false;
    Linked linked(thread, frame);
    auto tell = [&](Py_tracefunc hook, PyObject *argument) {
        return !hook || hook(argument, as<PyFrameObject>(object.ptr()), PyTrace_CALL, Py_None) == 0;
    };
    PyThreadState_EnterTracing(thread);
    bool told = tell(thread->c_tracefunc, thread->c_traceobj) &&
                tell(thread->c_profilefunc, thread->c_profileobj);
    PyThreadState_LeaveTracing(thread);
    return told;
}

// Does what the interpreter does when the instruction at `index` raises. (Its own entry for a
// throw won't do: from 3.13 it takes the traceback and the handler from different instructions.)
// Returns where the handler starts, or -1 with the error raised.
int unwind(PyThreadState *thread, Frame *frame, int index, PyObject *thrown) {
    Ref object = frame_object(thread, frame);
    if (!object)
        return -1;
    error_restore(Py_NewRef(thrown));
    PyTraceBack_Here(as<PyFrameObject>(object.ptr()));
    Ref error = steal(error_take());

    PyCodeObject *code = frame_code(frame);
    std::optional<Handler> handler = handler_find(code, index);
    int size = code->co_nlocalsplus + (handler ? handler->depth : 0);
    {
        Linked linked(thread, frame);
        frame_truncate(frame, size);
    }
    if (!handler) {
        error_restore(error.release().ptr());
        return -1;
    }
    if (handler->wants_index && !slot_set_index(&frame->localsplus[size++], index))
        return -1;
    frame->localsplus[size++] = slot_steal(error.release().ptr());
    frame_set_size(frame, size);
    return handler->target;
}

Ref run(PyThreadState *thread, PyGenObject *home, const Bytecode &bytecode, int index,
        PyObject *thrown) {
    Frame *frame = generator_frame(home);
    push_exception_state(thread, home);
    frame_set_current(frame, index);
    int start = thrown ? unwind(thread, frame, index, thrown) : bytecode.start_for(index);
    bool passes_resume = start >= 0 && (start <= frame_code(frame)->_co_firsttraceable ||
                                        bytecode.opcode(start) == RESUME);
    if (start >= 0 && (passes_resume || announce(thread, frame))) {
        frame_set_next(frame, start);
        return evaluate(thread, home, false);
    }
    pop_exception_state(thread, home);
    generator_finish(home);
    return {};
}

// A function's frame that outlives its run still knows its caller. A generator's may forget it.
Ref run_function(PyThreadState *thread, PyGenObject *home, const Bytecode &bytecode, int index,
                 PyObject *thrown) {
    Ref object = frame_object(thread, generator_frame(home));
    if (!object)
        return {};
    Ref result = run(thread, home, bytecode, index, thrown);
    if (Py_REFCNT(object.ptr()) > 1)
        frame_object_keep_caller(as<PyFrameObject>(object.ptr()), thread);
    return result;
}

// PEP 479, for the version in which it is not part of a generator's bytecode.
void replace_stop_iteration() {
    if (interpreter_finishes_generators || !PyErr_ExceptionMatches(PyExc_StopIteration))
        return;
    Ref stop = steal(error_take());
    PyErr_SetString(PyExc_RuntimeError, "generator raised StopIteration");
    PyObject *error = error_take();
    PyException_SetCause(error, Py_NewRef(stop.ptr()));
    PyException_SetContext(error, stop.release().ptr());
    error_restore(error);
}

Ref generator_outcome(PyGenObject *generator, const Ref &result) {
    if (!result) {
        replace_stop_iteration();
        return {};
    }
    bool yielded = generator->gi_frame_state < FRAME_EXECUTING;
    return steal(PyTuple_Pack(2, yielded ? Py_True : Py_False, result.ptr()));
}

Ref resume(nb::handle code_object, nb::handle globals, Py_ssize_t offset, nb::handle slots,
           nb::handle handled, nb::handle thrown, nb::handle generator, nb::handle names) {
    if (!place_check(code_object.ptr(), globals.ptr(), offset) ||
        !expect(PyList_Check(slots.ptr()), "slots", "a list", slots.ptr()) ||
        !expect_exception_or_none("handled", handled.ptr()) ||
        !expect_exception_or_none("throw", thrown.ptr()))
        return {};
    auto *code = as<PyCodeObject>(code_object.ptr());
    int index = int(offset / 2);
    Bytecode bytecode(code);
    if (!bytecode || !home_check(code, globals.ptr(), or_null(generator), or_null(names)) ||
        !index_check(code, bytecode, index))
        return {};
    Ref values = slots_checked(code, slots.ptr());
    if (!values || (!thrown.is_none() && !handler_check(code, index, Py_SIZE(values.ptr()))))
        return {};

    PyThreadState *thread = PyThreadState_Get();
    NativeCall call(thread, NativeCall::finishes);
    if (!call || (instruments_lazily && !update_monitoring(thread, code, globals.ptr())))
        return {};
    Ref owner = generator.is_none() ? generator_new(as_object(code), globals.ptr(), code->co_name,
                                                    code->co_qualname)
                                    : nb::borrow(generator);
    auto *home = as<PyGenObject>(owner.ptr());
    if (!home || !generator_load(home, values_of(values.ptr()), or_null(handled)))
        return {};
    values.reset();
    PyList_SetSlice(slots.ptr(), 0, PY_SSIZE_T_MAX, nullptr); // Emptying a list can't fail.
    if (!(code->co_flags & CO_OPTIMIZED))
        generator_frame(home)->f_locals = Py_NewRef(names.ptr());
    if (generator.is_none())
        return run_function(thread, home, bytecode, index, or_null(thrown));
    generator_set_finalizable(home, true);
    return generator_outcome(home, run(thread, home, bytecode, index, or_null(thrown)));
}

Ref reraise(nb::handle error) {
    if (expect(PyExceptionInstance_Check(error.ptr()), "error", "an exception instance",
               error.ptr()))
        error_restore(Py_NewRef(error.ptr()));
    return {};
}

} // namespace

void bind_resume(nb::module_ &module) {
    module.def("resume", resume, "code"_a, "globals"_a, "offset"_a, "slots"_a, "handled"_a.none(),
               "throw"_a = nb::none(), "generator"_a = nb::none(), "namespace"_a = nb::none(),
               "Run a real frame from just before the instruction at `offset`. Empties `slots`.");
    module.def("reraise", reraise, "error"_a,
               "Raise `error` with its own traceback, leaving its __context__ as it is.");
}

} // namespace graphlift
