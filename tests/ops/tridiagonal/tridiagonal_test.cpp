#include "crosswave/tridiagonal.h"

#include <array>
#include <utility>

#include "support/testing.hpp"

namespace {

using problems::Array;
using problems::Files;
using problems::Sizes;
using testing::Sweep;

constexpr const char* operation = "tridiagonal";
const std::vector<std::string> every_type = {" dtype=f32", " dtype=f64", " dtype=c64", " dtype=c128"};

Array array_of(const Sizes& sizes, const std::vector<double>& values) {
    Array array(CW_F64, sizes);
    for (int64_t index = 0; index < array.count(); ++index) array.set(index, values[index % values.size()]);
    return array;
}

std::vector<float> result(problems::Problem& problem, const char* operand = "x") {
    return problem.operand(operand).download().floats();
}

// Empty if this build has none.
std::string vendor_instance() {
    for (const std::string& instance : crosswave::instances(testing::handle(), operation)) {
        if (instance.ends_with("sparse")) return instance;
    }
    return "";
}

TEST_CASE("every instance of ours runs", "[small]") {
    Sweep sweep(operation);
    sweep.check_repeatable("batch=3 m=37 n=3 matrix=random singular=1 flags=1");
    sweep.check("m=4200 n=2 matrix=random in_place=1");
    sweep.check("batch=3 m=22 n=3 dtype=f64 matrix=random corners=nan");
    sweep.check("m=600 n=2 dtype=c128 matrix=random");
    for (const std::string& instance : crosswave::instances(testing::handle(), operation)) {
        INFO(instance);
        CHECK((sweep.ran(instance) || instance == vendor_instance()));
    }
}

TEST_CASE("a zero diagonal, alone and in a batch", "[small]") {
    for (const int64_t batch : {1, 3}) {
        const auto problem = testing::make(operation, "dtype=f32",
                                           {{"dl", array_of({4}, {0, 1, 1, 1})},
                                            {"d", array_of({batch, 4}, {0})},
                                            {"du", array_of({4}, {1, 1, 1, 0})},
                                            {"b", array_of({batch, 4, 1}, {2, 4, 6, 3})}});
        problem->run(nullptr);
        CHECK(result(*problem) == array_of({batch, 4}, {1, 2, 3, 4}).floats());
    }
}

TEST_CASE("empty and tiny sizes", "[small]") {
    Sweep sweep(operation);
    for (const char* keys : {"m=0", "m=0 batch=2 flags=1", "m=8 n=0", "m=8 n=0 batch=2 singular=1 flags=1",
                             "m=8 batch=0 flags=1", "m=1", "m=2 n=2 matrix=hollow", "m=1 batch=3 singular=1 flags=1"}) {
        sweep.check(keys);
    }
}

TEST_CASE("every type on every kind of matrix", "[medium]") {
    Sweep sweep(operation);
    for (const std::string& type : every_type) {
        for (const char* kind : {"dominant", "random", "scaled", "hollow", "poisson", "helmholtz", "neumann"}) {
            sweep.check("flags=1 batch=3 m=252 n=3 matrix=" + (kind + type));
            sweep.check("flags=1 m=4400 n=2 matrix=" + (kind + type));
        }
    }
}

TEST_CASE("every length around a leaf and a tile", "[medium]") {
    Sweep sweep(operation);
    for (int m = 1; m <= 20; ++m) {
        sweep.check("batch=2 matrix=random corners=nan dtype=c128 m=" + std::to_string(m));
        sweep.check("batch=2 n=2 matrix=hollow corners=nan flags=1 m=" + std::to_string(m)); // singular if m is odd
    }
    for (const int m : {2044, 2047, 2048, 2049, 2052, 4092, 4096, 4097, 4100}) {
        sweep.check("n=2 matrix=random corners=nan m=" + std::to_string(m));
    }
}

TEST_CASE("three levels", "[medium]") {
    Sweep sweep(operation);
    sweep.check_repeatable("m=530000 matrix=random");
    sweep.check("m=17000 n=4 dtype=c128 layout=rows matrix=random");
}

TEST_CASE("layouts, alignments and strides", "[medium]") {
    Sweep sweep(operation);
    for (const char* shape : {"batch=5 m=72 n=5 ", "batch=2 m=700 n=9 ", "batch=37 m=300 "}) {
        for (const char* keys :
             {"in_place=1 x.pad=3", "in_place=1 x.pad=4", "layout=rows", "layout=rows in_place=1", "layout=interleaved",
              "layout=interleaved dtype=c64", "b.order=0,1,2 x.order=1,2,0", "dl.offset=1",
              "b.offset=3 x.offset=1 dtype=f64", "d.step=3 du.pad=1 b.step=2 x.step=5", "broadcast=matrix",
              "broadcast=b", "b.strides=0,0,0", "transpose=1 corners=nan",
              "transpose=1 corners=nan dl.offset=3 du.offset=1", "transpose=1 dtype=c128 dl.step=2"}) {
            sweep.check(std::string("matrix=random flags=1 singular=1 ") + shape + keys);
        }
    }
}

TEST_CASE("constant diagonals from one element each", "[medium]") {
    const Files files = {{"dl", array_of({300}, {-1})}, {"d", array_of({300}, {3})}, {"du", array_of({300}, {-1})}};
    Sweep(operation).check(*testing::make(operation, "n=2 dl.strides=0 d.strides=0 du.strides=0", files));
}

// Plain partial pivoting loses three digits on some of these, such as (-1, 0.99, 1), though they are well conditioned.
TEST_CASE("constant diagonals cause no growth", "[medium]") {
    constexpr int64_t batch = 83;
    constexpr int64_t m = 200;
    Array d(CW_F64, {batch, m});
    for (int64_t system = 0; system < batch; ++system) {
        for (int64_t row = 0; row < m; ++row) d.set(system * m + row, 0.0495 * static_cast<double>(system) - 2.03);
    }
    for (const std::string& type : every_type) {
        for (const double lower : {-1.0, -0.98, 1.0}) {
            INFO("dl = " << lower << type);
            const Files files = {{"dl", array_of({m}, {lower})}, {"d", d}, {"du", array_of({m}, {1})}};
            Sweep(operation).check(*testing::make(operation, type, files));
        }
    }
}

TEST_CASE("many rounds of columns on one factorisation", "[medium]") {
    const crosswave::Handle few_units = testing::emulated_with_units(2);
    Sweep sweep(operation, few_units);
    const int scale = testing::on_emulator() ? 1 : 67;
    const auto columns = [&](int count) { return " matrix=random n=" + std::to_string(count * scale); };
    sweep.check_repeatable("m=4096 in_place=1" + columns(13));
    sweep.check("m=4200" + columns(7));
    sweep.check("m=2100 dtype=f64 in_place=1" + columns(3));
    sweep.check("m=20" + columns(1100));
    sweep.check("m=600 layout=rows" + columns(70));
    sweep.check("batch=3 m=300 dtype=c64 singular=2 flags=1" + columns(9));
}

TEST_CASE("offsets beyond 32 bits", "[medium]") {
    Sweep sweep(operation);
    sweep.check("m=2 d.strides=4294967296 b.strides=4294967296,1");
    sweep.check("m=8 n=2 x.strides=1,4294967296");
    sweep.check("batch=2 m=8 du.strides=4294967296,1 flags=1 singular.strides=4294967296");
}

TEST_CASE("singular systems are flagged one by one", "[medium]") {
    Sweep sweep(operation);
    sweep.check("batch=300 m=50 singular=0,17,299 flags=1 flag_dtype=bool");
    sweep.check("batch=3 m=999 n=4 singular=1 flags=1 flag_dtype=u8 singular.step=3 dtype=f64");
    sweep.check("batch=3 m=100 singular=1"); // NaN even with no flags
    sweep.check("batch=2 m=33000 singular=1 flags=1 matrix=poisson");
    sweep.check("m=33000 matrix=neumann flags=1 dtype=c64");

    const crosswave::Handle one_unit = testing::emulated_with_units(1); // more suspects in a block than it has teams
    Sweep(operation, one_unit).check("batch=200 m=200 matrix=neumann flags=1");
    Sweep(operation, one_unit).check("batch=150 m=1000 matrix=poisson singular=3,77,149 flags=1");
}

TEST_CASE("more parts of a determinant than a team has threads", "[large]") {
    Sweep(operation).check("m=5000000 matrix=neumann flags=1");
    Sweep(operation).check("m=5000000 matrix=random flags=1");
}

// The flag of a system that is the identity but for a block [[a, b], [c, d]] whose first row is `row`.
float flag_with_block(const std::string& type, int64_t row, const std::array<double, 4>& block) {
    Files files = {{"dl", array_of({40}, {0})}, {"d", array_of({40}, {1})}, {"du", array_of({40}, {0})}};
    files["d"].set(row, block[0]);
    files["du"].set(row, block[1]);
    files["dl"].set(row + 1, block[2]);
    files["d"].set(row + 1, block[3]);
    const auto problem = testing::make(operation, "flags=1" + type, files);
    problem->run(nullptr);
    const float flag = result(*problem, "singular")[0];
    CHECK(std::isnan(result(*problem)[39 - row]) == (flag == 1));
    return flag;
}

TEST_CASE("singular means singular, not small", "[medium]") {
    for (const std::string& type : every_type) {
        for (const int64_t row : {0, 3, 7, 38}) {
            INFO("row " << row << type);
            CHECK(flag_with_block(type, row, {0, 0, 1, 1}) == 1);
            CHECK(flag_with_block(type, row, {0, 1, 0, 1}) == 1);
            CHECK(flag_with_block(type, row, {41, 287, 47, 329}) == 1);
            CHECK(flag_with_block(type, row, {0x1p-60 * 49, 0x1p-60 * 11, 0x1p70 * 147, 0x1p70 * 33}) == 1);
            CHECK(flag_with_block(type, row, {1, 1, 1, 1 + 0x1p-20}) == 0);
            CHECK(flag_with_block(type, row, {1, 1e-25, 1, 2e-25}) == 0);
            CHECK(flag_with_block(type, row, {1e-30, 0, 0, 1e30}) == 0);
        }
    }
}

// Every instance must give this flag, and NaN exactly if it is set.
void check_flag(const std::string& keys, const Files& files, bool singular) {
    INFO(keys);
    const auto problem = testing::make(operation, "flags=1 n=2 " + keys, files);
    for (const cw_candidate& candidate : crosswave::explain(testing::handle(), problem->args<cw_tridiagonal_args>())) {
        if (candidate.refusal != nullptr) continue;
        INFO(candidate.instance);
        problem->run(candidate.instance);
        CHECK(result(*problem, "singular")[0] == (singular ? 1 : 0));
        CHECK(std::isnan(result(*problem)[0]) == singular);
    }
}

// Each row sums to zero. The rates are those of the first half, and exchanged in the second if the drift `turns`.
Files drifting(int64_t m, double down, double up, bool turns) {
    Files files = {{"dl", array_of({m}, {0})}, {"d", array_of({m}, {0})}, {"du", array_of({m}, {0})}};
    for (int64_t row = 0; row < m; ++row) {
        if (turns && row == m / 2) std::swap(down, up);
        files["dl"].set(row, row > 0 ? down : 0);
        files["du"].set(row, row + 1 < m ? up : 0);
        files["d"].set(row, -files["dl"].at(row) - files["du"].at(row));
    }
    return files;
}

// A null vector that is tiny at the unknowns which are eliminated last leaves every pivot large.
TEST_CASE("singular systems with no small pivot are flagged", "[medium]") {
    for (const std::string& type : every_type) {
        for (const int64_t m : {20, 333, 2500}) {
            INFO("m = " << m);
            for (const char* transpose : {"transpose=0", "transpose=1"}) {
                check_flag(transpose + type, drifting(m, 5, 7, false), true);
                check_flag(transpose + type, drifting(m, 0.375, 1029, true), true);
            }
        }
    }
    check_flag("transpose=1 dtype=f64", drifting(33000, 5, 7, true), true);
}

TEST_CASE("regular systems whose determinants have a pattern are solved", "[medium]") {
    const auto constant = [](int64_t m, double lower, double diagonal, double upper) {
        return Files{{"dl", array_of({m}, {lower})}, {"d", array_of({m}, {diagonal})}, {"du", array_of({m}, {upper})}};
    };
    for (const std::string& type : every_type) {
        // The determinant is (2^(m + 1) - 1) / 3, a multiple of 2^31 - 1 or 2^61 - 1.
        for (const int64_t m : {61, 121})
            Sweep(operation).check(*testing::make(operation, type, constant(m, -2, 1, 1)));
        for (const double large : {0x1p31, 0x1p61, 0x1p93}) CHECK(flag_with_block(type, 7, {1, large, 1, 1}) == 0);
        CHECK(flag_with_block(type, 7, {0x1p-50 * 41, 0x1p75 * 287, 0x1p-50 * 47, 0x1p75 * 329}) == 1);

        Files leaking = drifting(20, 5, 7, false);
        leaking["d"].set(19, -6);
        check_flag("transpose=1" + type, leaking, false);
    }
}

TEST_CASE("the ends of the exponent's range", "[medium]") {
    for (const auto& [type, size] : std::vector<std::pair<std::string, double>>{
             {"f32", 1e38}, {"f32", 1e-40}, {"c64", 1e38}, {"c64", 1e-40}, {"f64", 1e307}, {"c128", 1e-300}}) {
        INFO(type << " at " << size);
        const Files files = {{"dl", array_of({50}, {size})},
                             {"d", array_of({50}, {3 * size, -3 * size})},
                             {"du", array_of({50}, {-size})},
                             {"b", array_of({50}, {size, 2 * size, -size})}};
        Sweep(operation).check(*testing::make(operation, "flags=1 dtype=" + type, files));
    }
}

TEST_CASE("NaN and infinity stay in their own system and column", "[medium]") {
    Array d = array_of({4, 100}, {2, -3, 2.5});
    Array b = array_of({4, 100, 3}, {1, -2, 3, 0.5, 7});
    d.set(150, NAN);
    b.set(2 * 300 + 31, INFINITY);
    const auto problem = testing::make(operation, "dtype=f32 flags=1", {{"d", d}, {"b", b}});
    Sweep(operation).check(*problem); // the reference passes over the spoiled ones
    CHECK(std::isnan(result(*problem)[300 + 150]));
    CHECK_FALSE(std::isfinite(result(*problem)[2 * 300 + 31]));
}

TEST_CASE("seeded random problems", "[medium]") {
    Sweep sweep(operation);
    problems::Random random(2026);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int round = 0; round < (testing::on_emulator() ? 40 : 300); ++round) {
        std::string keys = "flags=1 corners=nan seed=" + number(0, 999);
        keys += " m=" + number(1, random.pick({10, 100, 700, 5000}));
        keys += " n=" + number(1, random.pick({1, 6}));
        keys += " batch=" + number(1, 4);
        keys += every_type[random.integer(0, 3)];
        keys += random.pick({"", " matrix=random", " matrix=random", " matrix=scaled", " matrix=hollow"});
        keys += random.pick({"", "", " layout=rows", " layout=interleaved"});
        keys += random.pick({"", "", " singular=1", " in_place=1"});
        if (keys.find("scaled") == std::string::npos && random.chance(0.3)) keys += " transpose=1";
        for (const char* operand : {" dl", " d", " du", " x"}) {
            if (!random.chance(0.25)) continue;
            keys += operand + std::string(random.pick({".pad=", ".offset=", ".step="}));
            keys += number(1, 5);
        }
        sweep.check(keys);
    }
}

