#include "dispatcher.h"

#include "binding.h"
#include "cache.h"
#include "recursion.h"
#include "site.h"
#include "tools.h"

#include <chrono>

namespace graphlift {

namespace {

struct Dispatcher {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *function; // Null before __init__, and then so are the next four.
    PyObject *code;     // the code that `entry` was made for
    PyObject *prefix;
    PyObject *entry;
    PyObject *handler;
    Py_ssize_t hits;
    Py_ssize_t fallbacks;
    Py_ssize_t countdown; // work that is left until the handler's next review
    double seconds;       // that the call of the last review took
    bool is_plain;        // the last review's verdict
    bool is_timing;       // whether the call of a review is under way
    bool knows_of_hook;   // whether the handler has been told of one
    PyObject *dict;
    PyObject *weak_references;
};

struct {
    PyObject *missed, *failed, *raised, *code_changed, *review, *first_review, *hooked;
} method_names;

constexpr Py_ssize_t work_of_miss = 32; // A hit, or a plain call, is one.

// ---- One call ----------------------------------------------------------------------------------

// What came of an entry: the call's result if `exit` is None, else the break to run.
struct Step {
    Ref exit;
    Ref out; // Null, with an error set, if the call is to raise.
};

struct Match {
    Ref segment;
    Ref inputs; // A tuple on a hit, None on a miss, null on an error.
};

class Call {
  public:
    Call(Dispatcher *dispatcher, PyThreadState *thread)
        : dispatcher_(dispatcher), thread_(thread) {}

    Slots slots;
    bool missed_closed_entry = false;

    Match search(PyObject *entry_object) {
        auto *entry = as<Entry>(entry_object);
        Ref segments = borrow(entry->segments);
        Py_ssize_t count = segments ? PyTuple_GET_SIZE(segments.ptr()) : 0;
        Py_ssize_t first = entry->index ? indexed(entry) : entry->last_hit;
        if (first == -1 && PyErr_Occurred())
            return {};
        if (first < 0 || first >= count)
            first = 0;
        for (Py_ssize_t tried = 0, i = first; tried < count;
             tried++, i = i + 1 < count ? i + 1 : 0) {
            PyObject *segment = PyTuple_GET_ITEM(segments.ptr(), i);
            Ref inputs = check(segment);
            if (!inputs)
                return {};
            if (!inputs.is_none()) {
                entry->last_hit = i;
                return {borrow(segment), std::move(inputs)};
            }
        }
        return {Ref(), nb::none()};
    }

    // Goes on from a search of `entry` to the end of the call.
    Ref finish(Ref entry, Match match) {
        Step step = advance(entry.ptr(), std::move(match));
        while (step.out && !step.exit.is_none())
            if (cross(step, entry, match))
                step = advance(entry.ptr(), std::move(match));
        return std::move(step.out);
    }

  private:
    // Where the entry's index says to start.
    Py_ssize_t indexed(Entry *entry) {
        Ref index = borrow(entry->index);
        Values parts = values_of(index.ptr());
        Ref key = steal(PyObject_Vectorcall(parts[0], slots.data(), slots.size(), nullptr));
        PyObject *position = key ? PyDict_GetItemWithError(parts[1], key.ptr()) : nullptr;
        if (!position)
            return PyErr_Occurred() ? -1 : entry->last_hit;
        return PyLong_AsSsize_t(position);
    }

    Ref check(PyObject *segment) {
        Ref guard = borrow(as<Segment>(segment)->guard);
        if (!expect_initialized(segment, guard.ptr()))
            return {};
        Ref inputs = steal(PyObject_Vectorcall(guard.ptr(), slots.data(), slots.size(), nullptr));
        if (inputs && !expect(inputs.is_none() || PyTuple_Check(inputs.ptr()), "a guard's result",
                              "a tuple or None", inputs.ptr()))
            return {};
        return inputs;
    }

