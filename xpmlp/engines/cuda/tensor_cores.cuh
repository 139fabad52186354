// Products of float32 matrices on tensor cores, by PTX's WMMA instructions, which need sm_80.
//
// Which number of a matrix lies in which register of a fragment is the card's own affair, so every
// fragment comes from shared memory and goes back there. WMMA wants each address to be a multiple of
// 32 bytes, and each stride a multiple of what one thread holds: 16 bytes, or 32 of totals.
//
// The instructions are reached by the compiler's own functions, as `mma.h` reaches them. That header
// needs packages that a user may lack, and with inline PTX in their place NVRTC 13.0 can hang.

struct Fragment { int at[4]; };
struct Totals { float at[8]; };
enum By { ROW, COL };  // How an operand is stored.

// A precision: how it keeps a number, and the instructions that give 16 rows and 16 columns of a
// result, `depth` terms at a time. Each needs the whole warp.
#define PRECISION(Name, Bits, DEPTH, rounding, constraint, prefix, store_totals) \
    struct Name { \
        using Stored = Bits; \
        static constexpr int depth = DEPTH; \
        __device__ static Stored rounded(float x) { \
            Stored bits; \
            asm(rounding " %0, %1;" : constraint(bits) : "f"(x)); \
            return bits; \
        } \
        template <By A> __device__ static void load_a(Fragment& a, const Stored* from, int stride) { \
            prefix##_ld_a(a.at, (const int*)from, stride, A); \
        } \
        template <By B> __device__ static void load_b(Fragment& b, const Stored* from, int stride) { \
            prefix##_ld_b(b.at, (const int*)from, stride, B); \
        } \
        template <By A, By B> __device__ static void multiply_add(Totals& c, Fragment a, Fragment b) { \
            prefix##_mma_f32(c.at, a.at, b.at, c.at, 2 * A + B, 0); \
        } \
        __device__ static void store(float* to, int stride, const Totals& c) { \
            store_totals(to, c.at, stride, ROW); \
        } \
    };
PRECISION(Tf32, unsigned, 8, "cvt.rna.tf32.f32", "=r", __mma_tf32_m16n16k8, __mma_m16n16k8_st_c_f32)
PRECISION(Bfloat16, unsigned short, 16, "cvt.rn.bf16.f32", "=h", __mma_bf16_m16n16k16, __hmma_m16n16k16_st_c_f32)

// WIDTH by DEPTH numbers of an operand in shared memory, rounded, and lying as they did before.
template <class Precision, int WIDTH, int DEPTH, bool ALONG_K> struct Panel {
    using Stored = typename Precision::Stored;
    static constexpr int rows = ALONG_K ? WIDTH : DEPTH, cols = ALONG_K ? DEPTH : WIDTH;
    static constexpr int stride = cols + 16 / sizeof(Stored);  // The gap keeps rows in different banks.
    Stored* const cells;

    __device__ Stored* at(int x, int k) const { return cells + (ALONG_K ? x * stride + k : k * stride + x); }
    __device__ Stored* end() const { return cells + rows * stride; }

    // Where this thread's run of N numbers lies in one turn, if the panel reaches that far.
    struct Place { int x, k; bool exists; };
    template <int N> __device__ static Place place(int turn) {
        const unsigned cell = (turn * THREADS + thread()) * N;
        const int row = cell / cols, col = cell % cols;
        return {ALONG_K ? row : col, ALONG_K ? col : row, rows * cols % (THREADS * N) == 0 || row < rows};
    }

    // Take the numbers from (x0, k0) on, with zeros beyond an operand of this width and depth.
    template <class Read> __device__ void fill(Read read, int x0, int k0, int width, int depth) const {
        using Piece = decltype(read(0, 0));
        constexpr int N = Piece::size, TURNS = (rows * cols / N + THREADS - 1) / THREADS;
        Piece pieces[TURNS] = {};  // Every load comes before the first store, so they wait together.
#pragma unroll
        for (int turn = 0; turn < TURNS; ++turn) {
            const Place p = place<N>(turn);
            if (p.exists && x0 + p.x < width && k0 + p.k < depth) pieces[turn] = read(x0 + p.x, k0 + p.k);
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; ++turn) {
            Run<Stored, 1, N> rounded;
#pragma unroll
            for (int e = 0; e < N; ++e) rounded.at[e] = Precision::rounded(pieces[turn].at[e]);
            if (const Place p = place<N>(turn); p.exists) run_from<1, N>(*at(p.x, p.k)) = rounded;
        }
    }
};

// As `contract`, for a sum of products. It goes by ROWS rows and COLS columns of the result, which
// it writes in runs of RUN, and by DEPTH terms. The whole block must call it.
template <class Precision, By A_BY, By B_BY, int ROWS, int COLS, int DEPTH, int RUN, class A, class B, class Result>
__device__ inline void multiply_on_tensor_cores(
    int m, int n, int depth, A a, B b, Result result, bool fresh, float* exchange
) {
    constexpr int TILES = ROWS / 16 * (COLS / 16), SIDE_BY_SIDE = (TILES * 32 + THREADS - 1) / THREADS;
    constexpr int STRIDE = COLS + 8;
    static_assert(COLS / 16 % SIDE_BY_SIDE == 0, "a warp's tiles share their rows");
    const Panel<Precision, ROWS, DEPTH, A_BY == ROW> x{(typename Precision::Stored*)exchange};
    const Panel<Precision, COLS, DEPTH, B_BY == COL> y{x.end()};
    const unsigned tile = thread() / 32 * SIDE_BY_SIDE;
    const int row = tile / (COLS / 16) * 16, col = tile % (COLS / 16) * 16;
    const bool has_tiles = TILES * 32 >= THREADS || tile < TILES;
#pragma unroll 1
    for (int top = 0; top < m; top += ROWS) {
#pragma unroll 1
        for (int left = 0; left < n; left += COLS) {
            Totals totals[SIDE_BY_SIDE] = {};
#pragma unroll 1
            for (int k0 = 0; k0 < depth; k0 += DEPTH) {
                x.fill(a, top, k0, m, depth), y.fill(b, left, k0, n, depth);
                __syncthreads();
#pragma unroll
                for (int k = 0; has_tiles && k < DEPTH; k += Precision::depth) {
                    Fragment from_a, from_b;
                    Precision::template load_a<A_BY>(from_a, x.at(row, k), x.stride);
#pragma unroll
                    for (int t = 0; t < SIDE_BY_SIDE; ++t) {
                        Precision::template load_b<B_BY>(from_b, y.at(col + 16 * t, k), y.stride);
                        Precision::template multiply_add<A_BY, B_BY>(totals[t], from_a, from_b);
                    }
                }
                __syncthreads();
            }
#pragma unroll
            for (int t = 0; has_tiles && t < SIDE_BY_SIDE; ++t)
                Precision::store(exchange + row * STRIDE + col + 16 * t, STRIDE, totals[t]);
            __syncthreads();
            for (unsigned run = thread(); run < ROWS * COLS / RUN; run += THREADS) {
                const int i = run / (COLS / RUN), j = run % (COLS / RUN) * RUN;
                if (top + i >= m || left + j >= n) continue;
                const auto found = run_from<1, RUN>(exchange[i * STRIDE + j]);
                settle<RUN>(result(top + i, left + j), found.at, fresh, [](float p, float q) { return p + q; });
            }
            __syncthreads();
        }
    }
}
