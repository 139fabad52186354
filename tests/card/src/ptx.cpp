// Reading the PTX that NVRTC writes. Calls are inlined, so a kernel is one list of instructions.
#include <cstring>
#include <memory>
#include <unordered_map>

#include "memory.hpp"
#include "opcode.hpp"

using Text = std::string_view;

namespace {

constexpr Text SPACE = " \t\r\n", PUNCTUATION = " \t\r\n,|{}()[]=";

Text trimmed(Text text) {
    text.remove_prefix(std::min(text.find_first_not_of(SPACE), text.size()));
    return text.substr(0, text.find_last_not_of(SPACE) + 1);
}

// Take from `text` what comes before the first of `ends`.
Text take_until(Text& text, Text ends) {
    const Text taken = text.substr(0, text.find_first_of(ends));
    text.remove_prefix(taken.size());
    return taken;
}

// Take from `text`, which begins with a bracket, all up to its partner, and give what is inside.
Text take_bracketed(Text& text) {
    const char open = text[0], close = open == '(' ? ')' : '}';
    size_t end = 1;
    for (int depth = 1; depth; ++end) depth += (text.at(end) == open) - (text.at(end) == close);
    const Text inside = text.substr(1, end - 2);
    text = trimmed(text.substr(end));
    return inside;
}

std::vector<Text> split(Text text, Text separators = PUNCTUATION) {
    std::vector<Text> parts;
    for (; !text.empty(); text.remove_prefix(!text.empty()))
        if (Text part = trimmed(take_until(text, separators)); !part.empty()) parts.push_back(part);
    return parts;
}

bool is_number(Text word) { return isdigit(word[0]) || word[0] == '-'; }

// An integer, or the bits of a float such as 0f3F800000.
u64 number(Text word) {
    const bool is_float = word.size() > 2 && word[0] == '0' && strchr("fFdD", word[1]);
    return strtoull(std::string(word.substr(2 * is_float)).c_str(), nullptr, is_float ? 16 : 0);
}

// Such as `.global .align 4 .b8 table[8] = {1, 2}`.
struct Variable {
    Text name;
    bool is_shared = false, is_extern = false;
    u32 item_bytes = 0, bytes = 0, alignment = 0;
    std::vector<Text> values;

    explicit Variable(Text text) {
        const auto words = split(take_until(text, "="));
        u32 length = 1;
        for (size_t k = 0; k < words.size(); ++k) {
            const Text word = words[k];
            is_shared |= word == ".shared", is_extern |= word == ".extern";
            // After the type, `.align` is about what a pointer points to.
            if (word == ".align") alignment = item_bytes ? ++k, alignment : number(words[++k]);
            else if (is_number(word)) length = number(word);
            else if (word[0] != '.') name = word;
            else if (const auto type = type_named(word.substr(1))) item_bytes = type->bits / 8;
        }
        bytes = length * item_bytes, alignment = std::max(alignment, item_bytes);
        values = split(text);
    }

    // Its offset in a space of which `used` bytes are taken.
    u32 place(u32& used) const {
        const u32 offset = (used + alignment - 1) / alignment * alignment;
        used = offset + bytes;
        return offset;
    }
};

struct Function {
    std::vector<Variable> parameters;  // A result comes first.
    Text directives, body;
};

}  // namespace

struct Module {
    std::string text;
    std::map<Text, Function> functions;
    std::map<Text, Variable> variables;
    std::map<Text, u64> addresses;
};

namespace {

std::string without_comments(Text ptx) {
    std::string kept;
    for (Text line : split(ptx, "\n")) {
        const bool is_header = line.starts_with(".version") || line.starts_with(".target") ||
                               line.starts_with(".address_size");
        if (!is_header) kept.append(line.substr(0, line.find("//"))).push_back('\n');
    }
    return kept;
}

// `text` begins after `.entry` or `.func`.
void take_function(Text& text, Module& module) {
    Function function;
    const auto take_parameters = [&] {
        if (!(text = trimmed(text)).starts_with('(')) return;
        for (Text one : split(take_bracketed(text), ",")) function.parameters.emplace_back(one);
    };
    take_parameters();
    const Text name = take_until(text, " \n(;");
    take_parameters();
    function.directives = take_until(text, "{;");
    if (text[0] == ';') return;
    function.body = take_bracketed(text);
    module.functions[name] = function;
}

class Reader {
public:
    Reader(Module& module, Kernel& kernel) : module(module), kernel(kernel) {}

