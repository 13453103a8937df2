#include <cstring>

#include "ops/embedding/cases.hpp"

namespace {

using namespace embedding_cases;

constexpr const char* every_type = "tables=6 type=fp32,fp16,fp8,int8,int4,int2 ";

std::string mixed(const std::string& keys) { return every_type + keys; }

template <class T>
Array bytes_of(const std::vector<T>& values) {
    Array bytes(CW_U8, {static_cast<int64_t>(values.size() * sizeof(T))});
    std::memcpy(bytes.bytes(), values.data(), bytes.byte_count());
    return bytes;
}

int64_t bad_count(Problem& problem) {
    return result(problem, "bad_count")[0] - problem.operand("bad_count").values().integer_at(0);
}

TEST_CASE("every instance runs", "[small]") {
    Sweep sweep(lookup);
    sweep.check_repeatable(mixed("dimension=24,128,40 batch=2 ragged=1 long_bag=70 weighted=1 absent=0.1 bad=0.1"));
    sweep.check(mixed("dimension=7 row_alignment=1 batch=1 remap=hashmap index_dtype=i64 out_dtype=u8 pooling=mean"));
    sweep.check(mixed("dimension=20 batch=2 pooling=none remap=array absent=0.2"));
    sweep.check(*testing::make(hashmap, "absent=0.3"));
    sweep.check(*testing::make("pruned_array_lookup", "absent=0.3 bad=0.1"));
    sweep.check(*testing::make(bounds, "bad=0.1 bad_offsets=0.1"));
    sweep.check(*testing::make("embedding_quantize", "rows=9 dimension=42"));
    sweep.check(*testing::make("embedding_dequantize", "rows=9 dimension=42"));
    sweep.require_every_instance_ran();
}

TEST_CASE("no indices, a pruned index, and one past the last row", "[small]") {
    const auto pooled = [](const Sizes& indices, const Sizes& offsets, const std::string& keys = "") {
        const Files files = {{"weights", bytes_of(std::vector<float>{1, 2, 10, 20, 100, 200})},
                             {"indices", integers(CW_I64, indices)},
                             {"offsets", integers(CW_I32, offsets)}};
        const auto problem = checked(lookup, "tables=1 type=fp32 dimension=2 row_alignment=1 " + keys, files);
        return std::pair{result(*problem, "out"), bad_count(*problem)};
    };
    using Outcome = std::pair<Sizes, int64_t>;
    CHECK(pooled({}, {0, 0, 0}) == Outcome{{0, 0, 0, 0}, 0});
    CHECK(pooled({0, -1, 1, 2}, {0, 3, 4}) == Outcome{{11, 22, 100, 200}, 0});
    CHECK(pooled({2, -1}, {0, 2}, "pooling=mean") == Outcome{{50, 100}, 0});
    CHECK(pooled({1, 3}, {0, 2}) == Outcome{{10, 20}, 1});                        // past the blob
    CHECK(pooled({1, 2}, {0, 2}, "rows=2 row_counts=1") == Outcome{{10, 20}, 1}); // past the row count
    CHECK(pooled({1, 3}, {0, 2}, "bad_index=row_zero") == Outcome{{11, 22}, 1});
    CHECK(pooled({(int64_t{1} << 32) + 1, 2}, {0, 2}) == Outcome{{100, 200}, 1});
    CHECK(pooled({1, 2}, {0, 1}) == Outcome{{10, 20}, 0}); // indices past the last offset are padding
    CHECK(pooled({1, 2}, {0, 1}, "bad_index=row_zero") == Outcome{{110, 220}, 1});
    CHECK(pooled({1, 2}, {0, 1}, "bad_index=strict") == Outcome{{10, 20}, 1});
    CHECK(pooled({0, 1, -1, -1}, {1, 2}, "bad_index=strict") == Outcome{{10, 20}, 1});
    CHECK(pooled({1, -1, -1}, {0, 1}, "bad_index=strict") == Outcome{{10, 20}, 0});
}

TEST_CASE("without row counts, a table ends where the next one starts", "[small]") {
    const Files files = {{"weights", bytes_of(std::vector<float>{1, 2, 4, 8, 16})},
                         {"table_offsets", integers(CW_I64, {8, 0, 0})},
                         {"indices", integers(CW_I32, {2, 3, 1, 2, 0, 4})},
                         {"offsets", integers(CW_I32, {0, 2, 4, 6})}};
    const std::string keys = "tables=3 type=fp32 dimension=1 row_alignment=1 pooling=";
    for (const auto& [pooling, expected] : {std::pair{"sum", Sizes{16, 2, 1}}, {"none", Sizes{16, 0, 2, 0, 1, 0}}}) {
        const auto problem = checked(lookup, keys + pooling, files);
        CHECK(result(*problem, "out") == expected);
        CHECK(bad_count(*problem) == 3);
    }
    checked(lookup, "tables=70 placement=0,1,0 rows=8 dimension=28 batch=1 bad=0.3 row_counts=0");
}

TEST_CASE("a remapping counts bad indices, and not pruned ones", "[small]") {
    const Files files = {{"remap_array", integers(CW_I64, {1, -1, int64_t{1} << 40})},
                         {"remap_offsets", integers(CW_I64, {0, 3})},
                         {"indices", integers(CW_I32, {0, 1, -1, 2, 3, -2, 0, -1})},
                         {"offsets", integers(CW_I32, {0, 6})}};
    const auto problem = checked("pruned_array_lookup", "", files);
    CHECK(result(*problem, "out") == Sizes{1, -1, -1, -1, -1, -1, -1, -1});
    CHECK(bad_count(*problem) == 4);
    CHECK(bad_count(*checked(hashmap, "absent=0.5")) == 0);
    CHECK(bad_count(*checked(hashmap, "tables=1 rows=4", {{"remap_offsets", integers(CW_I64, {9, 17})}})) == 1);
}

TEST_CASE("a strict lookup counts columns that no feature writes", "[small]") {
    const Files files = {{"column_offsets", integers(CW_I32, {8, 16})}};
    const auto problem = testing::make(lookup, "tables=1 batch=2 dimension=8 bad_index=strict", files);
    problem->run(nullptr);
    CHECK(bad_count(*problem) == 1);
}

TEST_CASE("empty and unit sizes", "[small]") {
    for (const char* keys : {"batch=0", "length=0 batch=2", "length=0 pooling=none", "batch=2 length=0 out_dtype=u8",
                             "tables=1 batch=1 length=1 rows=1 dimension=1"}) {
        checked(lookup, keys);
    }
    for (const char* keys : {"batch=0", "length=0", "tables=1 batch=1 length=1 rows=1"}) {
        for (const char* operation : {hashmap, "pruned_array_lookup", bounds}) checked(operation, keys);
    }
    for (const char* keys : {"rows=0", "dimension=0 type=fp16", "rows=1 dimension=1"}) {
        for (const char* operation : {"embedding_quantize", "embedding_dequantize"}) checked(operation, keys);
    }
}

TEST_CASE("every row type at every width and alignment", "[medium]") {
    for (const int dimension : {1, 4, 12, 17, 64, 100, 128, 264, 1030}) {
        for (const int alignment : {1, 4, 16}) {
            checked(lookup, mixed("rows=9 batch=2 length=9 ragged=1 out_dtype=f32 dimension=" +
                                  std::to_string(dimension) + " row_alignment=" + std::to_string(alignment)));
        }
    }
    checked(lookup, mixed("batch=2 dimension=40 row_alignment=24"));
    checked(lookup, mixed("batch=2 dimension=40 row_alignment=128 row_counts=0"));
    checked(lookup, mixed("batch=2 dimension=40 weights.offset=1"));
    for (const char* format : {"5 fp8_exponent_bias=15", "1 fp8_exponent_bias=0", "7 fp8_exponent_bias=63"}) {
        checked(lookup, std::string("type=fp8 batch=2 out_dtype=f32 fp8_exponent_bits=") + format);
    }
}

TEST_CASE("every pooling and output", "[medium]") {
    for (const std::string pooling : {"sum", "mean", "none"}) {
        for (const char* out : {"f32", "f16", "bf16", "u8"}) {
            const std::string keys =
                "rows=9 batch=3 ragged=1 absent=0.2 weighted=1 pooling=" + pooling + " out_dtype=" + out;
            checked(lookup, mixed(keys + (pooling == "none" ? " dimension=44" : " dimension=128,5,48,300")));
        }
        checked(lookup, "tables=2 rows=9 batch=2 dimension=1100 bad=0.2 out_dtype=u8 pooling=" + pooling);
    }
}

TEST_CASE("many bags to a block: narrow, wide, empty and long", "[medium]") {
    const crosswave::Handle one_unit = testing::emulated_with_units(1);
    Sweep sweep(lookup, one_unit);
    const std::string batch = testing::on_emulator() ? " batch=" : " batch=20";
    sweep.check_repeatable("tables=3 type=int2,int4,int8 dimension=4,16,8 length=1,3 ragged=1 long_bag=4000" + batch +
                           "700");
    sweep.check_repeatable(mixed("dimension=128 length=1,12,30 ragged=1 long_bag=999 pooling=mean" + batch + "37"));
    sweep.check("tables=4 dimension=8,8,8,200 length=3 ragged=1 out_dtype=u8 bad=0.05" + batch + "150");
    sweep.check("tables=2 dimension=16 length=60 ragged=1 weighted=1 batch=19"); // several long bags in a tile
    sweep.check("tables=5 dimension=16 length=2,0,7 ragged=1 pooling=none bad=0.05" + batch + "150");
}

TEST_CASE("heavy features go first", "[medium]") {
    const crosswave::Handle one_unit = testing::emulated_with_units(1);
    Sweep sweep(lookup, one_unit);
    const auto batch = [](int emulated, int real) {
        return " batch=" + std::to_string(testing::on_emulator() ? emulated : real);
    };
    sweep.check("tables=11 type=int4,int8 dimension=72 length=1,1,30,0,1,1,2,1,1,1,40 ragged=1" + batch(201, 1501));
    sweep.check("tables=4 rows=5000 dimension=128 length=60,1,1,2 bad=0.01 row_counts=0" + batch(303, 303));
    sweep.check("tables=71 dimension=72 length=1,0,1,1,0,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,20" + batch(33, 251));
    sweep.check("tables=7 rows=5000 dimension=128 length=1,1,25,1 bad_offsets=0.2 batch=101");
}

TEST_CASE("a very long bag is split across blocks", "[medium]") {
    const std::string keys =
        "tables=1 batch=1 length=30000 dimension=40 pooling=mean weighted=1 bad=0.01 out_dtype=f32";
    Sweep(lookup).check_repeatable(keys);
    CHECK(testing::make(lookup, keys)->run(nullptr) == "pooled_split");
}

TEST_CASE("1028 columns in 4096 bags", "[medium]") {
    checked(lookup, "tables=1 type=fp16 dimension=1028 batch=4096 length=1");
}

TEST_CASE("every index type, chosen apart", "[medium]") {
    for (int wide = 0; wide < 8; ++wide) {
        const auto type = [&](const char* key, int bit) {
            return key + std::string((wide & bit) != 0 ? "=i64" : "=i32");
        };
        const std::string keys = "batch=3 ragged=1 absent=0.3 bad=0.1 pruned=1,0,1" + type(" index_dtype", 1) +
                                 type(" offset_dtype", 2) + type(" remap_dtype", 4);
        for (const char* remap : {" remap=hashmap", " remap=array", " remap=hashmap hash_bits=32 row_counts=0"}) {
            checked(lookup, keys + remap + " dimension=16");
        }
        checked(hashmap, keys + " load=0.9 out_dtype=i64");
        checked(hashmap, keys + " load=1 in_place=1");
        checked("pruned_array_lookup", keys + " out_dtype=i32");
        checked("pruned_array_lookup", keys + " in_place=1");
    }
    for (const char* bits : {" hash_bits=32", " hash_bits=64"}) {
        const std::string keys = std::string("batch=3 index_dtype=i64 first_key=9000000000 absent=0.2 bad=0.2") + bits;
        checked(lookup, keys + " remap=hashmap");
        checked(hashmap, keys);
    }
}

TEST_CASE("tables on the host, and a cache", "[medium]") {
    for (const char* keys : {"placement=1", "placement=0,1,3", "placement=2,0,2,1,2 cache_hits=0.5 bad=0.1",
                             "placement=2 cache_hits=0.5 cache.pad=1 location_dtype=i64 remap=array absent=0.2",
                             "placement=2 cache_hits=1 pooling=none row_alignment=1"}) {
        checked(lookup, mixed(std::string("batch=3 dimension=36 ") + keys));
    }
}

TEST_CASE("any strides, and offsets beyond 32 bits", "[medium]") {
    for (const char* keys :
         {"out.offset=1", "out.pad=3 out_dtype=f32", "out.order=1,0", "out.step=2 out_dtype=u8",
          "pooling=none out.order=1,0",
          "indices.step=3 offsets.step=2 index_weights.step=5 rows.step=2 row_types.step=3 column_offsets.step=2",
          "indices.strides=0 index_weights.strides=0 table_offsets.step=2",
          "remap=hashmap hash_table.order=1,0 remap_offsets.step=2",
          "remap=array remap_array.step=2 original_rows.step=2", "out.strides=4294967296,1",
          "tables=1 length=1 indices.strides=2147483648"}) {
        checked(lookup, std::string("tables=2 batch=2 dimension=24 weighted=1 ") + keys);
    }
    checked(hashmap, "indices.step=2 out.step=3 hash_table.pad=1");
    checked(bounds, "indices.step=2 offsets.step=3 rows.step=2 bad=0.1 bad_offsets=0.1");
    for (const char* operation : {"embedding_quantize", "embedding_dequantize"}) {
        for (const char* keys : {"values.order=1,0", "values.offset=1 table.offset=1", "values.pad=3 table.pad=5",
                                 "rows=2 table.strides=4294967296,1", "rows=2 values.strides=4294967296,1 dtype=f16"}) {
            checked(operation, std::string("rows=7 dimension=40 ") + keys);
        }
    }
}

TEST_CASE("bad offsets and bad descriptions of tables", "[medium]") {
    for (const char* mode : {"skip", "row_zero", "strict"}) {
        const std::string keys = std::string("tables=4 dimension=16 batch=5 bad=0.1 bad_index=") + mode;
        checked(lookup, keys + " bad_offsets=0.3 pooling=mean");
        for (const Files& files : std::vector<Files>{
                 {{"row_types", integers(CW_U8, {3, 5, 7, 255})}},
                 {{"table_offsets", integers(CW_I64, {-16, INT64_MAX, INT64_MIN, 0})}},
                 {{"rows", integers(CW_I64, {0, -5, 100, INT64_MAX})}},
                 {{"column_offsets", integers(CW_I32, {0, 16, INT32_MAX, 48, 64})}},
             }) {
            CHECK(bad_count(*checked(lookup, keys, files)) > 0);
            CHECK(bad_count(*checked(lookup, keys + " pooling=none", files)) > 0);
        }
        checked(lookup, keys + " remap=hashmap", {{"remap_offsets", integers(CW_I64, {-7, 200, 100, INT64_MAX, 800})}});
    }
    // Positions before the first bag and after the last.
    const Files inner = {{"offsets", integers(CW_I32, {2, 5, 5, 7, 9})}, {"indices", integers(CW_I32, Sizes(12, 3))}};
    checked(lookup, "tables=2 dimension=8 pooling=none", inner);
    CHECK(bad_count(*checked(lookup, "tables=2 dimension=8 pooling=none bad_index=strict", inner)) == 5);
    CHECK(bad_count(*checked(hashmap, "tables=2 pruned=0", inner)) == 5);
}

TEST_CASE("NaN stays in its own bag", "[medium]") {
    const Files files = {{"weights", bytes_of(std::vector<float>{NAN, NAN, NAN, NAN, 1, 2, 3, 4})},
                         {"indices", integers(CW_I32, {1, 0, 1, -1, 1, 7})},
                         {"offsets", integers(CW_I32, {0, 2, 4, 6})},
                         {"index_weights", [] {
                              Array weights = integers(CW_F32, {1, 1, 1, 0, 2, 0});
                              for (const int skipped : {3, 5}) weights.set(skipped, NAN);
                              return weights;
                          }()}};
    const Array out = checked(lookup, "tables=1 type=fp32 dimension=4", files)->operand("out").download();
    CHECK(std::isnan(out.at(0)));
    CHECK(out.at(7) == 4);
    CHECK(out.at(11) == 8);
}

TEST_CASE("one launch equals the separate calls", "[medium]") {
    for (const std::string remap : {"hashmap", "array"}) {
        const auto fused =
            checked(lookup, mixed("batch=9 dimension=40,128 ragged=1 long_bag=200 absent=0.2 bad=0.2 pooling=mean "
                                  "out_dtype=f32 pruned=1,1,0 bad_index=row_zero remap=" +
                                  remap));
        fused->run("pooled");
        const std::string together = testing::written_bytes(*fused);
        cw_embedding_lookup_args args = fused->args<cw_embedding_lookup_args>();
        fused->reset();

        const crosswave::Buffer warning(fused->handle(), sizeof(int64_t));
        auto check = crosswave::make_args<cw_embedding_bounds_check_args>();
        check.rows = args.original_rows;
        check.indices = args.indices;
        check.offsets = args.offsets;
        check.warning = crosswave::tensor(warning.data(), CW_I64, {1});
        const crosswave::Buffer workspace(fused->handle(), crosswave::workspace_size(fused->handle(), check));
        crosswave::run(fused->handle(), check, workspace);
        if (remap == "hashmap") {
            crosswave::run(fused->handle(), cw_pruned_hashmap_lookup_args{sizeof(cw_pruned_hashmap_lookup_args),
                                                                          nullptr,
                                                                          args.indices,
                                                                          args.offsets,
                                                                          args.hash_table,
                                                                          args.remap_offsets,
                                                                          args.indices,
                                                                          args.hash_bits,
                                                                          {}});
        } else {
            crosswave::run(fused->handle(), cw_pruned_array_lookup_args{sizeof(cw_pruned_array_lookup_args),
                                                                        nullptr,
                                                                        args.indices,
                                                                        args.offsets,
                                                                        args.remap_array,
                                                                        args.remap_offsets,
                                                                        args.indices,
                                                                        {}});
        }
        args.hash_table = args.remap_array = args.remap_offsets = args.original_rows = {};
        args.instance = "pooled";
        crosswave::run(fused->handle(), args);

        const size_t out_bytes = fused->operand("out").values().byte_count();
        CHECK((testing::written_bytes(*fused).substr(0, out_bytes) == together.substr(0, out_bytes)));
        CHECK(bad_count(*fused) == 0);
        int64_t fused_count = 0;
        std::memcpy(&fused_count, &together[out_bytes], sizeof fused_count);
        CHECK(fused_count - fused->operand("bad_count").values().integer_at(0) == warning.download<int64_t>()[0]);
    }
}

TEST_CASE("seeded random lookups", "[medium]") {
    const crosswave::Handle few_units = testing::emulated_with_units(2);
    Sweep sweep(lookup, few_units);
    problems::Random random(2026);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int round = 0; round < (testing::on_emulator() ? 25 : 200); ++round) {
        std::string keys = "ragged=1 absent=0.1 bad=0.02 seed=" + number(0, 999) + " tables=" + number(1, 5) +
                           " batch=" + number(1, 40) + " rows=" + number(1, 50) + " length=" + number(0, 20) + "," +
                           number(0, 3) + " dimension=" + number(1, 150);
        keys += random.chance(0.2) ? " pooling=none" : "," + number(1, 40) + random.pick({"", " pooling=mean"});
        keys += std::string(" type=") + row_types[random.integer(0, 5)] + "," + row_types[random.integer(0, 5)];
        for (const char* option : {" weighted=1", " index_dtype=i64", " row_alignment=1", " remap=hashmap",
                                   " out_dtype=u8", " bad_index=row_zero", " long_bag=600", " zipf=1.2"}) {
            if (random.chance(0.3)) keys += option;
        }
        sweep.check(keys);
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    testing::check_in_graph(lookup, mixed("batch=3 remap=hashmap bad=0.1"));
    testing::check_in_graph(lookup, "tables=1 batch=1 length=3000 dimension=16");
    testing::check_in_graph(bounds, "bad=0.1 bad_offsets=0.1");
    testing::check_in_graph(hashmap, "absent=0.1");
    testing::check_in_graph("embedding_quantize", "rows=9");
    testing::check_in_threads(lookup, mixed("batch=2 remap=array"));
}

TEST_CASE("bad arguments are refused", "[small]") {
    using Args = cw_embedding_lookup_args;
    const auto problem = testing::make(
        lookup, "tables=2 batch=3 length=2 dimension=8 weighted=1 remap=hashmap placement=0,2 cache_hits=1");
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.weights = args.host_weights = {}; }, "weights is absent");
    refused([](Args& args) { args.weights.strides[0] = 2; }, "it must be contiguous");
    refused([](Args& args) { args.placements = {}; }, "placements is absent but host_weights is not");
    refused([](Args& args) { args.row_types.sizes[0] = 0; }, "at least one feature");
    refused([](Args& args) { args.table_offsets.dtype = CW_I32; }, "table_offsets.dtype is i32: it must be i64");
    refused([](Args& args) { args.column_offsets.sizes[0] = 2; }, "column_offsets.sizes[0] is 2: it must be 3");
    refused([](Args& args) { args.column_offsets = {}; }, "column_offsets is absent");
    refused([](Args& args) { args.indices.dtype = CW_F32; }, "indices.dtype is f32: it must be i32 or i64");
    refused([](Args& args) { args.indices.sizes[0] = int64_t{1} << 31; }, "offsets must then be i64");
    refused([](Args& args) { args.indices.sizes[0] = int64_t{1} << 33, args.offsets = args.remap_offsets; },
            "the limit is", CW_UNSUPPORTED);
    refused([](Args& args) { args.offsets.sizes[0] = 6; }, "offsets has 6 elements");
    refused([](Args& args) { args.index_weights.sizes[0] = 11; }, "index_weights has sizes [11]");
    refused([](Args& args) { args.hash_bits = 0; }, "hash_bits is 0: it must be 32 or 64");
    refused([](Args& args) { args.hash_table.sizes[1] = 1; }, "a key and a row");
    refused([](Args& args) { args.remap_array = args.indices; }, "at most one may be");
    refused([](Args& args) { args.remap_offsets = {}; }, "remap_offsets is absent but hash_table is not");
    refused([](Args& args) { args.hash_table = {}; }, "it needs a hash_table or a remap_array");
    refused([](Args& args) { args.cache_locations = {}; }, "cache_locations is absent but cache is not");
    refused([](Args& args) { args.cache.strides[1] = 2; }, "the bytes of a row must be contiguous");
    refused([](Args& args) { args.out.sizes[0] = 2; }, "out.sizes[0] is 2: it must be 3, the batch size");
    refused([](Args& args) { args.out.dtype = CW_U8; }, "16 bytes of scales and biases");
    refused([](Args& args) { args.out.sizes[1] = args.out.strides[0] = 1 << 29; }, "the limit is", CW_UNSUPPORTED);
    refused([](Args& args) { args.indices.data = args.out.data; }, "must not share memory");
    refused([](Args& args) { args.bad_count.sizes[0] = 2; }, "bad_count.sizes[0] is 2");
    refused([](Args& args) { args.pooling = 3; }, "pooling is 3");
    refused([](Args& args) { args.bad_index = 3; }, "bad_index is 3");
    refused([](Args& args) { args.bad_index = CW_BAD_INDEX_STRICT, args.offsets.sizes[0] = 1; }, "no bag holds");
    refused([](Args& args) { args.row_alignment = 0; }, "row_alignment is 0");
    refused([](Args& args) { args.fp8_exponent_bits = 8; }, "fp8_exponent_bits is 8");
    refused([](Args& args) { args.instance = "unpooled"; }, "it does not pool", CW_UNSUPPORTED);

    using Check = cw_embedding_bounds_check_args;
    const auto check = testing::make(bounds, "bad=0.5");
    testing::check_refused<Check>(*check, [](Check& args) { args.mode = 3; }, "mode is 3");
    testing::check_refused<Check>(*check, [](Check& args) { args.warning = {}; }, "warning is absent");
    using Remap = cw_pruned_array_lookup_args;
    testing::check_refused<Remap>(
        *testing::make("pruned_array_lookup", ""), [](Remap& args) { args.out.sizes[0] = 1; }, "out has sizes [1]");
    using Quantize = cw_embedding_quantize_args;
    const auto quantize = testing::make("embedding_quantize", "rows=2");
    testing::check_refused<Quantize>(*quantize, [](Quantize& args) { args.row_type = CW_ROW_INT8; }, "has 132 bytes");
    testing::check_refused<Quantize>(*quantize, [](Quantize& args) { args.row_type = 5; }, "row_type is 5");
    testing::check_refused<Quantize>(*quantize, [](Quantize& args) { args.fp8_largest = NAN; }, "fp8_largest is");
}

