// cpython.h restates a few constants, because MSVC can't compile the headers that have them as
// C++. Every other compiler checks them here.
#include "cpython.h"

#ifndef _MSC_VER
#define Py_BUILD_CORE
#include <internal/pycore_code.h>

static_assert(cpython::kind_local == CO_FAST_LOCAL);
static_assert(cpython::kind_cell == CO_FAST_CELL && cpython::kind_free == CO_FAST_FREE);

#if SINCE_PYTHON(14)
#include <internal/pycore_stackref.h>

static_assert(cpython::tag_uncounted == Py_TAG_REFCNT && cpython::tag_index == Py_INT_TAG);
static_assert(cpython::tag_uncounted == PyStackRef_NULL_BITS && Py_TAG_BITS == 3);
#endif
#endif
