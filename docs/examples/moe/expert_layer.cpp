// A SwiGLU expert layer, as in Mixtral, captured once in a graph and replayed on batches of different lengths.
#include <algorithm>
#include <cmath>
#include <crosswave/crosswave.hpp>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>

namespace {

using crosswave::Buffer;
using crosswave::tensor;

constexpr int64_t most_tokens = 24;
constexpr int64_t hidden = 64;
constexpr int64_t inner = 96;
constexpr int32_t experts = 6;
constexpr int32_t top_k = 2;

using Bf16s = std::vector<uint16_t>;

float widened(uint16_t value) {
    const uint32_t bits = uint32_t{value} << 16;
    float wide = 0;
    std::memcpy(&wide, &bits, sizeof wide);
    return wide;
}

Bf16s random_values(std::mt19937& engine, int64_t count, float size) {
    Bf16s values(count);
    for (uint16_t& value : values) {
        const float wide = std::uniform_real_distribution<float>(-size, size)(engine);
        uint32_t bits = 0;
        std::memcpy(&bits, &wide, sizeof bits);
        value = static_cast<uint16_t>(bits >> 16);
    }
    return values;
}

struct Weights {
    Bf16s gate_and_up; // [experts, 2 inner, hidden]
    Bf16s down;        // [experts, hidden, inner]
};

class ExpertLayer {
  public:
    // The caller fills the first three, and reads the last.
    cw_tensor x;
    cw_tensor logits;
    cw_tensor live_tokens;
    cw_tensor y;

    ExpertLayer(cw_handle handle, const Weights& weights) : handle_(handle) {
        x = allocate(CW_BF16, {most_tokens, hidden});
        logits = allocate(CW_BF16, {most_tokens, experts});
        live_tokens = allocate(CW_I32, {1});
        y = allocate(CW_F32, {most_tokens, hidden});

        gating_.logits = logits;
        gating_.topk_ids = sorting_.topk_ids = allocate(CW_I32, {most_tokens, top_k});
        gating_.topk_weights = sorting_.topk_weights = allocate(CW_F32, {most_tokens, top_k});
        gating_.renormalize = 1;

        sorting_.experts = experts;
        sorting_.live_tokens = live_tokens;
        int64_t capacity = 0;
        crosswave::check(cw_moe_sorting_capacity(&sorting_, &capacity));
        sorting_.sorted_token_ids = allocate(CW_I32, {capacity});
        sorting_.sorted_weights = allocate(CW_F32, {capacity});
        sorting_.sorted_expert_ids = allocate(CW_I32, {capacity / sorting_.tile_size});
        sorting_.sorted_count = allocate(CW_I32, {2});
        sorting_.zeroed = y;

        for (cw_moe_gemm_args* product : {&up_, &down_}) {
            product->top_k = top_k;
            product->tile_size = sorting_.tile_size;
            product->sorted_token_ids = sorting_.sorted_token_ids;
            product->sorted_expert_ids = sorting_.sorted_expert_ids;
            product->sorted_count = sorting_.sorted_count;
        }
        const auto* both = static_cast<uint16_t*>(buffers_.emplace_back(handle, weights.gate_and_up).data());
        const std::vector<int64_t> strides = {2 * inner * hidden, hidden, 1};
        up_.a = x;
        up_.gate_weight = tensor(both, CW_BF16, {experts, inner, hidden}, strides);
        up_.weight = tensor(both + inner * hidden, CW_BF16, {experts, inner, hidden}, strides);
        up_.activation = CW_ACTIVATION_SILU;
        up_.d = down_.a = allocate(CW_BF16, {most_tokens, top_k, inner});

        down_.weight = tensor(buffers_.emplace_back(handle, weights.down).data(), CW_BF16, {experts, hidden, inner});
        down_.sorted_weights = sorting_.sorted_weights;
        down_.d = y;
        down_.accumulate = 1; // onto sorting's zeros; allow_atomics would then save a launch

        // The calls run one after another, so they share one workspace.
        workspace_bytes_ =
            std::max({crosswave::workspace_size(handle, gating_), crosswave::workspace_size(handle, sorting_),
                      crosswave::workspace_size(handle, up_), crosswave::workspace_size(handle, down_)});
        workspace_ = buffers_.emplace_back(handle, workspace_bytes_).data();
    }