    Step advance(PyObject *entry, Match match) {
        if (!match.inputs)
            return {};
        if (!match.segment) {
            missed_closed_entry |= as<Entry>(entry)->closed;
            dispatcher_->countdown -= work_of_miss;
            return ask(method_names.missed, entry, Ref());
        }
        dispatcher_->hits++;
        dispatcher_->countdown--;
        auto *segment = as<Segment>(match.segment.ptr());
        segment->hits++;
        Ref runner = borrow(segment->runner);
        Step step = {borrow(segment->exit), Ref()};
        // A Python function checks for signals by itself. Either way an interrupt is the runner's
        // failure, so that the handler can run the program's `finally` blocks.
        if (PyFunction_Check(runner.ptr()) || PyErr_CheckSignals() == 0) {
            Values inputs = values_of(match.inputs.ptr());
            step.out =
                steal(PyObject_Vectorcall(runner.ptr(), inputs.data(), inputs.size(), nullptr));
        }
        if (step.out)
            return step;
        Ref error = steal(cpython::error_take());
        match.inputs.reset();
        return ask(method_names.failed, match.segment.ptr(), std::move(error));
    }

    // Runs the break of `step`, and on success sets `entry` to the one after it and searches
    // that. Otherwise returns false and replaces `step` with what to do instead.
    bool cross(Step &step, Ref &entry, Match &match) {
        auto [exit, out] = std::exchange(step, Step());
        Ref next = borrow(as<Exit>(exit.ptr())->entry);
        Ref site = borrow(as<Exit>(exit.ptr())->site);
        if (!expect_initialized(exit.ptr(), next.ptr()) || !break_check(out.ptr()))
            return false;
        Values parts = values_of(out.ptr());
        Ref fn = borrow(parts[0]), args = borrow(parts[1]), kwargs = borrow(parts[2]);
        if (!slots.reset(PyTuple_GET_SIZE(parts[3]) + 1))
            return false;
        slots.extend(values_of(parts[3]));
        out.reset();
        bool has_result = !fn.is_none();
        if (has_result) {
            Ref result = call_for_real(site.ptr(), fn.ptr(), args.ptr(), or_null(kwargs));
            Ref error = steal(result ? nullptr : cpython::error_take());
            fn.reset();
            args.reset();
            kwargs.reset();
            if (!result) {
                step = ask(method_names.raised, exit.ptr(), std::move(error));
                return false;
            }
            slots.push_stolen(result.release().ptr());
        }
        entry = std::move(next);
        // The call may have started a debugger.
        match = is_traced(thread_) ? Match{Ref(), nb::none()} : search(entry.ptr());
        if (match.inputs && (match.segment || PyErr_CheckSignals() == 0))
            return true;
        // The program is under way, so its own handlers must get an interrupted guard's error.
        Ref error = steal(cpython::error_take());
        if (has_result)
            slots.drop_last();
        step = ask(method_names.raised, exit.ptr(), std::move(error));
        return false;
    }

    static bool break_check(PyObject *out) {
        if (PyTuple_Check(out) && PyTuple_GET_SIZE(out) == 4) {
            Values parts = values_of(out);
            bool callable =
                PyTuple_Check(parts[1]) && (parts[2] == Py_None || PyDict_Check(parts[2]));
            if (PyTuple_Check(parts[3]) && (parts[0] == Py_None || callable))
                return true;
        }
        PyErr_SetString(PyExc_TypeError, "a step with an exit must give a tuple (fn or None, args "
                                         "tuple, kwargs dict or None, next slots tuple)");
        return false;
    }

    Ref call_for_real(PyObject *site, PyObject *fn, PyObject *args, PyObject *kwargs) {
        PythonLevel level(thread_);
        if (!level)
            return {};
        Ref result = site == Py_None
                         ? steal(PyObject_Call(fn, args, kwargs))
                         : site_call(site, {slots.data(), slots.size()}, fn, args, kwargs);
        // As in CPython, a signal that came during a call is handled as a part of it.
        return result && PyErr_CheckSignals() == 0 ? std::move(result) : Ref();
    }

