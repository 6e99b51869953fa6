// Debuggers, coverage tools and other compilers, which must see the program's own code run.
#pragma once

#include "objects.h"

namespace graphlift {

// What the sys.monitoring tools wanted when they were last asked.
struct Monitoring {
    uint64_t version = 0;
    bool follows_lines = false;

    void ask(uint64_t present_version);
};

inline Monitoring monitoring;

// Whether this frame-evaluation hook only makes frames visible to a system profiler.
bool is_profilers_hook(_PyFrameEvalFunction hook);

// Whether `describe_frame_hook` has been told of it, and it leaves this thread's frames alone.
bool is_idle_hook(_PyFrameEvalFunction hook);

inline bool is_hooked(PyThreadState *thread) {
    _PyFrameEvalFunction hook = _PyInterpreterState_GetEvalFrameFunc(thread->interp);
    return hook != _PyEval_EvalFrameDefault && !is_profilers_hook(hook) && !is_idle_hook(hook);
}

// While it lives, a hook that has been described leaves this thread's frames alone.
struct HookPause {
    explicit HookPause(PyThreadState *thread);
    HookPause(const HookPause &) = delete;
    ~HookPause();
    PyObject *callback = nullptr; // the one to put back
};

// Whether a trace function is on, or a monitoring tool that does the work of one, or a hook that
// takes frames over. Such a hook would take our runners and our interpreter for the program.
inline bool is_traced(PyThreadState *thread) {
    if (uint64_t version = cpython::monitoring_version(thread); version != monitoring.version)
        monitoring.ask(version);
    return thread->c_tracefunc || monitoring.follows_lines || is_hooked(thread);
}

// Whether any of these monitoring tools, a bit for each, is still in use.
bool any_in_use(int tools);

inline bool is_followed(PyObject *code) {
    int tools = cpython::code_followers(as<PyCodeObject>(code));
    return tools && any_in_use(tools);
}

void bind_tools(nb::module_ &module);

} // namespace graphlift
