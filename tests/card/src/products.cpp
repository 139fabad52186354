// The calls of cuBLAS and cuBLASLt that need a card.
//
// Descriptors are made by the real cuBLASLt, and read back through its header. So a wrong number
// or size in a caller's ctypes shows here as it would on a GPU.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <bit>

#include "memory.hpp"

namespace {

// By columns, as in BLAS.
struct Matrix {
    const void* data;
    cudaDataType type;
    s64 rows, cols, leading;
    bool transposed = false;

    s64 rows_as_used() const { return transposed ? cols : rows; }
    s64 cols_as_used() const { return transposed ? rows : cols; }

    void reach(Access access) const {
        const int item = type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
        for (s64 col = 0; col < cols; ++col)
            reach_all((const char*)data + col * leading * item, rows * item, access);
    }
};

// c = a @ b
struct Product {
    Matrix a, b, c;
    cublasComputeType_t compute;

    cublasStatus_t check() const {
        if (a.rows_as_used() != c.rows || b.cols_as_used() != c.cols ||
            a.cols_as_used() != b.rows_as_used() ||
            a.leading < a.rows || b.leading < b.rows || c.leading < c.rows)
            return CUBLAS_STATUS_INVALID_VALUE;
        const auto is = [&](cublasComputeType_t how, cudaDataType in, cudaDataType out) {
            return compute == how && a.type == in && b.type == in && c.type == out;
        };
        const bool plain = is(CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F) ||
                           is(CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F);
        const bool rough = is(CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, CUDA_R_32F) ||
                           is(CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_32F);
        return plain || (rough && compute_capability() >= 80) ? CUBLAS_STATUS_SUCCESS
                                                              : CUBLAS_STATUS_NOT_SUPPORTED;
    }

    double entry(const Matrix& x, s64 row, s64 col) const {
        const s64 k = x.transposed ? row * x.leading + col : col * x.leading + row;
        if (x.type == CUDA_R_64F) return ((const double*)x.data)[k];
        u32 bits = x.type == CUDA_R_32F ? ((const u32*)x.data)[k] : ((const u16*)x.data)[k] << 16;
        // TF32 keeps ten bits of the mantissa.
        if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) bits = (bits + (1 << 12)) >> 13 << 13;
        return std::bit_cast<float>(bits);
    }

    template <class T> void multiply() const {
        const s64 rows = c.rows, depth = a.cols_as_used();
        std::vector<T> left(rows * depth);
        for (s64 k = 0; k < depth; ++k)
            for (s64 i = 0; i < rows; ++i) left[k * rows + i] = entry(a, i, k);
        for (s64 j = 0; j < c.cols; ++j) {
            T* const column = (T*)c.data + j * c.leading;
            std::fill_n(column, rows, 0);
            for (s64 k = 0; k < depth; ++k) {
                const T factor = entry(b, k, j), *const terms = &left[k * rows];
                for (s64 i = 0; i < rows; ++i) column[i] += terms[i] * factor;
            }
        }
    }

    template <class T> static bool are_one_and_zero(const void* alpha, const void* beta) {
        return *(const T*)alpha == 1 && *(const T*)beta == 0;
    }

    cublasStatus_t launch(const void* alpha, const void* beta, cudaStream_t handle,
                          void* workspace = nullptr, size_t workspace_bytes = 0) const {
        Lock lock(card_mutex);
        const bool doubles = c.type == CUDA_R_64F;
        if (const cublasStatus_t status = check()) return status;
        if (!(doubles ? are_one_and_zero<double> : are_one_and_zero<float>)(alpha, beta))
            return CUBLAS_STATUS_NOT_SUPPORTED;
        Stream& stream = stream_of(handle);
        counter("launches") += !stream.capture;
        const cudaError_t failed = submit(stream, {cudaGraphNodeTypeKernel, [=, *this] {
            counter("products") += 1;
            a.reach(Access::read), b.reach(Access::read), c.reach(Access::write);
            if (workspace_bytes) {  // Its two ends stand for the whole.
                reach_all(workspace, 1, Access::write);
                reach_all((char*)workspace + workspace_bytes - 1, 1, Access::write);
            }
            doubles ? multiply<double>() : multiply<float>();
        }});
        return failed ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
    }
};

template <class T, class Getter, class Descriptor, class Name>
T attribute(Getter get, Descriptor descriptor, Name name) {
    T value{};
    size_t written;
    get(descriptor, name, &value, sizeof value, &written);
    return value;
}

Matrix matrix(const void* data, cublasLtMatrixLayout_t layout, bool transposed = false) {
    const auto get = cublasLtMatrixLayoutGetAttribute;
    return {data, attribute<cudaDataType>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
            attribute<s64>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
            attribute<s64>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS),
            attribute<s64>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD), transposed};
}

int setting(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name) {
    return attribute<int>(cublasLtMatmulDescGetAttribute, operation, name);
}

Product product(cublasLtMatmulDesc_t operation, Matrix a, Matrix b, Matrix c) {
    a.transposed = setting(operation, CUBLASLT_MATMUL_DESC_TRANSA);
    b.transposed = setting(operation, CUBLASLT_MATMUL_DESC_TRANSB);
    return {a, b, c, cublasComputeType_t(setting(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE))};
}

}  // namespace

// A handle of cuBLAS holds its stream.
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    return *handle = cublasHandle_t(new cudaStream_t()), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    return delete (cudaStream_t*)handle, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return *(cudaStream_t*)handle = stream, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(
    cublasHandle_t handle, cublasOperation_t flip_a, cublasOperation_t flip_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType a_type, int a_leading,
    const void* b, cudaDataType b_type, int b_leading, const void* beta,
    void* c, cudaDataType c_type, int c_leading, cublasComputeType_t compute, cublasGemmAlgo_t
) {
    const Product product{
        {a, a_type, flip_a ? k : m, flip_a ? m : k, a_leading, bool(flip_a)},
        {b, b_type, flip_b ? n : k, flip_b ? k : n, b_leading, bool(flip_b)},
        {c, c_type, m, n, c_leading}, compute};
    return product.launch(alpha, beta, *(cudaStream_t*)handle);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
    return *handle = cublasLtHandle_t(handle), CUBLAS_STATUS_SUCCESS;
}

// The one algorithm wants all the workspace that it is offered, and says so in its first word.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int, cublasLtMatmulHeuristicResult_t* choice, int* found
) {
    const Product plan = product(operation, matrix({}, a), matrix({}, b), matrix({}, d));
    const bool is_plain =
        setting(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE) == plan.c.type &&
        setting(operation, CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_DEFAULT;
    const cublasStatus_t status = is_plain ? plan.check() : CUBLAS_STATUS_NOT_SUPPORTED;
    *choice = {};
    choice->algo.data[0] = choice->workspaceSize = attribute<u64>(
        cublasLtMatmulPreferenceGetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    return *found = !status, status;
}

cublasStatus_t cublasLtMatmul(
    cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
    const void* a, cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
    const void* beta, const void*, cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
    const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
    cudaStream_t stream
) {
    // The heuristic assumes this alignment unless it is told of another.
    const bool aligned = (u64(a) | u64(b) | u64(d) | u64(workspace)) % 256 == 0;
    if (!aligned || workspace_bytes < algorithm->data[0]) return CUBLAS_STATUS_INVALID_VALUE;
    return product(operation, matrix(a, a_layout), matrix(b, b_layout), matrix(d, d_layout))
        .launch(alpha, beta, stream, workspace, workspace_bytes);
}
