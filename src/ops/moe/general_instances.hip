// Plain FMA, on every chip: true f32, and the instance that takes any problem.
#include "dispatch/product_rows.hpp"
#include "ops/moe/grouped_kernel.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::moe {

template <int WaveSize>
struct GeneralTiling {
    using Loop = StagedLoop<BlockShape<FmaAtom<WaveSize>, 32, 128, 1, 256 / WaveSize>>;
    using Kernel = GroupedKernel<Loop, StridedOperands<Loop>, 2>;
    using Arch = typename Kernel::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Kernel>;

    static KernelProfile profile(const Device& device) {
        return {profile_of_loop<Loop>(device, Kernel::resident_blocks, shared_bytes, 0.1), Access::elements};
    }
    static void multiply(const Queue& queue, const Plan& plan) {
        launch<Kernel>(queue, {plan.params.blocks}, plan.params);
    }
};

void add_general_instances(Table<Product>& table) {
    add_rows<GeneralTiling<32>, Summing::atomic>(table, "general");
    add_rows<GeneralTiling<64>, Summing::atomic>(table, "general");
}

} // namespace cw::moe
