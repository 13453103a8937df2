#include "crosswave/attention.h"

#include "support/testing.hpp"

namespace {

using problems::Array;
using problems::Files;
using problems::Problem;
using testing::Sweep;

const std::array<std::string, 2> passes = {"attention", "attention_backward"};

// Every instance of both passes.
void check(const std::string& keys, const Files& files = {}) {
    for (const std::string& pass : passes) {
        INFO("crosswave-bench run " << pass << " " << keys);
        Sweep(pass).check(*testing::make(pass, keys, files));
    }
}

// The values that `keys` give an input, after `change(index, value)`.
Array changed(const std::string& keys, const std::string& name, const std::function<double(int64_t, double)>& change) {
    Array values = testing::make("attention", keys)->operand(name).values();
    for (int64_t index = 0; index < values.count(); ++index) values.set(index, change(index, values.at(index)));
    return values;
}

Array filled(cw_dtype dtype, const problems::Sizes& sizes, double value) {
    return problems::reals(dtype, std::vector<double>(problems::element_count(sizes), value), sizes);
}

// Calls `inspect` after a run of each instance that takes the problem.
void for_each_instance(Problem& problem, const std::function<void()>& inspect) {
    for (const cw_candidate& candidate : problem.candidates()) {
        if (candidate.refusal != nullptr) continue;
        INFO(candidate.instance);
        problem.run(candidate.instance);
        inspect();
    }
}

// For outputs whose elements all have one value, which is known exactly.
void check_every_value(const std::string& pass, const std::string& keys, const Files& files,
                       const std::map<std::string, double>& expected) {
    const auto problem = testing::make(pass, keys, files);
    for_each_instance(*problem, [&] {
        for (const auto& [name, value] : expected) {
            const Array found = problem->operand(name).download();
            INFO(pass << " " << keys << ": " << name << " starts with " << found.at(0) << ", and must be " << value);
            int64_t wrong = 0;
            for (int64_t index = 0; index < found.count(); ++index) wrong += found.at(index) == value ? 0 : 1;
            CHECK(wrong == 0);
        }
    });
}

TEST_CASE("every instance runs", "[small]") {
    for (const std::string& pass : passes) {
        Sweep sweep(pass);
        sweep.check_repeatable("heads=1 queries=19 keys=136 size=24 causal=1 diagonal=bottom_right");
        sweep.check("heads=2 key_heads=1 queries=18 keys=24 size=16 dtype=f16 bias=11ss alibi=heads dropout=0.25");
        sweep.check("heads=1 queries=6 keys=72 size=8 bias=11ss bias_dtype=f32 masked=lowest");
        sweep.check("heads=1 queries=6 keys=72 size=8 bias=b11s bias_dtype=bool key_lengths=73 bad_count=1");
        sweep.check("heads=1 queries=6 keys=72 size=8 bias=11ss masked=-inf");
        sweep.check("heads=2 key_heads=1 queries=6 keys=72 size=8 dtype=f16");
        if (pass == "attention_backward") sweep.check("heads=2 key_heads=1 length=24 size=128 atomics=1");
        sweep.check("heads=1 queries=6 keys=20 size=8 dtype=f32");
        if (pass == "attention") {
            sweep.check("heads=1 queries=97 keys=20 key_lengths=20 size=64 page_size=16");
            sweep.check("heads=2 key_heads=1 queries=1 keys=20 size=576 value_size=512 latent=1");
        }
        sweep.require_every_instance_ran();
    }
}

TEST_CASE("values and gradients among f16's subnormals, which gfx90a's matrix instructions would flush", "[small]") {
    Sweep("attention").check("heads=1 queries=6 keys=72 size=8 dtype=f16 v.exponent=-15");
    Sweep("attention_backward").check("heads=1 length=20 size=8 dtype=f16 v.exponent=8 d_o.exponent=-16");
}

TEST_CASE("empty and unit sizes", "[small]") {
    for (const char* keys : {"batch=0 bias=1hss", "heads=0 key_heads=1 bias=b1ss", "queries=0", "keys=0 bias=11ss",
                             "size=0 value_size=8", "value_size=0", "length=1 size=1 bias=bhss",
                             "query_starts=0 key_starts=0", "queries=0 bias=1h1s", "keys=0 bias=bhs1"}) {
        check(std::string("heads=1 length=3 size=8 ") + keys);
    }
}

TEST_CASE("masks that hide whole tiles", "[medium]") {
    for (const char* keys : {"batch=3 queries=20 keys=300 bias=b11s bias_dtype=bool padding=right",
                             "batch=2 queries=9 keys=333 bias=b11s bias_dtype=f32 padding=left key_lengths=333,290",
                             "batch=2 queries=20 keys=264 bias=b11s padding=left",
                             "length=280 bias=b1ss bias_dtype=bool padding=left_causal",
                             "length=270 bias=11ss bias_dtype=bool padding=right left=40 right=150"}) {
        check(std::string("heads=1 size=8 ") + keys);
    }
}

TEST_CASE("draft tokens share a pass over their group's keys", "[medium]") {
    for (const char* keys :
         {"heads=8 key_heads=2 queries=5 size=16 causal=1 diagonal=bottom_right alibi=heads",
          "heads=18 key_heads=1 queries=4 size=8 bias=1hss dtype=f16",
          "heads=3 key_heads=1 queries=3 size=136 bias=11ss bias_dtype=bool left=70 diagonal=bottom_right",
          "heads=4 key_heads=2 query_starts=0,3,3,5 key_lengths=150,9,70 size=72 bias=bhss bias_dtype=f32"}) {
        Sweep("attention").check(std::string("keys=150 ") + keys);
    }
}

TEST_CASE("a group's heads in parts", "[medium]") {
    Sweep sweep("attention_backward");
    sweep.check_repeatable("heads=14 key_heads=2 length=20 size=8 causal=1");
    sweep.check("heads=3 key_heads=1 query_starts=0,9,20 key_starts=2,30,41 key_lengths=20,11 size=16 value_size=8");
    sweep.check("heads=5 key_heads=1 length=18 size=7 value_size=10 dtype=f16 dropout=0.2 dk.step=2");
}

TEST_CASE("head sizes and types", "[medium]") {
    for (const char* keys :
         {"size=64 dtype=f16", "size=128", "size=128 dtype=f16 causal=1", "size=256", "size=136 dtype=f16 bias=11ss",
          "size=192 value_size=128", "size=40 value_size=72", "size=13"}) {
        check(std::string("heads=1 queries=70 keys=88 ") + keys);
    }
    check("heads=1 length=264 size=72 causal=1");                                   // every wave of the largest tiles
    check("heads=1 queries=300 keys=40 size=72 bias=11ss alibi=heads dropout=0.2"); // and each square of a wave
}

TEST_CASE("heads over 128, through several tiles and with every option", "[medium]") {
    for (const char* keys : {"size=256 length=200 causal=1", "size=192 value_size=128 queries=140 keys=270 dtype=f16",
                             "size=200 length=130 bias=b1ss bias_dtype=bool alibi=heads",
                             "size=160 value_size=96 query_starts=0,70,70,150 key_starts=0,10,90,220"}) {
        check(std::string("heads=2 key_heads=1 ") + keys);
    }
}

TEST_CASE("soft caps and sinks", "[medium]") {
    for (const char* keys : {"softcap=2 size=128 causal=1", "softcap=50 sinks=1 size=64 dtype=f16 left=20",
                             "sinks=1 size=16 key_lengths=0,40 bias=11ss", "softcap=0.25 size=8 bias=1hss alibi=heads",
                             "softcap=3 size=256 bias=b11s bias_dtype=bool", "sinks=1 size=8 queries=1 keys=700"}) {
        check(std::string("heads=2 key_heads=1 queries=70 keys=88 ") + keys);
    }
}

TEST_CASE("f32, and heads over 256", "[medium]") {
    for (const char* keys :
         {"dtype=f32 size=64 causal=1", "dtype=f32 size=13 bias=1hss dropout=0.2 sinks=1 softcap=4",
          "dtype=f32 size=300 value_size=70 key_starts=0,9,50 query_starts=0,30,37", "size=512 causal=1"}) {
        check(std::string("heads=2 key_heads=1 queries=37 keys=70 ") + keys);
    }
}

TEST_CASE("masks", "[medium]") {
    for (const char* keys :
         {"queries=150 keys=40 causal=1", "queries=40 keys=150 causal=1",
          "queries=150 keys=24 causal=1 diagonal=bottom_right",         // rows that see nothing
          "queries=24 keys=328 causal=1 left=30 diagonal=bottom_right", // leading tiles masked
          "length=136 left=0 right=0", "queries=140 keys=152 left=17 right=5 bias=11ss",
          "queries=40 keys=136 key_lengths=136,0,65 query_lengths=33,40,0 causal=1 diagonal=bottom_right"}) {
        check(std::string("heads=1 size=16 ") + keys);
    }
}

TEST_CASE("a bias and its gradient in every shape", "[medium]") {
    for (const char* shape : {"bhss", "1hss", "b1ss", "11ss"}) {
        check(std::string("batch=2 heads=2 queries=20 keys=43 size=16 bias=") + shape);
        check(std::string("heads=2 key_heads=1 queries=18 keys=72 size=16 causal=1 key_lengths=72,9 bias=") + shape);
    }
    Sweep backward("attention_backward");
    backward.check_repeatable("batch=5 heads=3 length=16 size=8 bias=11ss dbias_dtype=f32"); // summed in parts
    backward.check("batch=2 heads=9 key_heads=3 queries=5 keys=11 size=8 bias=b1ss dbias.order=3,1,0,2");
    backward.check("batch=2 heads=1 length=24 size=16 bias=b11s dbias=0");
}

TEST_CASE("the gradient of a bias that the queries or the keys share", "[medium]") {
    Sweep backward("attention_backward");
    for (const char* shape : {"1h1s", "b11s bias_dtype=f32", "bhs1", "1h11 bias_dtype=f32"}) {
        // Without d_lse, a sum over the keys would be 0.
        const std::string keys = std::string("size=8 d_lse=1 bias=") + shape;
        backward.check(keys + " batch=2 heads=2 queries=5 keys=11");
        backward.check_repeatable(keys + " heads=1 queries=140 keys=136 left=70 right=3 key_lengths=131");
    }
}

TEST_CASE("a bias of f32 or bool is read as it is", "[medium]") {
    for (const char* type : {"f32", "bool"}) {
        for (const char* keys :
             {"batch=2 heads=2 key_heads=1 queries=18 keys=43 bias=bhss bias.order=0,1,3,2",
              "queries=70 keys=136 bias=11ss dtype=f16", "queries=9 keys=136 bias=b11s size=72 alibi=heads",
              "heads=4 key_heads=2 queries=1 keys=264 bias=1hss"}) {
            check(std::string("heads=1 size=16 bias_dtype=") + type + " " + keys);
        }
    }
    Array ramp(CW_F32, {2048});
    for (int64_t key = 0; key < ramp.count(); ++key) ramp.set(key, 0.5 * static_cast<double>(key));
    const std::string keys = "heads=1 queries=2 keys=2048 size=8 dtype=bf16";
    CHECK(testing::make("attention", keys, {{"bias", ramp}})->args<cw_attention_args>().bias.dtype == CW_F32);
    check(keys, {{"bias", ramp}});
}

TEST_CASE("a bool file masks, and a file of integers must be explained", "[small]") {
    const std::string keys = "heads=1 queries=1 keys=3 size=1 dtype=f16";
    Files files = {{"v", problems::reals(CW_F16, {1, 2, 4}, {1, 1, 3, 1})},
                   {"bias", problems::integers(CW_BOOL, {0, 1, 0})}};
    check_every_value("attention", keys, files, {{"o", 2}});
    files["bias"] = problems::integers(CW_U8, {0, 1, 0});
    check_every_value("attention", keys + " bias_dtype=bool", files, {{"o", 2}});
    CHECK_THROWS_AS(testing::make("attention", keys, files), problems::BadInput);
}

TEST_CASE("huge scores", "[medium]") {
    // Equal scores make every probability 1 / 128, and equal values leave the scores no gradient.
    for (const auto& [dtype, value] : {std::pair{CW_BF16, 133120.0}, {CW_BF16, 0x1.8p55}, {CW_F16, 49152.0}}) {
        const std::string keys = std::string("heads=1 queries=16 keys=128 size=128 dtype=") + cw_dtype_name(dtype);
        Files files = {{"q", filled(dtype, {1, 1, 16, 128}, value)}};
        files["k"] = files["v"] = filled(dtype, {1, 1, 128, 128}, value);
        check_every_value("attention", keys, files, {{"o", value}});
        files["d_o"] = filled(dtype, {1, 1, 16, 128}, 1);
        check_every_value("attention_backward", keys + " atomics=1", files, {{"dq", 0}, {"dk", 0}, {"dv", 0.125}});
    }
    for (const char* keys : {"scale=60 causal=1", "scale=1e9 size=72", "scale=1e30", "scale=-1e6 dtype=f16 bias=11ss",
                             "scale=1e9 size=136 alibi=heads"}) {
        check(std::string("heads=1 queries=20 keys=136 size=16 ") + keys);
    }
    Sweep("attention_backward").check("heads=2 key_heads=1 queries=140 keys=24 size=128 scale=1e9 atomics=1");
}

TEST_CASE("rows that a finite mask hides have the gradient of their result", "[medium]") {
    // Left padding as Transformers masks it: the first 8 queries weigh all 48 keys alike, and no other sees key 0.
    for (const auto& [dtype, hidden] :
         {std::pair{CW_BF16, -0x1.FEp127}, {CW_BF16, -1e9}, {CW_F32, -0x1.FFFFFEp127}, {CW_F32, -1e9}}) {
        Array bias(dtype, {48, 48});
        for (int64_t index = 0; index < bias.count(); ++index)
            bias.set(index, index % 48 < 8 || index % 48 > index / 48 ? hidden : 0);
        const auto problem = testing::make("attention_backward", "heads=1 length=48 size=16 dtype=bf16",
                                           {{"bias", bias}, {"d_o", filled(CW_BF16, {1, 1, 48, 16}, 1)}});
        for_each_instance(*problem, [&] {
            CHECK(problem->verify().empty());
            CHECK(std::abs(problem->operand("dv").download().at(0) - 8.0 / 48) < 0x1p-9);
        });
    }
    for (const char* keys : {"queries=140 keys=72 masked=lowest dtype=f16 causal=1", "queries=12 keys=328 masked=-1e9",
                             "heads=2 key_heads=1 query_starts=0,9,30 keys=40 masked=lowest dropout=0.2"}) {
        check(std::string("heads=1 size=16 bias=11ss ") + keys);
    }
}

TEST_CASE("a log-sum-exp that covers more keys than the backward call has", "[medium]") {
    for (const char* scale : {"1", "200"}) {
        const std::string keys = std::string("heads=1 queries=8 keys=24 size=16 scale=") + scale;
        Array lse = testing::make("attention_backward", keys)->operand("lse").values();
        for (int64_t row = 0; row < lse.count(); ++row) lse.set(row, lse.at(row) + 1);
        Sweep("attention_backward").check(*testing::make("attention_backward", keys, {{"lse", lse}}));
    }
}

TEST_CASE("a bias of -inf masks, and the type's lowest value does not overflow", "[medium]") {
    const std::string keys = "heads=1 queries=20 keys=200 size=16 bias=11ss dtype=bf16";
    const auto hidden = [](int64_t index) { return index % 200 < 140 || index % 7 == 0; };
    const auto infinite = [&](int64_t index, double value) {
        return hidden(index) || index / 200 == 3 ? -INFINITY : value;
    };
    const auto lowest = [&](int64_t index, double value) { return hidden(index) ? -0x1.FEp127 : value; };
    check(keys, {{"bias", changed(keys, "bias", infinite)}});
    check(keys, {{"bias", changed(keys, "bias", lowest)}});
}

// Some kernels move a line's top only when it has grown enough, and subtract it first only when it is far from zero.
TEST_CASE("scores that climb from tile to tile", "[medium]") {
    const std::string keys = "heads=1 queries=20 keys=400 size=16 bias=11ss dtype=f16";
    const auto ramp = [](int64_t index, double /*value*/) {
        const int64_t query = index / 400;
        return static_cast<double>((index % 400 - 150) * (1 + query * query)) / 256;
    };
    Sweep("attention").check(*testing::make("attention", keys, {{"bias", changed(keys, "bias", ramp)}}));
    Sweep("attention").check("heads=1 queries=20 keys=400 size=16 scale=3");
}

TEST_CASE("ALiBi, dropout and scales", "[medium]") {
    for (const char* keys : {"alibi=batches diagonal=bottom_right", "dropout=0.3 device_seed=1 bias=1hss", "dropout=1",
                             "scale=0", "scale=-0.5 causal=1", "scale=8"}) {
        check(std::string("batch=2 heads=1 queries=20 keys=72 size=16 ") + keys);
    }
    check("heads=2 key_heads=1 length=136 size=8 dropout=0.5 alibi=heads causal=1");
}

TEST_CASE("dropout keeps its share", "[medium]") {
    // With equal scores and values of 1, an output is the share kept, times the gain.
    const std::string keys = "heads=1 queries=64 keys=512 size=8 scale=0 dropout=0.3 dtype=f16";
    const auto problem =
        testing::make("attention", keys, {{"v", changed(keys, "v", [](int64_t, double) { return 1; })}});
    problem->run(nullptr);
    const std::vector<float> o = problem->operand("o").download().floats();
    double mean = 0;
    for (const float value : o) mean += value / static_cast<double>(o.size());
    CHECK(std::abs(mean - 1) < 4 * std::sqrt(0.3 / 0.7 / (64 * 512)));
    CHECK(std::set(o.begin(), o.end()).size() > 16);
}

TEST_CASE("packed batches", "[medium]") {
    for (const char* keys :
         {"query_starts=0,5,5,140,150 key_starts=0,70,90,100,100 causal=1 diagonal=bottom_right",
          "query_starts=0,30,64 query_lengths=21,34 key_starts=0,48,80 key_lengths=40,7 bias=1hss dropout=0.2",
          "query_starts=0,1,4 keys=200 key_lengths=200,77",
          // Wrong on the device: each is clamped.
          "query_starts=-7,20,9999 queries=40 max_queries=16 key_starts=0,30,10 keys=30 key_lengths=99,-1"}) {
        check(std::string("heads=2 key_heads=1 size=16 bad_count=1 ") + keys);
    }
}

TEST_CASE("starts and lengths that had to be clamped are counted", "[medium]") {
    for (const auto& [keys, count] : {std::pair{"query_starts=0,30,34 max_queries=20", 1},
                                      {"key_starts=0,9,18 max_keys=8", 2},
                                      {"key_starts=-1,4,9 keys=8", 2},
                                      {"key_starts=0,8,5 keys=8", 1},
                                      {"query_lengths=9,8,0 key_lengths=-1,8,9", 3},
                                      {"queries=1 keys=600 key_lengths=601,600", 1},
                                      {"query_starts=2,4,7 queries=8 query_lengths=0,3", 0}}) {
        for (const std::string& pass : passes)
            check_every_value(pass, std::string("heads=2 length=8 size=8 bad_count=1 ") + keys, {},
                              {{"bad_count", 1000 + count}});
    }
}

TEST_CASE("NaN in padding or in one sequence stays there", "[medium]") {
    const std::string keys =
        "heads=1 size=16 dtype=bf16 query_starts=0,24,48 key_starts=0,40,80 query_lengths=19,24 key_lengths=33,0";
    const auto spoiled = [&](const char* name, int64_t rows) {
        return changed(keys, name, [&](int64_t index, double value) { return index / 16 < rows ? value : NAN; });
    };
    const Files files = {{"q", spoiled("q", 19)}, {"k", spoiled("k", 33)}, {"v", spoiled("v", 33)}};
    check(keys, files);
}

TEST_CASE("decoding splits the keys", "[medium]") {
    Sweep sweep("attention");
    sweep.check_repeatable(
        "heads=4 key_heads=2 queries=1 keys=700 size=32 causal=1 diagonal=bottom_right key_lengths=700,3");
    sweep.check("heads=4 key_heads=1 queries=1 keys=264 size=16 bias=1hss lse=0 q.order=0,2,1,3 o.order=0,2,1,3");
    sweep.check("heads=2 key_heads=1 queries=1 keys=600 size=16 left=300 diagonal=bottom_right");
    sweep.check("heads=1 queries=3 keys=300 size=16 key_lengths=0,300 alibi=heads dropout=0.1");
    CHECK(sweep.ran("general_split"));
}

TEST_CASE("any strides and alignment", "[medium]") {
    const std::string shape = "batch=2 heads=2 queries=18 keys=24 size=16 bias=bhss ";
    check(shape + "q.order=2,0,1,3 k.order=0,2,1,3 v.order=0,2,1,3 v.pad=8 o.order=2,0,1,3 lse.order=2,1,0");
    check(shape + "q.offset=1 k.step=3 v.order=0,1,3,2 bias.order=0,1,3,2 o.pad=1 lse.step=2");
    check(shape + "k.strides=0,0,16,1 v.strides=16,0,0,1 bias.strides=0,24,0,1");
    Sweep("attention_backward").check(shape + "d_o.step=2 dq.offset=1 dk.order=3,2,1,0 dv.pad=3 dbias.pad=1");
    check("heads=2 length=3 size=8 q.strides=0,8,2147483656,1 v.strides=0,2147483656,8,1");
}

TEST_CASE("random problems", "[medium]") {
    problems::Random random(8);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int trial = 0; trial < (testing::on_emulator() ? 4 : 24); ++trial) {
        const int64_t most = testing::on_emulator() ? 10 : 40;
        std::string keys = "heads=2 key_heads=" + number(1, 2) + " batch=" + number(1, 2) +
                           " queries=" + number(1, 8 * most) + " keys=" + std::to_string(8 * random.integer(1, most)) +
                           " size=" + random.pick({"8", "64", "80", "128"}) + " dtype=" + random.pick({"f16", "bf16"}) +
                           " diagonal=" + random.pick({"top_left", "bottom_right"});
        if (random.chance(0.6)) keys += " right=" + number(0, 9);
        if (random.chance(0.3)) keys += " left=" + number(0, 200);
        if (random.chance(0.4)) keys += std::string(" bias=") + random.pick({"bhss", "1hss", "b1ss", "11ss"});
        if (random.chance(0.2)) keys += " dropout=0.1";
        check(keys);
        if (std::string("sm_90") == cw_get_device_info(testing::handle())->architecture)
            Sweep("attention_backward").check(keys + " atomics=1");
    }
}

