// Products of float32 matrices on tensor cores, by PTX's WMMA instructions, which need sm_80.
//
// Which number of a matrix lies in which register of a fragment is the card's own affair, so every
// fragment comes from shared memory and goes back there. WMMA wants each address to be a multiple of
// 32 bytes, and each stride a multiple of what one thread holds: 16 bytes, or 32 of totals.

struct Fragment { unsigned at[4]; };
struct Totals { float at[8]; };

// A precision: how it keeps a number, and how many terms one instruction sums.
struct Tf32 {
    using Stored = unsigned;
    static constexpr int depth = 8;
    __device__ static Stored rounded(float x) {
        Stored bits;
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
        return bits;
    }
};

struct Bfloat16 {
    using Stored = unsigned short;
    static constexpr int depth = 16;
    __device__ static Stored rounded(float x) {
        Stored bits;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
        return bits;
    }
};

// An operand is stored by rows or by columns.
enum class By { row, col };

// The instructions for 16 rows and 16 columns of a result. Each needs the whole warp.
template <class Precision, By A, By B> struct Wmma;

#define SHARED(pointer) "r"(unsigned(__cvta_generic_to_shared(pointer)))
#define FOUR(kind, x, from) kind(x.at[from]), kind(x.at[from + 1]), kind(x.at[from + 2]), kind(x.at[from + 3])
#define LOAD(matrix, form) \
    __device__ static Fragment load_##matrix(const void* from, int stride) { \
        Fragment x; \
        asm volatile("wmma.load." #matrix ".sync.aligned." form " {%0, %1, %2, %3}, [%4], %5;" \
            : FOUR("=r", x, 0) : SHARED(from), "r"(stride) : "memory"); \
        return x; \
    }
#define WMMA(Precision, shape, type, A, B) \
    template <> struct Wmma<Precision, By::A, By::B> { \
        LOAD(a, #A "." shape ".shared." type) \
        LOAD(b, #B "." shape ".shared." type) \
        __device__ static void multiply_add(Totals& c, const Fragment& a, const Fragment& b) { \
            asm volatile("wmma.mma.sync.aligned." #A "." #B "." shape ".f32." type "." type ".f32" \
                " {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, {%12, %13, %14, %15}," \
                " {%0, %1, %2, %3, %4, %5, %6, %7};" \
                : FOUR("+f", c, 0), FOUR("+f", c, 4) : FOUR("r", a, 0), FOUR("r", b, 0)); \
        } \
        __device__ static void store(float* to, int stride, const Totals& c) { \
            asm volatile("wmma.store.d.sync.aligned.row." shape ".shared.f32" \
                " [%8], {%0, %1, %2, %3, %4, %5, %6, %7}, %9;" \
                :: FOUR("f", c, 0), FOUR("f", c, 4), SHARED(to), "r"(stride) : "memory"); \
        } \
    };
#define IN_EACH_PRECISION(A, B) WMMA(Tf32, "m16n16k8", "tf32", A, B) WMMA(Bfloat16, "m16n16k16", "bf16", A, B)
IN_EACH_PRECISION(row, row) IN_EACH_PRECISION(row, col) IN_EACH_PRECISION(col, row) IN_EACH_PRECISION(col, col)

// WIDTH by DEPTH numbers of an operand in shared memory, rounded, and lying as they did before.
template <class Precision, int WIDTH, int DEPTH, bool ALONG_K> struct Panel {
    using Stored = typename Precision::Stored;
    static constexpr int rows = ALONG_K ? WIDTH : DEPTH, cols = ALONG_K ? DEPTH : WIDTH;
    static constexpr int stride = cols + 16 / sizeof(Stored);  // The gap keeps rows in different banks.
    Stored* const cells;

    __device__ Stored* at(int x, int k) const { return cells + (ALONG_K ? x * stride + k : k * stride + x); }
    __device__ Stored* end() const { return cells + rows * stride; }

    // Take the numbers from (x0, k0) on, with zeros beyond an operand of this width and depth.
    template <class Read> __device__ void fill(Read read, int x0, int k0, int width, int depth) const {
        using Piece = decltype(read(0, 0));
        constexpr int N = Piece::size, RUNS = rows * cols / N, TURNS = (RUNS + THREADS - 1) / THREADS;
        const auto each_run = [&](auto visit) {
#pragma unroll
            for (int turn = 0; turn < TURNS; ++turn) {
                const unsigned run = turn * THREADS + thread();
                const int row = run / (cols / N), col = run % (cols / N) * N;
                if (RUNS % THREADS == 0 || run < RUNS) visit(turn, ALONG_K ? row : col, ALONG_K ? col : row);
            }
        };
        Piece pieces[TURNS] = {};  // Every load comes before the first store, so they wait together.
        each_run([&](int turn, int x, int k) {
            if (x0 + x < width && k0 + k < depth) pieces[turn] = read(x0 + x, k0 + k);
        });
        each_run([&](int turn, int x, int k) {
            Run<Stored, 1, N> rounded;
#pragma unroll
            for (int e = 0; e < N; ++e) rounded.at[e] = Precision::rounded(pieces[turn].at[e]);
            run_from<1, N>(*at(x, k)) = rounded;
        });
    }
};

// As `contract`, for a sum of products. It goes by ROWS rows and COLS columns of the result, which
// it writes in runs of RUN, and by DEPTH terms. The whole block must call it.
template <class Precision, By A_BY, By B_BY, int ROWS, int COLS, int DEPTH, int RUN, class A, class B, class Result>
__device__ inline void multiply_on_tensor_cores(
    int m, int n, int depth, A a, B b, Result result, bool fresh, float* exchange
) {
    using Core = Wmma<Precision, A_BY, B_BY>;
    constexpr int TILES = ROWS / 16 * (COLS / 16), SIDE_BY_SIDE = (TILES * 32 + THREADS - 1) / THREADS;
    constexpr int STRIDE = COLS + 8;
    static_assert(COLS / 16 % SIDE_BY_SIDE == 0, "a warp's tiles share their rows");
    const Panel<Precision, ROWS, DEPTH, A_BY == By::row> x{(typename Precision::Stored*)exchange};
    const Panel<Precision, COLS, DEPTH, B_BY == By::col> y{x.end()};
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
                    const Fragment from_a = Core::load_a(x.at(row, k), x.stride);
#pragma unroll
                    for (int t = 0; t < SIDE_BY_SIDE; ++t)
                        Core::multiply_add(totals[t], from_a, Core::load_b(y.at(col + 16 * t, k), y.stride));
                }
                __syncthreads();
            }
#pragma unroll
            for (int t = 0; has_tiles && t < SIDE_BY_SIDE; ++t)
                Core::store(exchange + row * STRIDE + col + 16 * t, STRIDE, totals[t]);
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
