// Hopper.
#include "ops/block_sparse/plan.hpp"
#include "ops/block_sparse/wgmma_kernel.hpp"

namespace cw::block_sparse {
namespace {

bool is_one_matrix(const Stack& stack, int64_t rows) {
    return stack.blocks == 1 || stack.block_stride == rows * stack.row_stride;
}

const Shifts& batch_strides(const Product& product) { return product.batches.axes[0].strides; }

int64_t blocks_a_batch(const Product& product) {
    return product.a.block_stride == 0 ? 0 : batch_strides(product).a / product.a.block_stride;
}

int64_t blocks_in_all_batches(const Product& product) {
    return (product.batches.count - 1) * blocks_a_batch(product) + product.a.blocks;
}

// What a tensor map of three axes cannot describe.
const char* refusal_of(const Product& product, int tile_rows) {
    const Stack& a = product.a;
    const Stack& b = product.b;
    const Shifts& strides = batch_strides(product);
    if (product.height % tile_rows != 0) return "the blocks' height is no multiple of the tile's";
    if (product.depth % step_depth<Half> != 0) return "the blocks' width is no multiple of 64";
    if (product.batches.rank > 1) return "the batch axes do not merge into one";
    if (strides.a != blocks_a_batch(product) * a.block_stride) return "a's batches are not whole blocks apart";
    if (!is_one_matrix(b, product.depth)) return "b's blocks do not continue each other's rows";
    const int64_t k = b.blocks * product.depth;
    if (std::max({k, product.pattern.rows * product.height, blocks_in_all_batches(product)}) >= schedule_limit) {
        return "a size is 2^30 or more";
    }
    const bool b_overlaps =
        product.b_chunks == Chunks::along_rows ? b.row_stride < product.n : product.n > 1 && b.column_stride < k;
    if (a.row_stride < product.depth || b_overlaps) return "an operand's lines overlap";
    if (std::max({a.row_stride, a.block_stride, b.row_stride, b.column_stride, strides.b}) >> 39 != 0) {
        return "a stride is 2^40 bytes or more";
    }
    return nullptr;
}

BoxOutput box_output(const Product& product) {
    const Stack& d = product.d;
    if (!is_one_matrix(d, product.height)) return {{}, false};
    return BoxOutput::make({.d = OutputMatrix::make(d.first, batch_strides(product).d, d.row_stride, d.column_stride),
                            .c = {product.c.first},
                            .rows = d.blocks * product.height,
                            .columns = product.n},
                           product.batches.count);
}

template <int M>
struct WgmmaTiling {
    using Kernel = WgmmaKernel<M>;
    using Arch = Hopper;
    static constexpr int shared_bytes = shared_bytes_of<Kernel>;

    static KernelProfile profile(const Device& /*device*/) {
        return {
            {.m = M, .n = Kernel::n, .k = step_depth<Half>, .steps_in_flight = Kernel::stages - 1, .persistent = true},
            Access::boxes,
            false};
    }

    static void multiply(const Queue& queue, const Product& product, const Plan& plan) {
        MatrixView b = plan.b;
        b.depth *= product.b.blocks;
        b.batch_stride = batch_strides(product).b;
        const int grid = within_tile(plan.tiles, queue.device.compute_units);
        launch<Kernel>(queue, {grid},
                       {BoxSource<M>::make(plan.a, Major::k, blocks_in_all_batches(product)),
                        BoxSource<Kernel::n>::make(b, plan.b_major, product.batches.count), box_output(product),
                        plan.walk, product, static_cast<int>(blocks_a_batch(product)), grid});
    }
};

template <int M>
struct WgmmaRow : Row<WgmmaTiling<M>, true> {
    static Offer assess(const Device& device, const Product& product) {
        const Offer offer = Row<WgmmaTiling<M>, true>::assess(device, product);
        const char* refusal = offer.refusal != nullptr ? offer.refusal : refusal_of(product, M);
        return refusal != nullptr ? Offer::refuse(refusal) : offer;
    }
};

} // namespace

void add_wgmma_instances(Table<Product>& table) {
    table.add<WgmmaRow<64>>("wgmma_64x256_balanced");
    table.add<WgmmaRow<128>>("wgmma_128x256_balanced");
}

} // namespace cw::block_sparse
