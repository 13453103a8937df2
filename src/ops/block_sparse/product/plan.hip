#include <cmath>

#include "ops/block_sparse/product/balance_kernels.hpp"
#include "ops/block_sparse/product/problem.hpp"

namespace cw::block_sparse {
namespace {

// Partial sums take no more than this, nor than a quarter of A's dense form.
constexpr double most_partial_bytes = 16 << 20;
// A shorter piece would spend more time filling its pipeline than it saves.
constexpr double least_piece_steps = 4;
// So that a band for each chiplet can be counted in 32 bits.
constexpr double highest_band = 1 << 20;

double real(int64_t value) { return static_cast<double>(value); }

// Whether every tile lies within one window of 32-bit offsets, whichever block it is of.
bool fits_window(const MatrixView& view, int64_t blocks, int tile_outer, int element_bytes) {
    const int64_t last = (blocks - 1) * view.batch_stride +
                         (std::min<int64_t>(view.outer, tile_outer) - 1) * view.outer_stride +
                         (view.depth - 1) * view.k_stride;
    return last * element_bytes < window_bytes;
}

const char* refusal_of(const ProductPlanner& planner, const Problem& problem, const MatrixView& a,
                       const MatrixView& b) {
    const KernelProfile& kernel = planner.kernel();
    const Pattern& pattern = problem.pattern;
    if (std::min({pattern.terms, pattern.a_blocks, pattern.b_blocks, problem.depth}) == 0)
        return "there is nothing to sum";
    if (std::max({real(pattern.terms) * real(divide_up(problem.depth, subblock_depth)), real(problem.height),
                  real(problem.n)}) >= schedule_limit) {
        return "a size is 2^30 or more";
    }
    if (planner.split() == Split::balanced && problem.batches.of_patterns().count > 1)
        return "the batches have different patterns";
    if (kernel.access == Access::elements) return nullptr;

    if (problem.depth % subblock_depth != 0) return "the blocks' width is no multiple of 16";
    if (problem.a_chunks != Chunks::along_rows) return "the blocks are not row-major with rows aligned to 16 bytes";
    if (problem.b_chunks == Chunks::none) return "neither b's rows nor its columns are whole, aligned runs of 16 bytes";
    if (!planner.reads(Major::k, b.major)) return "b is column-major";
    const int element_bytes = float_bytes(problem.dtype());
    if (kernel.access == Access::chunks && !(fits_window(a, pattern.a_blocks, kernel.m, element_bytes) &&
                                             fits_window(b, pattern.b_blocks, kernel.n, element_bytes))) {
        return "one batch of an operand spans 2 GiB or more";
    }
    return nullptr;
}

// The product as the cost model sees it. The host cannot read the offsets, so it takes every block to be in use.
class Estimate {
  public:
    Estimate(const ProductPlanner& planner, const Problem& problem)
        : planner_(planner), device_(planner.device()), problem_(problem), kernel_(planner.kernel()),
          rows_(real(problem.pattern.rows)), terms_(real(problem.pattern.terms)),
          element_bytes_(float_bytes(problem.dtype())),
          term_steps_(real(round_up(problem.depth, subblock_depth)) / kernel_.k), slots_(planner.workers()),
          tiles_a_row_(
              real(divide_up(problem.height, kernel_.m) * divide_up(problem.n, kernel_.n) * problem.batches.count)) {}

    [[nodiscard]] double tiles_a_row() const { return tiles_a_row_; }

    // The tiles that run together on one L2 fetch the least if their rows of A and their panels of B weigh the same.
    [[nodiscard]] int64_t band(int64_t lines) const {
        const double panel = real(problem_.pattern.b_blocks) * tile_columns();
        const double line = terms_ / rows_ * tile_rows();
        const double best =
            std::clamp(std::sqrt(slots_ / device_.chiplets() * panel / line), 1.0, std::min(real(lines), highest_band));
        return divide_up(lines, std::llround(real(lines) / best));
    }

