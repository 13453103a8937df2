#include "problems/norm/formula.hpp"
#include "support/testing.hpp"

namespace {

using problems::Array;
using testing::Sweep;

struct BothWays {
    Sweep forward{"norm"};
    Sweep backward{"norm_backward"};

    void check(const std::string& keys) {
        forward.check("statistics=1 " + keys);
        backward.check(keys);
    }
};

TEST_CASE("every instance runs", "[small]") {
    Sweep forward("norm");
    Sweep backward("norm_backward");
    for (const char* keys : {"rows=5 n=24 dtype=bf16", "rows=1 n=16392", "rows=3 n=40 residual=1 residual_dtype=f32",
                             "rows=3 n=136 dtype=f16 kind=rms", "rows=1 n=4100 dtype=f32 residual=1 row_scale=1",
                             "rows=3 n=48 group_size=16 gate=after"}) {
        forward.check_repeatable(std::string("statistics=1 ") + keys);
        backward.check_repeatable(keys);
    }
    forward.require_every_instance_ran();
    backward.require_every_instance_ran();
}

TEST_CASE("empty and unit sizes", "[small]") {
    BothWays both;
    for (const char* keys : {"rows=0 n=16", "rows=0 n=16 weight=0 bias=0", "rows=1 n=1", "rows=2 n=4 group_size=1"}) {
        both.check(keys);
    }
    both.forward.check("rows=3 n=0");
    both.backward.check("rows=3 n=0");
}

TEST_CASE("row lengths on both sides of every instance's capacity", "[medium]") {
    BothWays both;
    for (const int n : {8, 16, 40, 256, 264, 512, 520, 768, 2560}) both.check("rows=9 n=" + std::to_string(n));
    for (const int n : {4096, 4104, 8192, 8200, 16384, 16392, 32776}) {
        both.check("rows=2 dtype=f16 n=" + std::to_string(n));
    }
    for (const int n : {2, 7, 33, 1023, 4099}) both.check("rows=5 dtype=f32 n=" + std::to_string(n));
    both.check("rows=1 n=100008 kind=rms residual=1 residual_dtype=f32");
}

TEST_CASE("every option", "[medium]") {
    BothWays both;
    for (const char* keys : {
             "weight=0 bias=0 kind=rms",
             "weight=0",
             "kind=rms_zero_centered",
             "kind=rms_zero_centered weight=0",
             "kind=rms_zero_centered gate=after dtype=f32",
             "kind=rms bias=1 weight_dtype=f32",
             "dtype=f32 weight_dtype=f16 epsilon=0.25",
             "dtype=f16 out_dtype=f32",
             "residual=1",
             "residual=1 residual_out=0 dtype=f16",
             "residual_out=1 residual_dtype=f32",
             "kind=rms residual=1 residual_dtype=f32 row_scale=1",
             "row_scale=1 group_size=48",
             "group_size=8 mean.order=1,0 rstd.order=1,0",
             "gate=before kind=rms group_size=24 weight_dtype=f32",
             "gate=before dtype=f32",
             "gate=after dtype=f32 group_size=48",
             "gate=after kind=rms weight=0 z_dtype=f16",
             "in_place=1",
             "in_place=1 residual=1 residual_dtype=f32",
         }) {
        both.check(std::string("rows=11 n=96 ") + keys);
    }
    both.check("rows=1 n=16400 group_size=8200 gate=before in_place=1");
    for (const char* keys : {"n=8200 gate=after", "n=4096 gate=before", "n=8192 residual=1", "n=40008",
                             "n=4096 residual=1 residual_dtype=f32", "n=8192 residual=1 residual_dtype=f32"}) {
        both.check(std::string("rows=2 ") + keys);
    }
    for (const char* keys : {"dweight=0", "dbias=0", "dweight=0 dbias=0", "gate=before dz=0", "weight=0 dweight=1"}) {
        both.backward.check(std::string("rows=11 n=96 ") + keys);
    }
}

TEST_CASE("a mean far larger than the spread", "[medium]") {
    BothWays both;
    for (const char* keys : {"rows=4 n=200", "rows=1 n=9000"}) both.check(std::string("dtype=f32 centre=3000 ") + keys);
}

// Widths that put several rows in a wave, several in a block and one in a block, and one that is cut into slices.
constexpr int64_t widths_of_each_layout[] = {24, 768, 1000, 4096, 16392};

// Both directions, on an x whose elements are `value(row, column)`.
template <class Value>
void check_rows(const std::string& keys, int64_t rows, int64_t n, const Value& value) {
    Array x(CW_F32, {rows, n});
    for (int64_t index = 0; index < x.count(); ++index) x.set(index, value(index / n, index % n));
    INFO(keys << " n=" << n);
    Sweep("norm").check(*testing::make("norm", keys + " statistics=1", {{"x", x}}));
    Sweep("norm_backward").check(*testing::make("norm_backward", keys + " weight=1 random_optional=1", {{"x", x}}));
}

// The reference allows a constant row's y no error that a normal float could show.
TEST_CASE("a constant row gives 0", "[medium]") {
    const std::vector<double> constants = {255, 1234.567, -3.3e38, 1e-30};
    for (const int64_t n : widths_of_each_layout) {
        for (const char* keys : {"dtype=f32 epsilon=1e-12", "dtype=bf16 epsilon=1e-5"}) {
            check_rows(keys, 4, n, [&](int64_t row, int64_t /*column*/) { return constants[row]; });
        }
    }
    check_rows("dtype=f16 epsilon=1e-12", 2, 1000, [](int64_t row, int64_t /*column*/) { return row ? 255 : 65504; });
    check_rows("dtype=f32 epsilon=1e-40 group_size=24", 2, 96,
               [&](int64_t /*row*/, int64_t column) { return constants[column / 24]; });
}

TEST_CASE("rows of any magnitude, among ordinary ones", "[medium]") {
    problems::Random random(30);
    const std::vector<double> magnitudes = {1e30, 1, 3.3e38, 1e-30, 1e-36};
    const auto value = [&](int64_t row, int64_t /*column*/) { return magnitudes[row] * random.uniform(); };
    for (const int64_t n : widths_of_each_layout) {
        check_rows("dtype=f32 epsilon=0", 5, n, value);
        check_rows("dtype=bf16 kind=rms epsilon=0", 5, n, value);
    }
    for (const char* keys : {"dtype=bf16", "dtype=f32 kind=rms", "dtype=f32 group_size=24 gate=after"}) {
        check_rows(keys, 5, 96, value);
    }
    check_rows("dtype=bf16 gate=before", 2, 96, value);
    check_rows("dtype=bf16 residual=1 residual_dtype=f32 in_place=1 random_optional=1", 5, 96, value);
}

TEST_CASE("rows that plain sums would spoil", "[medium]") {
    problems::Random random(31);
    for (const int64_t n : {40, 16392}) {
        check_rows("dtype=f32 epsilon=0", 4, n, [&](int64_t row, int64_t column) {
            if (row == 0) return column == 3 ? 3.4e38 : -3.4e38; // a distance from the mean overflows
            if (row == 1) return column == 3 ? 255 + 0x1p-16 : 255;
            if (row == 2) return 1e6 + random.uniform();
            return (column < n / 2 ? 1e-30 : 1e30) * random.uniform(); // slices of unlike scales
        });
    }
}

TEST_CASE("many rows to a block, repeated bit for bit", "[medium]") {
    if (testing::on_emulator()) {
        const crosswave::Handle few_units = testing::emulated_with_units(2);
        for (const char* keys :
             {"rows=23 n=2056", "rows=2100 n=16 weight_dtype=f32", "rows=150 n=256 group_size=128"}) {
            Sweep("norm_backward", few_units).check_repeatable(keys);
        }
        Sweep("norm", few_units).check_repeatable("rows=3 n=40000");
    } else {
        for (const char* keys : {"rows=1501 n=2056", "rows=200003 n=16 weight_dtype=f32", "rows=3 n=1000008"}) {
            Sweep("norm").check_repeatable(keys);
            Sweep("norm_backward").check_repeatable(keys);
        }
    }
}

TEST_CASE("any alignment and any strides", "[medium]") {
    BothWays both;
    for (const char* keys : {"x.offset=1", "x.pad=8", "x.pad=3", "x.order=1,0", "x.step=3", "x.strides=0,1",
                             "weight.offset=1", "weight.step=2 bias.strides=0", "mean.step=3 rstd.offset=1",
                             "row_scale=1 row_scale.step=5", "gate=after z.strides=1,0", "dtype=f32 x.pad=4"}) {
        both.check(std::string("rows=7 n=40 ") + keys);
    }
    both.forward.check("rows=7 n=40 residual=1 y.pad=16 residual.pad=8 residual_out.pad=24");
    both.forward.check("rows=7 n=40 residual=1 y.order=1,0 residual_out.offset=1");
    both.backward.check("rows=7 n=40 residual=1 dy.strides=0,1 dx.pad=8 dresidual.pad=16 dweight.step=3");
    both.backward.check("rows=7 n=40 dy.strides=0,0 dx.order=1,0 dbias.offset=1");
}

TEST_CASE("offsets beyond 32 bits", "[medium]") {
    BothWays both;
    both.check("rows=2 n=16 x.strides=4294967296,1");
    both.check("rows=8 n=2 x.strides=1,4294967296");
    both.forward.check("rows=2 n=16 y.strides=4294967296,1");
    both.backward.check("rows=2 n=16 dx.strides=4294967296,1");
}

TEST_CASE("NaN stays in its own row, and a row of zeros gives the bias", "[medium]") {
    Array x(CW_F32, {9, 24});
    for (int64_t index = 24; index < x.count(); ++index) x.set(index, static_cast<double>(index % 7) - 3);
    x.set(3 * 24 + 23, NAN);
    for (const char* operation : {"norm", "norm_backward"}) {
        for (const char* keys :
             {"dtype=bf16 weight=1 bias=1 random_optional=1", "dtype=f32 kind=rms weight=1 random_optional=1"}) {
            INFO(operation << " " << keys);
            Sweep(operation).check(*testing::make(operation, keys, {{"x", x}}));
        }
    }
}

TEST_CASE("seeded random problems", "[medium]") {
    BothWays both;
    problems::Random random(2026);
    for (int round = 0; round < (testing::on_emulator() ? 12 : 100); ++round) {
        const int64_t width = random.integer(1, 80) * random.pick({1, 8, 8});
        both.check("seed=" + std::to_string(round) + " rows=" + std::to_string(random.integer(1, 12)) +
                   " group_size=" + std::to_string(width) + " n=" + std::to_string(width * random.pick({1, 1, 3})) +
                   random.pick({" dtype=f16", " dtype=bf16", " dtype=f32"}) + random.pick({"", " kind=rms"}) +
                   random.pick({"", " weight_dtype=f32", " weight=0"}) + random.pick({"", " x.pad=8", " x.offset=1"}) +
                   random.pick({"", " gate=before", " gate=after", " residual=1 row_scale=1"}));
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    for (const char* operation : {"norm", "norm_backward"}) {
        testing::check_in_graph(operation, "rows=9 n=256");
        testing::check_in_graph(operation, "rows=1 n=70001");
        testing::check_in_threads(operation, "rows=9 n=256 residual=1");
    }
}

TEST_CASE("the reference's gradients are its finite differences", "[host]") {
    using namespace problems::norm;
    problems::Random random(7);
    for (int variant = 0; variant < 6; ++variant) {
        const Settings settings{variant % 2 == 0, variant / 2 == 1, variant / 2 == 2, 0.01};
        const bool gated = variant >= 2;
        Group group(5);
        for (Element& element : group) {
            element = {random.uniform(),
                       gated ? 1 : 1.5,
                       gated ? 0 : random.uniform(),
                       random.uniform(-4, 4),
                       random.uniform(),
                       random.uniform(),
                       random.uniform(),
                       gated ? 0 : random.uniform()};
        }
        const auto slope = [&](size_t index, double Element::* input) {
            constexpr double step = 1e-6;
            double difference = 0;
            for (const double sign : {1.0, -1.0}) {
                Group moved = group;
                moved[index].*input += sign * step;
                const Statistics statistics = statistics_of(settings, moved);
                for (const Element& element : moved) {
                    difference += sign * (element.dy * result_of(settings, element, statistics).value +
                                          element.dresidual_out * sum_of(element).value);
                }
            }
            return difference / (2 * step);
        };

        const std::vector<Gradients> gradients = gradients_of(settings, group, statistics_of(settings, group));
        for (size_t index = 0; index < group.size(); ++index) {
            INFO("variant " << variant << ", element " << index);
            const ColumnTerms terms = column_terms_of(settings, group[index], statistics_of(settings, group));
            const problems::Bounded& second = gated ? gradients[index].dz : gradients[index].dresidual;
            CHECK(std::abs(gradients[index].dx.value - slope(index, &Element::x)) < 1e-7);
            CHECK(std::abs(second.value - slope(index, gated ? &Element::z : &Element::residual)) < 1e-7);
            CHECK(std::abs(terms.dweight.value - slope(index, &Element::weight)) < 1e-7);
            CHECK(std::abs(terms.dbias.value - slope(index, &Element::bias)) < 1e-7);
        }
    }
}

TEST_CASE("each kind of row gets its own kernel", "[host]") {
    for (const auto& device :
         {testing::described("gfx942:sramecc+:xnack-", 304, 64), testing::described("gfx942", 38, 64),
          testing::described("gfx1100", 48, 64), testing::described("sm_89", 128, 99)}) {
        if (!device) continue;
        const auto chosen = [&](int64_t rows, int64_t n, cw_dtype dtype, size_t workspace = SIZE_MAX) {
            auto args = crosswave::make_args<cw_norm_args>();
            args.x = args.y = crosswave::tensor(nullptr, dtype, {rows, n});
            const std::vector<cw_candidate> candidates = crosswave::explain(*device, args, workspace);
            return std::string(std::ranges::max(candidates, {}, &cw_candidate::selected).instance);
        };
        CHECK(chosen(100000, 16, CW_BF16) == "bf16_short");
        CHECK(chosen(1, 8192, CW_F16) == "f16_8192");
        CHECK(chosen(4096, 4096, CW_F32) == "fused_4096");
        CHECK(chosen(4096, 1 << 20, CW_BF16) == "bf16_long");
        CHECK(chosen(2, 1 << 20, CW_BF16) == "bf16_long_split");
        CHECK(chosen(2, 1 << 20, CW_BF16, 0) == "bf16_long");
        CHECK(chosen(4096, 4099, CW_BF16) == "general");
    }
}

TEST_CASE("bad arguments are refused", "[small]") {
    const auto problem = testing::make("norm", "rows=4 n=16 residual=1 statistics=1");
    using Args = cw_norm_args;
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.y = {}; }, "y is absent");
    refused([](Args& args) { args.x.rank = 1; }, "x.rank is 1: it must be 2");
    refused([](Args& args) { args.x.dtype = CW_I8; }, "x.dtype is i8");
    refused([](Args& args) { args.residual.sizes[0] = 3; }, "residual has sizes [3, 16]: they must be [4, 16]");
    refused([](Args& args) { args.weight.sizes[0] = 8; }, "weight has sizes [8]: they must be [16]");
    refused([](Args& args) { args.rstd.dtype = CW_F16; }, "rstd.dtype is f16: it must be f32");
    refused([](Args& args) { args.rstd.sizes[0] = 3; }, "rstd.sizes[0] is 3: it must be 4");
    refused([](Args& args) { args.group_size = 8; }, "mean.rank is 1: it must be 2");
    refused([](Args& args) { args.group_size = 5; }, "group_size is 5");
    refused([](Args& args) { args.group_size = -4; }, "group_size is -4");
    refused([](Args& args) { args.kind = 3; }, "kind is 3");
    refused([](Args& args) { args.kind = CW_NORM_RMS; }, "RMSNorm has no mean");
    refused([](Args& args) { args.gate = -1; }, "gate is -1");
    refused([](Args& args) { args.z = args.x; }, "z and residual are both given");
    refused([](Args& args) { args.epsilon = -1; }, "epsilon is -1");
    refused([](Args& args) { args.epsilon = NAN; }, "epsilon is nan");
    refused([](Args& args) { args.residual_out = args.y; }, "must not share memory");
    refused([](Args& args) { args.x = args.y, args.x.strides[0] = 0; }, "must then be the same");
    refused([](Args& args) { args.instance = "bf16_short"; }, "it takes no residual", CW_UNSUPPORTED);
}

