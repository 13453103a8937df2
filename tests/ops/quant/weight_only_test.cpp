#include "crosswave/quant.h"
#include "support/testing.hpp"

namespace {

using problems::Array;
using problems::Files;
using testing::Sweep;

TEST_CASE("every weight-only instance runs", "[small]") {
    Sweep sweep("weight_only_gemm");
    sweep.check_repeatable("m=9 n=24 k=264 bias=1");
    sweep.check("m=3 n=17 k=70 dtype=f16 bits=8 group_size=32 act_order=1");
    sweep.require_every_instance_ran();
    for (const char* keys : {"m=0", "n=0", "m=1 n=1 k=1", "m=2 n=8 k=0 bias=1", "m=2 n=8 k=0 group_size=0"}) {
        sweep.check(keys);
    }
}

TEST_CASE("f16's subnormals count, though gfx90a's matrix instructions would flush them", "[small]") {
    Sweep("weight_only_gemm").check("m=3 n=8 k=128 dtype=f16 a.exponent=-16 scales.exponent=6");
    Sweep("weight_only_gemm").check("m=3 n=8 k=128 dtype=f16 a.exponent=12 scales.exponent=-13");
}

TEST_CASE("few rows split k when their tiles would leave each block alone on its unit", "[host]") {
    const auto splits = [](cw_handle device, int bits, int64_t m, int64_t n, int64_t k) {
        auto packing = crosswave::make_args<cw_pack_weights_args>();
        packing.qweight = crosswave::tensor(nullptr, CW_U8, {k, n});
        packing.scales = crosswave::tensor(nullptr, CW_BF16, {k / 128, n});
        packing.k = k;
        packing.bits = bits;
        auto args = crosswave::make_args<cw_weight_only_gemm_args>();
        crosswave::check(cw_pack_weights_describe(device, &packing, &args.descriptor));
        args.packed = crosswave::tensor(nullptr, CW_U8, {args.descriptor.bytes});
        args.a = crosswave::tensor(nullptr, CW_BF16, {m, k});
        args.d = crosswave::tensor(nullptr, CW_BF16, {m, n});
        const std::vector<cw_candidate> candidates = crosswave::explain(device, args);
        const std::string name = std::ranges::find(candidates, 1, &cw_candidate::selected)->instance;
        return name.ends_with("_splitk") || name.ends_with("_streamk") || name.ends_with("_stream"); // among waves
    };
    int devices = 0;
    for (const auto& [chip, units, kibibytes] : {std::tuple{"sm_90", 132, 227},
                                                 {"sm_80", 108, 163},
                                                 {"gfx942", 304, 64},
                                                 {"gfx90a", 104, 64},
                                                 {"gfx1100", 48, 64}}) {
        const auto device = testing::described(chip, units, kibibytes);
        if (!device) continue;
        ++devices;
        INFO(chip);
        CHECK(splits(*device, 4, 1, 4096, 4096));
        CHECK(splits(*device, 8, 16, std::min(8192, 64 * units), 8192));
        CHECK_FALSE(splits(*device, 4, 4096, 8192, 128));
        if (std::string(chip) == "sm_90") CHECK_FALSE(splits(*device, 4, 1, 28672, 8192));
    }
    CHECK(devices > 0);
}

TEST_CASE("every format packs, and unpacks to the same weights", "[small]") {
    for (const char* operation : {"pack_weights", "unpack_weights"}) {
        Sweep sweep(operation);
        for (const char* keys :
             {"format=plain", "format=signed", "format=gptq", "format=gptq_v2", "format=awq", "format=pk_i4",
              "format=gptq_per_field", "format=gptq_per_field bits=8", "format=plain bits=8",
              "format=signed bits=8 zeros=0", "bits=8", "group_size=0 dtype=f16", "act_order=1 groups=5",
              "k=0 group_size=0", "n=0", "scales_dtype=f32 qweight.order=1,0 scales.step=2 zeros.pad=1"}) {
            sweep.check(std::string("k=67 n=19 group_size=32 ") + keys);
        }
        sweep.require_every_instance_ran();
    }
}

TEST_CASE("every type, width and group size", "[medium]") {
    Sweep sweep("weight_only_gemm");
    for (const char* dtype : {" dtype=f16", " dtype=bf16"}) {
        for (const char* bits : {" bits=4", " bits=8"}) {
            sweep.check(std::string("m=20 n=136 k=200 group_size=32") + dtype + bits);
        }
    }
    for (const char* keys : {"group_size=64 format=awq", "group_size=0 format=signed bits=8", "format=pk_i4 k=256",
                             "act_order=1 group_size=64", "act_order=1 groups=4"}) {
        sweep.check(std::string("m=5 n=40 k=200 ") + keys);
    }
    sweep.check("m=264 n=24 k=72");
}

TEST_CASE("a k that leaves a short last group", "[medium]") {
    for (const char* k : {"10944", "7392"}) {
        const auto problem = testing::make("weight_only_gemm", std::string("m=2 n=16 k=") + k);
        if (testing::on_emulator()) { // where every instance would take too long
            problem->run(nullptr);
            CHECK(problem->verify() == "");
        } else {
            Sweep("weight_only_gemm").check(*problem);
        }
    }
}

TEST_CASE("zero points of 0 and 15 give one product from GPTQ v1 and v2", "[medium]") {
    std::vector<std::string> products;
    for (const auto& [format, word] :
         {std::pair{"gptq", 0xDFDFDFDFU}, {"gptq_per_field", 0xEFEFEFEFU}, {"gptq_v2", 0xF0F0F0F0U}}) {
        Array zeros(CW_I32, {1, 1});
        zeros.set_integer(0, word);
        const auto problem =
            testing::make("weight_only_gemm", std::string("m=2 n=8 k=128 format=") + format, {{"zeros", zeros}});
        Sweep("weight_only_gemm").check(*problem);
        products.push_back(testing::written_bytes(*problem));
    }
    CHECK((products[0] == products[1]));
    CHECK((products[0] == products[2]));
}

TEST_CASE("a GPTQ zero point of 0 has borrowed from the next column", "[small]") {
    const auto zero_points = [](const std::string& keys, int64_t word) {
        const Files files = {{"zeros", problems::integers(CW_I32, {word}, {1, 1})}};
        const auto problem = testing::make("unpack_weights", "k=32 " + keys, files);
        Sweep("unpack_weights").check(*problem);
        return problem->operand("plain_zeros").download().floats();
    };
    CHECK(zero_points("n=8", 0x77776F77) == std::vector<float>{8, 8, 0, 8, 8, 8, 8, 8});
    CHECK(zero_points("n=8", 0x7776EEEF) == std::vector<float>{0, 0, 0, 0, 8, 8, 8, 8});
    CHECK(zero_points("n=8 format=gptq_per_field", 0x77777F77) == std::vector<float>{8, 8, 0, 8, 8, 8, 8, 8});
    CHECK(zero_points("n=4 bits=8", 0x7F7EFF7F) == std::vector<float>{128, 0, 128, 128});
}

TEST_CASE("rows with a bad g_idx are left out and counted", "[medium]") {
    Array g_idx(CW_I32, {40}); // 35 rows for a group of 32
    const int64_t others[] = {1, -1, 2, INT32_MAX, 1};
    for (int index = 0; index < 5; ++index) g_idx.set_integer(3 + 7 * index, others[index]);
    const auto packing = testing::make("pack_weights", "n=8 group_size=32", {{"g_idx", g_idx}});
    Sweep("pack_weights").check(*packing);
    CHECK(packing->operand("skipped").download().at(0) == 6);
    Sweep("weight_only_gemm").check(*testing::make("weight_only_gemm", "m=3 n=8 group_size=32", {{"g_idx", g_idx}}));
}

TEST_CASE("the weight-only epilogue, and any alignment and strides", "[medium]") {
    Sweep sweep("weight_only_gemm");
    for (const char* keys : {"bias=1 activation=silu out_dtype=f32", "a.offset=1 d.offset=3 n=21",
                             "a.order=1,0 d.order=1,0", "a.strides=0,1", "k=69 a.pad=3", "act_order=1 a.step=2",
                             "m=2 a.strides=4294967296,1 d.strides=4294967296,1"}) {
        sweep.check(std::string("m=9 n=24 k=72 ") + keys);
    }
    if (testing::on_emulator()) return;
    sweep.check_repeatable("m=600 n=9000 k=264 bias=1 group_size=64"); // whole and split tiles in one launch
    sweep.check("m=3 n=40000 k=520 bits=8 dtype=f16");
}

TEST_CASE("NaN stays in its own row of the weight-only product", "[medium]") {
    Array a(CW_F32, {4, 72});
    for (int64_t index = 0; index < a.count(); ++index) a.set(index, static_cast<double>(index % 7) - 3);
    a.set(72, NAN);
    Sweep("weight_only_gemm").check(*testing::make("weight_only_gemm", "n=16", {{"a", a}}));
}

TEST_CASE("seeded random weight-only problems", "[medium]") {
    Sweep sweep("weight_only_gemm");
    problems::Random random(6);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int round = 0; round < (testing::on_emulator() ? 4 : 50); ++round) {
        sweep.check("seed=" + number(0, 999) + " m=" + number(1, 150) + " n=" + number(1, 200) +
                    " k=" + number(1, 400) + random.pick({" dtype=f16", " dtype=bf16"}) +
                    random.pick({" bits=8", " format=awq", " format=pk_i4", " zeros=0", " format=signed"}) +
                    random.pick({" group_size=0", " group_size=32 act_order=1", " group_size=64", ""}));
    }
}