// Entries of -2 to 2 meet every pattern of zeros and ties, and integers tell exactly which matrices are singular.
TEST_CASE("small integer matrices are solved or flagged as their determinant says", "[medium]") {
    problems::Random random(7);
    for (const int64_t m : {3, 8, 9, 21}) {
        constexpr int64_t batch = 500;
        Files files;
        for (const char* name : {"dl", "d", "du"}) {
            Array& array = files[name] = Array(CW_F32, {batch, m});
            for (int64_t index = 0; index < array.count(); ++index) array.set_integer(index, random.integer(-2, 2));
        }
        const auto problem = testing::make(operation, "flags=1", files);
        problem->run(nullptr);
        const std::vector<float> x = result(*problem);
        const std::vector<float> b = result(*problem, "b");
        std::vector<float> singular(batch);
        int unsolved = 0;
        for (int64_t system = 0; system < batch; ++system) {
            const auto entry = [&](const char* name, int64_t row) { return files[name].at(system * m + row); };
            const auto unknown = [&](int64_t row) { return row >= 0 && row < m ? x[system * m + row] : 0.0; };
            double minor = 1;
            double before = 0;
            double largest = 0;
            for (int64_t row = 0; row < m; ++row) {
                before = entry("du", row) * std::exchange(minor, entry("d", row) * minor - entry("dl", row) * before);
                largest = std::max(largest, std::abs(unknown(row)));
            }
            singular[system] = minor == 0 ? 1 : 0;
            for (int64_t row = 0; row < m && minor != 0; ++row) {
                const double product = entry("dl", row) * unknown(row - 1) + entry("d", row) * unknown(row) +
                                       entry("du", row) * unknown(row + 1);
                unsolved += std::abs(product - b[system * m + row]) <= 0x1p-18 * largest ? 0 : 1;
            }
        }
        INFO("m = " << m);
        CHECK(result(*problem, "singular") == singular);
        CHECK(unsolved == 0);
    }
}