    // handler.method(subject, slots[, error]), which is given the only references to the slots.
    Step ask(PyObject *method, PyObject *subject, Ref error) {
        Ref handler = borrow(dispatcher_->handler);
        Ref list = slots.take_list();
        if (!list)
            return {};
        PyObject *args[] = {handler.ptr(), subject, list.ptr(), error.ptr()};
        Ref step = steal(PyObject_VectorcallMethod(method, args, error ? 4 : 3, nullptr));
        if (!step)
            return {};
        if (!PyTuple_Check(step.ptr()) || PyTuple_GET_SIZE(step.ptr()) != 2) {
            PyErr_Format(PyExc_TypeError, "handler.%U() must return a pair (exit, out)", method);
            return {};
        }
        Values pair = values_of(step.ptr());
        if (!expect_exit_or_none("the exit of a handler's step", pair[0]))
            return {};
        return {borrow(pair[0]), borrow(pair[1])};
    }

    Dispatcher *dispatcher_;
    PyThreadState *thread_;
};

PyObject *call_plainly(PyObject *function, const Arguments &arguments, Slots &scratch) {
    size_t count = arguments.positional_count();
    if (!scratch.reset(arguments.prefix.empty() ? 0 : count + arguments.keyword_count()))
        return nullptr;
    if (arguments.prefix.empty())
        return PyObject_Vectorcall(function, arguments.positional.data(), count, arguments.names);
    scratch.extend(arguments.prefix);
    scratch.extend(arguments.positional);
    scratch.extend(arguments.keyword_values());
    return PyObject_Vectorcall(function, scratch.data(), count, arguments.names);
}

bool restart_reviews(Dispatcher *self);

// Replaces the entry if the function has been given other code.
bool follow_code(Dispatcher *self) {
    while (PyFunction_GET_CODE(self->function) != self->code) {
        Ref code = borrow(PyFunction_GET_CODE(self->function));
        Ref handler = borrow(self->handler);
        Ref entry = steal(PyObject_CallMethodNoArgs(handler.ptr(), method_names.code_changed));
        if (!entry || !expect_entry("the result of handler.code_changed()", entry.ptr()))
            return false;
        Ref old[] = {steal(std::exchange(self->code, code.release().ptr())),
                     steal(std::exchange(self->entry, entry.release().ptr()))};
        if (!restart_reviews(self))
            return false;
    }
    return true;
}

// ---- Settling: calls that keep missing at a closed entry search ever more rarely ---------------

using Clock = std::chrono::steady_clock;

constexpr int patience = 16;     // misses in a row before the first rest
constexpr int longest_rest = 10; // as a power of two
// In a longer call, segments that did hit may gain more than the one that missed costs.
constexpr auto short_call = std::chrono::milliseconds(1);

void count_miss(Entry *first) {
    first->misses = std::min(first->misses + 1, patience + longest_rest);
    if (first->misses >= patience)
        first->resting = 1 << (first->misses - patience);
}

Ref finish_and_settle(Call &call, const Ref &entry, Match match) {
    auto *first = as<Entry>(entry.ptr());
    bool has_missed = first->misses;
    Clock::time_point start = has_missed ? Clock::now() : Clock::time_point();
    Ref result = call.finish(entry, std::move(match));
    if (!call.missed_closed_entry)
        first->misses = 0;
    else if (!has_missed || Clock::now() - start < short_call)
        count_miss(first);
    return result;
}

PyObject *run(Dispatcher *self, PyThreadState *thread, bool plain, PyObject *const *args,
              size_t flags, PyObject *names) {
    Ref function = borrow(self->function), code = borrow(self->code);
    Ref prefix = borrow(self->prefix), entry = borrow(self->entry);
    auto *first = as<Entry>(entry.ptr());
    Arguments arguments = {
        values_of(prefix.ptr()), {args, size_t(PyVectorcall_NARGS(flags))}, names};
    if ((first->resting || self->is_plain) && !plain) {
        first->resting -= first->resting > 0;
        self->fallbacks++;
        self->countdown--;
        plain = true;
    }

    Call call(self, thread);
    Binding binding =
        plain ? Binding::refused
              : bind_arguments(function.ptr(), as<PyCodeObject>(code.ptr()), arguments, call.slots);
    if (binding == Binding::failed)
        return nullptr;
    if (binding == Binding::bound) {
        Match match = call.search(entry.ptr());
        if (!match.inputs.is_none() || !first->closed)
            return finish_and_settle(call, entry, std::move(match)).release().ptr();
        count_miss(first);
        self->fallbacks++;
        self->countdown--;
    }
    return call_plainly(function.ptr(), arguments, call.slots);
}

// ---- Reviews: the handler times calls both ways, and chooses ------------------------------------

bool set_countdown(Dispatcher *self, PyObject *work) {
    Py_ssize_t count = PyLong_AsSsize_t(work);
    if (count == -1 && PyErr_Occurred())
        return false;
    self->countdown = std::max<Py_ssize_t>(count, 0);
    return true;
}

bool restart_reviews(Dispatcher *self) {
    self->countdown = PY_SSIZE_T_MAX;
    self->is_plain = false;
    Ref handler = borrow(self->handler);
    if (!handler || !PyObject_HasAttr(handler.ptr(), method_names.first_review))
        return true;
    Ref work = steal(PyObject_GetAttr(handler.ptr(), method_names.first_review));
    return work && set_countdown(self, work.ptr());
}

bool review(Dispatcher *self) {
    Ref handler = borrow(self->handler), seconds = steal(PyFloat_FromDouble(self->seconds));
    if (!seconds)
        return false;
    Ref verdict =
        steal(PyObject_CallMethodOneArg(handler.ptr(), method_names.review, seconds.ptr()));
    if (!verdict || !expect(PyTuple_Check(verdict.ptr()) && PyTuple_GET_SIZE(verdict.ptr()) == 2,
                            "the result of handler.review()", "a pair", verdict.ptr()))
        return false;
    self->is_plain = values_of(verdict.ptr())[0] == Py_True;
    return set_countdown(self, values_of(verdict.ptr())[1]);
}

PyObject *run_timed(Dispatcher *self, PyThreadState *thread, PyObject *const *args, size_t flags,
                    PyObject *names) {
    self->is_timing = true;
    PyObject *result = nullptr;
    if (review(self)) {
        Clock::time_point start = Clock::now();
        result = run(self, thread, false, args, flags, names);
        self->seconds = std::chrono::duration<double>(Clock::now() - start).count();
    }
    self->is_timing = false;
    return result;
}

// Calls handler.hooked(), if there is one, until it has returned once.
bool tell_of_hook(Dispatcher *self, PyThreadState *thread) {
    Ref handler = borrow(self->handler);
    if (self->knows_of_hook || !is_hooked(thread) ||
        !PyObject_HasAttr(handler.ptr(), method_names.hooked))
        return true;
    self->knows_of_hook =
        bool(steal(PyObject_CallMethodNoArgs(handler.ptr(), method_names.hooked)));
    return self->knows_of_hook;
}

PyObject *dispatch(PyObject *object, PyObject *const *args, size_t flags, PyObject *names) {
    auto *self = as<Dispatcher>(object);
    PyThreadState *thread = PyThreadState_Get();
    NativeCall native(thread, NativeCall::begins);
    if (!native || !expect_initialized(object, self->function))
        return nullptr;
    bool plain = is_traced(thread) || is_followed(self->code);
    if (plain) {
        if (HookPause pause(thread); pause.callback && !is_hooked(thread))
            return dispatch(object, args, flags, names);
    }
    if (plain ? !tell_of_hook(self, thread) : !follow_code(self))
        return nullptr;
    if (self->countdown <= 0 && !plain && !self->is_timing)
        return run_timed(self, thread, args, flags, names);
    return run(self, thread, plain, args, flags, names);
}

// ---- The type ----------------------------------------------------------------------------------

PyObject *dispatcher_new(PyTypeObject *type, PyObject *, PyObject *) {
    // Not every version lets a Python subclass inherit this flag.
    if (type->tp_call == PyVectorcall_Call)
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    PyObject *self = type->tp_alloc(type, 0);
    if (self)
        as<Dispatcher>(self)->vectorcall = dispatch;
    return self;
}

int dispatcher_init(PyObject *object, PyObject *args, PyObject *kwargs) {
    static const char *keywords[] = {"function", "prefix", "entry", "handler", nullptr};
    PyObject *function, *prefix, *entry, *handler;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OOOO:Dispatcher", const_cast<char **>(keywords),
                                     &function, &prefix, &entry, &handler) ||
        !expect(PyFunction_Check(function), "function", "a Python function", function) ||
        !expect(PyTuple_Check(prefix), "prefix", "a tuple", prefix) ||
        !expect_entry("entry", entry))
        return -1;
    auto *self = as<Dispatcher>(object);
    Ref old[] = {replace(self->function, function), replace(self->prefix, prefix),
                 replace(self->code, PyFunction_GET_CODE(function)), replace(self->entry, entry),
                 replace(self->handler, handler)};
    return restart_reviews(self) ? 0 : -1;
}

