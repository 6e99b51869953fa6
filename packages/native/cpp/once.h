// An extension module's types and singletons are static, so it is initialised once in a process.
// A later import in the same interpreter gets the same objects, and one in another is refused.
#pragma once

#include <nanobind/nanobind.h>

namespace graphlift::once {

static bool is_initialised = false;

// The first module is kept by its interpreter, under its name, and so ends with it.
static PyObject *interpreter_dict() {
    return PyInterpreterState_GetDict(PyInterpreterState_Get());
}

static void remember(nanobind::module_ module, const char *name) {
    if (PyDict_SetItemString(interpreter_dict(), name, module.ptr()) < 0)
        throw nanobind::python_error();
    is_initialised = true;
}

static int copy_first(PyObject *module) {
    if (PyObject *first = PyDict_GetItemString(interpreter_dict(), PyModule_GetDef(module)->m_name))
        return PyDict_Merge(PyModule_GetDict(module), PyModule_GetDict(first), /*override=*/0);
    PyErr_SetString(PyExc_ImportError,
                    "graphlift can be used in only one interpreter of a process, and another has "
                    "imported it already.");
    return -1;
}

static PyObject *later_definition(const char *name) {
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void *>(copy_first)}, {}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, name, nullptr, 0, nullptr, slots};
    return PyModuleDef_Init(&definition);
}

} // namespace graphlift::once

// The module `name`, which `fill(module)` fills. nanobind sees only the first import.
#define GRAPHLIFT_MODULE(name, fill)                                                               \
    NB_MODULE(name##_first, module) {                                                              \
        fill(module);                                                                              \
        graphlift::once::remember(module, "graphlift_native." #name);                              \
    }                                                                                              \
    extern "C" NB_EXPORT PyObject *PyInit_##name() {                                               \
        if (graphlift::once::is_initialised)                                                       \
            return graphlift::once::later_definition("graphlift_native." #name);                   \
        return PyInit_##name##_first();                                                            \
    }