TEST_CASE("graphs and threads", "[medium]") {
    testing::check_in_graph(operation, "batch=3 m=100 singular=1 flags=1");
    testing::check_in_graph(operation, "m=5000 n=2 in_place=1 matrix=random");
    testing::check_in_threads(operation, "m=2500 matrix=random");
}

TEST_CASE("bad arguments are refused", "[small]") {
    const auto problem = testing::make(operation, "batch=2 m=8 n=3 flags=1");
    using Args = cw_tridiagonal_args;
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.dl = {}; }, "dl is absent");
    refused([](Args& args) { args.b.data = nullptr; }, "b.data is null");
    refused([](Args& args) { args.d.dtype = CW_F16; }, "d.dtype is f16: it must be f32, f64, c64 or c128");
    refused([](Args& args) { args.x.dtype = CW_F64; }, "x.dtype is f64: it must be f32");
    refused([](Args& args) { args.singular.dtype = CW_F32; }, "singular.dtype is f32");
    refused([](Args& args) { args.d.rank = 0; }, "d.rank is 0");
    refused([](Args& args) { args.x.rank = 1; }, "x.rank is 1: it must be 2 to 3");
    refused([](Args& args) { args.singular.rank = 0; }, "singular.rank is 0");
    refused([](Args& args) { args.du.sizes[1] = 7; }, "du.sizes[1] is 7: it must be 8, d's length");
    refused([](Args& args) { args.b.sizes[1] = 7; }, "b.sizes[1] is 7: it must be 8");
    refused([](Args& args) { args.x.sizes[2] = 2; }, "x.sizes[2] is 2: it must be 3");
    refused([](Args& args) { args.dl.sizes[0] = 3; }, "dl.sizes[0] is 3: it must be 2");
    refused([](Args& args) { args.b.sizes[0] = 3; }, "b.sizes[0] is 3: it must be 2");
    refused([](Args& args) { args.singular.sizes[0] = 1; }, "singular.sizes[0] is 1: it must be 2");
    refused([](Args& args) { args.x.strides[2] = 7; }, "must not overlap"); // an ldb below m
    refused([](Args& args) { args.d.data = args.x.data; }, "must not share memory");
    refused([](Args& args) { args.singular.data = args.x.data; }, "must not share memory");
    refused([](Args& args) { args.b = args.x, args.b.strides[0] = 0; }, "must then be the same");
    refused([](Args& args) { args.transpose = 2; }, "transpose is 2");
    refused([](Args& args) { args.b.sizes[2] = args.x.sizes[2] = 1, args.instance = "general_columns"; },
            "several right-hand sides", CW_UNSUPPORTED);

    const Args args = problem->args<Args>();
    testing::check_failure(cw_tridiagonal(testing::handle(), &args, nullptr, 0, nullptr), CW_WORKSPACE_TOO_SMALL,
                           "workspace_bytes is 0");
}

