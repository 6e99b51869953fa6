#include "cache.h"

#include "site.h"

namespace graphlift {

PyTypeObject *entry_type, *exit_type;

bool expect_initialized(PyObject *self, PyObject *field) {
    if (!field)
        PyErr_Format(PyExc_TypeError, "this %s is not initialised: its base __init__ has not run",
                     Py_TYPE(self)->tp_name);
    return field;
}

namespace {

PyTypeObject *segment_type;

constexpr unsigned flags =
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE;

// ---- Segment -----------------------------------------------------------------------------------

int segment_init(PyObject *self, PyObject *args, PyObject *kwargs) {
    static const char *keywords[] = {"guard", "runner", "exit", nullptr};
    PyObject *guard, *runner, *exit;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OOO:Segment", const_cast<char **>(keywords),
                                     &guard, &runner, &exit) ||
        !expect(PyCallable_Check(guard), "guard", "callable", guard) ||
        !expect(PyCallable_Check(runner), "runner", "callable", runner) ||
        !expect_exit_or_none("exit", exit))
        return -1;
    auto *segment = as<Segment>(self);
    Ref old[] = {replace(segment->guard, guard), replace(segment->runner, runner),
                 replace(segment->exit, exit)};
    return 0;
}

int segment_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(as<Segment>(self)->guard);
    Py_VISIT(as<Segment>(self)->runner);
    Py_VISIT(as<Segment>(self)->exit);
    return 0;
}

int segment_clear(PyObject *self) {
    Py_CLEAR(as<Segment>(self)->guard);
    Py_CLEAR(as<Segment>(self)->runner);
    Py_CLEAR(as<Segment>(self)->exit);
    return 0;
}

void bind_segment(nb::module_ &module) {
    static PyMemberDef members[] = {
        {"guard", T_OBJECT_EX, offsetof(Segment, guard), READONLY},
        {"runner", T_OBJECT_EX, offsetof(Segment, runner), READONLY},
        {"exit", T_OBJECT_EX, offsetof(Segment, exit), READONLY},
        {"hits", T_PYSSIZET, offsetof(Segment, hits), 0, "Times that a dispatcher has run it."},
        {"__weaklistoffset__", T_PYSSIZET, offsetof(Segment, weak_references), READONLY},
        {}};
    PyType_Slot slots[] = {
        type_doc("Segment(guard, runner, exit)\n--\n\n"
                 "Compiled code: when guard(*slots) gives a tuple, runner takes its items."),
        type_slot(Py_tp_new, PyType_GenericNew),
        type_slot(Py_tp_init, segment_init),
        type_slot(Py_tp_traverse, segment_traverse),
        type_slot(Py_tp_clear, segment_clear),
        type_slot(Py_tp_dealloc, deallocate<Segment, segment_clear>),
        {Py_tp_members, members},
        {}};
    PyType_Spec spec = {"graphlift_native.Segment", sizeof(Segment), 0, flags, slots};
    segment_type = add_type(module, &spec);
}

// ---- Exit --------------------------------------------------------------------------------------

int exit_init(PyObject *self, PyObject *args, PyObject *kwargs) {
    static const char *keywords[] = {"entry", "site", nullptr};
    PyObject *entry, *site;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO:Exit", const_cast<char **>(keywords), &entry,
                                     &site) ||
        !expect_entry("entry", entry) ||
        !expect(site == Py_None || Py_IS_TYPE(site, site_type), "site", "a Site or None", site))
        return -1;
    Ref old[] = {replace(as<Exit>(self)->entry, entry), replace(as<Exit>(self)->site, site)};
    return 0;
}

int exit_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(as<Exit>(self)->entry);
    Py_VISIT(as<Exit>(self)->site);
    return 0;
}

int exit_clear(PyObject *self) {
    Py_CLEAR(as<Exit>(self)->entry);
    Py_CLEAR(as<Exit>(self)->site);
    return 0;
}

void bind_exit(nb::module_ &module) {
    static PyMemberDef members[] = {
        {"entry", T_OBJECT_EX, offsetof(Exit, entry), READONLY},
        {"site", T_OBJECT_EX, offsetof(Exit, site), READONLY},
        {"__weaklistoffset__", T_PYSSIZET, offsetof(Exit, weak_references), READONLY},
        {}};
    PyType_Slot slots[] = {
        type_doc("Exit(entry, site)\n--\n\n"
                 "A break: one call that runs for real under `site`, and the entry after it."),
        type_slot(Py_tp_new, PyType_GenericNew),
        type_slot(Py_tp_init, exit_init),
        type_slot(Py_tp_traverse, exit_traverse),
        type_slot(Py_tp_clear, exit_clear),
        type_slot(Py_tp_dealloc, deallocate<Exit, exit_clear>),
        {Py_tp_members, members},
        {}};
    PyType_Spec spec = {"graphlift_native.Exit", sizeof(Exit), 0, flags, slots};
    exit_type = add_type(module, &spec);
}

// ---- Entry -------------------------------------------------------------------------------------

PyObject *entry_segments(PyObject *self, void *) {
    PyObject *segments = as<Entry>(self)->segments;
    return segments ? Py_NewRef(segments) : PyTuple_New(0);
}

