// The parts of the API that every operation shares, with GEMM as the example.
#include <algorithm>
#include <cstring>

#include "support/testing.hpp"

namespace {

using testing::check_failure;

// With null data, as queries allow.
cw_gemm_args product(int64_t m, int64_t n, int64_t k, cw_dtype dtype = CW_BF16) {
    auto args = crosswave::make_args<cw_gemm_args>();
    args.a = crosswave::tensor(nullptr, dtype, {m, k});
    args.b = crosswave::transposed(crosswave::tensor(nullptr, dtype, {n, k}));
    args.d = crosswave::tensor(nullptr, dtype, {m, n});
    return args;
}

cw_candidate chosen(cw_handle handle, const cw_gemm_args& args, size_t workspace_bytes = SIZE_MAX) {
    const auto candidates = crosswave::explain(handle, args, workspace_bytes);
    REQUIRE(std::ranges::count(candidates, 1, &cw_candidate::selected) == 1);
    return *std::ranges::find(candidates, 1, &cw_candidate::selected);
}

std::string name_of(const cw_candidate& candidate) { return candidate.instance; }

crosswave::Handle any_described_device() {
    std::string first = cw_built_architectures();
    first = first.substr(0, first.find(','));
    return {first, 100, 65536};
}

struct Chip {
    const char* architecture;
    int units;
    int shared_kibibytes;
    const char* for_large; // what the chosen instance's name starts with
    const char* for_few_rows;
};

TEST_CASE("selection on real devices", "[host]") {
    const bool has_wgmma = std::strstr(cw_built_architectures(), "sm_90a") != nullptr;
    const Chip chips[] = {
        {"gfx942:sramecc+:xnack-", 304, 64, "mfma_256x", "mfma_32x64"},
        {"gfx942", 38, 64, "mfma_256x", "mfma_32x64"},
        {"gfx90a:sramecc+:xnack-", 110, 64, "mfma_256x", "mfma_32x64"},
        {"gfx1100", 48, 64, "wmma_128x", "wmma_16x64"},
        {"gfx950:sramecc+:xnack-", 256, 160, "mfma_256x", "mfma_32x64"},
        {"gfx1151", 20, 64, "wmma_128x", "wmma_16x64"},
        {"gfx1201", 32, 64, "wmma_128x", "wmma_16x64"},
        {"gfx1030", 40, 64, "general", "general"},
        {"sm_80", 108, 163, "mma_128x", "mma_32x64"},
        {"sm_86", 82, 99, "mma_128x256_shallow", "mma_32x64"},
        {"sm_100", 148, 227, "mma_128x", "mma_32x64"},
        {"sm_121", 48, 99, "mma_128x256_shallow", "mma_32x64"},
        {"sm_89", 128, 99, "mma_128x256_shallow", "mma_32x64"},
        {"sm_120", 170, 99, "mma_128x", "mma_32x64"},
        {"sm_90", 132, 227, has_wgmma ? "wgmma_128x256" : "mma_128x", has_wgmma ? "wgmma_64x" : "mma_32x64"},
    };
    for (const Chip& chip : chips) {
        const auto handle = testing::described(chip.architecture, chip.units, chip.shared_kibibytes);
        if (!handle) continue;
        INFO(chip.architecture << " with " << chip.units << " units");
        const cw_candidate large = chosen(*handle, product(8192, 8192, 8192));
        const cw_candidate few_rows = chosen(*handle, product(16, 8192, 8192));
        CAPTURE(large.instance, few_rows.instance);
        CHECK(name_of(large).starts_with(chip.for_large));
        CHECK((name_of(few_rows).starts_with(chip.for_few_rows) || name_of(few_rows).ends_with("_stream")));
        CHECK(name_of(chosen(*handle, product(64, 64, 1 << 20))).ends_with("k")); // split-K or stream-K
        CHECK(name_of(chosen(*handle, product(8192, 8192, 8192), 0)).starts_with(chip.for_large));

        // A large misaligned problem is packed for the same kernels, unless there is no room to.
        const cw_gemm_args ragged = product(8193, 8191, 8195);
        CHECK(name_of(chosen(*handle, ragged)).substr(0, 4) == name_of(large).substr(0, 4));
        CHECK(chosen(*handle, ragged, 0).workspace_bytes == 0);
        CHECK(crosswave::workspace_size(*handle, ragged) == chosen(*handle, ragged).workspace_bytes);

        const auto names = crosswave::instances(*handle, "gemm");
        CHECK(std::set(names.begin(), names.end()).size() == names.size());
        CHECK(names.back() == "general");
        if (chip.shared_kibibytes < 144) CHECK(std::ranges::count(names, "mma_128x256") == 0);
    }
    // Whatever the build, at least its own first chip has a choice.
    CHECK(chosen(any_described_device(), product(1, 1, 1)).refusal == nullptr);
}

TEST_CASE("the instances for any strides take more tiles than a schedule counts", "[host]") {
    cw_gemm_args args = product(1, 1, 1);
    args.a = args.b = args.d = crosswave::tensor(nullptr, CW_BF16, {int64_t{1} << 33, 1, 1});
    CHECK(chosen(any_described_device(), args).refusal == nullptr);
    CHECK(crosswave::explain(any_described_device(), args).back().refusal == nullptr); // `general`
}

TEST_CASE("a chip with no code is named, with the way to build for it", "[host]") {
    cw_handle handle = nullptr;
    check_failure(cw_create_offline(&handle, "gfx909", 60, 65536), CW_UNSUPPORTED_DEVICE,
                  "rebuild with -DCROSSWAVE_ARCHITECTURES=gfx909");
    for (const char* unknown : {"gfx999", "gfx945", "gfx1170", "gfx1250", "gfx11000"}) {
        check_failure(cw_create_offline(&handle, unknown, 60, 65536), CW_UNSUPPORTED_DEVICE, "is not supported");
    }
    check_failure(cw_create_offline(&handle, "sm_75", 60, 65536), CW_UNSUPPORTED_DEVICE, "sm_80 and up");
    check_failure(cw_create_offline(&handle, "gfx942", 0, 65536), CW_INVALID_ARGUMENT, "compute_units is 0");
    check_failure(cw_create_offline(&handle, nullptr, 1, 65536), CW_INVALID_ARGUMENT, "architecture is null");
    CHECK(handle == nullptr);
}

TEST_CASE("structs from older and newer releases", "[host]") {
    const crosswave::Handle handle = any_described_device();
    struct {
        cw_gemm_args args;
        int64_t later_field;
    } newer{};
    size_t bytes = 0;
    check_failure(cw_gemm_workspace_size(handle, &newer.args, &bytes), CW_INVALID_ARGUMENT, "args_init");

    newer.args = product(8, 8, 8);
    std::memset(&newer.args.activation, 0, sizeof newer - offsetof(cw_gemm_args, activation));
    newer.args.struct_size = sizeof newer;
    CHECK(cw_gemm_workspace_size(handle, &newer.args, &bytes) == CW_SUCCESS);
    newer.later_field = 1;
    check_failure(cw_gemm_workspace_size(handle, &newer.args, &bytes), CW_UNSUPPORTED, "sets a field");
    newer.args.struct_size = offsetof(cw_gemm_args, activation) + sizeof(cw_activation);
    CHECK(cw_gemm_workspace_size(handle, &newer.args, &bytes) == CW_SUCCESS);
}

TEST_CASE("null arguments, lists and names", "[host]") {
    const crosswave::Handle handle = any_described_device();
    const cw_gemm_args args = product(8, 8, 8);
    size_t count = 0;
    check_failure(cw_gemm(nullptr, &args, nullptr, 0, nullptr), CW_INVALID_ARGUMENT, "cw_gemm: handle is null");
    check_failure(cw_gemm(handle, &args, nullptr, 0, nullptr), CW_NO_DEVICE, "offline");
    check_failure(cw_gemm_workspace_size(handle, nullptr, &count), CW_INVALID_ARGUMENT, "args is null");
    check_failure(cw_gemm_workspace_size(handle, &args, nullptr), CW_INVALID_ARGUMENT, "bytes is null");
    check_failure(cw_list_instances(handle, "gem", nullptr, 0, &count), CW_INVALID_ARGUMENT, "\"gem\"");
    check_failure(cw_list_instances(handle, "gemm", nullptr, 2, &count), CW_INVALID_ARGUMENT, "capacity is 2");

    const char* names[2] = {};
    CHECK(cw_list_instances(handle, "gemm", names, 1, &count) == CW_SUCCESS);
    CHECK((count > 1 && names[0] != nullptr && names[1] == nullptr));
    CHECK(std::ranges::count(crosswave::operations(), "gemm") == 1);
    CHECK(std::string(cw_dtype_name(CW_F8_E5M2_FNUZ)) == "e5m2fnuz");
    CHECK((cw_dtype_size(CW_C128) == 16 && cw_dtype_size(-1) == 0 && cw_dtype_name(16) == nullptr));
    CHECK(std::string(cw_status_name(CW_INTERNAL_ERROR)) == "internal error");
}

TEST_CASE("a GPU build with no GPU says so", "[host]") {
    int32_t count = -1;
    cw_handle handle = nullptr;
    if (cw_device_count(&count) == CW_SUCCESS) {
        check_failure(cw_create(&handle, count), CW_INVALID_ARGUMENT, "device_index");
    } else {
        check_failure(cw_create(&handle, 0), CW_NO_DEVICE, "found no GPU");
        CHECK(count == 0);
    }
}

TEST_CASE("the workspace", "[small]") {
    const auto problem = testing::make("gemm", "m=16 n=16 k=520");
    cw_handle handle = problem->handle();
    cw_gemm_args args = problem->args<cw_gemm_args>();
    args.instance = "general_splitk";
    const crosswave::Buffer workspace(handle, crosswave::workspace_size(handle, args));
    char* const start = static_cast<char*>(workspace.data());
    const std::string before = testing::written_bytes(*problem);

    check_failure(cw_gemm(handle, &args, start, workspace.bytes() - 1, nullptr), CW_WORKSPACE_TOO_SMALL, "needs");
    check_failure(cw_gemm(handle, &args, start + 16, 256, nullptr), CW_INVALID_ARGUMENT, "aligned to 256");
    check_failure(cw_gemm(handle, &args, nullptr, 256, nullptr), CW_INVALID_ARGUMENT, "workspace is null");
    CHECK((testing::written_bytes(*problem) == before));

    args.instance = nullptr; // with none, the call takes the best instance that needs none
    crosswave::run(handle, args);
    CHECK(cw_last_instance() == name_of(chosen(handle, args, 0)));
    CHECK(problem->verify() == "");
}

TEST_CASE("interleaved views of one buffer, and a c that beta hides", "[small]") {
    cw_handle handle = testing::handle();
    const crosswave::Buffer shared(handle, std::vector<float>{1, 0, 2, 0, 3, 0, 4, 0});
    auto args = crosswave::make_args<cw_gemm_args>();
    args.a = args.b = crosswave::tensor(shared.data(), CW_F32, {2, 2}, {4, 2});
    args.d = crosswave::tensor(static_cast<float*>(shared.data()) + 1, CW_F32, {2, 2}, {4, 2});
    args.c = crosswave::tensor(nullptr, CW_F32, {2, 2});
    crosswave::run(handle, args);
    CHECK(shared.download<float>() == std::vector<float>{1, 7, 2, 10, 3, 15, 4, 22});
}

TEST_CASE("the checker sees what is wrong", "[small]") {
    const auto problem = testing::make("gemm", "m=8 n=8 k=8 d.pad=1");
    auto* const d = static_cast<char*>(problem->args<cw_gemm_args>().d.data);
    CHECK(problem->verify().find("d[0, 0] is nan") == 0);
    problem->run(nullptr);
    crosswave::check(cw_fill(problem->handle(), d + 19, 0x50, 1, nullptr));
    CHECK(problem->verify().find("d[1, 0] is") == 0);
    problem->run(nullptr);
    crosswave::check(cw_fill(problem->handle(), d + 16, 0, 1, nullptr));
    CHECK(problem->verify().find("between the elements") != std::string::npos);
}

} // namespace
