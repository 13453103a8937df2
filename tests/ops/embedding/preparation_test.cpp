// What comes before a lookup: the bounds check, the hash table and the quantisers.
#include "ops/embedding/cases.hpp"

namespace {

using namespace embedding_cases;

cw_status insert(Array& table, const Sizes& keys, const Sizes& rows, int32_t hash_bits) {
    const Sizes offsets = {0, std::ssize(keys)};
    const Sizes slots = {0, table.sizes()[0]};
    const auto view = [](const Sizes& values) {
        return crosswave::tensor(values.data(), CW_I64, {std::ssize(values)});
    };
    cw_pruned_hashmap_insert_args args;
    cw_pruned_hashmap_insert_args_init(&args);
    args.indices = view(keys);
    args.stored_rows = view(rows);
    args.offsets = view(offsets);
    args.remap_offsets = view(slots);
    args.hash_table = crosswave::tensor(table.bytes(), table.dtype(), table.sizes());
    args.hash_bits = hash_bits;
    return cw_pruned_hashmap_insert(&args);
}

Array empty_table(cw_dtype dtype, int64_t slots) { return integers(dtype, Sizes(2 * slots, -1), {slots, 2}); }

Sizes look_up(const Array& table, const Sizes& keys, const std::string& options) {
    const Files files = {{"hash_table", table},
                         {"remap_offsets", integers(CW_I64, {0, table.sizes()[0]})},
                         {"indices", integers(CW_I64, keys)},
                         {"offsets", integers(CW_I32, {0, std::ssize(keys)})}};
    return result(*checked(hashmap, options, files), "out");
}

TEST_CASE("the bounds check", "[medium]") {
    for (const std::string mode : {" mode=warn", " mode=ignore", " mode=fatal"}) {
        for (const char* keys :
             {"absent=0.1", "bad=0.1 index_dtype=i64 offset_dtype=i32", "bad_offsets=0.2 offset_dtype=i64",
              "tables=7 batch=300 length=2,0,1 ragged=1 rows=5,90 bad=0.05", "batch=300 bad_offsets=0.05"}) {
            checked(bounds, keys + mode);
        }
        for (const Sizes& offsets : {Sizes{-1, -2, 3, 4}, {9, 9, 9, 4}, {0, 3, 1, 2}, {1, 2, 2, 77}}) {
            checked(bounds, "tables=1 rows=3" + mode,
                    {{"indices", integers(CW_I32, {5, -1, 2, 3})}, {"offsets", integers(CW_I64, offsets)}});
        }
    }
    checked(bounds, "tables=2 batch=70000 length=1 ragged=1 bad_offsets=0.001"); // three offsets a thread
    const auto uneven = checked(bounds, "tables=3 rows=2,9,4",
                                {{"indices", integers(CW_I32, {3, 3, 3, 5})},
                                 {"offsets", integers(CW_I32, {0, 1, 2, 3, 4})},
                                 {"batch_offsets", integers(CW_I32, {0, 1, 1, 4})}});
    CHECK(result(*uneven, "indices") == Sizes{0, 3, 3, 0});
}

TEST_CASE("the hash table's slots", "[host]") {
    const Sizes keys = {0, 1, 2, 3, 4, 5, 6, 7};
    for (const auto& [bits, slots] :
         {std::pair{32, Sizes{0, 23, 6, 7, 5, 13, 8, 4}}, {64, {0, 12, 7, 14, 21, 22, 19, 29}}}) {
        Array table = empty_table(CW_I32, 32);
        REQUIRE(insert(table, keys, keys, bits) == CW_SUCCESS);
        for (const int64_t key : keys) CHECK(table.integer_at(2 * slots[key]) == key);
    }

    Array table = empty_table(CW_I32, 2);
    REQUIRE(insert(table, {0, 0, 0}, {5, 6, -1}, 32) == CW_SUCCESS); // the last real row wins
    CHECK(to_sizes(table) == Sizes{0, 6, -1, -1});
    testing::check_failure(insert(table, {0, 1, 2}, {7, 8, 9}, 32), CW_INVALID_ARGUMENT, "no room for indices[2]");
    testing::check_failure(insert(table, {1, int64_t{1} << 32}, {1, 2}, 64), CW_INVALID_ARGUMENT, "must then be i64");
    testing::check_failure(insert(table, {-1}, {1}, 64), CW_INVALID_ARGUMENT, "marks an empty slot");
    testing::check_failure(insert(table, {1}, {1}, 0), CW_INVALID_ARGUMENT, "hash_bits is 0");
    testing::check_failure(insert(table, {1}, {1, 2}, 32), CW_INVALID_ARGUMENT, "stored_rows has sizes [2]");
    CHECK(to_sizes(table) == Sizes{0, 6, -1, -1});
}

TEST_CASE("a full hash table, and keys wider than the table's", "[small]") {
    Array full = empty_table(CW_I32, 5);
    REQUIRE(insert(full, {10, 11, 12, 13, 14}, {0, 1, 2, 3, 4}, 32) == CW_SUCCESS);
    CHECK(look_up(full, {14, 99, 10, -1, (int64_t{1} << 32) + 11, 12}, "hash_bits=32") == Sizes{4, -1, 0, -1, -1, 2});

    Array tall = empty_table(CW_I64, 4);
    REQUIRE(insert(tall, {1, 2}, {(int64_t{1} << 32) + 7, 8}, 64) == CW_SUCCESS);
    CHECK(look_up(tall, {1, 2}, "") == Sizes{(int64_t{1} << 32) + 7, 8});
    CHECK(look_up(tall, {1, 2}, "out_dtype=i32") == Sizes{-1, 8});
}

TEST_CASE("row sizes", "[host]") {
    int64_t bytes = 0;
    for (const auto& [type, padded] :
         {std::pair{CW_ROW_INT8, 144}, {CW_ROW_INT4, 80}, {CW_ROW_INT2, 48}, {CW_ROW_FP8, 128}}) {
        REQUIRE(cw_embedding_row_bytes(type, 128, 16, &bytes) == CW_SUCCESS);
        CHECK(bytes == padded);
    }
    testing::check_failure(cw_embedding_row_bytes(5, 8, 16, &bytes), CW_INVALID_ARGUMENT, "row_type is 5");
    testing::check_failure(cw_embedding_row_bytes(0, 8, 0, &bytes), CW_INVALID_ARGUMENT, "row_alignment is 0");
    testing::check_failure(cw_embedding_row_bytes(0, INT64_MAX, 1, &bytes), CW_UNSUPPORTED, "the limit is");
}

TEST_CASE("quantising and dequantising", "[medium]") {
    for (const std::string type : row_types) {
        for (const char* keys : {"dimension=128", "dimension=1", "dimension=37 row_alignment=1 dtype=bf16",
                                 "dimension=1100 dtype=f16", "dimension=12 row_alignment=128"}) {
            checked("embedding_quantize", "rows=19 range=3 type=" + type + " " + keys);
            checked("embedding_dequantize", "rows=19 type=" + type + " " + keys);
        }
        checked("embedding_quantize", "type=" + type, {{"values", integers(CW_F32, {0, 0, 0, 0, 3, 3, 3, 3}, {2, 4})}});
    }
    for (const char* keys :
         {"range=600", "range=600 fp8_largest=240", "range=0.03", "range=40 dtype=bf16",
          "fp8_exponent_bits=1 fp8_exponent_bias=0 range=5", "fp8_exponent_bits=7 fp8_exponent_bias=63"}) {
        checked("embedding_quantize", std::string("rows=9 type=fp8 ") + keys);
    }
}

} // namespace
