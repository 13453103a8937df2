#include "problems/causal_conv/formula.hpp"
#include "support/testing.hpp"

namespace {

using problems::Array;
using testing::Sweep;

const std::vector<std::string> layouts = {"layout=time ", "layout=channels "};

// Forward and backward, in both layouts.
struct EveryWay {
    Sweep forward{"causal_conv"};
    Sweep backward{"causal_conv_backward"};

    void check(const std::string& keys) {
        for (const std::string& layout : layouts) {
            const std::string defaults = layout + "channels=8 activation=silu ";
            for (Sweep* sweep : {&forward, &backward}) sweep->check(defaults + keys);
        }
    }
};

TEST_CASE("every instance runs", "[small]") {
    for (const char* operation : {"causal_conv", "causal_conv_backward", "causal_conv_update"}) {
        Sweep sweep(operation);
        for (const std::string& layout : layouts) {
            for (const char* dtype : {"bf16", "f16", "f32"}) {
                sweep.check_repeatable(layout + "channels=8 length=27 activation=silu dtype=" + dtype);
            }
        }
        sweep.require_every_instance_ran();
    }
    for (const std::string width : {"width=4 ", "width=8 "}) {
        EveryWay().check(width + "length=19 sequence_starts=0,2,19 initial_state=1 last_state=1");
    }
    Sweep("causal_conv_update").check("channels=8 length=3 width=8");
}

TEST_CASE("empty and unit sizes", "[small]") {
    EveryWay every;
    for (const char* keys : {"batch=0", "channels=0", "length=0", "batch=1 channels=1 length=1", "length=2 width=2",
                             "length=0 initial_state=1 last_state=1", "batch=0 initial_state=1 last_state=1",
                             "length=5 sequence_starts=0"}) {
        every.check(keys);
        every.check(keys + std::string(" width=6"));
    }
    for (const char* keys : {"batch=0", "channels=0", "length=0"}) Sweep("causal_conv_update").check(keys);
}

TEST_CASE("every width, type and activation", "[medium]") {
    EveryWay every;
    for (const char* keys : {"width=2", "width=3 dtype=f32", "width=3 activation=none dtype=f16", "activation=none",
                             "bias=0 weight_dtype=f32", "dtype=f32 weight_dtype=bf16", "channels=260 length=24"}) {
        every.check(std::string("length=70 ") + keys);
    }
    for (const char* keys : {"dweight=0", "dbias=0", "dweight=0 dbias=0", "initial_state=1 dinitial_state=0"}) {
        every.backward.check(std::string("channels=8 length=20 activation=silu ") + keys);
    }
}

TEST_CASE("widths of 1, and of more than 4", "[medium]") {
    EveryWay every;
    Sweep update("causal_conv_update");
    for (const std::string width : {"width=1 ", "width=5 ", "width=8 ", "width=33 "}) {
        for (const char* keys : {
                 "length=70",
                 "length=70 channels=19 dtype=f32 weight_dtype=f16 activation=none bias=0 x.step=2",
                 "length=70 sequence_ids=9",
                 "length=3 initial_state=1 last_state=1 has_initial_state=1,0 state_dtype=f32",
                 "length=50 initial_state=1 in_place=1 history=40",
                 "length=40 batch=4 lengths=0,1,33,99 last_state=1",
                 "length=60 sequence_starts=2,4,4,20,29,55 slots=6 state_slots=5,3,-1,6,2 initial_state=1 last_state=1",
             }) {
            every.check(width + keys);
        }
        for (const char* keys : {"dweight=0", "dbias=0"}) every.backward.check(width + "channels=8 length=20 " + keys);
        for (const char* length : {"length=1 ", "length=6 ", "length=45 "}) {
            for (const char* keys :
                 {"", "dtype=f32 state_dtype=bf16 in_place=1", "history=40 activation=none bias=0",
                  "ring_positions=-1,3,2147483647", "history=40 ring_positions=0,39,7", "slots=5 state_slots=4,-1,5"}) {
                update.check(width + length + "batch=3 channels=50 activation=silu " + keys);
            }
        }
    }
    const std::string widest = "channels=3 width=" + std::to_string(CW_CAUSAL_CONV_MAX_WIDTH);
    every.check(widest + " length=30 initial_state=1 last_state=1");
    update.check(widest + " length=2");
}

TEST_CASE("any length, with and without sequence ids", "[medium]") {
    EveryWay every;
    for (const int length : {3, 8, 63, 64, 65, 129, 504, 512, 1134, 4099}) {
        every.check("length=" + std::to_string(length));
        every.check("sequence_ids=5 length=" + std::to_string(length));
    }
    every.check("length=90 sequence_ids=2 width=3 index_dtype=i64 sequence_ids.order=1,0");
    every.check("length=700 sequence_ids=90 dtype=f32");
}

TEST_CASE("states, lengths, packing and slots", "[medium]") {
    EveryWay every;
    for (const char* keys : {
             "length=40 initial_state=1",
             "length=40 last_state=1 width=3",
             "length=40 initial_state=1 last_state=1 width=2 state_dtype=f32",
             "length=1 initial_state=1 last_state=1",
             "length=2 initial_state=1 in_place=1 history=8",
             "length=5 initial_state=1 last_state=1 history=4 has_initial_state=0,1",
             "length=8 lengths=8,3 last_state=1",
             "length=40 batch=5 lengths=0,1,33,-4,99 initial_state=1 last_state=1",
             "length=300 sequence_starts=0,1,3,3,130,300",
             "length=40 sequence_starts=2,9,31 last_state=1 index_dtype=i64",
             "length=40 sequence_starts=-5,9,1000 initial_state=1 last_state=1",
             "length=12 batch=4 slots=5 state_slots=0,4,5,1 padding_slot=0 initial_state=1 last_state=1",
             "length=12 slots=3 state_slots=2,-7 last_state=1 dtype=f32",
         }) {
        every.check(keys);
    }
    every.check("length=40 sequence_starts=0,2,20,29,40 slots=6 state_slots=5,-1,0,2 has_initial_state=1,1,0,1 "
                "initial_state=1 in_place=1");
}

TEST_CASE("starts that do not ascend touch nothing outside the outputs", "[medium]") {
    for (const char* operation : {"causal_conv", "causal_conv_backward"}) {
        const auto problem = testing::make(operation, "length=40 sequence_starts=30,2147483647,-9,35,4 channels=8 "
                                                      "initial_state=1 last_state=1");
        problem->run(nullptr);
        for (const problems::Operand& operand : problem->operands()) {
            std::string damage;
            const std::vector<float> values = operand.download(&damage).floats();
            CHECK(damage == "");
            CHECK(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }));
        }
    }
}

