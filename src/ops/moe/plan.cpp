#include "ops/moe/plan.hpp"

#include <cmath>

namespace cw::moe {
namespace {

class Planner {
  public:
    Planner(const Device& device, const Product& product, const KernelProfile& kernel, Summing summing)
        : device_(device), product_(product), list_(product.list), kernel_(kernel), summing_(summing),
          element_bytes_(float_bytes(product.a.first.dtype)), pairs_(static_cast<double>(list_.tokens) * list_.top_k),
          plan_{.params = {{list_}, {}, product.a, product.weight, product.gate, product.epilogue}} {
        // As if every token chose at random.
        const double experts = std::max(list_.experts, 1);
        busy_experts_ = std::max(1.0, experts * (1 - std::pow(1 - 1 / experts, pairs_)));
    }

    Plan make() {
        const char*& refusal = plan_.offer.refusal;
        refusal = refusal_of_summing();
        if (refusal == nullptr) refusal = refusal_of_operands();
        if (refusal != nullptr) return plan_;

        plan_strips();
        refusal = plan_schedule();
        if (refusal != nullptr) return plan_;
        if (needs_copy_of_rows()) plan_copy_of_rows();
        if (product_.combines) plan_sums();
        plan_.offer.workspace_bytes = workspace_.bytes();
        return plan_;
    }

  private:
    [[nodiscard]] bool is_linear() const {
        return !product_.epilogue.is_gated && product_.epilogue.activation == CW_ACTIVATION_NONE;
    }
    [[nodiscard]] bool has_f32_output() const { return product_.epilogue.terms.first.dtype == CW_F32; }
    [[nodiscard]] bool has_whole_output_chunks() const {
        return product_.epilogue.terms.has_chunks && product_.epilogue.columns % Run::length == 0;
    }
    [[nodiscard]] double memory_cost(double bytes) const { return bytes / rates_of(device_).memory_bytes; }

    [[nodiscard]] const char* refusal_of_summing() const {
        if (summing_ == Summing::ordered) return nullptr;
        if (!product_.combines) return "d has a row for each pair";
        if (summing_ == Summing::split_k) return is_linear() ? nullptr : "an activation or a gate needs whole sums";
        if (!product_.allows_atomics || !product_.accumulates) return "allow_atomics or accumulate is 0";
        return has_f32_output() || has_whole_output_chunks() ? nullptr : "d's rows are not aligned multiples of 8";
    }

    const char* refusal_of_operands() {
        if (kernel_.access == Access::elements) return nullptr;
        const MatrixView& weight = product_.weight;
        const MatrixView& gate = product_.gate;
        if (element_bytes_ != 2) return "it takes f16 and bf16 only";
        if (weight.depth == 0 || list_.experts == 0 || list_.capacity == 0) return "there is nothing to multiply";
        if (gate.outer_stride != weight.outer_stride || gate.k_stride != weight.k_stride) {
            return "weight and gate_weight have different strides";
        }
        for (const MatrixView& view : {weight, gate}) {
            PlannedOperand operand{view};
            WorkspaceLayout unused;
            if (operand.prepare({kernel_.access, kernel_.tile, element_bytes_}, 1, true, unused) != nullptr ||
                operand.pack.batches != 0) {
                return "the weights are not aligned lines of whole chunks";
            }
            plan_.major = operand.major;
        }
        // The second half of a gated tile starts half a tile before its own lines.
        const int64_t line = std::max({weight.outer_stride, weight.k_stride, weight.depth + step_depth<Half>});
        if (2 * line * (std::max(kernel_.tile.m, kernel_.tile.n) + 1) >= window_bytes) {
            return "a tile of an operand spans 2 GiB or more";
        }
        if (kernel_.access != Access::boxes) return nullptr;
        if (product_.epilogue.bias.present() || product_.epilogue.gate_bias.present()) return "it takes no bias";
        if (has_f32_output()) return "d is f32";
        return product_.combines || has_whole_output_chunks() ? nullptr : "d's rows are not aligned multiples of 8";
    }

    // Tiles are joined where an expert is likely to have several, and they do not divide into strips. Hopper's
    // schedule takes joined ones only.
    void plan_strips() {
        const int tile_size = list_.tile_size.value;
        Strips& strips = plan_.params.strips;
        strips.rows = kernel_.tile.m;
        strips.strips_a_tile = Divisor::of(divide_up(tile_size, strips.rows));
        const bool joins = kernel_.access == Access::boxes ||
                           (tile_size % strips.rows != 0 && pairs_ / busy_experts_ > tile_size / 2.0);
        most_strips_ = int64_t{divide_up(list_.capacity, tile_size)} * strips.strips_a_tile.value;

        const double runs = std::min<double>(list_.experts, pairs_);
        const double entries = pairs_ + runs * (tile_size - 1);
        const double likely = joins ? entries / strips.rows + runs : entries / tile_size * strips.strips_a_tile.value;
        plan_.likely_strips = static_cast<int>(std::max(1.0, std::min(likely, static_cast<double>(most_strips_))));
        if (!joins) return;
        plan_.strips_offset = workspace_.add((most_strips_ + 2) * sizeof(StripStart));
        plan_.offer.cost += launch_cost;
    }

