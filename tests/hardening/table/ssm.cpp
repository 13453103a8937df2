#include <deque>

#include "hardening/table.hpp"
#include "hardening/table/sequences.hpp"

namespace hardening {
namespace {

void ssm_settings(Draw& draw) {
    draw.one_of("dtype", floating);
    draw.sometimes("vector_dtype", floating);
    draw.one_of("index_dtype", index_widths);
    draw.flags("D delta_bias softplus bad_count");
}

// Returns how many sequences there are.
int64_t scan_settings(Draw& draw) {
    ssm_settings(draw);
    const int64_t groups = draw.chance(0.3) ? draw.count("groups", 1, 3) : 1;
    const int64_t channels = draw.set("channels", groups * draw.length(draw.chance(0.2) ? 40 / groups : 9));
    if (channels == 0) draw.add("bad_count=0"); // a call with nothing to write counts nothing
    draw.one_of("states", draw.tidy() ? "16|16|8|32" : "1|3|8|16|16|19|64");
    int64_t count = 0;
    sequences(draw, draw.size("length", draw.chance(0.15) ? 300 : 70), "pool", &count);
    draw.one_of("layout", "time|channel_last");
    const bool complex = draw.flag("complex", 0.1);
    if (!complex) draw.sometimes("state_dtype", floating);
    const bool constant = draw.chance(0.15) && !draw.one_of("constant", "B|C|both").empty();
    if (!complex && !constant) draw.flag("normalize", 0.25);
    return count;
}

void selective_scan(Draw& draw) {
    const bool is_saving = saves(draw, scan_settings(draw));
    const bool has_gate = draw.flag("z");
    if (!is_saving) draw.sometimes("overwrite", has_gate ? "u|delta|z" : "u|delta");
    draw.flags("y checkpoints");
    if (is_saving || !draw.flag("update_state", 0.2)) draw.flag("last_state", 0.7);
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

// `others`, and a bound on each product of some of the factors: a tiny one does not stop the rest from overflowing
// before they meet it.
std::vector<Extreme> products_of(const std::vector<std::string>& factors, int most, std::vector<Extreme> others) {
    static std::deque<std::string> lists;
    for (unsigned chosen = 1; chosen < 1U << factors.size(); ++chosen) {
        std::string& list = lists.emplace_back();
        for (size_t index = 0; index < factors.size(); ++index) {
            if ((chosen >> index & 1) != 0) list += (list.empty() ? "" : " ") + factors[index];
        }
        others.push_back({list.c_str(), -1000, most});
    }
    return others;
}

const bool registered = add_rows({
    {.operation = "selective_scan",
     .draw = selective_scan,
     .specimens = {"batch=2 channels=5 length=9 states=4 full=1 y=1 checkpoints=1 bad_count=1 lengths=9,4 "
                   "initial_state=1 has_initial_state=1,0 pool=6 state_slots=5,1 index_dtype=i64",
                   "channels=8 groups=2 length=24 sequence_starts=0,3,7,24 saved_slots=0,-1,1,-1,2,-1 "
                   "saved_tokens=2,0,4,0,17,0 last_state=1"},
     .contiguous = "checkpoints",
     .distinct = "initial_state",
     .accepts = "padding_slot=* saved_states.size0=less",
     .extremes = products_of({"u", "delta", "delta_bias", "B", "C", "D", "z", "initial_state"}, 108,
                             {{"A", -160, 120}, {"last_state saved_states"}})},
    {.operation = "selective_scan_backward",
     .draw = selective_scan_backward,
     .specimens = {"batch=2 channels=5 length=9 states=4 full=1 out=1 dlast_state=1 bad_count=1 lengths=9,4 "
                   "initial_state=1 has_initial_state=1,0 pool=6 state_slots=5,1 index_dtype=i64",
                   "channels=8 groups=2 length=24 sequence_starts=0,3,7,24 checkpoints=0"},
     .accepts = "padding_slot=* initial_state.size0=less sequence_starts.size0=less",
     // dt is twice a factor of dA, whose sum also grows with the cube of the length.
     .extremes =
         products_of({"u", "delta", "delta_bias", "A", "B", "C", "D", "z", "initial_state", "dout", "dlast_state"}, 80,
                     {{"delta", -160, 20}, {"delta_bias", -160, 20}})},
    {.operation = "selective_state_update",
     .draw = selective_state_update,
     .specimens = {"batch=3 heads=4 groups=2 channels=5 full=1 bad_count=1 pool=6 state_slots=5,1,0 index_dtype=i64"},
     .accepts = "padding_slot=* state.size0=less",
     .extremes = products_of({"u", "delta", "delta_bias", "B", "C", "D", "z", "state"}, 114, {{"A"}})},
});

} // namespace
} // namespace hardening
