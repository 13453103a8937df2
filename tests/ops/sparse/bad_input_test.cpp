// Bad arguments, wild indices and values that are not finite.
#include "ops/sparse/cases.hpp"

namespace {

using namespace sparse_cases;
using testing::Sweep;

TEST_CASE("indices out of range are skipped and counted", "[medium]") {
    for (const std::string& format : formats) {
        for (const char* keys : {"bad=60 bad_count=1 ", "bad=60 bad_count=1 index=i64 transpose=1 "}) {
            Sweep("spmv").check(modest + format + keys + "atomics=1");
            Sweep("spmm").check(modest + format + keys + "n=4 plan=1");
            Sweep("sparse_convert").check(modest + format + keys);
            Sweep("sparse_convert").check(modest + format + keys + "sort_columns=1 out_format=coo");
        }
        Sweep("sparse_to_dense").check("m=20 k=30 bad=30 bad_count=1 index=i64 " + format);
    }
}

TEST_CASE("nonsense in the row array stays inside the buffers", "[medium]") {
    problems::Random random(7);
    for (const auto& [operation, keys] : {std::pair{"spmv", "atomics=1"},
                                          {"spmm", "n=4"},
                                          {"spmv", "transpose=1"},
                                          {"sparse_to_dense", "dtype=f32"},
                                          {"sparse_convert", "out_format=csr"}}) {
        for (const char* format : {" format=csr", " format=coo"}) {
            INFO(operation << " " << keys << format);
            const auto problem = testing::make(operation, std::string("m=60 k=90 density=0.9 ") + keys + format);
            std::vector<int32_t> nonsense(problem->operand("a_rows").values().count());
            for (int32_t& index : nonsense) {
                index = random.pick<int32_t>({INT32_MIN, INT32_MAX, -1, static_cast<int32_t>(random.integer(0, 60)),
                                              static_cast<int32_t>(random.integer(0, 6000))});
            }
            upload(problem->operand("a_rows").tensor(), nonsense.data(), 4 * nonsense.size());
            for_each_instance(*problem, [&] { CHECK(testing::stray_write(*problem) == ""); });
        }
    }
}

TEST_CASE("a plan of nonsense stays inside the buffers", "[small]") {
    problems::Random random(8);
    for (int round = 0; round < 12; ++round) {
        const std::string keys = std::string("m=60 k=90 density=0.3 index=i64") + random.pick({"", " transpose=1"}) +
                                 (round % 2 == 0 ? "" : " format=coo");
        INFO("round " << round << ": " << keys);
        const auto problem = testing::make("spmv", keys);
        auto args = problem->args<cw_spmv_args>();
        for (const cw_tensor& indices : {args.a.rows, args.a.columns}) {
            for (int count = 0; count < 9; ++count) {
                const auto index = random.pick<int64_t>({INT64_MIN, INT64_MAX, -1, 0, 60, 90, 999, int64_t{1} << 32});
                upload(indices, &index, sizeof index, sizeof index * random.integer(0, indices.sizes[0] - 1));
            }
        }
        crosswave::check(cw_sparse_plan_create(testing::handle(), &args.a, args.transpose, &args.plan, nullptr));
        const crosswave::Buffer workspace(testing::handle(), crosswave::workspace_size(testing::handle(), args));
        crosswave::run(testing::handle(), args, workspace);
        CHECK(testing::stray_write(*problem) == "");
        crosswave::check(cw_sparse_plan_destroy(testing::handle(), args.plan));
    }
}

TEST_CASE("entries before CSR's first offset are not part of it", "[medium]") {
    const Files files = coordinates({2, 2}, {0, 0, 1}, {0, 1, 0}, {3, 5, 7});
    const int32_t second = 1;
    const auto check = [&](const char* operation, const char* keys, const Files& inputs, const char* operand,
                           const Numbers& expected) {
        const auto problem = testing::make(operation, keys, inputs);
        upload(problem->operand("a_rows").tensor(), &second, sizeof second);
        for_each_instance(*problem, [&] { CHECK(numbers_of(*problem, operand) == expected); });
    };
    check("spmv", "atomics=1", with(files, "x", reals(CW_F32, {1, 1})), "y", {5, 7});
    check("sparse_to_dense", "", files, "dense", {0, 5, 7, 0});
    check("sparse_convert", "", files, "b_rows", {0, 1, 2});
    check("sparse_convert", "", files, "b_values", {5, 7, 0});
}

TEST_CASE("NaN and infinity stay in their own rows", "[medium]") {
    Numbers x(90, 1);
    x[0] = INFINITY;
    x[41] = NAN;
    for (const std::string& format : formats) {
        const std::string keys = format + "m=700 padding=50 atomics=1 ";
        Sweep("spmv").check(*testing::make("spmv", keys, {{"x", reals(CW_F32, x)}}));
        Sweep("spmv").check(*testing::make("spmv", keys + "alpha=0", {{"x", reals(CW_F32, x)}}));
        x.resize(88);
        Sweep("spmm").check(*testing::make("spmm", keys + "density=0.2 bad=40", {{"b", reals(CW_F32, x, {22, 4})}}));
    }
    // A stored zero takes part.
    const auto problem =
        testing::make("spmv", "", with(coordinates({1, 1}, {0}, {0}, {0}), "x", reals(CW_F32, {INFINITY})));
    for_each_instance(*problem, [&] { CHECK(std::isnan(numbers_of(*problem, "y")[0])); });
}

TEST_CASE("bad arguments of products are refused", "[small]") {
    const auto problem = testing::make("spmv", "m=6 k=5");
    using Args = cw_spmv_args;
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.a.format = 2; }, "a.format is 2");
    refused([](Args& args) { args.a.row_count = -1; }, "a.row_count is -1");
    refused([](Args& args) { args.a.column_count = INT64_MAX; }, "the limit is", CW_UNSUPPORTED);
    refused([](Args& args) { args.a.rows.data = nullptr; }, "a.rows.data is null");
    refused([](Args& args) { args.a.rows.sizes[0] = 6; }, "a.rows.sizes[0] is 6: it must be 7");
    refused([](Args& args) { args.a.format = CW_SPARSE_COO; }, "it must be 30, the number of values");
    refused([](Args& args) { args.a.columns.dtype = CW_F32; }, "a.columns.dtype is f32");
    refused([](Args& args) { args.a.values.dtype = CW_I32; }, "a.values.dtype is i32");
    refused([](Args& args) { args.a.values.sizes[0] = args.a.columns.sizes[0] = int64_t{1} << 31; },
            "a.rows.dtype is i32 but the number of entries is 2147483648");
    refused([](Args& args) { args.transpose = 1; }, "x.sizes[0] is 5: it must be 6");
    refused([](Args& args) { args.transpose = 2; }, "transpose is 2");
    refused([](Args& args) { args.y.sizes[0] = 5; }, "y.sizes[0] is 5: it must be 6");
    refused([](Args& args) { args.y.strides[0] = 0; }, "must not overlap");
    refused([](Args& args) { args.x.data = args.y.data; }, "must not share memory");
    refused([](Args& args) { args.x.dtype = CW_C64; }, "y.dtype is f32 but x is complex");
    refused([](Args& args) { args.alpha[1] = 1; }, "alpha is complex");
    refused([](Args& args) { args.compute_type = CW_F16; }, "compute_type is 1");
    refused([](Args& args) { args.compute_type = CW_F32, args.x.dtype = CW_F64; }, "it must hold every operand");
    refused([](Args& args) { args.compute_type = CW_F64, args.x.dtype = CW_F16; }, "in f32 only", CW_UNSUPPORTED);
    refused([](Args& args) { args.instance = "atomic"; }, "allow_atomics is 0", CW_UNSUPPORTED);

    const auto batched = testing::make("spmm", "m=6 k=5 n=4 batch=3");
    testing::check_refused<cw_spmm_args>(*batched, [](auto& args) { args.a.values.sizes[0] = 2; }, "c's batches, or 1");
    testing::check_refused<cw_spmm_args>(*batched, [](auto& args) { args.c.sizes[2] = 3; }, "b's columns (n)");

    cw_sparse_plan plan = nullptr;
    testing::check_failure(
        cw_sparse_plan_create(testing::handle(), &batched->args<cw_spmm_args>().a, 0, &plan, nullptr),
        CW_INVALID_ARGUMENT, "a.values.rank is 2");
    testing::check_failure(cw_sparse_plan_create(testing::handle(), nullptr, 0, &plan, nullptr), CW_INVALID_ARGUMENT,
                           "a is null");
    CHECK(plan == nullptr);
}