// One head, step by step as a framework would, with every intermediate rounded to `dtype`.
std::map<std::string, std::vector<double>> plain_attention(Problem& problem, int64_t length, int64_t size,
                                                           cw_dtype dtype) {
    using Matrix = std::vector<double>;
    const auto rounded = [&](double value) { return problems::round_to(dtype, value); };
    const auto read = [&](const char* name) {
        const std::vector<float> values = problem.operand(name).values().floats();
        return Matrix(values.begin(), values.end());
    };
    const auto transposed = [](const Matrix& matrix, int64_t rows) {
        Matrix result(matrix.size());
        const int64_t columns = std::ssize(matrix) / rows;
        for (int64_t index = 0; index < std::ssize(matrix); ++index)
            result[index % columns * rows + index / columns] = matrix[index];
        return result;
    };
    const auto product = [&](const Matrix& a, const Matrix& b, double factor = 1) { // a has `length` rows
        const int64_t depth = std::ssize(a) / length;
        const int64_t columns = std::ssize(b) / depth;
        Matrix result(length * columns);
        for (int64_t index = 0; index < std::ssize(result); ++index) {
            for (int64_t term = 0; term < depth; ++term)
                result[index] += a[index / columns * depth + term] * b[term * columns + index % columns];
            result[index] = rounded(factor * result[index]);
        }
        return result;
    };

    const double scale = 1 / std::sqrt(size);
    const Matrix bias = read("bias");
    Matrix p = product(read("q"), transposed(read("k"), length), scale);
    Matrix ds = product(read("d_o"), transposed(read("v"), length));
    for (int64_t first = 0; first < length * length; first += length) {
        double total = 0;
        double delta = 0;
        for (int64_t at = first; at < first + length; ++at) total += p[at] = std::exp(rounded(p[at] + bias[at]));
        for (int64_t at = first; at < first + length; ++at) delta += (p[at] = rounded(p[at] / total)) * ds[at];
        for (int64_t at = first; at < first + length; ++at) ds[at] = rounded(p[at] * (ds[at] - delta));
    }
    return {{"o", product(p, read("v"))},
            {"dv", product(transposed(p, length), read("d_o"))},
            {"dq", product(ds, read("k"), scale)},
            {"dk", product(transposed(ds, length), read("q"), scale)},
            {"dbias", ds}};
}

