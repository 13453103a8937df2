#include "ops/block_sparse/plan.hpp"

#include <cmath>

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

const char* refusal_of(const Product& product, const KernelProfile& kernel, bool balanced, const Plan& plan) {
    const Pattern& pattern = product.pattern;
    if (kernel.takes_f32 != (product.dtype() == CW_F32)) {
        return kernel.takes_f32 ? "it takes f32 only" : "it takes f16 and bf16 only";
    }
    if (std::min({pattern.terms, pattern.a_blocks, pattern.b_blocks, product.depth}) == 0)
        return "there is nothing to sum";
    if (std::max({real(pattern.terms) * real(divide_up(product.depth, strip_depth)), real(product.height),
                  real(product.n)}) >= schedule_limit) {
        return "a size is 2^30 or more";
    }
    if (balanced && product.batches.of_patterns().count > 1) return "the batches have different patterns";
    if (kernel.access == Access::elements) return nullptr;

    if (product.depth % strip_depth != 0) return "the blocks' width is no multiple of 16";
    if (product.a_chunks != Chunks::along_rows) return "the blocks are not row-major with rows aligned to 16 bytes";
    if (product.b_chunks == Chunks::none) return "neither b's rows nor its columns are whole, aligned runs of 16 bytes";
    if (plan.b_major == Major::k && !kernel.takes_k_major_b) return "b is column-major";
    const int element_bytes = float_bytes(product.dtype());
    if (kernel.access == Access::chunks && !(fits_window(plan.a, pattern.a_blocks, kernel.tile.m, element_bytes) &&
                                             fits_window(plan.b, pattern.b_blocks, kernel.tile.n, element_bytes))) {
        return "one batch of an operand spans 2 GiB or more";
    }
    return nullptr;
}

// The product as the cost model sees it. The host cannot read the offsets, so it takes every block to be in use.
class Estimate {
  public:
    Estimate(const Device& device, const Product& product, const KernelProfile& kernel)
        : device_(device), product_(product), kernel_(kernel), rows_(real(product.pattern.rows)),
          terms_(real(product.pattern.terms)), element_bytes_(float_bytes(product.dtype())),
          term_steps_(real(round_up(product.depth, strip_depth)) / kernel.tile.k),
          slots_(real(device.compute_units) * kernel.tile.resident),
          tiles_a_row_(real(divide_up(product.height, kernel.tile.m) * divide_up(product.n, kernel.tile.n) *
                            product.batches.count)) {}

    [[nodiscard]] double tiles_a_row() const { return tiles_a_row_; }

    // The tiles that run together on one L2 fetch the least if their rows of A and their slabs of B weigh the same.
    [[nodiscard]] int64_t band(int64_t lines) const {
        const double slab = real(product_.pattern.b_blocks) * tile_columns();
        const double line = terms_ / rows_ * tile_rows();
        const double best =
            std::clamp(std::sqrt(slots_ / device_.chiplets() * slab / line), 1.0, std::min(real(lines), highest_band));
        return divide_up(lines, std::llround(real(lines) / best));
    }

    // The length above which a row is cut: one block's fair share of all the work. Infinite if no row is so long.
    [[nodiscard]] double piece_terms() const {
        const double slot_bytes =
            real(product_.batches.count * product_.height) * real(Balance::pitch(product_)) * sizeof(float);
        const double dense_bytes =
            rows_ * real(product_.height) * real(product_.pattern.b_blocks * product_.depth) * element_bytes_;
        const double terms =
            std::ceil(std::max({terms_ * tiles_a_row_ / slots_, least_piece_steps / term_steps_,
                                2 * terms_ * slot_bytes / std::min(most_partial_bytes, dense_bytes / 4)}));
        const int64_t longest = product_.longest_row != 0 ? product_.longest_row : product_.full_row;
        return terms < std::min(real(longest), terms_) ? terms : INFINITY;
    }

