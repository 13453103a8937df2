// The instances that use no matrix instruction.
#include "dispatch/rates.hpp"
#include "ops/conv/general_kernel.hpp"
#include "ops/conv/sliding_kernel.hpp"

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

template <int Taps, int Stride>
struct Sliding {
    static bool takes(const Axis& width) {
        return width.taps.value == Taps && width.stride == Stride && width.dilation.value == 1;
    }

    template <class T>
    static void launch(const Queue& queue, const Problem& problem) {
        using Kernel = SlidingDepthwise<T, Taps, Stride>;
        if (!takes(problem.epilogue.geometry.width)) return;
        const int slices = divide_up(problem.groups, DepthwiseWeights::channels);
        const int places = std::max(queue.device.compute_units * Kernel::resident_blocks / slices, 1);
        const int walkers = std::min(divide_up(Kernel::strips(problem), Kernel::block_strips), places);
        cw::launch<Kernel>(queue, {int64_t{slices} * walkers}, {problem, walkers});
    }
};

template <class... Widths>
struct SlidingRow {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const Problem& problem) {
        const Offer plain = Depthwise::assess(device, problem);
        if (plain.refusal != nullptr) return plain;
        const ConvEpilogue& epilogue = problem.epilogue;
        if (problem.dtype == CW_I8 || epilogue.dtype != problem.dtype || !epilogue.has_vectors)
            return Offer::refuse("it takes f16 or bf16, and a y of that type with contiguous, aligned channels");
        if (!(Widths::takes(epilogue.geometry.width) || ...))
            return Offer::refuse("it takes filters 3, 5 or 7 wide with no dilation, and a stride of 2 only for 3");
        return Depthwise::accept(device, problem, 0.5);
    }

    static void launch(const Queue& queue, const Problem& problem, void* /*workspace*/) {
        if (problem.dtype == CW_F16) return (Widths::template launch<Half>(queue, problem), ...);
        (Widths::template launch<BFloat16>(queue, problem), ...);
    }
};

struct General : DirectRow<GeneralConv> {
    static Offer assess(const Device& device, const Problem& problem) { return accept(device, problem, 0.02); }
};

void add_direct_instances(Table<Problem>& table) {
    table.add<SlidingRow<Sliding<3, 1>, Sliding<3, 2>, Sliding<5, 1>, Sliding<7, 1>>>("depthwise_sliding");
    table.add<Depthwise>("depthwise");
    table.add<General>("general");
}

} // namespace cw::conv
