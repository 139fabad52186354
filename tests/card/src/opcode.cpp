#include "opcode.hpp"

#include <cfenv>
#include <cfloat>

namespace {

void nothing(const Instruction&, Warp&, Mask) {}
void trap(const Instruction&, Warp&, Mask) { throw Fault("a trap, or a failed assertion"); }
void unknown(const Instruction&, Warp&, Mask) { throw Fault("an instruction that the card lacks"); }

Action control_action(Opcode& op, Instruction& i) {
    op.take("uni");
    if (op.name == "trap") return trap;
    if (op.name == "bra") return i.flow = Flow::branch, nothing;
    if (op.name == "exit") return i.flow = Flow::exit, nothing;
    if ((op.name == "bar" || op.name == "barrier") && op.take("sync") && i.n_operands == 1)
        return i.flow = op.take("warp") ? Flow::meet_warp : Flow::barrier, nothing;
    return nullptr;
}

// Transfers are counted by their space, WMMA by what it does, and the rest by their type.
std::string kind_of(Opcode op) {
    std::string kind(op.name);
    if (kind == "wmma") return kind + "." + std::string(op.modifiers.at(0));
    for (const char* space : {"global", "shared", "local", "param", "const"})
        if (op.take(space)) return kind + "." + space;
    return op.type.kind == 'f' ? kind + ".f" + std::to_string(op.type.bits) : kind;
}

}  // namespace

std::optional<Type> type_named(std::string_view name) {
    if (name == "pred") return Type{'p', 1};
    if (name == "bf16") return Type{'h', 16};
    for (int bits : {8, 16, 32, 64})
        if (name.find_first_of("busf") == 0 && name.substr(1) == std::to_string(bits))
            return Type{name[0], bits};
    return {};
}

Opcode::Opcode(std::string_view text) : name(text.substr(0, text.find('.'))) {
    for (size_t start = name.size(); start < text.size();) {
        const auto part = text.substr(start + 1, text.find('.', start + 1) - start - 1);
        start += part.size() + 1;
        if (const auto named = type_named(part)) {
            result_type = type.kind ? type : *named;
            type = *named;
        } else {
            modifiers.push_back(part);
        }
    }
}

void decode(std::string_view text, Instruction& i) {
    Opcode op(text);
    i.executed = &counter("instruction:" + kind_of(op));
    i.spare = 64 - op.type.bits;
    i.result_spare = 64 - op.result_type.bits;
    i.tiny = op.take("ftz") ? FLT_MIN : 0;
    constexpr int ROUNDINGS[] = {FE_TONEAREST, FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    i.rounding = ROUNDINGS[1 + op.take_any({"rn", "rz", "rm", "rp"})];
    for (auto kind : {control_action, transfer_action, tensor_core_action, arithmetic_action})
        if ((i.action = kind(op, i))) break;
    if (!i.action || !op.modifiers.empty()) i.action = unknown, i.flow = Flow::next;
}
