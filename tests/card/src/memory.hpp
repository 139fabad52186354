// The card's memory. Every access is checked against the allocations, and against other streams.
#pragma once

#include "streams.hpp"

enum class Access { read, write };

constexpr u64 GRANULE_BYTES = 256;  // Allocations are aligned to this, as `cudaMalloc`'s are.
constexpr u64 ADDRESS_SPACE = u64(1) << 40;

// What is known of one stretch of memory.
struct Granule {
    u32 last_write, last_read;  // Serial numbers of work.
    u16 valid_bytes;
    u8 card;
};

extern const u64 first_address;
extern Granule* const granules;

// Memory on the current card, full of NaN, or null if there is no room.
char* allocate(u64 size);
bool release(void* address);
u64 free_bytes();

// The card that has this address, if any does.
std::optional<int> card_of(const void* address);

[[noreturn]] void out_of_bounds(u64 address, u64 size, Access access);
void note_access(Granule& granule, Access access);

// Check an access by the running work that lies within one granule.
inline char* reach(u64 address, u64 size, Access access) {
    const u64 offset = address - first_address;
    if (offset >= ADDRESS_SPACE) out_of_bounds(address, size, access);
    Granule& granule = granules[offset / GRANULE_BYTES];
    if (offset % GRANULE_BYTES + size > granule.valid_bytes) out_of_bounds(address, size, access);
    const u32 last = access == Access::write ? granule.last_write : granule.last_read;
    if (last != running.serial) note_access(granule, access);
    return (char*)address;
}

// Check an access of any length by the running work.
void reach_all(const void* address, u64 size, Access access);

// While this is set, the running work may reach the memory of any card, as a copy may.
inline bool between_cards = false;
