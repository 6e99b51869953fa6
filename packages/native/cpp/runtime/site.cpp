#include "site.h"

#include "bytecode.h"
#include "frame.h"
#include "recursion.h"

#include <algorithm>
#include <utility>

namespace graphlift {

using namespace cpython;
using namespace nb::literals;

PyTypeObject *site_type;

namespace {

// Links stand-ins on top of the thread's frame chain, and puts the chain back when it goes.
class StandIns {
  public:
    explicit StandIns(PyThreadState *thread)
        : thread_(thread), top_(current_frame(thread)), original_(top_) {}
    StandIns(const StandIns &) = delete;

    ~StandIns() {
        for (; count_ > 0; count_--) {
            Frame *frame = std::exchange(top_, top_->previous);
            if (frame->frame_obj && Py_REFCNT(frame->frame_obj) > 1)
                frame_object_keep_caller(frame->frame_obj, thread_);
            frame_release(frame);
            Py_DECREF(frame_code(frame));
            PyMem_Free(frame);
        }
        top_ = original_;
    }

    // Leaves the top `count` visible frames out of the chain. Comes before any push.
    void hide(Py_ssize_t count) {
        for (; top_ && count > 0; top_ = top_->previous)
            count -= frame_is_visible(top_);
    }

    void hide_all() { top_ = nullptr; }

    bool push(PyObject *function, Py_ssize_t offset, Values locals = {}) {
        auto *code = as<PyCodeObject>(PyFunction_GET_CODE(function));
        auto *frame = static_cast<Frame *>(PyMem_Malloc(frame_bytes(code->co_nlocalsplus)));
        if (!frame)
            return PyErr_NoMemory();
        frame_initialize(frame, function, FRAME_OWNED_BY_THREAD);
        // CPython doesn't show a frame that is still in its prologue.
        frame_set_current(frame, std::max(int(offset / 2), code->_co_firsttraceable));
        bool filled = frame_fill(frame, locals) &&
                      (code->co_flags & CO_OPTIMIZED || (frame->f_locals = PyDict_New()));
        frame->previous = std::exchange(top_, frame);
        count_++;
        return filled;
    }

    // Binds locals of the frame that was pushed last. One with no such slot stays unbound.
    bool show_locals(Values positions, Values slots) {
        for (size_t local = 0; local < positions.size() && !slots.empty(); local++) {
            if (positions[local] == Py_None)
                continue;
            size_t position = PyLong_AsSize_t(positions[local]);
            if (position == size_t(-1) && PyErr_Occurred())
                return false;
            if (position < slots.size() && !frame_bind(top_, int(local), slots[position]))
                return false;
        }
        return true;
    }

    // Pushes a frame from unchecked arguments. `slots` may be None, and its stack is ignored.
    bool push_checked(PyObject *code, PyObject *globals, Py_ssize_t offset, PyObject *slots) {
        Ref function =
            steal(place_check(code, globals, offset) ? PyFunction_New(code, globals) : nullptr);
        if (!function)
            return false;
        if (slots == Py_None)
            return push(function.ptr(), offset);
        Ref values = slots_checked(as<PyCodeObject>(code), slots);
        return values &&
               push(function.ptr(), offset,
                    values_of(values.ptr()).first(as<PyCodeObject>(code)->co_nlocalsplus));
    }