TEST_CASE("a product that contradicts its plan is refused", "[small]") {
    const auto problem = testing::make("spmm", "m=5 k=5 n=2 plan=1");
    const auto other = testing::make("spmm", "m=5 k=5 n=2 seed=2");
    const cw_sparse_matrix& others = other->args<cw_spmm_args>().a;
    const auto refused = testing::refuser<cw_spmm_args>(*problem);
    refused([](auto& args) { args.transpose = 1; }, "transpose is 1 but plan was made with 0");
    refused([](auto& args) { args.transpose = 1, args.a = {}; }, "transpose is 1 but plan was made with 0");
    refused([](auto& args) { args.transpose = 2; }, "transpose is 2");
    refused([&](auto& args) { args.a.values = others.values; }, "a.values is not what plan was made from");
    refused([&](auto& args) { args.a.columns = others.columns; }, "a.columns is not");
    refused([&](auto& args) { args.a.rows = others.rows; }, "a.rows is not");
    refused([](auto& args) { args.a.column_count = 4; }, "a.column_count is not");

    const auto transposed = testing::make("spmv", "m=5 k=5 plan=1 transpose=1");
    testing::check_refused<cw_spmv_args>(
        *transposed, [](auto& args) { args.transpose = 0; }, "transpose is 0 but plan was made with 1");
    auto alone = transposed->args<cw_spmv_args>();
    alone.a = {};
    alone.transpose = 0;
    const crosswave::Buffer workspace(testing::handle(), crosswave::workspace_size(testing::handle(), alone));
    crosswave::run(testing::handle(), alone, workspace);
    CHECK(transposed->verify() == "");
}

