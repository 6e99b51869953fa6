#include "tools.h"

#ifndef _WIN32
#include <dlfcn.h>
#endif

namespace graphlift {

namespace {

constexpr int tool_count = 6;
// A debugger and a coverage tool, the first two, wait for a frame's start to ask for its lines.
constexpr int last_line_tool = 1;

// They last as long as the process.
PyObject *callback_getter, *callback_swapper;
void *hook_library;

void *library_of(void *address) {
#ifdef _WIN32
    return nullptr;
#else
    Dl_info found;
    return dladdr(address, &found) ? found.dli_fbase : nullptr;
#endif
}

void describe_frame_hook(nb::handle getter, nb::callable swapper) {
    if (!PyCFunction_Check(getter.ptr()))
        throw nb::type_error("describe_frame_hook() needs a C function of the hook's library");
    hook_library = library_of(reinterpret_cast<void *>(PyCFunction_GET_FUNCTION(getter.ptr())));
    Py_XSETREF(callback_getter, Py_NewRef(getter.ptr()));
    Py_XSETREF(callback_swapper, Py_NewRef(swapper.ptr()));
}

bool is_described(_PyFrameEvalFunction hook) {
    static _PyFrameEvalFunction last;
    static void *its_library;
    if (hook != last) {
        its_library = library_of(reinterpret_cast<void *>(hook));
        last = hook;
    }
    return its_library && its_library == hook_library;
}

} // namespace

bool is_idle_hook(_PyFrameEvalFunction hook) {
    if (!is_described(hook))
        return false;
    Ref callback = steal(PyObject_CallNoArgs(callback_getter));
    PyErr_Clear();
    return callback && callback.is_none();
}

HookPause::HookPause(PyThreadState *thread) {
    if (is_hooked(thread) && is_described(_PyInterpreterState_GetEvalFrameFunc(thread->interp))) {
        callback = PyObject_CallOneArg(callback_swapper, Py_None);
        PyErr_Clear();
    }
}

HookPause::~HookPause() {
    if (callback) {
        nb::error_scope pending;
        Py_XDECREF(PyObject_CallOneArg(callback_swapper, callback));
        PyErr_Clear();
        Py_DECREF(callback);
    }
}

void Monitoring::ask(uint64_t present_version) {
    PyObject *module = PySys_GetObject("monitoring");
    follows_lines = false;
    for (int tool = 0; module && tool < tool_count; tool++) {
        Ref events = steal(PyObject_CallMethod(module, "get_events", "i", tool));
        long wanted = events ? PyLong_AsLong(events.ptr()) : -1;
        if (wanted < 0)
            return PyErr_Clear(); // The next call asks again.
        follows_lines |= (tool <= last_line_tool ? wanted : wanted & cpython::line_events) != 0;
    }
    version = present_version;
}

bool any_in_use(int tools) {
    PyObject *module = PySys_GetObject("monitoring");
    for (int tool = 0; module && tool < tool_count; tool++) {
        if (!(tools >> tool & 1))
            continue;
        Ref name = steal(PyObject_CallMethod(module, "get_tool", "i", tool));
        PyErr_Clear();
        if (name && !name.is_none())
            return true;
    }
    return false;
}

bool is_profilers_hook(_PyFrameEvalFunction hook) {
    static _PyFrameEvalFunction known;
    if (PyObject *ask = hook == known ? nullptr : PySys_GetObject("is_stack_trampoline_active")) {
        if (steal(PyObject_CallNoArgs(ask)).ptr() == Py_True)
            known = hook;
        PyErr_Clear();
    }
    return hook == known;
}

void bind_tools(nb::module_ &module) {
    module.def(
        "is_traced", [] { return is_traced(PyThreadState_Get()); },
        "Return whether a debugger, a coverage tool or the like follows this thread's lines.");
    module.def("describe_frame_hook", describe_frame_hook, nb::arg("get_callback"),
               nb::arg("swap_callback"),
               "Say how to read and to swap a thread's callback for a library's frame hook.");
}

} // namespace graphlift
