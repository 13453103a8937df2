// The kernels in which a wave takes one head's gates through one interval.
#pragma once

#include "ops/recurrent/gates.hpp"
#include "ops/recurrent/gradient/helpers.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::recurrent {

template <int WaveSize>
struct GateKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = 256;
    static constexpr int lane_tokens = head_interval / WaveSize;
    using Lanes = LaneGates<WaveSize, lane_tokens>;

    // Neighbouring waves have neighbouring heads, whose gates share their sectors.
    struct Item {
        int64_t index;
        int interval, head;

        static CW_DEVICE Item of(const Gradient& in, int64_t block) {
            const uint32_t index = static_cast<uint32_t>(block) * (threads / WaveSize) + wave_index<WaveSize>();
            const int interval = wave_uniform(static_cast<int>(index / in.heads));
            return {index, interval, wave_uniform(static_cast<int>(index % in.heads))};
        }
    };

    static int64_t blocks(const Gradient& in) {
        return divide_up(int64_t{in.states.intervals.count} * in.heads, threads / WaveSize);
    }
};

template <int WaveSize>
struct ExponentSumKernel : GateKernel<WaveSize> {
    using Base = GateKernel<WaveSize>;
    using Params = Gradient;

    static CW_DEVICE void run(const Gradient& in, typename Base::SharedStorage& /*shared*/, int64_t block) {
        const auto item = Base::Item::of(in, block);
        if (item.interval >= in.states.intervals.count) return;
        const Stretch stretch = Stretch::of(in.sequences, in.states.intervals, item.interval);
        const HeadGate head = HeadGate::of(in.gating, item.head);
        for_each_piece<WaveSize, head_interval>(in, stretch, [&](const Piece& piece) CW_INLINE_LAMBDA {
            typename Base::Lanes lanes;
            lanes.fetch(stretch.rows_of(in.gating.gate, item.head, piece.begin, piece.size),
                        stretch.rows_of(in.gating.beta, item.head, piece.begin, piece.size), piece.size);
            const auto sums = lanes.sum_up(in.gating, head, in.corrects());
            CW_UNROLL
            for (int index = 0; index < Base::lane_tokens; ++index) {
                if (lanes.token(index) >= piece.size) continue;
                const int64_t token = stretch.token_at(in, piece.begin + lanes.token(index));
                in.decays_of(0, item.head)[token] = sums.steps[index];
                in.decays_of(1, item.head)[token] = sums.high[index];
                in.decays_of(2, item.head)[token] = sums.low[index];
            }
        });
    }
};

// A log decay's gradient is the sum over the pairs of tokens that span it. Those within the piece are the pairs whose
// later token is not before it, less those whose earlier one is not. Both sums are of the same f32 terms, and leave out
// each token's pair with itself, so they cancel to f32's precision and no worse.
template <int WaveSize>
struct GateGradientKernel : GateKernel<WaveSize> {
    using Base = GateKernel<WaveSize>;
    using Base::lane_tokens;
    using Floats = Vector<float, lane_tokens>;

    struct Params {
        Gradient gradient;
        GateWorkspace workspace;
        View dbeta;
    };

    static CW_DEVICE void run(const Params& params, typename Base::SharedStorage& /*shared*/, int64_t block) {
        const Gradient& in = params.gradient;
        const auto item = Base::Item::of(in, block);
        if (item.interval >= in.states.intervals.count) return;
        const Stretch stretch = Stretch::of(in.sequences, in.states.intervals, item.interval);
        const bool by_channel = in.rule == Rule::channel_delta;
        Vector<float, 3> totals{};
        for_each_piece<WaveSize, head_interval>(in, stretch, [&](const Piece& piece) CW_INLINE_LAMBDA {
            typename Base::Lanes lanes;
            lanes.fetch(by_channel ? Matrix{} : stretch.rows_of(in.gating.gate, item.head, piece.begin, piece.size),
                        stretch.rows_of(in.gating.beta, item.head, piece.begin, piece.size), piece.size);
            if (params.dbeta.present()) write_betas(params, item.head, stretch, piece, lanes);
            if (!by_channel) write_gates(in, item, stretch, piece, lanes, totals);
        });
        for (int key = lane_index<WaveSize>(); by_channel && key < in.key_size; key += WaveSize)
            totals[0] += in.rate_terms[item.index * in.key_size + key];
        CW_UNROLL
        for (int plane = 0; plane < 3; ++plane) {
            const float total = lane_sum<WaveSize>(totals[plane]);
            if (lane_index<WaveSize>() == 0)
                params.workspace.head_terms[(int64_t{item.interval} * 3 + plane) * in.heads + item.head] = total;
        }
    }

