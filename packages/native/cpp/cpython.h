// What both extensions need from CPython's private structures. Every difference between the
// supported versions is in this file; the rest is written against these names.
#pragma once

#include <Python.h>
#include <frameobject.h>
#include <opcode.h>
#include <structmember.h>

#if PY_VERSION_HEX < 0x030B0000 || PY_VERSION_HEX >= 0x03100000 || defined(PYPY_VERSION)
#error "graphlift supports CPython 3.11 to 3.15"
#endif
#ifdef Py_GIL_DISABLED
#error "graphlift does not support free-threaded builds of CPython"
#endif

#define SINCE_PYTHON(minor) (PY_MINOR_VERSION >= (minor))

#define Py_BUILD_CORE
#if !SINCE_PYTHON(13)
#undef _PyGC_FINALIZED // Public and private headers both define it.
#endif
#if !SINCE_PYTHON(14)
#include <internal/pycore_code.h>
#endif
#if !SINCE_PYTHON(12)
#include <internal/pycore_dict.h>
#endif
#include <internal/pycore_frame.h>
#include <internal/pycore_gc.h>
#if SINCE_PYTHON(14)
// Not pycore_code.h or pycore_interpframe.h, whose compound literals MSVC refuses in C++.
#include <internal/pycore_instruments.h>
#include <internal/pycore_interpframe_structs.h>
#include <internal/pycore_list.h>
#elif PY_MINOR_VERSION == 12
#undef HAVE_STD_ATOMIC // C++ has no <stdatomic.h>. The other form has the same layout.
#include <internal/pycore_interp.h>
#endif
#undef Py_BUILD_CORE

#include <cstddef>
#include <cstdint>

