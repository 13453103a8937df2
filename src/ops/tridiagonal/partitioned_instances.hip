// The library's own instances: with and without kept factors, for aligned real operands and for any.
#include "ops/tridiagonal/execute.hpp"

namespace cw::tridiagonal {
namespace {

// A thread's rows and a block's threads shrink as the scalar grows, to stay within registers and shared memory.
template <class T>
using Upper = Partition<SegmentLeaf<T>, sizeof(T) == 4 ? 256 : 128, 1>;

template <class T>
struct General {
    using Rows = RowLeaf<T, sizeof(T) == 16 ? 4 : 8>;
    using Solve = Partition<Rows, sizeof(T) == 4 ? 256 : 128, sizeof(T) == 16 ? 2 : 3>;
    using Reduce = Solve;
    using Columns = Partition<Rows, sizeof(T) == 16 ? 128 : 256, sizeof(T) == 4 ? 2 : 1, 1>;
};

// While a block climbs its trees it loads nothing, so speed comes from the bytes that the other blocks have in flight.
template <class T>
struct Aligned {
    using Rows = ChunkLeaf<T, 64 / sizeof(T)>;
    using Solve = Partition<Rows, 128, sizeof(T) == 4 ? 4 : 3>;
    using Reduce = Partition<Rows, 128, sizeof(T) == 4 ? 6 : 4, 0, false>;
    using Columns = Partition<Rows, 256, 1, sizeof(T) == 4 ? 2 : 1>;
};

template <bool IsAligned, bool KeepsFactors>
struct Partitioned {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const Problem& problem) {
        if (KeepsFactors && problem.columns < 2) return Offer::refuse("it needs several right-hand sides");
        if (IsAligned && is_complex_type(problem.dtype)) return Offer::refuse("it takes f32 and f64 only");
        if (IsAligned && !is_in_chunks(problem)) {
            return Offer::refuse("it needs columns and diagonals of whole, aligned 16-byte chunks, and no transpose");
        }
        return with_type(problem.dtype, [&]<class T>(T) {
            const Plan plan = make_plan(device, problem, Solve<T>::shape, Upper<T>::threads);
            if (IsAligned && !fits_windows(problem, Solve<T>::shape, plan.levels[0].division)) {
                return Offer::refuse("a block's operands lie more than 2 GiB apart");
            }
            return Offer::accept(plan.cost * (IsAligned ? 1 : 1.2), plan.workspace_bytes);
        });
    }

    static void launch(const Queue& queue, const Problem& problem, void* workspace) {
        with_type(problem.dtype,
                  [&]<class T>(T) { execute<Reduce<T>, Solve<T>, Upper<T>>(queue, problem, workspace); });
    }

  private:
    template <class T>
    using Kernels = std::conditional_t<IsAligned, Aligned<T>, General<T>>;
    template <class T>
    using Solve = std::conditional_t<KeepsFactors, typename Kernels<T>::Columns, typename Kernels<T>::Solve>;
    template <class T>
    using Reduce = std::conditional_t<KeepsFactors, typename Kernels<T>::Columns, typename Kernels<T>::Reduce>;

    template <class Visit>
    static auto with_type(cw_dtype dtype, const Visit& visit) {
        if constexpr (IsAligned) {
            return dtype == CW_F32 ? visit(float{}) : visit(double{});
        } else {
            return with_scalar_type(dtype, visit);
        }
    }
};

} // namespace

void add_partitioned_instances(Table<Problem>& table) {
    table.add<Partitioned<true, true>>("aligned_columns");
    table.add<Partitioned<true, false>>("aligned");
    table.add<Partitioned<false, true>>("general_columns");
    table.add<Partitioned<false, false>>("general");
}

} // namespace cw::tridiagonal
