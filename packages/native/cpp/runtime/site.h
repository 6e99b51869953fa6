// Stand-in frames: they look like the user's to whoever inspects the stack, and never run.
#pragma once

#include "frame.h"

namespace graphlift {

extern PyTypeObject *site_type;

// fn(*args, **kwargs) under the frames of `site`, with locals from `slots`. `kwargs` may be null.
Ref site_call(PyObject *site, Values slots, PyObject *fn, PyObject *args, PyObject *kwargs);

void bind_sites(nb::module_ &module);

} // namespace graphlift
