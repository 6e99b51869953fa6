#include "footprint.h"

#include "blocks.h"
#include "run.h"

#include <nanobind/nanobind.h>
#include <structmember.h>

#include <cstring>
#include <unordered_map>
#include <unordered_set>

namespace nb = nanobind;

namespace graphlift {
namespace {

constexpr size_t fewest_instructions = 64; // For a footprint to be worth taking.
constexpr int64_t long_life = 64; // Hits after which what has changed is not expected to again.
constexpr uint32_t no_group = UINT32_MAX;

struct Word {
    const void *at;
    uintptr_t is;
};

uintptr_t load(const void *at) {
    uintptr_t word;
    std::memcpy(&word, at, sizeof word);
    return word;
}

// All that is asked of one dict by string keys. If its stamp has gone, the answers may still hold.
struct Group {
    PyObject *dict;
    std::vector<std::pair<PyObject *, PyObject *>> items; // A value is null if it is absent.
    size_t first = 0, count = 0;                          // Its words.

    // Whether the answers hold. If so, `words` gets those that vouch for that.
    bool stamp(std::vector<Word> &words) const {
        if (!cpython::dict_has_only_strings(dict))
            return false;
        auto add = [&](const void *at) { words.push_back({at, load(at)}); };
        if (!cpython::dict_stamp_words(dict, add))
            words.push_back({&dict, 0}); // It never matches.
        for (auto [key, value] : items) {
            if (PyDict_GetItemWithError(dict, key) != value)
                return false;
            if (value && !cpython::dict_value_words(dict, key, add))
                return false;
        }
        return true;
    }
};

} // namespace

class Footprint {
  public:
    std::vector<std::pair<Py_ssize_t, PyObject *>> slots;
    std::vector<Word> words;
    std::vector<uint32_t> group_of; // For each word.
    std::vector<Group> groups;
    std::vector<nb::object> atoms; // Held, so that their addresses stand for their values.
    Code residual;
    std::vector<uintptr_t> digests; // For each instruction, of its value and its words.
    std::vector<bool> changing;     // Likewise, whether that has differed between two footprints.

    bool holds(PyObject *const *given, Py_ssize_t given_count) {
        for (auto [index, value] : slots)
            if (index >= given_count || given[index] != value)
                return false;
        const Word *first = words.data(), *end = first + words.size();
        for (const Word *word = first; word != end; ++word)
            if (load(word->at) != word->is) [[unlikely]] {
                uint32_t group = group_of[word - first];
                if (group == no_group || !restamp(groups[group]))
                    return false;
                word = first + groups[group].first + groups[group].count - 1;
            }
        return true;
    }

  private:
    bool restamp(const Group &group) {
        scratch_.clear();
        if (!group.stamp(scratch_) || scratch_.size() != group.count)
            return false;
        std::copy(scratch_.begin(), scratch_.end(), words.begin() + group.first);
        return true;
    }

    std::vector<Word> scratch_;
};

namespace {

// Runs the instructions whose answers follow from words, and notes those words.
class Survey {
  public:
    Survey(Code code, PyObject *const *slots, Py_ssize_t slot_count, Footprint &footprint)
        : code_(std::move(code)), storage_(code_.register_count), file_(storage_.data()),
          machine_{code_, slots, slot_count, storage_.data()}, is_fixed_(code_.register_count),
          out_(footprint) {
        is_fixed_[0] = true;
    }

    // `earlier` has the digests to compare with, or none. False if a check fails or raises.
    bool take(const std::vector<uintptr_t> &earlier) {
        for (size_t at = 0; at < code_.instructions.size(); ++at) {
            Instruction &instruction = code_.instructions[at];
            PyObject *base = storage_[instruction.input], *value = nullptr;
            pending_.clear();
            bool is_fixed = !out_.changing[at] && has_fixed_inputs(instruction) &&
                            (!base || read_words(instruction, base));
            if (is_fixed && !execute(instruction, base, value))
                return false;
            if (is_fetch(instruction.op))
                *file_.next++ = value;
            uintptr_t &digest = out_.digests[at] = is_fixed ? digest_of(value) : 0;
            if (digest && !earlier.empty() && earlier[at] && earlier[at] != digest)
                out_.changing[at] = true, is_fixed = false;
            if (is_fetch(instruction.op))
                is_fixed_[file_.next - 1 - storage_.data()] = is_fixed;
            if (is_fixed)
                keep(instruction, base, value);
            else if (instruction.op == Op::DISTINCT && !drop_fixed_others(instruction))
                return false;
            is_left_.push_back(!is_fixed);
        }
        make_residual();
        return lay_out();
    }

