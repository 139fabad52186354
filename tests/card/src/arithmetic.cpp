// The instructions that take each lane's registers to a result, as the PTX manual defines them.
//
// Integers of every width are widened to `s64` or `u64` as they are read. Approximate functions,
// such as `ex2.approx`, are as exact as the host's.
#include <cmath>
#include <limits>
#include <utility>

#include "opcode.hpp"

namespace {

using Bits = unsigned long long;  // A cell as it stands, where only its low bits will matter.
using Half = _Float16;
enum class Bfloat16 : u16 {};

float flushed(float x, const Instruction& i) {
    return std::fabs(x) < i.tiny ? std::copysign(0.0f, x) : x;
}

template <class T> T widened(u64 cell, int spare) { return T(cell << spare) >> spare; }

template <class T> auto from_cell(u64 cell, const Instruction& i) {
    if constexpr (std::is_same_v<T, float>) return flushed(std::bit_cast<float>(u32(cell)), i);
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(cell);
    else if constexpr (std::is_same_v<T, Half>) return float(std::bit_cast<Half>(u16(cell)));
    else if constexpr (std::is_same_v<T, Bfloat16>) return std::bit_cast<float>(u32(cell) << 16);
    else if constexpr (std::is_same_v<T, s64> || std::is_same_v<T, u64>)
        return widened<T>(cell, i.spare);
    else return T(cell);
}

template <class T> u64 to_cell(T x, const Instruction& i) {
    if constexpr (std::is_same_v<T, float>) return std::bit_cast<u32>(flushed(x, i));
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<u64>(x);
    else if constexpr (std::is_same_v<T, Half>) return std::bit_cast<u16>(x);
    else return x;
}

// The action that gives each lane `function(instruction, operands...)`.
template <class... In, class Function> Action lanewise(Function) {
    return [](const Instruction& i, Warp& warp, Mask mask) {
        [&]<size_t... k>(std::index_sequence<k...>) {
            u64* const result = warp[i.operands[0]];
            const u64* const in[] = {warp[i.operands[k + 1]]...};
            for_lanes(mask, [&](int lane) {
                result[lane] = to_cell(Function{}(i, from_cell<In>(in[k][lane], i)...), i);
            });
        }(std::index_sequence_for<In...>{});
    };
}

// Actions from an expression in the operands `a`, `b` and `c`, and the instruction `i`.
#define OF1(A, ...) lanewise<A>([](auto& i, auto a) { return __VA_ARGS__; })
#define OF2(A, B, ...) lanewise<A, B>([](auto& i, auto a, auto b) { return __VA_ARGS__; })
#define OF3(A, B, C, ...) \
    lanewise<A, B, C>([](auto& i, auto a, auto b, auto c) { return __VA_ARGS__; })

// A comparison is the set of outcomes that it accepts.
template <class T> Action comparison(Opcode& op, Instruction& i) {
    enum { LT = 1, EQ = 2, GT = 4, NAN_ = 8 };
    static const std::map<std::string_view, int> ACCEPTED = {
        {"lt", LT}, {"le", LT | EQ}, {"eq", EQ}, {"ne", LT | GT}, {"ge", GT | EQ}, {"gt", GT},
        {"lo", LT}, {"ls", LT | EQ}, {"hs", GT | EQ}, {"hi", GT},
        {"ltu", LT | NAN_}, {"leu", LT | EQ | NAN_}, {"equ", EQ | NAN_}, {"neu", LT | GT | NAN_},
        {"geu", GT | EQ | NAN_}, {"gtu", GT | NAN_}, {"num", LT | EQ | GT}, {"nan", NAN_},
    };
    for (auto [name, accepted] : ACCEPTED)
        if (op.take(name)) i.variant = accepted;
    if (!i.variant || i.n_operands != 3) return nullptr;
    return OF2(T, T, u64(((a < b ? LT : a == b ? EQ : a > b ? GT : NAN_) & i.variant) != 0));
}

template <class T> Action float_action(Opcode& op, Instruction& i) {
    const auto name = op.name;
    op.take_any({"approx", "full"});
    if (name == "setp") return comparison<T>(op, i);
    if (name == "add") return OF2(T, T, a + b);
    if (name == "sub") return OF2(T, T, a - b);
    if (name == "mul") return OF2(T, T, a * b);
    if (name == "div") return OF2(T, T, a / b);
    if (name == "fma" || name == "mad") return OF3(T, T, T, std::fma(a, b, c));
    if (name == "min") return OF2(T, T, std::fmin(a, b));
    if (name == "max") return OF2(T, T, std::fmax(a, b));
    if (name == "copysign") return OF2(T, T, std::copysign(b, a));
    if (name == "neg") return OF1(T, -a);
    if (name == "abs") return OF1(T, std::fabs(a));
    if (name == "rcp") return OF1(T, 1 / a);
    if (name == "sqrt") return OF1(T, std::sqrt(a));
    if (name == "rsqrt") return OF1(T, 1 / std::sqrt(a));
    if (name == "ex2") return OF1(T, std::exp2(a));
    if (name == "lg2") return OF1(T, std::log2(a));
    if (name == "sin") return OF1(T, std::sin(a));
    if (name == "cos") return OF1(T, std::cos(a));
    if (name == "tanh") return OF1(T, std::tanh(a));
    if (name == "testp" && op.take("finite")) return OF1(T, std::isfinite(a));
    if (name == "testp" && op.take("infinite")) return OF1(T, bool(std::isinf(a)));
    if (name == "testp" && op.take("notanumber")) return OF1(T, std::isnan(a));
    return nullptr;
}

int width(const Instruction& i) { return 64 - i.spare; }

template <class T> u64 high_half(T a, T b, const Instruction& i) {
    using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
    return Wide(a) * b >> width(i);
}

// The `length` bits of `a` from `start` on, widened as T is.
template <class T> T bit_field(T a, u8 start, u8 length) {
    const T moved = start < 64 ? a >> start : a < 0 ? T(-1) : 0;
    return length ? widened<T>(moved, 64 - std::min<int>(length, 64)) : 0;
}

void insert_bit_field(const Instruction& i, Warp& warp, Mask mask) {
    for_lanes(mask, [&](int lane) {
        const auto operand = [&](int k) { return warp[i.operands[k]][lane]; };
        const u8 start = operand(3), length = operand(4);
        const u64 field = start < 64 ? bit_field(~u64(0), 0, length) << start : 0;
        warp[i.operands[0]][lane] = (operand(2) & ~field) | (operand(1) << start % 64 & field);
    });
}

u32 permuted_bytes(u32 a, u32 b, u32 choices) {
    u32 result = 0;
    for (int place = 0; place < 4; ++place, choices >>= 4) {
        const u8 byte = (u64(b) << 32 | a) >> 8 * (choices & 7);
        result |= u8(choices & 8 ? int8_t(byte) >> 7 : byte) << 8 * place;
    }
    return result;
}

// The links of long arithmetic, which pass a carry along.
enum Link { CARRY_IN = 1, CARRY_OUT = 2, SUBTRACT = 4, LOW_PRODUCT = 8, HIGH_PRODUCT = 16 };

void with_carry(const Instruction& i, Warp& warp, Mask mask) {
    for_lanes(mask, [&](int lane) {
        auto operand = [&](int k) { return widened<u64>(warp[i.operands[k]][lane], i.spare); };
        u64 &carry = warp[{CARRY}][lane], a = operand(1);
        if (i.variant & LOW_PRODUCT) a = widened<u64>(a * operand(2), i.spare);
        if (i.variant & HIGH_PRODUCT) a = high_half(a, operand(2), i);
        const auto b = __int128(operand(i.n_operands - 1)) + (i.variant & CARRY_IN ? carry : 0);
        const auto total = i.variant & SUBTRACT ? a - b : a + b;
        warp[i.operands[0]][lane] = total;
        if (i.variant & CARRY_OUT) carry = total >> width(i) & 1;
    });
}

Action carry_action(Opcode& op, Instruction& i) {
    const bool carry_in = op.name == "addc" || op.name == "subc" || op.name == "madc";
    i.variant = carry_in * CARRY_IN | op.take("cc") * CARRY_OUT;
    if (!i.variant) return nullptr;
    i.variant |= op.name.starts_with("sub") * SUBTRACT | op.take("lo") * LOW_PRODUCT;
    if (op.type.kind == 'u') i.variant |= op.take("hi") * HIGH_PRODUCT;
    return with_carry;
}

template <class T> Action integer_action(Opcode& op, Instruction& i) {
    const auto name = op.name;
    if (const Action action = carry_action(op, i)) return action;
    if (name == "setp") return comparison<T>(op, i);
    if (name == "add") return OF2(Bits, Bits, a + b);
    if (name == "sub") return OF2(Bits, Bits, a - b);
    if (name == "neg") return OF1(Bits, -a);
    if (name == "mul" && op.take("hi")) return OF2(T, T, high_half(a, b, i));
    if (name == "mad" && op.take("hi")) return OF3(T, T, Bits, high_half(a, b, i) + c);
    op.take_any({"lo", "wide"});
    if (name == "mul") return OF2(T, T, a * b);
    if (name == "mad") return OF3(T, T, Bits, a * b + c);
    // The host would trap on these two cases, which PTX leaves unspecified.
    if (name == "div") return OF2(T, T, b == 0 ? T(-1) : b < 0 && b == T(-1) ? -a : a / b);
    if (name == "rem") return OF2(T, T, b == 0 ? T(-1) : b < 0 && b == T(-1) ? 0 : a % b);
    if (name == "min") return OF2(T, T, a < b ? a : b);
    if (name == "max") return OF2(T, T, a > b ? a : b);
    if (name == "abs") return OF1(T, a < 0 ? -a : a);
    if (name == "and") return OF2(Bits, Bits, a & b);
    if (name == "or") return OF2(Bits, Bits, a | b);
    if (name == "xor") return OF2(Bits, Bits, a ^ b);
    if (name == "not") return OF1(Bits, ~a);
    if (name == "shl") return OF2(Bits, u32, b < 64 ? a << b : 0);
    if (name == "shr") return OF2(T, u32, b < 64 ? a >> b : a < 0 ? T(-1) : 0);
    if (name == "popc") return OF1(u64, std::popcount(a));
    if (name == "clz") return OF1(u64, std::countl_zero(a) - i.spare);
    if (name == "bfe") return OF3(T, u8, u8, bit_field(a, b, c));
    if (name == "bfi") return insert_bit_field;
    if (name == "prmt") return OF3(u32, u32, u32, permuted_bytes(a, b, c));
    if (name == "shf" && op.take("wrap")) {
        if (op.take("l")) return OF3(u64, u64, u32, (b << 32 | a) << c % 32 >> 32);
        if (op.take("r")) return OF3(u64, u64, u32, (b << 32 | a) >> c % 32);
    }
    return nullptr;
}

// Rounded to a whole number, if the instruction says how.
template <class T> T whole(T x, const Instruction& i) {
    if constexpr (std::is_integral_v<T>) return x;
    else if (i.variant == 0) return std::nearbyint(x);
    else return i.variant == 1 ? std::trunc(x) : i.variant == 2 ? std::floor(x)
              : i.variant == 3 ? std::ceil(x) : x;
}

// Integers wrap. Floats saturate, and NaN gives 0.
template <class To, class From> To to_integer(From x, const Instruction& i) {
    if constexpr (std::is_integral_v<From>) {
        return widened<To>(x, i.result_spare);
    } else {
        const To least = std::numeric_limits<To>::min() >> i.result_spare;
        const To most = std::numeric_limits<To>::max() >> i.result_spare;
        return x != x ? 0 : x <= From(least) ? least : x >= From(most) ? most : To(x);
    }
}

u16 to_bfloat16(float x) {
    const u32 bits = std::bit_cast<u32>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The nearest TF32, with ties away from zero.
u32 to_tf32(float x) { return x != x ? 0x7fffe000 : (std::bit_cast<u32>(x) + 0x1000) & ~0x1fff; }

template <class From> Action conversion(Opcode& op, Instruction& i) {
    const auto [kind, bits] = op.result_type;
    i.variant = op.take_any({"rni", "rzi", "rmi", "rpi"});
    if (kind == 's') return OF1(From, to_integer<s64>(whole(a, i), i));
    if (kind == 'u') return OF1(From, to_integer<u64>(whole(a, i), i));
    if (kind == 'h') return OF1(From, to_bfloat16(whole(a, i)));
    if (bits == 16) return OF1(From, Half(whole(a, i)));
    if (bits == 64) return OF1(From, double(whole(a, i)));
    if (op.take("sat")) return OF1(From, a > 0 ? a < 1 ? float(a) : 1.0f : 0.0f);
    return OF1(From, float(whole(a, i)));
}

}  // namespace

Action arithmetic_action(Opcode& op, Instruction& i) {
    const auto [kind, bits] = op.type;
    if (op.name == "selp") return OF3(Bits, Bits, Bits, c & 1 ? a : b);
    if (op.name == "cvt") {
        if (op.take("tf32")) return op.take("rna") ? OF1(float, to_tf32(a)) : nullptr;
        if (kind == 'h') return conversion<Bfloat16>(op, i);
        if (kind != 'f') return kind == 's' ? conversion<s64>(op, i) : conversion<u64>(op, i);
        if (bits == 16) return conversion<Half>(op, i);
        return bits == 32 ? conversion<float>(op, i) : conversion<double>(op, i);
    }
    if (!op.type.is_float())
        return kind == 's' ? integer_action<s64>(op, i) : integer_action<u64>(op, i);
    if (bits == 16) return op.name == "setp" && kind == 'f' ? comparison<Half>(op, i) : nullptr;
    return bits == 32 ? float_action<float>(op, i) : float_action<double>(op, i);
}
