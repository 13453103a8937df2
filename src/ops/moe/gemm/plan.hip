#include <cmath>

#include "ops/moe/gemm/combine_kernel.hpp"
#include "ops/moe/gemm/list_kernels.hpp"
#include "ops/moe/gemm/problem.hpp"

namespace cw::moe {
namespace {

template <int WaveSize>
void join_tiles(const Queue& queue, const Strips& strips) {
    if constexpr (built_for<Wave<WaveSize>>) {
        if (queue.device.wave_size() == WaveSize) launch<JoinTiles<WaveSize>>(queue, {1}, strips);
    }
}

class GroupedPlan {
  public:
    GroupedPlan(Planner<GemmProblem::Arguments>& planner, const GemmProblem& problem)
        : planner_(planner), problem_(problem), list_(problem.list), kernel_(planner.kernel()),
          pairs_(static_cast<double>(list_.tokens) * list_.top_k),
          arguments_{problem.a, problem.weights, {{list_}}, problem.epilogue} {
        // As if every token chose at random.
        const double experts = std::max(list_.experts, 1);
        busy_experts_ = std::max(1.0, experts * (1 - std::pow(1 - 1 / experts, pairs_)));
    }

    const char* carry_out() {
        if (const char* refusal = refusal_of_split()) return refusal;
        if (const char* refusal = refusal_of_operands()) return refusal;
        plan_strips();
        if (const char* refusal = plan_schedule()) return refusal;
        const bool sums_later = problem_.combines && planner_.split() != Split::atomic;
        if (problem_.combines) sums_later ? plan_terms() : plan_atomics();
        if (needs_copy_of_rows()) {
            copy_rows();
        } else {
            arguments_.schedule.bad = problem_.bad;
        }
        planner_.multiply(arguments_);
        if (sums_later && planner_.queue() != nullptr) combine_terms(*planner_.queue());
        return nullptr;
    }

  private:
    [[nodiscard]] bool is_linear() const {
        return !problem_.epilogue.is_gated && problem_.epilogue.activation == CW_ACTIVATION_NONE;
    }
    [[nodiscard]] bool has_f32_output() const { return problem_.epilogue.terms.first.dtype == CW_F32; }
    [[nodiscard]] bool has_whole_output_chunks() const {
        return problem_.epilogue.terms.has_chunks && problem_.epilogue.columns % Run::length == 0;
    }

    [[nodiscard]] const char* refusal_of_split() const {
        if (planner_.split() == Split::none) return nullptr;
        if (!problem_.combines) return "d has a row for each pair";
        if (planner_.split() == Split::split_k)
            return is_linear() ? nullptr : "an activation or a gate needs whole sums";
        if (!problem_.allows_atomics || !problem_.accumulates) return "allow_atomics or accumulate is 0";
        return has_f32_output() || has_whole_output_chunks() ? nullptr : "d's rows are not aligned multiples of 8";
    }

    const char* refusal_of_operands() {
        if (kernel_.access == Access::elements) {
            arguments_.epilogue.has_integer_sums = false;
            return nullptr;
        }
        auto& [weight, gate, is_gated] = arguments_.b;
        if (problem_.epilogue.has_integer_sums && weight.depth >= 1 << 17) return "k is too long for int32 sums";
        if (weight.depth == 0 || list_.experts == 0 || list_.capacity == 0) return "there is nothing to multiply";
        if (gate.outer_stride != weight.outer_stride || gate.k_stride != weight.k_stride ||
            gate.coding.scales.k_stride != weight.coding.scales.k_stride ||
            gate.coding.zeros.k_stride != weight.coding.zeros.k_stride ||
            gate.format().scaling != weight.format().scaling) {
            return "weight and gate_weight have different strides";
        }
        if (!planner_.reads_in_place(weight, Side::b) || !planner_.reads_in_place(gate, Side::b)) {
            return "the weights are not aligned lines of whole chunks";
        }
        // The second half of a gated tile starts half a tile before its own lines.
        const int64_t line = std::max({weight.outer_stride, weight.k_stride, weight.depth + step_depth<Half>});
        if (2 * line * (std::max(kernel_.m, kernel_.n) + 1) >= window_bytes)
            return "a tile of an operand spans 2 GiB or more";
        if (!weight.coding.has_near_blocks()) return "a line's scales span 2 GiB or more";
        if (kernel_.b.widens) return nullptr;
        if (kernel_.access != Access::tma) {
            const bool has_blocks = problem_.a.coding.scales.present();
            return has_blocks && needs_copy_of_rows() ? "a's rows are not aligned lines of whole chunks" : nullptr;
        }
        if (const char* refusal = is_code(weight.dtype) ? fold_column_scales() : nullptr) return refusal;
        if (problem_.epilogue.bias.present() || problem_.epilogue.gate_bias.present()) return "it takes no bias";
        if (has_f32_output()) return "d is f32";
        return problem_.combines || has_whole_output_chunks() ? nullptr : "d's rows are not aligned multiples of 8";
    }