  private:
    PyThreadState *thread_;
    Frame *&top_;
    Frame *original_;
    Py_ssize_t count_ = 0;
};

// The sequence `frames` as a tuple, each of whose items is a tuple of so many items.
Ref frames_checked(PyObject *frames, Py_ssize_t least, Py_ssize_t most, const char *layout) {
    Ref copy = steal(PySequence_Tuple(frames));
    if (!copy)
        return {};
    for (PyObject *frame : values_of(copy.ptr()))
        if (!PyTuple_Check(frame) || PyTuple_GET_SIZE(frame) < least ||
            PyTuple_GET_SIZE(frame) > most)
            return steal(PyErr_Format(PyExc_TypeError, "each frame must be a tuple %s", layout));
    return copy;
}

// ---- Site --------------------------------------------------------------------------------------

struct Place {
    PyObject *function; // Owned. Carries the code, globals and builtins; never called.
    Py_ssize_t offset;
    PyObject *locals; // Owned, or null. For each local, its position among the slots, or None.
};

struct Site {
    PyObject_VAR_HEAD
    vectorcallfunc vectorcall;
    PyObject *weak_references;
    Place places[1];
};

std::span<Place> places_of(PyObject *site) {
    return {as<Site>(site)->places, size_t(Py_SIZE(site))};
}

bool site_push(PyObject *site, StandIns &frames, Values slots = {}) {
    for (const Place &place : places_of(site))
        if (!frames.push(place.function, place.offset) ||
            (place.locals && !frames.show_locals(values_of(place.locals), slots)))
            return false;
    return true;
}

// A frame of `Site(frames)`, which has been checked to be a tuple.
bool place_parse(PyObject *frame, Place *place) {
    PyObject *code, *globals, *locals = nullptr;
    if (!PyArg_ParseTuple(frame, "OOn|O!", &code, &globals, &place->offset, &PyTuple_Type,
                          &locals) ||
        !place_check(code, globals, place->offset) ||
        !(place->function = PyFunction_New(code, globals)))
        return false;
    if (!locals)
        return true;
    bool fits = PyTuple_GET_SIZE(locals) <= as<PyCodeObject>(code)->co_nlocalsplus;
    for (PyObject *position : values_of(locals))
        fits &= position == Py_None || PyLong_CheckExact(position);
    if (!expect(fits, "locals", "a tuple with an int or None for each local", locals))
        return false;
    place->locals = Py_NewRef(locals);
    return true;
}

PyObject *site_vectorcall(PyObject *self, PyObject *const *args, size_t flags, PyObject *names) {
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (count == 0)
        return PyErr_Format(PyExc_TypeError, "a Site takes the callable as its first argument");
    PyThreadState *thread = PyThreadState_Get();
    NativeCall call(thread, NativeCall::finishes);
    StandIns frames(thread);
    if (!call || !site_push(self, frames))
        return nullptr;
    return PyObject_Vectorcall(args[0], args + 1, count - 1, names);
}

PyObject *site_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static const char *keywords[] = {"frames", nullptr};
    PyObject *given;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O:Site", const_cast<char **>(keywords), &given))
        return nullptr;
    Ref frames = frames_checked(given, 3, 4, "(code, globals, offset)");
    Ref self = steal(frames ? type->tp_alloc(type, PyTuple_GET_SIZE(frames.ptr())) : nullptr);
    if (!self)
        return nullptr;
    Place *place = as<Site>(self.ptr())->places;
    for (PyObject *frame : values_of(frames.ptr()))
        if (!place_parse(frame, place++))
            return nullptr;
    as<Site>(self.ptr())->vectorcall = site_vectorcall;
    return self.release().ptr();
}

int site_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    for (const Place &place : places_of(self))
        Py_VISIT(place.function);
    return 0;
}

// Only for deallocation. A site is immutable, so any cycle has another link to break.
int site_clear(PyObject *self) {
    for (Place &place : places_of(self)) {
        Py_CLEAR(place.function);
        Py_CLEAR(place.locals);
    }
    return 0;
}

// ---- Functions ---------------------------------------------------------------------------------

Ref call_handling(PyThreadState *thread, PyObject *handled, PyObject *fn, PyObject *args,
                  PyObject *kwargs) {
    if (!handled)
        return steal(PyObject_Call(fn, args, kwargs));
    _PyErr_StackItem state = {Py_NewRef(handled), thread->exc_info};
    thread->exc_info = &state;
    Ref result = steal(PyObject_Call(fn, args, kwargs));
    thread->exc_info = state.previous_item;
    Py_XDECREF(state.exc_value);
    return result;
}

