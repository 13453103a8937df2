// Real matrices, and sizes beyond 32 bits.
#include "ops/sparse/cases.hpp"
#include "problems/io/matrix_market.hpp"

namespace {

using namespace sparse_cases;
using testing::Sweep;

TEST_CASE("offsets and indices beyond 32 bits", "[medium]") {
    Sweep("spmv").check("m=2 k=2 atomics=1 x.strides=4294967296");
    Sweep("spmv").check("m=2 k=2 atomics=1 y.strides=4294967296");
    Sweep("spmv").check("m=1 k=2 format=coo transpose=1 a_values.strides=4294967296");
    Sweep("spmm").check("m=2 k=2 n=4 b.strides=4294967296,1");
    Sweep("spmm").check("m=2 k=8 n=4 b.strides=268435456,1");
    Sweep("spmm").check("m=2 k=2 n=4 c.strides=4294967296,1");
    Sweep("sparse_to_dense").check("m=2 k=4 dense.strides=4294967296,1");
    Sweep("sparse_from_dense").check("m=2 k=4 density=0.7 dense.strides=4294967296,1");
    for (const char* keys : {"m=17179869184 k=100000", "m=100000 k=17179869184 transpose=1"}) {
        Sweep("sparse_convert")
            .check(std::string(keys) + " density=2e-12 format=coo sorted=0 index=i64 out_index=i64 "
                                       "out_format=coo sort_columns=1 padding=2 bad=5");
    }
}

TEST_CASE("real matrices", "[data]") {
    for (const auto& [name, entries] : {std::pair{"west0479", 1910},
                                        {"bcsstk13", 83883},
                                        {"zenios", 27191},
                                        {"adder_dcop_05", 11097},
                                        {"Erdos971", 2628},
                                        {"lp_e226", 2768},
                                        {"young1c", 4089},
                                        {"Ragusa16", 81}}) {
        INFO(name);
        const Files files =
            problems::read_matrix_market(testing::data_path(std::string("matrices/") + name + ".mtx"), "a");
        REQUIRE(files.at("a.values").count() == entries);
        const bool complex = problems::is_complex(files.at("a.values").dtype());
        const auto check = [&](const char* operation, const std::string& keys) {
            INFO(operation << " " << keys);
            Sweep(operation).check(*testing::make(operation, keys, files));
        };
        for (const std::string& format : formats) {
            for (const char* transpose : {"transpose=0", "transpose=1"}) {
                const std::string keys = format + transpose + " atomics=1 trusted=1";
                check("spmv", keys);
                check("spmv", keys + (complex ? " dtype=c64" : " dtype=f32"));
                check("spmm", keys + " n=2");
                check("sparse_convert", format + transpose + " sort_columns=1");
            }
            if (files.at("a.shape").integer_at(0) < 500 || !testing::on_emulator())
                check("sparse_to_dense", format + "trusted=1");
        }
    }
}

TEST_CASE("more than 2^31 entries", "[large]") {
    // Every byte of the columns is 0, and of the values 0x3C, but for a tail that is a small problem of its own.
    const auto alone = testing::make("spmv", "m=50 k=60 dtype=f16 out_dtype=f32 row_index=i64");
    const cw_spmv_args small = alone->args<cw_spmv_args>();
    const int64_t tail = small.a.values.sizes[0];
    constexpr int64_t head = (int64_t{1} << 32) + 77;
    cw_handle handle = testing::handle();
    const crosswave::Buffer values(handle, 2 * (head + tail));
    const crosswave::Buffer columns(handle, 4 * (head + tail));
    crosswave::check(cw_fill(handle, values.data(), 0x3C, values.bytes(), nullptr));
    crosswave::check(cw_fill(handle, columns.data(), 0, columns.bytes(), nullptr));
    std::vector<int64_t> offsets = {0};
    for (const double offset : numbers_of(*alone, "a_rows")) offsets.push_back(head + static_cast<int64_t>(offset));
    const crosswave::Buffer rows(handle, offsets);
    const crosswave::Buffer y(handle, 51 * sizeof(float));

    cw_spmv_args args = small;
    args.a.row_count = 51;
    args.a.rows = crosswave::tensor(rows.data(), CW_I64, {52});
    args.a.columns = crosswave::tensor(columns.data(), CW_I32, {head + tail});
    args.a.values = crosswave::tensor(values.data(), CW_F16, {head + tail});
    args.y = crosswave::tensor(y.data(), CW_F32, {51});
    upload(args.a.columns, small.a.columns.data, 4 * tail, 4 * head);
    upload(args.a.values, small.a.values.data, 2 * tail, 2 * head);
    crosswave::run(handle, args, crosswave::Buffer(handle, crosswave::workspace_size(handle, args)));

    upload(small.y, static_cast<float*>(y.data()) + 1, 50 * sizeof(float));
    CHECK(alone->verify() == "");
    const double first = static_cast<double>(head) * (1 + 0x3C / 1024.0) * alone->operand("x").values().at(0);
    CHECK(std::abs(y.download<float>()[0] / first - 1) < 0x1p-24 * (1 << 17)); // the terms that one lane adds
}

TEST_CASE("sorts and scans of many blocks", "[large]") {
    Sweep("sparse_convert").check("pattern=rmat levels=17 format=coo sorted=0 sort_columns=1");
    Sweep("sparse_convert")
        .check("m=17179869184 k=100000 density=1e-9 format=coo sorted=0 index=i64 out_index=i64 out_format=coo");
    Sweep("sparse_from_dense").check("m=1000000 k=3 density=0.3");
    Sweep("spmm").check("m=3 k=3 n=4 batch=70000 batched=values transpose=1");
}

} // namespace