PyObject *dispatcher_get_entry(PyObject *self, void *) {
    PyObject *entry = as<Dispatcher>(self)->entry;
    if (!entry)
        PyErr_SetString(PyExc_AttributeError, "entry");
    return Py_XNewRef(entry);
}

int dispatcher_set_entry(PyObject *self, PyObject *entry, void *) {
    if (!expect_entry("entry", entry ? entry : Py_None))
        return -1;
    auto *dispatcher = as<Dispatcher>(self);
    PyObject *code = dispatcher->function ? PyFunction_GET_CODE(dispatcher->function) : nullptr;
    Ref old[] = {replace(dispatcher->entry, entry), replace(dispatcher->code, code)};
    return restart_reviews(dispatcher) ? 0 : -1;
}

int dispatcher_traverse(PyObject *object, visitproc visit, void *arg) {
    auto *self = as<Dispatcher>(object);
    Py_VISIT(Py_TYPE(object));
    for (PyObject *field :
         {self->function, self->code, self->prefix, self->entry, self->handler, self->dict})
        Py_VISIT(field);
    return 0;
}

int dispatcher_clear(PyObject *object) {
    auto *self = as<Dispatcher>(object);
    for (PyObject **field :
         {&self->function, &self->code, &self->prefix, &self->entry, &self->handler, &self->dict})
        replace(*field, nullptr);
    return 0;
}

