// Packed weights as the operand B of stream_kernel.hpp.
#pragma once

#include "tile/product/stream_kernel.hpp"
#include "tile/product/weight_operand.hpp"

namespace cw {

// A lane's k are neighbours. In the layout `fragments` they are those that four lanes would have, in one load.
template <class T, int Bits, class Atom>
class StreamSource<WeightOperand<T, Bits>, Atom> {
    using Lanes = StreamLanes<Atom>;
    static constexpr WeightLayout layout = layout_for(Atom::Arch::targets);
    static constexpr bool in_fragments = layout == WeightLayout::fragments;
    static constexpr int lane_depth = packed_step / Lanes::slots;
    static constexpr int octets = lane_depth * Lanes::column_lines / 8;
    static constexpr int groups = divide_up(lane_depth, smallest_group);
    using Constants = Vector<uint32_t, Lanes::column_lines>;

  public:
    using View = PackedWeights;
    static constexpr bool is_contiguous = true;

    struct Fetched {
        Vector<Octet<Bits>, octets> codes;
        Constants constants[groups];
    };

    CW_DEVICE StreamSource(const View& weights, Start start, int /*columns*/)
        : codes_(weights.step_at(start.outer / panel_columns, 0) +
                 start.outer % panel_columns / unit_columns * unit_octets * Bits),
          constants_(weights.constants_at(start.outer / panel_columns, 0) + start.outer % panel_columns),
          group_shift_(weights.group_shift), steps_(weights.depth / packed_step) {}

    [[nodiscard]] CW_DEVICE Fetched fetch(int first_column, int step) const {
        Fetched fetched{};
        if (step >= steps_) return fetched;
        const int k = Lanes::slot() * lane_depth;
        const auto* const first =
            reinterpret_cast<const Octet<Bits>*>(codes_) + int64_t{step} * step_octets +
            (first_column / unit_columns * unit_octets + place_of_code(layout, Lanes::line(), k).octet);
        if constexpr (in_fragments) {
            fetched.codes = load_streaming<Vector<Octet<Bits>, octets>>(first);
        } else {
            CW_UNROLL
            for (int index = 0; index < octets; ++index)
                fetched.codes[index] = load_streaming<Octet<Bits>>(first + index * unit_columns);
        }
        CW_UNROLL
        for (int group = 0; group < groups; ++group) {
            const int64_t row = (step * packed_step + k + group * smallest_group) >> group_shift_;
            fetched.constants[group] = load_constant<Constants>(constants_ + row * panel_columns + first_column +
                                                                place_of_constants(Lanes::line()));
        }
        return fetched;
    }

    static CW_DEVICE typename Lanes::Columns unpack(const Fetched& fetched) {
        typename Lanes::Columns columns;
        CW_UNROLL
        for (int index = 0; index < 4 * octets; ++index) {
            const int octet = index / 4, pair = index % 4, line = in_fragments ? pair % 2 : 0;
            columns[line][in_fragments ? pair / 2 * 4 + octet : index] = dequantise<T, Bits, layout>(
                fetched.codes[octet], pair, fetched.constants[octet * groups / octets][line]);
        }
        return columns;
    }

  private:
    const char* codes_;
    const uint32_t* constants_;
    int group_shift_;
    int steps_;
};

} // namespace cw
