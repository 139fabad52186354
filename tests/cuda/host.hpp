// Enough of CUDA for the generated source to compile, unchanged, as C++.
#include <math.h>
#include <string.h>

#include <utility>

#define __global__
#define __device__
#define __shared__
#define __launch_bounds__(...)
// `extern __shared__ u64 shared_words[]` then declares a pointer, which `launch` sets.
#define shared_words (*host_shared)

struct Index { unsigned x; };
extern Index threadIdx, blockIdx;
extern "C" unsigned long long (*host_shared)[];

void __syncthreads();
unsigned long long exchange_in_warp(unsigned long long value, int distance);

template <class To, class From> To same_bits(From from) {
    To to = {};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return same_bits<float>(x); }

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
    return same_bits<T>(exchange_in_warp(same_bits<unsigned long long>(value), distance));
}

// Every parameter of a kernel is 8 bytes long.
template <class... Parameters, size_t... I>
void call_with(void (*kernel)(Parameters...), const long long* words, std::index_sequence<I...>) {
    kernel((Parameters)words[I]...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), const long long* words, size_t count) {
    if (count != sizeof...(Parameters)) __builtin_trap();
    call_with(kernel, words, std::index_sequence_for<Parameters...>());
}