namespace cpython {

using Frame = _PyInterpreterFrame;

// ---- Errors --------------------------------------------------------------------------------

// Takes the raised exception, normalised and with its __traceback__ set.
inline PyObject *error_take() {
#if SINCE_PYTHON(12)
    return PyErr_GetRaisedException();
#else
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (!type)
        return nullptr;
    PyErr_NormalizeException(&type, &error, &traceback);
    PyException_SetTraceback(error, traceback ? traceback : Py_None);
    Py_DECREF(type);
    Py_XDECREF(traceback);
    return error;
#endif
}

// Raises `error` as it stands, with no chaining. Steals the reference.
inline void error_restore(PyObject *error) {
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}

// ---- Slots: a frame's locals and stack items -------------------------------------------------

#if SINCE_PYTHON(14)
using Slot = _PyStackRef;
// The two low bits of a slot. runtime/layout.cpp compares them with CPython's own.
constexpr uintptr_t tag_uncounted = 1, tag_index = 3;

inline Slot slot_null() {
    return {tag_uncounted};
}
inline Slot slot_steal(PyObject *value) {
    return {reinterpret_cast<uintptr_t>(value) | (_Py_IsImmortal(value) ? tag_uncounted : 0)};
}
inline bool slot_is_index(Slot slot) {
    return (slot.bits & tag_index) == tag_index;
}
inline Py_ssize_t slot_index(Slot slot) {
    return Py_ssize_t(slot.bits) >> 2;
}
inline PyObject *slot_object(Slot slot) {
    return reinterpret_cast<PyObject *>(slot.bits & ~tag_uncounted);
}
inline bool slot_set_index(Slot *slot, Py_ssize_t index) {
    *slot = {uintptr_t(index) << 2 | tag_index};
    return true;
}
inline void slot_release(Slot slot) {
    if (!(slot.bits & tag_uncounted))
        Py_DECREF(slot_object(slot));
}
#else
using Slot = PyObject *;
inline Slot slot_null() {
    return nullptr;
}
inline Slot slot_steal(PyObject *value) {
    return value;
}
inline bool slot_is_index(Slot) {
    return false;
} // An instruction index is an ordinary int.
inline Py_ssize_t slot_index(Slot slot) {
    return PyLong_AsSsize_t(slot);
}
inline PyObject *slot_object(Slot slot) {
    return slot;
}
inline bool slot_set_index(Slot *slot, Py_ssize_t index) {
    return (*slot = PyLong_FromSsize_t(index));
}
inline void slot_release(Slot slot) {
    Py_XDECREF(slot);
}
#endif

// ---- Iteration -------------------------------------------------------------------------------

// From 3.15 a loop or a `yield from` keeps two slots: an iterator and null, or a builtin sequence
// and the index of its next item. The interpreter takes either form wherever it takes one.
constexpr int iterator_slots = SINCE_PYTHON(15) ? 2 : 1;

inline bool iterates_by_index([[maybe_unused]] PyObject *iterable) {
#if SINCE_PYTHON(15)
    return Py_TYPE(iterable)->_tp_iteritem;
#else
    return false;
#endif
}

// A new iterator over such a sequence, about to give the item at `index`.
inline PyObject *iterator_at(PyObject *sequence, Py_ssize_t index) {
    PyObject *iterator = PyObject_GetIter(sequence);
    if (!iterator)
        return nullptr;
#if SINCE_PYTHON(15)
    if (PyList_CheckExact(sequence)) { // __setstate__ would stop at the end of one that has shrunk.
        reinterpret_cast<_PyListIterObject *>(iterator)->it_index = index;
        return iterator;
    }
#endif
    PyObject *none = PyObject_CallMethod(iterator, "__setstate__", "n", index);
    if (!none)
        Py_CLEAR(iterator);
    Py_XDECREF(none);
    return iterator;
}

// ---- Code ------------------------------------------------------------------------------------

// The bits of co_localspluskinds. runtime/layout.cpp compares them with CPython's own.
constexpr int kind_local = 0x20, kind_cell = 0x40, kind_free = 0x80;

inline _Py_CODEUNIT *code_units(PyCodeObject *code) {
    return reinterpret_cast<_Py_CODEUNIT *>(code->co_code_adaptive);
}

// Whether the local at `index` holds a cell at every instruction after the prologue.
inline bool local_is_cell(PyCodeObject *code, int index) {
    int kind = uint8_t(PyBytes_AS_STRING(code->co_localspluskinds)[index]);
#if SINCE_PYTHON(12)
    // An inlined comprehension may borrow the slot of a local for a bare value.
    if (kind & kind_local)
        return false;
#endif
    return kind & (kind_cell | kind_free);
}

// The instructions that lead up to a call. The interpreter keeps what they say outside the frame.
#if SINCE_PYTHON(13)
inline bool opcode_names_keywords(int) {
    return false;
}
#else
inline bool opcode_names_keywords(int opcode) {
    return opcode == KW_NAMES;
}
#endif
#if SINCE_PYTHON(12)
inline bool opcode_prepares_call(int) {
    return false;
}
#else
inline bool opcode_prepares_call(int opcode) {
    return opcode == PRECALL;
}
#endif

// ---- Frames. An `index` counts two-byte code units. -------------------------------------------

inline Frame *&current_frame(PyThreadState *thread) {
#if SINCE_PYTHON(13)
    return thread->current_frame;
#else
    return thread->cframe->current_frame;
#endif
}

inline PyCodeObject *frame_code(Frame *frame) {
#if SINCE_PYTHON(13)
    return reinterpret_cast<PyCodeObject *>(slot_object(frame->f_executable));
#else
    return frame->f_code;
#endif
}

inline PyObject *frame_function(Frame *frame) {
#if SINCE_PYTHON(12)
    return slot_object(frame->f_funcobj);
#else
    return reinterpret_cast<PyObject *>(frame->f_func);
#endif
}

// Gives the frame a reference to `function`, or none. What it held before is the caller's.
inline void frame_set_function(Frame *frame, PyObject *function) {
#if SINCE_PYTHON(12)
    frame->f_funcobj = function ? slot_steal(function) : slot_null();
#else
    frame->f_func = reinterpret_cast<PyFunctionObject *>(function);
#endif
}

// The number of slots in use: the locals, then the stack.
inline int frame_size(Frame *frame) {
#if SINCE_PYTHON(14)
    return int(frame->stackpointer - frame->localsplus);
#else
    return frame->stacktop;
#endif
}

inline void frame_set_size(Frame *frame, int size) {
#if SINCE_PYTHON(14)
    frame->stackpointer = frame->localsplus + size;
#else
    frame->stacktop = size;
#endif
}

inline _Py_CODEUNIT *&frame_instruction(Frame *frame) {
#if SINCE_PYTHON(13)
    return frame->instr_ptr;
#else
    return frame->prev_instr;
#endif
}

// The instruction that the frame reports as the one it is running.
inline int frame_current(Frame *frame) {
    return int(frame_instruction(frame) - code_units(frame_code(frame)));
}

inline void frame_set_current(Frame *frame, int index) {
    frame_instruction(frame) = code_units(frame_code(frame)) + index;
}

// Makes the instruction at `index` the first to run when the frame is evaluated.
inline void frame_set_next(Frame *frame, int index) {
    frame_set_current(frame, SINCE_PYTHON(13) ? index : index - 1);
}

inline int frame_next(Frame *frame) {
    return frame_current(frame) + (SINCE_PYTHON(13) ? 0 : 1);
}

inline size_t frame_bytes(int slots) {
    return offsetof(Frame, localsplus) + slots * sizeof(Slot);
}

// Sets up a frame with no slots in use. It takes new references to `function` and its code.
inline void frame_initialize(Frame *frame, PyObject *function, char owner) {
    auto *source = reinterpret_cast<PyFunctionObject *>(function);
    memset(static_cast<void *>(frame), 0, frame_bytes(0));
#if SINCE_PYTHON(13)
    frame->f_executable = slot_steal(Py_NewRef(source->func_code));
#else
    frame->f_code = reinterpret_cast<PyCodeObject *>(Py_NewRef(source->func_code));
#endif
    frame_set_function(frame, Py_NewRef(function));
    frame->f_globals = source->func_globals;
    frame->f_builtins = source->func_builtins;
    frame->owner = owner;
    frame_set_size(frame, 0);
    frame_set_next(frame, 0);
}

// False for the interpreter's own shims, and for frames still in their prologue.
inline bool frame_is_visible(Frame *frame) {
#if SINCE_PYTHON(14)
    return frame->owner == FRAME_OWNED_BY_GENERATOR ||
           (frame->owner < FRAME_OWNED_BY_INTERPRETER &&
            frame_current(frame) >= frame_code(frame)->_co_firsttraceable);
#else
    return !_PyFrame_IsIncomplete(frame);
#endif
}

// ---- Generators ------------------------------------------------------------------------------

// From 3.12 the interpreter itself takes a generator's exception state off the thread, clears
// its frame at the end, and turns StopIteration into RuntimeError. Before, its caller does.
constexpr bool interpreter_finishes_generators = SINCE_PYTHON(12);

// From 3.12 monitoring rewrites bytecode, lazily: at RESUME, or when a frame is thrown into.
constexpr bool instruments_lazily = SINCE_PYTHON(12);

inline Frame *generator_frame(PyGenObject *generator) {
    return reinterpret_cast<Frame *>(&generator->gi_iframe);
}

inline PyCodeObject *generator_code(PyGenObject *generator) {
#if SINCE_PYTHON(12)
    return frame_code(generator_frame(generator));
#else
    return generator->gi_code;
#endif
}

// An executing, untracked generator for `function`, without a name or any slots in use.
inline PyGenObject *generator_allocate(PyObject *function) {
    auto *code = reinterpret_cast<PyCodeObject *>(PyFunction_GET_CODE(function));
    size_t head = offsetof(PyGenObject, gi_iframe);
    size_t bytes = head + frame_bytes(code->co_nlocalsplus + code->co_stacksize);
    Py_ssize_t items = (Py_ssize_t(bytes) - PyGen_Type.tp_basicsize) / PyGen_Type.tp_itemsize;
    PyGenObject *generator = PyObject_GC_NewVar(PyGenObject, &PyGen_Type, items > 0 ? items : 0);
    if (!generator)
        return nullptr;
    memset(reinterpret_cast<char *>(generator) + sizeof(PyObject), 0, head - sizeof(PyObject));
#if !SINCE_PYTHON(12)
    generator->gi_code = reinterpret_cast<PyCodeObject *>(Py_NewRef(code));
#endif
    generator->gi_frame_state = FRAME_EXECUTING;
    frame_initialize(generator_frame(generator), function, FRAME_OWNED_BY_GENERATOR);
    return generator;
}

// Drops the frame's reference to its code, in the version where a finished generator has none.
inline void generator_release_code([[maybe_unused]] PyGenObject *generator) {
#if !SINCE_PYTHON(12)
    Py_DECREF(generator_frame(generator)->f_code);
#endif
}

// The gi_frame_state of a generator that has stopped at a YIELD_VALUE with this argument.
inline int8_t generator_suspended_state([[maybe_unused]] int yield_argument) {
#if SINCE_PYTHON(13)
    if (yield_argument)
        return FRAME_SUSPENDED_YIELD_FROM;
#endif
    return FRAME_SUSPENDED;
}

// Chooses whether dropping the generator will close it.
inline void generator_set_finalizable(PyGenObject *generator, bool finalizable) {
    uintptr_t &flags = _Py_AS_GC(reinterpret_cast<PyObject *>(generator))->_gc_prev;
    uintptr_t finalized = _PyGC_PREV_MASK_FINALIZED;
    flags = finalizable ? flags & ~finalized : flags | finalized;
}

// ---- Recursion -------------------------------------------------------------------------------

// How many more Python frames the thread may enter.
inline int &python_levels_left(PyThreadState *thread) {
#if SINCE_PYTHON(12)
    return thread->py_recursion_remaining;
#else
    return thread->recursion_remaining;
#endif
}

// The thread's separate allowance for recursion in C, or null: 3.11 counts it against the Python
// limit, and from 3.14 the stack is measured.
inline int *c_allowance([[maybe_unused]] PyThreadState *thread) {
#if SINCE_PYTHON(12) && !SINCE_PYTHON(14)
    return &thread->c_recursion_remaining;
#else
    return nullptr;
#endif
}

// ---- Monitoring and exit -----------------------------------------------------------------------

// The bits of LINE, INSTRUCTION, JUMP and the branch events.
constexpr long line_events = SINCE_PYTHON(14) ? 0b11111 << 5 : 0b1111 << 5;

// Changes whenever a sys.monitoring tool changes its global events. Zero until one does.
inline uint64_t monitoring_version([[maybe_unused]] PyThreadState *thread) {
#if SINCE_PYTHON(13)
    // The low byte holds requests to the interpreter's loop, which other threads set.
    return _Py_atomic_load_uintptr_relaxed(&thread->eval_breaker) >> 8;
#elif SINCE_PYTHON(12)
    return thread->interp->monitoring_version;
#else
    return 0;
#endif
}

// A bit for each monitoring tool that has asked for the lines or instructions of this code alone.
// A tool that has gone can leave its bit behind.
inline int code_followers([[maybe_unused]] PyCodeObject *code) {
#if SINCE_PYTHON(12)
    if (const _PyCoMonitoringData *data = code->_co_monitoring)
        return data->local_monitors.tools[PY_MONITORING_EVENT_LINE] |
               data->local_monitors.tools[PY_MONITORING_EVENT_INSTRUCTION];
#endif
    return 0;
}

inline bool is_finalizing() {
#if SINCE_PYTHON(13)
    return Py_IsFinalizing();
#else
    return _Py_IsFinalizing();
#endif
}

// ---- Telling that a dict has not changed -------------------------------------------------------

// A dict's bindings at one moment. The default value is the state of no dict.
struct DictStamp {
    uint64_t version = 0;
#if SINCE_PYTHON(12)
    PyObject *dict = nullptr; // Compared, never followed.
#endif
};

inline bool dict_is_split(PyObject *dict) {
    return reinterpret_cast<PyDictObject *>(dict)->ma_values != nullptr;
}

// Looking up a str in such a dict runs no code. The table's kind follows a count and two sizes, and
// is 0 for any keys. The header that says so is only included on 3.11.
inline bool dict_has_only_strings(PyObject *dict) {
    constexpr size_t kind_at = sizeof(Py_ssize_t) + 2;
#if !SINCE_PYTHON(12)
    static_assert(offsetof(PyDictKeysObject, dk_kind) == kind_at && DICT_KEYS_GENERAL == 0);
#endif
    return reinterpret_cast<uint8_t *>(reinterpret_cast<PyDictObject *>(dict)->ma_keys)[kind_at];
}

// Where an object keeps its `__dict__`, or null if it has none there yet.
inline const void *instance_dict_word(PyObject *object) {
    PyObject **word = _PyObject_GetDictPtr(object);
    return word && *word ? word : nullptr;
}

#if !SINCE_PYTHON(12)

inline void dict_stamps_init() {}

// Versions are unique over all dicts, so they identify the dict as well.
inline DictStamp dict_stamp(PyObject *dict) {
    return {reinterpret_cast<PyDictObject *>(dict)->ma_version_tag};
}

inline bool dict_unchanged(PyObject *dict, const DictStamp &stamp) {
    return reinterpret_cast<PyDictObject *>(dict)->ma_version_tag == stamp.version;
}

// A specialised attribute store into a combined table frees the old value before it updates the
// version, so a finaliser or another thread could be handed a dead object.
inline bool dict_stamp_covers_values(PyObject *dict) {
    return dict_is_split(dict);
}

// Whether an entry of a table that the stamp vouches for still has this value. Any entry is safe.
inline bool dict_entry_is(PyObject *dict, uint32_t entry, PyObject *value) {
    PyDictKeysObject *keys = reinterpret_cast<PyDictObject *>(dict)->ma_keys;
    return keys->dk_kind == DICT_KEYS_UNICODE && entry < keys->dk_nentries &&
           DK_UNICODE_ENTRIES(keys)[entry].me_value == value;
}

// The entry of a str key whose hash is known, by CPython's own probing; or one past any.
inline uint32_t dict_entry_of(PyObject *dict, PyObject *key) {
    PyDictKeysObject *keys = reinterpret_cast<PyDictObject *>(dict)->ma_keys;
    size_t mask = DK_SIZE(keys) - 1, hash = reinterpret_cast<PyASCIIObject *>(key)->hash;
    if (keys->dk_kind != DICT_KEYS_UNICODE || keys->dk_log2_size >= 32)
        return UINT32_MAX;
    const void *indices = keys->dk_indices;
    for (size_t at = hash & mask, perturb = hash;; at = (5 * at + (perturb >>= 5) + 1) & mask) {
        int32_t entry = keys->dk_log2_size < 8    ? static_cast<const int8_t *>(indices)[at]
                        : keys->dk_log2_size < 16 ? static_cast<const int16_t *>(indices)[at]
                                                  : static_cast<const int32_t *>(indices)[at];
        if (entry == DKIX_EMPTY)
            return UINT32_MAX;
        PyObject *found = entry < 0 ? nullptr : DK_UNICODE_ENTRIES(keys)[entry].me_key;
        if (found && (found == key || _PyUnicode_EQ(found, key)))
            return entry;
    }
}

// Calls `add` with the address of each word that the stamp is made of. False if there is no stamp.
template <typename Add> bool dict_stamp_words(PyObject *dict, Add add) {
    add(&reinterpret_cast<PyDictObject *>(dict)->ma_version_tag);
    if (!dict_stamp_covers_values(dict))
        add(&reinterpret_cast<PyDictObject *>(dict)->ma_keys);
    return true;
}

// Likewise for what else it takes to vouch for the value of a str key that is there.
template <typename Add> bool dict_value_words(PyObject *dict, PyObject *key, Add add) {
    if (dict_stamp_covers_values(dict))
        return true;
    uint32_t entry = dict_entry_of(dict, key);
    if (entry != UINT32_MAX)
        add(&DK_UNICODE_ENTRIES(reinterpret_cast<PyDictObject *>(dict)->ma_keys)[entry].me_value);
    return entry != UINT32_MAX;
}

#else

// The watcher counts changes, deallocation included, by address. Dicts that share a counter only
// cost each other a lookup.
inline uint64_t dict_change_counts[1 << 14];
inline int dict_watcher = -1;

inline uint64_t &dict_change_count(PyObject *dict) {
    return dict_change_counts[(reinterpret_cast<uintptr_t>(dict) >> 6) % (1 << 14)];
}

inline void dict_stamps_init() {
    dict_watcher = PyDict_AddWatcher([](PyDict_WatchEvent, PyObject *dict, PyObject *, PyObject *) {
        ++dict_change_count(dict);
        return 0;
    });
    if (dict_watcher < 0)
        PyErr_Clear(); // All watchers are taken: every lookup is then done in full.
}

// Until 3.14 the watchers' bits share a word with the old version tag. On 3.12.1 an attribute
// store writes that word back after the old value's finaliser has run, which ends a watch that
// began meanwhile.
inline const uint64_t &dict_watcher_bits(PyObject *dict) {
#if !SINCE_PYTHON(14)
    // clang-format off
    _Py_COMP_DIAG_PUSH
    _Py_COMP_DIAG_IGNORE_DEPR_DECLS
    return reinterpret_cast<PyDictObject *>(dict)->ma_version_tag;
    _Py_COMP_DIAG_POP
    // clang-format on
#else
    return reinterpret_cast<PyDictObject *>(dict)->_ma_watcher_tag;
#endif
}

inline bool dict_is_watched(PyObject *dict) {
    return dict_watcher_bits(dict) >> dict_watcher & 1;
}

inline DictStamp dict_stamp(PyObject *dict) {
    // From 3.13 an attribute store may write an instance's split table without telling watchers.
    if (dict_watcher < 0 || (SINCE_PYTHON(13) && dict_is_split(dict)))
        return {};
    if (!dict_is_watched(dict)) {
        ++dict_change_count(dict); // It may have changed unseen.
        PyDict_Watch(dict_watcher, dict);
    }
    return {dict_change_count(dict), dict};
}

inline bool dict_unchanged(PyObject *dict, const DictStamp &stamp) {
    return stamp.dict == dict && stamp.version == dict_change_count(dict) && dict_is_watched(dict);
}

inline bool dict_stamp_covers_values(PyObject *) {
    return true;
}

inline bool dict_entry_is(PyObject *, uint32_t, PyObject *) {
    return false;
}

inline uint32_t dict_entry_of(PyObject *, PyObject *) {
    return UINT32_MAX;
}

template <typename Add> bool dict_stamp_words(PyObject *dict, Add add) {
    if (!dict_stamp(dict).dict)
        return false;
    add(&dict_change_count(dict));
    add(&dict_watcher_bits(dict));
    return true;
}

template <typename Add> bool dict_value_words(PyObject *, PyObject *, Add) {
    return true;
}

#endif

// ---- Types and weak references -----------------------------------------------------------------

// Zero when the type has no valid version. Versions are unique over all types.
inline unsigned int type_version(PyTypeObject *type) {
#if !SINCE_PYTHON(13)
    if (!PyType_HasFeature(type, Py_TPFLAGS_VALID_VERSION_TAG))
        return 0;
#endif
    return type->tp_version_tag;
}

// Calls `add` with the address of each word that holds the version. False if there is none.
template <typename Add> bool type_version_words(PyTypeObject *type, Add add) {
#if !SINCE_PYTHON(13)
    add(&type->tp_flags);
#endif
    add(&type->tp_version_tag);
    return type_version(type) != 0;
}

// A new reference to the type's own dict.
inline PyObject *type_own_dict(PyTypeObject *type) {
#if !SINCE_PYTHON(12)
    return Py_XNewRef(type->tp_dict);
#else
    return PyType_GetDict(type);
#endif
}

// Whether a weak reference points at `object`, which is alive. A dead one points at None.
inline bool weakref_is(PyObject *reference, PyObject *object) {
    return reinterpret_cast<PyWeakReference *>(reference)->wr_object == object && object != Py_None;
}

inline const void *weakref_word(PyObject *reference) {
    return &reinterpret_cast<PyWeakReference *>(reference)->wr_object;
}

// A new reference to the referent, or null if it is dead.
inline PyObject *weakref_target(PyObject *reference) {
    PyObject *object = reinterpret_cast<PyWeakReference *>(reference)->wr_object;
    return object != Py_None && Py_REFCNT(object) > 0 ? Py_NewRef(object) : nullptr;
}

} // namespace cpython