TEST_CASE("weights and rows in graphs and threads", "[medium]") {
    for (const auto& [operation, keys] : {std::pair{"weight_only_gemm", "m=3 n=24 k=520 act_order=1"},
                                          {"pack_weights", "n=24 k=200 act_order=1"},
                                          {"unpack_weights", "n=24 k=200"},
                                          {"quantize_rows", "rows=5 n=264 norm=rms"}}) {
        testing::check_in_graph(operation, keys);
        testing::check_in_threads(operation, keys);
    }
}

template <class Args>
auto refusals_of(const std::string& operation, const std::string& keys) {
    return [problem = testing::make(operation, keys)](const std::function<void(Args&)>& spoil, const char* words,
                                                      cw_status status = CW_INVALID_ARGUMENT) {
        testing::check_refused(*problem, spoil, words, status);
    };
}

TEST_CASE("bad weights are refused", "[small]") {
    using Args = cw_pack_weights_args;
    const auto refused = refusals_of<Args>("pack_weights", "k=64 n=16 group_size=32");
    refused([](Args& args) { args.bits = 3; }, "bits is 3: it must be 4 or 8");
    refused([](Args& args) { args.group_size = 48; }, "group_size is 48");
    refused([](Args& args) { args.group_size = 64; }, "scales.sizes[0] is 2: it must be 1");
    refused([](Args& args) { args.format = 6; }, "format is 6");
    refused([](Args& args) { args.format = CW_WEIGHTS_AWQ; }, "qweight has sizes [8, 16]: they must be [64, 2]");
    refused([](Args& args) { args.format = CW_WEIGHTS_AWQ, args.bits = 8; }, "formats have 4");
    refused([](Args& args) { args.dtype = CW_F32; }, "dtype is f32: it must be f16 or bf16");
    refused([](Args& args) { args.k = -1; }, "k is -1");
    refused([](Args& args) { args.k = int64_t{1} << 40; }, "the limit is", CW_UNSUPPORTED);
    refused([](Args& args) { args.zeros.sizes[1] = 1; }, "zeros has sizes [2, 1]");
    refused([](Args& args) { args.packed.sizes[0] -= 1; }, "the descriptor's bytes");
    refused([](Args& args) { args.packed.data = static_cast<char*>(args.packed.data) + 4; }, "aligned to 16 bytes");

    const auto problem = testing::make("pack_weights", "");
    testing::check_failure(cw_pack_weights_describe(testing::handle(), &problem->args<Args>(), nullptr),
                           CW_INVALID_ARGUMENT, "descriptor");
    using Unpack = cw_unpack_weights_args;
    refusals_of<Unpack>("unpack_weights", "k=64 n=16")([](Unpack& args) { args.qweight.dtype = CW_I8; },
                                                       "qweight.dtype");
}

