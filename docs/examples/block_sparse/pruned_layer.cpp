// Packs a pruned weight into blocks, and applies it to a batch of sequences: y = x W^T, which is y^T = W x^T.
#include <crosswave/block_sparse.h>

#include <crosswave/crosswave.hpp>
#include <cstdio>

template <class Args>
void run(const crosswave::Handle& handle, const Args& args) {
    const crosswave::Buffer workspace(handle, crosswave::workspace_size(handle, args));
    crosswave::run(handle, args, workspace);
    crosswave::check(cw_stream_synchronize(handle, nullptr)); // before the workspace goes
}

int main() try {
    constexpr int64_t side = 16, features = 64, batch = 2, tokens = 5;
    const crosswave::Handle handle;

    // The weight reverses the features, so only the four blocks on its antidiagonal are kept.
    std::vector<float> weight(features * features);
    for (int64_t row = 0; row < features; ++row) weight[row * features + features - 1 - row] = 1;
    std::vector<float> input(batch * tokens * features);
    for (size_t index = 0; index < input.size(); ++index) input[index] = static_cast<float>(index);
    const crosswave::Buffer dense(handle, weight);
    const crosswave::Buffer x(handle, input);
    const crosswave::Buffer y(handle, x.bytes());

    // With a capacity of 0, the conversion only counts.
    const crosswave::Buffer count(handle, sizeof(int64_t));
    const crosswave::Buffer rows(handle, (features / side + 1) * sizeof(int32_t));
    auto packing = crosswave::make_args<cw_bsr_from_dense_args>();
    packing.dense = crosswave::tensor(dense.data(), CW_F32, {features, features});
    packing.count = crosswave::tensor(count.data(), CW_I64, {1});
    packing.b.row_count = packing.b.column_count = features;
    packing.b.rows = crosswave::tensor(rows.data(), CW_I32, {features / side + 1});
    packing.b.columns = crosswave::tensor(nullptr, CW_I32, {0});
    packing.b.values = crosswave::tensor(nullptr, CW_F32, {0, side, side});
    run(handle, packing);

    const int64_t blocks = count.download<int64_t>()[0];
    const crosswave::Buffer columns(handle, blocks * sizeof(int32_t));
    const crosswave::Buffer values(handle, blocks * side * side * sizeof(float));
    packing.b.columns = crosswave::tensor(columns.data(), CW_I32, {blocks});
    packing.b.values = crosswave::tensor(values.data(), CW_F32, {blocks, side, side});
    run(handle, packing);

    auto layer = crosswave::make_args<cw_bsr_mm_args>();
    layer.a = packing.b;
    layer.b = crosswave::transposed(crosswave::tensor(x.data(), CW_F32, {batch, tokens, features}));
    layer.d = crosswave::transposed(crosswave::tensor(y.data(), CW_F32, {batch, tokens, features}));
    run(handle, layer);

    const std::vector<float> output = y.download<float>();
    bool right = blocks == 4;
    for (int64_t index = 0; index < batch * tokens * features; ++index) {
        right = right && output[index] == input[index - index % features + features - 1 - index % features];
    }
    std::printf("%s on %s: %d blocks, %s\n", cw_last_instance(), handle.device().name, static_cast<int>(blocks),
                right ? "right" : "WRONG");
    return right ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