    void read_entry(const Function& entry) {
        Scope scope;
        for (const Variable& parameter : entry.parameters) {
            kernel.parameters.push_back({parameter.place(kernel.thread_bytes), parameter.bytes});
            scope[parameter.name] = constant(kernel.parameters.back().offset);
        }
        kernel.parameter_bytes = kernel.thread_bytes;
        if (const auto words = split(entry.directives); !words.empty() && words[0] == ".maxntid")
            kernel.most_threads = number(words[1]);
        read_body(entry.body, scope);
        add("exit", {});
        kernel.thread_bytes += -kernel.thread_bytes % 16;
        kernel.static_shared_bytes += -kernel.static_shared_bytes % 16;
        kernel.most_dynamic_shared_bytes = (48 << 10) - kernel.static_shared_bytes;
    }

private:
    // A name stands for a register, or for the constant that is a variable's address.
    using Scope = std::unordered_map<Text, Operand>;
    // The names that a block in braces declares, and what each stood for outside it.
    using Hidden = std::vector<std::pair<Text, std::optional<Operand>>>;
    static constexpr Text END = "";  // The label that `ret` goes to.

    Module& module;
    Kernel& kernel;
    std::unordered_map<u64, u32> constants;
    Scope shared;

    void read_body(Text text, Scope& scope) {
        std::map<Text, u32> labels;
        std::vector<std::pair<u32, Text>> branches;
        std::vector<Hidden> blocks(1);
        while (!(text = trimmed(text)).empty()) {
            if (text[0] == '{') blocks.emplace_back();
            if (text[0] == '}') reveal(blocks.back(), scope), blocks.pop_back();
            if (strchr("{};", text[0])) {
                text.remove_prefix(1);
                continue;
            }
            const Text statement = trimmed(take_until(text, ";:"));
            if (text[0] == ':') labels[statement] = kernel.code.size(), text.remove_prefix(1);
            else if (statement[0] == '.') declare(statement, scope, blocks.back());
            else if (const auto label = read_instruction(statement, scope))
                branches.emplace_back(kernel.code.size() - 1, *label);
        }
        labels[END] = kernel.code.size();
        for (auto [place, label] : branches) kernel.code[place].target = labels.at(label);
    }

    void declare(Text statement, Scope& scope, Hidden& hidden) {
        const auto name = [&](Text word, Operand meaning) {
            if (auto outer = scope.extract(word)) hidden.emplace_back(word, outer.mapped());
            else hidden.emplace_back(word, std::nullopt);
            scope[word] = meaning;
        };
        if (statement.starts_with(".reg")) {
            // A family such as %r<9> is left out: each of its members is made when it is first met.
            for (Text word : split(statement))
                if (word[0] != '.' && !word.ends_with('>')) name(word, {kernel.n_registers++});
        } else if (!statement.starts_with(".pragma")) {
            const Variable variable(statement);
            u32& used = variable.is_shared ? kernel.static_shared_bytes : kernel.thread_bytes;
            name(variable.name, constant(variable.place(used)));
        }
    }

    static void reveal(const Hidden& hidden, Scope& scope) {
        for (auto [name, outer] : hidden) {
            if (outer) scope[name] = *outer;
            else scope.erase(name);
        }
    }

    // Gives the label that it branches to, if any.
    std::optional<Text> read_instruction(Text text, Scope& scope) {
        Instruction i{.text = text};
        if (text[0] == '@') {
            i.guard_is_negated = text[1] == '!';
            i.guard = operand(take_until(text, SPACE).substr(1 + i.guard_is_negated), scope);
        }
        const Text opcode = take_until(text = trimmed(text), " \t\n{");
        if (opcode.starts_with("bra")) return add("bra", i), trimmed(text);
        if (opcode.starts_with("ret")) return add("bra", i), END;
        if (opcode.starts_with("call")) return inline_call(text, i, scope), std::nullopt;
        for (Text word : split(text, " \t\n,|{}")) {
            if (word[0] != '[') {
                i.operands.at(i.n_operands++) = operand(word, scope);
                continue;
            }
            const auto terms = split(word, "[+]");
            i.address = operand(terms[0], scope);
            i.offset = terms.size() > 1 ? number(terms[1]) : 0;
        }
        return add(opcode, i), std::nullopt;
    }

