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

// The entry of a sparse row that lies in the `wanted` column, or else `stop`.
__device__ inline i64 find(const int* columns, i64 start, i64 stop, int wanted) {
    for (i64 left = stop - start; left > 0; left /= 2)
        if (columns[start + left / 2] < wanted) start += left - left / 2;
    return start < stop && columns[start] == wanted ? start : stop;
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

// visit(entry, row_of(entry), j), for each entry whose row is below `rows`, and each j below `cols`.
//
// The whole block must call it. A cell is always visited by one thread, in the order of the entries.
template <class RowOf, class Visit>
__device__ inline void each_in_block(i64 n, int rows, int cols, RowOf row_of, Visit visit, unsigned* exchange) {
#pragma unroll 1
    for (i64 top = 0; top < n; top += THREADS) {
        const unsigned own = top + thread() < n && row_of(top + thread()) < u64(rows);
        const unsigned found = across<32>(own << thread() % 32, [](unsigned x, unsigned y) { return x | y; });
        if (thread() % 32 == 0) exchange[thread() / 32] = found;
        __syncthreads();
#pragma unroll 1
        for (int warp = 0; warp < THREADS / 32; ++warp)
            for (unsigned left = exchange[warp]; left; left &= left - 1) {
                // The lowest bit's place is the exponent of that bit as a float.
                const i64 entry = top + 32 * warp + (__float_as_uint(float(left & (0 - left))) >> 23) - 127;
                const int i = row_of(entry);
                for (int j = (thread() - unsigned(i) * cols) % THREADS; j < cols; j += THREADS) visit(entry, i, j);
            }
        __syncthreads();
    }
}

// COUNT threads of a block take turns along one axis. Their numbers are STRIDE apart, and each
// holds TILE entries of the axis in registers.
template <int COUNT, int STRIDE, int TILE = 1> struct Axis {
    static constexpr int count = COUNT, stride = STRIDE, tile = TILE, reach = COUNT * TILE;
    __device__ static int place() { return thread() / STRIDE % COUNT; }
};

// A gap after every 32 numbers, so that those a power of two apart lie in different banks.
__device__ inline unsigned spread(unsigned index) { return index + index / 32; }

// write(i, j, total), where total gathers step(total, a(i, k), b(k, j)) over k, from `neutral`.
//
// The whole block must call it. The threads along K each take part of the sum, and their parts are
// merged through `exchange` in a fixed order, so the result is the same in every run.
template <class I, class J, class K, class T, class A, class B, class Next, class Merge, class Write>
__device__ inline void contract(
    int m, int n, i64 depth, T neutral, A a, B b, Next step, Merge merge, Write write, T* exchange
) {
    // As many loads in flight as there are registers for.
    constexpr int LOADED = sizeof(T) * (I::tile + J::tile), UNROLL = LOADED > 32 ? 2 : LOADED > 20 ? 4 : 8;
#pragma unroll 1
    for (int top = 0; top < m; top += I::reach) {
#pragma unroll 1
        for (int left = 0; left < n; left += J::reach) {
            // Entries past an edge are computed from the last valid one, and are not written.
            int rows[I::tile], cols[J::tile];
            T totals[I::tile][J::tile];
#pragma unroll
            for (int r = 0; r < I::tile; ++r) {
                rows[r] = minimum(top + I::place() + r * I::count, m - 1);
#pragma unroll
                for (int c = 0; c < J::tile; ++c) {
                    cols[c] = minimum(left + J::place() + c * J::count, n - 1);
                    totals[r][c] = neutral;
                }
            }
#pragma unroll UNROLL
            for (int k = K::place(); k < int(depth); k += K::count) {
                T across_row[J::tile];
#pragma unroll
                for (int c = 0; c < J::tile; ++c) across_row[c] = b(k, cols[c]);
#pragma unroll
                for (int r = 0; r < I::tile; ++r) {
                    const T x = a(rows[r], k);
#pragma unroll
                    for (int c = 0; c < J::tile; ++c)
                        totals[r][c] = step(totals[r][c], x, across_row[c]);
                }
            }
#pragma unroll
            for (int r = 0; r < I::tile; ++r) {
#pragma unroll
                for (int c = 0; c < J::tile; ++c) {
                    const int i = top + I::place() + r * I::count;
                    const int j = left + J::place() + c * J::count;
                    if (K::count > 1) exchange[spread((r * J::tile + c) * THREADS + thread())] = totals[r][c];
                    else if (i < m && j < n) write(i, j, totals[r][c]);
                }
            }
            if (K::count == 1) continue;
            __syncthreads();
            for (int entry = thread(); entry < I::reach * J::reach; entry += THREADS) {
                const int i = entry / J::reach, j = entry % J::reach;
                if (top + i >= m || left + j >= n) continue;
                const int parts = (i / I::count * J::tile + j / J::count) * THREADS
                                + i % I::count * I::stride + j % J::count * J::stride;
                T total = exchange[spread(parts)];
#pragma unroll 8
                for (int part = 1; part < K::count; ++part)
                    total = merge(total, exchange[spread(parts + part * K::stride)]);
                write(top + i, left + j, total);
            }
            __syncthreads();
        }
    }
}

// Copy memory that is aligned to, and a multiple of, 8 bytes.
__device__ inline void copy(char* to, const char* from, int bytes) {
    for (int i = threadIdx.x; i < bytes / 8; i += THREADS) ((u64*)to)[i] = ((const u64*)from)[i];
    __syncthreads();
}

// The count of steps is the arena's first word, so that a graph's launches need not change.
extern "C" __global__ void count_steps(char* arena, i64 steps) { *(i64*)arena += steps; }