TEST_CASE("bad backward arguments are refused", "[small]") {
    const auto problem = testing::make("norm_backward", "rows=4 n=16");
    using Args = cw_norm_backward_args;
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.mean = {}; }, "mean is absent");
    refused([](Args& args) { args.rstd = {}; }, "rstd is absent");
    refused([](Args& args) { args.dy.sizes[1] = 8; }, "dy has sizes [4, 8]");
    refused([](Args& args) { args.dz = args.dy; }, "dz needs z");
    refused([](Args& args) { args.z = args.dresidual_out = args.dy; }, "z and dresidual_out are both given");
    refused([](Args& args) { args.dbias = args.dweight; }, "must not share memory");
    refused([](Args& args) { args.dweight = args.weight; }, "must not share memory");
}

// The last rows of a huge matrix must come out as they do alone.
template <class Args>
void check_tail(const char* operation, int64_t rows, int64_t n, const std::vector<cw_tensor Args::*>& inputs,
                cw_tensor Args::* output) {
    constexpr int64_t tail = 40;
    const auto alone = testing::make(operation, "rows=40 kind=rms weight=0 n=" + std::to_string(n));
    cw_handle handle = testing::handle();
    const Args small = alone->args<Args>();
    Args args = small;
    std::deque<crosswave::Buffer> buffers;
    const auto widen = [&](cw_tensor& tensor) {
        const int64_t row_bytes = tensor.strides[0] * static_cast<int64_t>(cw_dtype_size(tensor.dtype));
        tensor.data = buffers.emplace_back(handle, rows * row_bytes).data();
        tensor.sizes[0] = rows;
        crosswave::check(cw_fill(handle, tensor.data, 0x3C, rows * row_bytes, nullptr));
        return std::pair{static_cast<char*>(tensor.data) + (rows - tail) * row_bytes, tail * row_bytes};
    };
    for (const auto input : inputs) {
        const auto [end, bytes] = widen(args.*input);
        crosswave::check(cw_copy(handle, end, (small.*input).data, bytes, nullptr));
    }
    const auto [end, bytes] = widen(args.*output);

    INFO(rows << " x " << n);
    CHECK(testing::check_every_tail(*alone, (small.*output).data, args, end, bytes) > 0);
}

TEST_CASE("more than 2^32 elements, and more than 2^31 rows", "[large]") {
    using Forward = cw_norm_args;
    using Backward = cw_norm_backward_args;
    check_tail<Forward>("norm", (int64_t{1} << 24) + 77, 256, {&Forward::x}, &Forward::y);
    check_tail<Forward>("norm", (int64_t{1} << 31) + 77, 1, {&Forward::x}, &Forward::y);
    check_tail<Backward>("norm_backward", (int64_t{1} << 24) + 77, 256, {&Backward::x, &Backward::dy, &Backward::rstd},
                         &Backward::dx);
}

} // namespace