PyObject *entry_get_closed(PyObject *self, void *) {
    return PyBool_FromLong(as<Entry>(self)->closed);
}

int entry_set_closed(PyObject *self, PyObject *value, void *) {
    if (!expect(value && PyBool_Check(value), "closed", "a bool", value ? value : Py_None))
        return -1;
    auto *entry = as<Entry>(self);
    entry->closed = value == Py_True;
    entry->misses = entry->resting = 0;
    return 0;
}

Py_ssize_t position_in(PyObject *segments, PyObject *segment) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(segments); i++)
        if (PyTuple_GET_ITEM(segments, i) == segment)
            return i;
    return -1;
}

// Makes `segment` present in the entry or absent from it. Returns whether that was a change.
PyObject *entry_update(PyObject *self, PyObject *segment, bool present) {
    if (!expect(PyObject_TypeCheck(segment, segment_type), "segment", "a Segment", segment) ||
        !expect_initialized(segment, as<Segment>(segment)->guard))
        return nullptr;
    auto *entry = as<Entry>(self);
    for (;;) {
        PyObject *seen = entry->segments;
        Ref old = steal(entry_segments(self, nullptr));
        if ((position_in(old.ptr(), segment) >= 0) == present)
            Py_RETURN_FALSE;
        Ref updated = steal(PyTuple_New(PyTuple_GET_SIZE(old.ptr()) + (present ? 1 : -1)));
        if (!updated)
            return nullptr;
        if (entry->segments != seen)
            continue; // The allocation ran the collector, and a callback changed the entry.
        Py_ssize_t count = 0;
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(old.ptr()); i++)
            if (PyObject *other = PyTuple_GET_ITEM(old.ptr(), i); other != segment)
                PyTuple_SET_ITEM(updated.ptr(), count++, Py_NewRef(other));
        if (present) {
            PyTuple_SET_ITEM(updated.ptr(), count, Py_NewRef(segment));
            entry->last_hit = count; // It was made for the latest call.
        }
        replace(entry->segments, updated.ptr());
        Py_RETURN_TRUE;
    }
}

PyObject *entry_add(PyObject *self, PyObject *segment) {
    return entry_update(self, segment, true);
}

PyObject *entry_remove(PyObject *self, PyObject *segment) {
    return entry_update(self, segment, false);
}

PyObject *entry_set_index(PyObject *self, PyObject *args) {
    PyObject *key, *positions;
    if (!PyArg_ParseTuple(args, "OO!:set_index", &key, &PyDict_Type, &positions) ||
        !expect(PyCallable_Check(key), "key", "callable", key))
        return nullptr;
    replace(as<Entry>(self)->index, args);
    Py_RETURN_NONE;
}

int entry_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(as<Entry>(self)->segments);
    Py_VISIT(as<Entry>(self)->index);
    return 0;
}

int entry_clear(PyObject *self) {
    Py_CLEAR(as<Entry>(self)->segments);
    Py_CLEAR(as<Entry>(self)->index);
    return 0;
}

PyObject *entry_clear_method(PyObject *self, PyObject *) {
    entry_clear(self);
    Py_RETURN_NONE;
}

int entry_init(PyObject *, PyObject *args, PyObject *kwargs) {
    static const char *keywords[] = {nullptr};
    return PyArg_ParseTupleAndKeywords(args, kwargs, ":Entry", const_cast<char **>(keywords)) - 1;
}

void bind_entry(nb::module_ &module) {
    static PyMemberDef members[] = {
        {"__weaklistoffset__", T_PYSSIZET, offsetof(Entry, weak_references), READONLY}, {}};
    static PyGetSetDef properties[] = {
        {"segments", entry_segments, nullptr, "The segments, in the order they were added."},
        {"closed", entry_get_closed, entry_set_closed,
         "Whether a call that misses here at its start runs the plain function."},
        {}};
    static PyMethodDef methods[] = {
        {"add", entry_add, METH_O, "Add a segment. Return False if it was already there."},
        {"remove", entry_remove, METH_O, "Remove a segment. Return False if it wasn't there."},
        {"set_index", entry_set_index, METH_VARARGS,
         "Start each search at the segment whose position is positions[key(*slots)], if any."},
        {"clear", entry_clear_method, METH_NOARGS, "Remove every segment."},
        {}};
    PyType_Slot slots[] = {
        type_doc("Entry()\n--\n\nThe cache of segments that start at one place."),
        type_slot(Py_tp_new, PyType_GenericNew),
        type_slot(Py_tp_init, entry_init),
        type_slot(Py_tp_traverse, entry_traverse),
        type_slot(Py_tp_clear, entry_clear),
        type_slot(Py_tp_dealloc, deallocate<Entry, entry_clear>),
        {Py_tp_members, members},
        {Py_tp_getset, properties},
        {Py_tp_methods, methods},
        {}};
    PyType_Spec spec = {"graphlift_native.Entry", sizeof(Entry), 0, flags, slots};
    entry_type = add_type(module, &spec);
}

} // namespace

void bind_cache(nb::module_ &module) {
    bind_segment(module);
    bind_exit(module);
    bind_entry(module);
}

} // namespace graphlift
