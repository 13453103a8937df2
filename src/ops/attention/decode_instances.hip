// The instances for decoding, on every chip with matrix instructions.
#include <tuple>

#include "ops/attention/decode_kernel.hpp"

namespace cw::attention {

// A step takes as many bytes at every head size.
template <int Size, int StepElements, int Resident, bool OwnInRegisters = true>
struct Decoding : Plain {
    static constexpr int size = Size, key_size = Size, value_size = Size;
    static constexpr int other_lines = StepElements / Size;
    static constexpr int resident = Resident;
    static constexpr int async_stages = 4;
    static constexpr bool own_in_registers = OwnInRegisters;
};

// For groups whose lines fit one wave. Other waves could only fetch, and would hold the registers of more such blocks.
template <int Size, int Keys, int Resident>
struct OneWave : Decoding<Size, Keys * Size, Resident> {
    static constexpr int waves = 1;
    static constexpr int async_stages = 3;
};

template <int KeySize, int Resident, int AsyncStages = 4, bool OwnInRegisters = true>
struct Wide : Plain {
    static constexpr bool own_in_registers = OwnInRegisters;
    static constexpr int size = KeySize / waves, key_size = KeySize, value_size = 512;
    static constexpr int other_lines = 16;
    static constexpr int resident = Resident;
    static constexpr int async_stages = AsyncStages;
};

template <template <class> class Fragment, class Configuration>
struct DecodeRow {
    using Typical = DecodeKernel<Fragment<Half>, Configuration>;
    using Arch = typename Typical::Arch;
    static constexpr int shared_bytes = shared_bytes_of<Typical>;
    static constexpr int most_lines = 512; // unless no other instance on the matrix units takes the problem
    static constexpr Profile profile{.size = Typical::key_size,
                                     .own_lines = Typical::tile_lines,
                                     .other_lines = Typical::other_lines,
                                     .resident = Typical::resident,
                                     .options =
                                         (AnyScores::options & ~option::dropout) | option::pages | option::float8,
                                     .any_strides = false,
                                     .efficiency = 0.3,
                                     .value_size = Typical::value_size,
                                     .packs_groups = true,
                                     .steps_in_flight = Typical::ahead};

    static Offer assess(const Device& device, const Forward& problem) {
        const Inputs& in = problem.in;
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        if (const char* reason = refusal_of_cache(in)) return Offer::refuse(reason);
        const bool has_rivals = (in.options() & (option::pages | option::float8)) == 0 && in.size() <= 256;
        if (has_rivals && int64_t{in.group} * in.queries.longest > most_lines)
            return Offer::refuse("a group has over 512 queries");
        if (Typical::waves == 1 && int64_t{in.group} * in.queries.longest > Typical::tile_lines)
            return Offer::refuse("a group has over 16 queries");
        if (in.bias.first.column_bytes > most_packed_bias_stride)
            return Offer::refuse("the bias's keys lie too far apart");
        Deal deal;
        if (const char* reason = plan_deal(device, fitted(device), problem, nullptr, deal))
            return Offer::refuse(reason);
        return Offer::accept(estimate_decoding(device, fitted(device), in, std::max(deal.likely_parts, 1)),
                             deal.slots.workspace_bytes);
    }

    static void launch(const Queue& queue, const Forward& problem, void* workspace) {
        Deal deal;
        plan_deal(queue.device, fitted(queue.device), problem, workspace, deal);
        dispatch_input_type(problem.in, [&]<class T>(T) {
            cw::launch<DecodeKernel<Fragment<T>, Configuration>>(queue, {int64_t{deal.spans} * deal.lanes},
                                                                 {problem, deal});
        });
        combine_cut_rounds(queue, problem, deal);
    }

  private:
    // The spans are equal only if all the blocks run at once.
    static Profile fitted(const Device& device) {
        Profile kernel = profile;
        kernel.resident = std::clamp(device.unit_shared_bytes() / shared_bytes, 1, profile.resident);
        return kernel;
    }

    static const char* refusal_of_cache(const Inputs& in) {
        const auto has_whole_chunks = [](const View& view) {
            const Matrix& first = view.first;
            return is_aligned(first.data, chunk_bytes) &&
                   (first.columns | first.row_bytes | view.head_bytes | view.batch_bytes) % chunk_bytes == 0;
        };
        if (is_float8(in.k.first.dtype) && !(has_whole_chunks(in.k) && has_whole_chunks(in.v)))
            return "it needs rows of whole, aligned 16-byte chunks";
        const auto place_of = [](const View& view) {
            return std::tuple(view.first.data, view.first.row_bytes, view.head_bytes, view.batch_bytes);
        };
        if (Typical::is_latent && (place_of(in.k) != place_of(in.v) || in.v.first.columns > in.k.first.columns))
            return "v is not the first columns of k";
        return nullptr;
    }
};

template <template <class> class Fragment, class Full, class Latent>
void add_wide(Table<Forward>& table) {
    table.add<DecodeRow<Fragment, Full>>("decode_512");
    table.add<DecodeRow<Fragment, Latent>>("decode_latent");
}

void add_decode_instances(Table<Forward>& table) {
    table.add<DecodeRow<MmaFragment, OneWave<64, 32, 8>>>("decode_64_narrow");
    table.add<DecodeRow<MmaFragment, OneWave<128, 16, 8>>>("decode_128_narrow");
    table.add<DecodeRow<MmaFragment, Decoding<64, 4096, 2>>>("decode_64");
    table.add<DecodeRow<MmaFragment, Decoding<128, 4096, 3>>>("decode_128");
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
    add_wide<MmaFragment, Wide<512, 2, 2>, Wide<576, 2>>(table);
    add_wide<MfmaFragment, Wide<512, 1>, Wide<576, 1>>(table);
    add_wide<DeepMfmaFragment, Wide<512, 2>, Wide<576, 3>>(table);
    add_wide<CompactWmmaFragment, Wide<512, 2>, Wide<576, 2>>(table);
    add_wide<WmmaFragment, Wide<512, 2, 1, false>, Wide<576, 2>>(table);
}

} // namespace cw::attention
