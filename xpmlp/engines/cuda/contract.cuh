// Products and folds, with each thread's totals in registers.
//
// An operand is a function of (i, k) or (j, k), which gives the `Run` that begins there. A result
// is a function of (i, j), which gives that cell.

// COUNT threads of a block take turns along one axis. Their numbers are STRIDE apart, and each
// holds TILE entries of the axis in registers, in runs of RUN neighbours.
template <int COUNT, int STRIDE, int TILE, int RUN> struct Axis {
    static constexpr int count = COUNT, stride = STRIDE, tile = TILE, run = RUN, reach = COUNT * TILE;
    // This thread's first entry, and how far on from that lies the one in register `r`.
    __device__ static int start() { return thread() / STRIDE % COUNT * RUN; }
    __device__ static int offset(int r) { return r / RUN * RUN * COUNT + r % RUN; }
    // The register that holds an entry, and what its place adds to the number of its thread.
    __device__ static int register_of(unsigned entry) { return entry / (COUNT * RUN) * RUN + entry % RUN; }
    __device__ static int thread_of(unsigned entry) { return entry / RUN % COUNT * STRIDE; }
};

// A gap after every 32 numbers, so that those a power of two apart lie in different banks.
__device__ inline unsigned spread(unsigned index) { return index + index / 32; }

// Entries past the edge repeat the last valid run, and their results are not written.
template <class X> __device__ inline void choose(int (&entries)[X::tile], int from, int edge) {
#pragma unroll
    for (int r = 0; r < X::tile; ++r) entries[r] = minimum(from + X::offset(r), edge - X::run + r % X::run);
}

template <class T, int TILE, int DEPTH, class Read>
__device__ inline void fetch(T (&into)[TILE][DEPTH], Read read, const int (&entries)[TILE], int k) {
    using Piece = decltype(read(0, 0));
#pragma unroll
    for (int r = 0; r < TILE; r += Piece::rows) {
#pragma unroll
        for (int d = 0; d < DEPTH; d += Piece::cols) {
            const Piece piece = read(entries[r], k + d);
#pragma unroll
            for (int e = 0; e < Piece::size; ++e) into[r + e / Piece::cols][d + e % Piece::cols] = piece.at[e];
        }
    }
}

// Write N totals from `cell` on: as they are if `fresh`, and otherwise merged with what is there.
template <int N, class T, class Merge>
__device__ inline void settle(T& cell, const T* totals, bool fresh, Merge merge) {
    Run<T, 1, N> run;
    if (!fresh) run = run_from<1, N>(cell);
#pragma unroll
    for (int e = 0; e < N; ++e) run.at[e] = fresh ? totals[e] : merge(run.at[e], totals[e]);
    run_from<1, N>(cell) = run;
}

// result(i, j) gathers step(total, a(i, k), b(j, k)) over k, from `neutral`.
//
// The whole block must call it. The threads along K each take part of the sum, and their parts are
// merged through `exchange` in a fixed order, so the result is the same in every run.
template <class I, class J, class K, class T, class A, class B, class Result, class Next, class Merge>
__device__ inline void contract(
    int m, int n, int depth, A a, B b, Result result, bool fresh, T* exchange, T neutral, Next step, Merge merge
) {
    // As many loads in flight as there are registers for.
    constexpr int LOADED = sizeof(T) * (I::tile + J::tile) * K::tile;
    constexpr int UNROLL = LOADED > 128 ? 1 : LOADED > 64 ? 2 : LOADED > 20 ? 4 : 8;
#pragma unroll 1
    for (int top = 0; top < m; top += I::reach) {
#pragma unroll 1
        for (int left = 0; left < n; left += J::reach) {
            int rows[I::tile], cols[J::tile];
            choose<I>(rows, top + I::start(), m), choose<J>(cols, left + J::start(), n);
            T totals[I::tile][J::tile];
#pragma unroll
            for (int e = 0; e < I::tile * J::tile; ++e) totals[e / J::tile][e % J::tile] = neutral;
#pragma unroll UNROLL
            for (int k = K::start(); k < depth; k += K::reach) {
                T x[I::tile][K::tile], y[J::tile][K::tile];
                fetch(x, a, rows, k), fetch(y, b, cols, k);
#pragma unroll
                for (int d = 0; d < K::tile; ++d) {
#pragma unroll
                    for (int r = 0; r < I::tile; ++r) {
#pragma unroll
                        for (int c = 0; c < J::tile; ++c) totals[r][c] = step(totals[r][c], x[r][d], y[c][d]);
                    }
                }
            }
            if constexpr (K::count == 1) {
                const int i0 = top + I::start(), j0 = left + J::start();
#pragma unroll
                for (int r = 0; r < I::tile; ++r) {
#pragma unroll
                    for (int c = 0; c < J::tile; c += J::run) {
                        const int i = i0 + I::offset(r), j = j0 + J::offset(c);
                        if (i < m && j < n) settle<J::run>(result(i, j), &totals[r][c], fresh, merge);
                    }
                }
            } else {
                T* const own = exchange + spread(thread());
#pragma unroll
                for (int e = 0; e < I::tile * J::tile; ++e) own[spread(e * THREADS)] = totals[e / J::tile][e % J::tile];
                __syncthreads();
                for (unsigned entry = thread(); entry < I::reach * J::reach; entry += THREADS) {
                    const int i = entry / J::reach, j = entry % J::reach;
                    if (top + i >= m || left + j >= n) continue;
                    const int parts = (I::register_of(i) * J::tile + J::register_of(j)) * THREADS
                                    + I::thread_of(i) + J::thread_of(j);
                    T total = exchange[spread(parts)];
#pragma unroll 8
                    for (int part = 1; part < K::count; ++part)
                        total = merge(total, exchange[spread(parts + part * K::stride)]);
                    settle<1>(result(top + i, left + j), &total, fresh, merge);
                }
                __syncthreads();
            }
        }
    }
}