    // The length above which a row is cut: one block's fair share of all the work. Infinite if no row is so long.
    [[nodiscard]] double piece_terms() const {
        const double slot_bytes =
            real(problem_.batches.count * problem_.height) * real(round_up(problem_.n, Run::length)) * sizeof(float);
        const double dense_bytes =
            rows_ * real(problem_.height) * real(problem_.pattern.b_blocks * problem_.depth) * element_bytes_;
        const double terms =
            std::ceil(std::max({terms_ * tiles_a_row_ / slots_, least_piece_steps / term_steps_,
                                2 * terms_ * slot_bytes / std::min(most_partial_bytes, dense_bytes / 4)}));
        const int64_t longest = problem_.longest_row != 0 ? problem_.longest_row : problem_.full_row;
        return terms < std::min(real(longest), terms_) ? terms : INFINITY;
    }

    [[nodiscard]] double cost(bool balanced) const {
        const Rates rates = rates_of(device_);
        // All the units load at once, and an L2 gives about three times what memory does.
        const double load_rate = std::min(rates.unit_load_bytes, 3 * rates.memory_bytes / device_.compute_units);
        const double step = planner_.step_time(tile_rows(), tile_columns(), load_rate);
        const double lone_step = std::max(step, memory_latency / kernel_.steps_in_flight);
        const double start = 3 * memory_latency; // offsets, indices, operands
        const double store = tile_rows() * tile_columns() * float_bytes(problem_.d.first.dtype) / load_rate;

        const double mean = terms_ / rows_;
        const double exposed_start = kernel_.is_persistent() ? 0 : start / (kernel_.resident * kernel_.resident);
        const double busy =
            rows_ * tiles_a_row_ / device_.compute_units * ((mean * term_steps_ + 0.5) * step + store + exposed_start);
        const double longest = problem_.longest_row != 0 ? std::min(real(problem_.longest_row), terms_)
                                                         : std::min(2 * mean + 2, real(problem_.full_row));
        const auto alone = [&](double terms) { return start + terms * term_steps_ * lone_step + store; };
        if (!balanced) {
            // In row order, the longest row is as likely to start late as early.
            const double late = std::max(alone(longest) - alone(mean), 0.0) / 2;
            // Unless the caller says, a row may be far longer still: that is worth a small premium to guard against.
            const double risk = problem_.longest_row == 0 ? 0.04 * busy : 0;
            return launch_cost + overlapped(busy + late + risk, alone(longest));
        }
        const double listing = launch_cost + memory_latency * (1 + rows_ / 256);
        const double adding = std::isinf(piece_terms()) ? 0 : 2 * launch_cost + memory_latency;
        return listing + launch_cost + overlapped(busy, alone(std::min(longest, piece_terms()))) + adding;
    }

  private:
    [[nodiscard]] double tile_rows() const { return within_tile(problem_.height, kernel_.m); }
    [[nodiscard]] double tile_columns() const { return within_tile(problem_.n, kernel_.n); }

