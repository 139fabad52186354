// The calls of the CUDA runtime that CuPy makes. NVIDIA's header checks each signature.
#include <cuda_runtime_api.h>

#include <cstring>

#include "memory.hpp"

namespace {

std::map<u64, u64> pinned_sizes;

bool is_pinned(const void* pointer) {
    auto after = pinned_sizes.upper_bound(u64(pointer));
    if (after == pinned_sizes.begin()) return false;
    const auto [start, size] = *--after;
    return u64(pointer) - start < size;
}

}  // namespace

// Errors.

const char* cudaGetErrorName(cudaError_t error) {
    switch (error) {
#define NAMED(name) case name: return #name;
        NAMED(cudaErrorInvalidValue) NAMED(cudaErrorMemoryAllocation) NAMED(cudaErrorInvalidDevice)
        NAMED(cudaErrorInvalidPtx) NAMED(cudaErrorNoKernelImageForDevice) NAMED(cudaErrorNotReady)
        NAMED(cudaErrorInvalidResourceHandle) NAMED(cudaErrorSymbolNotFound)
        NAMED(cudaErrorLaunchFailure) NAMED(cudaErrorNotSupported)
        NAMED(cudaErrorStreamCaptureUnsupported) NAMED(cudaErrorStreamCaptureInvalidated)
        default: return "a call that the software card lacks";
    }
}

const char* cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorLaunchFailure ? first_fault.c_str() : "on the software card";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

// Cards.

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }
cudaError_t cudaGetDeviceCount(int* count) { return *count = N_CARDS, cudaSuccess; }
cudaError_t cudaGetDevice(int* card) { return *card = current_card, cudaSuccess; }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 0, cudaSuccess; }

cudaError_t cudaSetDevice(int card) {
    if (card < 0 || card >= N_CARDS) return cudaErrorInvalidDevice;
    return current_card = card, cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int card) {
    *properties = {};
    sprintf(properties->name, "Software card sm_%d", compute_capability());
    properties->uuid.bytes[0] = card;
    properties->totalGlobalMem = card_memory_bytes;
    properties->major = compute_capability() / 10, properties->minor = compute_capability() % 10;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: *value = compute_capability() / 10; break;
        case cudaDevAttrComputeCapabilityMinor: *value = compute_capability() % 10; break;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = most_shared_bytes(); break;
        case cudaDevAttrMaxSharedMemoryPerBlock: *value = 48 << 10; break;
        case cudaDevAttrMultiProcessorCount: *value = compute_capability() == 75 ? 40 : 132; break;
        case cudaDevAttrMaxThreadsPerBlock: *value = 1024; break;
        case cudaDevAttrMaxGridDimX: *value = 0x7fffffff; break;
        case cudaDevAttrWarpSize: *value = 32; break;
        default: *value = 0;
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    Lock lock(card_mutex);
    return wait_for_card(current_card);
}

// Memory.

cudaError_t cudaMalloc(void** address, size_t size) {
    Lock lock(card_mutex);
    if (!(*address = allocate(size))) return cudaErrorMemoryAllocation;
    return counter("allocated_bytes") += size, cudaSuccess;
}

cudaError_t cudaFree(void* address) {
    Lock lock(card_mutex);
    if (const auto card = card_of(address)) wait_for_card(*card);
    return !address || release(address) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) {
    Lock lock(card_mutex);
    if (posix_memalign(address, GRANULE_BYTES, size)) return cudaErrorMemoryAllocation;
    return counter("pinned_bytes") += pinned_sizes[u64(*address)] = size, cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
    Lock lock(card_mutex);
    return pinned_sizes.erase(u64(address)) ? free(address), cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    Lock lock(card_mutex);
    return *free = free_bytes(), *total = card_memory_bytes, cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
    Lock lock(card_mutex);
    void* const pointer = const_cast<void*>(address);
    if (const auto card = card_of(address)) *attributes = {cudaMemoryTypeDevice, *card, pointer};
    else if (is_pinned(address)) *attributes = {cudaMemoryTypeHost, 0, pointer, pointer};
    else *attributes = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId};
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(
    void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t handle
) {
    Lock lock(card_mutex);
    Stream& stream = stream_of(handle);
    const bool to_card = card_of(to).has_value(), from_card = card_of(from).has_value();
    counter(!from_card ? "uploads" : !to_card ? "downloads" : "copies") += 1;
    submit(stream, {cudaGraphNodeTypeMemcpy, [=] {
        between_cards = true;
        struct Restore { ~Restore() { between_cards = false; } } restore;
        if (from_card) reach_all(from, size, Access::read);
        if (to_card) reach_all(to, size, Access::write);
        memmove(to, from, size);
    }});
    // The driver cannot fill pageable memory behind the host's back.
    return to_card || is_pinned(to) ? cudaSuccess : wait_for(stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
    Lock lock(card_mutex);
    const cudaError_t status = cudaMemcpyAsync(to, from, size, kind, nullptr);
    return status || (card_of(to) && card_of(from)) ? status : wait_for(stream_of(nullptr));
}

cudaError_t cudaMemcpyPeerAsync(
    void* to, int, const void* from, int, size_t size, cudaStream_t stream
) {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
    Lock lock(card_mutex);
    return submit(stream_of(stream), {cudaGraphNodeTypeMemset, [=] {
        reach_all(to, size, Access::write);
        memset(to, value, size);
    }});
}

cudaError_t cudaMemset(void* to, int value, size_t size) {
    return cudaMemsetAsync(to, value, size, nullptr);
}

// Streams and events. An event is the clock of its stream when it was recorded.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    Lock lock(card_mutex);
    return *stream = cudaStream_t(new Stream(flags)), cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete (Stream*)stream, cudaSuccess; }

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
    Lock lock(card_mutex);
    return *flags = stream_of(stream).flags, cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    Lock lock(card_mutex);
    return wait_for(stream_of(stream));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    Lock lock(card_mutex);
    return query(stream_of(stream).clock);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    Lock lock(card_mutex);
    return stream_of(stream).clock.merge(*(Clock*)event), cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
    return *event = cudaEvent_t(new Clock), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
    return cudaEventCreate(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete (Clock*)event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    Lock lock(card_mutex);
    return *(Clock*)event = catch_up(stream_of(stream)), cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    Lock lock(card_mutex);
    return wait_for(*(Clock*)event);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    Lock lock(card_mutex);
    return query(*(Clock*)event);
}

// Graphs.

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode) {
    Lock lock(card_mutex);
    Stream& stream = stream_of(handle);
    if (stream.is_legacy || stream.capture) return cudaErrorStreamCaptureUnsupported;
    return stream.capture.emplace(), stream.capture_failed = false, cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    Lock lock(card_mutex);
    return *status = cudaStreamCaptureStatus(stream_of(stream).capture.has_value()), cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
    Lock lock(card_mutex);
    Stream& stream = stream_of(handle);
    if (!stream.capture) return cudaErrorInvalidValue;
    *graph = stream.capture_failed ? nullptr : cudaGraph_t(new Graph(std::move(*stream.capture)));
    stream.capture.reset();
    return *graph ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
    return *ready = cudaGraphExec_t(new Graph(*(Graph*)graph)), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    Lock lock(card_mutex);
    counter("graphs") += 1;
    for (const Work& work : *(Graph*)graph)
        if (const cudaError_t status = submit(stream_of(stream), work)) return status;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete (Graph*)graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    return cudaGraphDestroy(cudaGraph_t(graph));
}