    // Hopper's main loop applies all the scales of fp8, so one for a whole expert becomes that of a block.
    const char* fold_column_scales() {
        auto& [weight, gate, is_gated] = arguments_.b;
        const TermEpilogue& epilogue = problem_.epilogue;
        const OutputMatrix& of_gate = is_gated ? epilogue.gate_scales : epilogue.column_scales;
        if (weight.coding.scales.present() == epilogue.column_scales.present() ||
            epilogue.column_scales.column_stride != 0 || of_gate.column_stride != 0) {
            return "it needs either block scales or one scale for each expert";
        }
        if (!epilogue.column_scales.present()) return nullptr;
        const auto as_blocks = [](const OutputMatrix& scales) {
            return BlockValues{static_cast<const char*>(scales.first.data), CW_F32, scales.row_stride * 4};
        };
        weight.coding.scales = as_blocks(epilogue.column_scales);
        gate.coding.scales = as_blocks(of_gate);
        weight.coding.block_depth = weight.coding.block_lines = Divisor::of(step_bytes);
        return nullptr;
    }

    // Tiles are joined where an expert is likely to have several, and they do not divide into strips. Hopper's
    // schedule takes joined ones only.
    void plan_strips() {
        const int tile_size = list_.tile_size.value;
        Strips& strips = arguments_.schedule.strips;
        strips.rows = kernel_.m;
        strips.strips_a_tile = Divisor::of(divide_up(tile_size, strips.rows));
        const bool joins =
            kernel_.access == Access::tma || (tile_size % strips.rows != 0 && pairs_ / busy_experts_ > tile_size / 2.0);
        most_strips_ = int64_t{divide_up(list_.capacity, tile_size)} * strips.strips_a_tile.value;

        const double runs = std::min<double>(list_.experts, pairs_);
        const double entries = pairs_ + runs * (tile_size - 1);
        const double likely = joins ? entries / strips.rows + runs : entries / tile_size * strips.strips_a_tile.value;
        likely_strips_ = static_cast<int>(std::max(1.0, std::min(likely, static_cast<double>(most_strips_))));
        if (!joins) return;
        strips.joined_count = planner_.reserve<int>(1);
        strips.joined_starts = planner_.reserve<StripStart>(most_strips_ + 1);
        planner_.add_cost(launch_cost);
        if (const Queue* queue = planner_.queue()) {
            join_tiles<32>(*queue, strips);
            join_tiles<64>(*queue, strips);
        }
    }

    const char* plan_schedule() {
        GroupSchedule& schedule = arguments_.schedule;
        const int64_t columns = int64_t{problem_.epilogue.columns} * (problem_.epilogue.is_gated ? 2 : 1);
        const int64_t tile_columns = divide_up(columns, kernel_.n);
        // An expert's last strip is half empty, on average. Hopper also multiplies those that are all padding.
        const double padded = kernel_.access == Access::tma ? divide_up(list_.tile_size.value, kernel_.m) : 1;
        const double strips =
            std::ceil(padded * std::max(busy_experts_, pairs_ / kernel_.m / padded + busy_experts_ / 2));
        // An instruction on codes steps through bytes, and the others through values.
        const bool decodes = kernel_.b.widens || kernel_.access == Access::elements;
        schedule.steps = divide_up(decodes ? problem_.a.values() : problem_.a.depth, kernel_.k);
        schedule.split_steps = divide_up(schedule.steps, wanted_splits(strips * static_cast<double>(tile_columns)));
        const int splits = schedule.splits = schedule.steps == 0 ? 1 : divide_up(schedule.steps, schedule.split_steps);
        if (planner_.split() == Split::split_k && splits == 1)
            return "the tiles fill the chip, or k is too short to split";
        if (most_strips_ * tile_columns * splits > INT32_MAX) return "the list can hold 2^31 or more tiles";

        // It costs what a dense product of the likely strips does.
        const auto n = static_cast<double>(columns);
        const auto k = static_cast<double>(problem_.a.values());
        const ProductSize size{splits, static_cast<int64_t>(std::min<double>(strips, likely_strips_)) * kernel_.m,
                               columns, int64_t{schedule.split_steps} * kernel_.k,
                               problem_.weights.format().bits / 8.0 * busy_experts_ * n * k + 2 * pairs_ * (n + k)};
        TileSchedule dense;
        if (const char* refusal = planner_.deal_tiles(size, Split::none, dense)) return refusal;
        schedule.order = static_cast<const TileOrder&>(dense);
        schedule.blocks = static_cast<int>(planner_.size_grid(likely_strips_ * tile_columns * splits));
        return nullptr;
    }

    // Atomic parts of a 16-bit sum would each be rounded, so only an f32 one is split.
    [[nodiscard]] int wanted_splits(double tiles) const {
        constexpr int shortest_span = 4;
        constexpr int most_splits = 16;
        const Split split = planner_.split();
        if (split != Split::split_k && !(split == Split::atomic && is_linear() && has_f32_output())) return 1;
        const int filling = static_cast<int>(planner_.workers() / tiles);
        return std::max(1, std::min({filling, arguments_.schedule.steps / shortest_span, most_splits}));
    }

