#include "hardening/table.hpp"
#include "hardening/table/sequences.hpp"

namespace hardening {
namespace {

// Returns how many sequences there are.
int64_t recurrence(Draw& draw, std::string_view keys, std::string_view values) {
    draw.one_of("dtype", "bf16|bf16|f16|f16|f32");
    draw.sometimes("state_dtype", floating);
    draw.one_of("index_dtype", index_widths);
    draw.set("heads", draw.count("groups", 1, 2) * draw.integer(1, 2));
    draw.one_of(keys, draw.tidy() ? "16|32|64|128|136" : "1|7|24|33|130");
    draw.one_of(values, draw.tidy() ? "8|16|64|80" : "1|5|24|67");
    draw.one_of("decay", "0|1|1|1|8|60");
    draw.sometimes("sequence_ids", "3|40|150");
    draw.flags("bad_count transposed_states");
    int64_t count = 0;
    sequences(draw, draw.size("length", draw.chance(0.2) ? 200 : 70), "pool", &count);
    return count;
}

void gate_types(Draw& draw) {
    draw.sometimes("vector_dtype", floating);
    draw.sometimes("gate_dtype", floating);
}

int64_t ssd_inputs(Draw& draw) {
    const int64_t count = recurrence(draw, "states", "size");
    gate_types(draw);
    draw.flags("softplus z dt_bias");
    if (draw.flag("D")) draw.flag("D_by_value");
    if (draw.chance(0.2)) draw.add("dt_min=0.2 dt_max=0.7");
    return count;
}

int64_t delta_inputs(Draw& draw) {
    const int64_t count = recurrence(draw, "keys", "values");
    // Scaled up, keys that are not normalised would make the recurrence diverge.
    draw.flag("normalize", draw.extreme() ? 1 : 0.6);
    draw.sometimes("scale", "1|0.01|-2");
    if (draw.flag("beta", 0.85)) {
        draw.sometimes("beta_dtype", floating);
        draw.sometimes("beta_limit", "1|2");
    }
    if (draw.one_of("gate", "head|head|channel|channel|none") == "none") return count;
    gate_types(draw);
    if (draw.flag("A_log")) {
        draw.flag("dt_bias");
        draw.sometimes("lower_bound", "-5|-0.1");
    }
    return count;
}

template <int64_t (*Inputs)(Draw&)>
void forward(Draw& draw) {
    const int64_t count = Inputs(draw);
    if (!saves(draw, count)) draw.flag("update_state", 0.2);
    draw.flag("last_state", 0.7);
}

template <int64_t (*Inputs)(Draw&)>
void backward(Draw& draw) {
    Inputs(draw);
    draw.flag("dlast_state");
    draw.flag("optional_gradients", 0.8);
}

// In f16 the scales reach 2^50.
const std::vector<Extreme> ssd_forward_extremes = {{"x", -12, 12},
                                                   {"B", -12, 12},
                                                   {"C", -12, 12},
                                                   {"x B C dt D", -24, 30},
                                                   {"dt dt_bias", -10, 10},
                                                   {"A", -100, 100},
                                                   {"initial_state", -20, 30},
                                                   {"z", -20, 0},
                                                   {"*_states last_state"}};
const std::vector<Extreme> ssd_backward_extremes = {{"x", -12, 12},
                                                    {"B", -12, 12},
                                                    {"C", -12, 12},
                                                    {"dout", -6, 12},
                                                    {"x B C dt D dout", -24, 24},
                                                    {"dt dt_bias", -10, 6},
                                                    {"A", -100, 8},
                                                    {"initial_state", -20, 20},
                                                    {"dlast_state", -20, 20},
                                                    {"z", -20, 0}};
const std::vector<Extreme> delta_extremes = {{"q", -8, 14},
                                             {"k", -8, 14},
                                             {"v", -20, 14},
                                             {"dout", -20, 14},
                                             {"g", -20, 100},
                                             {"A_log", -20, 0},
                                             {"dt_bias", -20, 4},
                                             {"beta", -20, 0},
                                             {"initial_state", -20, 20},
                                             {"dlast_state", -20, 20},
                                             {"saved_states last_state"}};

#define SEQUENCES                                                                                                      \
    "batch=2 length=9 heads=6 groups=3 lengths=9,4 initial_state=1 has_initial_state=1,0 pool=12 state_slots=5,1 "     \
    "index_dtype=i64 bad_count=1 "
#define SAVES "saved_slots=2,3,4,6,7,-1,-1,-1 saved_tokens=1,2,5,9,3,0,0,0 last_state=1"
#define SSD "size=5 states=7 D=1 z=1 dt_bias=1 "
#define DELTA "values=5 keys=7 A_log=1 dt_bias=1 "
#define PACKED "length=24 sequence_starts=0,3,7,24 sequence_ids=5 "

const bool registered = add_rows({
    {.operation = "ssd",
     .draw = forward<ssd_inputs>,
     .specimens = {SEQUENCES SSD SAVES, PACKED "size=8 states=16 D_by_value=1"},
     .distinct = "initial_state",
     .accepts = "padding_slot=* saved_states.size0=less",
     .extremes = ssd_forward_extremes},
    {.operation = "ssd_backward",
     .draw = backward<ssd_inputs>,
     .specimens = {SEQUENCES SSD "dlast_state=1", PACKED "size=8 states=16 D_by_value=1"},
     .accepts = "padding_slot=* initial_state.size0=less sequence_starts.size0=less",
     .extremes = ssd_backward_extremes},
    {.operation = "delta_rule",
     .draw = forward<delta_inputs>,
     .specimens = {SEQUENCES DELTA SAVES, PACKED "values=8 keys=16 gate=channel"},
     .distinct = "initial_state",
     .accepts = "padding_slot=* saved_states.size0=less",
     .extremes = delta_extremes},
    {.operation = "delta_rule_backward",
     .draw = backward<delta_inputs>,
     .specimens = {SEQUENCES DELTA "dlast_state=1", PACKED "values=8 keys=16 gate=channel"},
     .accepts = "padding_slot=* initial_state.size0=less sequence_starts.size0=less",
     .extremes = delta_extremes},
});

} // namespace
} // namespace hardening