template <class Args>
int64_t counted(const char* operation, const std::string& keys) {
    const auto problem = testing::make(operation, "channels=8 length=9 " + keys);
    const crosswave::Buffer counter(testing::handle(), std::vector<int64_t>{100});
    const crosswave::Buffer workspace(testing::handle(), problem->workspace_size(nullptr));
    Args args = problem->args<Args>();
    args.bad_count = crosswave::tensor(counter.data(), CW_I64, {1});
    crosswave::run(testing::handle(), args, workspace);
    CHECK(problem->verify() == "");
    return counter.download<int64_t>()[0] - 100;
}

TEST_CASE("bad bounds and slots are counted, and padding is not", "[medium]") {
    std::string many_starts = "length=1 channels=1 sequence_starts=0"; // more sequences than threads
    for (int sequence = 0; sequence < 300; ++sequence) many_starts += ",2";
    const std::pair<std::string, int> cases[] = {
        {"batch=4 lengths=0,9,10,-1", 2},
        {"sequence_starts=0,4,9,7", 1},
        {"sequence_starts=2,2,7", 0},
        {"batch=4 slots=2 state_slots=1,2,-1,7 padding_slot=7 initial_state=1", 1},
        {"length=0 lengths=0,1 last_state=1", 1},
        {many_starts, 300},
    };
    for (const std::string width : {"width=4 ", "width=7 "}) {
        for (const auto& [keys, bad] : cases) {
            INFO(width << keys);
            CHECK(counted<cw_causal_conv_args>("causal_conv", width + keys) == bad);
            CHECK(counted<cw_causal_conv_backward_args>("causal_conv_backward", width + keys) == bad);
        }
        CHECK(counted<cw_causal_conv_update_args>("causal_conv_update", width + "batch=3 slots=2 state_slots=1,2,-1") ==
              1);
    }
}

