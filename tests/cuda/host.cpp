// Runs a grid on the host, one block at a time, with a fibre for each CUDA thread.
//
// A fibre runs until it meets a barrier, so one thread gets as far ahead of the rest as the
// barriers allow. Taking threads and blocks backwards then changes the result if one is missing.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "host.hpp"

// The sanitizer must not see stacks being switched.
#define UNWATCHED __attribute__((no_sanitize_address, noinline))

typedef void (*Kernel)(const long long*, size_t);
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
constexpr int MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 1 << 20;

struct Fibre {
    void* resume[5];
    State state;
    unsigned long long offered, received;
    int distance;
};

Index threadIdx, blockIdx;
unsigned long long (*host_shared)[];
static Fibre fibres[MOST_THREADS];
static void* scheduler[5];
static Kernel kernel;
static const long long* arguments;
static size_t n_arguments;

UNWATCHED static void jump(void** to) { __builtin_longjmp(to, 1); }

UNWATCHED static void switch_to(void** to, void** from) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void pause_as(State state) {
    fibres[threadIdx.x].state = state;
    switch_to(scheduler, fibres[threadIdx.x].resume);
}

void __syncthreads() { pause_as(AT_BARRIER); }

unsigned long long exchange_in_warp(unsigned long long value, int distance) {
    fibres[threadIdx.x].offered = value;
    fibres[threadIdx.x].distance = distance;
    pause_as(AT_SHUFFLE);
    return fibres[threadIdx.x].received;
}

static void live() {
    for (;;) {
        pause_as(DONE);
        kernel(arguments, n_arguments);
    }
}

UNWATCHED static void give_birth() {
    static ucontext_t context;
    getcontext(&context);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    context.uc_stack = {mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0), 0, STACK_BYTES};
    makecontext(&context, live, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

static int count(State state, int from, int to) {
    int found = 0;
    for (int t = from; t < to; ++t) found += fibres[t].state == state;
    return found;
}

static void require(bool condition, const char* fault) {
    if (condition) return;
    fprintf(stderr, "In block %u: %s\n", blockIdx.x, fault);
    abort();
}

// Take one warp to the next barrier, or to the end.
static void run_warp(int first, int last, bool backwards) {
    for (;;) {
        for (int i = first; i < last; ++i) {
            threadIdx.x = backwards ? last - 1 - (i - first) : i;
            switch_to(fibres[threadIdx.x].resume, scheduler);
        }
        const int shuffling = count(AT_SHUFFLE, first, last);
        if (!shuffling) return;
        require(shuffling == WARP, "only part of a warp took part in a shuffle");
        for (int t = first; t < last; ++t) fibres[t].received = fibres[t ^ fibres[t].distance].offered;
    }
}

extern "C" void launch(
    Kernel function, const long long* words, size_t n_words, int n_blocks, int n_threads,
    int shared_bytes, bool backwards
) {
    static int born = 0;
    for (; born < n_threads; ++born) threadIdx.x = born, give_birth();
    kernel = function, arguments = words, n_arguments = n_words;
    const int n_warps = (n_threads + WARP - 1) / WARP;
    for (int b = 0; b < n_blocks; ++b) {
        blockIdx.x = backwards ? n_blocks - 1 - b : b;
        // Of the exact size, for the sanitizer, and full of NaN.
        host_shared = (unsigned long long(*)[])memset(malloc(shared_bytes), 0xff, shared_bytes);
        for (int waiting = n_threads; waiting;) {
            for (int w = 0; w < n_warps; ++w) {
                const int first = WARP * (backwards ? n_warps - 1 - w : w);
                run_warp(first, first + WARP < n_threads ? first + WARP : n_threads, backwards);
            }
            waiting = count(AT_BARRIER, 0, n_threads);
            require(waiting == 0 || waiting == n_threads, "only part of a block reached a barrier");
        }
        free(host_shared);
    }
}
