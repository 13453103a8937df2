#include "ops/attention/pipelined_kernel.hpp"
#include "ops/attention/variants.hpp"

namespace cw::attention {

template <template <class, int> class Atom, template <class> class Fragment>
struct PipelinedRow {
    template <class T>
    using Kernel = PipelinedKernel<Atom<T, 32>, Fragment<T>>;
    using Arch = typename Kernel<Half>::Arch;
    static constexpr Profile profile{.size = Kernel<Half>::size,
                                     .own_lines = Kernel<Half>::own_lines,
                                     .other_lines = Kernel<Half>::Feed::keys,
                                     .resident = 1,
                                     .options = PlainScores::options,
                                     .any_strides = false,
                                     .efficiency = 0.55};

    static Offer assess(const Device& device, const Forward& problem) {
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        if (!problem.o.first.has_chunks) return Offer::refuse("it needs rows of whole, aligned 16-byte chunks");
        return Offer::accept(estimate(device, profile, problem.in, 2, 1));
    }

    static void launch(const Queue& queue, const Forward& problem, void* /*workspace*/) {
        const Order order = make_order(queue.device, problem.in, profile.own_lines, false);
        dispatch_input_type(problem.in, [&]<class T>(T) {
            cw::launch<Kernel<T>>(queue, {order.count()}, {problem.in, problem.o, problem.lse, order, 1});
        });
    }
};

void add_pipelined_instances(Table<Forward>& table) {
    table.add<PipelinedRow<MfmaAtom, MfmaFragment>>("mfma_128_plain");
    table.add<PipelinedRow<DeepMfmaAtom, DeepMfmaFragment>>("mfma_128_plain");
}

} // namespace cw::attention
