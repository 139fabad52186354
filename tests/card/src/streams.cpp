#include "streams.hpp"

#include <cfenv>

namespace {

Clock host;
Clock all_work[N_CARDS];
Clock blocking_work[N_CARDS];  // What the legacy default stream waits for.
std::vector<int> stream_by_serial = {0};  // Serial number 0 stands for no work.

Stream& legacy_stream(int card) {
    static Stream streams[N_CARDS];
    streams[card].card = card;
    streams[card].is_legacy = true;
    return streams[card];
}

// The host may be flushing denormals, or trapping on overflow.
struct DefaultFloatingPoint {
    fenv_t before;
    DefaultFloatingPoint() { fegetenv(&before), fesetenv(FE_DFL_ENV); }
    ~DefaultFloatingPoint() { fesetenv(&before); }
};

}  // namespace

bool Clock::merge(const Clock& other) {
    bool learnt = false;
    for (auto [stream, serial] : other) {
        if (u32& known = (*this)[stream]; known < serial) known = serial, learnt = true;
    }
    return learnt;
}

Stream::Stream(unsigned flags) : card(current_card), flags(flags) {
    static int n_streams = 0;
    number = ++n_streams;
}

bool comes_after(u32 serial) {
    const auto known = running.stream->clock.find(stream_by_serial[serial]);
    return serial == 0 || (known != running.stream->clock.end() && known->second >= serial);
}

Stream& stream_of(cudaStream_t handle) {
    static thread_local std::map<int, Stream> per_thread;
    if (handle == nullptr || handle == cudaStreamLegacy) return legacy_stream(current_card);
    return handle == cudaStreamPerThread ? per_thread[current_card] : *(Stream*)handle;
}

Clock& catch_up(Stream& stream) {
    stream.clock.merge(host);
    if (stream.is_legacy) stream.clock.merge(blocking_work[stream.card]);
    else if (stream.flags != cudaStreamNonBlocking)
        stream.clock.merge(legacy_stream(stream.card).clock);
    return stream.clock;
}

cudaError_t submit(Stream& stream, const Work& work) {
    if (work.type == cudaGraphNodeTypeKernel && stream.card != current_card)
        return cudaErrorInvalidResourceHandle;
    if (stream.capture) return stream.capture->push_back(work), cudaSuccess;

    running = {u32(stream_by_serial.size()), &stream};
    stream_by_serial.push_back(stream.number);
    catch_up(stream)[stream.number] = running.serial;
    all_work[stream.card].merge(stream.clock);
    if (stream.flags != cudaStreamNonBlocking) blocking_work[stream.card].merge(stream.clock);

    counter("kernels") += work.type == cudaGraphNodeTypeKernel;
    try {
        DefaultFloatingPoint mode;
        if (first_fault.empty()) work.run();
    } catch (const Fault& fault) {
        first_fault = fault.what();
    }
    return cudaSuccess;  // The host hears of a fault when it next waits.
}

cudaError_t wait_for(const Clock& clock) {
    counter("waits") += host.merge(clock);
    return first_fault.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}

cudaError_t wait_for(Stream& stream) {
    if (!stream.capture) return wait_for(catch_up(stream));
    stream.capture_failed = true;
    return cudaErrorStreamCaptureUnsupported;
}

cudaError_t wait_for_card(int card) { return wait_for(all_work[card]); }

cudaError_t query(const Clock& clock) {
    return Clock(host).merge(clock) ? cudaErrorNotReady : cudaSuccess;
}
