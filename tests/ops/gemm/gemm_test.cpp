#include "support/testing.hpp"

namespace {

using problems::Array;
using testing::Sweep;

// Two tiles of the medium instances each way, ragged everywhere, and deep enough to split.
const std::string ragged_shape = "m=136 n=136 k=200";

TEST_CASE("every instance runs", "[small]") {
    Sweep sweep("gemm");
    sweep.check_repeatable("m=40 n=72 k=200 dtype=bf16");
    sweep.check("m=40 n=72 k=200 dtype=f16 layout=tn");
    sweep.check("m=33 n=41 k=199 dtype=f16 out_dtype=f32 beta=1 bias=columns activation=gelu");
    sweep.check("m=24 n=40 k=100 dtype=f32");
    sweep.require_every_instance_ran();
}

TEST_CASE("f16's subnormals count, beside values of any size", "[small]") {
    // gfx90a's matrix instructions would flush them. Values of 64 or more take another way there.
    for (const char* other : {"0", "12"}) {
        Sweep("gemm").check(std::string("m=8 n=16 k=72 dtype=f16 out_dtype=f32 a.exponent=-16 b.exponent=") + other);
        Sweep("gemm").check(std::string("m=8 n=16 k=72 dtype=f16 out_dtype=f32 b.exponent=-16 a.exponent=") + other);
    }
}

TEST_CASE("empty and unit sizes", "[small]") {
    Sweep sweep("gemm");
    for (const char* keys : {"m=0 n=8 k=8", "m=8 n=0 k=8", "batch=0 m=8 n=8 k=8", "m=1 n=1 k=1",
                             "m=8 n=8 k=0 beta=2 bias=columns", "m=8 n=8 k=0"}) {
        sweep.check(keys);
    }
}

TEST_CASE("every type and transpose", "[medium]") {
    Sweep sweep("gemm");
    for (const char* dtype : {"f16", "bf16", "f32"}) {
        for (const char* layout : {"nt", "nn", "tn", "tt"}) {
            sweep.check(ragged_shape + " dtype=" + dtype + " layout=" + layout);
        }
    }
    sweep.check("m=264 n=264 k=72 layout=tn"); // every wave of the largest tiles
    sweep.require_every_instance_ran();
}

TEST_CASE("the epilogue", "[medium]") {
    Sweep sweep("gemm");
    for (const char* keys : {
             "alpha=0.25 bias=columns activation=relu",
             "alpha=0.25 bias=columns bias_dtype=f32 activation=gelu dtype=f16",
             "alpha=0.25 bias=rows activation=silu",
             "alpha=-1.5 beta=0.5 c_dtype=f32 out_dtype=f16",
             "beta=2 in_place=1 out_dtype=f32 bias=columns bias_dtype=f16",
             "beta=1 in_place=1 d.order=1,0 bias=columns",
             "beta=1 c.order=1,0 bias=columns bias.offset=1",
             "beta=1 c.strides=0,1 d.step=2",
             "n=77 d.pad=3 bias=columns beta=1 c.pad=3", // aligned rows that do not end with a whole vector
             "n=77 d.pad=3",
             "alpha=0 beta=1",
             "dtype=f32 out_dtype=bf16 activation=gelu",
         }) {
        sweep.check(std::string("m=40 n=72 k=136 ") + keys);
    }
}

TEST_CASE("batches", "[medium]") {
    Sweep sweep("gemm");
    for (const char* keys : {"batch=6 m=1 n=64 k=40 dtype=f16", "batch=3 m=40 n=72 k=136 beta=1 bias=columns",
                             "batch=3 m=40 n=72 k=136 broadcast=a layout=tn", "batch=3 m=20 n=72 k=136 broadcast=b",
                             "batch=3 m=20 n=72 k=72 broadcast=b bias=rows", "batch=5 m=1 n=72 k=72 broadcast=b beta=1",
                             "batch=3 m=17 n=19 k=67 a.order=1,0,2 d.order=2,0,1",
                             "batch=2 m=16 n=16 k=32 dtype=f32 a.order=1,2,0 d.order=0,2,1"}) {
        sweep.check(keys);
    }
}

TEST_CASE("any alignment and any strides", "[medium]") {
    Sweep sweep("gemm");
    for (const char* keys : {"a.offset=1 b.offset=3 d.offset=5", "a.pad=1 b.pad=3 d.pad=1 layout=tn",
                             "a.step=3 b.step=2 d.step=5", "a.strides=0,1", "b.strides=1,0", "a.strides=8,1",
                             "k=69 a.pad=3 b.pad=3", "m=21 n=37 a.pad=3 b.pad=3 layout=tn",
                             "dtype=f32 a.offset=1 b.pad=1 layout=nn", "m=1 layout=tn", "n=1 layout=nn", "k=1"}) {
        sweep.check(std::string("m=24 n=40 k=72 ") + keys);
    }
}

TEST_CASE("offsets beyond 32 bits", "[medium]") {
    Sweep sweep("gemm");
    sweep.check("m=2 n=8 k=16 a.strides=4294967296,1");
    sweep.check("m=8 n=8 k=2 b.strides=1,4294967296");
    sweep.check("m=2 n=8 k=16 d.strides=4294967296,1");
    sweep.check("batch=2 m=8 n=8 k=16 b.strides=4294967296,16,1");
}

TEST_CASE("few rows on a k that each wave goes through several times", "[medium]") {
    Sweep("gemm").check("m=3 n=40 k=4360 bias=columns");
}

TEST_CASE("a long k that no vector divides", "[medium]") { Sweep("gemm").check("m=256 n=256 k=4097 dtype=f16"); }

TEST_CASE("whole and split tiles in one launch", "[medium]") {
    if (testing::on_emulator()) {
        const crosswave::Handle few_units = testing::emulated_with_units(4);
        Sweep("gemm", few_units).check_repeatable("m=300 n=600 k=320 bias=columns");
        Sweep("gemm", few_units).check("m=300 n=300 k=160 dtype=f32");
    } else {
        Sweep("gemm").check_repeatable("m=2312 n=2312 k=320 bias=columns");
        Sweep("gemm").check_repeatable("m=1280 n=1792 k=1024 layout=nn");
        Sweep("gemm").check("batch=300 m=72 n=136 k=200 dtype=f16 out_dtype=f32");
    }
}

TEST_CASE("tiles gathered on chiplets", "[medium]") {
    const crosswave::Handle two_chiplets = testing::emulated_with_units(76);
    Sweep("gemm", two_chiplets).check("batch=37 m=8 n=16 k=16");
}

TEST_CASE("NaN and infinity stay in their own row", "[medium]") {
    Array a(CW_F32, {24, 72});
    for (int64_t index = 0; index < a.count(); ++index) a.set(index, static_cast<double>(index % 7) - 3);
    a.set(3 * 72 + 71, NAN);
    a.set(int64_t{9} * 72, INFINITY);
    for (const char* keys :
         {"n=40 dtype=bf16 activation=relu", "n=41 dtype=f16 layout=tn", "n=40 dtype=bf16 alpha=0"}) {
        INFO(keys);
        Sweep("gemm").check(*testing::make("gemm", keys, {{"a", a}}));
    }
}

TEST_CASE("activations of any magnitude", "[medium]") {
    const std::vector<double> magnitudes = {0, 1e-30, 1e-3, 5, 14, 87, 89, 104, 1e4, 2e19, 1e30, 3.3e38};
    Array bias(CW_F32, {2 * std::ssize(magnitudes)});
    for (int64_t index = 0; index < bias.count(); ++index)
        bias.set(index, (index % 2 ? -1 : 1) * magnitudes[index / 2]);
    for (const std::string activation : {"relu", "gelu", "silu", "gelu_tanh", "squared_relu"}) {
        INFO(activation);
        Sweep("gemm").check(*testing::make("gemm", "m=2 k=8 alpha=0 dtype=bf16 out_dtype=f32 activation=" + activation,
                                           {{"bias", bias}}));
    }
}

TEST_CASE("seeded random problems", "[medium]") {
    Sweep sweep("gemm");
    problems::Random random(2026);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int round = 0; round < (testing::on_emulator() ? 12 : 200); ++round) {
        std::string keys = "seed=" + number(0, 999) + " m=" + number(1, 150) + " n=" + number(1, 150) +
                           " k=" + number(1, 300) + random.pick({" dtype=f16", " dtype=bf16", " dtype=f32"}) +
                           random.pick({" layout=nt", " layout=nn", " layout=tn", " layout=tt"}) +
                           random.pick({"", " out_dtype=f32", " beta=0.5", " bias=columns activation=silu"}) +
                           random.pick({"", "", " batch=2", " batch=3 broadcast=b"});
        for (const char* operand : {" a", " b", " d"}) {
            if (random.chance(0.5)) keys += operand + (random.pick({".pad=", ".offset=", ".step="}) + number(1, 8));
        }
        sweep.check(keys);
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    testing::check_in_graph("gemm", "m=64 n=64 k=64");
    testing::check_in_graph("gemm", "m=33 n=65 k=4099");
    testing::check_in_threads("gemm", "m=64 n=72 k=264");
}

TEST_CASE("bad arguments are refused", "[small]") {
    const auto problem = testing::make("gemm", "batch=2 m=8 n=16 k=24 beta=1 bias=columns");
    const auto refused = testing::refuser<cw_gemm_args>(*problem);
    using Args = cw_gemm_args;
    refused([](Args& args) { args.a = {}; }, "a is absent");
    refused([](Args& args) { args.c = {}; }, "c is absent but beta is 1");
    refused([](Args& args) { args.b.data = nullptr; }, "b.data is null");
    refused([](Args& args) { args.a.data = static_cast<char*>(args.a.data) + 1; }, "aligned to its element");
    refused([](Args& args) { args.a.dtype = 99; }, "a.dtype is 99");
    refused([](Args& args) { args.a.dtype = CW_I8; }, "a.dtype is i8: it must be f16, bf16 or f32");
    refused([](Args& args) { args.b.dtype = CW_F16; }, "b.dtype is f16: it must be bf16");
    refused([](Args& args) { args.d.rank = 9; }, "d.rank is 9");
    refused([](Args& args) { args.a.rank = 1; }, "a.rank is 1: it must be 2 to 3");
    refused([](Args& args) { args.a.sizes[1] = -8; }, "a.sizes[1] is -8");
    refused([](Args& args) { args.a.strides[1] = -24; }, "a.strides[1] is -24");
    refused([](Args& args) { args.a.strides[1] = INT64_MAX / 2; }, "overflows");
    refused([](Args& args) { args.b.sizes[1] = 23; }, "b.sizes[1] is 23: it must be 24");
    refused([](Args& args) { args.d.sizes[2] = 15; }, "d.sizes[2] is 15: it must be 16");
    refused([](Args& args) { args.a.sizes[0] = 3; }, "a.sizes[0] is 3: it must be 2");
    refused([](Args& args) { args.bias.sizes[0] = 8; }, "bias has sizes [8]: they must broadcast");
    refused([](Args& args) { args.d.strides[1] = 15; }, "must not overlap");
    refused([](Args& args) { args.d.strides[0] = 0; }, "must not overlap");
    refused([](Args& args) { args.a.data = args.d.data; }, "must not share memory");
    refused([](Args& args) { args.c = args.d, args.c.strides[1] = 0; }, "must then be the same");
    refused([](Args& args) { args.activation = 6; }, "activation is 6");
    refused([](Args& args) { args.instance = "fastest"; }, "instance is \"fastest\"");
    refused([](Args& args) { args.instance = "fma_f32_128x128"; }, "it takes f32 only", CW_UNSUPPORTED);
    refused([](Args& args) { args.a.sizes[2] = args.b.sizes[1] = int64_t{1} << 35; }, "the limit is", CW_UNSUPPORTED);
}

// The last rows of a huge A must come out as they do alone.
void check_tail(int64_t rows, int64_t n, int64_t k, const char* only = nullptr) {
    constexpr int64_t tail = 40;
    const std::string sizes = " n=" + std::to_string(n) + " k=" + std::to_string(k) + " dtype=f16";
    const auto alone = testing::make("gemm", "m=" + std::to_string(tail) + sizes);
    cw_handle handle = testing::handle();
    const crosswave::Buffer a(handle, 2 * rows * k);
    const crosswave::Buffer d(handle, 2 * rows * n);
    cw_gemm_args args = alone->args<cw_gemm_args>();
    const cw_gemm_args small = args;
    const auto end_of = [](const crosswave::Buffer& buffer, int64_t bytes) {
        return static_cast<char*>(buffer.data()) + buffer.bytes() - bytes;
    };
    crosswave::check(cw_fill(handle, a.data(), 0x3C, a.bytes(), nullptr));
    crosswave::check(cw_copy(handle, end_of(a, 2 * tail * k), small.a.data, 2 * tail * k, nullptr));
    args.a = crosswave::tensor(a.data(), CW_F16, {rows, k});
    args.d = crosswave::tensor(d.data(), CW_F16, {rows, n});

    int ran = 0;
    for (const cw_candidate& candidate : crosswave::explain(handle, args)) {
        if (candidate.refusal != nullptr || (only != nullptr && std::string(only) != candidate.instance)) continue;
        INFO(rows << " rows," << sizes << ", " << candidate.instance);
        args.instance = candidate.instance;
        const crosswave::Buffer workspace(handle, candidate.workspace_bytes);
        crosswave::check(cw_fill(handle, d.data(), problems::poison, d.bytes(), nullptr));
        crosswave::run(handle, args, workspace);
        crosswave::check(cw_copy(handle, small.d.data, end_of(d, 2 * tail * n), 2 * tail * n, nullptr));
        CHECK(alone->verify() == "");
        ++ran;
    }
    CHECK(ran > 0);
}

TEST_CASE("more than 2^32 elements", "[large]") { check_tail((int64_t{1} << 26) + 77, 64, 64); }

TEST_CASE("more than 2^31 rows", "[large]") { check_tail((int64_t{1} << 31) + 77, 1, 1, "general"); }

TEST_CASE("more batches than a grid's second axis allows", "[large]") {
    Sweep("gemm").check("batch=70000 m=3 n=8 k=8");
}

} // namespace
