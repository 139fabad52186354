// The WMMA instructions for TF32 and bfloat16, as the PTX manual defines them.
//
// The manual leaves open which number of a matrix lies in which register of which lane. Here that
// is scrambled, differently for each matrix, layout and shape, so code that assumes an order fails.
#include <cstring>

#include "memory.hpp"
#include "opcode.hpp"

namespace {

enum Matrix { A, B, C };
enum Variant { BFLOAT16 = 1, A_BY_COLUMNS = 2, B_BY_COLUMNS = 4, C_BY_COLUMNS = 8 };
constexpr int SIDE = 16;  // Of a result.
using Numbers = float[SIDE][SIDE];

struct Fragment {
    bool by_columns;
    int rows, cols, item_bytes, n_registers, scramble;

    Fragment(Matrix matrix, int variant) : by_columns(variant & A_BY_COLUMNS << matrix) {
        const int depth = variant & BFLOAT16 ? 16 : 8;
        rows = matrix == B ? depth : SIDE, cols = matrix == A ? depth : SIDE;
        item_bytes = matrix != C && variant & BFLOAT16 ? 2 : 4;
        n_registers = rows * cols * item_bytes / 4 / LANES;
        // Totals are the same in registers, however they lie in memory.
        scramble = 37 + 2 * (matrix + 3 * (variant & BFLOAT16) + 6 * (by_columns && matrix != C));
    }

    // visit(row, col, bytes), for the bytes of each number in the registers from `first` on.
    template <class Visit> void each(Warp& warp, const Operand* first, Visit visit) const {
        const int per_register = 4 / item_bytes;
        for (int item = 0; item < rows * cols; ++item) {
            const int place = (item * scramble + 11) % (rows * cols), slot = item / LANES;
            char* const cell = (char*)(warp[first[slot / per_register]] + item % LANES);
            visit(place / cols, place % cols, cell + slot % per_register * item_bytes);
        }
    }
};

u64 same_in_every_lane(const u64* cells, u64 used_bits) {
    if (std::any_of(cells, cells + LANES, [&](u64 cell) { return (cell ^ *cells) & used_bits; }))
        throw Fault("an address or a stride that differs within a warp");
    return *cells & used_bits;
}

// The operands are the fragment's registers, and perhaps a stride.
template <Matrix matrix, Access access> void load_or_store(const Instruction& i, Warp& warp, Mask) {
    const Fragment fragment(matrix, i.variant);
    const u64 base = same_in_every_lane(warp[i.address], i.space == SHARED ? ~u32(0) : ~u64(0));
    const u64 address = generic_address(i.space, base + i.offset);
    const int least = fragment.by_columns ? fragment.rows : fragment.cols;
    const bool has_stride = i.n_operands > fragment.n_registers;
    const int stride =
        has_stride ? same_in_every_lane(warp[i.operands[i.n_operands - 1]], ~u32(0)) : least;
    if (stride < least) throw Fault("a stride below the width of its matrix");
    // PTX aligns each row to a lane's part of the fragment, and CUDA's guide the first to 32 bytes.
    if (stride * fragment.item_bytes % (4 * fragment.n_registers)) throw Fault("a misaligned stride");
    if (address % 32) throw Fault("a misaligned address");
    fragment.each(warp, i.operands.data(), [&](int row, int col, char* item) {
        const u64 index = fragment.by_columns ? u64(col) * stride + row : u64(row) * stride + col;
        const u64 size = fragment.item_bytes;
        char* const place = locate_generic(warp, address + index * size, size, access);
        access == Access::read ? memcpy(item, place, size) : memcpy(place, item, size);
    });
}

// Read a matrix from the registers at `operand`, and move that past them.
void take(Matrix matrix, const Instruction& i, Warp& warp, const Operand*& operand, Numbers into) {
    const Fragment fragment(matrix, i.variant);
    const u32 used_bits = matrix == C ? ~0u : ~0u << 13;  // TF32 ignores the rest.
    fragment.each(warp, operand, [&](int row, int col, const char* item) {
        u32 bits = 0;
        memcpy((char*)&bits + 4 - fragment.item_bytes, item, fragment.item_bytes);
        into[row][col] = std::bit_cast<float>(bits & used_bits);
    });
    operand += fragment.n_registers;
}

// The operands are the fragments d, a, b and c, for d = a @ b + c.
void multiply_add(const Instruction& i, Warp& warp, Mask) {
    const Fragment result(C, i.variant);
    const Operand* operand = &i.operands[result.n_registers];
    Numbers a, b, c;
    take(A, i, warp, operand, a), take(B, i, warp, operand, b), take(C, i, warp, operand, c);
    for (int row = 0; row < SIDE; ++row)
        for (int k = 0, depth = Fragment(A, i.variant).cols; k < depth; ++k)
            for (int col = 0; col < SIDE; ++col) c[row][col] += a[row][k] * b[k][col];
    result.each(warp, i.operands.data(), [&](int row, int col, char* item) {
        memcpy(item, &c[row][col], sizeof(float));
    });
}

// Take an opcode's next layout, and say whether it is by columns.
bool take_layout(Opcode& op) {
    const auto found = std::ranges::find_if(op.modifiers, [](auto x) { return x == "row" || x == "col"; });
    if (found == op.modifiers.end()) throw Fault("WMMA without a layout");
    const bool by_columns = *found == "col";
    return op.modifiers.erase(found), by_columns;
}

}  // namespace

Action tensor_core_action(Opcode& op, Instruction& i) {
    if (op.name != "wmma" || compute_capability() < 80) return nullptr;
    const int shape = op.take_any({"m16n16k8", "m16n16k16"});
    if (shape < 0 || !op.take("sync") || !op.take("aligned")) return nullptr;
    const bool has_inputs = shape ? i.text.find(".bf16") != i.text.npos : op.take("tf32");
    i.variant = shape * BFLOAT16, i.flow = Flow::whole_warp;
    if (op.take("mma")) {
        i.variant |= take_layout(op) * A_BY_COLUMNS;
        i.variant |= take_layout(op) * B_BY_COLUMNS;
        return has_inputs && i.n_operands == 24 ? multiply_add : nullptr;
    }
    const bool loads = op.take("load");
    const int matrix = loads ? op.take_any({"a", "b", "c"}) : op.take("store") && op.take("d") ? C : -1;
    if (matrix < 0 || !(matrix == C ? op.type.kind == 'f' && op.type.bits == 32 : has_inputs)) return nullptr;
    i.variant |= take_layout(op) * A_BY_COLUMNS << matrix, i.space = take_space(op);
    if (!loads) return load_or_store<C, Access::write>;
    return matrix == A ? load_or_store<A, Access::read>
         : matrix == B ? load_or_store<B, Access::read> : load_or_store<C, Access::read>;
}
