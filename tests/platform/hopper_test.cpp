// The emulator's Hopper must catch a missing wait every time. That its layouts are right is shown by the kernels, which
// give the same results on hardware.
#include <cmath>

#include "platform/host/launch.hpp"
#include "support/testing.hpp"
#include "tile/hopper/ring.hpp"
#include "tile/hopper/wgmma_atom.hpp"

namespace {

using namespace cw;

constexpr int rows = 64;
constexpr int columns = 64;

struct Memory {
    alignas(1024) Half tile[rows * columns];
    TransactionBarrier filled;
    TransactionBarrier freed;
};

struct Context {
    TensorMap map;
    Half* matrix;
    float* results; // a word for each thread of the grid
    int block;

    void keep(float value) const { results[block * warpgroup_threads + thread_index()] = value; }
};

using Body = void (*)(const Context&, Memory&);

struct Probe : KernelDefaults {
    using Arch = Hopper;
    static constexpr int threads = warpgroup_threads;
    using SharedStorage = Memory;
    struct Params {
        Context context;
        Body body;
    };

    static void run(const Params& params, Memory& shared, int64_t block) {
        if (thread_index() == 0) shared.filled.initialize(1);
        if (thread_index() == 0) shared.freed.initialize(4);
        cluster_sync();
        Context context = params.context;
        context.block = static_cast<int>(block);
        params.body(context, shared);
    }
};

struct Outcome {
    std::vector<float> results;
    std::vector<Vector<Half, columns>> matrix;
    std::string fault;

