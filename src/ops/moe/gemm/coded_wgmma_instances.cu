// Experts of codes on Hopper.
#include "dispatch/product/instances.hpp"
#include "ops/moe/gemm/problem.hpp"
#include "ops/moe/gemm/wgmma_parts.hpp"
#include "tile/hopper/block_scaled_source.hpp"
#include "tile/hopper/wgmma_kernel.hpp"
#include "tile/hopper/widening_source.hpp"
#include "tile/product/coded_tiles.hpp"

namespace cw {

// A wave has the same eight columns of both halves of the tile: of a gate, and of its weight.
template <>
struct WidenedLines<moe::ExpertWeights> {
    using Source = TmaSource<moe::Experts<int8_t, Major::k>, 128>;
    static CW_DEVICE int first_line(int wave, int run) { return run * 64 + wave * Run::length; }
};

// A lane finishes a row.
template <class Form>
class TransposedStore<moe::TermEpilogue, Form> {
  public:
    using Params = NoStoreParams;
    using Storage = TurnedRows<Form::Tile::m>;

    CW_DEVICE TransposedStore(const Params& /*output*/, const moe::TermEpilogue& epilogue, Storage& staging,
                              const Worker& worker)
        : epilogue_(epilogue), staging_(staging), wave_(worker.wave) {}

    template <class Task>
    static CW_DEVICE moe::Target preload(const Task& task, int piece = 0) {
        const int row = piece * Storage::piece_rows + lane_index<Storage::piece_rows>();
        return load_constant<moe::Target>(
            &task.schedule.addresses[int64_t{task.tile.row} * Form::Tile::m + row].target);
    }
    static CW_DEVICE void continue_during(int /*step*/) {}
    static CW_DEVICE void finish() {}

    template <class Task>
    CW_DEVICE void take(const float (&sums)[Form::sums_a_lane], moe::Target next, const Task& task) {
        const int lane = opaque(thread_index()) & 31;
        const bool is_gated = epilogue_.is_gated;
        const int first_column = task.tile.column * (is_gated ? 64 : 128) + wave_ * Run::length;
        CW_NO_UNROLL
        for (int piece = 0; piece < Storage::pieces; ++piece) {
            const moe::Target target = next;
            if (piece + 1 < Storage::pieces) next = preload(task, piece + 1);
            staging_.put(sums, piece);
            wave_sync();
            CW_NO_UNROLL
            for (int run = is_gated ? 1 : 0; run < 2 && lane < Storage::piece_rows && target.pair.exists(); ++run) {
                const int column = first_column + (is_gated ? 0 : 64 * run);
                if (column >= epilogue_.columns) break;
                epilogue_.finish(target, task.start_of_b().expert, 0, column,
                                 load<Run::Values>(staging_.at(lane, run * Run::length)),
                                 load<Run::Values>(staging_.at(lane, 0)));
            }
            wave_sync();
        }
    }

  private:
    const moe::TermEpilogue& epilogue_;
    Storage& staging_;
    int wave_;
};

namespace moe {
namespace {

struct Adding {
    Table<GemmProblem>& table;

    template <class NibbleTile, class ByteTile>
    void widened(const char* name) const {
        add_product<Widening<NibbleTile, 4>, Widening<ByteTile, 8>>(table, name, {Split::none});
    }
};

} // namespace

void add_coded_wgmma_instances(Table<GemmProblem>& table) {
    add_product<Promoted<WgmmaTile<128, 256, 90>, E4M3>>(table, "wgmma_blocks_128x256", {Split::none});
    add_product<Promoted<WgmmaTile<64, 128, 50>, E4M3>>(table, "wgmma_blocks_64x128", {Split::none});
    for_each_widening_wgmma_tile(Adding{table});
}

} // namespace moe
} // namespace cw
