#include "crosswave/moe.h"
#include <numeric>

#include "support/testing.hpp"

namespace {

using problems::Array;
using problems::Problem;
using testing::Sweep;

std::vector<double> first_values(Problem& problem, const std::string& name, int count) {
    const Array found = problem.operand(name).download();
    std::vector<double> values(count);
    for (int index = 0; index < count; ++index) values[index] = found.at(index);
    return values;
}

std::string chosen(const std::vector<cw_candidate>& candidates) {
    return std::ranges::find(candidates, 1, &cw_candidate::selected)->instance;
}

TEST_CASE("every instance runs", "[small]") {
    Sweep gating("moe_gating");
    gating.check_repeatable("tokens=5 experts=11 top_k=3");
    gating.require_every_instance_ran();

    Sweep sorting("moe_sorting");
    sorting.check_repeatable("tokens=150 top_k=4 experts=20 tile_size=8 zeroed=24 live=140 dropped=0.2");
    sorting.require_every_instance_ran();

    Sweep product("moe_gemm");
    product.check("tokens=3 top_k=1 experts=1 n=8 k=512 accumulate=1 atomics=1");
    product.check_repeatable("tokens=20 experts=2 n=24 k=40 tile_size=4 gated=1 activation=silu a.offset=1");
    const bool is_fnuz = std::string("gfx942") == cw_get_device_info(testing::handle())->architecture;
    for (const char* keys :
         {"dtype=i8 a_scale=1", "weight_packing=u4 weight_block_k=32",
          is_fnuz ? "dtype=e4m3fnuz a_block_k=128 weight_block_k=128 weight_block_n=128"
                  : "dtype=e4m3 a_block_k=128 weight_block_k=128 weight_block_n=128",
          "a_packing=e2m1 weight_packing=e2m1 a_block_k=32 weight_block_k=32 a_scale_dtype=u8 weight_scale_dtype=u8"}) {
        product.check(std::string("tokens=3 top_k=1 experts=1 n=8 k=1024 tile_size=16 accumulate=1 atomics=1 ") + keys);
    }
    product.require_every_instance_ran();

    Sweep gradient("moe_weight_gradient");
    gradient.check_repeatable("tokens=40 experts=2 n=24 k=16 tile_size=4 scaled=1");
    gradient.require_every_instance_ran();
}

TEST_CASE("the weight gradient", "[medium]") {
    for (const char* keys : {"tokens=150 experts=3 n=136 k=264 routing=skewed",
                             "tokens=70 experts=5 routing=last dtype=f16 pair_rows=1 pair_gradients=0 layout=kn",
                             "tokens=50 top_k=3 n=13 k=21 tile_size=7 live=41 unrouted=0.3 keep_empty=1 scaled=1",
                             "dtype=f32 a.step=2 dd.offset=1 scaled=1 tile_size=100", "out_dtype=f32 k=1 a.strides=0,0",
                             "tokens=9 experts=600 n=8 k=8 tile_size=1", "tokens=0", "top_k=0", "experts=0", "n=0"}) {
        Sweep("moe_weight_gradient").check(std::string("n=24 k=16 bad_count=1 ") + keys);
    }
}

TEST_CASE("the weight gradient skips a bad expert, and counts a list that is out of order", "[medium]") {
    std::vector<int64_t> tokens(96);
    std::iota(tokens.begin(), tokens.end(), 0);
    for (const std::vector<int64_t>& experts : {std::vector<int64_t>{0, 7, 0, 1, -1, 1}, {1, 0, 1, 0, 1, 0}}) {
        const auto problem =
            testing::make("moe_weight_gradient", "tokens=96 top_k=1 experts=2 n=8 k=8 tile_size=16 bad_count=1",
                          {{"sorted_token_ids", problems::integers(CW_I32, tokens)},
                           {"sorted_expert_ids", problems::integers(CW_I32, experts)},
                           {"sorted_count", problems::integers(CW_I32, {96, 96})},
                           {"a", problems::reals(CW_BF16, std::vector<double>(768, 1), {96, 8})},
                           {"dd", problems::reals(CW_BF16, std::vector<double>(768, 2), {96, 1, 8})}});
        Sweep("moe_weight_gradient").check(*problem);
        CHECK(problem->operand("bad_count").download().integer_at(0) == 5 + (experts[0] == 0 ? 32 : 3));
    }
}

TEST_CASE("f16's subnormals count, beside values of any size", "[small]") {
    // gfx90a's matrix instructions would flush them. Values of 64 or more take another way there.
    for (const char* other : {"0", "12"}) {
        Sweep("moe_gemm")
            .check(std::string("tokens=3 top_k=1 experts=1 n=8 k=64 dtype=f16 a.exponent=-16 weight.exponent=") +
                   other);
    }
}

TEST_CASE("gating in every type and layout", "[medium]") {
    Sweep sweep("moe_gating");
    for (const char* keys : {
             "tokens=0",
             "top_k=0",
             "experts=0",
             "tokens=1 experts=1",
             "tokens=19 experts=32 top_k=32 dtype=f16",
             "experts=33 top_k=4 renormalize=1 index_dtype=i64",
             "experts=256 top_k=8 dtype=bf16 renormalize=1", // bf16 makes ties
             "tokens=2 experts=1024 top_k=255 dtype=bf16",
             "logits.order=1,0 topk_ids.step=3 topk_weights.pad=1 logits.offset=1 dtype=f16",
             "logits.strides=0,1",
             "tokens=2 logits.strides=4294967296,1 topk_ids.strides=2147483648,1 dtype=f16",
         }) {
        sweep.check(std::string("tokens=5 ") + keys);
    }
}

TEST_CASE("gating breaks ties downwards, and keeps NaN in its token", "[medium]") {
    const double infinity = INFINITY;
    const Array logits =
        problems::reals(CW_F32, {1,   3, 3,         1,         -0.0, 0,         -infinity, -1,   1, 2,
                                 NAN, 3, -infinity, -infinity, 7,    -infinity, -3e38,     3e38, 0, 2.9e38},
                        {5, 4});
    for (const char* keys : {"top_k=3", "top_k=3 renormalize=1"}) {
        const auto problem = testing::make("moe_gating", keys, {{"logits", logits}});
        Sweep("moe_gating").check(*problem);
        CHECK(first_values(*problem, "topk_ids", 15) ==
              std::vector<double>{1, 2, 0, 0, 1, 3, 2, 3, 1, 2, 0, 1, 1, 3, 2});
    }
}

TEST_CASE("gating at the ends of each type's range", "[medium]") {
    for (const auto& [type, size] : {std::pair{"f32", 3.4e38}, {"bf16", 3.38e38}, {"f16", 65504.0}, {"f32", 1e-44}}) {
        const Array logits = problems::reals(
            CW_F32, {size, size, size, size, -size, -size, -size, -size, -size, size, 0, size, -size, 0, -size, -size},
            {4, 4});
        const auto problem =
            testing::make("moe_gating", std::string("top_k=2 renormalize=1 dtype=") + type, {{"logits", logits}});
        Sweep("moe_gating").check(*problem);
        CHECK(first_values(*problem, "topk_ids", 8) == std::vector<double>{0, 1, 0, 1, 1, 3, 1, 0});
        CHECK(first_values(*problem, "topk_weights", 6) == std::vector<double>(6, 0.5));
    }
}

TEST_CASE("sorting writes composable_kernel's format", "[small]") {
    const auto sorted = [](const problems::Sizes& sizes, const std::vector<double>& ids, const std::string& keys) {
        auto problem = testing::make("moe_sorting", "experts=4 tile_size=4 zeroed=8 " + keys,
                                     {{"topk_ids", problems::reals(CW_I32, ids, sizes)}});
        Sweep("moe_sorting").check(*problem);
        return problem;
    };
    constexpr double second = 1 << 24;
    constexpr double pad = 2 * second + 3;
    const auto example = sorted({3, 2}, {0, 2, 2, 3, 2, 0}, "");
    CHECK(first_values(*example, "sorted_token_ids", 12) ==
          std::vector<double>{0, second + 2, pad, pad, second, 1, 2, pad, second + 1, pad, pad, pad});
    CHECK(first_values(*example, "sorted_expert_ids", 3) == std::vector<double>{0, 2, 3});
    CHECK(first_values(*example, "sorted_count", 2) == std::vector<double>{12, 3});
    CHECK(first_values(*sorted({3, 2}, {0, 2, 2, 3, 2, 0}, "format=flat"), "sorted_token_ids", 8) ==
          std::vector<double>{0, 5, 6, 6, 1, 2, 4, 6});

    CHECK(first_values(*sorted({1, 2}, {-1, 0}, ""), "sorted_token_ids", 2) == std::vector{second, 2 * second + 1});
    CHECK(first_values(*sorted({1, 2}, {3, 3}, ""), "sorted_token_ids", 2) == std::vector<double>{0, second});
    const auto unrouted = sorted({1, 2}, {-1, -1}, "");
    CHECK(first_values(*unrouted, "sorted_count", 1) == std::vector<double>{0});
    CHECK(first_values(*unrouted, "zeroed", 8) == std::vector<double>(8, 0));
}

TEST_CASE("sorting's sizes and options", "[medium]") {
    Sweep sweep("moe_sorting");
    for (const char* keys : {
             "tokens=0 zeroed=8",
             "tokens=0 keep_empty=1",
             "top_k=0 zeroed=8",
             "experts=0 bad=0.5",
             "tokens=1 top_k=1 experts=1 tile_size=1 counts=1",
             "tokens=32 top_k=8 experts=256 zeroed=600",
             "tokens=70 top_k=8 experts=1024 keep_empty=1 tile_size=3 dropped=0.5 mask_dtype=bool",
             "tokens=3 top_k=255 routing=skewed",                                    // the slot reaches the sign bit
             "tokens=257 top_k=1 experts=5 routing=last keep_empty=1 tile_size=128", // fills the capacity
             "tokens=3000 top_k=3 experts=13 routing=skewed tile_size=48 live=2001 format=token",
             "bad=0.3 unrouted=0.2 format=flat",
             "bad=0.3 unrouted=0.2 index_dtype=i64 live=17",
             "live=0 zeroed=8",
             "live=-1 zeroed=8",
             "live=2147483647 zeroed=8",
             "dropped=1 counts=3",
             "dropped=0.4 counts=3 experts=300 kept=256", // bad, but kept, though its low byte is 0
             "dropped=0.4 kept=-1",
             "topk_ids.order=1,0 topk_weights.strides=0,1 dropped=0.3 expert_mask.step=3",
             "sorted_token_ids.step=2 sorted_weights.step=3 sorted_expert_ids.step=2 sorted_count.step=5",
             "zeroed=2100 zeroed.pad=4 dtype=f32 live=9",
             "zeroed=7 dtype=u8",
             "zeroed=8 zeroed.offset=1",
             "zeroed=6 zeroed.pad=2",
             "zeroed=5 zeroed.order=1,0 dtype=f64",
             "tokens=2 zeroed=8 zeroed.strides=4294967296,1 topk_ids.strides=2147483648,1",
         }) {
        sweep.check(std::string("bad_count=1 ") + keys);
    }
    if (!testing::on_emulator()) return sweep.check_repeatable("tokens=131073 top_k=8 experts=1024 zeroed=64");
    // With few units a span takes many rounds, and a block clears many pieces.
    const crosswave::Handle few_units = testing::emulated_with_units(3);
    Sweep("moe_sorting", few_units).check("tokens=1500 top_k=4 experts=100 routing=skewed zeroed=80");
}

TEST_CASE("over 100,000 tokens are sorted", "[medium]") {
    const auto problem = testing::make("moe_sorting", "tokens=100003 top_k=1 experts=64");
    CHECK(problem->run(nullptr) == "two_launches");
    CHECK(problem->verify() == "");
}

TEST_CASE("the product's forms, types and layouts", "[medium]") {
    Sweep sweep("moe_gemm");
    for (const char* keys : {
             "dtype=f16 scaled=1 activation=relu",
             "gated=1 activation=gelu bias=1 layout=kn n=72",
             "gated=1 dtype=f16 layout=kn combine=1 out_dtype=bf16",
             "gated=1 dtype=f32 bias=1 bias_dtype=f16 gate_weight.order=0,2,1",
             "pair_rows=1 combine=1 k=72 unrouted=0.4 live=4",
             "pair_rows=1 accumulate=1 bias=1 n=13 d.offset=1 scaled=0",
             "accumulate=1 atomics=1 dtype=f16 unrouted=0.3",
             "tokens=2 experts=1 accumulate=1 atomics=1 out_dtype=f32 bias=1 k=520 n=5 d.order=1,0",
             "unrouted=0.4 live=4 keep_empty=1 experts=5 routing=last counts=1",
             "a.order=1,0 d.step=2 sorted_token_ids.step=2 sorted_expert_ids.step=3 sorted_count.step=2",
             "k=13 weight.pad=3 gated=1 gate_weight.pad=3",
             "a.strides=0,1 weight.strides=0,16,1",
             "tokens=2 a.strides=4294967296,1 d.strides=4294967296,16,1 weight.strides=4294967296,16,1",
         }) {
        sweep.check(std::string("tokens=6 experts=2 n=16 k=16 ") + keys);
    }
}

TEST_CASE("the product's empty and unit sizes", "[medium]") {
    Sweep sweep("moe_gemm");
    for (const char* keys : {"tokens=0", "n=0", "top_k=0", "top_k=0 combine=1", "experts=0 combine=1", "k=0 bias=1",
                             "unrouted=1 combine=1", "tokens=1 top_k=1 experts=1 n=1 k=1 tile_size=1"}) {
        sweep.check(std::string("tokens=3 experts=2 n=8 k=8 ") + keys);
    }
}

TEST_CASE("several tiles each way", "[medium]") {
    Sweep sweep("moe_gemm");
    sweep.check("tokens=270 top_k=1 experts=1 n=264 k=8 tile_size=48");
    sweep.check("tokens=140 top_k=1 experts=1 n=136 k=8 tile_size=256 gated=1 combine=1");
    sweep.check("tokens=300 experts=2 n=8 k=8 tile_size=1 routing=skewed"); // more tiles than a block joins at once
    sweep.check("tokens=1 top_k=1 experts=1 n=2056 k=8 combine=1");
    sweep.check("tokens=3 top_k=1 experts=1 n=264 k=72 layout=kn gated=1");
    sweep.check("tokens=3 top_k=1 experts=1 n=264 k=8 layout=kn");
    sweep.check_repeatable("tokens=2 top_k=3 experts=1 n=8 k=840 combine=1 bias=1");
    if (testing::on_emulator()) return;
    for (const char* keys :
         {"", "tile_size=256", "gated=1 activation=silu", "gated=1 layout=kn dtype=f16 tile_size=128",
          "pair_rows=1 combine=1 layout=kn", "combine=1 dtype=f16 routing=skewed live=2500"}) {
        sweep.check_repeatable(std::string("tokens=3000 experts=24 n=776 k=136 ") + keys);
    }
    sweep.check("tokens=300 experts=3 n=520 k=1032 gated=1 activation=gelu");
}

TEST_CASE("a damaged list is skipped and counted", "[medium]") {
    constexpr double slot = 1 << 24;
    const Array ids =
        problems::reals(CW_I32, {0, 3, 2 * slot + 1, slot, 1, 2, slot + 1, -1, 3, 3, 3, 3, slot + 2, 3}, {14});
    const auto check = [&](const std::vector<double>& experts, const std::vector<double>& counts, double bad) {
        const auto problem = testing::make("moe_gemm", "tokens=3 experts=2 n=8 k=8 tile_size=4 combine=1 bad_count=1",
                                           {{"sorted_token_ids", ids},
                                            {"sorted_expert_ids", problems::reals(CW_I32, experts, {4})},
                                            {"sorted_count", problems::reals(CW_I32, counts, {std::ssize(counts)})}});
        Sweep("moe_gemm").check(*problem);
        CHECK(first_values(*problem, "bad_count", 1)[0] - problem->operand("bad_count").values().at(0) == bad);
    };
    check({1, 2, 0, 1}, {INT32_MAX, 4}, 6);
    check({0, 1, INT32_MIN, -1}, {6, 2}, 1);
    check({0, 0, 0, 0}, {-1, 3}, 1);
    check({0, 0, 0, 0}, {2, 3, 2}, 0);
    check({0, 0, 0, 0}, {2, 3, 1}, 1); // sorted for fewer experts
    check({0, 0, 0, 0}, {8}, 2);       // a slot, and a token that a lacks
}

TEST_CASE("bad entries are counted once, however many there are to a thread", "[medium]") {
    const problems::Files files = {{"sorted_token_ids", problems::reals(CW_I32, std::vector<double>(1500, 0), {1500})},
                                   {"sorted_expert_ids", problems::reals(CW_I32, {7, 7, 7}, {3})},
                                   {"sorted_count", problems::reals(CW_I32, {1500}, {1})}};
    for (const std::string rows : {"", " a.offset=1"}) {
        const auto problem = testing::make("moe_gemm", "tokens=1 n=8 k=8 tile_size=500 bad_count=1" + rows, files);
        Sweep("moe_gemm").check(*problem);
        CHECK(first_values(*problem, "bad_count", 1)[0] - problem->operand("bad_count").values().at(0) == 1500);
    }
}

// Poison names no entry of the list, but zeros name one that belongs to another pair.
TEST_CASE("what the workspace held before adds no term", "[medium]") {
    const auto problem = testing::make("moe_gemm", "tokens=9 experts=2 n=8 k=8 combine=1 unrouted=0.5");
    problem->run(nullptr);
    const std::string first = testing::written_bytes(*problem);
    const size_t bytes = problem->workspace_size(nullptr);
    for (const int32_t word : {0, 1, 33, INT32_MAX}) {
        std::vector<int32_t> stale(bytes / sizeof word, word);
        std::fill_n(stale.begin(), 9 * 2 * 4, 0x3F803F80); // the terms come first
        const crosswave::Buffer workspace(problem->handle(), stale);
        problem->reset();
        problem->enqueue(nullptr, workspace.data(), bytes, nullptr);
        CHECK(problem->verify() == "");
        CHECK((testing::written_bytes(*problem) == first));
    }
}

TEST_CASE("NaN stays in its own token", "[medium]") {
    Array a(CW_F32, {5, 8});
    for (int64_t index = 0; index < a.count(); ++index) a.set(index, static_cast<double>(index % 7) - 3);
    a.set(1, NAN);
    Sweep("moe_gemm").check(*testing::make("moe_gemm", "dtype=bf16 experts=2 n=8 combine=1", {{"a", a}}));
}

TEST_CASE("a gate and its weight may be views of one array", "[medium]") {
    const auto problem = testing::make("moe_gemm", "tokens=4 experts=2 n=8 k=16 gated=1 activation=silu");
    const auto apart = problem->args<cw_moe_gemm_args>();
    constexpr int64_t row_bytes = 32;
    const crosswave::Buffer both(problem->handle(), 32 * row_bytes);
    char* const rows = static_cast<char*>(both.data());
    for (int64_t row = 0; row < 32; ++row) { // interleaved
        const char* source = static_cast<char*>((row % 2 == 0 ? apart.gate_weight : apart.weight).data);
        crosswave::check(
            cw_copy(problem->handle(), rows + row * row_bytes, source + row / 2 * row_bytes, row_bytes, nullptr));
    }
    cw_moe_gemm_args args = apart;
    args.gate_weight = crosswave::tensor(rows, CW_BF16, {2, 8, 16}, {256, 32, 1});
    args.weight = crosswave::tensor(rows + row_bytes, CW_BF16, {2, 8, 16}, {256, 32, 1});
    crosswave::run(problem->handle(), args);
    CHECK(problem->verify() == "");
}

TEST_CASE("seeded random problems", "[medium]") {
    problems::Random random(7);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    const int scale = testing::on_emulator() ? 1 : 20;
    for (int round = 0; round < 6 * scale; ++round) {
        const std::string routing = "seed=" + number(0, 999) + " top_k=" + number(1, 4) +
                                    " tile_size=" + number(1, 70) + " keep_empty=" + number(0, 1) +
                                    random.pick({"", " routing=skewed", " unrouted=0.3", " live=7"});
        Sweep("moe_sorting")
            .check(routing + " tokens=" + number(1, 600 * scale) + " experts=" + number(1, 200) +
                   random.pick({"", " dropped=0.4"}));
        Sweep("moe_gemm")
            .check(routing + " tokens=" + number(1, 16 * scale) + " experts=" + number(1, 2) + " n=" +
                   std::to_string(8 * random.integer(1, 4 + scale)) + " k=" + std::to_string(8 * random.integer(1, 9)) +
                   " gated=" + number(0, 1) + " pair_rows=" + number(0, 1) + " combine=" + number(0, 1) +
                   random.pick({"", " layout=kn"}) + random.pick({"", " dtype=f16 activation=silu"}));
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    const auto check = [](const std::string& operation, const std::string& keys) {
        testing::check_in_graph(operation, keys);
        testing::check_in_threads(operation, keys);
    };
    check("moe_gating", "tokens=4");
    check("moe_sorting", "zeroed=8");
    check("moe_gemm", "tokens=4 experts=2 n=8 k=8 combine=1");
}

TEST_CASE("gating refuses bad arguments", "[small]") {
    using Args = cw_moe_gating_args;
    const auto problem = testing::make("moe_gating", "tokens=2");
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.logits.dtype = CW_I32; }, "logits.dtype is i32");
    refused([](Args& args) { args.logits.sizes[1] = 1; }, "(top_k) is 2: it must be 0 to 1");
    refused([](Args& args) { args.topk_ids.sizes[0] = 1; }, "topk_ids.sizes[0] is 1: it must be 2");
    refused([](Args& args) { args.topk_weights.dtype = CW_F16; }, "topk_weights.dtype is f16");
    refused([](Args& args) { args.topk_weights.data = args.topk_ids.data; }, "must not share memory");
    refused([](Args& args) { args.renormalize = 2; }, "renormalize is 2");
    refused([](Args& args) { args.logits.sizes[1] = 1025; }, "the limit is 1024", CW_UNSUPPORTED);
}

