// The host's side of every instance: what it refuses, what it costs, and how its launches and workspace are laid out.
#pragma once

#include "dispatch/table.hpp"
#include "dispatch/workspace.hpp"
#include "ops/attention/geometry.hpp"
#include "platform/host/device.hpp"
#include "platform/numbers/number.hpp"

namespace cw::attention {

// A block's tile, and what the cost model must know of its kernel.
struct Profile {
    int size;
    int own_lines;
    int other_lines;
    int resident;
    Options options;
    bool any_strides;
    double efficiency; // its share of the chip's matrix rate
    int value_size = size;
    bool packs_groups = false; // its lines are the queries of all the heads of a group
    int steps_in_flight = 1;
};

// Null if the kernel takes the problem.
const char* refusal(const Profile& kernel, const Forward& problem);
const char* refusal(const Profile& kernel, const Backward& problem);

// Packed f32 in the workspace, which is null when only the size matters.
View add_floats(WorkspaceLayout& layout, void* workspace, int64_t batches, int heads, int rows, int columns);

Order make_order(const Device& device, const Inputs& in, int own_lines, bool owns_keys);

// `products` is how many matrix products the instance spends on a tile of scores.
double estimate(const Device& device, const Profile& kernel, const Inputs& in, int products, int splits = 1);
double estimate_backward(const Device& device, const Profile& kernel, const Inputs& in, int products);

// 0 unless all heads share a bias.
size_t mask_extent_bytes(const Inputs& in);
MaskExtents find_mask_extents(const Queue& queue, const Inputs& in, void* workspace);

// Each split of the keys writes a normalised f32 result as if it were another batch.
struct Splits {
    int count = 1;
    View o{};
    View lse{}; // two columns, the top score and the total, as a far top would swallow the total's logarithm
    size_t workspace_bytes = 0;

    [[nodiscard]] bool exist() const { return o.present(); }
};

// One split means that there is no use in more.
Splits plan_splits(const Device& device, const Profile& kernel, const Forward& problem, void* workspace);
void combine_splits(const Queue& queue, const Forward& problem, const Splits& splits);
double estimate_decoding(const Device& device, const Profile& kernel, const Inputs& in, int splits);

struct GroupParts {
    Backward problem; // whose dK and dV are in the workspace, with a head for each part
    size_t workspace_bytes;
    double added_cost;
};

// At least two.
GroupParts plan_group_parts(const Device& device, const Profile& kernel, const Backward& problem, void* workspace);
void sum_group_parts(const Queue& queue, const Backward& whole, const Backward& parts);

// A dbias of too few tiles to fill the chip is summed in parts, each written as if it were more batches.
// Where the queries share it, `sums` has some rows for each of its own, which are parts too.
struct BiasParts {
    int count = 1;
    int terms = 0;       // of the whole sum
    int query_tiles = 0; // of dbias
    int key_tiles = 0;
    int summed_tiles = 1; // of one head's scores, in a tile of dbias
    int summed_key_tiles = 1;
    bool sums_queries = false;
    bool sums_keys = false;
    int64_t blocks = 0;
    View sums{};

    [[nodiscard]] bool are_final() const { return count == 1 && !sums_queries && !sums_keys; }
};

struct BackwardPlan {
    Statistics statistics;
    BiasParts bias;
    size_t workspace_bytes;
};

// A tile of dbias is `bias_lines` square.
BackwardPlan plan_backward(const Device& device, int bias_lines, const Backward& problem, void* workspace);
void gather_statistics(const Queue& queue, const Backward& problem, const Statistics& statistics);
// For Hopper's instances too: wgmma and mma.sync give a product the same bits. See origin_kernel.hpp.
void find_origins_by_mma(const Queue& queue, const Backward& problem, const Statistics& statistics, bool folds_scale);
// `unit` is that of the origins.
void sum_sink_gradients(const Queue& queue, const Backward& problem, const Statistics& statistics, float unit);
void sum_bias_parts(const Queue& queue, const Backward& problem, const BiasParts& parts);

template <class Visit>
void dispatch_input_type(const Inputs& in, const Visit& visit) {
    if (in.dtype() == CW_F16) return visit(Half{});
    visit(BFloat16{});
}

void add_wgmma_instances(Table<Forward>& table);
void add_wgmma_instances(Table<Backward>& table);
void add_paired_instances(Table<Backward>& table);
void add_decode_instances(Table<Forward>& table);
void add_mma_instances(Table<Forward>& table);
void add_mma_instances(Table<Backward>& table);
void add_pipelined_instances(Table<Forward>& table);
void add_mfma_instances(Table<Forward>& table);
void add_mfma_instances(Table<Backward>& table);
void add_wmma_instances(Table<Forward>& table);
void add_wmma_instances(Table<Backward>& table);
void add_fma_instances(Table<Forward>& table);
void add_fma_instances(Table<Backward>& table);
void add_sliced_instances(Table<Forward>& table);
void add_sliced_instances(Table<Backward>& table);

} // namespace cw::attention
