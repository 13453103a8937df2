// Turns a configuration into a Tiling (see plan.hpp): its profile, and the choice among its kernels.
//
// A configuration derives from `Defaults` and has `Loop<T>`, the main loop for inputs of type T, `resident` and
// `efficiency`.
#pragma once

#include "dispatch/product_rows.hpp"
#include "ops/block_sparse/row_kernel.hpp"

namespace cw::block_sparse {

struct Defaults {
    static constexpr bool takes_f32 = false;
    static constexpr bool takes_k_major_b = true;
    static constexpr Access access = Access::chunks;
};

template <class Configuration>
class Tiling {
    static constexpr bool reads_chunks = Configuration::access == Access::chunks;

    template <class T>
    using Loop = typename Configuration::template Loop<T>;

    template <class Layout>
    using Source = std::conditional_t<reads_chunks, ChunkStrips<Layout>, ElementStrips<Layout>>;

    template <class T, Major OrderB>
    using Kernel =
        RowKernel<Loop<T>, Source<typename Loop<T>::template Layout<Loop<T>::Shape::m, Major::k>>,
                  Source<typename Loop<T>::template Layout<Loop<T>::Shape::n, OrderB>>, Configuration::resident>;

    using Typical = std::conditional_t<Configuration::takes_f32, float, Half>;

  public:
    using Arch = typename Loop<Typical>::Shape::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Kernel<Typical, Major::outer>>;

    static KernelProfile profile(const Device& device) {
        return {
            profile_of_loop<Loop<Typical>>(device, Configuration::resident, shared_bytes, Configuration::efficiency),
            Configuration::access, Configuration::takes_f32, Configuration::takes_k_major_b};
    }

    static void multiply(const Queue& queue, const Product& product, const Plan& plan) {
        const RowParams params{plan.a, plan.b, plan.walk, product};
        dispatch_float_type(product.dtype(), [&]<class T>(T) {
            if constexpr (sizeof(T) == sizeof(Typical)) {
                if constexpr (reads_chunks && Configuration::takes_k_major_b) {
                    if (plan.b_major == Major::k) return launch<Kernel<T, Major::k>>(queue, {plan.tiles}, params);
                }
                launch<Kernel<T, Major::outer>>(queue, {plan.tiles}, params);
            }
        });
    }
};

} // namespace cw::block_sparse
