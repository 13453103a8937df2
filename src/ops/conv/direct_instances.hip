// The instances that use no matrix instruction.
#include "dispatch/rates.hpp"
#include "ops/conv/depthwise_kernel.hpp"
#include "ops/conv/general_kernel.hpp"

namespace cw::conv {

template <template <class> class Kernel>
struct DirectRow {
    using Arch = AnyChip;

    static Offer accept(const Device& device, const Problem& problem, double efficiency) {
        const Rates rates = rates_of(device);
        const double arithmetic = problem.flops() / (efficiency * rates.f32_flops * device.compute_units);
        const double one_thread = problem.channels * static_cast<double>(problem.epilogue.geometry.taps()) * 0.1;
        return Offer::accept(launch_cost + one_thread + overlapped(arithmetic, problem.bytes() / rates.memory_bytes));
    }

    static void launch(const Queue& queue, const Problem& problem, void* /*workspace*/) {
        dispatch_input_type(problem.dtype,
                            [&]<class T>(T) { cw::launch<Kernel<T>>(queue, {Kernel<T>::blocks(problem)}, problem); });
    }
};

struct Depthwise : DirectRow<DepthwiseConv> {
    static Offer assess(const Device& device, const Problem& problem) {
        const ConvEpilogue& epilogue = problem.epilogue;
        if (problem.channels != 1 || epilogue.filters != 1)
            return Offer::refuse("it needs one filter for each channel");
        if (problem.groups % Run::length != 0 || epilogue.geometry.width.inputs == 0 ||
            !problem.x.has_aligned_pixels(problem.element_bytes, Run::length * problem.element_bytes)) {
            return Offer::refuse("it needs contiguous, aligned channels in multiples of 8");
        }
        if (epilogue.geometry.taps() > most_depthwise_taps) return Offer::refuse("the filter has over 81 taps");
        if (std::max(epilogue.pixels, DepthwiseConv<int8_t>::blocks(problem)) >= 1 << 30) {
            return Offer::refuse("there are 2^30 or more pixels or blocks");
        }
        return accept(device, problem, 0.2);
    }
};

struct General : DirectRow<GeneralConv> {
    static Offer assess(const Device& device, const Problem& problem) { return accept(device, problem, 0.02); }
};

void add_direct_instances(Table<Problem>& table) {
    table.add<Depthwise>("depthwise");
    table.add<General>("general");
}

} // namespace cw::conv
