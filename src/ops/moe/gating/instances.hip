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
    static constexpr int tokens_a_block = threads / Lanes;

    static CW_DEVICE void run(const Gating& gating, SharedStorage& /*shared*/, int64_t block) {
        const int64_t token = block * tokens_a_block + wave_index<Lanes>();
        const int lane = lane_index<Lanes>();

        // Lanes past the end read the last token or expert again, so that the loads need no branch.
        float values[PerLane];
        with_float_type(gating.logits.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const T* row = gating.logits.at<T>(smaller(token, gating.tokens - 1), 0);
            CW_UNROLL
            for (int index = 0; index < PerLane; ++index) {
                const int expert = smaller(index * Lanes + lane, gating.experts - 1);
                values[index] = to_float(load_constant<T>(row + expert * gating.logits.column_stride));
            }
        });
        uint32_t keys[PerLane];
        float largest = values[0];
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) {
            keys[index] = index * Lanes + lane < gating.experts ? key_of(values[index]) : no_expert;
            largest = fmaxf(largest, values[index]);
        }
        largest = lane_reduce<Lanes>(largest, [](float first, float second) { return fmaxf(first, second); });

        CW_NO_UNROLL
        for (int slot = 0; slot < gating.top_k; ++slot) choose(keys, slot, lane);

        float total = 0;
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) {
            values[index] = fast_exp2((values[index] - largest) * log2_of_e);
            const bool counts = gating.renormalizes ? keys[index] < no_expert : keys[index] != no_expert;
            total += counts ? values[index] : 0;
        }
        const float scale = fast_reciprocal(lane_sum<Lanes>(total));
        if (token >= gating.tokens) return;
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) {
            if (keys[index] < no_expert) write(gating, token, keys[index], index * Lanes + lane, values[index] * scale);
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

    static CW_DEVICE void choose(uint32_t (&keys)[PerLane], int slot, int lane) {
        uint32_t best = keys[0];
        int place = 0;
        CW_UNROLL
        for (int index = 1; index < PerLane; ++index) {
            place = keys[index] > best ? index : place;
            best = larger(best, keys[index]);
        }
        const uint64_t bid = uint64_t{best} << 32 | static_cast<uint32_t>(most_experts - (place * Lanes + lane));
        const bool wins =
            bid == lane_reduce<Lanes>(bid, [](uint64_t one, uint64_t other) { return larger(one, other); });
        CW_UNROLL
        for (int index = 0; index < PerLane; ++index) keys[index] = wins && index == place ? slot : keys[index];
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
