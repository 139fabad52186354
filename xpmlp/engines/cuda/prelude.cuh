// What every generated kernel may use. It includes no header, so NVRTC needs nothing beside it.
// THREADS, the size of every thread block, is defined before this.

typedef long long i64;
typedef unsigned long long u64;

// threadIdx.x, as something that the compiler must fetch afresh. Otherwise it lifts every address
// of a stage out of the loop over blocks of rows, and runs short of registers.
__device__ inline unsigned thread() {
    unsigned number = threadIdx.x;
    asm volatile("" : "+r"(number));
    return number;
}

// Which rows of the data a step is for.
struct Step {
    i64 index, sweep, start, size;

    __device__ Step(i64 index, i64 n_rows, i64 batch_size) : index(index) {
        const i64 per_sweep = (n_rows + batch_size - 1) / batch_size;
        sweep = index / per_sweep;
        start = (index - sweep * per_sweep) * batch_size;
        size = n_rows - start < batch_size ? n_rows - start : batch_size;
    }
};

// These give what NumPy's do: NaN spreads, and no integer operation is undefined.
template <class T> __device__ inline T add(T x, T y) { return x + y; }
template <class T> __device__ inline T maximum(T x, T y) { return x > y || x != x ? x : y; }
template <class T> __device__ inline T minimum(T x, T y) { return x < y || x != x ? x : y; }

template <class T> __device__ inline T floor_divide(T x, T y) {
    if (y == 0) return 0;
    if (T(-1) < 0 && y == T(-1)) return T(0 - u64(x));
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

template <class T> __device__ inline T shift_left(T x, T y) {
    return u64(y) < 8 * sizeof(T) ? T(u64(x) << y) : T(0);
}

template <class T> __device__ inline T shift_right(T x, T y) {
    return u64(y) < 8 * sizeof(T) ? T(x >> y) : T(x < 0 ? -1 : 0);
}

// The nearest bfloat16, ties to even.
__device__ inline unsigned short to_bfloat16(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// No index reaches beyond the last row of its table.
__device__ inline i64 clamped(i64 index, i64 n_rows) {
    if (index < 0) index += n_rows;
    return u64(index) < u64(n_rows) ? index : n_rows - 1;
}

// Stands for n_rows where a run has only some rows of its data. Every read of a row is clamped.
struct PickedRows {
    const i64* numbers;
    i64 count;
    __device__ operator i64() const { return count; }
};

__device__ inline i64 clamped(i64 index, PickedRows rows) {
    return rows.numbers[clamped(index, rows.count)];
}

// The first entry of a sparse row that lies in the `wanted` column or beyond, or else `stop`.
__device__ inline i64 first_from(const int* columns, i64 start, i64 stop, int wanted) {
    for (i64 left = stop - start; left > 0; left /= 2)
        if (columns[start + left / 2] < wanted) start += left - left / 2;
    return start;
}

// Merge the values of each GROUP neighbouring threads of a warp. The whole warp must call it.
template <int GROUP, class T, class Merge> __device__ inline T across(T value, Merge merge) {
#pragma unroll
    for (int distance = GROUP / 2; distance > 0; distance /= 2)
        value = merge(value, __shfl_xor_sync(0xffffffff, value, distance));
    return value;
}

// A float's bits as a number that is ordered as floats are, with NaN last.
template <class T> __device__ inline u64 ordered(T x) {
    constexpr u64 SIGN = 1ull << (8 * sizeof(T) - 1), ALL = SIGN | (SIGN - 1);
    u64 bits = 0;
    memcpy(&bits, &x, sizeof(T));
    return x != x ? ALL : bits ^ (bits & SIGN ? ALL : SIGN);
}

// The k-th largest of read(0) to read(n - 1), found a bit at a time. The whole warp must call it.
template <class T, class Read> __device__ inline T kth_largest(int n, int k, Read read) {
    constexpr u64 SIGN = 1ull << (8 * sizeof(T) - 1);
    u64 key = 0;
#pragma unroll 1
    for (u64 bit = SIGN; bit; bit /= 2) {
        int reached = 0;
        for (int j = thread() % 32; j < n; j += 32) reached += ordered(read(j)) >= (key | bit);
        if (across<32>(reached, [](int x, int y) { return x + y; }) >= k) key |= bit;
    }
    key = key & SIGN ? key ^ SIGN : ~key;
    T found;
    memcpy(&found, &key, sizeof(T));
    return found;
}

// visit(entry) in every thread, in order, for each entry below `n` that is chosen(entry).
//
// The whole block must call it. One thread asks about each entry, and `masks` spreads the answers.
template <class Chosen, class Visit>
__device__ inline void each_chosen(i64 n, Chosen chosen, Visit visit, unsigned* masks) {
#pragma unroll 1
    for (i64 top = 0; top < n; top += THREADS) {
        const unsigned own = top + thread() < n && chosen(top + thread());
        const unsigned found = across<32>(own << thread() % 32, [](unsigned x, unsigned y) { return x | y; });
        if (thread() % 32 == 0) masks[thread() / 32] = found;
        __syncthreads();
#pragma unroll 1
        for (int warp = 0; warp < THREADS / 32; ++warp)
            // The lowest bit's place is the exponent of that bit as a float.
            for (unsigned left = masks[warp]; left; left &= left - 1)
                visit(top + 32 * warp + (__float_as_uint(float(left & (0 - left))) >> 23) - 127);
        __syncthreads();
    }
}

// visit(j) for this thread's cells in row `i`. A cell always falls to the same thread.
template <class Visit> __device__ inline void each_own_cell(int i, int cols, Visit visit) {
    for (int j = (thread() - unsigned(i) * cols) % THREADS; j < cols; j += THREADS) visit(j);
}

// Neighbouring numbers, down a column or along a row, that one instruction can load or store.
template <class T, int ROWS, int COLS>
struct alignas(sizeof(T) * ROWS * COLS < 16 ? sizeof(T) * ROWS * COLS : 16) Run {
    static constexpr int rows = ROWS, cols = COLS, size = ROWS * COLS;
    T at[size];
};

template <int ROWS, int COLS, class T> __device__ inline Run<T, ROWS, COLS>& run_from(T& first) {
    return reinterpret_cast<Run<T, ROWS, COLS>&>(first);
}

// Copy memory that is aligned to, and a multiple of, 8 bytes.
__device__ inline void copy(char* to, const char* from, int bytes) {
    for (int i = threadIdx.x; i < bytes / 8; i += THREADS) ((u64*)to)[i] = ((const u64*)from)[i];
    __syncthreads();
}

// The count of steps is the arena's first word, so that a graph's launches need not change.
extern "C" __global__ void count_steps(char* arena, i64 steps) { *(i64*)arena += steps; }
