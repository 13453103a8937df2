// The families norm, causal_conv, ssm and attention.
#include <algorithm>

#include "hardening/table.hpp"

namespace hardening {
namespace {

// Returns whether there is a gate.
bool norm_settings(Draw& draw) {
    const int64_t widest = draw.chance(0.15) ? 20000 : (draw.chance(0.5) ? 2000 : 100);
    draw.size("rows", 20000 / widest + 1);
    if (draw.chance(0.3)) {
        const int64_t group_size = draw.size("group_size", widest / 4);
        draw.set("n", group_size * draw.integer(1, 4));
    } else {
        draw.size("n", widest);
    }
    draw.one_of("dtype", floating);
    for (const char* key : {"weight_dtype", "residual_dtype", "out_dtype"}) draw.sometimes(key, floating);
    draw.one_of("kind", "layer|rms");
    draw.flags("weight bias in_place");
    draw.sometimes("centre", "3|-20");
    if (draw.one_of("gate", "none|none|before|after") == "none") {
        draw.flags("row_scale residual residual_out");
        return false;
    }
    draw.sometimes("z_dtype", floating);
    return true;
}

void norm(Draw& draw) {
    norm_settings(draw);
    draw.flag("statistics");
}

void norm_backward(Draw& draw) {
    if (norm_settings(draw)) draw.flag("dz", 0.8);
    draw.flags("dweight dbias");
}

// Distinct slots of a pool, of which some are padding or outside it.
void slots(Draw& draw, int64_t sequences, std::string_view pool_key) {
    const int64_t pool = draw.set(pool_key, sequences + draw.integer(0, 2));
    std::vector<int64_t> chosen = draw.shuffled(pool);
    chosen.resize(sequences);
    for (int64_t& slot : chosen) {
        if (draw.chance(0.15)) slot = draw.chance(0.5) ? -1 : pool;
    }
    draw.list("state_slots", chosen);
    draw.sometimes("padding_slot", "0|1");
}

// Whole rows, padded rows or packed sequences, and where their states are. Returns whether they have initial ones.
bool sequences(Draw& draw, int64_t length, std::string_view pool_key) {
    const std::string_view kind = draw.pick("whole|whole|padded|packed");
    const int64_t count = kind == "packed" ? draw.integer(0, 5) : draw.batch("batch", 3);
    if (kind == "padded") draw.list("lengths", draw.integers(count, 0, length));
    if (kind == "packed") {
        draw.add("batch=1");
        draw.starts("sequence_starts", count, length);
    }
    if (draw.chance(0.3)) slots(draw, count, pool_key);
    if (!draw.flag("initial_state")) return false;
    if (draw.chance(0.4)) draw.list("has_initial_state", draw.integers(count, 0, 1));
    return true;
}

void filter_settings(Draw& draw) {
    draw.size("channels", 48);
    const int64_t width = draw.count("width", 2, 4);
    if (draw.chance(0.3)) draw.set("history", width + draw.integer(0, 5));
    draw.one_of("dtype", floating);
    draw.sometimes("weight_dtype", floating);
    draw.sometimes("state_dtype", floating);
    draw.one_of("index_dtype", index_widths);
    draw.one_of("layout", "time|channels");
    draw.one_of("activation", "none|silu");
    draw.flags("bias in_place");
}

// Returns whether there are initial states.
bool filter_pass(Draw& draw) {
    filter_settings(draw);
    const int64_t length = draw.size("length", draw.chance(0.15) ? 1200 : 200);
    if (draw.chance(0.2)) {
        draw.batch("batch", 3);
        draw.one_of("sequence_ids", "1|3|40");
        return false;
    }
    const bool has_initial = sequences(draw, length, "slots");
    if (!has_initial || draw.keys().find("in_place=1") == std::string::npos) draw.flag("last_state");
    return has_initial;
}

void causal_conv(Draw& draw) { filter_pass(draw); }

void causal_conv_backward(Draw& draw) {
    if (filter_pass(draw)) draw.flag("dinitial_state", 0.8);
    draw.flags("dweight dbias");
}

void causal_conv_update(Draw& draw) {
    filter_settings(draw);
    draw.sometimes("length", "0|2|3|9");
    const int64_t batch = draw.batch("batch", 9);
    if (draw.chance(0.5)) slots(draw, batch, "slots");
    if (draw.chance(0.4))
        draw.list("ring_positions",
                  draw.integers(batch, draw.chance(0.8) ? 0 : INT32_MIN, draw.chance(0.8) ? 40 : INT32_MAX));
}

void ssm_settings(Draw& draw) {
    draw.one_of("dtype", floating);
    draw.sometimes("vector_dtype", floating);
    draw.one_of("index_dtype", index_widths);
    draw.flags("D delta_bias softplus bad_count");
}

void scan_settings(Draw& draw) {
    ssm_settings(draw);
    const int64_t groups = draw.chance(0.3) ? draw.count("groups", 1, 3) : 1;
    const int64_t channels = draw.set("channels", groups * draw.length(draw.chance(0.2) ? 40 / groups : 9));
    if (channels == 0) draw.add("bad_count=0"); // a call with nothing to write counts nothing
    draw.one_of("states", draw.tidy() ? "16|16|8|32" : "1|3|8|16|16|19|64");
    sequences(draw, draw.size("length", draw.chance(0.15) ? 300 : 70), "pool");
    draw.one_of("layout", "time|channel_last");
    const bool complex = draw.flag("complex", 0.1);
    if (!complex) draw.sometimes("state_dtype", floating);
    const bool constant = draw.chance(0.15) && !draw.one_of("constant", "B|C|both").empty();
    if (!complex && !constant) draw.flag("normalize", 0.25);
}

void selective_scan(Draw& draw) {
    scan_settings(draw);
    draw.sometimes("overwrite", draw.flag("z") ? "u|delta|z" : "u|delta");
    draw.flags("y checkpoints");
    if (!draw.flag("update_state", 0.2)) draw.flag("last_state", 0.7);
}

void selective_scan_backward(Draw& draw) {
    scan_settings(draw);
    draw.flags("z dlast_state out checkpoints");
}

void selective_state_update(Draw& draw) {
    ssm_settings(draw);
    const int64_t groups = draw.chance(0.3) ? draw.count("groups", 1, 3) : 1;
    if (draw.chance(0.4)) {
        draw.set("heads", groups * draw.integer(1, 3));
        draw.size("channels", 32);
    } else {
        draw.set("channels", groups * draw.length(64));
    }
    draw.one_of("states", draw.tidy() ? "8|16|16|64|128" : "1|3|16|19|100|256");
    const int64_t batch = draw.batch("batch", 4);
    if (draw.chance(0.4)) slots(draw, batch, "pool");
    draw.sometimes("state_dtype", floating);
    draw.sometimes("a_dtype", floating);
    draw.flag("normalize");
    if (draw.sometimes("overwrite", draw.flag("z") ? "u|delta|z" : "u|delta").empty()) {
        draw.sometimes("out_dtype", floating);
    }
}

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
    draw.one_of("dtype", "f16|bf16");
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
    return draw.sometimes("bias", "bhss|1hss|b1ss|11ss|b11s").ends_with("ss");
}

void attention(Draw& draw) {
    attention_settings(draw);
    draw.flag("lse", 0.7);
}

void attention_backward(Draw& draw) {
    if (attention_settings(draw)) {
        if (draw.flag("dbias", 0.8)) draw.sometimes("dbias_dtype", "f32");
    } else if (draw.keys().find("bias=") != std::string::npos) {
        draw.add("dbias=0");
    }
    draw.flag("atomics");
}

const std::vector<const char*> attention_specimens = {
    "batch=2 heads=6 key_heads=3 queries=5 keys=7 size=16 value_size=8 bias=bhss alibi=batches dropout=0.5 "
    "device_seed=1 query_lengths=5,3 key_lengths=2,7",
    "heads=4 key_heads=2 size=16 query_starts=0,2,5,9 key_starts=0,7,7,11"};

const bool registered = add_rows({
    {.operation = "norm",
     .draw = norm,
     .specimens = {"rows=3 n=40 row_scale=1 residual=1 statistics=1", "rows=3 n=40 group_size=8 gate=after"}},
    {.operation = "norm_backward",
     .draw = norm_backward,
     .specimens = {"rows=3 n=40 row_scale=1 residual=1", "rows=3 n=40 group_size=8 gate=after"},
     .distinct = "mean rstd"},
    {.operation = "causal_conv",
     .draw = causal_conv,
     .specimens = {"batch=2 channels=5 length=9 lengths=9,4 initial_state=1 has_initial_state=1,0 last_state=1 slots=6 "
                   "state_slots=5,1 index_dtype=i64",
                   "channels=8 length=16 sequence_starts=0,3,16 layout=channels",
                   "batch=2 channels=5 length=9 sequence_ids=3"},
     .accepts = "padding_slot=* weight.size1=less sequence_starts.size0=less"},
    {.operation = "causal_conv_backward",
     .draw = causal_conv_backward,
     .specimens = {"batch=2 channels=5 length=9 lengths=9,4 initial_state=1 has_initial_state=1,0 last_state=1 slots=6 "
                   "state_slots=5,1 index_dtype=i64",
                   "channels=8 length=16 sequence_starts=0,3,16 layout=channels",
                   "batch=2 channels=5 length=9 sequence_ids=3"},
     .accepts = "padding_slot=* initial_state.size0=less sequence_starts.size0=less"},
    {.operation = "causal_conv_update",
     .draw = causal_conv_update,
     .specimens = {"batch=2 channels=5 length=7 slots=6 state_slots=5,1 ring_positions=1,2 index_dtype=i64"},
     .accepts = "padding_slot=* weight.size1=less state.size0=less"},
    {.operation = "selective_scan",
     .draw = selective_scan,
     .specimens = {"batch=2 channels=5 length=9 states=4 full=1 y=1 checkpoints=1 bad_count=1 lengths=9,4 "
                   "initial_state=1 has_initial_state=1,0 pool=6 state_slots=5,1 index_dtype=i64",
                   "channels=8 groups=2 length=24 sequence_starts=0,3,7,24"},
     .contiguous = "checkpoints",
     .distinct = "initial_state",
     .accepts = "padding_slot=*"},
    {.operation = "selective_scan_backward",
     .draw = selective_scan_backward,
     .specimens = {"batch=2 channels=5 length=9 states=4 full=1 out=1 dlast_state=1 bad_count=1 lengths=9,4 "
                   "initial_state=1 has_initial_state=1,0 pool=6 state_slots=5,1 index_dtype=i64",
                   "channels=8 groups=2 length=24 sequence_starts=0,3,7,24 checkpoints=0"},
     .accepts = "padding_slot=* initial_state.size0=less sequence_starts.size0=less"},
    {.operation = "selective_state_update",
     .draw = selective_state_update,
     .specimens = {"batch=3 heads=4 groups=2 channels=5 full=1 bad_count=1 pool=6 state_slots=5,1,0 index_dtype=i64"},
     .accepts = "padding_slot=* state.size0=less"},
    {.operation = "attention",
     .draw = attention,
     .specimens = attention_specimens,
     .contiguous = "*_starts *_lengths",
     .accepts = "max_*=least max_*=most window_*=most"},
    {.operation = "attention_backward",
     .draw = attention_backward,
     .specimens = attention_specimens,
     .contiguous = "*_starts *_lengths",
     .distinct = "o lse",
     .accepts = "max_*=least max_*=most window_*=most"},
});

} // namespace
} // namespace hardening
