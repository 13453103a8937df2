#include "ops/sparse/cases.hpp"

namespace {

using namespace sparse_cases;
using testing::Sweep;

// hipSPARSE runs only if it is forced, and is then right, or refused where it has no code for the chip.
void check_hipsparse(Problem& problem) {
    CHECK(problem.run(nullptr) != "hipsparse");
    problem.reset();
    const std::string before = testing::written_bytes(problem);
    try {
        problem.run("hipsparse");
        CHECK(problem.verify() == "");
    } catch (const crosswave::Error& error) {
        testing::check_failure(error.status(), CW_UNSUPPORTED, "has no code for");
        CHECK((testing::written_bytes(problem) == before));
    }
}

void require_every_instance_ran(const Sweep& sweep, const std::string& operation) {
    for (const std::string& instance : crosswave::instances(testing::handle(), operation)) {
        INFO("instance " << instance << " of " << operation);
        if (instance == "hipsparse") {
            check_hipsparse(*testing::make(operation, "m=20 k=30 trusted=1"));
        } else {
            CHECK(sweep.ran(instance));
        }
    }
}

TEST_CASE("every instance runs", "[small]") {
    Sweep vectors("spmv");
    vectors.check_repeatable("pattern=skewed m=60 k=50 longest=2100");
    vectors.check("m=40 k=50 dtype=f64 atomics=1 trusted=1 beta=0.5");
    vectors.check("m=40 k=50 format=coo transpose=1 padding=3");
    vectors.check("pattern=skewed m=20 k=50 longest=1100 format=coo dtype=f64 beta=2");
    vectors.check("m=40 k=50 dtype=c64 index=i64 transpose=1 atomics=1");
    vectors.check("m=40 k=50 index=i64 transpose=1 order=1");
    require_every_instance_ran(vectors, "spmv");

    Sweep matrices("spmm");
    matrices.check("m=20 k=30 n=4 atomics=1 trusted=1");
    for (const char* keys :
         {"n=8 dtype=f16", "n=8 dtype=bf16", "n=2 dtype=f64", "n=2 b.order=1,0", "n=1 dtype=f64", "n=1 dtype=c64"}) {
        matrices.check(std::string("m=20 k=30 ") + keys);
    }
    require_every_instance_ran(matrices, "spmm");

    Sweep samples("sddmm");
    for (const char* dtype : {"f32", "f64", "f16", "bf16"}) samples.check(std::string("m=20 k=30 n=72 dtype=") + dtype);
    require_every_instance_ran(samples, "sddmm");

    for (const auto& [operation, keys] : {std::pair{"sparse_to_dense", "m=6 k=40 trusted=1"},
                                          {"sparse_from_dense", "m=9 k=70 density=0.2"},
                                          {"sparse_convert", "m=20 k=30 transpose=1"}}) {
        Sweep sweep(operation);
        sweep.check(keys);
        require_every_instance_ran(sweep, operation);
    }
}

TEST_CASE("the tuned instances take wide indices, and skip those beyond 32 bits", "[medium]") {
    for (const char* dtype : {"f32", "f64", "c64"}) {
        for (const std::string& format : formats)
            Sweep("spmv").check(modest + format + "index=i64 bad=9 bad_count=1 dtype=" + dtype);
    }
    Sweep matrices("spmm");
    for (const char* dtype : {"f32", "f64", "f16", "bf16"}) {
        matrices.check(modest + "n=8 index=i64 bad=9 bad_count=1 dtype=" + dtype);
        CHECK(matrices.ran(std::string("wide_") + dtype));
    }
}

TEST_CASE("the sampled product, over long and empty rows, padding and batches", "[medium]") {
    for (const std::string& format : formats) {
        Sweep("sddmm").check_repeatable(skewed + format + "n=8 padding=5 pad_with=out_of_range bad=4 bad_count=1");
        for (const char* batched : {"all", "values", "none"})
            Sweep("sddmm").check(modest + format +
                                 "n=5 batch=3 alpha=2 beta=0.5 dtype=c64 index=i64 batched=" + batched);
    }
    Sweep("spmv").check(skewed + "transpose=1 atomics=1 padding=5 bad=4 bad_count=1 beta=2");
}

TEST_CASE("an order serves new values, and is not taken for other indices", "[medium]") {
    for (const std::string& format : formats) {
        Sweep("sparse_order").check(modest + format + "transpose=1 padding=3 bad=2 bad_count=1");
        Sweep("spmm").check_repeatable(modest + format + "n=4 transpose=1 order=1 padding=3 bad=2 bad_count=1");
    }
    // The last entry is padding at first, so it does not meet the infinity.
    const auto problem =
        testing::make("spmv", "format=coo sorted=0 order=1 bad_count=1",
                      with(coordinates({2, 2}, {1, 0, 0}, {1, 1, 0}, {3, 2, 0}), "x", reals(CW_F32, {HUGE_VAL, 1})));
    const auto& a = problem->args<cw_spmv_args>().a;
    const auto run = [&](const auto& change) {
        problem->reset();
        change();
        const size_t bytes = problem->workspace_size(nullptr);
        const crosswave::Buffer workspace(testing::handle(), bytes);
        problem->enqueue(nullptr, workspace.data(), bytes, nullptr);
        crosswave::check(cw_stream_synchronize(testing::handle(), nullptr));
        return numbers_of(*problem, "y");
    };
    CHECK(run([] {}) == Numbers{2, 3});
    const float values[] = {5, 2, 1};
    CHECK(run([&] { upload(a.values, values, sizeof values); }) == Numbers{HUGE_VAL, 5});
    const double counted = numbers_of(*problem, "bad_count")[0];
    const int32_t rows[] = {0, 1, 0};
    CHECK(std::isnan(run([&] { upload(a.rows, rows, sizeof rows); })[1]));
    CHECK(numbers_of(*problem, "bad_count")[0] == counted + 1);
}

TEST_CASE("empty and unit sizes", "[small]") {
    for (const std::string& format : formats) {
        for (const char* sizes : {"m=0 k=5", "m=5 k=0", "m=5 k=5 density=0", "m=1 k=1", "m=5 k=0 padding=2",
                                  "m=3 k=3 density=0 padding=4"}) {
            const std::string keys = format + sizes;
            Sweep("spmv").check(keys + " beta=2 atomics=1");
            Sweep("spmv").check(keys + " transpose=1 plan=1");
            Sweep("sparse_to_dense").check(keys);
            Sweep("sparse_convert").check(keys + " transpose=1");
        }
    }
    for (const char* keys : {"n=0", "batch=0", "n=1", "n=4 alpha=0 beta=3", "n=3 density=0 c.pad=1"}) {
        Sweep("spmm").check(std::string("m=5 k=4 ") + keys);
    }
    for (const char* keys : {"m=0 k=5 capacity=3", "m=5 k=0", "m=1 k=1 density=1", "m=4 k=4 density=0.5 capacity=0"}) {
        Sweep("sparse_from_dense").check(keys);
        Sweep("sparse_from_dense").check(std::string("format=coo ") + keys);
    }
}

TEST_CASE("a matrix with no entries may have null arrays", "[small]") {
    const auto problem = testing::make("spmv", "m=3 k=4 density=0 beta=2", {{"y", reals(CW_F32, {1, 2, 3})}});
    auto args = problem->args<cw_spmv_args>();
    args.a.rows.data = args.a.columns.data = args.a.values.data = nullptr;
    crosswave::run(testing::handle(), args);
    CHECK(numbers_of(*problem, "y") == Numbers{2, 4, 6});
}

TEST_CASE("a triangle stored by column", "[small]") {
    const Files files = coordinates({3, 3}, {0, 1, 2, 1, 2, 2}, {0, 0, 0, 1, 1, 2}, Numbers(6, 1));
    check_exactly("spmv", "format=coo sorted=0 atomics=1", with(files, "x", reals(CW_F32, {1, 1, 1})), "y", {1, 2, 3});
}

TEST_CASE("both kinds of padding are harmless", "[small]") {
    const Files diagonal = coordinates({2, 2}, {0, 1}, {0, 1}, {5, 7});
    const Files corner = with(coordinates({2, 2}, {0, 1}, {1, 1}, {5, 7}), "x", reals(CW_F32, {INFINITY, 2}));
    for (const std::string& format : formats) {
        for (const char* padding : {"padding=1 pad_with=zeros", "padding=1 pad_with=out_of_range"}) {
            check_exactly("sparse_to_dense", format + padding, diagonal, "dense", {5, 0, 0, 7});
            check_exactly("spmv", format + padding + " atomics=1", corner, "y", {10, 14});
        }
    }
    // Zeros at (0, 0) that are not padding, where a search for the padding would look first.
    const Files leading = coordinates({2, 1}, {0, 0, 0, 0, 0, 1}, Numbers(6, 0), {0, 0, 0, 0, 0, 3});
    check_exactly("spmv", "format=coo padding=2", with(leading, "x", reals(CW_F32, {2})), "y", {0, 6});
}

TEST_CASE("from dense keeps NaN and subnormals, and drops negative zero", "[small]") {
    for (const std::string& dtype : value_types) {
        const double tiny = dtype == "f16" ? 0x1p-24 : dtype == "f64" || dtype == "c128" ? 0x1p-1074 : 0x1p-133;
        const Files files = {{"dense", reals(CW_F64, {-0.0, NAN, 0, tiny, -0.0, -1}, {2, 3})}};
        check_exactly("sparse_from_dense", "capacity=4 dtype=" + dtype, files, "b_columns", {1, 0, 2, 0});
        check_exactly("sparse_from_dense", "capacity=2 dtype=" + dtype, files, "b_rows", {0, 1, 2});
        check_exactly("sparse_from_dense", "capacity=2 dtype=" + dtype, files, "count", {3});
    }
}

TEST_CASE("uneven rows in every format, transposed or not", "[medium]") {
    for (const std::string& format : formats) {
        for (const char* keys : {"", "transpose=1 padding=40"}) {
            Sweep("spmv").check_repeatable(skewed + format + keys);
            Sweep("spmm").check_repeatable(modest + format + keys + " n=12 dtype=bf16 out_dtype=f32");
        }
        Sweep("spmm").check_repeatable(skewed + format + "n=4");
    }
    Sweep("spmv").check_repeatable(
        "pattern=skewed m=8 k=500 longest=150000 format=coo"); // more tiles than a wave has lanes
    Sweep("spmm").check_repeatable("pattern=skewed m=8 k=50 longest=20000 n=12 dtype=f64");
    Sweep("spmv").check("pattern=skewed m=50 k=50 longest=9 format=coo padding=70000");
}

TEST_CASE("rows of every length", "[medium]") {
    for (const char* density : {"0.002", "0.01", "0.03", "0.08", "0.2", "0.5", "1"}) {
        Sweep("spmv").check(std::string("m=70 k=512 hint=1 trusted=1 density=") + density);
    }
    Sweep("spmv").check("pattern=stencil7 side=9 trusted=1 format=coo");
    Sweep("spmv").check("pattern=rmat levels=9 trusted=1 transpose=1");
    for (const char* n : {"8", "36", "64", "132"}) Sweep("spmm").check(std::string("m=9 k=200 density=0.48 n=") + n);
}

TEST_CASE("every type and mix of types", "[medium]") {
    std::vector<std::string> mixes = {"dtype=f32 dense_dtype=f64",
                                      "dtype=f32 dense_dtype=c64 alpha_imaginary=2 beta_imaginary=-1",
                                      "dtype=f64 dense_dtype=c128",
                                      "dtype=c64 dense_dtype=f64 out_dtype=c128",
                                      "dtype=f32 compute=f64",
                                      "dtype=f32 compute=c128",
                                      "dtype=f16 dense_dtype=bf16 out_dtype=f32",
                                      "index=i64",
                                      "row_index=i64",
                                      "format=coo index=i64 row_index=i32"};
    for (const std::string& dtype : value_types) mixes.push_back("dtype=" + dtype);
    for (const std::string& mix : mixes) {
        Sweep("spmv").check(modest + mix + " alpha=-0.5 beta=1.5 atomics=1 trusted=1");
        Sweep("spmm").check("m=30 k=20 n=8 transpose=1 alpha=2 beta=-1 atomics=1 trusted=1 " + mix);
    }
}

TEST_CASE("batches", "[medium]") {
    for (const std::string& format : formats) {
        for (const char* keys :
             {"batched=all padding=3", "batched=all transpose=1 b.order=0,2,1", "batched=values share_b=1",
              "batched=none beta=1 c.order=1,0,2", "batched=none transpose=1 plan=1"}) {
            Sweep("spmm").check("pattern=skewed m=40 k=30 longest=1100 n=4 batch=3 atomics=1 " + format + keys);
        }
    }
}

TEST_CASE("any alignment and any strides", "[medium]") {
    for (const char* keys :
         {"a_values.offset=1 a_columns.offset=3 a_rows.offset=1", "a_values.step=3", "a_values.strides=0",
          "format=coo a_rows.step=2 a_columns.step=2", "format=coo sorted=0 a_rows.step=2 a_values.step=2"}) {
        Sweep("spmv").check(modest + keys + " atomics=1");
        Sweep("sparse_to_dense").check(std::string("m=20 k=30 ") + keys);
        Sweep("sparse_convert")
            .check(modest + keys + " b_values.step=2 b_rows.step=3 b_columns.offset=1 positions.step=2");
    }
    for (const char* keys : {"x.step=3 y.step=2 beta=1", "x.strides=0", "x.offset=1 y.offset=1 y.step=5"}) {
        Sweep("spmv").check(modest + keys + " atomics=1 trusted=1");
    }
    for (const char* keys :
         {"b.order=1,0 c.order=1,0", "b.order=1,0", "c.order=1,0 beta=2", "b.pad=4 c.pad=8", "b.pad=1", "c.offset=1",
          "b.strides=0,1", "b.strides=1,0", "n=7", "n=1 b.pad=2", "c.step=2"}) {
        Sweep("spmm").check(std::string("m=40 k=30 n=8 atomics=1 trusted=1 ") + keys);
    }
    for (const char* keys : {"dense.order=1,0", "dense.offset=1", "dense.pad=3", "dense.step=2"}) {
        Sweep("sparse_to_dense").check(std::string("m=20 k=32 trusted=1 ") + keys);
        Sweep("sparse_from_dense").check(std::string("m=20 k=32 b_values.step=2 b_columns.step=3 ") + keys);
    }
    Sweep("sparse_from_dense").check("m=20 k=32 density=0.4 dense.strides=0,1");
}

TEST_CASE("a plan keeps its own copy", "[medium]") {
    for (const std::string& format : formats) {
        const auto problem = testing::make("spmv", modest + format + "plan=1 transpose=1 padding=9 index=i64");
        for (const char* name : {"a_values", "a_rows", "a_columns"}) {
            const problems::Operand& operand = problem->operand(name);
            crosswave::check(
                cw_fill(testing::handle(), operand.tensor().data, 0x7F, operand.values().byte_count(), nullptr));
        }
        Sweep("spmv").check(*problem);
    }
}

TEST_CASE("conversions of every type", "[medium]") {
    for (const std::string& dtype : value_types) {
        const std::string type = "dtype=" + dtype + " ";
        Sweep("sparse_to_dense").check_repeatable(type + "pattern=skewed m=12 k=40 longest=1500");
        Sweep("sparse_to_dense").check(type + "m=2 k=8200 density=0.2 format=coo trusted=1");
        Sweep("sparse_from_dense").check(type + "m=3 k=4200 density=0.1 format=coo out_index=i64");
        Sweep("sparse_convert").check(type + modest + "transpose=1 padding=5");
    }
    for (const char* keys : {"capacity=40", "capacity=3000", "capacity=3000 format=coo out_pad_with=out_of_range"}) {
        Sweep("sparse_from_dense").check(std::string("m=30 k=200 density=0.3 ") + keys);
    }
    for (const std::string& format : formats) {
        for (const char* keys : {"", "sort_columns=1", "transpose=1 sort_columns=1", "out_format=coo out_index=i64",
                                 "out_format=coo out_pad_with=out_of_range pad_with=out_of_range sort_columns=1"}) {
            Sweep("sparse_convert").check_repeatable(skewed + format + keys + " padding=7");
        }
    }
}

// The COO matrix that a problem has written, as the file of another.
Files result_of(Problem& problem, const Numbers& shape) {
    problem.run(nullptr);
    return coordinates(shape, numbers_of(problem, "b_rows"), numbers_of(problem, "b_columns"),
                       numbers_of(problem, "b_values"));
}

TEST_CASE("seeded round trips", "[medium]") {
    problems::Random random(2026);
    for (int round = 0; round < (testing::on_emulator() ? 4 : 40); ++round) {
        INFO("round " << round);
        const int64_t m = random.integer(1, 40);
        const int64_t k = random.integer(1, 150);
        const double density = random.uniform(0.05, 1);
        Numbers dense(m * k); // small whole numbers, so that every order of summation gives the same result
        Numbers x(k);
        Numbers y(m);
        for (double& number : x) number = static_cast<double>(random.integer(-9, 9));
        for (int64_t index = 0; index < m * k; ++index) {
            dense[index] = index == 0 || random.chance(density) ? static_cast<double>(random.integer(1, 9)) : 0;
            y[index / k] += dense[index] * x[index % k];
        }
        const Numbers shape = {static_cast<double>(m), static_cast<double>(k)};
        const Files a = result_of(
            *testing::make("sparse_from_dense", "format=coo", {{"dense", reals(CW_F32, dense, {m, k})}}), shape);
        const Files turned =
            result_of(*testing::make("sparse_convert", "transpose=1 out_format=coo", a), {shape[1], shape[0]});
        const std::string shuffled = "format=coo sorted=0 shuffle=1 seed=" + std::to_string(round);

        check_exactly("sparse_to_dense", shuffled, a, "dense", dense);
        check_exactly("spmv", shuffled + " atomics=1", with(a, "x", reals(CW_F32, x)), "y", y);
        check_exactly("spmv", "transpose=1", with(turned, "x", reals(CW_F32, x)), "y", y);
        const Files back = result_of(
            *testing::make("sparse_convert", shuffled + " transpose=1 sort_columns=1 out_format=coo", turned), shape);
        for (const auto& [name, original] : a) CHECK(back.at(name).floats() == original.floats());
    }
}

TEST_CASE("seeded random products", "[medium]") {
    problems::Random random(2027);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int round = 0; round < (testing::on_emulator() ? 12 : 150); ++round) {
        std::string keys = "pattern=skewed atomics=1 bad_count=1 seed=" + number(0, 999);
        keys += " m=" + number(1, 500);
        keys += " k=" + number(1, 500);
        keys += " longest=" + number(0, 3000);
        keys += " " + formats[random.integer(0, 2)];
        keys += random.pick({"", "", "dtype=f64", "dtype=c64", "dtype=f16"});
        for (const char* option : {" transpose=1", " beta=0.5", " padding=33", " bad=9", " plan=1", " index=i64"}) {
            if (random.chance(0.3)) keys += option;
        }
        round % 2 == 0 ? Sweep("spmv").check(keys) : Sweep("spmm").check(keys + random.pick({" n=3", " n=8"}));
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    for (const auto& [operation, keys] : {std::pair{"spmv", modest + "format=coo sorted=0 padding=5"},
                                          {"spmm", modest + "n=8 transpose=1 plan=1"},
                                          {"sparse_to_dense", "m=20 k=50 format=coo sorted=0"},
                                          {"sparse_from_dense", "m=20 k=50 capacity=90"},
                                          {"sparse_convert", skewed + "sort_columns=1"}}) {
        testing::check_in_graph(operation, keys);
        testing::check_in_threads(operation, keys);
    }
    testing::check_in_threads("spmv",
                              "m=600 k=600 density=0.1 transpose=1 trusted=1"); // the vendor's, where there is one
}

TEST_CASE("a trusted product can be captured, unless hipSPARSE is forced", "[medium]") {
    const auto problem = testing::make("spmv", "m=600 k=600 density=0.1 transpose=1 trusted=1");
    testing::check_in_graph(*problem, nullptr);
    if (std::ranges::count(crosswave::instances(testing::handle(), "spmv"), "hipsparse") == 0) return;
    auto args = problem->args<cw_spmv_args>();
    args.instance = "hipsparse";
    const crosswave::Stream stream(testing::handle());
    const crosswave::Buffer workspace(testing::handle(), problem->workspace_size(args.instance));
    const crosswave::Graph graph(testing::handle(), stream, [&] {
        testing::check_failure(cw_spmv(testing::handle(), &args, workspace.data(), workspace.bytes(), stream),
                               CW_UNSUPPORTED, "cannot be captured");
    });
}

TEST_CASE("the choice of instance, and workspace that is linear in the entries", "[host]") {
    int devices = 0;
    for (const auto& [name, units, kibibytes] :
         {std::tuple{"gfx942:sramecc+:xnack-", 304, 64}, {"gfx1100", 48, 64}, {"sm_90", 132, 227}}) {
        const auto device = testing::described(name, units, kibibytes);
        if (!device) continue;
        ++devices;
        constexpr int64_t size = 1 << 21;
        constexpr int64_t entries = 27 * size;
        auto args = crosswave::make_args<cw_spmv_args>();
        args.a = {CW_SPARSE_CSR,
                  0,
                  size,
                  size,
                  0,
                  crosswave::tensor(nullptr, CW_F32, {entries}),
                  crosswave::tensor(nullptr, CW_I32, {size + 1}),
                  crosswave::tensor(nullptr, CW_I32, {entries})};
        args.x = args.y = crosswave::tensor(nullptr, CW_F32, {size});
        const auto chosen = [&](size_t workspace_bytes = SIZE_MAX) {
            const std::vector<cw_candidate> candidates = crosswave::explain(*device, args, workspace_bytes);
            const auto found = std::ranges::find(candidates, 1, &cw_candidate::selected);
            return std::string(found != candidates.end() ? found->instance : "");
        };
        CHECK(chosen() == "balanced_f32");
        CHECK(chosen(0) == "rows_f32");
        CHECK(crosswave::workspace_size(*device, args) < entries / 16);
        args.transpose = 1;
        CHECK(chosen() == "segments_f32");
        CHECK(chosen(0) == ""); // neither atomics nor the vendor's library, unless the caller asks
        CHECK(crosswave::workspace_size(*device, args) < 28 * entries);
        args.allow_atomics = 1;
        CHECK(chosen() == "atomic_transposed");
    }
    if (testing::on_emulator()) CHECK(devices > 0);
}

} // namespace