TEST_CASE("sorting refuses bad arguments", "[small]") {
    using Args = cw_moe_sorting_args;
    const auto problem = testing::make("moe_sorting", "tokens=4 zeroed=8 dropped=0 live=4");
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.topk_ids.dtype = CW_F32; }, "topk_ids.dtype is f32");
    refused([](Args& args) { args.topk_weights.sizes[1] = 1; }, "topk_weights has sizes");
    refused([](Args& args) { args.experts = 7; }, "expert_mask.sizes[0] is 8: it must be 7");
    refused([](Args& args) { args.live_tokens.sizes[0] = 2; }, "live_tokens.sizes[0] is 2");
    refused([](Args& args) { args.tile_size = 0; }, "tile_size is 0");
    refused([](Args& args) { args.tile_size = 64; }, "sorted_token_ids.sizes[0] is 256: it must be at least 512");
    refused([](Args& args) { args.tile_size = 16; }, "sorted_expert_ids.sizes[0] is 8: it must be at least 16");
    refused([](Args& args) { args.sorted_count.sizes[0] = 0; }, "sorted_count.sizes[0] is 0");
    refused([](Args& args) { args.zeroed.sizes[0] = 3; }, "zeroed.sizes[0] is 3");
    refused([](Args& args) { args.zeroed.data = args.sorted_weights.data; }, "must not share memory");
    refused([](Args& args) { args.id_format = 3; }, "id_format is 3");
    refused([](Args& args) { args.experts = 1025; }, "the limit is 1024", CW_UNSUPPORTED);
    refused([](Args& args) { args.topk_ids.sizes[0] = 1 << 24; }, "the limit is 16777215", CW_UNSUPPORTED);
    refused([](Args& args) { args.topk_ids.sizes[1] = 256; }, "top_k is 256: the limit is 255", CW_UNSUPPORTED);
    testing::check_failure(cw_moe_sorting_capacity(&problem->args<Args>(), nullptr), CW_INVALID_ARGUMENT,
                           "entries is null");
}

