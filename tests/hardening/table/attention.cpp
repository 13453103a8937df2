#include "hardening/table.hpp"

namespace hardening {
namespace {

// Returns whether there is a bias that may have a gradient.
bool attention_settings(Draw& draw) {
    const int64_t key_heads = draw.count("key_heads", 1, 2);
    draw.set("heads", key_heads * (draw.chance(0.3) ? draw.integer(2, 3) : 1));
    const int64_t batch = draw.count("batch", 1, 2);
    const int64_t queries = draw.size("queries", draw.chance(0.3) ? 4 : 70);
    const int64_t keys = draw.size("keys", queries <= 4 ? 400 : 90);
    for (const char* key : {"size", "value_size"}) {
        if (key[0] == 's' || draw.chance(0.2))
            draw.one_of(key, draw.tidy() ? "32|64|64|80|128" : "1|8|20|33|64|136|256");
    }
    draw.one_of("dtype", "f16|bf16|f16|bf16|f32");
    draw.sometimes("softcap", "0.5|30");
    draw.flag("sinks", 0.2);
    if (draw.chance(0.2)) draw.starts("query_starts", batch, queries);
    if (draw.chance(0.2)) draw.starts("key_starts", batch, keys);
    if (draw.chance(0.2)) draw.list("query_lengths", draw.integers(batch, 0, queries));
    if (draw.chance(0.2)) draw.list("key_lengths", draw.integers(batch, 0, keys));
    draw.one_of("diagonal", "top_left|bottom_right");
    if (draw.chance(0.5)) draw.one_of("right", "0|0|0|0|5|70|2147483647|9223372036854775807");
    draw.sometimes("left", "0|3|40|4294967296");
    draw.sometimes("scale", "0.05|-0.1|0");
    draw.sometimes("alibi", "heads|batches");
    if (!draw.sometimes("dropout", "0.1|0.1|0.9|1").empty()) draw.flag("device_seed");
    draw.flag("bad_count");
    if (draw.chance(0.5)) return false;
    draw.one_of("bias", "bhss|1hss|b1ss|11ss|b11s|1h1s|bhs1|1h11");
    if (draw.chance(0.5) && draw.one_of("bias_dtype", "f32|bool") == "bool") return false;
    if (draw.chance(0.5)) draw.one_of("masked", "lowest|lowest|-1e9|-1e4|-inf");
    return true;
}

void attention(Draw& draw) {
    attention_settings(draw);
    draw.flag("lse", 0.7);
    if (!draw.sometimes("cache_dtype", "e4m3|e5m2|e4m3fnuz|e5m2fnuz").empty())
        draw.one_of("cache_scales", "none|tensor|heads|batches");
}

void cache_append(Draw& draw) {
    if (draw.chance(0.3)) {
        draw.starts("starts", draw.integer(1, 3), draw.size("tokens", 20));
    } else {
        draw.count("batch", 1, 3);
        draw.size("tokens", 20);
    }
    draw.count("key_heads", 1, 3);
    draw.count("heads", 0, 4);
    const int64_t size = draw.size("size", 200);
    if (draw.chance(0.7)) draw.set("pairs", draw.chance(0.5) ? size / 2 : size / 32 * 8);
    draw.one_of("dtype", floating);
    if (!draw.sometimes("cache_dtype", "e4m3|e5m2|e4m3fnuz|e5m2fnuz").empty()) draw.flag("cache_scales");
    draw.one_of("placing", "pages|rows|slots");
    draw.sometimes("bad", "0.2");
    draw.flags("new_lengths bad_count");
}

void attention_backward(Draw& draw) {
    if (attention_settings(draw) && draw.flag("dbias", 0.8)) draw.sometimes("dbias_dtype", "f32");
    draw.flags("atomics d_lse");
}

constexpr const char* padded_specimen =
    "batch=2 heads=6 key_heads=3 queries=5 keys=7 size=16 value_size=8 bias=bhss alibi=batches dropout=0.5 "
    "device_seed=1 query_lengths=5,3 key_lengths=2,7 bad_count=1";

// Scores stay small enough to be added to f32's lowest value.
constexpr Extreme products{"q k", -160, 90};
constexpr Extreme slopes{"alibi_slopes", -160, 90};
constexpr Extreme sinks{"sinks", -160, 90};
constexpr Extreme bias{"bias", -160, 127, "constant|lowest|masked"};

const bool registered = add_rows({
    {.operation = "attention",
     .draw = attention,
     .specimens = {padded_specimen, "heads=4 key_heads=2 size=16 query_starts=0,2,5,9 key_starts=0,7,7,11",
                   "heads=4 key_heads=2 size=16 queries=3 keys=40 key_lengths=40,17 page_size=16 sinks=1 softcap=9 "
                   "cache_dtype=e4m3 cache_scales=heads bad_count=1"},
     .contiguous = "*_starts *_lengths",
     .accepts = "max_*=least max_*=most window_*=most bias.dtype=wrong page_table.size1=less",
     .extremes = {products, slopes, bias, {"v", -160, 110}, sinks, {"k_scale", -20, 20}, {"v_scale", -20, 20}}},
    {.operation = "cache_append",
     .draw = cache_append,
     .specimens = {"batch=2 tokens=3 key_heads=2 heads=4 size=16 pairs=4 cache_dtype=e4m3 cache_scales=1 new_lengths=1 "
                   "bad_count=1"},
     .contiguous = "starts lengths new_lengths",
     .accepts = "page_table.size1=less",
     .extremes = {{"k", -160, 120},
                  {"q", -160, 120},
                  {"v"},
                  {"cos", -160, 0},
                  {"sin", -160, 0},
                  {"k_scale", -60, 60},
                  {"v_scale", -60, 60},
                  {"k_cache"},
                  {"v_cache"}}},
    {.operation = "attention_backward",
     .draw = attention_backward,
     .specimens = {padded_specimen,
                   "heads=4 key_heads=2 size=16 query_starts=0,2,5,9 key_starts=0,7,7,11 d_lse=1 sinks=1"},
     .contiguous = "*_starts *_lengths",
     .distinct = "o lse",
     .accepts = "max_*=least max_*=most window_*=most",
     .extremes = {products,
                  slopes,
                  bias,
                  sinks,
                  {"v", -160, 110},
                  {"d_o", -160, 105},
                  {"d_lse", -160, 100},
                  {"v d_o", -160, 100},
                  {"v d_o q", -160, 95},
                  {"v d_o k", -160, 95},
                  {"d_lse q", -160, 100},
                  {"d_lse k", -160, 100},
                  {"o lse", 0, 0, ""}}},
});

} // namespace
} // namespace hardening
