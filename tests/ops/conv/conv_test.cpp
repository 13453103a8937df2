#include "crosswave/conv.h"
#include "support/testing.hpp"

namespace {

using problems::Array;
using testing::Sweep;

TEST_CASE("every instance runs", "[small]") {
    Sweep sweep("conv2d");
    sweep.check_repeatable("batch=2 height=4 width=5 channels=48 filters=24 pad=1 bias=1 activation=relu");
    sweep.check("batch=1 height=5 width=4 channels=16 filters=8 pad=1 dtype=f16 bias=1");
    sweep.check("batch=1 height=5 width=6 channels=8 filters=8 groups=8 pad=1 x_zero_point=-7 dtype=i8");
    sweep.check("batch=1 height=3 width=9 channels=8 filters=8 groups=8 pad=1 dtype=bf16");
    sweep.require_every_instance_ran();
}

TEST_CASE("depthwise filters of the usual widths", "[medium]") {
    for (const char* keys : {"taps=7 pad=3 dtype=bf16 bias=1", "taps=5 pad=2 dtype=f16 activation=gelu bias=1",
                             "taps=3 pad=1 stride=2 dtype=f16", "taps=2,3 pad=4 stride=3,1 dilation=2,1 dtype=bf16"}) {
        Sweep("conv2d").check(std::string("batch=2 height=9 width=17 channels=72 filters=72 groups=72 ") + keys);
    }
}

TEST_CASE("f16's subnormals count, beside values of any size", "[small]") {
    // gfx90a's matrix instructions would flush them. Values of 64 or more take another way there.
    for (const char* other : {"0", "12"}) {
        Sweep("conv2d").check(
            std::string("batch=1 height=3 width=3 channels=16 filters=8 dtype=f16 x.exponent=-16 filter.exponent=") +
            other);
    }
}

TEST_CASE("empty and unit sizes", "[small]") {
    Sweep sweep("conv2d");
    for (const char* keys : {"batch=0", "filters=0", "height=2", "channels=0 bias=1", "height=0 pad=2 bias=1",
                             "batch=1 height=1 width=1 channels=1 filters=1 taps=1"}) {
        sweep.check(std::string("batch=1 height=3 width=3 channels=16 filters=8 ") + keys);
    }
}

TEST_CASE("strides, padding, dilation and groups, in every type", "[medium]") {
    Sweep sweep("conv2d");
    for (const char* type : {"x_zero_point=-100 out_dtype=i32", "y_zero_point=3", "dtype=bf16"}) {
        for (const char* keys : {
                 "taps=1",
                 "taps=1 stride=2",
                 "taps=3,2 stride=2,3 pad=1,0 pad_after=0,2",
                 "dilation=2,3 pad=2,3",
                 "taps=2 pad=3", // outputs that see nothing but padding
                 "channels=3 taps=7 stride=2 pad=3",
                 "channels=32 filters=12 groups=2 pad=1",
                 "channels=6 filters=6 groups=3",
                 "channels=2 filters=4 groups=2 pad=1",
                 "batch=1 channels=256 filters=16 groups=2 taps=1,2",
             }) {
            sweep.check(std::string("batch=2 height=6 width=7 channels=16 filters=16 bias=1 ") + keys + " " + type);
        }
    }
}

TEST_CASE("several tiles each way", "[medium]") {
    Sweep sweep("conv2d");
    sweep.check("batch=3 height=7 width=7 channels=16 filters=136 pad=1 bias=1 activation=relu");
    sweep.check("batch=3 height=7 width=7 channels=8 filters=136 pad=1 dtype=f16");
    if (testing::on_emulator()) return;
    for (const char* type : {"", "x_zero_point=5", "dtype=f16"}) {
        sweep.check_repeatable(std::string("batch=37 height=23 width=21 channels=16 filters=264 taps=2 pad=1 bias=1 ") +
                               type);
        sweep.check(std::string("batch=2 height=14 width=14 channels=272 filters=72 pad=1 stride=1,2 ") + type);
    }
}

TEST_CASE("depthwise", "[medium]") {
    const auto check = [](const std::string& keys) {
        INFO(keys);
        const auto problem =
            testing::make("conv2d", "batch=3 height=9 width=11 channels=72 filters=72 groups=72 " + keys);
        for (const char* instance : {"depthwise", "general"}) {
            problem->run(instance);
            CHECK(problem->verify() == "");
        }
    };
    check("pad=1 bias=1 x_zero_point=127 y_zero_point=-128 activation=relu");
    check("taps=9 pad=4 x_zero_point=-128 out_dtype=i32");
    check("taps=5,3 stride=2 dilation=1,2 pad=2 dtype=f16 bias=1 activation=silu");
    check("dtype=bf16 out_dtype=f32 y.order=0,3,1,2 filter.order=1,2,3,0");
}

TEST_CASE("the epilogue, and any alignment and strides", "[medium]") {
    Sweep sweep("conv2d");
    for (const char* keys : {
             "scale=tensor y_zero_point=-128 activation=relu",
             "scale=none",
             "out_dtype=f16 activation=gelu x_zero_point=9",
             "out_dtype=f32 scale.step=2 bias.offset=1",
             "dtype=f16 out_dtype=f32 bias_dtype=bf16 activation=relu",
             "x.order=0,3,1,2 filter.order=0,3,1,2 y.order=0,3,1,2", // NCHW
             "x.offset=1 filter.offset=3 y.offset=5 filters=13",
             "x.pad=16 filter.pad=16 y.pad=8 dtype=bf16",
             "x.strides=2048,160,16,1 y.strides=1024,96,16,1", // crops of larger images
             "x.strides=0,80,16,1",
             "x.order=0,2,1,3 x.offset=1 filter.order=0,2,1,3",
             "x.strides=4294967296,80,16,1 y.strides=4294967296,80,16,1",
             "filters=2 filter.strides=4294967296,48,16,1",
             "taps=1,33 pad=0,16",
             "stride=9 pad=130,1",
         }) {
        sweep.check(std::string("batch=2 height=4 width=5 channels=16 filters=16 pad=1 bias=1 ") + keys);
    }
}

TEST_CASE("requantisation rounds ties to even, before the zero point", "[small]") {
    Array x(CW_I8, {1, 1, 8, 1});
    Array filter(CW_I8, {8, 1, 1, 1});
    Array scale(CW_F32, {});
    for (int index = 0; index < 8; ++index) {
        x.set(index, 2 * index - 7);
        filter.set(index, 1);
    }
    scale.set(0, 0.5);
    const auto problem =
        testing::make("conv2d", "scale=tensor y_zero_point=1", {{"x", x}, {"filter", filter}, {"scale", scale}});
    Sweep("conv2d").check(*problem);
    const Array y = problem->operand("y").download();
    const int expected[] = {-3, -1, -1, 1, 1, 3, 3, 5};
    for (int pixel = 0; pixel < 8; ++pixel) CHECK(y.at(8 * pixel) == expected[pixel]);
}

TEST_CASE("a bias that takes a sum beyond an int32 never wraps", "[medium]") {
    const auto filled = [](cw_dtype dtype, const problems::Sizes& sizes, const std::vector<double>& values) {
        Array array(dtype, sizes);
        for (int64_t index = 0; index < array.count(); ++index) array.set(index, values[index % values.size()]);
        return array;
    };
    // The pixels' sums have both signs. The first result is 16 x 127 x 127 + 2^31 - 1000.
    std::vector<double> pixels(16, 127);
    pixels.resize(32, -128);
    const auto first_result = [&](const std::string& keys, int64_t channels, double scale) {
        INFO(keys);
        problems::Files files = {
            {"x", filled(CW_I8, {1, 2, 2, 16}, pixels)},
            {"filter", filled(CW_I8, {16, 1, 1, channels}, {127})},
            {"bias", filled(CW_I32, {16}, {0x1p31 - 1000, INT32_MIN, 5, INT32_MAX, -0x1p31 + 999})}};
        if (scale != 0) files["scale"] = filled(CW_F32, {}, {scale});
        const auto problem = testing::make("conv2d", keys + (scale != 0 ? " scale=tensor" : ""), files);
        Sweep("conv2d").check(*problem);
        return problem->operand("y").download().at(0);
    };
    CHECK(std::abs(first_result("out_dtype=f32", 16, 1e-6) - 2147.7407) < 1e-3);
    CHECK(first_result("out_dtype=i8", 16, 0x1p-25) == 64);
    CHECK(first_result("out_dtype=i32", 16, 0) == INT32_MAX);
    CHECK(first_result("out_dtype=f32 x_zero_point=-128", 16, 1) == 0x1p31 + 517120);
    CHECK(first_result("out_dtype=i32 x_zero_point=127 pad=1", 16, 0) == 0x1p31 - 1000);
    CHECK(first_result("out_dtype=i8 groups=16", 1, 0x1p-25) == 64);
}

TEST_CASE("NaN stays in its own image and group", "[medium]") {
    Array x(CW_F32, {2, 3, 3, 16});
    for (int64_t index = 0; index < x.count(); ++index) x.set(index, static_cast<double>(index % 7) - 3);
    x.set(8 * 16 + 8, NAN);
    Sweep("conv2d").check(*testing::make("conv2d", "dtype=f16 filters=16 groups=2 pad=1", {{"x", x}}));
}

TEST_CASE("seeded random problems", "[medium]") {
    Sweep sweep("conv2d");
    problems::Random random(6);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    const auto pair = [&](int64_t least, int64_t most) { return number(least, most) + "," + number(least, most); };
    for (int round = 0; round < (testing::on_emulator() ? 10 : 150); ++round) {
        const int groups = random.pick({1, 1, 2});
        sweep.check("seed=" + number(0, 999) + " batch=" + number(1, 3) + " height=" + number(1, 12) +
                    " width=" + number(1, 12) + " groups=" + std::to_string(groups) +
                    " channels=" + std::to_string(groups * random.pick({1, 3, 16, 24, 48})) +
                    " filters=" + std::to_string(groups * random.pick({1, 8, 20, 40})) + " taps=" + pair(1, 4) +
                    " stride=" + pair(1, 3) + " dilation=" + pair(1, 2) + " pad=" + pair(0, 3) +
                    " pad_after=" + pair(0, 3) + random.pick({"", " bias=1 activation=relu"}) +
                    random.pick({"", " x_zero_point=77", " dtype=f16", " dtype=bf16"}));
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    testing::check_in_graph("conv2d", "height=6 width=6 channels=200 filters=16 pad=1 x_zero_point=1");
    testing::check_in_threads("conv2d", "height=6 width=6 filters=16 pad=1");
}

TEST_CASE("bad arguments are refused", "[small]") {
    using Args = cw_conv2d_args;
    const auto problem = testing::make("conv2d", "height=4 width=4 channels=6 filters=8 bias=1");
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.x.dtype = CW_F32; }, "x.dtype is f32");
    refused([](Args& args) { args.filter.dtype = CW_F16; }, "filter.dtype is f16: it must be i8");
    refused([](Args& args) { args.y.sizes[1] = 1; }, "y.sizes[1] is 1: it must be 2");
    refused([](Args& args) { args.filter.sizes[1] = 0; }, "filter.sizes[1] is 0");
    refused([](Args& args) { args.stride[1] = 0; }, "stride[1] is 0");
    refused([](Args& args) { args.dilation[0] = -1; }, "dilation[0] is -1");
    refused([](Args& args) { args.dilation[0] = 1 << 28; }, "the dilated filter's size", CW_UNSUPPORTED);
    refused([](Args& args) { args.pad_after[0] = -1; }, "pad_after[0] is -1");
    refused([](Args& args) { args.groups = 0; }, "groups is 0");
    refused([](Args& args) { args.groups = 3; }, "it must divide the 6 channels and the 8 filters");
    refused([](Args& args) { args.groups = 2; }, "filter.sizes[3] is 6: it must be 3");
    refused([](Args& args) { args.bias.dtype = CW_F32; }, "bias.dtype is f32: it must be i32");
    refused([](Args& args) { args.scale.sizes[0] = 7; }, "scale.sizes[0] is 7");
    refused([](Args& args) { args.x_zero_point = 128; }, "x_zero_point is 128");
    refused([](Args& args) { args.y.dtype = CW_F16, args.y_zero_point = 1; }, "as y is not i8, is 1");
    refused([](Args& args) { args.activation = CW_ACTIVATION_GELU; }, "as y is i8, is 2");
    refused([](Args& args) { args.y.dtype = CW_I32; }, "no scale or activation");
    refused([](Args& args) { args.x.data = args.y.data; }, "must not share memory");
    refused([](Args& args) { args.x.sizes[3] = args.filter.sizes[3] = 14564; }, "the limit is 131071", CW_UNSUPPORTED);
}