// Tokens `first` to `first + count` of each row.
Array part_of(const Array& whole, int64_t first, int64_t count) {
    Array part(whole.dtype(), {whole.sizes()[0], whole.sizes()[1], count});
    for (int64_t index = 0; index < part.count(); ++index) {
        part.set(index, whole.at(index / count * whole.sizes()[2] + first + index % count));
    }
    return part;
}

void check_close(const Array& found, const Array& expected) {
    REQUIRE(found.sizes() == expected.sizes());
    for (int64_t index = 0; index < found.count(); ++index)
        CHECK(std::abs(found.at(index) - expected.at(index)) < 1e-4);
}

TEST_CASE("8 tokens run as 5 and 3 through the states", "[medium]") {
    for (const std::string& layout : layouts) {
        using problems::Files;
        Files filter;
        const auto run = [&](const char* operation, Files files) {
            files.insert(filter.begin(), filter.end());
            const auto problem =
                testing::make(operation,
                              layout + "channels=4 dtype=f32 activation=silu initial_state=1 last_state=1" +
                                  (files.contains("x") ? "" : " length=8"),
                              files);
            problem->run(nullptr);
            Files results;
            for (const problems::Operand& operand : problem->operands()) results[operand.name()] = operand.download();
            return results;
        };
        Files back = run("causal_conv_backward", {});
        filter = {{"weight", back["weight"]}, {"bias", back["bias"]}};
        Files whole = run("causal_conv", {{"x", back["x"]}, {"initial_state", back["initial_state"]}});

        Files first = {{"x", part_of(back["x"], 0, 5)}, {"initial_state", back["initial_state"]}};
        Files head = run("causal_conv", first);
        Files second = {{"x", part_of(back["x"], 5, 3)}, {"initial_state", head["last_state"]}};
        Files tail = run("causal_conv", second);
        check_close(head["y"], part_of(whole["y"], 0, 5));
        check_close(tail["y"], part_of(whole["y"], 5, 3));
        check_close(tail["last_state"], whole["last_state"]);

        second.insert({{"dy", part_of(back["dy"], 5, 3)}, {"dlast_state", back["dlast_state"]}});
        tail = run("causal_conv_backward", second);
        first.insert({{"dy", part_of(back["dy"], 0, 5)}, {"dlast_state", tail["dinitial_state"]}});
        head = run("causal_conv_backward", first);
        check_close(head["dx"], part_of(back["dx"], 0, 5));
        check_close(tail["dx"], part_of(back["dx"], 5, 3));
        check_close(head["dinitial_state"], back["dinitial_state"]);
        for (const char* name : {"dweight", "dbias"}) {
            Array& sum = head[name];
            for (int64_t index = 0; index < sum.count(); ++index) sum.set(index, sum.at(index) + tail[name].at(index));
            check_close(sum, back[name]);
        }
    }
}

TEST_CASE("the update", "[medium]") {
    Sweep sweep("causal_conv_update");
    for (const char* length : {"1", "2", "4", "5", "11"}) {
        for (const char* keys : {"", "history=4 in_place=1", "history=8", "history=8 ring_positions=0,7,21",
                                 "ring_positions=-1,1,2147483647 layout=channels", "width=2 activation=none bias=0",
                                 "width=3 history=5 dtype=f16 state_dtype=f32 weight_dtype=f32 state.order=2,0,1",
                                 "slots=5 state_slots=4,-1,0", "slots=5 state_slots=0,5,3 padding_slot=0 in_place=1",
                                 "slots=4 state_slots=3,4294967297,1 index_dtype=i64 history=6 ring_positions=5,0,2"}) {
            sweep.check(std::string("batch=3 channels=50 activation=silu length=") + length + " " + keys);
        }
    }
}

TEST_CASE("long strips and pieces, repeated bit for bit", "[medium]") {
    const bool emulated = testing::on_emulator();
    const crosswave::Handle device = emulated ? testing::emulated_with_units(1) : crosswave::Handle(0);
    const std::string sizes = emulated ? "batch=2 channels=16 " : "batch=3 channels=360 ";
    for (const char* operation : {"causal_conv", "causal_conv_backward"}) {
        for (const std::string& layout : layouts) {
            Sweep(operation, device).check_repeatable(layout + sizes + "length=9001 activation=silu weight_dtype=f32");
        }
        Sweep(operation, device).check("batch=40 channels=64 length=6 initial_state=1 last_state=1");
    }
}