    const ProductPlanner& planner_;
    const Device& device_;
    const Problem& problem_;
    const KernelProfile& kernel_;
    double rows_;
    double terms_;
    double element_bytes_;
    double term_steps_;
    double slots_; // blocks that run at once
    double tiles_a_row_;
};

// TMA sees the blocks of all of A's batches as one stack, and each batch of B as one matrix.
const char* restate_for_tma(const Problem& problem, int tile_rows, Problem::Arguments& arguments) {
    const Stack& a = problem.a;
    const Stack& b = problem.b;
    const Shifts& strides = problem.batches.axes[0].strides;
    const int64_t blocks_a_batch = a.block_stride == 0 ? 0 : strides.a / a.block_stride;
    const int64_t all_blocks = (problem.batches.count - 1) * blocks_a_batch + a.blocks;
    const int64_t k = b.blocks * problem.depth;
    if (problem.height % tile_rows != 0) return "the blocks' height is no multiple of the tile's";
    if (problem.depth % step_depth<Half> != 0) return "the blocks' width is no multiple of 64";
    if (problem.batches.rank > 1) return "the batch axes do not merge into one";
    if (strides.a != blocks_a_batch * a.block_stride) return "a's batches are not whole blocks apart";
    if (b.blocks > 1 && b.block_stride != problem.depth * b.row_stride)
        return "b's blocks do not continue each other's rows";
    if (std::max({k, problem.pattern.rows * problem.height, all_blocks}) >= schedule_limit)
        return "a size is 2^30 or more";
    const bool b_overlaps =
        problem.b_chunks == Chunks::along_rows ? b.row_stride < problem.n : problem.n > 1 && b.column_stride < k;
    if (a.row_stride < problem.depth || b_overlaps) return "an operand's lines overlap";
    if (std::max({a.row_stride, a.block_stride, b.row_stride, b.column_stride, strides.b}) >> 39 != 0) {
        return "a stride is 2^40 bytes or more";
    }
    arguments.a.batches = all_blocks;
    arguments.b.depth = k;
    arguments.b.batches = problem.batches.count;
    arguments.b.batch_stride = strides.b;
    arguments.schedule.blocks_a_batch = static_cast<int>(blocks_a_batch);
    return nullptr;
}

} // namespace

const char* plan(Planner<Problem::Arguments>& planner, const Problem& problem) {
    const Stack& blocks = problem.a;
    const Stack& panels = problem.b;
    // The views' batches are blocks.
    Problem::Arguments arguments{{blocks.first.data, problem.dtype(), problem.height, problem.depth,
                                  blocks.block_stride, blocks.row_stride, blocks.column_stride},
                                 {panels.first.data, problem.dtype(), problem.n, problem.depth, panels.block_stride,
                                  panels.column_stride, panels.row_stride},
                                 {problem.rows()},
                                 problem.epilogue()};
    auto& [a, b, schedule, epilogue] = arguments;
    b.major = problem.b_chunks == Chunks::along_columns ? Major::k : Major::outer;
    if (const char* refusal = planner.choose_types(a.format(), b.format())) return refusal;
    if (const char* refusal = refusal_of(planner, problem, a, b)) return refusal;
    const KernelProfile& kernel = planner.kernel();
    if (const char* refusal = kernel.access == Access::tma ? restate_for_tma(problem, kernel.m, arguments) : nullptr)
        return refusal;

    const Estimate estimate(planner, problem);
    const bool balanced = planner.split() == Split::balanced;
    Balance& balance = schedule.balance;
    if (balanced && !std::isinf(estimate.piece_terms())) balance.piece_terms = static_cast<int>(estimate.piece_terms());
    // A row that is cut gains fewer pieces than it holds whole lengths, and so has fewer than twice as many.
    const int64_t lengths = problem.pattern.terms / balance.piece_terms;
    const int64_t pieces = problem.pattern.rows + lengths;
    if (real(pieces) * estimate.tiles_a_row() >= schedule_limit) return "there are 2^30 tiles or more";

    schedule.row_tiles = divide_up(problem.height, kernel.m);
    schedule.column_tiles = divide_up(problem.n, kernel.n);
    schedule.order = {.tile_columns = static_cast<int>(schedule.column_tiles * problem.batches.count),
                      .band_rows = static_cast<int>(estimate.band(problem.pattern.rows * schedule.row_tiles)),
                      .chiplets = planner.device().chiplets()};
    planner.size_grid(pieces * schedule.row_tiles * schedule.order.tile_columns);
    planner.add_cost(estimate.cost(balanced));
    if (balanced) {
        balance.most_pieces = static_cast<int>(pieces);
        balance.most_slots = static_cast<int>(2 * lengths);
        balance.counts = planner.reserve<Balance::Counts>(1);
        balance.pieces = planner.reserve<Piece>(pieces);
        balance.slots = planner.reserve<Balance::Slot>(balance.most_slots);
        balance.partial_sums = planner.reserve<float>(balance.most_slots * problem.batches.count * problem.height *
                                                      schedule.partial_pitch());
    }

    const Queue* queue = planner.queue();
    if (queue == nullptr) return nullptr;
    if (balanced) launch<ListPieces>(*queue, {1}, {problem.pattern, balance});
    planner.multiply(arguments);
    launch<AddPieces>(*queue, ItemKernel::grid_for(ColumnRun::count(schedule, balance.most_slots)),
                      {schedule, epilogue});
    return nullptr;
}

} // namespace cw::block_sparse
