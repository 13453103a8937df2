#include "support/testing.hpp"

namespace {

using problems::Array;
using testing::Sweep;

void check_each(const char* operation, const std::string& common, std::initializer_list<const char*> cases) {
    Sweep sweep(operation);
    for (const char* keys : cases) sweep.check(common + " " + keys);
}

Array array_of(cw_dtype dtype, const problems::Sizes& sizes, const std::vector<double>& values) {
    Array array(dtype, sizes);
    for (int64_t index = 0; index < array.count(); ++index) array.set(index, values[index % values.size()]);
    return array;
}

TEST_CASE("every instance runs", "[small]") {
    Sweep bsr("bsr_mm");
    Sweep scatter("scatter_mm");
    for (const std::string dtype : {"bf16", "f32"}) {
        bsr.check_repeatable("block=64 m=128 k=128 n=24 density=0.75 dtype=" + dtype);
        scatter.check("m=64 k=64 n=8 d_blocks=1 b_blocks=2 density=1 dtype=" + dtype);
    }
    if (std::string("sm_90") == cw_get_device_info(testing::handle())->architecture) {
        bsr.check_repeatable("block=128 m=256 k=256 n=24 density=0.75");
        scatter.check("m=128 k=64 n=8 d_blocks=2 b_blocks=2 density=1");
    }
    bsr.require_every_instance_ran();
    scatter.require_every_instance_ran();
    for (const char* operation : {"bsr_from_dense", "bsr_to_dense"}) {
        Sweep sweep(operation);
        sweep.check_repeatable("block=8,16 m=24 k=64");
        sweep.require_every_instance_ran();
    }
}

TEST_CASE("f16's subnormals count, beside values of any size", "[small]") {
    // gfx90a's matrix instructions would flush them. Values of 64 or more take another way there.
    for (const char* other : {"0", "12"}) {
        Sweep("bsr_mm").check(
            std::string("block=16 m=16 k=32 n=8 density=1 dtype=f16 values.exponent=-16 b.exponent=") + other);
    }
}

TEST_CASE("a product worked by hand", "[small]") {
    //  0 0 1 2
    //  0 0 0 0
    //  3 4 5 6   in blocks of 1 x 2, the last row's out of order
    const auto problem = testing::make("bsr_mm", "alpha=2",
                                       {{"values", array_of(CW_F32, {3, 1, 2}, {1, 2, 5, 6, 3, 4})},
                                        {"rows", array_of(CW_I32, {4}, {0, 1, 1, 3})},
                                        {"columns", array_of(CW_I64, {3}, {1, 1, 0})},
                                        {"b", array_of(CW_F32, {4, 1}, {1, 10, 100, 1000})},
                                        {"c", array_of(CW_F32, {1}, {7})}});
    Sweep("bsr_mm").check(*problem);
    CHECK(problem->operand("d").download().floats() == std::vector<float>{4207, 7, 13093});
}

TEST_CASE("empty and unit sizes", "[small]") {
    check_each("bsr_mm", "n=8",
               {"m=0", "n=0", "batch=2,0", "k=0 beta=2", "density=0", "density=0 padding=2 m=16",
                "block=1 m=1 k=1 n=1 density=1", "alpha=0 beta=1 bad_indices=1 bad_count=1"});
    check_each("scatter_mm", "n=8 d_blocks=1",
               {"d_blocks=0", "m=0", "k=0 beta=1", "a_blocks=0 bad_count=1", "b_blocks=0 padding=1"});
    check_each("bsr_from_dense", "block=2", {"m=0 capacity=2", "k=0 capacity=1", "batch=0", "capacity=0", "density=0"});
    check_each("bsr_to_dense", "block=2", {"m=0", "k=0", "batch=0", "density=0"});
}

TEST_CASE("every block size, type and layout of b", "[medium]") {
    check_each("bsr_mm", "density=0.6",
               {"block=16 m=32 k=160 n=264", "block=16 m=32 k=160 n=136 dtype=f16 b.order=1,0",
                "block=32 m=64 k=96 n=136 dtype=f16", "block=128 m=128 k=256 n=264",
                "block=128,16 m=128 k=80 n=136 b.order=1,0", "block=16,128 m=32 k=256 n=24",
                "block=48,80 m=48 k=240 n=24 dtype=f16", "block=160,32 m=160 k=64 n=8",
                "block=16 m=32 k=112 n=132 dtype=f32", "block=64,32 m=64 k=96 n=68 dtype=f32 b.order=1,0",
                "block=3 m=30 k=33 n=5 dtype=f32", "block=1 m=3 k=40 n=70", "block=20,27 m=40 k=108 n=19 dtype=f16"});
}

TEST_CASE("the addend and the output", "[medium]") {
    check_each("bsr_mm", "m=32 k=48 n=40",
               {"alpha=-1.5 beta=0.5 c_dtype=f32 out_dtype=f16", "beta=2 in_place=1 out_dtype=f32",
                "beta=1 c.sizes=32,1", "beta=1 c.sizes=40", "beta=1 c.order=1,0", "d.order=1,0 beta=1",
                "d.order=1,0 b.order=1,0 n=37 beta=1 in_place=1", "d.order=1,0 block=4,16 m=8",
                "b.order=1,0 n=37 d.pad=3", "dtype=f32 out_dtype=bf16 d.order=1,0"});
}

TEST_CASE("any alignment and any strides", "[medium]") {
    check_each("bsr_mm", "m=32 k=48 n=24",
               {"n=133", "values.offset=1 b.offset=3 d.offset=5", "values.pad=8 b.pad=8 d.pad=8", "values.order=0,2,1",
                "values.order=1,0,2", "values.step=3 b.step=2 d.step=5 rows.step=2 columns.step=3", "b.strides=0,1",
                "values.strides=0,16,1", "n=1", "dtype=f32 n=7", "b.order=1,0 b.pad=1"});
}

TEST_CASE("offsets beyond 32 bits", "[medium]") {
    check_each("bsr_mm", "m=16 k=32 n=8 density=1",
               {"values.strides=4294967296,16,1", "b.strides=134217728,1", "n=2 b.strides=1,4294967296",
                "n=2 b.order=1,0 d.strides=1,4294967296", "batch=2 b.strides=4294967296,8,1"});
    Sweep("bsr_from_dense").check("block=1,8 m=2 k=16 dense.strides=4294967296,1");
    Sweep("bsr_to_dense").check("block=1,8 m=2 k=16 dense.strides=4294967296,1");
}

TEST_CASE("batches", "[medium]") {
    check_each("bsr_mm", "m=16 k=64 n=8",
               {"batch=2,2 beta=1", "batch=2,1,2,1,1,2 b.order=0,5,1,3,4,2,6,7", "batch=2,2 values.batch=2,1 b.batch=2",
                "batch=2 values.batch=2 b.batch=none", "batch=2 m=32 pattern.batch=2 values.batch=2 index_dtype=i64",
                "batch=2,3 b.order=0,1,3,2 d.order=0,1,3,2 n=5 beta=1 c.sizes=16,1", "batch=9 n=1 beta=1",
                "batch=2 b.strides=513,8,1"});
}

TEST_CASE("bad indices are skipped and counted", "[medium]") {
    const std::string bad = "bad_count=1 bad_indices=3 ";
    check_each("bsr_mm", bad + "m=48 k=96 n=8",
               {"", "index_dtype=i64 seed=2 bad_offsets=2", "bad_offsets=1 padding=2 scrambled=1 dtype=f32",
                "batch=2,1 pattern.batch=2 bad_offsets=1 m=16",
                // Several tiles, batches or pieces read the same indices.
                "block=160,16 m=160 n=264 batch=2 b.pad=8", "batch=2,2 pattern.batch=2,1 m=16",
                "m=64 k=768 density=0.3 full_every=4 bad_indices=20"});
    check_each("scatter_mm", bad + "n=8 d_blocks=2", {"", "index_dtype=i64 bad_offsets=1 seed=3"});
    check_each("bsr_to_dense", bad + "block=2,8 m=12 k=64", {"", "index_dtype=i64 bad_offsets=2 pattern.batch=2"});
}

TEST_CASE("NaN spreads only through the blocks that name it", "[medium]") {
    // Block 1 is skipped and block 3 is padding. No block names the first panel of b, and only row 1 the last.
    Array values = array_of(CW_F32, {4, 16, 16}, {1, -2, 3});
    Array b = array_of(CW_F32, {48, 8}, {2, 1, -1, 4, 3});
    for (const int64_t block : {1, 3}) values.set(block * 256 + 17, NAN);
    b.set(0, NAN);
    b.set(b.count() - 1, INFINITY);
    for (const char* keys : {"dtype=bf16", "dtype=f32"}) {
        INFO(keys);
        Sweep("bsr_mm").check(*testing::make("bsr_mm", keys,
                                             {{"values", values},
                                              {"b", b},
                                              {"rows", array_of(CW_I32, {4}, {0, 2, 3, 3})},
                                              {"columns", array_of(CW_I32, {4}, {1, 3, 2, 0})}}));
    }
}

TEST_CASE("long rows among short ones", "[medium]") {
    Sweep sweep("bsr_mm");
    // A row that takes several passes, and is cut by a balanced walk.
    const std::string skewed = "block=16,128 m=64 k=4352 n=8 density=0.27 full_every=4";
    sweep.check_repeatable(skewed + " alpha=0.5 beta=1 in_place=1");
    check_each("bsr_mm", "m=64 k=768 n=8 density=0.3 full_every=4",
               {"dtype=f32 d.order=1,0", "batch=2 b.order=0,2,1 n=3", "block=4,16 m=16 n=1", "longest_row=1"});
    // Offsets that give half of the rows every block, and so more pieces than a list has room for.
    sweep.check(
        *testing::make("bsr_mm", "k=768 n=1 bad_count=1",
                       {{"rows", array_of(CW_I32, {9}, {0, 40})}, {"columns", array_of(CW_I32, {40}, {0, 9, 47})}}));
    if (!testing::on_emulator()) {
        for (const char* block : {"16", "32", "64", "128"}) {
            sweep.check_repeatable(std::string("m=2048 k=4096 n=64 density=0.1 full_every=16 block=") + block);
            sweep.check(std::string("m=1024 k=512 n=264 dtype=f16 b.order=1,0 density=0.2 block=") + block +
                        " bad_indices=3 bad_offsets=1 bad_count=1");
            sweep.check(std::string("m=2048 k=512 n=520 batch=3 values.batch=3 density=0.3 block=") + block);
        }
    }
}

TEST_CASE("bands of rows, gathered on chiplets", "[medium]") {
    // With two units the bands are lower than the matrix; an MI300 of 76 has two chiplets.
    Sweep("bsr_mm", testing::emulated_with_units(2)).check("m=112 k=16 n=8 batch=2 density=0.9 b.pad=8");
    Sweep("bsr_mm", testing::emulated_with_units(76)).check("m=48 k=32 n=8 batch=3 density=0.7");
}

TEST_CASE("the choice suits the blocks and the rows, with little workspace", "[host]") {
    struct Card {
        const char* architecture;
        int units;
        int shared_kibibytes;
        std::string family;
    };
    for (const Card& card : {Card{"gfx942:sramecc+:xnack-", 304, 64, "mfma_"}, Card{"gfx90a", 110, 64, "mfma_"},
                             Card{"gfx1100", 48, 64, "wmma_"}, Card{"sm_80", 108, 163, "mma_"},
                             Card{"sm_89", 128, 99, "mma_"}, Card{"sm_90", 132, 227, "mma_"}}) {
        const auto handle = testing::described(card.architecture, card.units, card.shared_kibibytes);
        if (!handle) continue;
        const bool has_wgmma = std::ranges::any_of(crosswave::instances(*handle, "bsr_mm"),
                                                   [](const std::string& name) { return name.starts_with("wgmma_"); });
        constexpr int64_t size = 4096;
        const auto choice = [&](int64_t side, int64_t batch, int64_t n, int64_t longest_row) {
            const int64_t blocks = size / side * size / side / 10;
            auto args = crosswave::make_args<cw_bsr_mm_args>();
            args.a = {size,
                      size,
                      longest_row,
                      crosswave::tensor(nullptr, CW_BF16, {blocks, side, side}),
                      crosswave::tensor(nullptr, CW_I32, {size / side + 1}),
                      crosswave::tensor(nullptr, CW_I32, {blocks})};
            args.b = args.d = crosswave::tensor(nullptr, CW_BF16, {batch, size, n});
            std::string chosen;
            for (const cw_candidate& candidate : crosswave::explain(*handle, args)) {
                CHECK(candidate.workspace_bytes < size * size * 2 / 3);
                if (candidate.selected != 0) chosen = candidate.instance;
            }
            return chosen;
        };
        INFO(card.architecture);
        for (const int side : {16, 32, 64, 128}) {
            const std::string chosen = choice(side, 8, 1024, 0);
            INFO(chosen);
            CHECK(chosen.starts_with((has_wgmma && side >= 64 ? "wgmma_" : card.family) + std::to_string(side) + "x"));
        }
        CHECK(choice(16, 1, 128, 256).ends_with("_balanced"));
        CHECK_FALSE(choice(16, 8, 1024, 26).ends_with("_balanced"));
        CHECK(choice(64, 8, 1023, 0).find("_strided") != std::string::npos);
        CHECK(choice(1, 1, 1024, 0) == "general");
    }
}

TEST_CASE("sums of listed products", "[medium]") {
    check_each("scatter_mm", "d_blocks=2 n=24",
               {"m=32 k=48 dtype=f16 beta=1 in_place=1", "m=5 k=7 n=3 dtype=f32 scrambled=1",
                "b.order=0,2,1 d.order=0,2,1 pairs.order=1,0",
                "batch=2 a.batch=2 pattern.batch=2 d_blocks=1 index_dtype=i64",
                "b.order=1,0,2 d.order=1,0,2 beta=1 c.sizes=16,24"});
}

TEST_CASE("conversions", "[medium]") {
    for (const char* operation : {"bsr_from_dense", "bsr_to_dense"}) {
        check_each(operation, "",
                   {"block=16 m=32 k=560 density=0.3", "block=3,5 m=9 k=350 dtype=f32 index_dtype=i64",
                    "block=1 m=5 k=70 dtype=f16", "block=80,72 m=80 k=216", "block=4 dtype=f32 batch=2,3",
                    "block=8 dense.order=1,0", "block=8 values.order=0,2,1 rows.step=2 columns.step=3",
                    "block=8 dense.pad=8 values.offset=1", "block=2,8 batch=2,2 dense.order=1,0,2,3"});
    }
    check_each("bsr_from_dense", "block=8 batch=2 bad_count=1",
               {"capacity=3", "capacity=3 count=0", "capacity=40 count=0", "capacity=20 block=3 density=1"});
    check_each("bsr_to_dense", "scrambled=1 density=1 padding=2",
               {"block=8", "block=3 dtype=f16", "block=4 dtype=f32 batch=2 values.batch=none"});
}

TEST_CASE("seeded random problems", "[medium]") {
    Sweep sweep("bsr_mm");
    problems::Random random(2026);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    const int most_blocks = testing::on_emulator() ? 2 : 12;
    for (int round = 0; round < (testing::on_emulator() ? 8 : 200); ++round) {
        const int64_t height = random.pick({16, 32, 64, 128, 7, 24});
        const int64_t width = random.pick({16, 32, 64, 128, 12});
        std::string keys =
            "seed=" + number(0, 999) + " block=" + std::to_string(height) + "," + std::to_string(width) +
            " m=" + std::to_string(height * random.integer(1, most_blocks)) +
            " k=" + std::to_string(width * random.integer(1, 2 * most_blocks)) +
            " n=" + std::to_string(random.pick({1, 8, 8}) * random.integer(1, 4 * most_blocks)) +
            random.pick({" dtype=f16", " dtype=bf16", " dtype=f32"}) + random.pick({"", " b.order=1,0"}) +
            random.pick({"", " d.order=1,0", " out_dtype=f32", " beta=0.5"}) +
            random.pick({"", " scrambled=1", " bad_indices=1 bad_offsets=1 bad_count=1", " full_every=5"});
        sweep.check(keys);
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    testing::check_in_graph("bsr_mm", "m=32 k=512 n=16 bad_count=1");
    testing::check_in_graph("bsr_from_dense", "block=8");
    testing::check_in_graph("bsr_to_dense", "block=8");
    testing::check_in_threads("scatter_mm", "n=8");
}

TEST_CASE("bad arguments are refused", "[small]") {
    using testing::check_refused;
    {
        using Args = cw_bsr_mm_args;
        const auto problem = testing::make("bsr_mm", "batch=2 m=32 k=48 n=8 beta=1 bad_count=1");
        const auto refused = testing::refuser<Args>(*problem);
        refused([](Args& args) { args.a.values = {}; }, "a.values is absent");
        refused([](Args& args) { args.a.values.rank = 2; }, "a.values.rank is 2");
        refused([](Args& args) { args.a.values.sizes[1] = 0; }, "a block must not be empty");
        refused([](Args& args) { args.a.row_count = 33; },
                "a.row_count is 33: it must be a multiple of the blocks' height, 16");
        refused([](Args& args) { args.a.column_count = -16; }, "a.column_count is -16");
        refused([](Args& args) { args.a.longest_row = -1; }, "a.longest_row is -1");
        refused([](Args& args) { args.a.rows.sizes[0] = 2; }, "a.rows.sizes[0] is 2: it must be 3");
        refused([](Args& args) { args.a.rows.data = nullptr; }, "a.rows.data is null");
        refused([](Args& args) { args.a.columns.dtype = CW_F32; }, "a.columns.dtype is f32");
        refused([](Args& args) { args.a.columns.sizes[0] = 2; }, "the number of blocks");
        refused([](Args& args) { args.a.values.sizes[0] = args.a.columns.sizes[0] = int64_t{1} << 31; },
                "a.rows.dtype is i32: it must be i64");
        refused([](Args& args) { args.b.dtype = CW_F16; }, "b.dtype is f16: it must be bf16");
        refused([](Args& args) { args.b.sizes[1] = 32; }, "b.sizes[1] is 32: it must be 48");
        refused([](Args& args) { args.b.sizes[0] = 3; },
                "b has 3 batches along axis -3: it must have 2, as d has, or 1");
        refused([](Args& args) { args.c = {}; }, "c is absent but beta is 1");
        refused([](Args& args) { args.c.sizes[2] = 4; }, "they must broadcast");
        refused([](Args& args) { args.d.sizes[1] = 16; }, "d.sizes[1] is 16: it must be 32");
        refused([](Args& args) { args.b.data = args.d.data; }, "must not share memory");
        refused([](Args& args) { args.bad_count.dtype = CW_I32; }, "bad_count.dtype is i32");
    }
    {
        using Args = cw_scatter_mm_args;
        const auto problem = testing::make("scatter_mm", "n=8");
        check_refused<Args>(*problem, [](Args& args) { args.pairs.sizes[1] = 1; }, "pairs.sizes[1] is 1: it must be 2");
        check_refused<Args>(*problem, [](Args& args) { args.offsets.sizes[0] = 4; }, "one more than d's blocks");
        check_refused<Args>(*problem, [](Args& args) { args.b.sizes[1] = 8; }, "a's columns");
    }
    {
        using Args = cw_bsr_from_dense_args;
        const auto problem = testing::make("bsr_from_dense", "block=2 batch=2");
        check_refused<Args>(
            *problem, [](Args& args) { args.b.rows.sizes[0] = 1; },
            "b.rows has 1 batches along axis -2: it must have 2");
        check_refused<Args>(*problem, [](Args& args) { args.dense.dtype = CW_F16; }, "dense.dtype is f16");
        check_refused<Args>(
            *problem, [](Args& args) { args.b.columns.data = args.b.rows.data; }, "must not share memory");
    }
    check_refused<cw_bsr_to_dense_args>(
        *testing::make("bsr_to_dense", "block=2"), [](auto& args) { args.dense.sizes[1] = 6; },
        "it must be 8, column_count");
}

TEST_CASE("more than 2^32 elements", "[large]") {
    // The last of very many batches must come out as it does alone.
    constexpr int64_t batches = (1 << 16) + 3;
    constexpr int64_t batch_bytes = int64_t{2} * 64 * 1024;
    const auto alone = testing::make("bsr_mm", "block=64 m=64 k=64 n=1024 density=1 dtype=f16");
    const cw_bsr_mm_args small = alone->args<cw_bsr_mm_args>();
    cw_handle handle = testing::handle();
    const crosswave::Buffer b(handle, batches * batch_bytes);
    const crosswave::Buffer d(handle, batches * batch_bytes);
    const auto last_of = [](const crosswave::Buffer& buffer) {
        return static_cast<char*>(buffer.data()) + buffer.bytes() - batch_bytes;
    };
    crosswave::check(cw_fill(handle, b.data(), 0x3C, b.bytes(), nullptr));
    crosswave::check(cw_copy(handle, last_of(b), small.b.data, batch_bytes, nullptr));
    cw_bsr_mm_args args = small;
    args.b = crosswave::tensor(b.data(), CW_F16, {batches, 64, 1024});
    args.d = crosswave::tensor(d.data(), CW_F16, {batches, 64, 1024});

    CHECK(testing::check_every_tail(*alone, small.d.data, args, last_of(d), batch_bytes) > 0);
}

} // namespace
