// The calls of the CUDA driver that CuPy makes: loading modules, and launching their kernels.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>

#include "kernel.hpp"
#include "streams.hpp"

// The runtime and the driver give each error the same number.
CUresult cuGetErrorName(CUresult error, const char** name) {
    return *name = cudaGetErrorName(cudaError_t(error)), CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
    return *text = cudaGetErrorString(cudaError_t(error)), CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    return *context = CUcontext(u64(current_card + 1)), CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* card) { return *card = current_card, CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    if (!strstr((const char*)image, ".version")) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    return *module = CUmodule(read_module((const char*)image)), CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    Lock lock(card_mutex);
    try {
        *function = CUfunction(read_kernel(*(Module*)module, name));
    } catch (const std::exception& error) {
        fprintf(stderr, "The software card cannot read %s: %s\n", name, error.what());
        return CUDA_ERROR_INVALID_PTX;
    }
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    const Kernel& kernel = *(Kernel*)function;
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = kernel.most_threads; break;
        case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = kernel.static_shared_bytes; break;
        default: return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    Kernel& kernel = *(Kernel*)function;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (value < 0 || value + int(kernel.static_shared_bytes) > most_shared_bytes())
        return CUDA_ERROR_INVALID_VALUE;
    return kernel.most_dynamic_shared_bytes = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(
    CUfunction function, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x, u32 block_y, u32 block_z,
    u32 shared_bytes, CUstream handle, void** arguments, void**
) {
    Lock lock(card_mutex);
    Kernel* const kernel = (Kernel*)function;
    const u64 n_threads = u64(block_x) * block_y * block_z;
    // Less 1, a size of 0 wraps round and is too large.
    if (grid_x - 1 >= 0x7fffffff || grid_y - 1 >= 0xffff || grid_z - 1 >= 0xffff ||
        n_threads - 1 >= kernel->most_threads || shared_bytes > kernel->most_dynamic_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;

    Launch launch{kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes};
    launch.parameters.resize(kernel->parameter_bytes);
    for (auto [offset, size] : kernel->parameters)
        memcpy(&launch.parameters[offset], *arguments++, size);
    Stream& stream = stream_of(handle);
    counter("launches") += !stream.capture;
    return CUresult(submit(stream, {cudaGraphNodeTypeKernel, [=]() mutable { run_grid(launch); }}));
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
    Graph& graph = *(Graph*)handle;
    *count = nodes ? std::min(*count, graph.size()) : graph.size();
    for (size_t k = 0; nodes && k < *count; ++k) nodes[k] = CUgraphNode(&graph[k]);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
    return *type = CUgraphNodeType(((Work*)node)->type), CUDA_SUCCESS;
}