  private:
    bool has_fixed_inputs(const Instruction &instruction) const {
        const uint32_t *inputs = code_.inputs_of(instruction);
        return std::all_of(inputs, inputs + instruction.input_count,
                           [&](uint32_t reg) { return is_fixed_[reg]; });
    }

    bool execute(Instruction &instruction, PyObject *base, PyObject *&value) {
        if (!is_fetch(instruction.op))
            return (base || instruction.op == Op::ABSENT) &&
                   check(instruction.op, machine_, instruction, base);
        value = base ? fetch(instruction.op, machine_, instruction, base) : nullptr;
        return value || settle(instruction.op) == Failure::Plain;
    }

    uintptr_t digest_of(PyObject *value) const {
        auto digest = reinterpret_cast<uintptr_t>(value);
        for (const Word &word : pending_)
            digest = digest * 1000003 + word.is;
        return digest * 2 + 1;
    }

    // ---- The words that one instruction's answer follows from. False if there are none such. ----

    bool read_words(const Instruction &instruction, PyObject *base) {
        PyObject *operand = instruction.operand;
        switch (instruction.op) {
        case Op::SLOT:
            return instruction.number < machine_.slot_count;
        case Op::CONSTANT:
        case Op::IS:
        case Op::DERIVED_IS:
        case Op::PRESENT:
        case Op::ABSENT:
        case Op::SAME:
        case Op::DISTINCT:
            return true;
        case Op::WEAK:
        case Op::IS_WEAK:
            return read(cpython::weakref_word(operand));
        case Op::TYPE_IS:
            return read(cpython::weakref_word(operand)) && read(&base->ob_type);
        case Op::TYPE_OF:
            return read(&base->ob_type);
        case Op::EQUALS:
            return base == operand || is_atom(base);
        case Op::INSTANCE_DICT:
            return !PyType_Check(base) && !Py_TYPE(base)->tp_itemsize && read_type(base) &&
                   read(cpython::instance_dict_word(base));
        case Op::FIELD:
            return read_type(base) && read(field_address(operand, base));
        case Op::TYPE_LOOKUP:
        case Op::CLASS_ITEM:
            return PyType_Check(base) && read_type(base) &&
                   read_version(reinterpret_cast<PyTypeObject *>(base));
        case Op::DICT_ITEM:
        case Op::LACKS_KEY:
            return PyUnicode_CheckExact(operand) && PyDict_Check(base) &&
                   cpython::dict_has_only_strings(base) && read_type(base);
        case Op::LIST_ITEM:
            return PyList_Check(base) && read_size(base) &&
                   read(&reinterpret_cast<PyListObject *>(base)->ob_item) &&
                   read_item(base, instruction.number);
        case Op::TUPLE_ITEM:
            return PyTuple_Check(base) && read_size(base) && read_item(base, instruction.number);
        case Op::CELL_CONTENTS:
            return PyCell_Check(base) && read_type(base) &&
                   read(&reinterpret_cast<PyCellObject *>(base)->ob_ref);
        case Op::LENGTH:
            if (PyDict_Check(base))
                return read_type(base) && read(&reinterpret_cast<PyDictObject *>(base)->ma_used);
            return (PyList_Check(base) || PyTuple_Check(base)) && read_size(base);
        default:
            return false;
        }
    }

    bool read(const void *at) {
        if (at)
            pending_.push_back({at, load(at)});
        return at;
    }

