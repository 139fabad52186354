#include "memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace {

// No address is used twice, and this much lies empty after every allocation.
constexpr u64 GAP = 1 << 16;
constexpr u64 MOST_POISONED = 1 << 24;  // Larger allocations take no pages until they are used.

std::map<u64, u64> sizes;
u64 used_addresses = 0, used_bytes[N_CARDS];

void* reserve(u64 size) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) perror("The software card has no address space"), abort();
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

Granule* granule_at(u64 address) { return granules + (address - first_address) / GRANULE_BYTES; }

std::string verb(Access access) { return access == Access::read ? "read" : "write"; }

}  // namespace

const u64 first_address = u64(reserve(ADDRESS_SPACE));
Granule* const granules = (Granule*)reserve(ADDRESS_SPACE / GRANULE_BYTES * sizeof(Granule));

char* allocate(u64 size) {
    if (size > free_bytes() || used_addresses + size + 2 * GAP > ADDRESS_SPACE) return nullptr;
    const u64 address = first_address + used_addresses;
    used_addresses += (size / GAP + 2) * GAP;
    used_bytes[current_card] += sizes[address] = size;
    for (u64 done = 0; done < size; done += GRANULE_BYTES) {
        const u16 valid = std::min(size - done, GRANULE_BYTES);
        *granule_at(address + done) = {0, 0, valid, u8(current_card)};
    }
    return (char*)memset((void*)address, 0xff, std::min(size, MOST_POISONED));
}

bool release(void* address) {
    const auto found = sizes.find(u64(address));
    if (found == sizes.end()) return false;
    const auto [start, size] = *found;
    used_bytes[granule_at(start)->card] -= size;
    std::fill(granule_at(start), granule_at(start + size) + 1, Granule{});
    madvise(address, size, MADV_DONTNEED);
    return sizes.erase(start);
}

u64 free_bytes() {
    return card_memory_bytes - std::min(used_bytes[current_card], card_memory_bytes);
}

std::optional<int> card_of(const void* pointer) {
    const u64 address = u64(pointer);
    if (address - first_address >= ADDRESS_SPACE || !granule_at(address)->valid_bytes) return {};
    return granule_at(address)->card;
}

void out_of_bounds(u64 address, u64 size, Access access) {
    auto what = "out of bounds: a " + verb(access) + " of " + std::to_string(size) + " bytes";
    if (auto after = sizes.upper_bound(address); after != sizes.begin()) {
        const auto [start, length] = *--after;
        what += " at byte " + std::to_string(address - start) + " of " + std::to_string(length);
    }
    throw Fault(what);
}

void note_access(Granule& granule, Access access) {
    if (granule.card != running.stream->card && !between_cards)
        throw Fault("a " + verb(access) + " of another card's memory");
    const char* other = !comes_after(granule.last_write) ? "wrote"
                      : access == Access::write && !comes_after(granule.last_read) ? "read"
                      : nullptr;
    if (other) {
        throw Fault("a race: a " + verb(access) + " of what another stream " + other +
                    ", with nothing to order them");
    }
    (access == Access::write ? granule.last_write : granule.last_read) = running.serial;
}

void reach_all(const void* start, u64 size, Access access) {
    for (u64 address = u64(start), end = address + size; address < end;) {
        const u64 part = std::min(end - address, GRANULE_BYTES - address % GRANULE_BYTES);
        reach(address, part, access);
        address += part;
    }
}
