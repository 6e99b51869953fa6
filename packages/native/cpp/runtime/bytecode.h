// Questions about places in a code object. An `index` counts two-byte code units.
#pragma once

#include "objects.h"

#include <optional>

namespace graphlift {

// Checks the three arguments that name a place: a code object, a dict and an offset within it.
bool place_check(PyObject *code, PyObject *globals, Py_ssize_t offset);

// A code object's instructions as the compiler wrote them, without specialisation or monitoring.
class Bytecode {
  public:
    explicit Bytecode(PyCodeObject *code) : code_(code), bytes_(steal(PyCode_GetCode(code))) {}

    // False, with an error set, if the instructions could not be read.
    explicit operator bool() const { return bytes_.is_valid(); }

    int size() const { return int(PyBytes_GET_SIZE(bytes_.ptr()) / 2); }
    int opcode(int index) const { return byte(2 * index); }
    int argument(int index) const { return byte(2 * index + 1); }

    // The first instruction after those that make cells and copy free variables.
    int body() const;

    // A generator's RETURN_GENERATOR. From 3.15 an expression gets its iterator before that.
    int creation() const;

    // Where to start so that the instruction at `index` runs next and finds all that it needs.
    int start_for(int index) const;

  private:
    int byte(int offset) const { return uint8_t(PyBytes_AS_STRING(bytes_.ptr())[offset]); }
    int first_prefix(int index) const;
    int previous(int index) const;

    PyCodeObject *code_;
    Ref bytes_;
};

struct Handler {
    int target;       // index of its first instruction
    int depth;        // stack items that it keeps
    bool wants_index; // whether the raising instruction's index is pushed before the exception
};

std::optional<Handler> handler_find(PyCodeObject *code, int index);

} // namespace graphlift
