// The emulator must catch what hardware would get wrong, or only get right by luck.
#include <bit>
#include <cstring>
#include <fstream>
#include <sstream>

#include "platform/device/matrix_instructions.hpp"
#include "platform/host/launch.hpp"
#include "support/testing.hpp"
#include "tile/architecture.hpp"
#include "tile/wave.hpp"

namespace {

using namespace cw;
using Body = void (*)(uint32_t* output, uint32_t* shared);

constexpr int block_threads = 128;

template <int SharedWords>
struct Probe : KernelDefaults {
    struct Arch : AnyChip {
        static constexpr int shared_bytes = 1 << 20;
    };
    static constexpr int threads = block_threads;
    struct Params {
        Body body;
        uint32_t* output;
    };
    struct SharedStorage {
        alignas(chunk_bytes) uint32_t words[SharedWords];
    };
    static void run(const Params& params, SharedStorage& shared, int64_t /*block*/) {
        params.body(params.output, shared.words);
    }
};

// One block; each thread has a word of the output, which starts as its index.
template <int SharedWords = 4 * block_threads>
std::vector<uint32_t> probe(const char* chip, Body body, const char* order = "forward") {
    std::vector<uint32_t> output(block_threads);
    for (int index = 0; index < block_threads; ++index) output[index] = index;
    setenv("CROSSWAVE_EMU_ORDER", order, 1);
    launch<Probe<SharedWords>>({describe_device(chip, 1, 65536), nullptr}, {1}, {body, output.data()});
    return output;
}

template <int SharedWords = 4 * block_threads>
void check_fault(const char* chip, Body body, const std::string& words) {
    std::string message = "no fault";
    try {
        probe<SharedWords>(chip, body);
    } catch (const Error& error) {
        message = error.message;
    }
    CAPTURE(message, words);
    CHECK(message.find(words) != std::string::npos);
}

void no_sync() {}

// Each thread reads the word that `Distance` threads further on wrote.
template <int Distance, void (*Sync)()>
void pass_on(uint32_t* output, uint32_t* shared) {
    shared[thread_index()] = thread_index();
    Sync();
    output[thread_index()] = shared[std::clamp(thread_index() + Distance, 0, block_threads - 1)];
}

TEST_CASE("a removed barrier gives a wrong result, in one order or the other", "[host]") {
    CHECK(probe("gfx942", pass_on<64, block_sync>)[0] == 64);
    CHECK(probe("gfx942", pass_on<64, no_sync>)[0] == UINT32_MAX);
    CHECK(probe("gfx942", pass_on<64, wave_sync>)[0] == UINT32_MAX);
    CHECK(probe("sm_80", pass_on<1, wave_sync>)[0] == 1);
    CHECK(probe("sm_80", pass_on<1, no_sync>)[0] == UINT32_MAX);
    CHECK(probe("sm_80", pass_on<-64, no_sync>)[100] == 36); // right by luck
    CHECK(probe("sm_80", pass_on<-64, no_sync>, "reverse")[100] == UINT32_MAX);
    CHECK(probe("sm_80", pass_on<-64, block_sync>, "reverse")[100] == 36);
}

TEST_CASE("barriers count arrivals, and report those that are missing", "[host]") {
    const Body two_call_sites = [](uint32_t* output, uint32_t* shared) {
        if (thread_index() < 64) {
            block_sync();
            output[0] = shared[0];
        } else {
            shared[0] = 7;
            shared_sync();
        }
    };
    CHECK(probe("gfx90a", two_call_sites)[0] == 7);
    check_fault(
        "gfx90a", [](uint32_t*, uint32_t*) { thread_index() < 100 ? block_sync() : void(); },
        "28 of 128 threads missed");
    check_fault(
        "sm_80", [](uint32_t*, uint32_t*) { thread_index() < 5 ? block_sync() : wave_sync(); }, "others at a barrier");
    check_fault(
        "sm_80", [](uint32_t*, uint32_t*) { thread_index() < 5 ? void(ballot(true)) : wave_sync(); }, "different wave");
}

TEST_CASE("wave operations follow the chip's wave size", "[host]") {
    const Body votes = [](uint32_t* output, uint32_t*) { output[thread_index()] = std::popcount(ballot(true)); };
    CHECK(probe("gfx942", votes)[70] == 64);
    CHECK(probe("gfx1100", votes)[70] == 32);
    const Body sums = [](uint32_t* output, uint32_t*) { output[thread_index()] = lane_sum<8>(thread_index()); };
    CHECK(probe("gfx942", sums, "reverse")[9] == 92);
    const Body third = [](uint32_t* output, uint32_t*) { output[thread_index()] = shuffle(thread_index(), 3); };
    CHECK(probe("gfx942", third)[100] == 67);
    CHECK(probe("sm_89", third)[100] == 99);
    CHECK(probe("sm_80", [](uint32_t* output, uint32_t*) { atomic_add(output, 2U); })[0] == 256);
    check_fault("gfx942", [](uint32_t*, uint32_t*) { wave_uniform(thread_index()); }, "different values");
}

template <int PendingGroups>
void copy_then_read(uint32_t* output, uint32_t* shared) {
    alignas(chunk_bytes) static constexpr uint32_t source[4] = {5, 6, 7, 8};
    uint32_t* const mine = shared + ptrdiff_t{4} * thread_index();
    mine[1] = 0;
    copy_chunk_async<Ampere>(mine, source, 0, true);
    commit_async_copies<Ampere>();
    wait_async_copies<Ampere, PendingGroups>();
    output[thread_index()] = mine[1];
}

TEST_CASE("an asynchronous copy completes only at its wait", "[host]") {
    CHECK(probe("sm_80", copy_then_read<0>)[9] == 6);
    CHECK(probe("sm_80", copy_then_read<1>)[9] == UINT32_MAX);
    check_fault("gfx942", copy_then_read<0>, "no cp.async");
    check_fault<block_threads * 4>(
        "sm_80", [](uint32_t*, uint32_t* shared) { copy_chunk_async<Ampere>(shared + 512, shared, 0, true); },
        "outside shared");
}

TEST_CASE("the chip's limits are enforced", "[host]") {
    check_fault("gfx942", [](uint32_t*, uint32_t* shared) { load<Chunk>(shared + 1); }, "misaligned");
    check_fault<16388>("gfx942", [](uint32_t*, uint32_t*) {}, "65552 bytes of shared memory");
    check_fault("gfx1100", [](uint32_t*, uint32_t*) { mfma_16x16x16<Half>({}, {}, {}); }, "no MFMA");
    check_fault(
        "gfx1100", [](uint32_t* output, uint32_t*) { wmma_16x16x16<Half>(Words8{output[thread_index()]}, {}, {}); },
        "same inputs in lanes");
    const Device device = describe_device("gfx942", 1, 65536);
    CHECK_THROWS_AS(emulator::enqueue({device, nullptr}, {0, int64_t{1} << 24, 256, 0, {}}), Error);
    CHECK(most_blocks_in_a_launch(device, 256) == (1 << 24) - 1);
}

// The first wave loads the words 1, 2, 3 ..., but its lane 20 from beyond the window.
template <int Pending>
void load_directly_then_read(uint32_t* output, uint32_t* shared) {
    const int thread = thread_index();
    output[thread] = thread + 1;
    block_sync();
    if (thread < 64) load_chunk_directly<Cdna4>(shared, output, thread != 20 ? 16 * (thread % 32) : window_bytes);
    wait_direct_loads<Cdna4, Pending>();
    block_sync();
    output[thread] = shared[thread];
}

TEST_CASE("a direct load lands side by side, and only once it is waited for", "[host]") {
    const auto landed = probe("gfx950", load_directly_then_read<0>);
    CHECK(landed[9] == 10);
    CHECK(landed[79] == 80);
    CHECK(landed[80] == 0);
    CHECK(probe("gfx950", load_directly_then_read<1>)[9] == UINT32_MAX);
    check_fault("gfx942", load_directly_then_read<0>, "no direct load");
    check_fault(
        "gfx950",
        [](uint32_t* output, uint32_t* shared) { load_chunk_directly<Cdna4>(shared + 4 * thread_index(), output, 0); },
        "different values");
}

TEST_CASE("a transposing read gives each lane a column of four rows", "[host]") {
    const auto read = [](uint32_t* output, uint32_t* shared) {
        auto* const elements = reinterpret_cast<Half*>(shared); // 8 rows of 16, each 100 row + column
        const int thread = thread_index(), lane = thread % 64;
        elements[thread] = {static_cast<uint16_t>(thread / 16 * 100 + thread % 16)};
        block_sync();
        output[thread] = load_columns(elements + 4 * (lane % 32))[1];
    };
    CHECK(probe("gfx950", read)[16 + 5] == (605U | 705U << 16));
    check_fault("gfx942", read, "no transposing read");
}

TEST_CASE("gfx90a flushes subnormal inputs", "[host]") {
    const Body product = [](uint32_t* output, uint32_t*) {
        output[thread_index()] = bit_cast<uint32_t>(mfma_16x16x16<Half>({1, 0}, {0x3C00, 0}, {})[0]);
    };
    CHECK(bit_cast<float>(probe("gfx942", product)[0]) == 4 * 0x1p-24F);
    CHECK(probe("gfx90a", product)[0] == 0);
}

template <class T>
void check_conversions(cw_dtype dtype) {
    problems::Array codes(dtype, {1});
    int wrong = 0;
    for (uint32_t code = 0; code < 0x10000; ++code) {
        const T value{static_cast<uint16_t>(code)};
        std::memcpy(codes.bytes(), &value, sizeof value);
        const float wide = to_float(value);
        wrong += std::isnan(wide) ? !std::isnan(codes.at(0)) || !std::isnan(to_float(from_float<T>(wide)))
                                  : wide != codes.at(0);
        if (!std::isfinite(wide)) continue;
        // Around the tie with the next code, and far beyond the range.
        const float tie = wide / 2 + to_float(T{static_cast<uint16_t>(code + 1)}) / 2;
        for (const float near :
             {wide, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie), wide * 1.0003F, wide * 1e6F}) {
            wrong += to_float(from_float<T>(near)) != problems::round_to(dtype, near);
        }
    }
    CHECK(wrong == 0);
}

