// What a dispatcher walks: entries hold segments, and a segment's exit leads to an entry.
//
// Any call can replace these objects' fields, so a reader takes its own references first. A field
// is null before __init__ and after the collector has cleared it.
#pragma once

#include "objects.h"

namespace graphlift {

struct Segment {
    PyObject_HEAD
    PyObject *guard;
    PyObject *runner;
    PyObject *exit; // an Exit or None
    Py_ssize_t hits;
    PyObject *weak_references;
};

struct Exit {
    PyObject_HEAD
    PyObject *entry;
    PyObject *site; // a Site or None
    PyObject *weak_references;
};

struct Entry {
    PyObject_HEAD
    PyObject *segments;  // A tuple, replaced and never changed, so that a search is undisturbed.
    Py_ssize_t last_hit; // Only a hint: it may be stale or out of range.
    PyObject *index;     // (key function, dict of positions), or null. Only a hint too.
    bool closed;
    int misses;  // Calls in a row that began here, and missed at a closed entry.
    int resting; // How many more calls will run plainly without a search.
    PyObject *weak_references;
};

extern PyTypeObject *entry_type, *exit_type;

inline bool expect_entry(const char *name, PyObject *value) {
    return expect(PyObject_TypeCheck(value, entry_type), name, "an Entry", value);
}

inline bool expect_exit_or_none(const char *name, PyObject *value) {
    return expect(value == Py_None || PyObject_TypeCheck(value, exit_type), name, "an Exit or None",
                  value);
}

// Raises unless `field`, which __init__ sets, has been set.
bool expect_initialized(PyObject *self, PyObject *field);

void bind_cache(nb::module_ &module);

} // namespace graphlift
