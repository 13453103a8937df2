// One function holds the activations, and every instance of every product calls it.
#include "support/testing.hpp"

namespace {

TEST_CASE("every product applies tanh-GELU and squared ReLU", "[small]") {
    const std::vector<std::string> built = crosswave::operations();
    for (const auto& [operation, keys] : {std::pair{"gemm", "m=20 n=40 k=64 bias=columns"},
                                          {"scaled_gemm", "m=20 n=40 k=128"},
                                          {"weight_only_gemm", "m=5 n=40 k=128"},
                                          {"moe_gemm", "tokens=6 experts=2 n=24 k=64 gated=1"},
                                          {"bsr_mm", "block=64 m=128 k=128 n=24 density=0.5 beta=1"},
                                          {"bsr_mm", "block=64 m=64 k=64 n=24 density=1"},
                                          {"scatter_mm", "m=16 k=16 n=8 d_blocks=2"},
                                          {"conv2d", "height=5 width=5 channels=8 filters=16 dtype=f16"}}) {
        if (std::ranges::find(built, operation) == built.end()) continue;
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
    const std::array expected = {-0.003637392, -0.154285990, 0.841191991, 2.484915734}; // the erf form's first is -0.00405
    for (int index = 0; index < 4; ++index) CHECK(std::abs(found[index] / expected[index] - 1) < 2e-6);
}

} // namespace