TEST_CASE("any alignment and any strides", "[medium]") {
    EveryWay every;
    for (const char* keys : {"x.offset=1", "x.offset=4 x.pad=4", "x.pad=3", "x.step=2", "x.strides=0,0,1",
                             "x.strides=8,1,0", "x.order=1,0,2", "weight.order=1,0 bias.step=2", "weight.strides=0,1",
                             "initial_state=1 initial_state.order=2,1,0 lengths=9,30 lengths.step=3"}) {
        every.check(std::string("length=40 ") + keys);
    }
    every.check("layout=channels channels=384 length=20 x.pad=130");
    for (const std::string& layout : layouts) {
        every.forward.check(layout + "channels=8 length=40 y.offset=3");
        every.forward.check(layout + "channels=8 length=40 y.order=2,1,0 last_state=1 last_state.pad=1");
        every.backward.check(layout + "channels=8 length=512 dx.offset=5 dy.pad=2 dweight.order=1,0 dbias.step=2");
        every.backward.check(layout + "channels=8 length=40 dy.strides=0,0,0");
    }
}

TEST_CASE("offsets beyond 32 bits", "[medium]") {
    for (const char* keys : {"batch=2 channels=4 length=9 ~.strides=4294967296,16,1",
                             "batch=1 channels=2 length=9 ~.strides=0,4294967296,1",
                             "batch=1 channels=4 length=2 layout=channels ~.strides=0,1,4294967296"}) {
        const auto of = [&](const char* operand) {
            std::string text = keys;
            return text.replace(text.find('~'), 1, operand);
        };
        for (const char* operand : {"x", "y"}) Sweep("causal_conv").check(of(operand));
        for (const char* operand : {"dy", "dx"}) Sweep("causal_conv_backward").check(of(operand));
    }
    Sweep("causal_conv_update").check("batch=2 channels=4 state.strides=4294967296,3,1");
}

TEST_CASE("NaN reaches only the tokens that see it", "[medium]") {
    Array x(CW_F32, {1, 4, 40});
    for (int64_t index = 0; index < x.count(); ++index) x.set(index, static_cast<double>(index % 7) - 3);
    for (const int index : {15, 40 + 39, 80 + 16}) x.set(index, NAN);
    for (const std::string& layout : layouts) {
        for (const char* keys : {"width=2", "sequence_starts=0,16,40", "lengths=15", "width=3 activation=none",
                                 "width=1", "width=6 sequence_starts=0,16,39"}) {
            for (const char* operation : {"causal_conv", "causal_conv_backward"}) {
                INFO(operation << " " << layout << keys);
                Sweep(operation).check(
                    *testing::make(operation, layout + "dtype=bf16 activation=silu " + keys, {{"x", x}}));
            }
        }
    }
}

TEST_CASE("seeded random problems", "[medium]") {
    EveryWay every;
    problems::Random random(2026);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int round = 0; round < (testing::on_emulator() ? 20 : 100); ++round) {
        std::string keys = "seed=" + std::to_string(round) + " length=" + number(1, 600);
        keys += " width=" + number(1, 5);
        keys += " channels=" + std::to_string(random.pick({3, 4, 12, 20}));
        keys += random.pick({" dtype=f16", " dtype=bf16", " dtype=f32"});
        keys += random.pick({"", " activation=none"});
        const bool has_ids = random.chance(0.2);
        keys += has_ids ? " sequence_ids=7" : random.pick({"", " lengths=77,2", " sequence_starts=0,1,64,65,411"});
        if (!has_ids) keys += random.pick({"", " initial_state=1", " initial_state=1 last_state=1 history=5"});
        if (random.chance(0.5)) keys += " x.pad=" + number(1, 8);
        every.check(keys);
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    const std::string packed = "channels=8 length=40 sequence_starts=0,7,40 initial_state=1 last_state=1";
    for (const char* operation : {"causal_conv", "causal_conv_backward"}) {
        testing::check_in_graph(operation, packed);
        testing::check_in_threads(operation, packed);
    }
    testing::check_in_graph("causal_conv_update", "history=4");
    testing::check_in_threads("causal_conv_update", "history=4");
}

