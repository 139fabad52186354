// Running a launch: block after block, and within a block, warp after warp up to each barrier.
//
// By default the lanes of a warp go in step, which is quickest. In the other orders each thread
// runs alone, as far ahead of the rest as the barriers allow. A missing barrier then makes the
// result forwards differ from the result backwards.
#include <cfenv>
#include <climits>
#include <cstring>

#include "kernel.hpp"

namespace {

constexpr u8 POISON = 0xff;  // NaN as a float, and out of range as an index.

Mask lanes_at(const Warp& warp, Mask among, u32 place) {
    Mask found = 0;
    for (int lane = 0; lane < LANES; ++lane) found |= Mask(warp.next[lane] == place) << lane;
    return found & among;
}

u32 earliest(const Warp& warp, Mask among) {
    u32 place = UINT_MAX;
    for_lanes(among, [&](int lane) { place = std::min(place, warp.next[lane]); });
    return place;
}

void send(Warp& warp, Mask lanes, u32 place) {
    for_lanes(lanes, [&](int lane) { warp.next[lane] = place; });
}

Mask guarded(const Instruction& i, Warp& warp, Mask lanes) {
    if (!i.guard) return lanes;
    const u64* const predicate = warp[*i.guard];
    Mask set = 0;
    for_lanes(lanes, [&](int lane) { set |= Mask(predicate[lane] & 1) << lane; });
    return lanes & (i.guard_is_negated ? ~set : set);
}

void act(const Instruction& i, Warp& warp, Mask lanes) {
    try {
        if (i.rounding != FE_TONEAREST) fesetround(i.rounding);
        i.action(i, warp, lanes);
        if (i.rounding != FE_TONEAREST) fesetround(FE_TONEAREST);
    } catch (const Fault& fault) {
        throw Fault(fault.what() + (", by `" + std::string(i.text) + "`"));
    }
}

// Run lanes that are at one place until they part, must wait, or reach `stop`.
void run_together(Warp& warp, Mask lanes, u32 stop) {
    const Instruction* const code = warp.kernel->code.data();
    u32 place = warp.next[std::countr_zero(lanes)];
    while (place < stop) {
        const Instruction& i = code[place++];
        const Mask active = guarded(i, warp, lanes);
        if (!active) continue;
        *i.executed += std::popcount(active);
        if (i.flow == Flow::next) {
            act(i, warp, active);
        } else if (i.flow != Flow::branch) {
            warp.ready &= ~active;
            (i.flow == Flow::exit ? warp.exited
             : i.flow == Flow::barrier ? warp.at_barrier : warp.meeting) |= active;
            break;
        } else if (active == lanes) {
            place = i.target;
        } else {
            send(warp, active, i.target);
            lanes &= ~active;
            break;
        }
    }
    send(warp, lanes, place);
}

// Carry out the earliest shuffle, or the like, that lanes wait at. Its last operand names them,
// unless it needs them all.
void meet(Warp& warp) {
    const u32 after = earliest(warp, warp.meeting);
    const Mask lanes = lanes_at(warp, warp.meeting, after);
    const Instruction& i = warp.kernel->code[after - 1];
    const Mask named = warp[i.operands[i.n_operands - 1]][std::countr_zero(lanes)];
    const Mask members = i.flow == Flow::whole_warp ? ~Mask(0) : named;
    if (members & ~lanes) throw Fault("only part of a warp reached `" + std::string(i.text) + "`");
    act(i, warp, lanes);
    warp.meeting &= ~lanes;
    warp.ready |= lanes;
}

// Take every lane to a barrier, or to the end.
void run_warp(Warp& warp) {
    while (warp.ready || warp.meeting) {
        if (!warp.ready) {
            meet(warp);
        } else if (card_order == Order::by_warps) {
            // Lanes that have parted join again, because those furthest behind go first.
            const Mask lanes = lanes_at(warp, warp.ready, earliest(warp, warp.ready));
            run_together(warp, lanes, earliest(warp, warp.ready & ~lanes));
        } else {
            const bool forwards = card_order == Order::forwards;
            run_together(warp, forwards ? warp.ready & -warp.ready : std::bit_floor(warp.ready),
                         UINT_MAX);
        }
    }
}

u64 in_order(u64 turn, u64 count) {
    return card_order == Order::backwards ? count - 1 - turn : turn;
}

void run_block(std::vector<Warp>& warps) {
    for (;;) {
        Mask waiting = 0, exited = 0;
        for (u64 turn = 0; turn < warps.size(); ++turn) {
            Warp& warp = warps[in_order(turn, warps.size())];
            run_warp(warp);
            waiting |= warp.at_barrier, exited |= warp.exited;
            std::swap(warp.ready, warp.at_barrier);
        }
        if (!waiting) return;
        if (exited) throw Fault("only part of a block reached a barrier");
    }
}

std::array<u64, 3> coordinates(u64 number, const std::array<u32, 3>& sizes) {
    return {number % sizes[0], number / sizes[0] % sizes[1], number / sizes[0] / sizes[1]};
}

// Fill the special registers that are the same in every block.
void introduce(Warp& warp, u32 first_thread, const Launch& launch) {
    Register* const registers = warp.banks[0];
    for (int lane = 0; lane < LANES; ++lane) {
        const auto thread = coordinates(first_thread + lane, launch.block);
        for (int axis = 0; axis < 3; ++axis) {
            registers[TID + axis][lane] = thread[axis];
            registers[NTID + axis][lane] = launch.block[axis];
            registers[NCTAID + axis][lane] = launch.grid[axis];
        }
        registers[LANE_ID][lane] = lane;
        registers[DYNAMIC_SHARED][lane] = launch.kernel->static_shared_bytes;
    }
}

template <class T> T* at_least(std::vector<T>& kept, u64 size) {
    if (kept.size() < size) kept.resize(size);
    return kept.data();
}

}  // namespace