    const char* plan_schedule() {
        const TileProfile& tile = kernel_.tile;
        const int64_t columns = int64_t{product_.epilogue.columns} * (product_.epilogue.is_gated ? 2 : 1);
        const int64_t depth = product_.a.depth;
        // An expert's last strip is half empty, on average.
        const double strips = std::ceil(std::max(busy_experts_, pairs_ / tile.m + busy_experts_ / 2));
        const int workers = device_.compute_units / tile.cluster * tile.resident;
        if (workers == 0) return "the device has too few compute units";

        const auto steps = static_cast<int>(divide_up(depth, tile.k));
        const int64_t tile_columns = divide_up(columns, tile.n);
        const int run_steps =
            divide_up(steps, wanted_splits(strips * static_cast<double>(tile_columns), workers, steps));
        const int splits = steps == 0 ? 1 : divide_up(steps, run_steps);
        if (summing_ == Summing::split_k && splits == 1) return "the tiles fill the chip, or k is too short to split";
        if (most_strips_ * tile_columns * splits > INT32_MAX) return "the list can hold 2^31 or more tiles";

        const Rates rates = rates_of(device_);
        const double likely = std::min<double>(strips, plan_.likely_strips);
        const auto n = static_cast<double>(columns);
        const auto k = static_cast<double>(depth);
        const TilePlan tiles = plan_tiles(device_, tile,
                                          {splits, static_cast<int64_t>(likely) * tile.m, columns,
                                           int64_t{run_steps} * tile.k, static_cast<double>(element_bytes_),
                                           kernel_.access == Access::elements ? rates.f32_flops : rates.matrix_flops,
                                           element_bytes_ * (busy_experts_ * n * k + pairs_ * (n + k))},
                                          Split::none);
        if (tiles.refusal != nullptr) return tiles.refusal;

        StripSchedule& schedule = plan_.params.schedule;
        schedule.order = tiles.schedule;
        schedule.order.steps = steps;
        schedule.order.run_steps = run_steps;
        schedule.splits = splits;
        const int64_t items = plan_.likely_strips * tile_columns * splits;
        plan_.params.blocks =
            tile.cluster * static_cast<int>(std::min<int64_t>(items, tile.persistent ? workers : INT32_MAX));
        plan_.offer.cost += tiles.cost;
        return nullptr;
    }

    // Atomic parts of a 16-bit sum would each be rounded, so only an f32 one is split.
    [[nodiscard]] int wanted_splits(double tiles, int workers, int steps) const {
        constexpr int shortest_run = 4;
        constexpr int most_splits = 16;
        const bool may_split =
            summing_ == Summing::split_k || (summing_ == Summing::atomic && is_linear() && has_f32_output());
        return may_split ? std::max(1, std::min({static_cast<int>(workers / tiles), steps / shortest_run, most_splits}))
                         : 1;
    }

    // The copy engine cannot gather, and lanes gather only whole chunks within one window.
    [[nodiscard]] bool needs_copy_of_rows() const {
        if (kernel_.access != Access::chunks) return kernel_.access == Access::boxes;
        const InputRows& a = product_.a;
        const int64_t span = (list_.tokens - 1) * a.token_stride + (list_.top_k - 1) * a.slot_stride + a.depth;
        return !a.has_chunks() || a.depth % per_chunk<Half> != 0 || span * element_bytes_ >= window_bytes;
    }

    void plan_copy_of_rows() {
        const int depth = round_up(product_.a.depth, per_chunk<Half>);
        const int64_t pitch = round_up(depth, step_depth<Half>);
        plan_.params.a = {{nullptr, product_.a.first.dtype}, 0, 0, pitch, 1, depth};
        plan_.rows_offset = workspace_.add(list_.capacity * pitch * element_bytes_);
        if (kernel_.access == Access::boxes) {
            plan_.addresses_offset = workspace_.add(most_strips_ * kernel_.tile.m * sizeof(RowAddress));
        }
        plan_.offer.cost += launch_cost + memory_cost(2 * pairs_ * depth * element_bytes_);
    }

    void plan_sums() {
        TermEpilogue& epilogue = plan_.params.epilogue;
        const int splits = plan_.params.schedule.splits;
        const cw_dtype dtype = splits > 1 ? CW_F32 : epilogue.terms.first.dtype;
        const double term_cost = memory_cost(pairs_ * splits * epilogue.columns * float_bytes(dtype));
        if (summing_ == Summing::atomic) {
            epilogue.is_atomic = true;
            // They go a word at a time, and where each is a compare and swap, one waits for another.
            const bool has_instruction =
                device_.has(has_f32_output() ? feature::f32_atomics : feature::pair_atomics);
            plan_.offer.cost += 8 * (term_cost + (has_instruction ? 0 : term_cost + memory_latency));
            return;
        }
        const int64_t pitch = round_up(epilogue.columns, Run::length);
        const int64_t token_stride = pitch * splits * list_.top_k;
        epilogue.terms = PairMatrix::make({nullptr, dtype}, token_stride, pitch * splits, 1);
        epilogue.split_stride = pitch;
        plan_.terms_offset = workspace_.add(list_.tokens * token_stride * float_bytes(dtype));
        plan_.index_offset = workspace_.add(sizeof(int) * list_.tokens * list_.top_k);
        plan_.offer.cost += launch_cost + 2 * term_cost;
    }

    const Device& device_;
    const Product& product_;
    const SortedList& list_;
    const KernelProfile& kernel_;
    Summing summing_;
    int element_bytes_;
    double pairs_;
    double busy_experts_;
    int64_t most_strips_ = 0;
    WorkspaceLayout workspace_;
    Plan plan_;
};

} // namespace

Plan make_plan(const Device& device, const Product& product, const KernelProfile& kernel, Summing summing) {
    return Planner(device, product, kernel, summing).make();
}

} // namespace cw::moe
