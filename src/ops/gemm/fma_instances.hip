// Plain FMA, on every chip: true f32, and the instance that takes any problem.
#include "ops/gemm/tilings.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::gemm {

// A lane holds 8 x 8 sums.
template <int WaveSize>
struct FmaF32 : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<FmaAtom<WaveSize>, 128, 128, 2, 128 / WaveSize>>;
    static constexpr Inputs inputs = Inputs::f32;
    static constexpr double efficiency = WaveSize == 64 ? 0.4 : 0.7; // CDNA's f32 rate is its matrix cores'
};

template <int WaveSize>
struct FmaStrided : Defaults {
    template <class T>
    using Loop = StagedLoop<BlockShape<FmaAtom<WaveSize>, 64, 64, 2, 128 / WaveSize>>;
    static constexpr Inputs inputs = Inputs::any;
    static constexpr Access access = Access::elements;
    static constexpr int resident = 2;
    static constexpr double efficiency = WaveSize == 64 ? 0.25 : 0.4;
};

// FmaStrided over as many batches at a time as a schedule can count, so that it refuses nothing.
template <int WaveSize>
struct General {
    using Slice = Row<Tiling<FmaStrided<WaveSize>>, Split::none>;
    using Arch = typename Slice::Arch;

    static Problem slice_from(const Device& device, const Problem& whole, int64_t first) {
        const TileProfile tile = Tiling<FmaStrided<WaveSize>>::profile(device).tile;
        const int64_t tiles = divide_up(whole.a.outer, tile.m) * divide_up(whole.b.outer, tile.n);
        Problem slice = whole;
        slice.batches = std::min(whole.batches - first, (schedule_limit - 1) / tiles);
        for (MatrixView* view : {&slice.a, &slice.b}) {
            view->data = static_cast<const char*>(view->data) + first * view->batch_stride * float_bytes(whole.dtype);
        }
        for (OutputMatrix* matrix : {&slice.epilogue.d, &slice.epilogue.c, &slice.epilogue.bias}) {
            matrix->first = matrix->at(first, 0, 0);
        }
        return slice;
    }

    static Offer assess(const Device& device, const Problem& problem) {
        const Problem slice = slice_from(device, problem, 0);
        return Offer::accept(Slice::assess(device, slice).cost * static_cast<double>(problem.batches) /
                             static_cast<double>(slice.batches));
    }

    static void launch(const Queue& queue, const Problem& problem, void* workspace) {
        for (int64_t first = 0; first < problem.batches;) {
            const Problem slice = slice_from(queue.device, problem, first);
            Slice::launch(queue, slice, workspace);
            first += slice.batches;
        }
    }
};

template <int WaveSize>
using GeneralSplit = Row<Tiling<FmaStrided<WaveSize>>, Split::split_k>;

void add_fma_instances(Table<Problem>& table) {
    add_rows<Tiling<FmaF32<32>>, Split::stream_k>(table, "fma_f32_128x128");
    add_rows<Tiling<FmaF32<64>>, Split::stream_k>(table, "fma_f32_128x128");
    table.add_for_each_wave_size<GeneralSplit>("general_splitk");
    table.add_for_each_wave_size<General>("general");
}

} // namespace cw::gemm
