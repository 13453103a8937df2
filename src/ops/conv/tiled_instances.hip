// The implicit product, with the patches as A and the filters as B.
#include "dispatch/product/instances.hpp"
#include "ops/conv/problem.hpp"

namespace cw::conv {

// Each has 128 pixels to a tile, and `N` filters.
template <int N>
struct MfmaTile : Tile<Mfma<>, 128, N, 2, 2> {
    static constexpr int resident = 2;
    static constexpr double efficiency = N == 128 ? 0.65 : 0.5;
};

// Here and for mma.sync, the patches' addresses leave a wave the registers for 32 filters and no more.
template <int N>
struct WmmaTile : Tile<Wmma, 128, N, 4, N / 32> {
    static constexpr int resident = 128 / N;
    static constexpr double efficiency = N == 128 ? 0.55 : 0.5;
};

template <int N>
struct MmaTile : Tile<Mma, 128, N, 2, N / 32> {
    static constexpr int resident = 128 / N, steps_in_flight = 2;
    static constexpr double efficiency = N == 128 ? 0.72 : 0.65;
};

template <class Tile>
using EveryType = Convolution<Tile, int8_t, BFloat16, Half>;

void add_tiled_instances(Table<Problem>& table) {
    using enum Split;
    add_product<EveryType<MfmaTile<128>>>(table, "mfma_128x128", {none, stream_k});
    add_product<EveryType<MfmaTile<64>>>(table, "mfma_128x64", {none, split_k});
    add_product<EveryType<WmmaTile<128>>>(table, "wmma_128x128", {none, stream_k});
    add_product<EveryType<WmmaTile<64>>>(table, "wmma_128x64", {none, split_k});
    add_product<EveryType<MmaTile<128>>>(table, "mma_128x128", {none, stream_k});
    add_product<EveryType<MmaTile<64>>>(table, "mma_128x64", {none, split_k});
}

} // namespace cw::conv