TEST_CASE("the reference's gradients are its finite differences", "[host]") {
    using namespace problems::causal_conv;
    problems::Random random(7);
    const auto drawn = [&](int64_t count) {
        std::vector<double> values(count);
        for (double& value : values) value = random.uniform(-2, 2);
        return values;
    };
    for (int variant = 0; variant < 12; ++variant) {
        const int64_t length = variant % 4 == 0 ? 2 : 7;
        const cw_activation activation = variant % 4 == 1 ? CW_ACTIVATION_NONE : CW_ACTIVATION_SILU;
        Line line{drawn(2 + variant / 4), 0.25, activation, 4, drawn(4 + length), {}, drawn(length), drawn(4)};
        if (variant % 4 == 2) line.ids = {0, 0, 1, -1, 1, 1, 0};
        const auto slope = [&](double& input) {
            constexpr double step = 1e-6;
            const double original = input;
            double difference = 0;
            for (const double sign : {1.0, -1.0}) {
                input = original + sign * step;
                for (int token = 0; token < length; ++token)
                    difference += sign * line.dy[token] * line.output(token).value;
                for (int entry = 0; entry < 4; ++entry)
                    difference += sign * line.dlast_state[entry] * line.last_state(entry);
            }
            input = original;
            return difference / (2 * step);
        };

        INFO("variant " << variant);
        const Gradients gradients = gradients_of(line, length);
        for (size_t index = 0; index < line.inputs.size(); ++index) {
            CHECK(std::abs(gradients.dinputs[index].value - slope(line.inputs[index])) < 1e-7);
        }
        for (size_t tap = 0; tap < line.weight.size(); ++tap) {
            CHECK(std::abs(gradients.dweight[tap].value - slope(line.weight[tap])) < 1e-7);
        }
        CHECK(std::abs(gradients.dbias.value - slope(line.bias)) < 1e-7);
    }
}

TEST_CASE("each layout gets its own kernel", "[host]") {
    for (const auto& device :
         {testing::described("gfx942:sramecc+:xnack-", 304, 64), testing::described("gfx942", 38, 64),
          testing::described("gfx1100", 48, 64), testing::described("sm_89", 128, 99)}) {
        if (!device) continue;
        const auto chosen = [&](const problems::Sizes& strides) {
            auto args = crosswave::make_args<cw_causal_conv_backward_args>();
            args.x = args.dy = args.dx = crosswave::tensor(nullptr, CW_BF16, {1024, 2047}, strides);
            args.weight = args.dweight = crosswave::tensor(nullptr, CW_F32, {1024, 4});
            const std::vector<cw_candidate> candidates = crosswave::explain(*device, args);
            return std::string(std::ranges::max(candidates, {}, &cw_candidate::selected).instance);
        };
        CHECK(chosen({2047, 1}) == "bf16_time");
        CHECK(chosen({1, 2048}) == "bf16_channels");
        CHECK(chosen({2, 2048}) == "general");
    }
}

TEST_CASE("bad arguments are refused", "[small]") {
    using Args = cw_causal_conv_args;
    const auto problem = testing::make("causal_conv", "channels=8 length=2 lengths=2,1 initial_state=1 last_state=1");
    const auto refused = testing::refuser<Args>(*problem);
    const cw_tensor ids = crosswave::tensor(problem->args<Args>().lengths.data, CW_I32, {2, 2}, {0, 0});
    refused([](Args& args) { args.weight = {}; }, "weight is absent");
    refused([](Args& args) { args.x.rank = 1; }, "x.rank is 1");
    refused([](Args& args) { args.y.dtype = CW_F16; }, "y.dtype is f16: it must be bf16");
    refused([](Args& args) { args.weight.sizes[0] = 7; }, "weight.sizes[0] is 7: it must be 8");
    refused([](Args& args) { args.weight.sizes[1] = 1025; }, "the width must be 1 to 1024", CW_UNSUPPORTED);
    refused([](Args& args) { args.weight.sizes[1] = 0; }, "the width must be 1 to 1024", CW_UNSUPPORTED);
    refused([](Args& args) { args.bias.sizes[0] = 7; }, "bias has sizes [7]");
    refused([](Args& args) { args.activation = CW_ACTIVATION_RELU; }, "activation is 1");
    refused([](Args& args) { args.lengths.dtype = CW_F32; }, "lengths.dtype is f32: it must be i32 or i64");
    refused([](Args& args) { args.sequence_starts = args.lengths; }, "lengths and sequence_starts are both given");
    refused([](Args& args) { std::swap(args.sequence_starts, args.lengths); }, "x.sizes[0] is 2: it must be 1");
    refused([&](Args& args) { args.lengths = {}, args.sequence_ids = ids; }, "states need sequence_starts");
    refused([](Args& args) { args.initial_state.sizes[2] = 2; }, "it must be at least 3");
    refused([](Args& args) { args.initial_state.sizes[0] = 1; }, "initial_state.sizes[0] is 1: it must be 2");
    refused([](Args& args) { args.last_state.sizes[0] = 1; }, "last_state has sizes [1, 8, 3]");
    refused([](Args& args) { args.has_initial_state = args.lengths; }, "it must be bool or u8");
    refused([](Args& args) { args.x = args.y; }, "must not share memory");
    refused([](Args& args) { args.instance = "bf16_channels"; }, "contiguous channels", CW_UNSUPPORTED);
}

