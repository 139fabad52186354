// From the name of an instruction, such as `fma.rn.ftz.f32`, to what it does.
#pragma once

#include <algorithm>

#include "kernel.hpp"
#include "memory.hpp"

struct Type {
    char kind = 0;  // b, u, s or f as in PTX; p for a predicate; h for bfloat16.
    int bits = 64;

    bool is_float() const { return kind == 'f' || kind == 'h'; }
};

std::optional<Type> type_named(std::string_view name);

struct Opcode {
    explicit Opcode(std::string_view text);

    std::string_view name;
    Type type, result_type;  // They differ only where an opcode names two.
    std::vector<std::string_view> modifiers;

    // Whether it has this modifier. Any that is left untaken makes the instruction unknown.
    bool take(std::string_view modifier) { return std::erase(modifiers, modifier); }

    // Take whichever of these modifiers it has, and give its place among them, or else -1.
    int take_any(std::initializer_list<std::string_view> choices) {
        const auto found = std::ranges::find_if(choices, [&](auto one) { return take(one); });
        return found == choices.end() ? -1 : found - choices.begin();
    }
};

Space take_space(Opcode& opcode);
u64 generic_address(Space space, u64 at);
// Where in the host's memory an access by a whole warp goes, once it is checked.
char* locate_generic(Warp& warp, u64 at, u64 size, Access access);

// Each gives null for an opcode that is not of its kind.
Action arithmetic_action(Opcode& opcode, Instruction& instruction);
Action transfer_action(Opcode& opcode, Instruction& instruction);
Action tensor_core_action(Opcode& opcode, Instruction& instruction);

// Give an instruction, whose operands are known, its meaning. An unknown one faults if it is run.
void decode(std::string_view opcode, Instruction& instruction);