    void enqueue(cw_stream stream) const {
        crosswave::run(handle_, gating_, workspace_, workspace_bytes_, stream);
        crosswave::run(handle_, sorting_, workspace_, workspace_bytes_, stream);
        crosswave::run(handle_, up_, workspace_, workspace_bytes_, stream);
        crosswave::run(handle_, down_, workspace_, workspace_bytes_, stream);
    }

  private:
    cw_tensor allocate(cw_dtype dtype, const std::vector<int64_t>& sizes) {
        const size_t bytes = std::accumulate(sizes.begin(), sizes.end(), cw_dtype_size(dtype), std::multiplies());
        void* data = buffers_.emplace_back(handle_, bytes).data();
        crosswave::check(cw_fill(handle_, data, 0, bytes, nullptr));
        return tensor(data, dtype, sizes);
    }

    cw_handle handle_;
    std::vector<Buffer> buffers_;
    cw_moe_gating_args gating_ = crosswave::make_args<cw_moe_gating_args>();
    cw_moe_sorting_args sorting_ = crosswave::make_args<cw_moe_sorting_args>();
    cw_moe_gemm_args up_ = crosswave::make_args<cw_moe_gemm_args>();
    cw_moe_gemm_args down_ = crosswave::make_args<cw_moe_gemm_args>();
    void* workspace_ = nullptr;
    size_t workspace_bytes_ = 0;
};

// The same layer on the host, for one token.
std::vector<double> expected_row(const Weights& weights, const uint16_t* x, const uint16_t* logits) {
    std::vector<int> order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int first, int second) {
        return std::pair(-widened(logits[first]), first) < std::pair(-widened(logits[second]), second);
    });
    order.resize(top_k);
    double total = 0;
    for (const int expert : order) total += std::exp(widened(logits[expert]));

    std::vector<double> y(hidden);
    for (const int expert : order) {
        for (int64_t unit = 0; unit < inner; ++unit) {
            const uint16_t* gate_row = &weights.gate_and_up[(2 * inner * expert + unit) * hidden];
            double gate = 0;
            double up = 0;
            for (int64_t index = 0; index < hidden; ++index) {
                gate += widened(gate_row[index]) * widened(x[index]);
                up += widened(gate_row[inner * hidden + index]) * widened(x[index]);
            }
            const double activated = std::exp(widened(logits[expert])) / total * gate / (1 + std::exp(-gate)) * up;
            for (int64_t index = 0; index < hidden; ++index) {
                y[index] += widened(weights.down[(expert * hidden + index) * inner + unit]) * activated;
            }
        }
    }
    return y;
}

} // namespace

int main() try {
    const crosswave::Handle handle;
    const crosswave::Stream stream(handle);
    std::mt19937 engine(1);
    const Weights weights{random_values(engine, 2 * inner * hidden * experts, 0.25F),
                          random_values(engine, hidden * inner * experts, 0.25F)};
    const ExpertLayer layer(handle, weights);
    layer.enqueue(nullptr); // loads the kernels, which a capture may not
    crosswave::check(cw_stream_synchronize(handle, nullptr));
    const crosswave::Graph graph(handle, stream, [&] { layer.enqueue(stream); });

    bool agrees = true;
    for (const int32_t tokens : {24, 1, 9}) {
        const Bf16s x = random_values(engine, tokens * hidden, 1);
        const Bf16s logits = random_values(engine, tokens * experts, 3);
        std::vector<float> y(tokens * hidden);
        crosswave::check(cw_copy(handle, layer.x.data, x.data(), 2 * x.size(), stream));
        crosswave::check(cw_copy(handle, layer.logits.data, logits.data(), 2 * logits.size(), stream));
        crosswave::check(cw_copy(handle, layer.live_tokens.data, &tokens, sizeof tokens, stream));
        graph.launch(stream);
        crosswave::check(cw_copy(handle, y.data(), layer.y.data, 4 * y.size(), stream));
        stream.synchronize();

        double worst = 0;
        for (int64_t token = 0; token < tokens; ++token) {
            const std::vector<double> expected = expected_row(weights, &x[token * hidden], &logits[token * experts]);
            for (int64_t index = 0; index < hidden; ++index) {
                const double error = std::abs(y[token * hidden + index] - expected[index]);
                agrees = agrees && error < 0.02; // the activations between the two products are rounded to bf16
                worst = std::max(worst, error);
            }
        }
        std::printf("%2d tokens on %s: the largest error is %.4f\n", tokens, handle.device().name, worst);
    }
    return agrees ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
