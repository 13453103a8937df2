// Caches that are paged, of fp8 or latent, and appending to them.
#include "crosswave/attention.h"

#include "support/testing.hpp"

namespace {

using testing::Sweep;

const std::string causal = "causal=1 diagonal=bottom_right ";

TEST_CASE("pages of any multiple of 16, in each layout, with NaN in every unused slot", "[medium]") {
    for (const char* keys : {"page_size=16 size=128 heads_interleave=1", "page_size=48 size=64 dtype=f16",
                             "page_size=256 size=200 value_size=72 k.pad=56", "page_size=32 size=13 page_table.step=2",
                             "page_size=16 size=32 dtype=f32", "page_size=153 size=32 table_width=1",
                             "page_size=16 size=64 left=40 sinks=1 softcap=5 alibi=heads"}) {
        Sweep("attention")
            .check_repeatable(causal + "heads=4 key_heads=2 queries=2 key_lengths=150,0,17 keys=153 " + keys);
    }
}

TEST_CASE("decoding, drafts and a chunk of prefill in one batch", "[medium]") {
    for (const char* keys : {"page_size=16 size=128", "page_size=48 size=64 softcap=30 left=100 heads_interleave=1",
                             "page_size=128 size=256 dtype=f16", "page_size=32 size=64 cache_dtype=e4m3",
                             "page_size=64 size=192 value_size=128 sinks=1"}) {
        Sweep("attention")
            .check(causal + "heads=2 key_heads=1 query_starts=0,1,141,141,145 key_lengths=70,275,9,33 keys=275 " +
                   keys);
    }
}

TEST_CASE("a page or a length that is out of range is counted, and nothing stray is read", "[medium]") {
    for (const char* keys : {"queries=1 bad_pages=0.3", "queries=130 bad_pages=0.3", "queries=3 dtype=f32 bad_pages=1",
                             "queries=100 table_width=4"}) {
        const auto problem = testing::make(
            "attention",
            causal + "heads=2 key_heads=1 size=64 page_size=16 keys=160 key_lengths=160,131 bad_count=1 " + keys);
        Sweep("attention").check(*problem);
        CHECK(problem->operand("bad_count").download().integer_at(0) >
              problem->operand("bad_count").values().integer_at(0));
    }
}

TEST_CASE("a cache of fp8", "[medium]") {
    for (const char* keys : {"cache_dtype=e4m3 cache_scales=tensor size=128 page_size=16",
                             "cache_dtype=e5m2 cache_scales=heads size=64 dtype=f16 softcap=3",
                             "cache_dtype=e4m3fnuz cache_scales=batches size=256 page_size=32",
                             "cache_dtype=e5m2fnuz size=24", "cache_dtype=e4m3 cache_scales=heads size=16 dtype=f32"}) {
        Sweep("attention").check(causal + "heads=6 key_heads=2 queries=3 keys=140 key_lengths=140,31 " + keys);
    }
    const auto problem =
        testing::make("attention", "heads=2 queries=1 keys=20 size=16 cache_dtype=e4m3 cache_scales=heads bad_count=1",
                      {{"k_scale", problems::reals(CW_F32, {-1, 1})}});
    problem->run(nullptr);
    CHECK(problem->operand("bad_count").download().integer_at(0) ==
          problem->operand("bad_count").values().integer_at(0) + 1);
}

TEST_CASE("latent attention and heads of 512", "[medium]") {
    for (const char* keys : {"heads=16 size=576 value_size=512 latent=1 page_size=64 queries=1",
                             "heads=20 size=576 value_size=512 latent=1 page_size=16 queries=2 cache_dtype=e4m3",
                             "heads=4 size=512 queries=9 dtype=f16"}) {
        Sweep("attention").check(causal + "key_heads=1 keys=90 key_lengths=90,37 " + keys);
    }
}

TEST_CASE("more sequences than a block has threads share out their keys", "[medium]") {
    Sweep("attention")
        .check_repeatable(causal + "batch=300 heads=1 queries=1 keys=20 least_keys=0 size=8 page_size=16");
}

TEST_CASE("every appending instance runs", "[small]") {
    Sweep sweep("cache_append");
    sweep.check_repeatable("batch=2 tokens=3 key_heads=1 heads=2 size=32 pairs=8 cached=15 new_lengths=1");
    sweep.require_every_instance_ran();
}

TEST_CASE("appending in every placing, rotation and type", "[medium]") {
    for (const char* keys :
         {"placing=rows pairs=32 interleaved=1 heads=4", "placing=slots pairs=16 positions=1 index_dtype=i32 heads=2",
          "pairs=16 heads=4 queries_together=1 angle_dtype=f32 new_lengths=1",
          "cache_dtype=e4m3 cache_scales=1 pairs=32", "cache_dtype=e5m2fnuz dtype=f16 page_size=48",
          "size=576 v=0 key_heads=1", "size=13 value_size=5 pairs=3 dtype=f32 heads=2 k.step=2",
          "bad=0.3 bad_count=1 pairs=8 positions=1 heads=2", "placing=slots bad=0.3 bad_count=1",
          "placing=rows bad=0.5 bad_count=1", "tokens=0 new_lengths=1", "batch=0"}) {
        Sweep("cache_append").check(std::string("batch=3 tokens=5 key_heads=2 size=64 cached=30 ") + keys);
    }
    Sweep("cache_append").check("starts=0,1,1,9 size=64 cached=30 pairs=16 heads=4 new_lengths=1");
}

TEST_CASE("a cache in graphs", "[medium]") {
    testing::check_in_graph("attention",
                            "batch=3 heads=4 key_heads=1 queries=1 keys=300 least_keys=1 size=64 page_size=16");
    testing::check_in_graph("cache_append", "batch=3 tokens=2 size=64 pairs=32 heads=4");
}

TEST_CASE("a bad cache is refused", "[small]") {
    const auto problem = testing::make("attention", "heads=2 queries=1 keys=40 key_lengths=40,3 size=8 page_size=32");
    using Args = cw_attention_args;
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.key_lengths = {}; }, "key_lengths");
    refused([](Args& args) { args.k.sizes[2] = args.v.sizes[2] = 24; }, "must be a multiple of 16");
    refused([](Args& args) { args.page_table.dtype = CW_I64; }, "page_table.dtype is i64");
    refused([](Args& args) { args.page_table.sizes[0] = 1; }, "page_table.sizes[0] is 1");
    refused([](Args& args) { args.softcap = -1; }, "softcap is -1");
}

} // namespace
