// SSD, the gated delta rule and KDA against the token-by-token recurrence.
#include "crosswave/recurrent.h"
#include "support/testing.hpp"

namespace {

using problems::Array;
using testing::Sweep;

// A recurrence, with the options that its models use.
struct Kind {
    std::string operation;
    std::string usual;
    std::string keys, values; // what it calls its two sizes

    [[nodiscard]] std::string sized(int key_size, int value_size) const {
        return usual + keys + "=" + std::to_string(key_size) + " " + values + "=" + std::to_string(value_size) + " ";
    }
    [[nodiscard]] std::string small() const { return sized(32, 16) + "heads=1 "; }

    void check_forward(const std::string& all_keys) const { Sweep(operation).check(all_keys); }
    void check(const std::string& all_keys) const {
        check_forward(all_keys);
        Sweep(operation + "_backward").check(all_keys + " dlast_state=1");
    }
};

const Kind ssd{"ssd", "softplus=1 D=1 dt_bias=1 ", "states", "size"};
const Kind gdn{"delta_rule", "normalize=1 ", "keys", "values"};
const Kind kda{"delta_rule", "normalize=1 gate=channel ", "keys", "values"};
const Kind kinds[] = {ssd, gdn, kda};

TEST_CASE("every instance runs", "[small]") {
    for (const std::string pass : {"", "_backward"}) {
        const std::string rest = pass.empty() ? "initial_state=1 " : "initial_state=1 dlast_state=1 ";
        Sweep scans("ssd" + pass);
        scans.check_repeatable(ssd.sized(128, 24) + rest + "heads=2 length=140");
        scans.check(ssd.sized(136, 8) + rest + "heads=1 length=70 dtype=f16 z=1");
        if (pass.empty()) scans.check(ssd.sized(64, 16) + rest + "heads=2 length=1");
        scans.require_every_instance_ran();

        Sweep rules("delta_rule" + pass);
        rules.check_repeatable(gdn.sized(32, 24) + rest + "heads=1 length=140");
        rules.check_repeatable(kda.sized(32, 24) + rest + "heads=1 length=133");
        for (const Kind& kind : {gdn, kda})
            rules.check(kind.sized(128, 8) + rest + "heads=1 length=36 dtype=f16 A_log=1");
        if (pass.empty()) rules.check(kda.sized(192, 16) + rest + "heads=1 length=1");
        rules.require_every_instance_ran();
    }
}

TEST_CASE("empty and unit sizes", "[medium]") {
    // With no tokens the state and its gradient pass through; with no sequences the weights' gradients are zero.
    for (const Kind& kind : kinds) {
        for (const char* sizes : {"batch=0", "length=0", "heads=0 groups=1", "length=1", "sequence_starts=3"})
            kind.check(kind.small() + "length=5 initial_state=1 " + sizes);
        for (const auto& [keys, values] : {std::pair{0, 8}, {8, 0}, {1, 1}})
            kind.check(kind.sized(keys, values) + "length=5 initial_state=1");
    }
    for (const std::string sizes : {"batch=3 length=0 lengths=0,0,0", "length=5 sequence_starts=3"})
        testing::Sweep("delta_rule_backward")
            .check("heads=1 keys=16 values=16 gate=channel A_log=1 dt_bias=1 " + sizes);
}

TEST_CASE("lengths around the edges of chunks and intervals, and empty sequences, packed", "[medium]") {
    for (const Kind& kind : kinds)
        kind.check(kind.small() + "length=490 sequence_starts=2,17,33,33,66,129,194,321,450,450,482 initial_state=1 "
                                  "has_initial_state=1,1,1,0,1,1,0,1,0,1");
}

TEST_CASE("the models' sizes", "[medium]") {
    for (const auto& [states, size] : {std::pair{128, 80}, {256, 128}, {64, 64}, {128, 32}})
        ssd.check(ssd.sized(states, size) + "heads=2 length=70 initial_state=1");
    gdn.check(gdn.sized(96, 192) + "heads=1 length=70 initial_state=1 beta_limit=2");
    gdn.check(gdn.sized(128, 128) + "heads=1 length=200 initial_state=1");
    gdn.check(gdn.sized(128, 128) + "heads=2 groups=1 length=70 transposed_states=1 initial_state=1");
    kda.check(kda.sized(128, 128) + "heads=1 length=40 lower_bound=-5 dt_bias=1 beta_limit=1");
}

TEST_CASE("every type, and sizes that fill no chunk or are the largest", "[medium]") {
    for (const Kind& kind : kinds) {
        for (const char* dtype : {"f16", "f32"})
            kind.check(kind.sized(21, 67) +
                       "heads=2 groups=1 length=135 initial_state=1 state_dtype=bf16 dtype=" + dtype);
        kind.check(kind.sized(256, 256) + "heads=1 length=9 initial_state=1");
    }
}

TEST_CASE("decays from none to e^-60 in a token, and beyond f32", "[medium]") {
    for (const Kind& kind : kinds) {
        for (const char* decays : {"decay=0", "decay=60 memory=1", "heads=3 decay=60 memory=1e5 dtype=f16",
                                   "heads=2 decay=1e30 memory=1e32"})
            kind.check(kind.small() + "length=150 initial_state=1 " + decays);
    }
}

TEST_CASE("a steep decay does not blur the gentle ones after it", "[medium]") {
    std::vector<double> gates(200, -1e-3);
    for (size_t token = 0; token < 40; ++token) gates[token] = token % 2 == 0 ? -1e4 : -HUGE_VAL;
    for (const char* dtype : {"f16", "f32"}) {
        for (const std::string pass : {"", "_backward"}) {
            const auto problem =
                testing::make("delta_rule" + pass, gdn.small() + "length=200 random_optional=1 dtype=" + dtype,
                              {{"g", problems::reals(CW_F32, gates, {1, 200, 1})}});
            Sweep("delta_rule" + pass).check(*problem);
        }
    }
}

TEST_CASE("repeated keys, and beta near 2", "[medium]") {
    for (const Kind& kind : {gdn, kda}) {
        for (const char* keys : {"distinct_keys=1", "distinct_keys=1 beta_from=1.9 beta_to=2 dtype=f16",
                                 "distinct_keys=3 beta_from=1.9 beta_to=2"})
            kind.check(kind.small() + "length=150 decay=0.01 initial_state=1 " + keys);
    }
}

TEST_CASE("f16 with states and products far outside its range", "[medium]") {
    ssd.check_forward(ssd.small() + "dtype=f16 length=150 decay=0 x.exponent=10 B.exponent=12 C.exponent=-14 "
                                    "initial_state=1 initial_state.exponent=24");
    ssd.check(ssd.small() + "dtype=f16 length=150 x.exponent=-10 B.exponent=9 C.exponent=9");
    // The output fits in f16 only once it is gated, and its gradient only before.
    ssd.check(ssd.small() + "dtype=f16 length=70 z=1 z.exponent=-14 x.exponent=12 C.exponent=12");
    for (const Kind& kind : {gdn, kda})
        kind.check(kind.small() + "dtype=f16 length=70 q.exponent=15 k.exponent=15 v.exponent=10");
}

TEST_CASE("the delta rule's gradients in f16, where dv underflows or the errors overflow", "[medium]") {
    for (const Kind& kind : {gdn, kda}) {
        for (const char* scales : {"dout.exponent=-18 v.exponent=14", "beta.exponent=-20 v.exponent=14",
                                   "initial_state=1 initial_state.exponent=22 dout.exponent=-14"})
            Sweep("delta_rule_backward").check(kind.sized(32, 72) + "heads=1 dtype=f16 length=70 " + scales);
    }
}

TEST_CASE("a gradient among f16's subnormals, which gfx90a's matrix instructions would flush", "[small]") {
    Sweep("delta_rule_backward").check(gdn.small() + "dtype=f16 length=20 dout.exponent=-18 v.exponent=14");
}

TEST_CASE("documents, padded rows and pools", "[medium]") {
    for (const Kind& kind : kinds) {
        kind.check(kind.small() + "batch=2 length=270 sequence_ids=60 initial_state=1");
        kind.check(kind.small() + "length=40 sequence_ids=2");
        kind.check(kind.small() +
                   "batch=4 length=20 lengths=20,3,25,7 pool=5 state_slots=4,-1,0,5 initial_state=1 bad_count=1");
        kind.check_forward(
            kind.small() +
            "length=300 sequence_starts=0,290,300 pool=3 state_slots=2,0 update_state=1 transposed_states=1");
    }
}

TEST_CASE("the options of the gates", "[medium]") {
    ssd.check(ssd.small() + "heads=3 length=140 z=1 D_by_value=1 dt_min=0.2 dt_max=0.8 gate_dtype=f32");
    ssd.check("states=16 size=8 heads=4 groups=2 length=30");
    for (const Kind& kind : {gdn, kda}) {
        for (const char* keys : {"A_log=1 dt_bias=1 beta_limit=2", "lower_bound=-5 dt_bias=1 gate_dtype=bf16",
                                 "normalize=0 scale=1 beta=0"})
            kind.check(kind.small() + "heads=2 length=40 " + keys);
    }
    gdn.check(gdn.small() + "length=40 gate=none");
}

TEST_CASE("a decode step, from a pool of either orientation", "[medium]") {
    for (const Kind& kind : kinds) {
        for (const char* keys : {"update_state=1", "update_state=1 transposed_states=1 state_dtype=bf16 dtype=f16",
                                 "initial_state=1 has_initial_state=0,1,1,1 dtype=f32", "initial_state=1 last_state=0"})
            kind.check_forward(kind.sized(128, 80) +
                               "batch=4 length=1 heads=2 groups=1 pool=5 state_slots=4,-1,0,5 bad_count=1 " + keys);
    }
    ssd.check_forward(ssd.sized(256, 64) + "batch=2 length=1 heads=2 z=1 D_by_value=1 update_state=1");
}

TEST_CASE("states saved for a prefix cache, and after each draft", "[medium]") {
    for (const Kind& kind : kinds) {
        kind.check_forward(kind.small() +
                           "length=330 sequence_starts=0,300,330 pool=9 state_slots=0,1 update_state=1 last_state=1 "
                           "saved_slots=2,3,4,5,6,-1,7,8 saved_tokens=1,128,201,300,16,0,15,31 bad_count=1");
        // Each starts from an accepted draft's slot, which a new draft then replaces.
        kind.check_forward(kind.small() + "length=7 sequence_starts=0,4,7 pool=8 state_slots=2,4 update_state=1 "
                                          "saved_slots=0,1,2,3,4,5,6,7 bad_count=1");
    }
}

TEST_CASE("NaN stays in its own sequence or document", "[medium]") {
    constexpr int64_t length = 200, first = 70, end = 90;
    Array ids(CW_I32, {1, length});
    for (int64_t token = first; token < end; ++token) ids.set_integer(token, 1);
    for (const Kind& kind : kinds) {
        const bool is_ssd = kind.operation == "ssd";
        for (const bool by_ids : {false, true}) {
            problems::Files files;
            for (const auto& [name, width] :
                 {std::pair{is_ssd ? "x" : "v", 16}, {is_ssd ? "B" : "k", 32}, {is_ssd ? "C" : "q", 32}}) {
                Array& values = files[name] = Array(CW_BF16, {1, length, 1, width});
                problems::Random random(width);
                for (int64_t index = 0; index < values.count(); ++index)
                    values.set(index, index / width >= first && index / width < end ? NAN : random.uniform());
            }
            if (by_ids) files["sequence_ids"] = ids;
            const std::string keys =
                kind.small() + "random_optional=1 " + (by_ids ? "" : "sequence_starts=0,70,90,200");
            for (const std::string pass : {"", "_backward"})
                Sweep(kind.operation + pass).check(*testing::make(kind.operation + pass, keys, files));
        }
    }
}

TEST_CASE("slices of a projection are read in place by the tuned instances", "[host]") {
    for (const char* chip : {"sm_90a", "sm_80", "gfx942", "gfx1100"}) {
        cw_handle device = nullptr;
        if (cw_create_offline(&device, chip, 120, std::string(chip).starts_with("gfx") ? 65536 : 166912) != CW_SUCCESS)
            continue;
        const std::unique_ptr<cw_handle_state, void (*)(cw_handle)> owner(device, cw_destroy);
        const auto chosen = [&](const std::string& operation, const std::string& keys) {
            const auto problem =
                problems::Problem::make(operation, {device, problems::Options(keys), {}, INFINITY, true});
            const auto candidates = problem->candidates();
            return *std::ranges::find(candidates, 1, &cw_candidate::selected);
        };
        for (const std::string pass : {"", "_backward"}) {
            for (const std::string& keys : {ssd.sized(128, 80) + "heads=128 groups=8", ssd.sized(256, 128) + "heads=24",
                                            ssd.sized(64, 64) + "heads=80 x.strides=21430272,10464,64,1"})
                CHECK(
                    !std::string(chosen("ssd" + pass, keys + " batch=2 length=2048").instance).starts_with("general"));
            for (const std::string& keys : {gdn.sized(96, 192) + "heads=30", gdn.sized(128, 128) + "heads=48 groups=16",
                                            kda.sized(128, 128) + "heads=32"})
                CHECK(!std::string(chosen("delta_rule" + pass, keys + " batch=2 length=2048").instance)
                           .starts_with("general"));
        }
        CHECK(std::string(chosen("delta_rule", "batch=128 length=1 heads=32 update_state=1").instance) == "step");
        CHECK(std::string(chosen("ssd", "length=32768 heads=4").instance).ends_with("_split"));

        const std::string ssd_train = "batch=8 length=2048 heads=80",
                          gdn_train = "batch=4 length=4096 heads=32 normalize=1";
        CHECK(chosen("ssd", ssd_train).workspace_bytes + chosen("delta_rule", gdn_train).workspace_bytes == 0);
        CHECK(chosen("ssd_backward", ssd_train).workspace_bytes < size_t{400} << 20);
        CHECK(chosen("delta_rule_backward", gdn_train).workspace_bytes < size_t{1000} << 20);
    }
}

TEST_CASE("bad arguments are refused by name", "[medium]") {
    const auto scan = testing::make("ssd", ssd.small() + "heads=3 length=8");
    const auto refuse_scan = testing::refuser<cw_ssd_args>(*scan);
    refuse_scan([](auto& args) { args.dt_min = 2, args.dt_max = 1; }, "dt_min is 2");
    refuse_scan([](auto& args) { args.b.sizes[2] = args.c.sizes[2] = 2; }, "must divide x's 3 heads");
    refuse_scan([](auto& args) { args.b.sizes[3] = args.c.sizes[3] = 257; }, "b.sizes[3]", CW_UNSUPPORTED);

    const auto rule = testing::make("delta_rule", gdn.small() + "length=8");
    const auto refuse_rule = testing::refuser<cw_delta_rule_args>(*rule);
    refuse_rule([](auto& args) { args.lower_bound = -5; }, "lower_bound is -5");
    refuse_rule([](auto& args) { args.beta_limit = -1; }, "beta_limit is -1");
    refuse_rule([](auto& args) { args.dt_bias = args.beta; }, "a_log is absent");
}

TEST_CASE("more than 2^32 elements", "[large]") {
    // Every row reads the same inputs, so the last must get the results of one alone.
    for (const Kind& kind : kinds) {
        const auto alone = testing::make(kind.operation, kind.sized(16, 64) + "heads=4 length=200 last_state=0");
        const auto run = [&](auto args, const auto& per_token) {
            constexpr int64_t row = int64_t{200} * 4 * 64, batch = (int64_t{1} << 32) / row + 2;
            const crosswave::Buffer out(testing::handle(), batch * row * 2);
            void* const alone_out = args.out.data;
            for (cw_tensor* input : per_token(args)) input->sizes[0] = batch, input->strides[0] = 0;
            args.out.sizes[0] = batch;
            args.out.data = out.data();
            CHECK(testing::check_every_tail(*alone, alone_out, args,
                                            static_cast<char*>(out.data()) + (batch - 1) * row * 2, row * 2) >= 2);
        };
        if (kind.operation == "ssd") {
            run(alone->args<cw_ssd_args>(), [](auto& args) { return std::array{&args.x, &args.dt, &args.b, &args.c}; });
        } else {
            run(alone->args<cw_delta_rule_args>(),
                [](auto& args) { return std::array{&args.q, &args.k, &args.v, &args.g, &args.beta}; });
        }
    }
}

} // namespace
