#include "bytecode.h"

#include <algorithm>

namespace graphlift {

bool place_check(PyObject *code, PyObject *globals, Py_ssize_t offset) {
    if (!expect(PyCode_Check(code), "code", "a code object", code) ||
        !expect(PyDict_Check(globals), "globals", "a dict", globals))
        return false;
    Py_ssize_t length = 2 * Py_SIZE(code);
    if (offset >= 0 && offset < length && offset % 2 == 0)
        return true;
    PyErr_Format(PyExc_ValueError, "offset %zd is not an even number below %zd, the length of %U",
                 offset, length, as<PyCodeObject>(code)->co_qualname);
    return false;
}

int Bytecode::body() const {
    int index = 0;
    while (index < code_->_co_firsttraceable &&
           (opcode(index) == MAKE_CELL || opcode(index) == COPY_FREE_VARS ||
            opcode(index) == EXTENDED_ARG))
        index++;
    return index;
}

int Bytecode::creation() const {
    int index = body();
    while (index < code_->_co_firsttraceable && opcode(index) != RETURN_GENERATOR)
        index++;
    return index;
}

int Bytecode::first_prefix(int index) const {
    while (index > 0 && opcode(index - 1) == EXTENDED_ARG)
        index--;
    return index;
}

// The instruction before the one at `index`, or the first one.
int Bytecode::previous(int index) const {
    index = std::max(first_prefix(index) - 1, 0);
    while (index > 0 && opcode(index) == CACHE)
        index--;
    return index;
}

int Bytecode::start_for(int index) const {
    if (index <= body())
        return body();
    // A call's keyword names and an argument's high bytes are not in the frame. The instructions
    // that supply them change nothing else, so they are run again.
    int before = previous(index);
    if (cpython::opcode_prepares_call(opcode(before)))
        before = previous(before);
    return first_prefix(cpython::opcode_names_keywords(opcode(before)) ? before : index);
}

namespace {

// The exception table's numbers have six bits a byte, high bits first. Bit 6 means "more".
int read_number(const uint8_t *&next, const uint8_t *end) {
    unsigned value = 0;
    while (next < end) {
        uint8_t byte = *next++;
        value = value << 6 | (byte & 63);
        if (!(byte & 64))
            break;
    }
    return int(value);
}

} // namespace

std::optional<Handler> handler_find(PyCodeObject *code, int index) {
    auto *next = reinterpret_cast<const uint8_t *>(PyBytes_AS_STRING(code->co_exceptiontable));
    const uint8_t *end = next + PyBytes_GET_SIZE(code->co_exceptiontable);
    while (next < end) {
        int start = read_number(next, end);
        int length = read_number(next, end);
        int target = read_number(next, end);
        int depth_and_flag = read_number(next, end);
        if (index >= start && index - start < length)
            return Handler{target, depth_and_flag >> 1, bool(depth_and_flag & 1)};
    }
    return std::nullopt;
}

} // namespace graphlift
