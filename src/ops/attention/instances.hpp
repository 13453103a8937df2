// Turns a fragment and a configuration (see configuration.hpp) into rows of the tables.
#pragma once

#include "ops/attention/backward_kernel.hpp"
#include "ops/attention/bias_kernel.hpp"
#include "ops/attention/forward_kernel.hpp"
#include "ops/attention/origin_kernel.hpp"
#include "ops/attention/sliced_kernels.hpp"
#include "ops/attention/variants.hpp"

namespace cw::attention {

template <class Kernel>
constexpr Profile profile_of = {Kernel::size,           Kernel::own_lines,   Kernel::other_lines, Kernel::resident,
                                Kernel::Hooks::options, Kernel::any_strides, Kernel::efficiency};

template <template <class> class Fragment, class Configuration, bool SplitsKeys>
struct ForwardRow {
    using Typical = ForwardKernel<Fragment<Half>, Configuration>;
    using Arch = typename Typical::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Typical>;
    static constexpr Profile profile = profile_of<Typical>;

    static Splits splits_of(const Device& device, const Forward& problem, void* workspace) {
        return SplitsKeys ? plan_splits(device, profile, problem, workspace) : Splits{};
    }

    static Offer assess(const Device& device, const Forward& problem) {
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        const Splits splits = splits_of(device, problem, nullptr);
        if (SplitsKeys && splits.count == 1)
            return Offer::refuse("the queries fill the chip, or the keys are too few to split");
        return Offer::accept(estimate(device, profile, problem.in, 2, splits.count), splits.workspace_bytes);
    }

    static void launch(const Queue& queue, const Forward& problem, void* workspace) {
        const Splits splits = splits_of(queue.device, problem, workspace);
        const Order order = make_order(queue.device, problem.in, profile.own_lines, false);
        dispatch_input_type(problem.in, [&]<class T>(T) {
            cw::launch<ForwardKernel<Fragment<T>, Configuration>>(queue, {order.count() * splits.count},
                                                                  {problem.in, SplitsKeys ? splits.o : problem.o,
                                                                   SplitsKeys ? splits.lse : problem.lse, order,
                                                                   splits.count});
        });
        combine_splits(queue, problem, splits);
    }
};

// The same kernel, with the keys whole and with them split.
template <template <class> class Fragment, class Configuration>
void add_forward_rows(Table<Forward>& table, const std::string& name) {
    add_rows<ForwardRow<Fragment, Configuration, false>>(table, name);
    table.add<ForwardRow<Fragment, Configuration, true>>(name + "_split");
}

// The pass that owns queries has half the sums, and so may take a configuration of its own.
template <template <class> class Fragment, class Configuration, class BiasConfiguration,
          class QueryConfiguration = Configuration>
struct BackwardRow {
    template <class T, bool OwnsKeys>
    using Side = BackwardKernel<Fragment<T>, std::conditional_t<OwnsKeys, Configuration, QueryConfiguration>, OwnsKeys>;
    using Typical = Side<Half, true>;
    using Bias = BiasKernel<Fragment<Half>, BiasConfiguration>;
    using Arch = typename Typical::Arch;
    static constexpr int shared_bytes =
        std::max({shared_bytes_of<Typical>, shared_bytes_of<Side<Half, false>>, shared_bytes_of<Bias>});
    static constexpr Profile profile = profile_of<Typical>;

    static Offer assess(const Device& device, const Backward& problem) {
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        return Offer::accept(estimate_backward(device, profile, problem.in, 7),
                             plan_backward(device, Bias::own_lines, problem, nullptr).workspace_bytes);
    }

    static void launch(const Queue& queue, const Backward& problem, void* workspace) {
        const BackwardPlan plan = plan_backward(queue.device, Bias::own_lines, problem, workspace);
        gather_statistics(queue, problem, plan.statistics);
        find_origins<Fragment>(queue, problem, plan.statistics, Typical::Hooks::folds_scale);
        launch_side<true>(queue, problem, plan);
        launch_side<false>(queue, problem, plan);
        dispatch_input_type(problem.in, [&]<class T>(T) {
            cw::launch<BiasKernel<Fragment<T>, BiasConfiguration>>(queue, {plan.bias.blocks},
                                                                   {problem, plan.statistics, plan.bias});
        });
        sum_bias_parts(queue, problem, plan.bias);
    }

  private:
    template <bool OwnsKeys>
    static void launch_side(const Queue& queue, const Backward& problem, const BackwardPlan& plan) {
        dispatch_input_type(problem.in, [&]<class T>(T) {
            using Kernel = Side<T, OwnsKeys>;
            const Order order = make_order(queue.device, problem.in, Kernel::own_lines, OwnsKeys);
            cw::launch<Kernel>(queue, {order.count() * Kernel::passes}, {problem, plan.statistics, order});
        });
    }
};

// Of a kernel whose blocks each form all the scores for one of `passes` shares of the output.
template <class Kernel>
Profile sliced_profile(const Device& device, const Inputs& in, int passes) {
    const Rates rates = rates_of(device);
    const bool is_f32 = sizeof(typename Kernel::Fragment::Element) == 4;
    const double share = is_f32 ? 0.04 * std::min(rates.f32_flops / rates.matrix_flops, 1.0) : 0.04;
    return {.size = std::max(in.size(), 256),
            .own_lines = Kernel::own_lines,
            .other_lines = Kernel::other_lines,
            .resident = 1,
            .options = is_f32 ? ~Options{0} : ~option::f32,
            .any_strides = true,
            .efficiency = share / std::max(passes, 1)};
}

template <template <class> class Fragment, class BiasConfiguration>
struct SlicedBackwardRow {
    using Typical = SlicedBackwardKernel<Fragment<Half>, true>;
    using Arch = typename Typical::Arch;

    static Offer assess(const Device& device, const Backward& problem) {
        const Profile profile = sliced_profile<Typical>(device, problem.in, passes_over(problem.dq));
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        return Offer::accept(estimate_backward(device, profile, problem.in, 8),
                             plan_backward(device, Typical::own_lines, problem, nullptr).workspace_bytes);
    }

    static void launch(const Queue& queue, const Backward& problem, void* workspace) {
        const BackwardPlan plan = plan_backward(queue.device, Typical::own_lines, problem, workspace);
        gather_statistics(queue, problem, plan.statistics);
        find_origins<Fragment>(queue, problem, plan.statistics, false);
        dispatch_input_type(problem.in, [&]<class T>(T) {
            launch_side<SlicedBackwardKernel<Fragment<T>, true>>(queue, problem, plan, true);
            launch_side<SlicedBackwardKernel<Fragment<T>, false>>(queue, problem, plan, false);
            cw::launch<BiasKernel<Fragment<T>, BiasConfiguration>>(queue, {plan.bias.blocks},
                                                                   {problem, plan.statistics, plan.bias});
        });
        sum_bias_parts(queue, problem, plan.bias);
    }

  private:
    template <class Kernel>
    static void launch_side(const Queue& queue, const Backward& problem, const BackwardPlan& plan, bool owns_keys) {
        const Order order = make_order(queue.device, problem.in, Kernel::own_lines, owns_keys);
        cw::launch<Kernel>(queue, {order.count() * Kernel::passes(problem)}, {problem, plan.statistics, order});
    }
};

} // namespace cw::attention