TEST_CASE("bad backward and update arguments are refused", "[small]") {
    using Backward = cw_causal_conv_backward_args;
    const auto backward = testing::make("causal_conv_backward", "channels=8 length=6 initial_state=1 last_state=1");
    const auto refused = testing::refuser<Backward>(*backward);
    refused([](Backward& args) { args.dy.sizes[2] = 5; }, "dy has sizes [2, 8, 5]");
    refused([](Backward& args) { args.dweight.sizes[1] = 3; }, "dweight has sizes [8, 3]");
    refused([](Backward& args) { args.initial_state = {}; }, "dinitial_state is given but initial_state is absent");
    refused([](Backward& args) { args.dlast_state.sizes[0] = 1; }, "dlast_state has sizes [1, 8, 3]");
    refused([](Backward& args) { args.dy = args.dx; }, "must not share memory");

    using Update = cw_causal_conv_update_args;
    const auto update = testing::make("causal_conv_update", "channels=8 ring_positions=0,1");
    const auto update_refused = testing::refuser<Update>(*update);
    update_refused([](Update& args) { args.state = {}; }, "state is absent");
    update_refused([](Update& args) { args.state.sizes[2] = 2; }, "state.sizes[2] is 2: it must be at least 3");
    update_refused([](Update& args) { args.state.strides[0] = 0; }, "must not overlap");
    update_refused([](Update& args) { args.ring_positions.sizes[0] = 1; }, "ring_positions has sizes [1]");
}

// The last row of a huge batch must come out as it does alone.
template <class Args>
void check_last_row(const char* operation, const std::string& keys, const std::vector<cw_tensor Args::*>& inputs,
                    cw_tensor Args::* output) {
    constexpr int64_t row_bytes = int64_t{2} * 64 * 512;
    constexpr int64_t rows = (int64_t{1} << 17) + 3;
    const auto alone = testing::make(operation, keys + "batch=1 channels=64 length=512 activation=silu");
    cw_handle handle = testing::handle();
    const Args small = alone->args<Args>();
    Args args = small;
    std::deque<crosswave::Buffer> buffers;
    const auto widen = [&](cw_tensor& tensor) {
        tensor.data = buffers.emplace_back(handle, rows * row_bytes).data();
        tensor.sizes[0] = rows;
        crosswave::check(cw_fill(handle, tensor.data, 0x3C, rows * row_bytes, nullptr));
        return static_cast<char*>(tensor.data) + (rows - 1) * row_bytes;
    };
    for (const auto input : inputs) {
        crosswave::check(cw_copy(handle, widen(args.*input), (small.*input).data, row_bytes, nullptr));
    }
    char* const last = widen(args.*output);

    INFO(keys);
    CHECK(testing::check_every_tail(*alone, (small.*output).data, args, last, row_bytes) == 2);
}

TEST_CASE("more than 2^32 elements", "[large]") {
    using Forward = cw_causal_conv_args;
    using Backward = cw_causal_conv_backward_args;
    for (const std::string& layout : layouts) {
        check_last_row<Forward>("causal_conv", layout, {&Forward::x}, &Forward::y);
        check_last_row<Backward>("causal_conv_backward", layout + "dweight=0 dbias=0 ", {&Backward::x, &Backward::dy},
                                 &Backward::dx);
    }
}

} // namespace