TEST_CASE("the product refuses bad arguments", "[small]") {
    using Args = cw_moe_gemm_args;
    const auto problem = testing::make("moe_gemm", "tokens=4 n=8 k=8 gated=1 bias=1 scaled=1");
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.weight.dtype = CW_F16; }, "weight.dtype is f16: it must be bf16");
    refused([](Args& args) { args.weight.sizes[2] = 4; }, "weight.sizes[2] is 4: it must be 8");
    refused([](Args& args) { args.gate_weight.sizes[0] = 3; }, "gate_weight has sizes");
    refused([](Args& args) { args.gate_weight = {}; }, "gate_bias is given but gate_weight is absent");
    refused([](Args& args) { args.bias.sizes[1] = 4; }, "bias has sizes");
    refused([](Args& args) { args.top_k = 1; }, "d.sizes[1] is 2: it must be 1, top_k");
    refused([](Args& args) { args.tile_size = 8; }, "sorted_expert_ids.sizes[0] is 4");
    refused([](Args& args) { args.sorted_weights.sizes[0] = 1; }, "sorted_weights has sizes");
    refused([](Args& args) { args.accumulate = 1; }, "as d has a row for each pair, is 1");
    refused([](Args& args) { args.activation = 9; }, "activation is 9");
    refused([](Args& args) { args.a.data = args.d.data; }, "must not share memory");
    refused([](Args& args) { args.a.sizes[0] = args.d.sizes[0] = 1 << 24; }, "the limit is 16777215", CW_UNSUPPORTED);
}

