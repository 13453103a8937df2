#include "ops/sparse/counting.hpp"

#include "ops/sparse/bad_data.hpp"

namespace cw::sparse {

struct CountBadData : ItemKernel {
    using Params = Matrix;

    static CW_DEVICE void run(const Matrix& a, SharedStorage& /*shared*/, int64_t block) {
        const int64_t item = item_of(block);
        count_if_bad_in_order(a, item);
        if (a.compressed && item < a.row_count) add_to_counter(a.bad_count, int{has_bad_offsets(a, 0, item)});
    }
};

struct AddToCounter : ItemKernel {
    using Params = PlanCount;

    static CW_DEVICE void run(const PlanCount& params, SharedStorage& /*shared*/, int64_t /*block*/) {
        if (thread_index() == 0) atomic_add(params.bad_count, params.count);
    }
};

void count_bad_data(const Queue& queue, const Matrix& a) {
    if (a.bad_count != nullptr) launch<CountBadData>(queue, ItemKernel::grid_for(std::max(a.entries, a.row_count)), a);
}

void count_planned(const Queue& queue, const PlanCount& count) {
    if (count.count != 0 && count.bad_count != nullptr) launch<AddToCounter>(queue, {1}, count);
}

} // namespace cw::sparse
