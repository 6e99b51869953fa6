// The Python face of guard programs: the Program type and the program_format namespace.
#include "arrays.h"
#include "blocks.h"
#include "footprint.h"
#include "once.h"
#include "run.h"
#include "stack.h"
#include "values.h"

#include <nanobind/nanobind.h>
#include <structmember.h>

namespace nb = nanobind;

namespace graphlift {
namespace {

// Immutable, like a tuple, so it needs no tp_clear: any cycle also runs through something mutable.
struct Program {
    PyObject header;
    vectorcallfunc vectorcall;
    PyObject *listing; // Owns every operand.
    PyObject *outputs; // A tuple of ints.
    PyObject *weakrefs;
    Code *code;
    Footprints *footprints;
    uint32_t register_count;    // Enough for the code, and for any residual program.
    PyObject **spare_registers; // Null while a call is using them.
};

PyObject *missing;
size_t calls_in_progress; // In all threads. Only with many can programs have filled a stack.

Program *as_program(PyObject *self) {
    return reinterpret_cast<Program *>(self);
}

// Runs `body`, turning C++ exceptions into Python's.
template <typename Body> PyObject *translated(Body body) noexcept {
    try {
        return body();
    } catch (nb::python_error &error) {
        error.restore();
    } catch (const nb::builtin_exception &error) {
        PyErr_SetString(PyExc_ValueError, error.what());
    } catch (const std::exception &) {
        PyErr_NoMemory();
    }
    return nullptr;
}

PyObject *run_program(Program &program, PyObject *const *slots, Py_ssize_t count,
                      PyObject **registers) {
    if (std::shared_ptr<Code> residual = program.footprints->match(slots, count))
        return run(*residual, slots, count, registers);
    nb::object result = nb::steal(run(*program.code, slots, count, registers));
    if (result && !result.is_none() &&
        !program.footprints->note_pass(program.listing, program.outputs, slots, count))
        return nullptr;
    return result.release().ptr();
}

PyObject *program_call(PyObject *self, PyObject *const *slots, size_t flags,
                       PyObject *keywords) noexcept {
    if (keywords && PyTuple_GET_SIZE(keywords))
        return PyErr_Format(PyExc_TypeError, "a Program takes its slots by position");
    if (calls_in_progress > 4 && !Stack::of_this_thread().admits(true))
        return nullptr;
    Program *program = as_program(self);
    // A nested or concurrent call finds no spare registers, and makes its own.
    PyObject **registers = std::exchange(program->spare_registers, nullptr);
    if (!registers && !(registers = PyMem_New(PyObject *, program->register_count)))
        return PyErr_NoMemory();
    calls_in_progress++;
    PyObject *result = translated(
        [&] { return run_program(*program, slots, PyVectorcall_NARGS(flags), registers); });
    calls_in_progress--;
    if (PyObject **surplus = std::exchange(program->spare_registers, registers))
        PyMem_Free(surplus);
    return result;
}

PyObject *program_diagnose(PyObject *self, PyObject *args) noexcept {
    PyObject *sequence;
    Py_ssize_t limit = PY_SSIZE_T_MAX;
    if (!PyArg_ParseTuple(args, "O|n:diagnose", &sequence, &limit))
        return nullptr;
    nb::object slots = nb::steal(PySequence_Tuple(sequence));
    if (!slots)
        return nullptr;
    return translated([&] {
        Code code = decode(as_program(self)->listing, nb::tuple().ptr()); // With no blocks.
        return diagnose(code, PySequence_Fast_ITEMS(slots.ptr()), PyTuple_GET_SIZE(slots.ptr()),
                        limit, missing);
    });
}

PyObject *program_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) noexcept {
    static const char *names[] = {"instructions", "outputs", nullptr};
    PyObject *instructions, *wanted;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO:Program", const_cast<char **>(names),
                                     &instructions, &wanted))
        return nullptr;
    for (PyObject *part : {instructions, wanted})
        if (!PyList_Check(part) && !PyTuple_Check(part))
            return PyErr_Format(PyExc_ValueError,
                                "malformed guard program: expected a list or tuple, not %s",
                                Py_TYPE(part)->tp_name);
    nb::object listing = nb::steal(PySequence_Tuple(instructions));
    nb::object outputs = listing ? nb::steal(PySequence_Tuple(wanted)) : nb::object();
    if (!outputs)
        return nullptr;
    return translated([&] {
        auto code = std::make_unique<Code>(decode(listing.ptr(), outputs.ptr()));
        auto footprints = std::make_unique<Footprints>();
        uint32_t register_count = code->register_count;
        gather_blocks(*code);
        PyObject *self = type->tp_alloc(type, 0);
        if (Program *program = as_program(self)) {
            program->vectorcall = program_call;
            program->listing = listing.release().ptr();
            program->outputs = outputs.release().ptr();
            program->code = code.release();
            program->footprints = footprints.release();
            program->register_count = register_count;
        }
        return self;
    });
}

