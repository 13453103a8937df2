// A few lanes hold a token's logits in registers, and pick the largest that is left, top_k times.
#include "dispatch/rates.hpp"
#include "ops/moe/gating/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/activation.hpp"
#include "tile/architecture.hpp"
#include "tile/arithmetic.hpp"
#include "tile/floats.hpp"
#include "tile/wave.hpp"

namespace cw::moe {

template <int WaveSize, int Lanes, int PerLane>
struct GatingKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = Gating;
    static constexpr int threads = 128;
    using Values = Vector<float, PerLane>;
    static constexpr int tokens_a_block = threads / Lanes;

    static CW_DEVICE void run(const Gating& gating, SharedStorage& /*shared*/, int64_t block) {
        const int64_t token = block * tokens_a_block + wave_index<Lanes>();
        const int lane = lane_index<Lanes>();

        if (token < gating.tokens) {
            for (int shared = lane; shared < gating.shared_experts; shared += Lanes)
                write(gating, token, gating.top_k + shared, gating.experts + shared, 1);
        }
        if (gating.top_k == 0) return;

        // Lanes past the end read the last token or expert again, so that the loads need no branch.
        const auto expert_at = [&](int index)
                                   CW_INLINE_LAMBDA { return smaller(index * Lanes + lane, gating.experts - 1); };
        const auto read = [&](Values& values, AnyFloats first, int64_t stride) CW_INLINE_LAMBDA {
            with_float_type(first.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int index = 0; index < PerLane; ++index)
                    values[index] =
                        to_float(load_constant<T>(static_cast<const T*>(first.data) + expert_at(index) * stride));
            });
        };
        const TokenRows& logits = gating.logits;
        const bool has_bias = gating.bias.dtype != CW_NONE;
        Values merits, biases;
        read(merits, AnyFloats{logits.data, logits.dtype} + logits.offset(smaller(token, gating.tokens - 1), 0),
             logits.column_stride);
        if (has_bias) read(biases, gating.bias, gating.bias_stride);
        Values scores = scores_of(gating, merits, lane);
        // With no bias the logits have the scores' order, and keep apart what those would round together.
        uint32_t keys[PerLane];
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) {
            if (has_bias) merits[index] = scores[index] + biases[index];
            keys[index] = index * Lanes + lane < gating.experts ? key_of(merits[index]) : no_expert;
        }
        if (gating.groups != 0) drop_groups(gating, keys, has_bias, lane);

        CW_NO_UNROLL
        for (int slot = 0; slot < gating.top_k; ++slot) choose(keys, slot, lane);

        float total = 0;
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) total += keys[index] < no_expert ? scores[index] : 0;
        const float scale = gating.scale * (gating.renormalizes ? fast_reciprocal(lane_sum<Lanes>(total) + 1e-20F) : 1);
        if (token >= gating.tokens) return;
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) {
            if (keys[index] < no_expert) write(gating, token, keys[index], index * Lanes + lane, scores[index] * scale);
        }
    }

  private:
    // A chosen expert's key becomes its slot. Slots, and this, are less than any logit's key.
    static constexpr uint32_t no_expert = most_slots;

    // In the order of the logits, with NaN the largest as in torch.topk.
    static CW_DEVICE uint32_t key_of(float logit) {
        constexpr uint32_t sign = 0x80000000U;
        const uint32_t bits = logit == 0 ? 0 : bit_cast<uint32_t>(logit);
        if ((bits & ~sign) > 0x7F800000U) return UINT32_MAX;
        return (bits & sign) != 0 ? ~bits : bits | sign;
    }

    static CW_DEVICE float value_of(uint32_t key) {
        return bit_cast<float>((key & 0x80000000U) != 0 ? key & 0x7FFFFFFFU : ~key);
    }

    static CW_DEVICE Values scores_of(const Gating& gating, Values values, int lane) {
        if (gating.scoring != CW_MOE_SCORING_SOFTMAX) {
            CW_UNROLL
            for (float& value : values.values)
                value = gating.scoring == CW_MOE_SCORING_SIGMOID ? sigmoid(value) : sqrtf(softplus(value));
            return values;
        }
        float largest = values[0], total = 0;
        CW_UNROLL
        for (const float value : values.values) largest = fmaxf(largest, value);
        largest = lane_reduce<Lanes>(largest, [](float first, float second) { return fmaxf(first, second); });
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) {
            values[index] = fast_exp2((values[index] - largest) * log2_of_e);
            total += index * Lanes + lane < gating.experts ? values[index] : 0;
        }
        const float inverse = fast_reciprocal(lane_sum<Lanes>(total));
        CW_UNROLL
        for (float& value : values.values) value *= inverse;
        return values;
    }

    // Each group's first expert stands for it, and the best of those are chosen as experts are.
    static CW_DEVICE void drop_groups(const Gating& gating, uint32_t (&keys)[PerLane], bool sums_two, int lane) {
        using Two = Vector<uint32_t, 2>;
        const auto best_two = [](Two one, Two other) CW_INLINE_LAMBDA {
            return Two{larger(one[0], other[0]), larger(smaller(one[0], other[0]), larger(one[1], other[1]))};
        };
        const int size = gating.group_size;
        uint32_t leaders[PerLane];
        CW_UNROLL
        for (uint32_t& leader : leaders) leader = no_expert;
        CW_NO_UNROLL
        for (int first = 0; first < gating.experts; first += size) {
            Two best{};
            CW_UNROLL
            for (int index = 0; index < PerLane; ++index)
                best = best_two(best, {in_range(index * Lanes + lane - first, size) ? keys[index] : 0, 0});
            best = lane_reduce<Lanes>(best, best_two);
            const uint32_t key = sums_two && size > 1 ? key_of(value_of(best[0]) + value_of(best[1])) : best[0];
            CW_UNROLL
            for (int index = 0; index < PerLane; ++index)
                leaders[index] = index * Lanes + lane == first ? key : leaders[index];
        }
        uint32_t kept = 0; // a bit for each of this lane's experts
        CW_NO_UNROLL
        for (int turn = 0; turn < gating.kept_groups; ++turn) {
            const int first = choose(leaders, 0, lane);
            CW_UNROLL
            for (int index = 0; index < PerLane; ++index)
                kept |= in_range(index * Lanes + lane - first, size) ? 1U << index : 0;
        }
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) keys[index] = (kept >> index & 1U) != 0 ? keys[index] : no_expert;
    }

    // Returns the expert.
    static CW_DEVICE int choose(uint32_t (&keys)[PerLane], int slot, int lane) {
        uint32_t best = keys[0];
        int place = 0;
        CW_UNROLL
        for (int index = 1; index < PerLane; ++index) {
            place = keys[index] > best ? index : place;
            best = larger(best, keys[index]);
        }
        const uint64_t bid = uint64_t{best} << 32 | static_cast<uint32_t>(most_experts - (place * Lanes + lane));
        const uint64_t highest =
            lane_reduce<Lanes>(bid, [](uint64_t one, uint64_t other) { return larger(one, other); });
        const bool wins = bid == highest;
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) keys[index] = wins && index == place ? slot : keys[index];
        return most_experts - static_cast<int>(highest & UINT32_MAX);
    }

    static CW_DEVICE void write(const Gating& gating, int64_t token, int slot, int expert, float weight) {
        *gating.weights.at<float>(token, slot) = weight;
        if (gating.ids.dtype == CW_I64) {
            *gating.ids.at<int64_t>(token, slot) = expert;
        } else {
            *gating.ids.at<int32_t>(token, slot) = expert;
        }
    }
};

namespace {

template <int Lanes, int PerLane>
struct GatingOf {
    template <int WaveSize>
    struct Row {
        using Kernel = GatingKernel<WaveSize, Lanes, PerLane>;
        using Arch = typename Kernel::Arch;

        static Offer assess(const Device& /*device*/, const Gating& gating) {
            if (gating.experts > Lanes * PerLane) return Offer::refuse("there are more experts than its lanes hold");
            return Offer::accept(launch_cost + 1e-3 * Lanes * PerLane);
        }
        static void launch(const Queue& queue, const Gating& gating, void* /*workspace*/) {
            cw::launch<Kernel>(queue, {divide_up(gating.tokens, Kernel::tokens_a_block)}, gating);
        }
    };
};

} // namespace

void add_gating_instances(Table<Gating>& table) {
    table.add_for_each_wave_size<GatingOf<8, 4>::Row>("experts_32");
    table.add_for_each_wave_size<GatingOf<32, 8>::Row>("experts_256");
    table.add_for_each_wave_size<GatingOf<32, most_experts / 32>::Row>("general");
}

} // namespace cw::moe