    // `text` is "(result), name, (arguments)", where either bracket may be missing.
    void inline_call(Text text, const Instruction& call, Scope& scope) {
        auto arguments = split(text);
        const auto name = arguments.begin() + trimmed(text).starts_with('(');
        const auto callee = module.functions.find(*name);
        if (callee == module.functions.end() || call.guard)
            return add(*name == "__assertfail" ? "trap" : "call", call);
        arguments.erase(name);
        Scope inner;
        for (size_t k = 0; k < arguments.size(); ++k)
            inner[callee->second.parameters.at(k).name] = scope.at(arguments[k]);
        read_body(callee->second.body, inner);
    }

    void add(Text opcode, Instruction instruction) {
        decode(opcode, instruction);
        kernel.code.push_back(instruction);
    }

    Operand operand(Text word, Scope& scope) {
        static const Scope SPECIALS = {
            {"%tid", {TID}}, {"%ntid", {NTID}}, {"%ctaid", {CTAID}}, {"%nctaid", {NCTAID}},
            {"%laneid", {LANE_ID}}, {"%clock64", {SINK}}, {"_", {SINK}},
        };
        if (is_number(word)) return constant(number(word));
        if (word == "WARP_SZ") return constant(LANES);
        if (const auto found = scope.find(word); found != scope.end()) return found->second;
        const Text stem = word.substr(0, word.find('.'));
        if (const auto found = SPECIALS.find(stem); found != SPECIALS.end())
            return {found->second.index + (stem == word ? 0 : word.back() - 'x')};
        if (const auto found = module.variables.find(word); found != module.variables.end())
            return address_of(found->second);
        if (word[0] == '%' && isdigit(word.back())) return scope[word] = {kernel.n_registers++};
        throw Fault("an operand that the card lacks, " + std::string(word));
    }

    Operand address_of(const Variable& variable) {
        if (variable.is_shared && variable.is_extern) return {DYNAMIC_SHARED};
        if (variable.is_shared) {
            if (!shared.contains(variable.name))
                shared[variable.name] = constant(variable.place(kernel.static_shared_bytes));
            return shared[variable.name];
        }
        u64& address = module.addresses[variable.name];
        if (!address) {
            address = u64(allocate(variable.bytes));
            if (!address) throw Fault("no memory for " + std::string(variable.name));
            for (u32 k = 0; k < variable.bytes / variable.item_bytes; ++k) {
                const u64 value = k < variable.values.size() ? number(variable.values[k]) : 0;
                memcpy((char*)address + k * variable.item_bytes, &value, variable.item_bytes);
            }
        }
        return constant(address);
    }

    Operand constant(u64 value) {
        const auto [found, is_new] = constants.try_emplace(value, kernel.constants.size());
        if (is_new) kernel.constants.emplace_back().fill(value);
        return {found->second, true};
    }
};

}  // namespace

Module* read_module(const char* ptx) {
    auto module = new Module{without_comments(ptx)};
    for (Text text = module->text; !(text = trimmed(text)).empty();) {
        const Text line = text.substr(0, text.find_first_of("\n;"));
        const size_t keyword = std::min(line.find(".entry"), line.find(".func"));
        if (text[0] == ';') {
            text.remove_prefix(1);
        } else if (keyword != Text::npos) {
            text.remove_prefix(text.find_first_of(" (", keyword));
            take_function(text, *module);
        } else {
            const Variable variable(take_until(text, ";"));
            module->variables.emplace(variable.name, variable);
        }
    }
    return module;
}

Kernel* read_kernel(Module& module, const std::string& name) {
    const auto entry = module.functions.find(name);
    if (entry == module.functions.end()) return nullptr;
    auto kernel = std::make_unique<Kernel>(name);
    Reader(module, *kernel).read_entry(entry->second);
    return kernel.release();
}