    // Another class can come to have a dead one's address, but never its version.
    bool read_type(PyObject *object) {
        PyTypeObject *type = Py_TYPE(object);
        return read(&object->ob_type) && (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ||
                                          known_types_.count(type) || read_version(type));
    }

    bool read_version(PyTypeObject *type) {
        return cpython::type_version_words(type, [&](const void *at) { read(at); });
    }

    bool read_size(PyObject *sequence) {
        return read_type(sequence) && read(&reinterpret_cast<PyVarObject *>(sequence)->ob_size);
    }

    bool read_item(PyObject *sequence, Py_ssize_t index) {
        index += index < 0 ? Py_SIZE(sequence) : 0;
        return index < 0 || index >= Py_SIZE(sequence) ||
               read(PySequence_Fast_ITEMS(sequence) + index);
    }

    static bool is_atom(PyObject *object) {
        return PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
               PyUnicode_CheckExact(object);
    }

    // Where the pointer is that a descriptor only loads, or null.
    static const void *field_address(PyObject *descriptor, PyObject *base) {
        bool is_member = Py_IS_TYPE(descriptor, &PyMemberDescr_Type);
        if (!is_member && !Py_IS_TYPE(descriptor, &PyGetSetDescr_Type))
            return nullptr;
        if (!PyObject_TypeCheck(base, PyDescr_TYPE(descriptor)))
            return nullptr;
        if (is_member) {
            const PyMemberDef *member =
                reinterpret_cast<PyMemberDescrObject *>(descriptor)->d_member;
            bool is_pointer = member->type == T_OBJECT || member->type == T_OBJECT_EX;
            return is_pointer ? reinterpret_cast<char *>(base) + member->offset : nullptr;
        }
        if (PyDescr_TYPE(descriptor) != &PyFunction_Type)
            return nullptr;
        auto *function = reinterpret_cast<PyFunctionObject *>(base);
        auto is = [&](const char *name) {
            return PyUnicode_CompareWithASCIIString(PyDescr_NAME(descriptor), name) == 0;
        };
        return is("__code__")       ? &function->func_code
               : is("__defaults__") ? &function->func_defaults
                                    : nullptr;
    }

    // ---- The footprint -------------------------------------------------------------------------

    void keep(const Instruction &instruction, PyObject *base, PyObject *value) {
        for (const Word &word : pending_) {
            auto [seen, is_new] = seen_.try_emplace(word.at, word.is);
            if (is_new || seen->second != word.is) // A collection may have run code in between.
                order_.push_back({word, no_group});
        }
        Op op = instruction.op;
        if (op == Op::SLOT)
            out_.slots.emplace_back(instruction.number, value);
        else if (op == Op::TYPE_IS)
            known_types_.insert(Py_TYPE(base));
        else if (op == Op::EQUALS && base != instruction.operand)
            out_.atoms.push_back(nb::borrow(base));
        else if (base && (op == Op::DICT_ITEM || op == Op::LACKS_KEY))
            group_of(base).items.emplace_back(instruction.operand, value);
    }

    Group &group_of(PyObject *dict) {
        auto [found, is_new] = groups_.try_emplace(dict, uint32_t(out_.groups.size()));
        if (is_new) {
            order_.push_back({{}, found->second});
            out_.groups.push_back({dict, {}});
        }
        return out_.groups[found->second];
    }

    bool lay_out() {
        for (auto [word, group] : order_) {
            size_t first = out_.words.size();
            if (group == no_group) {
                out_.words.push_back(word);
            } else if (out_.groups[group].stamp(out_.words)) {
                out_.groups[group].first = first;
                out_.groups[group].count = out_.words.size() - first;
            } else {
                return false;
            }
            out_.group_of.resize(out_.words.size(), group);
        }
        return true;
    }

    // What is fixed, and distinct now from the fixed objects in question, stays so.
    bool drop_fixed_others(Instruction &instruction) {
        uint32_t *first = code_.inputs.data() + instruction.inputs_at;
        uint32_t *others = first + instruction.number, *end = first + instruction.input_count;
        if (!std::all_of(first, others, [&](uint32_t reg) { return is_fixed_[reg]; }))
            return true;
        uint32_t *rest = std::partition(others, end, [&](uint32_t reg) { return is_fixed_[reg]; });
        instruction.input_count = uint32_t(rest - first);
        if (!objects_distinct(machine_, instruction))
            return false;
        instruction.input_count = uint32_t(std::move(rest, end, others) - first);
        return true;
    }

