// The scan at the ends of f32's range, and with NaN among its inputs.
#include "support/testing.hpp"

namespace {

using problems::Array;
using problems::Files;
using testing::Sweep;

const std::string forward = "selective_scan";
const std::string backward = "selective_scan_backward";
const std::string mamba = "full=1 softplus=1 random_optional=1 ";

// `dout` is the backward pass's alone.
void check_both(const std::string& keys, Files files, cw_handle device = testing::handle()) {
    INFO(keys);
    Sweep(backward, device).check(*testing::make(backward, keys, files, device));
    files.erase("dout");
    Sweep(forward, device).check(*testing::make(forward, keys, files, device));
}

// `value` from `first` up to `end` along the last axis, and 0 elsewhere.
Array stretch(const problems::Sizes& sizes, double value, int64_t first = 0, int64_t end = INT64_MAX) {
    Array array(CW_F32, sizes);
    for (int64_t index = 0; index < array.count(); ++index) {
        const int64_t place = index % sizes.back();
        array.set(index, place >= first && place < end ? value : 0);
    }
    return array;
}

Array ramp(const problems::Sizes& sizes, double first, double last) {
    Array array(CW_F32, sizes);
    for (int64_t index = 0; index < array.count(); ++index) {
        array.set(index, first + (last - first) * static_cast<double>(index) / static_cast<double>(array.count() - 1));
    }
    return array;
}

TEST_CASE("steps and gates from tiny to huge", "[medium]") {
    for (const std::string& operation : {forward, backward}) {
        Sweep(operation).check(
            *testing::make(operation, "softplus=1 decay=16",
                           {{"delta", ramp({1, 12, 33}, -30, 100)}, {"z", ramp({1, 12, 33}, 100, -100)}}));
    }
}

TEST_CASE("NaN stays in its own sequence and channel", "[medium]") {
    Array u = ramp({1, 4, 70}, -1, 1);
    Array b = ramp({1, 16, 70}, -1, 1);
    u.set(70 + 11, NAN);
    b.set(3 * 70 + 40, NAN);
    for (const char* keys : {"sequence_starts=0,13,38,43,70", "sequence_starts=13,39 normalize=1"}) {
        INFO(keys);
        Sweep(forward).check(*testing::make(forward, mamba + keys, {{"u", u}, {"B", b}}));
        Sweep(backward).check(*testing::make(backward, mamba + keys, {{"u", u}, {"B", b}}));
    }
    Array a = ramp({4, 16}, -1, -0.1);
    for (int state = 0; state < 16; ++state) a.set(16 + state, NAN);
    Sweep(forward).check(*testing::make(forward, mamba + "length=70", {{"A", a}}));
}

TEST_CASE("a state of 0 stays 0 under a growth that overflows", "[small]") {
    const problems::Sizes tokens = {1, 1, 1024};
    const auto problem = testing::make(forward, "dtype=f32",
                                       {{"A", stretch({1, 4}, 4)},
                                        {"delta", stretch(tokens, 1)},
                                        {"u", stretch(tokens, 1, 1019)},
                                        {"B", stretch({1, 4, 1024}, 1)},
                                        {"C", stretch({1, 4, 1024}, 1)}});
    Sweep(forward).check(*problem);
    problem->run("tiled_chunked");
    const Array out = problem->operand("out").download();
    CHECK(out.at(1018) == 0);
    CHECK(out.at(1019) == 4);
}

TEST_CASE("a chunk's decay may leave the range where the states do not", "[medium]") {
    const problems::Sizes tokens = {1, 2, 320};
    const auto check = [&](cw_handle device) {
        for (const char* keys : {"dtype=f32", "dtype=bf16 checkpoints=0"}) {
            check_both(keys,
                       {{"A", stretch({2, 4}, 4)},
                        {"delta", stretch(tokens, 1)},
                        {"u", stretch(tokens, 1, 315)},
                        {"dout", stretch(tokens, 1, 0, 5)}},
                       device);
        }
        // 32 tokens multiply by 4e55, or divide by it.
        for (const int first : {32, 224}) {
            for (const auto& [rate, start] : {std::pair{4.0, 1e-30}, {-4.0, 1e30}}) {
                check_both("dtype=f32",
                           {{"A", stretch({2, 4}, rate)},
                            {"delta", stretch(tokens, 1, first, first + 32)},
                            {"u", stretch(tokens, 0)},
                            {"initial_state", stretch({1, 2, 4}, start)},
                            {"dout", stretch(tokens, start, 300)}},
                           device);
            }
        }
    };
    check(testing::handle());
    if (testing::on_emulator()) check(testing::emulated_with_units(1)); // chunks of several tiles
}

TEST_CASE("rates and steps so large that nothing is remembered", "[medium]") {
    check_both("dtype=f32 length=70 softplus=1 initial_state=1 random_optional=1", {{"A", stretch({2, 8}, -3e38)}});
    Sweep(forward).check(*testing::make(forward, "dtype=f32 states=4",
                                        {{"delta", stretch({1, 2, 70}, 1e38)}, {"u", stretch({1, 2, 70}, 1e-36)}}));
    check_both("dtype=f32 complex=1 states=3 initial_state=1 random_optional=1",
               {{"delta", ramp({1, 2, 20}, 1e6, 1e12)}});
}

TEST_CASE("b and c are normalised even where their squares are out of range", "[medium]") {
    for (const auto& [keys, size] : {std::pair{"epsilon=1e-6", 1e30}, {"epsilon=0", 1e-30}, {"epsilon=1e-6", 1e-30}}) {
        const std::string normalized = std::string("dtype=f32 channels=3 normalize=1 ") + keys;
        check_both(normalized + " length=21",
                   {{"B", ramp({1, 12, 21}, -size, size)}, {"C", ramp({1, 12, 21}, size, 2 * size)}});
        Sweep("selective_state_update")
            .check(*testing::make("selective_state_update", normalized,
                                  {{"B", ramp({2, 12}, -size, size)}, {"C", ramp({2, 12}, size, 2 * size)}}));
    }
}

TEST_CASE("the gradient of A does not depend on the last token's input", "[medium]") {
    for (const int last : {0, 8, 10, 14, 15, 36}) {
        Array u = ramp({1, 3, 40}, -1, 1);
        Array b = ramp({1, 8, 40}, -1, 1);
        u.set(40 + last, NAN);
        b.set(2 * 40 + last, NAN);
        const std::string keys = mamba + "initial_state=1 dlast_state=1 lengths=" + std::to_string(last + 1);
        for (const Files& files : {Files{{"u", u}}, Files{{"B", b}}}) {
            const auto problem = testing::make(backward, keys + " channels=3 length=40 states=8 dtype=f32", files);
            Sweep(backward).check(*problem);
            const Array da = problem->operand("dA").download();
            CHECK(std::ranges::all_of(da.floats(), [](float value) { return std::isfinite(value); }));
        }
    }
}

} // namespace
