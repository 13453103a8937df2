// fp8 through the bf16 instruction, and the instance that takes any problem.
#include "dispatch/product/instances.hpp"
#include "ops/quant/scaled_gemm/problem.hpp"
#include "tile/product/dense_operand.hpp"
#include "tile/product/gathered_operand.hpp"
#include "tile/product/widened_operand.hpp"

namespace cw::quant {

template <class Unit, int Size, int WaveColumns, int Resident>
struct WideningTile : Tile<Unit, Size, Size, 2, WaveColumns> {
    static constexpr int resident = Resident;
    static constexpr double efficiency = Size / 400.0; // bound by the conversion, which a larger tile shares further
};

template <class Unit, int Size, int WaveColumns, int Resident>
using Widened = Scaled<WideningTile<Unit, Size, WaveColumns, Resident>, OneOf<WidenedOperand>>;

template <int WaveSize>
using General =
    Scaled<FmaSmall<WaveSize, 15>, OneOf<StridedOperand<int8_t, int32_t>, GatheredOperand<Float8View, float8_dtypes>>>;

void add_fallback_instances(Table<ScaledProblem>& table) {
    using enum Split;
    add_product<Widened<Mfma<>, 128, 2, 2>, Widened<Wmma, 128, 4, 2>, Widened<Mma, 128, 4, 1>>(table, "widened_128x128",
                                                                                               {none, stream_k});
    add_product<Widened<Mfma<>, 64, 2, 3>, Widened<Wmma, 64, 4, 3>, Widened<Mma, 64, 4, 2>>(table, "widened_64x64",
                                                                                            {none, split_k});
    add_product<General<32>, General<64>>(table, "general", {none, split_k});
}

} // namespace cw::quant