TEST_CASE("the choice of instance, and a workspace that is a small part of the data", "[host]") {
    for (const auto& [architecture, units, shared] : {std::tuple{"gfx942:sramecc+:xnack-", 304, 64},
                                                      {"gfx1100", 48, 64},
                                                      {"sm_89", 128, 99},
                                                      {"sm_90", 132, 227}}) {
        const auto device = testing::described(architecture, units, shared);
        if (!device) continue;
        const auto choice = [&](int64_t batch, int64_t m, int64_t n) {
            auto args = crosswave::make_args<cw_tridiagonal_args>();
            args.dl = args.d = args.du = crosswave::tensor(nullptr, CW_F32, {batch, m});
            args.x = args.b = crosswave::transposed(crosswave::tensor(nullptr, CW_F32, {batch, n, m}));
            CHECK(crosswave::workspace_size(*device, args) < static_cast<size_t>(batch * m * n * 4 / 50));
            const auto candidates = crosswave::explain(*device, args);
            return std::string(std::ranges::find(candidates, 1, &cw_candidate::selected)->instance);
        };
        INFO(architecture);
        CHECK(choice(1, 1 << 24, 1) == "aligned");
        CHECK(choice(1, int64_t{1} << 50, 1) == "aligned");
        CHECK(choice(65536, 256, 1) == "aligned");
        CHECK(choice(65536, 255, 1) == "general");
        CHECK(choice(1, 4096, 4096) == "aligned_columns");
        CHECK(choice(1, 1 << 20, 64) == "aligned_columns");
    }
}

