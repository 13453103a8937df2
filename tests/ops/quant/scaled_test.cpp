#include <cstring>

#include "crosswave/quant.h"
#include "support/testing.hpp"

namespace {

using problems::Array;
using testing::Sweep;

const std::vector<std::string> fp8_types = {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"};

// The spelling of a type that this chip's instructions take.
std::string native(const std::string& type) {
    return type + (std::string("gfx942") == cw_get_device_info(testing::handle())->architecture ? "fnuz" : "");
}

Array every_code(const std::string& type, const problems::Sizes& sizes) {
    Array codes(problems::Options("dtype=" + type).dtype("dtype", CW_NONE), sizes);
    for (int64_t index = 0; index < codes.count(); ++index) codes.bytes()[index] = static_cast<char>(index);
    return codes;
}

TEST_CASE("every scaled instance runs", "[small]") {
    Sweep sweep("scaled_gemm");
    sweep.check_repeatable("m=24 n=40 k=400 zero_point=rows bias=columns");
    sweep.check_repeatable("m=24 n=40 k=400 scales=tensor dtype=" + native("e4m3"));
    sweep.check("m=8 n=24 k=512 a_block_k=128 b_block_k=128 b_block_n=128 dtype=" + native("e4m3"));
    sweep.check("m=8 n=24 k=512 dtype=bf16 b_packing=u4 b_block_k=32 b_zeros=1");
    sweep.check(
        "m=8 n=24 k=1024 a_packing=e2m1 b_packing=e2m1 a_block_k=32 b_block_k=32 a_scale_dtype=u8 b_scale_dtype=u8");
    sweep.require_every_instance_ran();
    for (const char* keys : {"m=0 n=8 k=16", "m=8 n=0 k=16", "m=1 n=1 k=1", "m=8 n=8 k=0 bias=columns"}) {
        sweep.check(keys);
    }
}

TEST_CASE("int8 sums are exact", "[medium]") {
    Sweep sweep("scaled_gemm");
    sweep.check("m=136 n=264 k=272 out_dtype=i32");
    sweep.check("m=33 n=41 k=399 out_dtype=i32 zero_point=tensor");

    // The longest k, on the largest terms: far beyond what f32 holds exactly.
    for (const int64_t k : {131071, 65536}) {
        Array a(CW_I8, {1, k});
        std::memset(a.bytes(), 0x80, a.byte_count());
        a.set(0, -127);
        problems::Files files = {{"a", a}, {"b", a}};
        if (k == 65536) files.emplace("a_zero_point", Array(CW_I32, {})).first->second.set(0, 127);
        const auto problem = testing::make(
            "scaled_gemm", k == 65536 ? "out_dtype=i32 zero_point=tensor" : "out_dtype=i32", std::move(files));
        if (testing::on_emulator()) { // where every instance would take minutes
            problem->run(nullptr);
            CHECK(problem->verify() == "");
        } else {
            sweep.check(*problem);
        }
    }
}

TEST_CASE("a large zero point does not wrap the sums, and saturates an i32 result", "[small]") {
    const problems::Files files = {
        {"a", problems::integers(CW_I8, problems::Sizes(48, 127), {3, 16})},
        {"b", problems::integers(CW_I8, problems::Sizes(128, 127), {8, 16})},
        {"a_zero_point", problems::integers(CW_I32, {0, 1 << 21, INT32_MIN})},
    };
    const auto run = [&](const std::string& type) {
        auto problem = testing::make("scaled_gemm", "zero_point=rows scales=none out_dtype=" + type, files);
        Sweep("scaled_gemm").check(*problem);
        return problem;
    };
    CHECK(run("f32")->operand("d").download().at(8) == static_cast<float>(16.0 * 127 * (127 - (1 << 21))));
    const auto integral = run("i32");
    CHECK(integral->operand("d").download().at(8) == INT32_MIN);
    CHECK(integral->operand("bad_count").download().at(0) - integral->operand("bad_count").values().at(0) == 16);
}

TEST_CASE("a huge scale and a tiny one give a finite product", "[small]") {
    Array huge(CW_F32, {8}), tiny(CW_F32, {8});
    for (int64_t line = 0; line < 8; ++line) {
        huge.set(line, line == 3 ? 1 : 1e37);
        tiny.set(line, 1e-37);
    }
    for (const char* keys : {"m=8 n=8 k=16 out_dtype=f32", "m=8 n=8 k=16 d.order=1,0"}) {
        Sweep("scaled_gemm").check(*testing::make("scaled_gemm", keys, {{"a_scale", huge}, {"b_scale", tiny}}));
        Sweep("scaled_gemm").check(*testing::make("scaled_gemm", keys, {{"a_scale", tiny}, {"b_scale", huge}}));
    }
}

TEST_CASE("every pair of fp8 types", "[medium]") {
    Sweep sweep("scaled_gemm");
    for (const std::string& a : fp8_types) {
        const std::string keys = "m=24 n=40 k=112 out_dtype=f32 dtype=" + a + " b_dtype=";
        for (const std::string& b : fp8_types) sweep.check(keys + b);
    }
    sweep.check("m=136 n=264 k=272 dtype=" + native("e4m3"));
}

// OCP's 0x80 is among them, which gfx942's instruction would take for NaN.
TEST_CASE("all 256 codes of each fp8 type multiply rightly, and NaN stays in its row", "[medium]") {
    Array one(CW_F32, {1, 1});
    one.set(0, 1);
    for (const std::string& type : fp8_types) {
        INFO(type);
        const std::string keys = "scales=none out_dtype=f32 dtype=" + type;
        Sweep("scaled_gemm")
            .check(*testing::make("scaled_gemm", keys, {{"a", every_code(type, {256, 1})}, {"b", one}}));
    }
}

TEST_CASE("the scaled epilogue, and any alignment and strides", "[medium]") {
    Sweep sweep("scaled_gemm");
    for (const char* keys : {
             "scales=rows bias=columns activation=relu out_dtype=f16",
             "scales=columns bias=rows bias_dtype=f32 activation=gelu",
             "scales=none zero_point=tensor out_dtype=f32",
             "zero_point=rows a_scale.step=3 b_scale.offset=1 a_zero_point.step=2 b_column_sums.offset=3",
             "b_scale.step=2 bias=columns",
             "zero_point=rows d.order=1,0 bias=columns",
             "n=37 d.pad=3",
             "a.offset=1 b.offset=3 d.offset=5",
             "a.order=1,0 b.order=1,0 d.step=2",
             "a.strides=0,1 b.pad=1 dtype=e4m3",
             "k=69 a.pad=11 b.pad=11 dtype=e5m2fnuz",
             "m=2 a.strides=4294967296,1",
             "m=2 d.strides=4294967296,1 a_scale.strides=4294967296",
             "k=2 b.strides=1,4294967296 dtype=e4m3",
         }) {
        sweep.check(std::string("m=24 n=40 k=112 ") + keys);
    }
}

TEST_CASE("whole and split scaled tiles in one launch", "[medium]") {
    for (const std::string& keys : {std::string(" zero_point=rows"), " dtype=" + native("e4m3")}) {
        if (testing::on_emulator()) {
            const crosswave::Handle few_units = testing::emulated_with_units(2);
            Sweep("scaled_gemm", few_units).check("m=16 n=600 k=640" + keys);
        } else {
            Sweep("scaled_gemm").check_repeatable("m=1100 n=4104 k=400 bias=columns" + keys);
        }
    }
}

TEST_CASE("seeded random scaled problems", "[medium]") {
    Sweep sweep("scaled_gemm");
    problems::Random random(6);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int round = 0; round < (testing::on_emulator() ? 6 : 60); ++round) {
        std::string keys = "seed=" + number(0, 999) + " m=" + number(1, 150) + " n=" + number(1, 150) +
                           " k=" + number(1, 400) +
                           random.pick({"", " zero_point=rows", " dtype=e4m3", " dtype=e4m3fnuz", " dtype=e5m2"}) +
                           random.pick({"", " out_dtype=f32", " scales=tensor", " bias=columns activation=silu"});
        for (const char* operand : {" a", " b", " d"}) {
            if (random.chance(0.5)) keys += operand + (random.pick({".pad=", ".offset=", ".step="}) + number(1, 16));
        }
        sweep.check(keys);
    }
}

TEST_CASE("scaled products in graphs and threads", "[medium]") {
    testing::check_in_graph("scaled_gemm", "m=17 n=33 k=2051");
    testing::check_in_threads("scaled_gemm", "m=24 n=40 k=272 dtype=e4m3");
    testing::check_in_graph("convert_fp8", "sizes=5,48");
    testing::check_in_threads("convert_fp8", "sizes=5,48");
}

TEST_CASE("bad scaled arguments are refused", "[small]") {
    using Args = cw_scaled_gemm_args;
    const auto problem = testing::make("scaled_gemm", "m=8 n=16 k=24 zero_point=rows bias=columns");
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.a.dtype = CW_F64; }, "a.dtype is f64");
    refused([](Args& args) { args.b.dtype = CW_F16; }, "b.dtype is f16");
    refused([](Args& args) { args.b.dtype = CW_F8_E4M3; }, "with a b of i8");
    refused([](Args& args) { args.a.dtype = args.b.dtype = CW_F8_E4M3; }, "only i8 has one");
    refused([](Args& args) { args.b.sizes[0] = 23; }, "b.sizes[0] is 23: it must be 24");
    refused([](Args& args) { args.d.sizes[1] = 15; }, "d has sizes [8, 15]");
    refused([](Args& args) { args.a_scale.sizes[0] = 7; }, "a_scale.sizes[0] is 7: it must be 8");
    refused([](Args& args) { args.b_scale.dtype = CW_F16; }, "b_scale.dtype is f16");
    refused([](Args& args) { args.b_column_sums = {}; }, "b_column_sums is absent");
    refused([](Args& args) { args.a_zero_point = {}; }, "a_zero_point is absent");
    refused([](Args& args) { args.d.dtype = CW_I32; }, "no scale, bias or activation");
    refused([](Args& args) { args.b_scale.data = args.d.data; }, "must not share memory");
    refused([](Args& args) { args.activation = -1; }, "activation is -1");
    refused([](Args& args) { args.a.sizes[1] = args.b.sizes[0] = 65537; }, "the limit is 65536", CW_UNSUPPORTED);
    refused(
        [](Args& args) {
            args.a.sizes[1] = args.b.sizes[0] = 131072;
            args.a_zero_point = args.b_column_sums = {};
        },
        "the limit is 131071", CW_UNSUPPORTED);
}