TEST_CASE("a plain convolution needs no workspace, and takes the matrix cores", "[host]") {
    auto args = crosswave::make_args<cw_conv2d_args>();
    args.x = args.y = crosswave::tensor(nullptr, CW_I8, {128, 56, 56, 128});
    args.filter = crosswave::tensor(nullptr, CW_I8, {128, 3, 3, 128});
    args.pad_before[0] = args.pad_before[1] = args.pad_after[0] = args.pad_after[1] = 1;
    for (const char* chip : {"gfx90a", "gfx942", "gfx1100", "sm_80", "sm_90"}) {
        const auto device = testing::described(chip, 100, chip[0] == 'g' ? 64 : 163);
        if (!device) continue;
        const std::vector<cw_candidate> candidates = crosswave::explain(*device, args, 0);
        CHECK(std::string(std::ranges::find(candidates, 1, &cw_candidate::selected)->instance).find("ma_128x") !=
              std::string::npos);
    }
}

// The last image of a huge batch must come out as it does alone.
TEST_CASE("more than 2^32 elements", "[large]") {
    constexpr int64_t images = (int64_t{1} << 20) + 3;
    constexpr int64_t image_bytes = 4096;
    const auto alone = testing::make("conv2d", "batch=1 height=8 width=8 channels=64 filters=64 taps=1,3 pad=0,1");
    cw_handle handle = testing::handle();
    const crosswave::Buffer x(handle, images * image_bytes);
    const crosswave::Buffer y(handle, images * image_bytes);
    const auto last_of = [](const crosswave::Buffer& buffer) {
        return static_cast<char*>(buffer.data()) + buffer.bytes() - image_bytes;
    };
    const cw_conv2d_args small = alone->args<cw_conv2d_args>();
    cw_conv2d_args args = small;
    args.x = crosswave::tensor(x.data(), CW_I8, {images, 8, 8, 64});
    args.y = crosswave::tensor(y.data(), CW_I8, {images, 8, 8, 64});
    crosswave::check(cw_fill(handle, x.data(), 3, x.bytes(), nullptr));
    crosswave::check(cw_copy(handle, last_of(x), small.x.data, image_bytes, nullptr));
    CHECK(testing::check_every_tail(*alone, small.y.data, args, last_of(y), image_bytes) > 0);
}

} // namespace
