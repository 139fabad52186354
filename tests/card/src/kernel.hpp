// A kernel as the card holds it: PTX instructions, each of which acts on the lanes of a warp.
//
// The PTX is interpreted. That needs no compiler at run time, and one dispatch serves 32 threads.
#pragma once

#include <array>
#include <bit>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "card.hpp"

constexpr int LANES = 32;
using Mask = u32;  // A bit for each lane.

// One register of every lane. A value has the low bits of its cell, and the rest may be anything.
struct alignas(64) Register : std::array<u64, LANES> {};

// The registers that every kernel begins with. Each of the first four is x, y and z.
enum Special : u32 {
    TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, LANE_ID = 12, DYNAMIC_SHARED, CARRY, SINK, N_SPECIALS
};

struct Operand {
    u32 index = SINK;
    bool is_constant = false;
};

enum class Flow { next, branch, exit, barrier, meet_warp, whole_warp };

// A generic address has its space in its top bits. Global addresses are the host's own.
enum Space : u64 { GLOBAL, SHARED, THREAD, GENERIC };

struct Instruction;
struct Warp;
using Action = void (*)(const Instruction&, Warp&, Mask);

struct Instruction {
    Action action = nullptr;
    Flow flow = Flow::next;
    std::array<Operand, 24> operands;  // Results come first, and vectors are spelt out.
    int n_operands = 0;
    Operand address;
    Space space = GENERIC;
    s64 offset = 0;
    std::optional<Operand> guard;
    bool guard_is_negated = false;
    u32 target = 0;

    int spare = 0, result_spare = 0;  // The bits of a cell that the type does not use.
    float tiny = 0;                   // A float32 below this is flushed to zero.
    int rounding = 0;                 // As `fesetround` takes it.
    int variant = 0;                  // What else the action needs to know.

    u64* executed = nullptr;
    std::string_view text;
};

struct Parameter {
    u32 offset, size;
};

struct Kernel {
    std::string name;
    std::vector<Instruction> code;
    std::vector<Register> constants;
    std::vector<Parameter> parameters;
    u32 n_registers = N_SPECIALS;
    // A thread's own address space has the kernel's parameters, and then its local memory.
    u32 parameter_bytes = 0, thread_bytes = 0;
    u32 static_shared_bytes = 0, most_dynamic_shared_bytes = 0, most_threads = 1024;
};

struct Warp {
    std::array<Register*, 2> banks;  // Its own registers, and the kernel's constants.
    const Kernel* kernel;
    char *parameters, *locals, *shared;
    u64 shared_bytes;

    Mask ready, at_barrier, meeting, exited;
    std::array<u32, LANES> next;  // Where each lane goes on from.

    u64* operator[](Operand operand) { return banks[operand.is_constant][operand.index].data(); }
};

template <class Function> inline void for_lanes(Mask mask, Function function) {
    if (mask == ~Mask(0)) {
#pragma GCC ivdep
        for (int lane = 0; lane < LANES; ++lane) function(lane);
    } else {
        for (; mask; mask &= mask - 1) function(std::countr_zero(mask));
    }
}

// A PTX module, whose kernels are read when they are asked for.
struct Module;
Module* read_module(const char* ptx);
Kernel* read_kernel(Module& module, const std::string& name);

struct Launch {
    Kernel* kernel;
    std::array<u32, 3> grid, block;
    u32 dynamic_shared_bytes;
    std::vector<char> parameters;
};

void run_grid(Launch& launch);
