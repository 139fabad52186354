// The instructions that move values: between registers, between lanes, and to and from memory.
#include <cstring>

#include "memory.hpp"
#include "opcode.hpp"

namespace {

constexpr int SPACE_SHIFT = 60;

[[noreturn]] void beyond(const char* space, u64 address, u64 size) {
    throw Fault(std::string("out of bounds: byte ") + std::to_string(address) + " of " +
                std::to_string(size) + " in " + space + " memory");
}

// Where in the host's memory an access goes, once it is checked. `size` is a power of two.
template <Space space> inline char* locate(Warp& warp, int lane, u64 at, u64 size, Access access) {
    if (at & (size - 1)) throw Fault("a misaligned address");
    if constexpr (space == GLOBAL) {
        return reach(at, size, access);
    } else if constexpr (space == SHARED) {
        if (u32(at) + size > warp.shared_bytes) beyond("shared", u32(at), warp.shared_bytes);
        return warp.shared + u32(at);
    } else if constexpr (space == THREAD) {
        const Kernel& kernel = *warp.kernel;
        if (u32(at) + size > kernel.thread_bytes) beyond("local", u32(at), kernel.thread_bytes);
        if (u32(at) < kernel.parameter_bytes) return warp.parameters + u32(at);
        return warp.locals + lane * kernel.thread_bytes + u32(at);
    } else {
        if (at >> SPACE_SHIFT == SHARED) return locate<SHARED>(warp, lane, at, size, access);
        if (at >> SPACE_SHIFT == THREAD) return locate<THREAD>(warp, lane, at, size, access);
        return locate<GLOBAL>(warp, lane, at, size, access);
    }
}

template <Space space, class T, Access access>
void load_or_store(const Instruction& i, Warp& warp, Mask mask) {
    const u64 *const base = warp[i.address], offset = i.offset, size = i.n_operands * sizeof(T);
    T* places[LANES];
    for_lanes(mask, [&](int lane) {
        places[lane] = (T*)locate<space>(warp, lane, base[lane] + offset, size, access);
    });
    for (int k = 0; k < i.n_operands; ++k) {
        u64* const cells = warp[i.operands[k]];
        if constexpr (access == Access::read) {
            for_lanes(mask, [&](int lane) { cells[lane] = places[lane][k]; });
        } else {
            // Where lanes write to one place, the last must win, so this is not for vectorising.
            for (Mask left = mask; left; left &= left - 1)
                places[std::countr_zero(left)][k] = cells[std::countr_zero(left)];
        }
    }
}

template <Space space, Access access> Action of_type(Type type) {
    const bool extends = access == Access::read && type.kind == 's';
    if (type.bits == 8)
        return extends ? load_or_store<space, int8_t, access> : load_or_store<space, u8, access>;
    if (type.bits == 16)
        return extends ? load_or_store<space, int16_t, access> : load_or_store<space, u16, access>;
    if (type.bits == 32)
        return extends ? load_or_store<space, int32_t, access> : load_or_store<space, u32, access>;
    return load_or_store<space, u64, access>;
}

template <Access access> Action memory_action(Opcode& op) {
    op.take_any({"v2", "v4"}), op.take_any({"nc", "volatile"});
    switch (take_space(op)) {
        case GLOBAL: return of_type<GLOBAL, access>(op.type);
        case SHARED: return of_type<SHARED, access>(op.type);
        case THREAD: return of_type<THREAD, access>(op.type);
        default: return of_type<GENERIC, access>(op.type);
    }
}

template <class T> void atomic_add(const Instruction& i, Warp& warp, Mask mask) {
    for (; mask; mask &= mask - 1) {
        const int lane = std::countr_zero(mask);
        const u64 address = warp[i.address][lane] + i.offset;
        T& total = *(T*)locate<GENERIC>(warp, lane, address, sizeof(T), Access::write);
        T term;
        memcpy(&term, warp[i.operands[1]] + lane, sizeof(T));
        memcpy(warp[i.operands[0]] + lane, &total, sizeof(T));
        total += term;
    }
}

// This serves `mov` too, with an offset of 0.
void add_offset(const Instruction& i, Warp& warp, Mask mask) {
    u64 *const to = warp[i.operands[0]], *const from = warp[i.operands[1]], offset = i.offset;
    for_lanes(mask, [&](int lane) { to[lane] = from[lane] + offset; });
}

void pack(const Instruction& i, Warp& warp, Mask mask) {
    const int bits = (64 - i.spare) / (i.n_operands - 1);
    for_lanes(mask, [&](int lane) {
        u64 packed = 0;
        for (int k = i.n_operands - 1; k > 0; --k)
            packed = packed << bits | (warp[i.operands[k]][lane] & ((u64(1) << bits) - 1));
        warp[i.operands[0]][lane] = packed;
    });
}

void unpack(const Instruction& i, Warp& warp, Mask mask) {
    const int n_parts = i.n_operands - 1, bits = (64 - i.spare) / n_parts;
    for_lanes(mask, [&](int lane) {
        const u64 packed = warp[i.operands[n_parts]][lane];
        for (int k = 0; k < n_parts; ++k) warp[i.operands[k]][lane] = packed >> k * bits;
    });
}

// Each reading is far on from the last, so a kernel that waits for time to pass ends soon.
void read_clock(const Instruction& i, Warp& warp, Mask mask) {
    static u64 cycles = 0;
    cycles += 100'000'000;
    for_lanes(mask, [&](int lane) { warp[i.operands[0]][lane] = cycles; });
}

// The operands are the result, perhaps a predicate, the value, a lane, a clamp and the members.
void shuffle(const Instruction& i, Warp& warp, Mask mask) {
    enum { UP, DOWN, BUTTERFLY };
    const Operand* const in = &i.operands[i.n_operands - 4];
    Register offered;
    std::copy_n(warp[in[0]], LANES, offered.begin());
    for_lanes(mask, [&](int lane) {
        const int b = warp[in[1]][lane] & 31, c = warp[in[2]][lane], segment = c >> 8 & 31;
        const int limit = (lane & segment) | (c & 31 & ~segment);
        const int source = i.variant == UP ? lane - b : i.variant == DOWN ? lane + b
                         : i.variant == BUTTERFLY ? lane ^ b : (lane & segment) | (b & ~segment);
        const bool in_range = i.variant == UP ? source >= limit : source <= limit;
        const int from = in_range ? source : lane;
        warp[i.operands[0]][lane] = mask >> from & 1 ? offered[from] : ~u64(0);
        if (i.n_operands == 6) warp[i.operands[1]][lane] = in_range;
    });
}

}  // namespace

