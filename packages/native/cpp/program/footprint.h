// Footprints: a program's questions about an unchanged structure, as one list of memory words.
//
// Most of a model's guards walk from the same root through the same objects to the same values, on
// every call. Their answers follow from a few words of those objects: a type, a pointer to a dict,
// that dict's stamp. A footprint is those words as they were in a run that passed, with a residual
// program for all else. While every word is as it was, only the residual program runs.
//
// A footprint holds no object alive. Its words are in the order of the walk, so each address is in
// an object that the words before it have shown to be there, and to be of the right type.
#pragma once

#include "instruction.h"

namespace graphlift {

class Footprint;

// Takes a program's footprint once it has often passed, and again when that has gone stale.
class Footprints {
  public:
    // The residual program if the footprint holds, or else null. It runs no Python code. The
    // program borrows objects that only the footprint vouches for, so it must be started at once.
    std::shared_ptr<Code> match(PyObject *const *slots, Py_ssize_t slot_count) {
        return current_ ? match_current(slots, slot_count) : nullptr;
    }

    // The whole program has just passed on these slots. False with an exception set.
    bool note_pass(PyObject *listing, PyObject *outputs, PyObject *const *slots,
                   Py_ssize_t slot_count) {
        return --countdown_ > 0 || retake(listing, outputs, slots, slot_count);
    }

    size_t word_count() const;

  private:
    std::shared_ptr<Code> match_current(PyObject *const *slots, Py_ssize_t slot_count);
    bool retake(PyObject *listing, PyObject *outputs, PyObject *const *slots,
                Py_ssize_t slot_count);

    std::shared_ptr<Footprint> current_;
    int64_t patience_ = 4, countdown_ = 4; // Passes until the next is taken. It doubles each time.
    int64_t hits_ = 0;                     // Of the current one.
};

} // namespace graphlift
