// Filling, reading and ending interpreter frames.
#pragma once

#include "objects.h"

#include <span>

namespace graphlift {

using cpython::Frame;
using Values = std::span<PyObject *const>;

// The items of a list or tuple.
inline Values values_of(PyObject *sequence) {
    return {PySequence_Fast_ITEMS(sequence), size_t(PySequence_Fast_GET_SIZE(sequence))};
}

// A private copy of the list or tuple `slots`, checked against `code`. The stack must have room
// for `spare` more items.
Ref slots_checked(PyCodeObject *code, PyObject *slots, int spare = 0);

// Puts `values` into a frame that has no slots in use. Locals beyond them are unbound. After a
// failure the frame can only be released.
bool frame_fill(Frame *frame, Values values);

// Replaces one local of a filled frame, if the value fits it.
bool frame_bind(Frame *frame, int local, PyObject *value);

// The frame's slots as a tuple.
Ref frame_slots(Frame *frame);

// Gives each loop that holds a sequence and an index an iterator in their place.
bool frame_make_iterators(Frame *frame);

// Drops slots, the last first, until `size` are left.
void frame_truncate(Frame *frame, int size);

// The frame object of a frame that is not on the thread's chain.
Ref frame_object(PyThreadState *thread, Frame *frame);

// Makes the thread's current frame the f_back of `object`, whose own frame has left the chain.
void frame_object_keep_caller(PyFrameObject *object, PyThreadState *thread);

// Ends a frame that is off the thread's chain, dropping all it holds except its code. If its
// frame object is still in use, that takes the contents over.
void frame_release(Frame *frame);

// Adds NULL and InstructionIndex.
void bind_slots(nb::module_ &module);

} // namespace graphlift
