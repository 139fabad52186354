// What every part of the software card shares: its settings, its counts, and how it fails.
#pragma once

#include <cstdint>
#include <mutex>
#include <stdexcept>
#include <string>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s64 = int64_t;

// What a real card would stop for, or might silently get wrong.
struct Fault : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// How the threads of a block take turns. The numbers are those of `ORDERS` in Python.
enum class Order : int { by_warps, forwards, backwards };

// Python sets these two.
extern "C" Order card_order;
extern "C" u64 card_memory_bytes;

constexpr int N_CARDS = 2;
inline thread_local int current_card = 0;

// Every call from outside holds this.
inline std::recursive_mutex card_mutex;
using Lock = std::lock_guard<std::recursive_mutex>;

// The first fault, or nothing. As on a real card, no more work runs after one.
inline std::string first_fault;

int compute_capability();
int most_shared_bytes();

// The running total of this name. The reference stays valid.
u64& counter(const std::string& name);
