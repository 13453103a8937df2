// The tile layer on the emulator, with faults planted in it.
#include <numeric>

#include "platform/host/launch.hpp"
#include "support/testing.hpp"
#include "tile/product/dense_operand.hpp"
#include "tile/product/staged_loop.hpp"
#include "tile/product/staging.hpp"

namespace {

using namespace cw;

constexpr int size = 64;
constexpr int depth = 128;

// One tile of a product through the real main loop and epilogue. The barrier between the two can be left out.
template <class Atom, bool HasBarrier>
struct OneTile : KernelDefaults {
    using Loop = StagedLoop<BlockShape<Atom, size, size, 2, 2>>;
    using Source = ChunkSource<typename Loop::template Layout<size, Major::k>>;
    using Arch = typename Atom::Arch;
    static constexpr int threads = Loop::Shape::threads;
    struct Params {
        MatrixView a;
        MatrixView b;
        Epilogue epilogue;
    };
    struct SharedStorage {
        typename Loop::template Storage<Source, Source> tiles;
        BlockStaging<typename Loop::Shape> staging;
    };

    static void run(const Params& params, SharedStorage& shared, int64_t /*block*/) {
        const Source a(params.a, {0, 0});
        const Source b(params.b, {0, 0});
        typename Loop::Shape::WaveSums sums;
        Loop::run(shared.tiles, a, b, {0, 1, 0}, sums);

        // The second step by hand.
        StagedChunks<typename Source::Layout> chunks;
        shared_sync();
        chunks.fetch(a.slice(1));
        for (int piece = 0; piece < chunks.pieces; ++piece) chunks.refill_piece(shared.tiles.a, b.slice(1), piece);
        for (int piece = 0; piece < chunks.pieces; ++piece) chunks.refill_piece(shared.tiles.b, b.slice(-1), piece);
        if constexpr (HasBarrier) shared_sync();
        for (int group = 0; group < Loop::Shape::groups; ++group) {
            typename Loop::Shape::Operands operands;
            operands.read(shared.tiles, group);
            sums.add_product(operands.a, operands.b);
        }
        shared.staging.finish(sums, params.epilogue, {0, 0, 0});
    }
};

// Small integers, so that every sum is exact.
template <class Atom, bool HasBarrier = true>
bool multiplies_rightly(const char* chip) {
    problems::Random random(1);
    std::vector<Vector<Half, depth>> a(size);
    std::vector<Vector<Half, depth>> b(size);
    for (auto* matrix : {&a, &b}) {
        for (auto& row : *matrix) {
            for (Half& value : row.values) value = from_float<Half>(static_cast<float>(random.integer(-4, 4)));
        }
    }
    std::vector<Vector<float, size>> d(size);
    const Epilogue epilogue{OutputMatrix::make({d.data(), CW_F32}, 0, size, 1), {}, {}, size, size, 1, 0, 0};
    launch<OneTile<Atom, HasBarrier>>(
        {describe_device(chip, 1, 65536), nullptr}, {1},
        {{a.data(), CW_F16, size, depth, 0, depth, 1}, {b.data(), CW_F16, size, depth, 0, depth, 1}, epilogue});
    bool right = true;
    for (int index = 0; index < size * size; ++index) {
        float sum = 0;
        for (int k = 0; k < depth; ++k) sum += to_float(a[index / size][k]) * to_float(b[index % size][k]);
        right = right && d[index / size][index % size] == sum;
    }
    return right;
}

// The layout of the f64 instruction, which is easily taken for the others'.
struct MfmaWithWrongRows : MfmaAtom<Half> {
    static constexpr OutputIndex d_index(int lane, int element) { return {4 * element + lane / 16, lane % 16}; }
};

// The layout of gfx12.
struct WmmaWithWrongRows : WmmaAtom<Half> {
    static constexpr OutputIndex d_index(int lane, int element) { return {8 * (lane / 16) + element, lane % 16}; }
};

// Registers 1 and 2 exchanged.
struct MmaWithWrongInputs : MmaAtom<Half> {
    static constexpr InputIndex a_index(int lane, int element) {
        return {lane / 4 + element / 4 * 8, lane % 4 * 2 + element % 2 + element / 2 % 2 * 8};
    }
};

TEST_CASE("a wrong lane map is caught", "[host]") {
    CHECK(multiplies_rightly<MfmaAtom<Half>>("gfx942"));
    CHECK_FALSE(multiplies_rightly<MfmaWithWrongRows>("gfx942"));
    CHECK(multiplies_rightly<WmmaAtom<Half>>("gfx1100"));
    CHECK_FALSE(multiplies_rightly<WmmaWithWrongRows>("gfx1100"));
    CHECK(multiplies_rightly<DeepMfmaAtom<Half>>("gfx950"));
    CHECK(multiplies_rightly<CompactWmmaAtom<Half>>("gfx1201"));
    CHECK(multiplies_rightly<MmaAtom<Half>>("sm_80"));
    CHECK_FALSE(multiplies_rightly<MmaWithWrongInputs>("sm_80"));
}

TEST_CASE("a barrier removed from a product is caught", "[host]") {
    CHECK_FALSE(multiplies_rightly<MfmaAtom<Half>, false>("gfx942"));
}

TEST_CASE("a schedule covers each step of each tile once, and a tile's slots follow k", "[host]") {
    problems::Random random(7);
    const auto between = [&](int least, int most) { return static_cast<int>(random.integer(least, most)); };
    for (int round = 0; round < 2000; ++round) {
        TileSchedule schedule{{between(1, 20), between(1, 20), between(1, 8), random.pick({1, 6, 8})}, between(2, 40)};
        const int tiles = between(1, 2) * schedule.tile_rows * schedule.tile_columns;
        schedule.split_tiles = between(0, std::min(tiles, 30));
        schedule.whole_tiles = tiles - schedule.split_tiles;
        schedule.span_steps = between(1, schedule.steps - 1);
        schedule.tile_pitch = random.chance(0.5) ? schedule.steps : round_up(schedule.steps, schedule.span_steps);
        schedule.count_spans();
        const auto number_of = [&](TileIndex tile) {
            return (tile.batch * schedule.tile_rows + tile.row) * schedule.tile_columns + tile.column;
        };

        std::vector<int> visits(static_cast<size_t>(tiles) * schedule.steps);
        std::map<int, Segment> slots;
        bool valid = true;
        for (int item = 0; item < schedule.items(); ++item) {
            for (int index = 0; index < schedule.segments(item); ++index) {
                const Segment segment = schedule.segment(item, index);
                for (int turn = 0; turn < segment.steps.count; ++turn) {
                    ++visits.at(number_of(segment.tile) * schedule.steps + segment.steps[turn]);
                }
                valid = valid && segment.steps.count > 0 && segment.steps[segment.steps.count] < 0;
                if (segment.slot >= 0)
                    valid = valid && segment.slot < schedule.slots() && slots.emplace(segment.slot, segment).second;
            }
        }
        for (int tile = 0; tile < schedule.split_tiles; ++tile) {
            int step = 0;
            for (int slot = schedule.first_slot(tile); slot <= schedule.last_slot(tile); ++slot) {
                const Segment& segment = slots.at(slot);
                valid = valid && segment.steps.first == step &&
                        number_of(segment.tile) == number_of(schedule.locate(schedule.whole_tiles + tile));
                step += segment.steps.count;
            }
            valid = valid && step == schedule.steps;
        }
        CAPTURE(round);
        REQUIRE(valid);
        REQUIRE(std::ranges::count(visits, 1) == std::ssize(visits));
    }
}

} // namespace
