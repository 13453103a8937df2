// Turns a configuration into a Tiling (see dispatch/product_rows.hpp) of the scaled GEMM.
#pragma once

#include "ops/quant/scaled_plan.hpp"
#include "tile/product/tiled_kernel.hpp"

namespace cw::quant {

// What a configuration needs for one kernel: `takes(a, b)`, `Loop`, `Source<Outer>` and `view(matrix, dtype)`.
// This is the form for the 8-bit matrix instructions, which have a kernel for each pair of types.
template <class Configuration, class A, class B = A>
struct Native {
    using Loop = typename Configuration::template Loop<A, B>;
    template <int Outer>
    using Source = ChunkSource<typename Loop::template Layout<Outer, Major::k>>;

    static bool takes(cw_dtype a, cw_dtype b) {
        if constexpr (std::is_same_v<A, int8_t>) {
            return a == CW_I8;
        } else {
            return a == A::dtype && b == B::dtype;
        }
    }
    static MatrixView view(const MatrixView& matrix, cw_dtype /*dtype*/) { return matrix; }
};

struct ScaledDefaults {
    static constexpr Access access = Access::chunks;
    static constexpr Unit unit = Unit::byte_matrix;
    static constexpr int resident = 1;
};

// The forms share a tile, and the first that takes the types runs.
template <class Configuration, class First, class... Others>
class ScaledTiling {
    template <class Form, class Shape = typename Form::Loop::Shape, class View = decltype(Form::view({}, CW_NONE))>
    using Kernel = TiledKernel<typename Form::Loop, typename Form::template Source<Shape::m>,
                               typename Form::template Source<Shape::n>, Configuration::resident,
                               TiledParams<View, View, ScaledEpilogue>>;

  public:
    using Arch = typename Kernel<First>::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Kernel<First>>;

    static ScaledProfile profile(const Device& device) {
        return {profile_of_loop<typename First::Loop>(device, Configuration::resident, shared_bytes,
                                                      Configuration::efficiency),
                Configuration::access, Configuration::unit,
                [](cw_dtype a, cw_dtype b) { return (First::takes(a, b) || ... || Others::takes(a, b)); }};
    }

    static void multiply(const Queue& queue, const ScaledProblem& problem, const ScaledPlan& plan) {
        (void)(try_launch<First>(queue, problem, plan) || ... || try_launch<Others>(queue, problem, plan));
    }

  private:
    template <class Form>
    static bool try_launch(const Queue& queue, const ScaledProblem& problem, const ScaledPlan& plan) {
        if (!Form::takes(problem.a_dtype, problem.b_dtype)) return false;
        launch<Kernel<Form>>(queue, {plan.tiles.blocks},
                             {Form::view(plan.a.view, problem.a_dtype), Form::view(plan.b.view, problem.b_dtype),
                              plan.tiles.schedule, plan.partials, problem.epilogue});
        return true;
    }
};

} // namespace cw::quant
