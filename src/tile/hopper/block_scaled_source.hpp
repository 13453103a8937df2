// fp8 with f32 scales along k, on Hopper. TMA brings the codes. The consumers read their own scales, a step ahead.
#pragma once

#include "tile/hopper/tma_source.hpp"
#include "tile/product/block_scaled_operand.hpp"

namespace cw {

template <class Codes, class View, Scalings Taken, int Outer, int Sharers>
struct TmaSource<PromotedOperand<Codes, View, Taken>, Outer, Sharers> : TmaSource<Codes, Outer, Sharers> {
    View view;

    static TmaSource of(const View& view) { return {TmaSource<Codes, Outer, Sharers>::of(view), view}; }
};

// As NoStepScales in wgmma_loop.hpp.
template <class Task>
class StepScales {
  public:
    template <class ViewA, class ViewB>
    CW_DEVICE StepScales(const ViewA& a, const ViewB& b, const Task& task, int row, int columns)
        : task_(task), a_(line_format(a).coding), b_(line_format(b).coding) {
        CW_UNROLL
        for (int index = 0; index < 2; ++index) {
            rows_[index] = line_of(a, task.start_of_a(), row + 8 * index, 0).scales;
            halves_[index] = line_of(b, task.start_of_b(), index * columns / 2, columns).scales;
        }
        fetch(0);
    }

    CW_DEVICE void advance(int turn) {
        CW_UNROLL
        for (int index = 0; index < 4; ++index) products_[index] = next_rows_[index / 2] * next_halves_[index % 2];
        fetch(turn + 1);
    }
    [[nodiscard]] CW_DEVICE float of(int row, int half) const { return products_[2 * row + half]; }

  private:
    CW_DEVICE void fetch(int turn) {
        const int k = larger(task_.step(turn), 0) * step_bytes;
        const int64_t of_rows = a_.block_of(k) * a_.scales.k_stride, of_halves = b_.block_of(k) * b_.scales.k_stride;
        CW_UNROLL
        for (int index = 0; index < 2; ++index) {
            next_rows_[index] = load_constant<float>(rows_[index] + of_rows);
            next_halves_[index] = load_constant<float>(halves_[index] + of_halves);
        }
    }

    const Task& task_;
    const Coding& a_;
    const Coding& b_;
    const char* rows_[2];
    const char* halves_[2];
    float next_rows_[2];
    float next_halves_[2];
    float products_[4];
};

template <class CodesA, class ViewA, Scalings TakenA, int Rows, class CodesB, class ViewB, Scalings TakenB, int Columns,
          int Sharers, class Task>
CW_DEVICE StepScales<Task> step_scales(const TmaSource<PromotedOperand<CodesA, ViewA, TakenA>, Rows>& a,
                                       const TmaSource<PromotedOperand<CodesB, ViewB, TakenB>, Columns, Sharers>& b,
                                       const Task& task, int wave) {
    return {a.view, b.view, task, wave * wgmma_wave_rows + (opaque(thread_index()) & 31) / 4, Columns};
}

} // namespace cw