TEST_CASE("a descriptor from another chip or release is refused", "[small]") {
    using Args = cw_weight_only_gemm_args;
    const auto refused = refusals_of<Args>("weight_only_gemm", "m=2 k=64 n=16");
    refused([](Args& args) { args.descriptor = {}; }, "descriptor.version is 0");
    refused([](Args& args) { args.descriptor.layout ^= 3; }, "pack the weights again");
    refused([](Args& args) { args.descriptor.layout = 7; }, "descriptor.layout is 7");
    refused([](Args& args) { args.descriptor.bits = 8; }, "its other fields make it");
    refused([](Args& args) { args.descriptor.groups = 2; }, "descriptor.groups is 2");
    refused([](Args& args) { args.a.dtype = CW_F16; }, "a.dtype is f16: it must be bf16");
    refused([](Args& args) { args.a.sizes[1] = 63; }, "the descriptor's k");
    refused([](Args& args) { args.d.sizes[1] = 15; }, "d has sizes [2, 15]");
    refused([](Args& args) { args.a.data = args.d.data; }, "must not share memory");
}

TEST_CASE("every row quantiser runs", "[small]") {
    Sweep sweep("quantize_rows");
    sweep.check_repeatable("rows=5 n=264 smooth=1");
    sweep.check_repeatable("rows=3 n=1096 norm=layer weight=1 bias=1 smooth=1 in_place=1 out_dtype=e4m3");
    sweep.check("rows=2 n=264 gate=1 block_size=128 out_dtype=e4m3");
    sweep.require_every_instance_ran();
    for (const char* keys : {"rows=0", "rows=2 n=0 norm=layer", "rows=1 n=1"}) sweep.check(keys);
}