TEST_CASE("16-bit conversions agree with the formats' definitions", "[host]") {
    check_conversions<Half>(CW_F16);
    check_conversions<BFloat16>(CW_BF16);
    CHECK(problems::round_to(CW_F16, 65519.9) == 65504);
    CHECK(problems::round_to(CW_F16, 2049) == 2048);
    CHECK(problems::round_to(CW_BF16, 259) == 260);
}

template <class Layout>
void check_layout(const std::string& instruction) {
    INFO(instruction);
    std::ifstream file(testing::data_path("layouts/" + instruction + ".csv"));
    std::string line;
    REQUIRE(std::getline(file, line));
    int entries = 0;
    int wrong = 0;
    for (; std::getline(file, line); ++entries) {
        std::ranges::replace(line, ',', ' ');
        char matrix = 0;
        int lane = 0, element = 0, row = 0, column = 0;
        std::istringstream(line) >> matrix >> lane >> element >> row >> column;
        const bool input = matrix == 'A' || matrix == 'B';
        const emulator::Place place = (input ? matrix == 'A' ? Layout::a : Layout::b : Layout::d)(row, column);
        wrong += place.element != element || place.lane != (input && Layout::copies == 2 ? lane % 16 : lane);
    }
    CHECK(wrong == 0);
    CHECK(entries == Layout::copies * Layout::k * (Layout::m + Layout::n) + 2 * Layout::m * Layout::n);
}