TEST_CASE("the error is at most twice a plain implementation's", "[medium]") {
    for (const cw_dtype dtype : {CW_F16, CW_BF16}) {
        const std::string keys = std::string("heads=1 length=96 size=64 bias=11ss dtype=") + cw_dtype_name(dtype);
        const auto forward = testing::make("attention", keys);
        const auto backward = testing::make("attention_backward", keys);
        const auto exact = plain_attention(*backward, 96, 64, CW_F64);
        const auto plain = plain_attention(*backward, 96, 64, dtype);
        for (const auto& [name, expected] : exact) {
            Problem& problem = name == "o" ? *forward : *backward;
            INFO(keys << ", " << name);
            for_each_instance(problem, [&] {
                const Array found = problem.operand(name).download();
                double ours = 0;
                double theirs = 0;
                for (int64_t index = 0; index < found.count(); ++index) {
                    ours = std::max(std::abs(found.at(index) - expected[index]), ours);
                    theirs = std::max(std::abs(plain.at(name)[index] - expected[index]), theirs);
                }
                CHECK(ours <= 2 * theirs);
            });
        }
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    for (const std::string& pass : passes) {
        testing::check_in_graph(pass, "heads=1 queries=8 keys=264 size=16 bias=11ss dropout=0.1 device_seed=1");
        testing::check_in_threads(pass, "heads=1 length=24 size=16 causal=1");
    }
}

TEST_CASE("bad arguments are refused", "[small]") {
    const std::string keys =
        "heads=4 key_heads=2 queries=2 keys=3 size=8 bias=1hss alibi=heads key_lengths=3,1 device_seed=1";
    const auto forward = testing::make("attention", keys);
    using Args = cw_attention_args;
    const auto refused = testing::refuser<Args>(*forward);
    refused([](Args& args) { args.q.dtype = CW_I32; }, "q.dtype is i32: it must be f16, bf16 or f32");
    refused([](Args& args) { args.v = {}; }, "v is absent");
    refused([](Args& args) { args.k.sizes[3] = 4; }, "k.sizes[3] is 4: it must be 8");
    refused([](Args& args) { args.v.sizes[2] = 2; }, "v has sizes");
    refused([](Args& args) { args.k.sizes[1] = args.v.sizes[1] = 3; }, "it must divide q's 4 heads");
    refused([](Args& args) { args.k.sizes[0] = args.v.sizes[0] = 1; }, "k.sizes[0] is 1: it must be 2");
    refused([](Args& args) { args.q.sizes[3] = args.k.sizes[3] = 584; }, "the limit is 576", CW_UNSUPPORTED);
    refused([](Args& args) { args.q.sizes[2] = int64_t{1} << 30; }, "the length of a sequence", CW_UNSUPPORTED);
    refused([](Args& args) { args.bias.sizes[1] = 2; }, "bias.sizes[1] is 2: it must be 4");
    refused([](Args& args) { args.bias.dtype = CW_F16; }, "bias.dtype is f16");
    refused([](Args& args) { args.alibi_slopes.sizes[0] = 2; }, "alibi_slopes.sizes[0] is 2");
    refused([](Args& args) { args.key_lengths.sizes[0] = 1; }, "key_lengths.sizes[0] is 1");
    refused([](Args& args) { args.query_starts = args.key_lengths; }, "as its sequences are packed");
    refused([](Args& args) { args.window_left = -2; }, "window_left is -2");
    refused([](Args& args) { args.diagonal = 2; }, "diagonal is 2");
    refused([](Args& args) { args.scale = INFINITY; }, "scale is inf");
    refused([](Args& args) { args.dropout = 1.5; }, "dropout is 1.5");
    refused([](Args& args) { args.device_seed.sizes[0] = 0; }, "device_seed has 0 elements");
    refused([](Args& args) { args.lse.dtype = CW_F16; }, "lse.dtype is f16");
    refused([](Args& args) { args.q.data = args.o.data; }, "must not share memory");

    const auto backward = testing::make("attention_backward", keys);
    using BackwardArgs = cw_attention_backward_args;
    const auto backward_refused = testing::refuser<BackwardArgs>(*backward);
    backward_refused([](BackwardArgs& args) { args.lse = {}; }, "lse is absent");
    backward_refused([](BackwardArgs& args) { args.bias = {}; }, "dbias requires it");
    backward_refused([](BackwardArgs& args) { args.dbias.sizes[1] = 1; }, "dbias has sizes");
    backward_refused([](BackwardArgs& args) { args.bias.dtype = CW_BOOL; }, "a mask has no dbias");
    backward_refused([](BackwardArgs& args) { args.dbias.dtype = CW_F16; }, "dbias.dtype is f16");
    backward_refused([](BackwardArgs& args) { args.dv.data = args.dk.data; }, "must not share memory");
    backward_refused([](BackwardArgs& args) { args.allow_atomics = 2; }, "allow_atomics is 2");
}

TEST_CASE("the choice of instance, and the workspace, on real devices", "[host]") {
    const auto shape = [](cw_dtype dtype, const std::vector<int64_t>& sizes) {
        return crosswave::tensor(nullptr, dtype, sizes);
    };
    const auto chosen = [](cw_handle device, const auto& args) {
        const auto candidates = crosswave::explain(device, args);
        return std::string(std::ranges::find(candidates, 1, &cw_candidate::selected)->instance);
    };
    int devices = 0;
    for (const auto& [architecture, units, kibibytes] : {std::tuple{"gfx942:sramecc+:xnack-", 304, 64},
                                                         {"gfx942", 38, 64},
                                                         {"gfx1100", 48, 64},
                                                         {"sm_89", 128, 99},
                                                         {"sm_90", 132, 227}}) {
        const auto device = testing::described(architecture, units, kibibytes);
        if (!device) continue;
        INFO(architecture << " with " << units << " units");
        ++devices;
        auto forward = crosswave::make_args<cw_attention_args>();
        forward.q = forward.k = forward.v = forward.o = shape(CW_BF16, {4, 32, 4096, 128});
        CHECK(chosen(*device, forward).find("_128") != std::string::npos);
        CHECK(crosswave::workspace_size(*device, forward) <= CW_WORKSPACE_ALIGNMENT);
        forward.q = forward.o = shape(CW_BF16, {1, 32, 1, 128});
        forward.k = forward.v = shape(CW_BF16, {1, 8, 65536, 128});
        CHECK(chosen(*device, forward) == (architecture[0] == 's' ? "decode_128_narrow" : "decode_128"));

        auto backward = crosswave::make_args<cw_attention_backward_args>();
        backward.q = backward.k = backward.v = backward.o = backward.d_o = backward.dq = backward.dk = backward.dv =
            shape(CW_BF16, {8, 32, 4096, 64});
        backward.lse = shape(CW_F32, {8, 32, 4096});
        backward.bias = backward.dbias = shape(CW_BF16, {1, 32, 4096, 4096});
        CHECK(chosen(*device, backward).find("_64") != std::string::npos);
        CHECK(crosswave::workspace_size(*device, backward) <= 12 * (8 * 32 * 4096) + 2 * CW_WORKSPACE_ALIGNMENT);

        backward.q = backward.k = backward.v = backward.o = backward.d_o = backward.dq = backward.dk = backward.dv =
            shape(CW_BF16, {1, 8, 131072, 64});
        backward.lse = shape(CW_F32, {1, 8, 131072});
        backward.bias = backward.dbias = shape(CW_F32, {1, 8, 1, 131072});
        CHECK(crosswave::workspace_size(*device, backward) <= 48 << 20);
    }
    CHECK(devices > 0);
}

TEST_CASE("more batches than a grid's second axis allows", "[large]") {
    check("batch=70000 heads=1 queries=2 keys=8 size=8 bias=11ss");
}

TEST_CASE("tensors that span more than 2^32 elements", "[large]") {
    const std::string far = "strides=4294967360,2560,64,1 ";
    check("batch=2 heads=1 length=40 size=64 q." + far + "k." + far + "o." + far);
    Sweep("attention_backward").check("batch=2 heads=1 length=40 size=64 bias=bhss dq." + far + "dbias." + far);
}

TEST_CASE("more tiles than the chip holds at once", "[large]") {
    check("batch=36 heads=4 key_heads=2 length=136 size=8 causal=1");
    check("batch=2 heads=140 queries=8 keys=136 size=8 bias=1hss");
    Sweep("attention_backward").check("heads=140 queries=8 keys=136 size=8 atomics=1");
    Sweep("attention_backward").check("heads=2 key_heads=1 length=264 size=128 causal=1 atomics=1");
}

} // namespace
