// Turns a configuration into a Tiling (see plan.hpp): its profile, and the choice among its kernels.
//
// A configuration derives from `Defaults` and has `Loop<T>`, the main loop for inputs of type T.
#pragma once

#include "ops/gemm/plan.hpp"
#include "tile/product/tiled_kernel.hpp"

namespace cw::gemm {

struct Defaults {
    static constexpr Inputs inputs = Inputs::sixteen_bit;
    static constexpr Access access = Access::chunks;
    static constexpr bool takes_outer_major_a = true;
    static constexpr int resident = 1;
};

template <class Configuration>
class Tiling {
    template <class T>
    using Loop = typename Configuration::template Loop<T>;

    template <class T, int Outer, Major Order>
    using Source = std::conditional_t<Configuration::access == Access::chunks,
                                      ChunkSource<typename Loop<T>::template Layout<Outer, Order>>,
                                      ElementSource<typename Loop<T>::template Layout<Outer, Major::k>, T>>;

    template <class T, Major OrderA, Major OrderB>
    using Kernel = TiledKernel<Loop<T>, Source<T, Loop<T>::Shape::m, OrderA>, Source<T, Loop<T>::Shape::n, OrderB>,
                               Configuration::resident, TiledParams<MatrixView, MatrixView, Epilogue>>;

    using Typical = std::conditional_t<Configuration::inputs == Inputs::sixteen_bit, Half, float>;
    using Shape = typename Loop<Typical>::Shape;

  public:
    using Arch = typename Shape::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Kernel<Typical, Major::k, Major::k>>;

    static KernelProfile profile(const Device& device) {
        return {
            profile_of_loop<Loop<Typical>>(device, Configuration::resident, shared_bytes, Configuration::efficiency),
            Configuration::inputs, Configuration::access, Shape::Atom::on_matrix_cores,
            Configuration::takes_outer_major_a};
    }

    static void multiply(const Queue& queue, const Problem& problem, const Plan& plan) {
        dispatch_float_type(problem.dtype, [&]<class T>(T) {
            if constexpr (Configuration::inputs == Inputs::any || sizeof(T) == sizeof(Typical)) {
                if constexpr (Configuration::takes_outer_major_a) {
                    if (plan.a.major == Major::outer) return launch_for<T, Major::outer>(queue, problem, plan);
                }
                launch_for<T, Major::k>(queue, problem, plan);
            }
        });
    }

  private:
    template <class T, Major OrderA>
    static void launch_for(const Queue& queue, const Problem& problem, const Plan& plan) {
        const auto launch_kernel =
            plan.b.major == Major::k ? launch<Kernel<T, OrderA, Major::k>> : launch<Kernel<T, OrderA, Major::outer>>;
        launch_kernel(queue, {plan.tiles.blocks},
                      {plan.a.view, plan.b.view, plan.tiles.schedule, plan.partials, problem.epilogue});
    }
};

} // namespace cw::gemm
