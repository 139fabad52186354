// The card's settings and counts, and the calls by which Python reads them.
#include "card.hpp"

#include <map>
#include <utility>

Order card_order = Order::by_warps;
u64 card_memory_bytes = u64(16) << 30;

static std::map<std::string, u64> counters;

int compute_capability() { return atoi(getenv("SOFTWARE_CARD_CAPABILITY")); }

int most_shared_bytes() { return (compute_capability() == 75 ? 64 : 227) << 10; }

u64& counter(const std::string& name) { return counters[name]; }

// A line for each counter: its name, a space, and its total.
extern "C" const char* card_counts() {
    Lock lock(card_mutex);
    static thread_local std::string text;
    text.clear();
    for (auto& [name, total] : counters) text += name + " " + std::to_string(total) + "\n";
    return text.c_str();
}

// The first fault, after which the card works again.
extern "C" const char* card_take_fault() {
    Lock lock(card_mutex);
    static thread_local std::string taken;
    return (taken = std::exchange(first_fault, "")).c_str();
}