  private:
    static CW_DEVICE void write_betas(const Params& params, int head, const Stretch& stretch, const Piece& piece,
                                      const typename Base::Lanes& lanes) {
        const Gradient& in = params.gradient;
        CW_UNROLL
        for (int index = 0; index < lane_tokens; ++index) {
            const int token = lanes.token(index);
            if (token >= piece.size) continue;
            float sum = 0;
            CW_NO_UNROLL
            for (int slab = 0; slab * slab_lines < in.value_size; ++slab)
                sum += params.workspace.beta_terms[(int64_t{slab} * in.heads + head) * in.tokens() +
                                                   stretch.token_at(in, piece.begin + token)];
            stretch.rows_of(params.dbeta, head, piece.begin, piece.size)
                .write(token, 0, sum * beta_slope(in.gating, lanes.raw_beta(in.gating, index)));
        }
    }

    // Each token's sums: as the later of its pairs; as the earlier, within the piece and beyond it, without its step;
    // and SSD's dout . v, alone and times q . k.
    struct TokenTerms {
        Floats later{}, within{}, beyond{}, diagonal{}, own_pair{};
    };

    static CW_DEVICE TokenTerms read_terms(const Gradient& in, int head, const Stretch& stretch, const Piece& piece) {
        TokenTerms sums;
        CW_NO_UNROLL
        for (int slab = 0; slab < in.key_slabs; ++slab) {
            CW_NO_UNROLL
            for (int pass = 0; pass < in.passes(); pass += 2) {
                CW_UNROLL
                for (int index = 0; index < lane_tokens; ++index) {
                    if (Base::Lanes::token(index) >= piece.size) continue;
                    const int64_t token = stretch.token_at(in, piece.begin + Base::Lanes::token(index));
                    const auto later = in.terms_of(slab, pass, head)[token],
                               earlier = in.terms_of(slab, pass + 1, head)[token];
                    sums.later[index] += later[0];
                    sums.within[index] += earlier[0];
                    sums.beyond[index] += earlier[1];
                    if (in.corrects()) continue;
                    sums.diagonal[index] = later[1];
                    sums.own_pair[index] +=
                        later[1] *
                        in.diagonals[(int64_t{slab} * in.groups + head / in.group_heads) * in.tokens() + token];
                }
            }
        }
        return sums;
    }

    static CW_DEVICE void write_gates(const Gradient& in, const typename Base::Item& item, const Stretch& stretch,
                                      const Piece& piece, const typename Base::Lanes& lanes, Vector<float, 3>& totals) {
        const HeadGate head = HeadGate::of(in.gating, item.head);
        const TokenTerms terms = read_terms(in, item.head, stretch, piece);
        float spanning = 0; // at the piece's first token
        const int dots = piece.size == stretch.end - stretch.begin ? in.key_slabs * 2 * gradient_waves : 0;
        for (int index = lane_index<WaveSize>(); index < dots; index += WaveSize)
            spanning += in.dots[item.index * dots + index];
        TokenGate gates[lane_tokens];
        Floats changes;
        CW_UNROLL
        for (int index = 0; index < lane_tokens; ++index) {
            gates[index] = lanes.at(in.gating, head, in.corrects(), index);
            const float step = in.joins_readings ? 1 : gates[index].step;
            const float ending = terms.later[index] - step * terms.within[index];
            spanning += ending;
            changes[index] = step * terms.beyond[index] - ending;
        }
        spanning = lane_sum<WaveSize>(spanning);
        sums_before<WaveSize>(changes);
        CW_UNROLL
        for (int index = 0; index < lane_tokens; ++index) {
            if (lanes.token(index) >= piece.size) continue;
            const TokenGate& gate = gates[index];
            const float by_decay = gate.forgets_all() ? 0 : spanning + changes[index];
            const float by_step = terms.within[index] + terms.beyond[index] + terms.own_pair[index];
            const float gradient =
                (in.corrects() ? by_decay : by_step + (gate.forgets_all() ? 0 : head.rate * by_decay)) * gate.slope;
            if (in.dgate.present())
                stretch.rows_of(in.dgate, item.head, piece.begin, piece.size).write(lanes.token(index), 0, gradient);
            totals[0] += gate.forgets_all() ? 0 : by_decay * gate.rate_slope;
            totals[1] += gradient;
            totals[2] += terms.diagonal[index];
        }
    }
};

} // namespace cw::recurrent
