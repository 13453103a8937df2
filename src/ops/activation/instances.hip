// A thread takes one run of each matrix. It reads all its inputs before it writes, so outputs may replace them.
#include "dispatch/rates.hpp"
#include "ops/activation/problem.hpp"
#include "ops/activation/slope.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/rows/row_team.hpp"

namespace cw::activation {

template <class Problem, class Runs>
struct GatedKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = Problem;
    using Floats = Vector<float, Runs::length>;
    static constexpr int threads = 256;

    static CW_DEVICE void run(const Problem& problem, SharedStorage& /*shared*/, int64_t block) {
        const Quotient place = divide(block * threads + thread_index(), problem.columns / Runs::length);
        if (place.whole < problem.rows) compute(problem, place.whole, place.rest * Runs::length);
    }

  private:
    static CW_DEVICE Floats product(Floats first, const Floats& second) {
        CW_UNROLL
        for (int index = 0; index < Runs::length; ++index) first[index] *= second[index];
        return first;
    }

    static CW_DEVICE void compute(const Forward& problem, int64_t row, int64_t column) {
        const auto gate = Runs::fetch(problem.gate, row, column, true), up = Runs::fetch(problem.up, row, column, true);
        Floats opened = Runs::floats(problem.gate, gate);
        activate(problem.activation, opened);
        Runs::write(problem.y, row, column, product(opened, Runs::floats(problem.up, up)));
    }

    static CW_DEVICE void compute(const Backward& problem, int64_t row, int64_t column) {
        const auto gate = Runs::fetch(problem.gate, row, column, true), up = Runs::fetch(problem.up, row, column, true);
        const Floats dy = Runs::floats(problem.dy, Runs::fetch(problem.dy, row, column, true));
        Floats opened = Runs::floats(problem.gate, gate);
        const Floats slopes = slopes_at(problem.activation, opened);
        activate(problem.activation, opened);
        Runs::write(problem.dgate, row, column, product(product(dy, slopes), Runs::floats(problem.up, up)));
        Runs::write(problem.dup, row, column, product(dy, opened));
    }
};

namespace {

template <class Problem, class Runs>
struct Row {
    using Kernel = GatedKernel<Problem, Runs>;
    using Arch = typename Kernel::Arch;

    static Offer assess(const Device& device, const Problem& problem) {
        if (problem.columns % Runs::length != 0) return Offer::refuse("a row is not a whole number of its vectors");
        double bytes = 0;
        for (const FloatMatrix& matrix : problem.matrices()) {
            if (Runs::dtype != CW_NONE && matrix.dtype != Runs::dtype) return Offer::refuse("it is for other types");
            if (!matrix.has_runs_of(Runs::length))
                return Offer::refuse("it needs contiguous rows that are aligned to its vectors");
            bytes += float_bytes(matrix.dtype) * static_cast<double>(problem.rows * problem.columns);
        }
        // A short run keeps fewer bytes in flight.
        return Offer::accept(launch_cost + bytes / rates_of(device).memory_bytes * (1 + 1.0 / Runs::length));
    }

    static void launch(const Queue& queue, const Problem& problem, void* /*workspace*/) {
        cw::launch<Kernel>(queue, {divide_up(problem.rows * (problem.columns / Runs::length), Kernel::threads)},
                           problem);
    }
};

template <class Problem>
void add_instances(Table<Problem>& table) {
    table.template add<Row<Problem, TypedRuns<BFloat16>>>("bf16");
    table.template add<Row<Problem, TypedRuns<Half>>>("f16");
    table.template add<Row<Problem, AlignedRuns<4>>>("aligned");
    table.template add<Row<Problem, ElementRuns>>("general");
}

} // namespace

void add_forward_instances(Table<Forward>& table) { add_instances(table); }
void add_backward_instances(Table<Backward>& table) { add_instances(table); }

} // namespace cw::activation