    [[nodiscard]] double cost(bool balanced) const {
        const Rates rates = rates_of(device_);
        const TileProfile& tile = kernel_.tile;
        // All the units load at once, and an L2 gives about three times what memory does.
        const double load_rate = std::min(rates.unit_load_bytes, 3 * rates.memory_bytes / device_.compute_units);
        const double matrix_flops =
            rates.matrix_flops * (kernel_.access == Access::boxes ? 1 : rates_of(device_).mma_share);
        const double flops = tile.efficiency * (kernel_.takes_f32 ? rates.f32_flops : matrix_flops);
        const double step =
            overlapped(2.0 * tile.m * tile.n * tile.k / flops, (tile_rows() + tile_columns()) * step_bytes / load_rate);
        const double lone_step = std::max(step, memory_latency / tile.steps_in_flight);
        const double start = 3 * memory_latency; // offsets, indices, operands
        const double store = tile_rows() * tile_columns() * float_bytes(product_.d.first.dtype) / load_rate;

        const double mean = terms_ / rows_;
        const double exposed_start = tile.persistent ? 0 : start / (tile.resident * tile.resident);
        const double busy =
            rows_ * tiles_a_row_ / device_.compute_units * ((mean * term_steps_ + 0.5) * step + store + exposed_start);
        const double longest = product_.longest_row != 0 ? std::min(real(product_.longest_row), terms_)
                                                         : std::min(2 * mean + 2, real(product_.full_row));
        const auto alone = [&](double terms) { return start + terms * term_steps_ * lone_step + store; };
        if (!balanced) {
            // In row order, the longest row is as likely to start late as early.
            const double late = std::max(alone(longest) - alone(mean), 0.0) / 2;
            // Unless the caller says, a row may be far longer still: that is worth a small premium to guard against.
            const double risk = product_.longest_row == 0 ? 0.04 * busy : 0;
            return launch_cost + overlapped(busy + late + risk, alone(longest));
        }
        const double listing = launch_cost + memory_latency * (1 + rows_ / 256);
        const double adding = std::isinf(piece_terms()) ? 0 : 2 * launch_cost + memory_latency;
        return listing + launch_cost + overlapped(busy, alone(std::min(longest, piece_terms()))) + adding;
    }

  private:
    [[nodiscard]] double tile_rows() const { return within_tile(product_.height, kernel_.tile.m); }
    [[nodiscard]] double tile_columns() const { return within_tile(product_.n, kernel_.tile.n); }

    const Device& device_;
    const Product& product_;
    const KernelProfile& kernel_;
    double rows_;
    double terms_;
    double element_bytes_;
    double term_steps_;
    double slots_; // blocks that run at once
    double tiles_a_row_;
};

// Returns the workspace's size.
size_t lay_out(Balance& balance, const Product& product, void* workspace) {
    WorkspaceLayout layout;
    const auto part = [&]<class T>(T*& pointer, int64_t count) {
        const size_t offset = layout.add(count * sizeof(T));
        if (workspace != nullptr) pointer = workspace_part<T>(workspace, offset);
    };
    part(balance.counts, 1);
    part(balance.pieces, balance.most_pieces);
    part(balance.slots, balance.most_slots);
    part(balance.partial_sums, balance.most_slots * product.batches.count * product.height * Balance::pitch(product));
    return layout.bytes();
}

} // namespace

Plan make_plan(const Device& device, const Product& product, const KernelProfile& kernel, bool balanced,
               void* workspace) {
    const Stack& a = product.a;
    const Stack& b = product.b;
    Plan plan;
    plan.a = {a.first.data, product.height, product.depth, a.block_stride, a.row_stride, a.column_stride};
    plan.b = {b.first.data, product.n, product.depth, b.block_stride, b.column_stride, b.row_stride};
    plan.b_major = product.b_chunks == Chunks::along_columns ? Major::k : Major::outer;
    plan.offer.refusal = refusal_of(product, kernel, balanced, plan);
    if (plan.offer.refusal != nullptr) return plan;

    const Estimate estimate(device, product, kernel);
    Walk& walk = plan.walk;
    Balance& balance = walk.balance;
    if (balanced && !std::isinf(estimate.piece_terms())) balance.piece_terms = static_cast<int>(estimate.piece_terms());
    // A row that is cut gains fewer pieces than it holds whole lengths, and so has fewer than twice as many.
    const int64_t lengths = product.pattern.terms / balance.piece_terms;
    const int64_t pieces = product.pattern.rows + lengths;
    if (real(pieces) * estimate.tiles_a_row() >= schedule_limit) return {Offer::refuse("there are 2^30 tiles or more")};

    walk.row_tiles = divide_up(product.height, kernel.tile.m);
    walk.column_tiles = divide_up(product.n, kernel.tile.n);
    walk.slabs = walk.column_tiles * product.batches.count;
    walk.band = estimate.band(product.pattern.rows * walk.row_tiles);
    walk.chiplets = device.chiplets();
    plan.tiles = pieces * walk.row_tiles * walk.slabs;
    plan.offer.cost = estimate.cost(balanced);
    if (balanced) {
        balance.most_pieces = static_cast<int>(pieces);
        balance.most_slots = static_cast<int>(2 * lengths);
        plan.offer.workspace_bytes = lay_out(balance, product, workspace);
    }
    return plan;
}

} // namespace cw::block_sparse