PyObject *intern(const char *text) {
    PyObject *name = PyUnicode_InternFromString(text);
    if (!name)
        throw nb::python_error();
    return name;
}

} // namespace

void bind_dispatcher(nb::module_ &module) {
    method_names = {intern("missed"),       intern("failed"), intern("raised"),
                    intern("code_changed"), intern("review"), intern("first_review"),
                    intern("hooked")};
    static PyMemberDef members[] = {
        {"hits", T_PYSSIZET, offsetof(Dispatcher, hits), 0, "Segments whose guard has held."},
        {"fallbacks", T_PYSSIZET, offsetof(Dispatcher, fallbacks), 0,
         "Calls that ran the plain function because the entry was closed."},
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(Dispatcher, vectorcall), READONLY},
        {"__dictoffset__", T_PYSSIZET, offsetof(Dispatcher, dict), READONLY},
        {"__weaklistoffset__", T_PYSSIZET, offsetof(Dispatcher, weak_references), READONLY},
        {}};
    static PyGetSetDef properties[] = {
        {"entry", dispatcher_get_entry, dispatcher_set_entry,
         "Where each call of the present code starts."},
        {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
        {}};
    PyType_Slot slots[] = {type_doc("Dispatcher(function, prefix, entry, handler)\n--\n\n"
                                    "A callable that runs cached segments in place of `function`."),
                           type_slot(Py_tp_new, dispatcher_new),
                           type_slot(Py_tp_init, dispatcher_init),
                           type_slot(Py_tp_call, PyVectorcall_Call),
                           type_slot(Py_tp_traverse, dispatcher_traverse),
                           type_slot(Py_tp_clear, dispatcher_clear),
                           type_slot(Py_tp_dealloc, deallocate<Dispatcher, dispatcher_clear>),
                           {Py_tp_members, members},
                           {Py_tp_getset, properties},
                           {}};
    PyType_Spec spec = {"graphlift_native.Dispatcher", sizeof(Dispatcher), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                            Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE,
                        slots};
    add_type(module, &spec);
}

} // namespace graphlift