Space take_space(Opcode& op) {
    constexpr Space SPACES[] = {GENERIC, GLOBAL, GLOBAL, SHARED, THREAD, THREAD};
    return SPACES[1 + op.take_any({"global", "const", "shared", "local", "param"})];
}

u64 generic_address(Space space, u64 at) { return space == GENERIC ? at : at + (space << SPACE_SHIFT); }

char* locate_generic(Warp& warp, u64 at, u64 size, Access access) {
    return locate<GENERIC>(warp, 0, at, size, access);
}

Action transfer_action(Opcode& op, Instruction& i) {
    if (op.name == "ld") return memory_action<Access::read>(op);
    if (op.name == "st") return memory_action<Access::write>(op);
    if (op.name == "mov") {
        if (i.text.ends_with("%clock64")) return read_clock;
        return i.n_operands == 2 ? add_offset : i.text.ends_with('}') ? pack : unpack;
    }
    if (op.name == "cvta") {
        const u64 window = generic_address(take_space(op), 0);
        i.offset = op.take("to") ? -window : window;
        return add_offset;
    }
    if (op.name == "atom" && op.take("add")) {
        op.take("global");
        if (op.type.is_float()) return op.type.bits == 32 ? atomic_add<float> : atomic_add<double>;
        return op.type.bits == 32 ? atomic_add<u32> : atomic_add<u64>;
    }
    if (op.name == "shfl" && op.take("sync")) {
        i.variant = op.take_any({"up", "down", "bfly", "idx"});
        return i.flow = Flow::meet_warp, shuffle;
    }
    return nullptr;
}