TEST_CASE("a blob over 4 GiB", "[large]") {
    // The first table straddles 4 GiB, and the others lie wholly beyond it.
    for (const char* keys : {"", " pooling=none", " index_dtype=i64 row_counts=0"}) {
        checked(lookup,
                std::string("tables=3 type=int8,int4,fp16 rows=40000000,20000000,1000 batch=64 bad=0.01") + keys);
    }
}

TEST_CASE("more than 2^32 rows in a table", "[large]") {
    checked(lookup, "tables=2 type=fp8 dimension=1 row_alignment=1 rows=9000000000,100 index_dtype=i64 batch=999");
}

// All but the last bag's indices are pruned, and that bag must come out as it does alone.
TEST_CASE("more than 2^31 indices", "[large]") {
    constexpr int64_t bags = (int64_t{1} << 17) + 1;
    constexpr int64_t length = 1 << 14;
    const auto alone = testing::make(lookup, "tables=1 batch=1 dimension=16 length=" + std::to_string(length));
    cw_handle handle = testing::handle();
    cw_embedding_lookup_args args = alone->args<cw_embedding_lookup_args>();
    const cw_embedding_lookup_args small = args;

    Sizes starts(bags + 1);
    for (int64_t bag = 0; bag <= bags; ++bag) starts[bag] = bag * length;
    const crosswave::Buffer offsets(handle, starts);
    const crosswave::Buffer indices(handle, 4 * bags * length);
    const crosswave::Buffer out(handle, 32 * bags);
    crosswave::check(cw_fill(handle, indices.data(), 0xFF, indices.bytes(), nullptr));
    crosswave::check(cw_copy(handle, static_cast<int32_t*>(indices.data()) + starts[bags - 1], small.indices.data,
                             4 * length, nullptr));
    args.indices = crosswave::tensor(indices.data(), CW_I32, {bags * length});
    args.offsets = crosswave::tensor(offsets.data(), CW_I64, {bags + 1});
    args.out = crosswave::tensor(out.data(), CW_F16, {bags, 16});
    crosswave::run(handle, args);
    crosswave::check(cw_copy(handle, small.out.data, static_cast<char*>(out.data()) + 32 * (bags - 1), 32, nullptr));
    CHECK(alone->verify() == "");
}

} // namespace
