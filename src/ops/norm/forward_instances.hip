#include "ops/norm/held_forward_kernel.hpp"
#include "ops/norm/plan.hpp"
#include "ops/norm/streamed_forward_kernel.hpp"

namespace cw::norm {
namespace {

template <class Form, int Threads, int ResidentBlocks, int Count, int Rows = 1>
struct Held {
    template <int WaveSize>
    struct Row {
        using Kernel = HeldForward<WaveSize, Form, Threads, ResidentBlocks, Count, Rows>;
        using Arch = typename Kernel::Arch;

        static Offer assess(const Device& device, const Forward& problem) {
            if (const char* refusal = refusal_of<Form>(problem)) return Offer::refuse(refusal);
            // One run to a thread is for teams within a wave, which need no barrier.
            constexpr int capacity = (Count == 1 && Threads <= 128 ? WaveSize : Threads) * Count * Form::length;
            if (problem.width > capacity) return Offer::refuse("a row does not fit in its registers");
            return Offer::accept(held_cost<Form>(device, problem, capacity));
        }

        static void launch(const Queue& queue, const Forward& problem, void* /*workspace*/) {
            const int shift = team_shift_for(divide_up(problem.width, Count * Form::length), Threads);
            cw::launch<Kernel>(queue, {row_blocks(problem, Threads * Rows, shift) * problem.groups},
                               {problem, shift, 1 / static_cast<float>(problem.width)});
        }
    };
};

template <class Form, int Threads, int Count, bool Split>
struct Streamed {
    template <int WaveSize>
    struct Row {
        using Kernel = StreamedForward<WaveSize, Form, Threads, Count>;
        using Arch = typename Kernel::Arch;

        static Slicing slicing_for(const Device& device, const Forward& problem) {
            return slicing_of(problem, Threads, Count * Form::length, Split ? slices_to_fill(device, problem) : 1);
        }

        static Offer assess(const Device& device, const Forward& problem) {
            if (const char* refusal = refusal_of<Form>(problem)) return Offer::refuse(refusal);
            const int64_t slices = slicing_for(device, problem).slices;
            if (Split && slices == 1) return Offer::refuse("the rows are too many or too short to split");
            // Alone on its unit, a block waits for each step's loads, in each of its two walks.
            const auto steps = static_cast<double>(divide_up(problem.width, slices * Threads * Count * Form::length));
            const double one_block = steps * memory_latency;
            const double cost = streamed_slowdown<Form> * overlapped(memory_cost(device, problem), one_block);
            if (!Split) return Offer::accept(launch_cost + cost);
            return Offer::accept(2 * launch_cost + cost, problem.rows * problem.groups * slices * sizeof(RowMoments));
        }

        static void launch(const Queue& queue, const Forward& problem, void* workspace) {
            const Slicing slicing = slicing_for(queue.device, problem);
            const Grid grid{row_blocks(problem, Threads, slicing.team_shift) * problem.groups * slicing.slices};
            auto* const moments = static_cast<RowMoments*>(workspace);
            if (Split) cw::launch<Kernel>(queue, grid, {problem, slicing, moments, Walks::measure});
            cw::launch<Kernel>(queue, grid, {problem, slicing, moments, Split ? Walks::write : Walks::both});
        }
    };
};

template <class Rows>
void add(Table<Forward>& table, const std::string& name) {
    table.add_for_each_wave_size<Rows::template Row>(name);
}

template <class T>
void add_plain(Table<Forward>& table) {
    const std::string type = cw_dtype_name(TypedRuns<T>::dtype);
    add<Held<Plain<T>, 128, 7, 1, 4>>(table, type + "_short");
    add<Held<Plain<T>, 128, 6, 4>>(table, type + "_4096");
    add<Held<Plain<T>, 256, 3, 4>>(table, type + "_8192");
    add<Held<Plain<T>, 512, 1, 4>>(table, type + "_16384");
    add<Held<Unaligned<T>, 256, 3, 16>>(table, type + "_odd_4096");
}

template <class Form, int Threads, int Count>
void add_streamed(Table<Forward>& table, const std::string& name) {
    add<Streamed<Form, Threads, Count, true>>(table, name + "_split");
    add<Streamed<Form, Threads, Count, false>>(table, name);
}

} // namespace

void add_forward_instances(Table<Forward>& table) {
    add_plain<BFloat16>(table);
    add_plain<Half>(table);
    add<Held<WithF32Residual<BFloat16>, 256, 4, 4>>(table, "bf16_f32_4096");
    add<Held<WithF32Residual<BFloat16>, 512, 2, 4>>(table, "bf16_f32_8192");
    add<Held<Fused<TypedRuns<BFloat16>>, 256, 4, 2>>(table, "bf16_fused_4096");
    add<Held<Fused<TypedRuns<BFloat16>>, 256, 3, 3>>(table, "bf16_fused_6144");
    add<Held<Fused<TypedRuns<BFloat16>>, 512, 2, 2>>(table, "bf16_fused_8192");
    add<Held<Fused<AlignedRuns<4>>, 128, 4, 1, 4>>(table, "fused_short");
    add<Held<Fused<AlignedRuns<4>>, 256, 3, 4>>(table, "fused_4096");
    add<Held<Fused<AlignedRuns<4>>, 512, 2, 4>>(table, "fused_8192");
    add<Held<Fused<AlignedRuns<8>>, 512, 1, 4>>(table, "fused_16384");
    add<Held<Fused<ElementRuns>, 512, 1, 8>>(table, "general_4096");
    add_streamed<Plain<BFloat16>, 256, 2>(table, "bf16_long");
    add_streamed<Fused<AlignedRuns<4>>, 256, 4>(table, "long");
    add_streamed<Fused<ElementRuns>, 256, 4>(table, "general");
}

} // namespace cw::norm