TEST_CASE("the vendor's gtsv2, when it is forced", "[large]") {
    const std::string vendor = vendor_instance();
    if (vendor.empty()) {
        WARN("this build has no vendor instance");
        return;
    }
    for (const std::string& type : every_type) {
        for (const char* keys : {"m=3", "m=5000 n=3 in_place=1 x.pad=5", "batch=3 m=700 n=2 transpose=1 d.step=2"}) {
            INFO(keys << type);
            const auto problem = testing::make(operation, "corners=nan " + (keys + type));
            CHECK(problem->run(nullptr) != vendor);
            CHECK(problem->run(vendor.c_str()) == vendor);
            CHECK(problem->verify() == "");
        }
    }
    testing::check_refused<cw_tridiagonal_args>(
        *testing::make(operation, "m=8 flags=1"), [&](cw_tridiagonal_args& args) { args.instance = vendor.c_str(); },
        "cannot flag", CW_UNSUPPORTED);
}

// x has these sizes, and its last 40 elements must come out as they do alone. Where they end a longer system, the
// coupling to the rest is cut.
void check_tail(int64_t batch, int64_t m, int64_t n) {
    constexpr int64_t tail = 40;
    INFO("batch=" << batch << " m=" << m << " n=" << n);
    cw_handle handle = testing::handle();
    const auto alone = testing::make(operation, m == 1 ? "batch=40 m=1" : "m=40 matrix=random");
    const cw_tridiagonal_args small = alone->args<cw_tridiagonal_args>();
    const auto end_of = [](const crosswave::Buffer& buffer) {
        return static_cast<char*>(buffer.data()) + buffer.bytes() - 4 * tail;
    };
    std::deque<crosswave::Buffer> buffers;
    const auto grown = [&](const cw_tensor& ending, uint8_t byte, const Sizes& sizes) {
        const crosswave::Buffer& buffer = buffers.emplace_back(handle, 4 * problems::element_count(sizes));
        crosswave::check(cw_fill(handle, buffer.data(), byte, buffer.bytes(), nullptr));
        crosswave::check(cw_copy(handle, end_of(buffer), ending.data, 4 * tail, nullptr));
        return crosswave::tensor(buffer.data(), CW_F32, sizes);
    };
    cw_tridiagonal_args args = small;
    args.dl = args.du = args.d = grown(small.d, 0x3F, {batch, m});
    if (m > 1) { // else they are ignored, and need no memory of their own
        args.dl = grown(small.dl, 0x3C, {batch, m});
        args.du = grown(small.du, 0x3C, {batch, m});
    }
    args.x = args.b = crosswave::transposed(grown(small.b, 0x3E, {batch, n, m}));
    crosswave::run(handle, args, crosswave::Buffer(handle, crosswave::workspace_size(handle, args)));
    crosswave::check(cw_copy(handle, small.x.data, end_of(buffers.back()), 4 * tail, nullptr));
    CHECK(alone->verify() == "");
}

TEST_CASE("more than 2^31 rows", "[large]") { check_tail(1, (int64_t{1} << 31) + 1000, 1); }

TEST_CASE("more than 2^31 systems", "[large]") { check_tail((int64_t{1} << 31) + 77, 1, 1); }

TEST_CASE("more than 2^32 elements", "[large]") { check_tail(1, 40, (int64_t{1} << 27) + 3); }

} // namespace