Ref call_under(nb::handle given, nb::handle fn, nb::handle args, nb::handle kwargs,
               Py_ssize_t hide) {
    if (!expect(PyTuple_Check(args.ptr()), "args", "a tuple", args.ptr()) ||
        !expect(kwargs.is_none() || PyDict_Check(kwargs.ptr()), "kwargs", "a dict or None",
                kwargs.ptr()))
        return {};
    if (hide < 0)
        return steal(PyErr_Format(PyExc_ValueError, "hide must not be negative, got %zd", hide));
    Ref frames = frames_checked(given.ptr(), 5, 5, "(code, globals, offset, slots, handled)");
    if (!frames)
        return {};
    PyThreadState *thread = PyThreadState_Get();
    NativeCall call(thread, NativeCall::finishes);
    if (!call)
        return {};
    StandIns stand_ins(thread);
    stand_ins.hide(hide);
    PyObject *innermost_handled = nullptr;
    for (PyObject *frame : values_of(frames.ptr())) {
        PyObject *code, *globals, *slots, *handled;
        Py_ssize_t offset;
        if (!PyArg_ParseTuple(frame, "OOnOO", &code, &globals, &offset, &slots, &handled) ||
            !expect_exception_or_none("handled", handled) ||
            !stand_ins.push_checked(code, globals, offset, slots))
            return {};
        if (handled != Py_None)
            innermost_handled = handled;
    }
    return call_handling(thread, innermost_handled, fn.ptr(), args.ptr(), or_null(kwargs));
}

Ref traceback_entry(nb::handle next, nb::handle code, nb::handle globals, Py_ssize_t offset,
                    nb::handle slots) {
    if (!expect(next.is_none() || PyTraceBack_Check(next.ptr()), "next", "a traceback or None",
                next.ptr()))
        return {};
    PyThreadState *thread = PyThreadState_Get();
    Ref object;
    {
        // Whoever asks for the entry did not call its frame, and must not be kept alive by it.
        StandIns stand_ins(thread);
        stand_ins.hide_all();
        if (!stand_ins.push_checked(code.ptr(), globals.ptr(), offset, slots.ptr()))
            return {};
        object = steal(PyThreadState_GetFrame(thread));
        if (!object)
            return steal(PyErr_NoMemory());
    }
    int line = PyCode_Addr2Line(as<PyCodeObject>(code.ptr()), int(offset));
    return steal(PyObject_CallFunction(as_object(&PyTraceBack_Type), "OOni", next.ptr(),
                                       object.ptr(), offset, line));
}

} // namespace

Ref site_call(PyObject *site, Values slots, PyObject *fn, PyObject *args, PyObject *kwargs) {
    StandIns frames(PyThreadState_Get());
    return steal(site_push(site, frames, slots) ? PyObject_Call(fn, args, kwargs) : nullptr);
}

void bind_sites(nb::module_ &module) {
    static PyMemberDef members[] = {
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(Site, vectorcall), READONLY},
        {"__weaklistoffset__", T_PYSSIZET, offsetof(Site, weak_references), READONLY},
        {}};
    PyType_Slot slots[] = {
        type_doc("Site(frames)\n--\n\nA stack of (code, globals, offset), outermost first.\n\n"
                 "site(fn, *args, **kwargs) calls fn as if from there."),
        type_slot(Py_tp_new, site_new),
        type_slot(Py_tp_call, PyVectorcall_Call),
        type_slot(Py_tp_traverse, site_traverse),
        type_slot(Py_tp_dealloc, deallocate<Site, site_clear>),
        {Py_tp_members, members},
        {}};
    PyType_Spec spec = {"graphlift_native.Site", offsetof(Site, places), sizeof(Place),
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                            Py_TPFLAGS_IMMUTABLETYPE,
                        slots};
    site_type = add_type(module, &spec);

    module.def("call_under", call_under, "frames"_a, "fn"_a, "args"_a, "kwargs"_a.none(),
               "hide"_a = 0,
               "Call fn as if from frames of (code, globals, offset, slots, handled).");
    module.def("traceback_entry", traceback_entry, "next"_a.none(), "code"_a, "globals"_a,
               "offset"_a, "slots"_a = nb::none(), "Make a traceback entry for a place in code.");
}

} // namespace graphlift