TEST_CASE("fp8 takes the matrix instruction that the chip has", "[host]") {
    const auto chosen = [](cw_handle device, cw_dtype dtype) {
        auto args = crosswave::make_args<cw_scaled_gemm_args>();
        args.a = crosswave::tensor(nullptr, dtype, {4096, 4096});
        args.b = crosswave::transposed(args.a);
        args.d = crosswave::tensor(nullptr, CW_BF16, {4096, 4096});
        const std::vector<cw_candidate> candidates = crosswave::explain(device, args);
        const std::string name = std::ranges::find(candidates, 1, &cw_candidate::selected)->instance;
        return name.substr(0, name.find('_'));
    };
    if (const auto device = testing::described("gfx942:sramecc+:xnack-", 304, 64)) {
        CHECK(chosen(*device, CW_F8_E4M3_FNUZ) == "mfma");
        CHECK(chosen(*device, CW_F8_E4M3) == "widened");
    }
    if (const auto device = testing::described("gfx90a", 110, 64)) {
        CHECK(chosen(*device, CW_I8) == "mfma");
        CHECK(chosen(*device, CW_F8_E4M3_FNUZ) == "widened");
    }
    if (const auto device = testing::described("sm_80", 108, 163)) {
        CHECK(chosen(*device, CW_I8) == "mma");
        CHECK(chosen(*device, CW_F8_E5M2) == "widened");
    }
}

