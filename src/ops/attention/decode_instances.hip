// The instances for decoding, on every chip with matrix instructions.
#include "ops/attention/decode_kernel.hpp"

namespace cw::attention {

// A step takes as many bytes at every head size.
template <int Size, int StepElements, int Resident, bool OwnInRegisters = true>
struct Decoding : Plain {
    static constexpr int size = Size;
    static constexpr int other_lines = StepElements / Size;
    static constexpr int resident = Resident;
    static constexpr bool own_in_registers = OwnInRegisters;
};

template <template <class> class Fragment, class Configuration>
struct DecodeRow {
    using Typical = DecodeKernel<Fragment<Half>, Configuration>;
    using Arch = typename Typical::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Typical>;
    static constexpr int most_lines = 512;
    static constexpr Profile profile{.size = Typical::size,
                                     .own_lines = Typical::own_lines,
                                     .other_lines = Typical::other_lines,
                                     .resident = Typical::resident,
                                     .options = AnyScores::options & ~option::dropout,
                                     .any_strides = false,
                                     .efficiency = 0.3,
                                     .packs_groups = true,
                                     .steps_in_flight = Typical::ahead};

    static Offer assess(const Device& device, const Forward& problem) {
        const Inputs& in = problem.in;
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        if (int64_t{in.group} * in.queries.longest > most_lines) return Offer::refuse("a group has over 512 queries");
        if (in.bias.first.column_bytes > most_packed_bias_stride)
            return Offer::refuse("the bias's keys lie too far apart");
        const Splits splits = plan_splits(device, profile, problem, nullptr);
        return Offer::accept(estimate_decoding(device, profile, in, splits), splits.workspace_bytes);
    }

    static void launch(const Queue& queue, const Forward& problem, void* workspace) {
        const Inputs& in = problem.in;
        const Splits splits = plan_splits(queue.device, profile, problem, workspace);
        const DecodeParams params{in,
                                  splits.exist() ? splits.o : problem.o,
                                  splits.exist() ? splits.lse : problem.lse,
                                  splits.exist(),
                                  static_cast<uint32_t>(divide_up(in.group * in.queries.longest, profile.own_lines)),
                                  static_cast<uint32_t>(splits.count)};
        dispatch_input_type(in, [&]<class T>(T) {
            cw::launch<DecodeKernel<Fragment<T>, Configuration>>(
                queue, {int64_t{in.batches} * in.key_heads * params.tiles * params.splits}, params);
        });
        combine_splits(queue, problem, splits);
    }
};

void add_decode_instances(Table<Forward>& table) {
    table.add<DecodeRow<MmaFragment, Decoding<64, 4096, 3>>>("decode_64");
    table.add<DecodeRow<MmaFragment, Decoding<128, 4096, 2>>>("decode_128");
    table.add<DecodeRow<MmaFragment, Decoding<256, 4096, 2>>>("decode_256");
    table.add<DecodeRow<MfmaFragment, Decoding<64, 4096, 3>>>("decode_64");
    table.add<DecodeRow<MfmaFragment, Decoding<128, 4096, 3>>>("decode_128");
    table.add<DecodeRow<MfmaFragment, Decoding<256, 4096, 1>>>("decode_256");
    table.add<DecodeRow<DeepMfmaFragment, Decoding<64, 4096, 3>>>("decode_64");
    table.add<DecodeRow<DeepMfmaFragment, Decoding<128, 4096, 3>>>("decode_128");
    table.add<DecodeRow<DeepMfmaFragment, Decoding<256, 8192, 2>>>("decode_256");
    table.add<DecodeRow<CompactWmmaFragment, Decoding<64, 2048, 4>>>("decode_64");
    table.add<DecodeRow<CompactWmmaFragment, Decoding<128, 4096, 2>>>("decode_128");
    table.add<DecodeRow<CompactWmmaFragment, Decoding<256, 4096, 2, false>>>("decode_256");
    table.add<DecodeRow<WmmaFragment, Decoding<64, 2048, 4>>>("decode_64");
    table.add<DecodeRow<WmmaFragment, Decoding<128, 4096, 2, false>>>("decode_128");
    table.add<DecodeRow<WmmaFragment, Decoding<256, 4096, 2, false>>>("decode_256");
}

} // namespace cw::attention