    // It starts by loading the fixed values that it needs, before any code can run.
    void make_residual() {
        std::vector<bool> is_needed(code_.register_count);
        for (uint32_t reg : code_.outputs)
            is_needed[reg] = true;
        for (size_t at = 0; at < is_left_.size(); ++at)
            for (size_t i = 0; is_left_[at] && i < code_.instructions[at].input_count; ++i)
                is_needed[code_.inputs_of(code_.instructions[at])[i]] = true;
        Code &residual = out_.residual;
        std::vector<uint32_t> renamed(code_.register_count);
        for (bool loads : {true, false}) {
            uint32_t last = 0;
            for (size_t at = 0; at < is_left_.size(); ++at) {
                Instruction instruction = code_.instructions[at];
                uint32_t reg = is_fetch(instruction.op) ? ++last : 0;
                if (loads ? is_left_[at] || !reg || !is_needed[reg] : !is_left_[at])
                    continue;
                if (loads && instruction.input_count)
                    instruction = loading(storage_[reg]);
                const uint32_t *inputs = code_.inputs_of(instruction);
                instruction.inputs_at = uint32_t(residual.inputs.size());
                for (size_t i = 0; i < instruction.input_count; ++i)
                    residual.inputs.push_back(renamed[inputs[i]]);
                instruction.input = renamed[instruction.input];
                residual.instructions.push_back(instruction);
                if (reg)
                    renamed[reg] = residual.register_count++;
            }
        }
        for (uint32_t reg : code_.outputs)
            residual.outputs.push_back(renamed[reg]);
        residual.arrays = std::move(code_.arrays);
        gather_blocks(residual);
    }

    static Instruction loading(PyObject *value) {
        Instruction instruction{};
        instruction.op = value ? Op::CONSTANT : Op::SLOT;
        instruction.operand = value;
        instruction.number = PY_SSIZE_T_MAX; // That slot is missing.
        return instruction;
    }

    Code code_;
    std::vector<PyObject *> storage_;
    RegisterFile file_;
    Machine machine_;
    std::vector<bool> is_fixed_; // For each register.
    std::vector<bool> is_left_;  // For each instruction: whether the residual program has it.
    Footprint &out_;
    std::vector<Word> pending_;
    std::vector<std::pair<Word, uint32_t>> order_; // A word, or a group.
    std::unordered_map<const void *, uintptr_t> seen_;
    std::unordered_map<PyObject *, uint32_t> groups_;
    std::unordered_set<PyTypeObject *> known_types_; // By a weak reference.
};

} // namespace

std::shared_ptr<Code> Footprints::match_current(PyObject *const *slots, Py_ssize_t slot_count) {
    if (!current_->holds(slots, slot_count))
        return nullptr;
    hits_++;
    return {current_, &current_->residual};
}

size_t Footprints::word_count() const {
    return current_ ? current_->words.size() : 0;
}

bool Footprints::retake(PyObject *listing, PyObject *outputs, PyObject *const *slots,
                        Py_ssize_t slot_count) {
    size_t length = PyTuple_GET_SIZE(listing);
    countdown_ = length < fewest_instructions ? INT64_MAX : patience_ *= 2;
    if (length < fewest_instructions)
        return true;
    auto taken = std::make_shared<Footprint>();
    taken->digests.resize(length);
    taken->changing = current_ ? current_->changing : std::vector<bool>(length);
    std::vector<uintptr_t> earlier;
    if (current_ && hits_ < long_life)
        earlier = current_->digests;
    if (Survey(decode(listing, outputs), slots, slot_count, *taken).take(earlier)) {
        current_.swap(taken);
        hits_ = 0;
    }
    return settle(Op::PRESENT) != Failure::Fatal;
}

} // namespace graphlift