TEST_CASE("the capacity is within composable_kernel's", "[host]") {
    auto args = crosswave::make_args<cw_moe_sorting_args>();
    for (const int64_t tokens : {1, 31, 32, 33, 8192}) {
        for (const int32_t experts : {8, 9, 256}) {
            args.topk_ids = crosswave::tensor(nullptr, CW_I32, {tokens, 8});
            args.experts = experts;
            int64_t entries = 0;
            crosswave::check(cw_moe_sorting_capacity(&args, &entries));
            CHECK(entries >= tokens * 8);
            CHECK(entries <= tokens * 8 + experts * 31);
        }
    }
}

TEST_CASE("few tokens take one launch and a small tile, and many a large one", "[host]") {
    const auto sorting = [](int64_t tokens) {
        auto args = crosswave::make_args<cw_moe_sorting_args>();
        args.experts = 256;
        args.topk_ids = crosswave::tensor(nullptr, CW_I32, {tokens, 8});
        args.topk_weights = crosswave::tensor(nullptr, CW_F32, {tokens, 8});
        args.sorted_token_ids = args.sorted_expert_ids = crosswave::tensor(nullptr, CW_I32, {tokens * 8 + 8192});
        args.sorted_weights = crosswave::tensor(nullptr, CW_F32, {tokens * 8 + 8192});
        args.sorted_count = crosswave::tensor(nullptr, CW_I32, {2});
        return args;
    };
    const auto down_projection = [&](int64_t tokens) {
        auto args = crosswave::make_args<cw_moe_gemm_args>();
        args.top_k = 2;
        args.a = crosswave::tensor(nullptr, CW_BF16, {tokens, 2, 14336});
        args.weight = crosswave::tensor(nullptr, CW_BF16, {8, 4096, 14336});
        args.sorted_token_ids = args.sorted_expert_ids = sorting(tokens).sorted_token_ids;
        args.sorted_count = sorting(tokens).sorted_count;
        args.d = crosswave::tensor(nullptr, CW_BF16, {tokens, 4096});
        return args;
    };
    for (const char* chip : {"gfx90a", "gfx942", "gfx1100", "sm_80", "sm_90"}) {
        const auto device = testing::described(chip, 108, chip[0] == 'g' ? 64 : (chip[3] == '8' ? 163 : 227));
        if (!device) continue;
        INFO(chip);
        CHECK(chosen(crosswave::explain(*device, sorting(128))) == "one_launch");
        CHECK(chosen(crosswave::explain(*device, sorting(8192))) == "two_launches");
        CHECK(chosen(crosswave::explain(*device, down_projection(1))).find("ma_32x128") != std::string::npos);
        const std::string many = chosen(crosswave::explain(*device, down_projection(8192)));
        if (crosswave::instances(*device, "moe_gemm").front().starts_with("wgmma_")) {
            CHECK(many.starts_with("wgmma_"));
        } else {
            CHECK((many.ends_with("ma_128x128") || many == "mfma_256x256"));
        }
    }
}