    [[nodiscard]] bool says(const char* words) const {
        UNSCOPED_INFO("the fault is: " << fault);
        return fault.find(words) != std::string::npos;
    }
};

// Element (r, c) of the first 32 rows is r + c / 64. Its map shows 60 columns of 50 rows.
Outcome probe(Body body, int cluster = 1) {
    Outcome outcome{std::vector<float>(static_cast<size_t>(cluster) * warpgroup_threads),
                    {rows, Vector<Half, columns>{}}};
    for (int index = 0; index < 32 * columns; ++index) {
        outcome.matrix[index / columns][index % columns] = from_float<Half>(static_cast<float>(index) / columns);
    }
    Half* const matrix = outcome.matrix[0].values;
    const TensorMap map =
        make_tensor_map(matrix, 2, {{60, 0, columns}, {50, sizeof(Half) * columns, rows}, {1, 16, 1}});
    setenv("CROSSWAVE_EMU_ORDER", "forward", 1);
    try {
        launch<Probe>({describe_device("sm_90", 2, 65536), nullptr}, {cluster, cluster},
                      {{map, matrix, outcome.results.data()}, body});
    } catch (const Error& error) {
        outcome.fault = error.message;
    }
    return outcome;
}

void fetch(const Context& context, Memory& shared, int first_row = 0, int bytes = sizeof(Memory::tile)) {
    if (thread_index() != 0) return;
    shared.filled.arrive_expecting(bytes);
    tma_load(shared.tile, context.map, 0, first_row, 0, shared.filled);
}

float element(const Memory& shared, int row, int column) {
    return to_float(shared.tile[row * columns + (column ^ row % 8 * 8)]);
}

// The tile's first 16 columns times the transpose of its first 8 rows'.
void start_product(float (&sums)[4], const Memory& shared) {
    const uint64_t descriptor = wgmma_descriptor(shared.tile, panel_bytes);
    wgmma_fence();
    wgmma<Half, Half, 8>(sums, descriptor, descriptor, false);
    wgmma_commit();
}

TEST_CASE("a TMA load is swizzled, zero out of bounds, and poison until its wait", "[host]") {
    const Outcome waited = probe([](const Context& context, Memory& shared) {
        fetch(context, shared, -1);
        shared.filled.wait(0);
        context.keep(element(shared, thread_index() / columns * 4, thread_index() % columns));
    });
    CHECK(waited.fault == "");
    CHECK(waited.results[16] == 0); // row -1
    CHECK(waited.results[64 + 16] == 3.25F);
    CHECK(waited.results[64 + 60] == 0);

    const Outcome early = probe([](const Context& context, Memory& shared) {
        fetch(context, shared);
        block_sync();
        context.keep(element(shared, 1, 0));
        block_sync();
        shared.filled.wait(0);
    });
    CHECK(std::isnan(early.results[5]));
    CHECK(probe([](const Context& context, Memory& shared) { fetch(context, shared); }).says("TMA load in flight"));
}

TEST_CASE("an mbarrier that never completes is a deadlock", "[host]") {
    CHECK(probe([](const Context&, Memory& shared) { shared.filled.wait(0); }).says("deadlock"));
    CHECK(probe([](const Context&, Memory& shared) { shared.filled.wait(1); }).fault == "");
    CHECK(probe([](const Context& context, Memory& shared) {
              fetch(context, shared, 0, sizeof shared.tile + 16);
              shared.filled.wait(0);
          }).says("wait for an mbarrier"));
    CHECK(probe([](const Context& context, Memory& shared) {
              fetch(context, shared, 0, 1024);
              shared.filled.wait(0);
          }).says("expects 1024"));
    CHECK(probe([](const Context&, Memory&) { group_sync<256>(1); }).says("wait for a named barrier"));
}

TEST_CASE("wgmma's sums are poison until their wait", "[host]") {
    const Outcome outcome = probe([](const Context& context, Memory& shared) {
        fetch(context, shared);
        shared.filled.wait(0);
        float sums[4] = {};
        start_product(sums, shared);
        wgmma_wait<1>();
        const float early = sums[1];
        wgmma_wait<0>();
        context.keep(thread_index() == 0 ? early : sums[1]);
    });
    CHECK(std::isnan(outcome.results[0]));
    float expected = 0; // of thread 37: row 17, column 3
    for (int k = 0; k < 16; ++k) expected += (17 + static_cast<float>(k) / 64) * (3 + static_cast<float>(k) / 64);
    CHECK(outcome.results[37] == expected);
}

TEST_CASE("a wgmma in flight owns its sums and its operands", "[host]") {
    CHECK(probe([](const Context&, Memory& shared) {
              float sums[4] = {};
              start_product(sums, shared);
              sums[2] = 0;
              wgmma_wait<0>();
          }).says("written while it was in flight"));
    CHECK(probe([](const Context&, Memory& shared) {
              float sums[4] = {};
              wgmma<Half, Half, 8>(sums, wgmma_descriptor(shared.tile, 0), wgmma_descriptor(shared.tile, 0), false);
          }).says("no wgmma_fence"));

    // The stage is released before the wait, so the next load lands under the product.
    CHECK(probe([](const Context& context, Memory& shared) {
              fetch(context, shared);
              shared.filled.wait(0);
              float sums[4] = {};
              start_product(sums, shared);
              if (lane_index<32>() == 0) shared.freed.arrive();
              if (thread_index() == 0) shared.freed.wait(0);
              fetch(context, shared);
              wgmma_wait<0>();
          }).says("changed under a wgmma"));
}

TEST_CASE("a TMA store reads shared memory as late as its wait", "[host]") {
    const Outcome overwritten = probe([](const Context& context, Memory& shared) {
        if (thread_index() != 0) return;
        std::ranges::fill(shared.tile, from_float<Half>(1));
        tma_store(context.map, 0, 0, 0, shared.tile);
        std::ranges::fill(shared.tile, from_float<Half>(2));
        wait_tma_stores<0>();
    });
    CHECK(to_float(overwritten.matrix[49][0]) == 2);
    CHECK(to_float(overwritten.matrix[50][0]) == 0);
    CHECK(probe([](const Context& context, Memory& shared) {
              if (thread_index() == 0) tma_store(context.map, 0, 0, 0, shared.tile);
          }).says("before a TMA store had read"));
}

TEST_CASE("the blocks of a cluster reach each other until they end", "[host]") {
    const Outcome shared_load = probe(
        [](const Context& context, Memory& shared) {
            if (thread_index() == 0) shared.filled.arrive_expecting(sizeof shared.tile);
            if (thread_index() == 0 && context.block == 1)
                tma_load_multicast(shared.tile, context.map, 0, 0, 0, shared.filled, 3);
            shared.filled.wait(0);
            context.keep(element(shared, 7, 32));
            cluster_sync();
        },
        2);
    CHECK(shared_load.fault == "");
    CHECK(std::ranges::count(shared_load.results, 7.5F) == 2 * warpgroup_threads);

    const Body late_arrival = [](const Context& context, Memory& shared) {
        if (context.block == 0) return;
        block_sync();
        if (thread_index() == 0) shared.freed.arrive_in(0);
    };
    CHECK(probe(late_arrival, 2).says("block 0 of the cluster has ended"));
}

TEST_CASE("tensor maps keep the driver's rules", "[host]") {
    alignas(chunk_bytes) static char data[256];
    CHECK_NOTHROW(make_tensor_map(data, 2, {{64, 0, 64}, {2, 128, 2}}));
    CHECK_THROWS_AS(make_tensor_map(data + 2, 2, {{64, 0, 64}, {2, 128, 2}}), Error);
    CHECK_THROWS_AS(make_tensor_map(data, 2, {{64, 0, 64}, {2, 120, 2}}), Error);
    CHECK_THROWS_AS(make_tensor_map(data, 2, {{64, 0, 64}, {2, 128, 257}}), Error);
    CHECK_THROWS_AS(make_tensor_map(data, 2, {{64, 0, 64}, {0, 128, 2}}), Error);
}

} // namespace
