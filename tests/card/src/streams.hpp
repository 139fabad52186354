// Streams, and which work is ordered before which.
//
// Work runs as soon as it is submitted, so its results never show a race. Instead each piece gets
// a serial number, and each stream a vector clock of the work that it is sure to come after.
#pragma once

#include <driver_types.h>

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "card.hpp"

// For each stream, by its number, the last piece of its work that is known to be over.
struct Clock : std::map<int, u32> {
    // Whether this learnt anything new.
    bool merge(const Clock& other);
};

struct Work {
    cudaGraphNodeType type;
    std::function<void()> run;
};

using Graph = std::vector<Work>;

struct Stream {
    explicit Stream(unsigned flags = cudaStreamDefault);

    int number, card;
    unsigned flags;
    bool is_legacy = false;
    Clock clock;
    std::optional<Graph> capture;
    bool capture_failed = false;
};

// The piece of work that is running.
struct Running {
    u32 serial;
    const Stream* stream;
};
inline Running running;

// Whether the running work is sure to begin after the work with this serial number has ended.
bool comes_after(u32 serial);

Stream& stream_of(cudaStream_t handle);

// Bring a stream's clock up to what anything that is put on it now would come after.
Clock& catch_up(Stream& stream);

// Run work on a stream, or add it to the graph that the stream is capturing.
cudaError_t submit(Stream& stream, const Work& work);

// Make the host wait. It counts as a wait unless the host had already waited for all of the work.
cudaError_t wait_for(const Clock& clock);
cudaError_t wait_for(Stream& stream);
cudaError_t wait_for_card(int card);

// Work ends only when the host waits for it, which is the latest that a real card might end it.
cudaError_t query(const Clock& clock);