// Every token has the same row, so the last of many must come out as one does alone.
TEST_CASE("more than 2^32 elements", "[large]") {
    constexpr int64_t tokens = (int64_t{1} << 20) + 3;
    constexpr int64_t n = 4096;
    const auto alone = testing::make("moe_gemm", "tokens=1 top_k=1 experts=1 n=4096 k=64");
    const auto sorting = testing::make("moe_sorting", "top_k=1 experts=1 tokens=" + std::to_string(tokens));
    sorting->run(nullptr);
    cw_handle handle = testing::handle();
    const crosswave::Buffer d(handle, tokens * n * 2);
    char* const last_row = static_cast<char*>(d.data()) + (tokens - 1) * n * 2;
    const auto small = alone->args<cw_moe_gemm_args>();
    cw_moe_gemm_args args = small;
    args.a = crosswave::tensor(small.a.data, CW_BF16, {tokens, 64}, {0, 1});
    args.sorted_token_ids = sorting->operand("sorted_token_ids").tensor();
    args.sorted_expert_ids = sorting->operand("sorted_expert_ids").tensor();
    args.sorted_count = sorting->operand("sorted_count").tensor();
    for (const problems::Sizes& sizes : {problems::Sizes{tokens, 1, n}, problems::Sizes{tokens, n}}) {
        args.d = crosswave::tensor(d.data(), CW_BF16, sizes);
        CHECK(testing::check_every_tail(*alone, small.d.data, args, last_row, n * 2) > 0);
    }
}

} // namespace
