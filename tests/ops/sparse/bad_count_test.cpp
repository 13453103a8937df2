// What the counter of bad data rises for, and what it must not.
#include "ops/sparse/cases.hpp"
#include "problems/sparse/sparse_input.hpp"

namespace {

using namespace sparse_cases;
using testing::Sweep;

int64_t counted(Problem& problem) {
    return problem.operand("bad_count").download().integer_at(0) - problems::sparse::counted_before;
}

void require_counted(Problem& problem) {
    for_each_instance(problem, [&] { CHECK(counted(problem) > 0); });
}

// Runs `check` while one element of the i32 array `a_rows` is changed.
void with_row_changed(Problem& problem, int64_t index, int64_t value, const std::function<void()>& check) {
    INFO("a_rows[" << index << "] = " << value);
    const problems::Operand& rows = problem.operand("a_rows");
    const auto write = [&](int64_t number) {
        const auto narrow = static_cast<int32_t>(number);
        upload(rows.tensor(), &narrow, sizeof narrow, sizeof narrow * index);
    };
    write(value);
    check();
    write(rows.values().integer_at(index));
}

TEST_CASE("each bad entry counts once, and padding never", "[medium]") {
    for (const std::string& format : formats) {
        for (const char* data : {"padding=40 pad_with=zeros", "padding=40 pad_with=out_of_range bad=25"}) {
            const std::string keys = modest + format + data + " bad_count=1 ";
            Sweep("spmv").check(keys + "atomics=1");
            Sweep("spmv").check(keys + "dtype=f64 plan=1");
            Sweep("spmm").check(keys + "n=4 batch=2 batched=all atomics=1");
            Sweep("spmm").check(keys + "n=2 batch=2 batched=none transpose=1 atomics=1");
            Sweep("sparse_to_dense").check(keys);
            Sweep("sparse_convert").check(keys + "transpose=1 sort_columns=1");
        }
    }
    Sweep("spmm").check("m=9 k=20 n=136 bad=5 bad_count=1");        // several panels
    Sweep("sparse_to_dense").check("m=2 k=8200 bad=5 bad_count=1"); // several windows
}

TEST_CASE("a matrix that is indexed from 1", "[small]") {
    for (const char* format : {"format=coo", "format=coo sorted=0"}) {
        for (const Numbers& columns : {Numbers{1, 2, 3}, Numbers{0, 1, 2}}) {
            const Files files = coordinates({3, 3}, {1, 2, 3}, columns, {1, 1, 1});
            for (const auto& [operation, keys] : {std::pair{"spmv", " atomics=1"},
                                                  {"spmv", " plan=1"},
                                                  {"spmm", " n=4"},
                                                  {"sparse_to_dense", ""},
                                                  {"sparse_convert", ""}}) {
                INFO(operation << " " << format << keys);
                const auto problem = testing::make(operation, std::string("bad_count=1 ") + format + keys, files);
                for_each_instance(*problem, [&] { CHECK(counted(*problem) == 1); });
            }
        }
    }
}

TEST_CASE("whatever lies outside CSR's offsets is not counted", "[small]") {
    const Files files = coordinates({2, 2}, {0, 0, 1, 1}, {7, 1, 0, -1}, {3, 5, 7, 9});
    const int32_t offsets[] = {1, 2, 3};
    for (const auto& [operation, keys] :
         {std::pair{"spmv", "atomics=1"}, {"spmm", "n=4"}, {"sparse_to_dense", ""}, {"sparse_convert", ""}}) {
        const auto problem = testing::make(operation, std::string("bad_count=1 ") + keys, files);
        upload(problem->operand("a_rows").tensor(), offsets, sizeof offsets);
        for_each_instance(*problem, [&] { CHECK(counted(*problem) == 0); });
    }
}

TEST_CASE("one bad offset is counted, wherever it is", "[medium]") {
    problems::Random random(9);
    for (const auto& [operation, keys] :
         {std::pair{"spmv", "atomics=1"}, {"spmm", "n=4"}, {"sparse_to_dense", ""}, {"sparse_convert", ""}}) {
        INFO(operation);
        const auto problem = testing::make(operation, modest + "bad_count=1 " + keys);
        const Array& offsets = problem->operand("a_rows").values();
        const int64_t last = offsets.count() - 1;
        const auto check = [&] { require_counted(*problem); };
        with_row_changed(*problem, 0, -1, check);
        with_row_changed(*problem, last, offsets.integer_at(last) + 1, check);
        for (int round = 0; round < 6; ++round) {
            const int64_t row = random.integer(1, last - 1);
            const int64_t below = offsets.integer_at(row - 1) - 1;
            const int64_t above = offsets.integer_at(row + 1) + 1;
            with_row_changed(*problem, row, random.pick<int64_t>({below, above, INT32_MIN, INT32_MAX}), check);
        }
    }
}

TEST_CASE("a false promise of order is counted, or does no harm", "[medium]") {
    problems::Random random(10);
    const std::string keys = "format=coo m=150 k=20 density=1 bad_count=1 ";
    for (const auto& [operation, more] : {std::pair{"spmv", ""},
                                          {"spmm", "n=4"},
                                          {"sparse_convert", ""},
                                          {"sparse_convert", "transpose=1 sort_columns=1"}}) {
        INFO(operation << " " << more);
        const auto problem = testing::make(operation, keys + more);
        const auto check = [&] { require_counted(*problem); };
        with_row_changed(*problem, 0, -1, check);
        with_row_changed(*problem, 2999, -1, check);
        // The first two begin a stretch of `segments`, and the third a tile of `balanced_f32`.
        for (const int64_t entry : {int64_t{512}, int64_t{1024}, int64_t{1920}, random.integer(40, 2900)}) {
            with_row_changed(*problem, entry, entry / 20 - 2, check);
            with_row_changed(*problem, entry - 1, entry / 20 + 1, check);
        }
    }

    const auto problem = testing::make("sparse_to_dense", "format=coo bad_count=1",
                                       coordinates({2, 2}, {0, 0, 1}, {0, 1, 1}, {3, 5, 7}));
    with_row_changed(*problem, 0, 1, [&] {
        for_each_instance(
            *problem, [&] { CHECK((counted(*problem) > 0 || numbers_of(*problem, "dense") == Numbers{0, 5, 3, 7})); });
    });
}

TEST_CASE("nonzeros that do not fit are counted unless there is a count", "[small]") {
    const Files ones = {{"dense", reals(CW_F32, Numbers(16, 1), {4, 4})}};
    for (const auto& [keys, lost] : {std::pair{"capacity=10 count=0", 6},
                                     {"capacity=0 count=0 format=coo", 16},
                                     {"capacity=16 count=0", 0},
                                     {"capacity=10", 0}}) {
        INFO(keys);
        const auto problem = testing::make("sparse_from_dense", std::string("bad_count=1 ") + keys, ones);
        for_each_instance(*problem, [&] { CHECK(counted(*problem) == lost); });
    }
}

} // namespace