TEST_CASE("bad arguments of conversions are refused", "[small]") {
    const auto to_dense = testing::make("sparse_to_dense", "m=6 k=5");
    testing::check_refused<cw_sparse_to_dense_args>(
        *to_dense, [](auto& args) { args.dense.sizes[0] = 5; }, "they must be [6, 5]");
    testing::check_refused<cw_sparse_to_dense_args>(
        *to_dense, [](auto& args) { args.dense.dtype = CW_F16; }, "it must be f32");

    const auto from_dense = testing::make("sparse_from_dense", "m=1 k=5 capacity=4");
    const auto refused = testing::refuser<cw_sparse_from_dense_args>(*from_dense);
    refused([](auto& args) { args.padding = 2; }, "padding is 2");
    refused([](auto& args) { args.count.dtype = CW_I32; }, "count.dtype is i32");
    refused([](auto& args) { args.b.columns.data = args.b.values.data; }, "must not share memory");
    refused([](auto& args) { args.dense.sizes[1] = args.b.column_count = int64_t{1} << 31; }, "it must be i64");

    const auto convert = testing::make("sparse_convert", "m=6 k=5");
    testing::check_refused<cw_sparse_convert_args>(
        *convert, [](auto& args) { args.transpose = 1; }, "it must be 5 x 6");
    testing::check_refused<cw_sparse_convert_args>(
        *convert, [](auto& args) { args.a.values = args.b.values; }, "must not share memory");
}

} // namespace
