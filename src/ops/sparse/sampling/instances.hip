#include "ops/sparse/costs.hpp"
#include "ops/sparse/sampling/kernel.hpp"

namespace cw::sparse {
namespace {

constexpr int team_lanes = 8; // whose chunks are one line of the cache

// `bytes` is what an entry's sum costs the cache.
Offer accept(const Device& device, const Sampling& problem, double bytes) {
    const auto sums = static_cast<double>(problem.c.entries * problem.c.batches) * static_cast<double>(problem.summed);
    const double least = memory_time(device, problem.c.bytes() + problem.left.bytes() + problem.right.bytes());
    return Offer::accept(launch_cost + overlapped(least, cache_time(device, sums * bytes)));
}

template <class Kernel>
void launch_sampling(const Queue& queue, const Sampling& problem) {
    launch<Kernel>(queue, {problem.c.batches * divide_up(problem.c.entries, Kernel::span)}, problem);
}

template <class T, int Lanes = team_lanes>
struct FixedRow {
    using Arch = AnyChip;
    static constexpr int width = Lanes > 1 ? chunk_bytes / sizeof(T) : 1;

    static Offer assess(const Device& device, const Sampling& problem) {
        for (const Dense& factor : {problem.left, problem.right}) {
            if (factor.dtype != dtype_of<T>() || problem.compute_type != dtype_of<SumOf<T>>())
                return Offer::refuse("it is built for another type of values");
            if (width > 1 && !factor.has_aligned_rows())
                return Offer::refuse("it needs a's rows and b's columns to be whole, aligned runs of 16 bytes");
            if (factor.rows >= INT32_MAX || factor.row_stride * sizeof(T) > UINT32_MAX)
                return Offer::refuse("it takes sizes below 2^31, and rows under 4 GiB apart");
        }
        if (Lanes == 1) return accept(device, problem, 24 * static_cast<double>(problem.left.columns));
        return accept(device, problem,
                      static_cast<double>(
                          round_up(problem.left.columns * int64_t{sizeof(T)}, int64_t{team_lanes * chunk_bytes})));
    }
    static void launch(const Queue& queue, const Sampling& problem, void* /*workspace*/) {
        launch_sampling<SamplingKernel<FixedTypes<T>, Lanes, width>>(queue, problem);
    }
};

template <int Lanes>
struct ElementsRow {
    using Arch = AnyChip;

    // Each load is a sector for the whole team if its elements are neighbours, and else one for each.
    static Offer assess(const Device& device, const Sampling& problem) {
        const double bytes =
            std::max(Lanes * bytes_moved(problem.right.dtype, problem.right.column_stride), Lanes > 1 ? 128.0 : 32.0);
        return accept(device, problem, static_cast<double>(divide_up(problem.left.columns, Lanes)) * bytes);
    }
    static void launch(const Queue& queue, const Sampling& problem, void* /*workspace*/) {
        with_scalar_type(problem.compute_type, [&]<class Scalar>(Scalar) {
            launch_sampling<SamplingKernel<AnyTypes<Scalar>, Lanes, 1>>(queue, problem);
        });
    }
};

} // namespace

void add_sampling_instances(Table<Sampling>& table) {
    table.add<FixedRow<float>>("chunks_f32");
    table.add<FixedRow<double>>("chunks_f64");
    table.add<FixedRow<Half>>("chunks_f16");
    table.add<FixedRow<BFloat16>>("chunks_bf16");
    table.add<FixedRow<float, 1>>("lanes_f32");
    table.add<ElementsRow<team_lanes>>("teams");
    table.add<ElementsRow<1>>("lanes");
}

} // namespace cw::sparse
