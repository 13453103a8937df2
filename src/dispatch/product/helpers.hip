// The launches around a product's own, compiled once for every family: copies before, split tiles' sums after.
#include "tile/product/pack.hpp"
#include "tile/product/partials.hpp"
#include "tile/product/scaled_epilogue.hpp"

namespace cw {

void pack_operands(const Queue& queue, const PackJob& first, const PackJob& second, int element_bytes) {
    const auto pack = [&]<class T>(T) {
        using Kernel = PackOperands<T>;
        launch<Kernel>(queue, {Kernel::blocks_of(first) + Kernel::blocks_of(second)}, {first, second});
    };
    if (element_bytes == 1) return pack(uint8_t{});
    element_bytes == 2 ? pack(uint16_t{}) : pack(uint32_t{});
}

template void reduce_partials(const Queue&, const TileSchedule&, const Epilogue&);
template void reduce_partials(const Queue&, const TileSchedule&, const ScaledEpilogue&);

} // namespace cw