TEST_CASE("all 256 codes of each fp8 type convert rightly", "[small]") {
    Sweep sweep("convert_fp8");
    for (const std::string& from : fp8_types) {
        for (const char* to : {"f32", "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"}) {
            for (const char* factor : {" factor=1", " factor=0.5"}) {
                INFO(from << " to " << to << factor);
                const std::string keys = std::string("out_dtype=") + to + factor;
                sweep.check(*testing::make("convert_fp8", keys, {{"x", every_code(from, {256})}}));
            }
        }
    }
    sweep.require_every_instance_ran();
}

TEST_CASE("every f16 value rounds rightly to fp8", "[medium]") {
    Array halves(CW_F16, {65536});
    for (int code = 0; code < 65536; ++code) std::memcpy(halves.bytes() + 2 * code, &code, 2);
    for (const std::string& type : fp8_types) {
        for (const char* factor : {" factor=1", " factor=1.0000002"}) { // on every tie, and just beyond it
            INFO(type << factor);
            Sweep("convert_fp8").check(*testing::make("convert_fp8", "out_dtype=" + type + factor, {{"x", halves}}));
        }
    }
}

TEST_CASE("conversions take any view, and may work in place", "[small]") {
    Sweep sweep("convert_fp8");
    for (const char* keys : {"sizes=0,4", "sizes=1", "sizes=3,5,32 x.pad=8", "sizes=7,9 x.order=1,0 y.offset=1",
                             "sizes=4,16 x.strides=0,1", "sizes=2,16 y.strides=4294967296,1 dtype=f32"}) {
        sweep.check(keys);
    }

    using Args = cw_convert_fp8_args;
    const auto problem =
        testing::make("convert_fp8", "out_dtype=e4m3fnuz factor=0.5", {{"x", every_code("e4m3", {256})}});
    Args args = problem->args<Args>();
    crosswave::check(cw_copy(testing::handle(), args.y.data, args.x.data, 256, nullptr));
    args.x.data = args.y.data;
    crosswave::run(testing::handle(), args);
    CHECK(problem->verify() == "");

    testing::check_refused<Args>(*problem, [](Args& spoiled) { spoiled.y.dtype = CW_I8; }, "y.dtype is i8");
    testing::check_refused<Args>(*problem, [](Args& spoiled) { spoiled.y.sizes[0] = 9; }, "y has sizes [9]");
    testing::check_refused<Args>(
        *problem, [](Args& spoiled) { spoiled.x = spoiled.y, spoiled.x.dtype = CW_F16; }, "must then be the same");
}

} // namespace