TEST_CASE("rows of every type, length and stride", "[medium]") {
    Sweep sweep("quantize_rows");
    for (const char* keys : {
             "out_dtype=e5m2 dtype=f16",
             "out_dtype=e4m3fnuz dtype=f32 smooth=1 smooth_dtype=bf16",
             "out_dtype=e5m2fnuz norm=rms weight=1 residual=1",
             "norm=layer residual=1 residual_out=1 residual_dtype=f32",
             "rows=300 n=8",
             "rows=2 n=8192 smooth=1",
             "rows=2 n=16384 norm=rms in_place=1",
             "rows=2 n=20008 norm=layer bias=1 in_place=1",
             "n=77 norm=layer weight=1 weight.step=2",
             "x.offset=1 q.offset=3 scale.step=2",
             "x.order=1,0 q.order=1,0",
             "x.strides=0,1 q.pad=8",
             "rows=2 x.strides=4294967296,1 q.strides=4294967296,1",
         }) {
        sweep.check(std::string("rows=7 n=520 ") + keys);
    }
}

TEST_CASE("more rows than the chip takes at once", "[medium]") {
    const auto device = testing::on_emulator() ? testing::emulated_with_units(1) : crosswave::Handle();
    Sweep sweep("quantize_rows", device);
    const std::string rows = testing::on_emulator() ? "rows=21 " : "rows=5001 ";
    for (const char* keys : {"n=1032 smooth=1", "n=4096 dtype=f32 out_dtype=e4m3 x.pad=8"}) sweep.check(rows + keys);
}

TEST_CASE("a row of zeros gives zeros, and NaN shows in its own row's scale", "[small]") {
    Array x(CW_F32, {4, 16});
    for (int64_t index = 16; index < x.count(); ++index) x.set(index, static_cast<double>(index % 7) - 3);
    x.set(37, NAN);
    for (const char* keys : {"smooth=1", "out_dtype=e4m3", "norm=rms out_dtype=e4m3fnuz"}) {
        INFO(keys);
        Sweep("quantize_rows").check(*testing::make("quantize_rows", keys, {{"x", x}}));
    }
}

