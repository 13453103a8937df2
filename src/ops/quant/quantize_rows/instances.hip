#include "dispatch/rates.hpp"
#include "ops/quant/quantize_rows/fused_kernel.hpp"
#include "ops/quant/quantize_rows/plain_kernel.hpp"

namespace cw::quant {

enum class RowPasses : uint8_t {
    plain, // held in registers, with no residual or norm
    held,
    streamed,
};

template <class Runs, RowPasses Passes, int Threads, int Resident, int Count, bool Extras = false>
struct RowInstance {
    static constexpr int capacity = Threads * Count * Runs::length;
    static constexpr bool is_gathered = std::is_same_v<Runs, GatheredRuns>;

    static bool has_runs(const RowQuantisation& problem) {
        bool aligned = problem.width % Runs::length == 0 && problem.q_column_stride == 1 &&
                       is_aligned(problem.q, Runs::length) && problem.q_row_stride % Runs::length == 0;
        for (const FloatMatrix& matrix : {problem.x, problem.residual, problem.weight, problem.bias, problem.smooth,
                                          problem.residual_out, problem.gate}) {
            aligned = aligned && matrix.has_runs_of(Runs::length);
        }
        return aligned || Runs::length == 1 || is_gathered;
    }

    template <int WaveSize>
    struct Row {
        using Arch = Wave<WaveSize>;

        static Offer assess(const Device& device, const RowQuantisation& problem) {
            const bool is_fused =
                problem.norm != CW_QUANTIZE_NO_NORM || problem.residual.present() || problem.residual_out.present();
            if (!has_runs(problem)) return Offer::refuse("it needs contiguous, aligned rows of a multiple of 8");
            if (!Extras && problem.has_extras()) return Offer::refuse("it has no gate, experts or blocks");
            if (Runs::length == 1 && problem.block_size != 0) return Offer::refuse("it has no blocks");
            if (is_gathered && problem.block_size == 0) return Offer::refuse("it needs a block_size");
            if (Passes == RowPasses::plain && is_fused) return Offer::refuse("it has no residual or norm");
            if (Passes != RowPasses::streamed && problem.width > capacity) {
                return Offer::refuse("a row does not fit in its registers");
            }
            const double bytes = static_cast<double>(problem.rows * problem.width) * (1 + float_bytes(problem.x.dtype));
            const double slowdown = Passes != RowPasses::streamed
                                        ? 1 + 0.5 / Resident
                                        : (Runs::length > 1 && !is_gathered ? 2 + (Extras ? 0.1 : 0) : 4);
            return Offer::accept(launch_cost + slowdown * bytes / rates_of(device).memory_bytes);
        }

        static void launch(const Queue& queue, const RowQuantisation& problem, void* /*workspace*/) {
            const int shift = team_shift_for(
                larger<int64_t>(divide_up(problem.width, Count * Runs::length), problem.block_size / Runs::length),
                Threads);
            const int64_t groups = divide_up(problem.rows, Threads >> shift);
            if constexpr (Passes == RowPasses::plain) {
                dispatch_float_type(problem.x.dtype, [&]<class T>(T) {
                    using Kernel = QuantisePlainRows<WaveSize, T, Threads, Resident, Count>;
                    const int64_t blocks =
                        smaller<int64_t>(groups, queue.device.compute_units * Kernel::resident_blocks);
                    cw::launch<Kernel>(queue, {blocks}, {problem, shift, blocks});
                });
            } else {
                using Kernel =
                    QuantiseRows<WaveSize, Runs, Passes == RowPasses::held, Threads, Resident, Count, Extras>;
                cw::launch<Kernel>(queue, {groups}, {problem, shift, groups});
            }
        }
    };
};

void add_row_quantisation_instances(Table<RowQuantisation>& table) {
    using Aligned = AlignedRuns<>;
    table.add_for_each_wave_size<RowInstance<Aligned, RowPasses::plain, 256, 4, 2>::Row>("plain_4096");
    table.add_for_each_wave_size<RowInstance<Aligned, RowPasses::plain, 512, 2, 2>::Row>("plain_8192");
    table.add_for_each_wave_size<RowInstance<Aligned, RowPasses::held, 256, 3, 2>::Row>("fused_4096");
    table.add_for_each_wave_size<RowInstance<Aligned, RowPasses::held, 512, 1, 4>::Row>("fused_16384");
    table.add_for_each_wave_size<RowInstance<Aligned, RowPasses::streamed, 512, 1, 2>::Row>("long");
    table.add_for_each_wave_size<RowInstance<Aligned, RowPasses::streamed, 128, 6, 2, true>::Row>("blocks");
    table.add_for_each_wave_size<RowInstance<GatheredRuns, RowPasses::streamed, 256, 2, 1, true>::Row>(
        "general_blocks");
    table.add_for_each_wave_size<RowInstance<ElementRuns, RowPasses::streamed, 256, 2, 4, true>::Row>("general");
}

} // namespace cw::quant
