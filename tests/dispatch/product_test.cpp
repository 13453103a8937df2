// What all the products share: their epilogues' activations, and their kernels' frames.
#include <array>
#include <cmath>

#include "support/testing.hpp"

namespace {

bool is_built(const std::string& operation) { return std::ranges::count(crosswave::operations(), operation) != 0; }

TEST_CASE("every product applies tanh-GELU and squared ReLU", "[small]") {
    for (const auto& [operation, keys] : {std::pair{"gemm", "m=20 n=40 k=64 bias=columns"},
                                          {"scaled_gemm", "m=20 n=40 k=128"},
                                          {"weight_only_gemm", "m=5 n=40 k=128"},
                                          {"moe_gemm", "tokens=6 experts=2 n=24 k=64 gated=1"},
                                          {"bsr_mm", "block=64 m=128 k=128 n=24 density=0.5 beta=1"},
                                          {"bsr_mm", "block=64 m=64 k=64 n=24 density=1"},
                                          {"scatter_mm", "m=16 k=16 n=8 d_blocks=2"},
                                          {"conv2d", "height=5 width=5 channels=8 filters=16 dtype=f16"}}) {
        if (!is_built(operation)) continue;
        for (const char* activation : {" activation=gelu_tanh", " activation=squared_relu"}) {
            testing::Sweep(operation).check(std::string(keys) + activation);
        }
    }
}

TEST_CASE("the two activations' values", "[small]") {
    problems::Array inputs(CW_F32, {4});
    for (int index = 0; index < 4; ++index) inputs.set(index, std::array{-3.0, -0.5, 1.0, 2.5}[index]);
    const auto outputs = [&](const std::string& activation) {
        const auto problem =
            testing::make("gemm", "m=1 k=8 alpha=0 out_dtype=f32 activation=" + activation, {{"bias", inputs}});
        problem->run(nullptr);
        return problem->operand("d").download().floats();
    };
    CHECK(outputs("squared_relu") == std::vector<float>{0, 0, 1, 6.25});
    const std::vector<float> found = outputs("gelu_tanh");
    const std::array expected = {-0.003637392, -0.154285990, 0.841191991,
                                 2.484915734}; // the erf form's first is -0.00405
    for (int index = 0; index < 4; ++index) CHECK(std::abs(found[index] / expected[index] - 1) < 2e-6);
}

// On Hopper a tile's rows leave during the next tile's main loop, and the ring turns from one tile into the next.
TEST_CASE("a persistent block takes several tiles", "[medium]") {
    const crosswave::Handle device = testing::on_emulator() ? testing::emulated_with_units(2) : crosswave::Handle(0);
    const bool has_clusters = std::string("sm_90") == cw_get_device_info(device)->architecture;
    for (const auto& [operation, keys] :
         {std::pair{"gemm", "m=264 n=520 k=328 bias=columns"},
          {"gemm", "m=264 n=264 k=200 beta=0.5 dtype=f16 activation=silu"},
          {"moe_weight_gradient", "tokens=100 experts=3 n=136 k=264"},
          {"scaled_gemm", "m=264 n=264 k=400"},
          {"scaled_gemm", "m=136 n=520 k=144 dtype=e4m3"},
          {"weight_only_gemm", "m=20 n=904 k=256"},
          {"moe_gemm", "tokens=70 experts=3 n=264 k=200 gated=1 activation=silu"},
          {"moe_gemm", "tokens=40 experts=2 n=520 k=72 layout=kn combine=1"},
          {"bsr_mm", "block=64 m=384 k=256 n=264 density=0.5 bad_indices=1 bad_count=1"},
          {"bsr_mm", "block=128 m=256 k=256 n=264 batch=2 values.batch=2 b.order=0,2,1"},
          {"bsr_mm", "block=64 m=192 k=4096 n=8 density=0.02 full_every=3"},
          {"conv2d", "batch=5 height=11 width=10 channels=16 filters=264 taps=2 pad=1 dtype=f16"},
          {"conv2d", "batch=5 height=21 width=10 channels=16 filters=72 pad=1 stride=2,1 bias=1"}}) {
        if (!is_built(operation)) continue;
        INFO(operation << " " << keys);
        const auto problem = testing::make(operation, keys, {}, device);
        for (const cw_candidate& candidate : problem->candidates()) {
            const bool is_persistent = std::string_view(candidate.instance).starts_with("wgmma");
            if (candidate.refusal != nullptr || (has_clusters ? !is_persistent : candidate.selected == 0)) continue;
            INFO(candidate.instance);
            problem->run(candidate.instance);
            CHECK(problem->verify() == "");
        }
    }
}

} // namespace