TEST_CASE("constant, huge and tiny rows are normalised and quantised", "[small]") {
    constexpr int64_t n = 1000;
    Array x(CW_F32, {6, n});
    for (int64_t column = 0; column < n; ++column) {
        const double wave = std::sin(static_cast<double>(column));
        const double rows[] = {255, 1234.567, 1e30 * wave, 3e38 * wave, 1e-33 * wave, 1e-37 * wave};
        for (int64_t row = 0; row < 6; ++row) x.set(row * n + column, rows[row]);
    }
    for (const char* keys : {"norm=none", "norm=rms out_dtype=e5m2", "norm=layer epsilon=1e-12"}) {
        INFO(keys);
        const auto problem = testing::make("quantize_rows", std::string("dtype=f32 ") + keys, {{"x", x}});
        Sweep("quantize_rows").check(*problem);
        if (std::string(keys).starts_with("norm=layer")) CHECK(problem->operand("scale").download().at(1) == 0);
    }
}

TEST_CASE("bad rows are refused", "[small]") {
    using Args = cw_quantize_rows_args;
    const auto refused = refusals_of<Args>("quantize_rows", "rows=4 n=16 norm=rms weight=1 smooth=1 residual_out=1");
    refused([](Args& args) { args.q.dtype = CW_U8; }, "q.dtype is u8");
    refused([](Args& args) { args.smooth.sizes[0] = 4; }, "smooth has sizes [4]");
    refused([](Args& args) { args.scale.sizes[0] = 1; }, "scale has sizes [1]");
    refused([](Args& args) { args.norm = 3; }, "norm is 3");
    refused([](Args& args) { args.norm = CW_QUANTIZE_NO_NORM; }, "weight is given but there is no norm");
    refused([](Args& args) { args.epsilon = -1; }, "epsilon is -1");
    refused([](Args& args) { args.x.data = args.q.data; }, "must not share memory");
}

// The last rows of a huge input must come out as they do alone, on every instance.
template <class Args>
void check_tail(const std::string& operation, const std::string& keys, cw_tensor Args::* input,
                cw_tensor Args::* output) {
    constexpr int64_t rows = (int64_t{1} << 26) + 77;
    const auto alone = testing::make(operation, keys);
    const Args small = alone->args<Args>();
    cw_handle handle = testing::handle();
    const auto bytes_of = [](const cw_tensor& view) {
        return view.sizes[0] * view.sizes[1] * cw_dtype_size(view.dtype);
    };
    const auto tail_of = [&](const cw_tensor& whole, const cw_tensor& part) {
        return static_cast<char*>(whole.data) + bytes_of(whole) - bytes_of(part);
    };
    Args args = small;
    (args.*input).sizes[0] = (args.*output).sizes[0] = rows;
    const crosswave::Buffer inputs(handle, bytes_of(args.*input));
    const crosswave::Buffer outputs(handle, bytes_of(args.*output));
    (args.*input).data = inputs.data();
    (args.*output).data = outputs.data();
    crosswave::check(cw_fill(handle, inputs.data(), 0x3C, inputs.bytes(), nullptr));
    crosswave::check(
        cw_copy(handle, tail_of(args.*input, small.*input), (small.*input).data, bytes_of(small.*input), nullptr));

    char* const tail = tail_of(args.*output, small.*output);
    CHECK(testing::check_every_tail(*alone, (small.*output).data, args, tail, bytes_of(small.*output)) > 0);
}

TEST_CASE("more than 2^32 elements", "[large]") {
    check_tail("weight_only_gemm", "m=40 n=64 k=64", &cw_weight_only_gemm_args::a, &cw_weight_only_gemm_args::d);
    check_tail("scaled_gemm", "m=40 n=64 k=64 scales=columns", &cw_scaled_gemm_args::a, &cw_scaled_gemm_args::d);
    check_tail("convert_fp8", "sizes=40,64", &cw_convert_fp8_args::x, &cw_convert_fp8_args::y);
}

} // namespace
