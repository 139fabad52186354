"""The cuBLASLt calls that the engine makes, on the host. Matrices are by columns, as in BLAS.

The engine passes ctypes values, and this takes them as the C prototypes would.
"""

import ctypes
from types import SimpleNamespace

import numpy as np

DTYPES = {0: np.float32, 1: np.float64, 14: np.uint16}
# Compute type, scale type, the type of A and B, and that of C.
SUPPORTED = {(68, 0, 0, 0), (77, 0, 0, 0), (68, 0, 14, 0), (70, 1, 1, 1)}
TF32, TRANSPOSE_A, TRANSPOSE_B, MOST_WORKSPACE = 77, 3, 4, 1


class HostCublasLt:
    def __init__(self, card):
        self.card, self.objects, self.kinds = card, {}, []

    def cublasLtCreate(self, result, **fields):
        result._obj.value = max(self.objects, default=0) + 1
        self.objects[result._obj.value] = SimpleNamespace(attributes={}, **fields)

    cublasLtMatmulPreferenceCreate = cublasLtCreate

    def cublasLtMatmulDescCreate(self, result, compute, scale):
        self.cublasLtCreate(result, compute=compute.value, scale=scale.value)

    def cublasLtMatrixLayoutCreate(self, result, kind, rows, cols, leading):
        assert [ctypes.sizeof(x) for x in (rows, cols, leading)] == [8, 8, 8]
        assert leading.value >= rows.value
        shape = rows.value, cols.value
        self.cublasLtCreate(result, kind=kind.value, shape=shape, leading=leading.value)

    def cublasLtMatmulDescSetAttribute(self, descriptor, name, value, size):
        assert size.value == {TRANSPOSE_A: 4, TRANSPOSE_B: 4, MOST_WORKSPACE: 8}[name.value]
        self.objects[descriptor.value].attributes[name.value] = value._obj.value

    cublasLtMatmulPreferenceSetAttribute = cublasLtMatmulDescSetAttribute

    def cublasLtMatmulDescDestroy(self, descriptor):
        self.objects[descriptor.value] = None

    cublasLtMatrixLayoutDestroy = cublasLtMatmulPreferenceDestroy = cublasLtMatmulDescDestroy

    def cublasLtMatmulAlgoGetHeuristic(self, handle, operation, a, b, c, d, preference, *answer):
        _, result, found = answer
        operation, a, b, c = (self.objects[x.value] for x in (operation, a, b, c))
        self.kinds.append((operation.compute, operation.scale, a.kind, c.kind))
        assert (self.kinds[-1] in SUPPORTED, a.kind, ctypes.sizeof(result._obj)) == (
            True,
            b.kind,
            96,
        )
        found._obj.value = 1

    def cublasLtMatmul(self, handle, operation, alpha, a, a_as, b, b_as, beta, c, c_as, *rest):
        d, d_as, _algorithm, workspace, workspace_bytes, stream = rest
        assert (alpha._obj.value, beta._obj.value, c.value) == (1, 0, d.value)
        assert workspace.value
        assert workspace_bytes.value
        operation = self.objects[operation.value]
        a, b, d = self._matrix(a, a_as), self._matrix(b, b_as), self._matrix(d, d_as)

        def operand(matrix, transposed):
            if matrix.dtype == np.uint16:
                matrix = (matrix.astype(np.uint32) << 16).view(np.float32)
            elif operation.compute == TF32:  # It keeps ten bits of the mantissa.
                matrix = ((matrix.view(np.uint32) + 2**12) >> 13 << 13).view(np.float32)
            return matrix.T if operation.attributes[transposed] else matrix

        def multiply():
            np.matmul(operand(a, TRANSPOSE_A), operand(b, TRANSPOSE_B), out=d)

        self.card.streams[stream.value or 0].enqueue(multiply)

    def _matrix(self, address, layout):
        layout = self.objects[layout.value]
        (rows, cols), dtype = layout.shape, np.dtype(DTYPES[layout.kind])
        size = ((cols - 1) * layout.leading + rows) * dtype.itemsize
        memory = (ctypes.c_char * size).from_address(address.value)
        strides = dtype.itemsize, layout.leading * dtype.itemsize
        return np.ndarray((rows, cols), dtype, memory, strides=strides)