void run_grid(Launch& launch) {
    static std::vector<Register> all_registers;
    static std::vector<char> all_locals;
    Kernel& kernel = *launch.kernel;
    const u32 n_threads = launch.block[0] * launch.block[1] * launch.block[2];
    const u64 n_blocks = u64(launch.grid[0]) * launch.grid[1] * launch.grid[2];
    std::vector<char> shared(kernel.static_shared_bytes + launch.dynamic_shared_bytes);
    std::vector<Warp> warps((n_threads + LANES - 1) / LANES);
    Register* const registers = at_least(all_registers, warps.size() * kernel.n_registers);
    char* const locals = at_least(all_locals, warps.size() * LANES * kernel.thread_bytes);
    for (u32 w = 0; w < warps.size(); ++w) {
        warps[w] = {{registers + w * kernel.n_registers, kernel.constants.data()}, &kernel,
                    launch.parameters.data(), locals + w * LANES * kernel.thread_bytes,
                    shared.data(), shared.size()};
        introduce(warps[w], w * LANES, launch);
    }
    for (u64 turn = 0; turn < n_blocks; ++turn) {
        const u64 number = in_order(turn, n_blocks);
        const auto block = coordinates(number, launch.grid);
        memset(shared.data(), POISON, shared.size());
        for (u32 w = 0; w < warps.size(); ++w) {
            for (int axis = 0; axis < 3; ++axis) warps[w].banks[0][CTAID + axis].fill(block[axis]);
            warps[w].ready = ~Mask(0) >> (LANES - std::min<u32>(n_threads - w * LANES, LANES));
            warps[w].exited = 0;
            warps[w].next.fill(0);
        }
        try {
            run_block(warps);
        } catch (const Fault& fault) {
            const std::string where = " in block " + std::to_string(number) + " of " + kernel.name;
            throw Fault(fault.what() + where);
        }
    }
}
