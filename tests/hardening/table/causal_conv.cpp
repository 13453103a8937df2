#include "hardening/table.hpp"
#include "hardening/table/sequences.hpp"

namespace hardening {
namespace {

void filter_settings(Draw& draw) {
    draw.size("channels", 48);
    const int64_t width = draw.count("width", 1, draw.chance(0.3) ? 12 : 4);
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
bool filter_pass(Draw& draw, int64_t* count = nullptr) {
    filter_settings(draw);
    const int64_t length = draw.size("length", draw.chance(0.15) ? 1200 : 200);
    if (draw.chance(0.2)) {
        draw.batch("batch", 3);
        draw.one_of("sequence_ids", "1|3|40");
        return false;
    }
    const bool has_initial = sequences(draw, length, "slots", count);
    if (!has_initial || draw.keys().find("in_place=1") == std::string::npos) draw.flag("last_state");
    return has_initial;
}

void causal_conv(Draw& draw) {
    int64_t count = 0;
    filter_pass(draw, &count);
    if (saves(draw, count)) draw.add("in_place=0");
}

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

const std::vector<Extreme> forward_extremes = {{"x weight", -160, 120},
                                               {"initial_state weight", -160, 120},
                                               {"state weight", -160, 120},
                                               {"bias", -160, 125},
                                               {"last_state saved_states"}};

const std::vector<Extreme> backward_extremes = {{"x weight", -160, 120},
                                                {"initial_state weight", -160, 120},
                                                {"bias", -160, 125},
                                                {"dy", -160, 112},
                                                {"dy weight", -160, 120},
                                                {"dy x", -160, 112},
                                                {"dy initial_state", -160, 112},
                                                {"dlast_state", -160, 125}};

const bool registered = add_rows({
    {.operation = "causal_conv",
     .draw = causal_conv,
     .specimens =
         {"batch=2 channels=5 length=9 lengths=9,4 initial_state=1 has_initial_state=1,0 last_state=1 slots=6 "
          "state_slots=5,1 index_dtype=i64",
          "channels=8 length=16 sequence_starts=0,3,16 layout=channels", "batch=2 channels=5 length=9 sequence_ids=3",
          "channels=3 length=16 width=6 sequence_starts=0,3,16 initial_state=1 last_state=1 slots=3 state_slots=2,0 "
          "saved_slots=0,-1,-1,-1,1,2,-1,-1 saved_tokens=2,0,0,0,4,9,0,0"},
     .accepts = "padding_slot=* saved_states.size0=less weight.size1=less sequence_starts.size0=less",
     .extremes = forward_extremes},
    {.operation = "causal_conv_backward",
     .draw = causal_conv_backward,
     .specimens =
         {"batch=2 channels=5 length=9 lengths=9,4 initial_state=1 has_initial_state=1,0 last_state=1 slots=6 "
          "state_slots=5,1 index_dtype=i64",
          "channels=8 length=16 sequence_starts=0,3,16 layout=channels", "batch=2 channels=5 length=9 sequence_ids=3",
          "channels=3 length=16 width=6 sequence_starts=0,3,16 initial_state=1 last_state=1 slots=3 state_slots=2,0"},
     .accepts = "padding_slot=* initial_state.size0=less sequence_starts.size0=less",
     .extremes = backward_extremes},
    {.operation = "causal_conv_update",
     .draw = causal_conv_update,
     .specimens = {"batch=2 channels=5 length=7 slots=6 state_slots=5,1 ring_positions=1,2 index_dtype=i64",
                   "batch=2 channels=5 length=7 width=6 slots=6 state_slots=5,1 ring_positions=1,2"},
     .accepts = "padding_slot=* weight.size1=less state.size0=less",
     .extremes = forward_extremes},
});

} // namespace
} // namespace hardening