int program_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(as_program(self)->listing);
    Py_VISIT(as_program(self)->outputs);
    return 0;
}

void program_dealloc(PyObject *self) {
    Program *program = as_program(self);
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    if (program->weakrefs)
        PyObject_ClearWeakRefs(self);
    delete program->code;
    delete program->footprints;
    PyMem_Free(program->spare_registers);
    Py_XDECREF(program->listing);
    Py_XDECREF(program->outputs);
    type->tp_free(self);
    Py_DECREF(type);
}

PyMemberDef program_members[] = {
    {"instructions", T_OBJECT_EX, offsetof(Program, listing), READONLY, "The listing, as a tuple."},
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Program, vectorcall), READONLY, nullptr},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Program, weakrefs), READONLY, nullptr},
    {}};

PyObject *program_footprint(PyObject *self, void *) {
    return PyLong_FromSize_t(as_program(self)->footprints->word_count());
}

PyGetSetDef program_getters[] = {
    {"_footprint", program_footprint, nullptr, "The words in its footprint, for tests.", nullptr},
    {}};

PyMethodDef program_methods[] = {
    {"diagnose", program_diagnose, METH_VARARGS,
     "diagnose(slots[, limit]): (position, input values) for each check that fails."},
    {}};

PyType_Slot program_slots[] = {
    {Py_tp_doc, const_cast<char *>("Program(instructions, outputs): program(*slots) gives the "
                                   "outputs as a tuple if every check holds, otherwise None.")},
    {Py_tp_new, reinterpret_cast<void *>(program_new)},
    {Py_tp_call, reinterpret_cast<void *>(PyVectorcall_Call)},
    {Py_tp_traverse, reinterpret_cast<void *>(program_traverse)},
    {Py_tp_dealloc, reinterpret_cast<void *>(program_dealloc)},
    {Py_tp_members, program_members},
    {Py_tp_getset, program_getters},
    {Py_tp_methods, program_methods},
    {}};

PyType_Spec program_spec = {"graphlift_native.Program", sizeof(Program), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                                Py_TPFLAGS_IMMUTABLETYPE,
                            program_slots};

nb::object checked(PyObject *result) {
    if (!result)
        throw nb::python_error();
    return nb::steal(result);
}

void define_format(nb::module_ format) {
#define X(name, fewest, most, operand) format.attr(#name) = int(Op::name);
    GRAPHLIFT_FETCHES(X)
    GRAPHLIFT_CHECKS(X)
#undef X
    missing = checked(PyObject_CallNoArgs(reinterpret_cast<PyObject *>(&PyBaseObject_Type)))
                  .release()
                  .ptr();
    format.attr("MISSING") = nb::handle(missing);
    format.def(
        "describe_array", [](nb::handle array) { return checked(array_describe(array.ptr())); },
        nb::arg("array").none(),
        "(dtype, device, writeable, sizes, strides, unit), as ARRAY reads it.");
}

} // namespace
} // namespace graphlift

static void fill(nanobind::module_ module) {
    using namespace graphlift;
    if (!values_init() || !arrays_init())
        throw nb::python_error();
    cpython::dict_stamps_init();
    module.attr("Program") = checked(PyType_FromSpec(&program_spec));
    define_format(module.def_submodule("program_format", "The opcodes of guard programs."));
}

GRAPHLIFT_MODULE(_program, fill)
