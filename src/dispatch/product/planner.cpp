// The planner's choice of a kernel, and of how it reads its operands. tiles.cpp has the schedule and its cost.
#include "dispatch/product/planner.hpp"

#include "platform/device/instructions.hpp"

namespace cw {
namespace {

constexpr int64_t most_packed_bytes = int64_t{INT32_MAX} * chunk_bytes;

// An operand as lines of neighbouring elements.
struct Lines {
    int64_t count;
    int64_t length;
    int64_t stride;
    int64_t element_stride;
};

Lines lines_of(const MatrixView& view) {
    if (view.major == Major::k) return {view.outer, view.depth, view.outer_stride, view.k_stride};
    return {view.depth, view.outer, view.k_stride, view.outer_stride};
}

double bytes_of(const MatrixView& view, int64_t batches) {
    return static_cast<double>(view.batch_stride != 0 ? batches : 1) * static_cast<double>(view.outer) *
           static_cast<double>(view.depth) * view.element_bytes();
}

bool splits_cache_lines(const MatrixView& view) {
    return std::max(view.outer_stride, view.k_stride) * view.element_bytes() % step_bytes != 0;
}

// On a compute unit of an H100.
double finishing_time(const Epilogue& epilogue) {
    const cw_activation activation = epilogue.activation;
    const bool is_curved = activation != CW_ACTIVATION_NONE && activation != CW_ACTIVATION_RELU &&
                           activation != CW_ACTIVATION_SQUARED_RELU;
    return (is_curved ? 8e-5 : 0) + (epilogue.c.present() ? 6e-5 : 0) + (epilogue.bias.present() ? 1e-5 : 0);
}

} // namespace

const char* ProductPlanner::choose_types(OperandFormat a, OperandFormat b) {
    a_ = a;
    b_ = b;
    DtypeSet taken = 0;
    for (const ProductKernel& candidate : kernels_) {
        const KernelProfile& profile = candidate.profile;
        if (!device_.is(profile.targets)) continue;
        taken |= profile.a.dtypes;
        if (!profile.a.takes(a) || !profile.b.takes(b)) continue;
        kernel_ = profile;
        kernel_.resident = std::min(profile.resident, device_.unit_shared_bytes() / profile.shared_bytes);
        return workers() == 0 ? "the device has too few compute units" : nullptr;
    }
    if (taken == dtype_set<float>) return "it takes f32 only";
    return taken == sixteen_bit_dtypes ? "it takes f16 and bf16 only" : "it is not built for these types";
}

const char* ProductPlanner::choose_coded_types(OperandFormat a, OperandFormat b) {
    const char* const refusal = choose_types(a, b);
    if (refusal == nullptr || !is_code(a.dtype) || has_integer_sums(a, b)) return refusal;
    return choose_types({CW_BF16, 16}, b) == nullptr && kernel_.b.widens ? nullptr : refusal;
}

const ProductKernel* ProductPlanner::find(Major a, Major b) const {
    for (const ProductKernel& candidate : kernels_) {
        const KernelProfile& profile = candidate.profile;
        const bool has_majors = profile.access == Access::elements || (profile.a.major == a && profile.b.major == b);
        if (has_majors && device_.is(profile.targets) && profile.a.takes(a_) && profile.b.takes(b_)) return &candidate;
    }
    return nullptr;
}

bool ProductPlanner::reads_outer_major(Side side) const {
    return side == Side::a ? reads(Major::outer, Major::k) : reads(Major::k, Major::outer);
}

bool ProductPlanner::is_readable(const MatrixView& view) const {
    const int element_bytes = view.element_bytes();
    const Lines lines = lines_of(view);
    const int elements = chunk_bytes / element_bytes;
    if ((lines.element_stride != 1 && lines.length != 1) || (lines.stride < lines.length && lines.count != 1) ||
        (lines.stride | view.batch_stride) % elements != 0 || !is_aligned(view.data, chunk_bytes)) {
        return false;
    }
    if (kernel_.access == Access::tma) return std::max(lines.stride, view.batch_stride) * element_bytes >> 40 == 0;
    const int tile_lines = view.major == Major::k ? std::max(kernel_.m, kernel_.n) : kernel_.k;
    return lines.length % elements == 0 &&
           std::min<int64_t>(lines.count, tile_lines) * lines.stride * element_bytes < window_bytes;
}

bool ProductPlanner::reads_in_place(MatrixView& view, Side side) const {
    if (kernel_.access == Access::elements || is_readable(view)) return true;
    if (view.outer_stride == 1 && view.k_stride != 1 && reads_outer_major(side)) view.major = Major::outer;
    return is_readable(view);
}

const char* ProductPlanner::make_readable(MatrixView& view, Side side) {
    if (reads_in_place(view, side)) return nullptr;

    // Long lines start on a cache line, so that a step never straddles two.
    const int element_bytes = view.element_bytes();
    const Lines lines = lines_of(view);
    const int64_t length = round_up(lines.length, chunk_bytes / element_bytes);
    const int64_t pitch = length * element_bytes < step_bytes ? length : round_up(length, step_bytes / element_bytes);
    const int64_t batches = view.batch_stride != 0 ? view.batches : 1;
    if (batches * lines.count * pitch * element_bytes > most_packed_bytes) {
        return "an operand needs a packed copy of 32 GiB or more";
    }

    view.data = pack(
        {view.data, batches, lines.count, lines.length, view.batch_stride, lines.stride, lines.element_stride, pitch},
        element_bytes);
    const bool k_major = view.major == Major::k;
    (k_major ? view.depth : view.outer) = length;
    view.batch_stride = batches > 1 ? lines.count * pitch : 0;
    view.outer_stride = k_major ? pitch : 1;
    view.k_stride = k_major ? 1 : pitch;
    return is_readable(view) ? nullptr : "a tile of an operand spans 2 GiB or more";
}

void* ProductPlanner::pack(PackJob job, int element_bytes) {
    const int64_t bytes = job.batches * job.lines * job.pitch * element_bytes;
    // A read that is not along a line fetches a sector for each element.
    const double traffic = job.element_stride <= 1 ? 2 : 8;
    add_cost((pack_count_ == 0 ? launch_cost : 0) + memory_time(traffic * static_cast<double>(bytes)));
    job.destination = reserve(bytes);
    packs_[pack_count_++] = job;
    packed_element_bytes_ = element_bytes;
    return job.destination;
}

const char* ProductPlanner::plan_matrices(MatrixView& a, MatrixView& b, int64_t batches, const Epilogue& epilogue,
                                          TileSchedule& schedule) {
    if (kernel_.access != Access::elements) {
        if (a.depth == 0) return "there is nothing to sum";
        if (std::max({a.outer, b.outer, a.depth}) >= schedule_limit) return "a size is 2^30 or more";
    }
    a.batches = b.batches = batches;
    const double bytes = bytes_of(a, batches) + bytes_of(b, batches) +
                         bytes_of({nullptr, epilogue.d.first.dtype, a.outer, b.outer, 1}, batches);
    const ProductSize size{batches,
                           a.outer,
                           b.outer,
                           a.depth,
                           bytes,
                           splits_cache_lines(a) || splits_cache_lines(b),
                           finishing_time(epilogue)};
    if (const char* refusal = deal_tiles(size, split_, schedule)) return refusal;
    if (const char* refusal = make_readable(a, Side::a)) return refusal;
    return make_readable(b, Side::b);
}

void ProductPlanner::launch_product(const void* arguments, Major a, Major b) {
    const ProductKernel* chosen = find(a, b);
    if (chosen == nullptr) fail(CW_INTERNAL_ERROR, "a product was planned for majors that it has no kernel for");
    if (pack_count_ != 0) pack_operands(*queue_, packs_[0], packs_[1], packed_element_bytes_);
    chosen->launch(*queue_, arguments, blocks_, chosen->pair);
}

std::map<int, TargetSet> targets_by_shared_bytes(const std::vector<ProductKernel>& kernels) {
    std::map<int, TargetSet> rows;
    for (TargetSet target = 1; target <= all_targets; target *= 2) {
        int most = -1;
        for (const ProductKernel& kernel : kernels) {
            if ((kernel.profile.targets & target) != 0) most = std::max(most, kernel.profile.shared_bytes);
        }
        if (most >= 0) rows[most] |= target;
    }
    return rows;
}

} // namespace cw
