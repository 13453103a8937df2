// The launches around every instance's own.
#include "ops/moe/combine_kernel.hpp"
#include "ops/moe/list_kernels.hpp"

namespace cw::moe {
namespace {

template <int WaveSize>
void join_tiles(const Queue& queue, const Strips& strips) {
    if constexpr (built_for<Wave<WaveSize>>) {
        if (queue.device.wave_size() == WaveSize) launch<JoinTiles<WaveSize>>(queue, {1}, strips);
    }
}

} // namespace

void execute(const Queue& queue, const Product& product, Plan plan, void* workspace, Multiply multiply) {
    ProductParams& params = plan.params;
    Strips& strips = params.strips;
    const SortedList& list = product.list;
    const bool sums_later = plan.terms_offset != Plan::absent;
    if (sums_later) {
        params.epilogue.terms.first.data = workspace_part(workspace, plan.terms_offset);
        params.index.entries = workspace_part<int>(workspace, plan.index_offset);
    }

    if (plan.strips_offset != Plan::absent) {
        strips.joined_count = workspace_part<int>(workspace, plan.strips_offset);
        strips.joined_starts = workspace_part<StripStart>(workspace, plan.strips_offset) + 1;
        join_tiles<32>(queue, strips);
        join_tiles<64>(queue, strips);
    }
    if (plan.rows_offset != Plan::absent) {
        params.a.first.data = workspace_part(workspace, plan.rows_offset);
        if (plan.addresses_offset != Plan::absent) {
            plan.addresses = workspace_part<RowAddress>(workspace, plan.addresses_offset);
        }
        const int64_t blocks = int64_t{plan.likely_strips} * strips.rows / CopyRows::rows_a_block;
        launch<CopyRows>(
            queue, {blocks},
            {strips, product.a, params.a, plan.addresses, params.epilogue.terms, params.index, blocks, product.bad});
    } else {
        params.bad = product.bad;
    }

    multiply(queue, plan);

    if (sums_later) {
        const int columns = product.epilogue.columns;
        launch<CombineTerms>(queue, {int64_t{list.tokens} * divide_up(columns, CombineTerms::columns_a_block)},
                             {list, params.index, params.epilogue.terms, params.epilogue.split_stride,
                              params.schedule.splits, product.epilogue.terms, columns, product.accumulates});
    }
}

} // namespace cw::moe