    // TMA cannot gather, and lanes gather only whole chunks within one window.
    [[nodiscard]] bool needs_copy_of_rows() const {
        if (kernel_.access != Access::chunks) return kernel_.access == Access::tma;
        const InputRows& a = problem_.a;
        const int64_t span = (list_.tokens - 1) * a.token_stride + (list_.top_k - 1) * a.slot_stride + a.depth;
        return (kernel_.b.widens && is_code(a.first.dtype)) || !a.has_chunks() ||
               a.depth * a.element_bytes() % chunk_bytes != 0 || span * a.element_bytes() >= window_bytes;
    }

    void copy_rows() {
        auto& [a, weights, schedule, epilogue] = arguments_;
        const bool widens = kernel_.b.widens;
        const cw_dtype dtype = widens && is_code(a.first.dtype) ? cw_dtype{CW_BF16} : a.first.dtype;
        const int bytes = is_code(dtype) ? 1 : 2;
        const int depth = widens ? round_up(a.values(), widened_run) : round_up(a.depth, chunk_bytes / bytes);
        const int64_t pitch = round_up(depth, step_bytes / bytes);
        a = {{planner_.reserve(list_.capacity * pitch * bytes), dtype}, 0, 0, pitch, 1, depth, list_.capacity};
        if (kernel_.access == Access::tma) schedule.addresses = planner_.reserve<RowAddress>(most_strips_ * kernel_.m);
        if (kernel_.access == Access::tma && is_code(dtype)) {
            a.coding = problem_.a.coding;
            const int64_t line_bytes = (a.coding.last_block + 1) * int64_t{4};
            a.coding.scales = {planner_.reserve(list_.capacity * line_bytes), CW_F32, 0, line_bytes, 4};
        }
        const int slowdown = dtype != problem_.a.first.dtype ? 4 : 1;
        planner_.add_cost(launch_cost + planner_.memory_time(2 * pairs_ * depth * bytes * slowdown));
        if (const Queue* queue = planner_.queue()) {
            const auto copy = [&]<class Kernel>(Kernel) {
                const int64_t blocks = int64_t{likely_strips_} * kernel_.m / Kernel::rows_a_block;
                launch<Kernel>(*queue, {blocks},
                               {schedule.strips, problem_.a, a, schedule.addresses, epilogue.terms, schedule.index,
                                blocks, problem_.bad, widens, planner_.order_of_k(), epilogue.row_scales});
            };
            widens || a.coding.scales.present() ? copy(CopyRows<true>{}) : copy(CopyRows<false>{});
        }
    }

    [[nodiscard]] cw_dtype term_dtype() const {
        return arguments_.schedule.splits > 1 ? cw_dtype{CW_F32} : problem_.epilogue.terms.first.dtype;
    }
    [[nodiscard]] double terms_time() const {
        return planner_.memory_time(pairs_ * arguments_.schedule.splits * problem_.epilogue.columns *
                                    float_bytes(term_dtype()));
    }

    // They go a word at a time, and where each is a compare and swap, one waits for another.
    void plan_atomics() {
        arguments_.epilogue.is_atomic = true;
        const bool has_instruction =
            planner_.device().has(has_f32_output() ? feature::f32_atomics : feature::pair_atomics);
        planner_.add_cost(8 * (terms_time() + (has_instruction ? 0 : terms_time() + memory_latency)));
    }

    void plan_terms() {
        auto& [a, weights, schedule, epilogue] = arguments_;
        const int64_t pitch = round_up(epilogue.columns, Run::length);
        const int64_t token_stride = pitch * schedule.splits * list_.top_k;
        void* const terms = planner_.reserve(list_.tokens * token_stride * float_bytes(term_dtype()));
        epilogue.terms = PairMatrix::make({terms, term_dtype()}, token_stride, pitch * schedule.splits, 1);
        epilogue.split_stride = pitch;
        schedule.index.entries = planner_.reserve<int>(int64_t{list_.tokens} * list_.top_k);
        planner_.add_cost(launch_cost + 2 * terms_time());
    }

    void combine_terms(const Queue& queue) const {
        const auto& [a, weights, schedule, epilogue] = arguments_;
        launch<CombineTerms>(queue,
                             {int64_t{list_.tokens} * divide_up(epilogue.columns, CombineTerms::columns_a_block)},
                             {list_, schedule.index, epilogue.terms, epilogue.split_stride, schedule.splits,
                              problem_.epilogue.terms, epilogue.columns, problem_.accumulates});
    }

    Planner<GemmProblem::Arguments>& planner_;
    const GemmProblem& problem_;
    const SortedList& list_;
    const KernelProfile& kernel_;
    double pairs_;
    double busy_experts_;
    int64_t most_strips_ = 0;
    int likely_strips_ = 0; // at the most
    GemmProblem::Arguments arguments_;
};

} // namespace

const char* plan(Planner<GemmProblem::Arguments>& planner, const GemmProblem& problem) {
    if (const char* refusal = planner.choose_coded_types(problem.a.format(), problem.weights.format())) return refusal;
    return GroupedPlan(planner, problem).carry_out();
}

} // namespace cw::moe