TEST_CASE("matrix instructions have the layouts of AMD's calculator", "[data]") {
    using emulator::MfmaLayout;
    for (const char* name : {"gfx90a_v_mfma_f32_16x16x16f16", "gfx90a_v_mfma_f32_16x16x16bf16_1k",
                             "gfx942_v_mfma_f32_16x16x16_f16", "gfx942_v_mfma_f32_16x16x16_bf16"}) {
        check_layout<MfmaLayout<16, 16>>(name);
    }
    for (const char* name : {"gfx90a_v_mfma_f32_32x32x8f16", "gfx90a_v_mfma_f32_32x32x8bf16_1k",
                             "gfx942_v_mfma_f32_32x32x8_f16", "gfx942_v_mfma_f32_32x32x8_bf16"}) {
        check_layout<MfmaLayout<32, 8>>(name);
    }
    check_layout<MfmaLayout<16, 4>>("gfx90a_v_mfma_f32_16x16x4f32");
    check_layout<MfmaLayout<32, 2>>("gfx90a_v_mfma_f32_32x32x2f32");
    check_layout<MfmaLayout<16, 4>>("gfx942_v_mfma_f32_16x16x4_f32");
    check_layout<emulator::WmmaLayout>("gfx1100_v_wmma_f32_16x16x16_f16");
    check_layout<emulator::WmmaLayout>("gfx1100_v_wmma_f32_16x16x16_bf16");
    check_layout<emulator::CompactWmmaLayout<2>>("gfx1200_v_wmma_f32_16x16x16_f16");
    check_layout<emulator::CompactWmmaLayout<2>>("gfx1200_v_wmma_f32_16x16x16_bf16");
}

TEST_CASE("8-bit matrix instructions have the layouts of AMD's calculator", "[data]") {
    using emulator::MfmaLayout;
    check_layout<MfmaLayout<16, 16>>("gfx90a_v_mfma_i32_16x16x16i8");
    check_layout<MfmaLayout<16, 32>>("gfx942_v_mfma_i32_16x16x32_i8");
    check_layout<MfmaLayout<32, 16>>("gfx942_v_mfma_i32_32x32x16_i8");
    for (const std::string types : {"fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"}) {
        check_layout<MfmaLayout<16, 32>>("gfx942_v_mfma_f32_16x16x32_" + types);
        check_layout<MfmaLayout<32, 16>>("gfx942_v_mfma_f32_32x32x16_" + types);
        check_layout<emulator::CompactWmmaLayout<1>>("gfx1200_v_wmma_f32_16x16x16_" + types);
    }
    check_layout<emulator::WmmaLayout>("gfx1100_v_wmma_i32_16x16x16_iu8");
    check_layout<emulator::CompactWmmaLayout<1>>("gfx1200_v_wmma_i32_16x16x16_iu8");
}

} // namespace
