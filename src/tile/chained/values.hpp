// A lane's values of a fragment, between sums, operands and tiles.
#pragma once

#include "tile/chained/fragments.hpp"

namespace cw::chained {

template <class Fragment>
using Floats = Vector<float, Fragment::per_lane>;
// Rounded, and laid out as sums are.
template <class Fragment>
using Packed = Vector<typename Fragment::Element, Fragment::per_lane>;
template <class Fragment>
using PerLine = Vector<float, Fragment::lines>;

template <class Fragment>
CW_DEVICE int lane_of() {
    // Opaque, or every address that follows from it is worked out before a kernel's loop, and kept.
    return opaque(thread_index()) & (Fragment::Arch::wave_size - 1);
}

template <class Fragment, class Value>
CW_DEVICE typename Fragment::Sums make_sums(const Value& value) {
    typename Fragment::Sums sums;
    CW_UNROLL
    for (int element = 0; element < Fragment::per_lane; ++element) sums[element] = value(element);
    return sums;
}

template <class Fragment>
constexpr bool operands_are_packed = sizeof(typename Fragment::Own) == sizeof(Packed<Fragment>);

// Rounds as an operand is rounded, which on AMD is the quicker way.
template <class Fragment, int Count = Fragment::per_lane, class Values>
CW_DEVICE Vector<typename Fragment::Element, Count> pack(const Values& values) {
    if constexpr (sizeof(typename Fragment::Element) == 4) {
        return bit_cast<Vector<float, Count>>(values);
    } else {
        Vector<uint32_t, Count / 2> pairs;
        CW_UNROLL
        for (int pair = 0; pair < Count / 2; ++pair)
            pairs[pair] = Fragment::pack(values[2 * pair], values[2 * pair + 1]);
        return bit_cast<Vector<typename Fragment::Element, Count>>(pairs);
    }
}

template <class Fragment>
CW_DEVICE typename Fragment::Own operand_of(const Packed<Fragment>& packed) {
    if constexpr (operands_are_packed<Fragment>) {
        return bit_cast<typename Fragment::Own>(packed);
    } else {
        return Fragment::to_operand(bit_cast<typename Fragment::Sums>(to_floats(packed)));
    }
}

// Each element's entry of an aligned array, which has one for each other line from the fragment's first on.
template <class Fragment>
CW_DEVICE Floats<Fragment> by_other(const float* entries) {
    const int lane = lane_of<Fragment>();
    Floats<Fragment> values;
    CW_UNROLL
    for (int element = 0; element < Fragment::per_lane; element += Fragment::run) {
        const auto run = load<Vector<float, Fragment::run>>(entries + Fragment::other(lane, element));
        CW_UNROLL
        for (int next = 0; next < Fragment::run; ++next) values[element + next] = run[next];
    }
    return values;
}

// Which of the fragment's own lines a lane has in `slot`.
template <class Fragment>
CW_DEVICE int own_line(int slot) {
    return Fragment::own(lane_of<Fragment>(), slot * Fragment::run);
}

template <class Fragment>
CW_DEVICE PerLine<Fragment> by_own(const float* entries) {
    PerLine<Fragment> values;
    CW_UNROLL
    for (int slot = 0; slot < Fragment::lines; ++slot) values[slot] = entries[own_line<Fragment>(slot)];
    return values;
}

// One lane of those that share each own line.
template <class Fragment>
CW_DEVICE bool leads_line() {
    return Fragment::other(lane_of<Fragment>(), 0) == 0;
}

template <class Fragment>
CW_DEVICE float line_sum(float value) {
    return Fragment::across_line(value, [](float first, float second) { return first + second; });
}

// Fragment::multiply, made here and now. AMD's compiler would put WMMA's off until their first use, and all their wide
// operands would wait in registers.
template <class Fragment>
CW_DEVICE void multiply_now(typename Fragment::Sums& sums, const typename Fragment::Own& own,
                            const typename Fragment::Other& other) {
    Fragment::multiply(sums, own, other);
    if constexpr (sizeof own > chunk_bytes || all_have<typename Fragment::Arch, feature::wmma>) {
        sums[0] = opaque<float>(sums[0]);
        schedule_fence();
    }
}

// Where the lane has an element of the diagonal, that; else 0.
template <class Fragment>
CW_DEVICE PerLine<Fragment> diagonal_of(const typename Fragment::Sums& sums) {
    const int lane = lane_of<Fragment>();
    PerLine<Fragment> diagonal{};
    CW_UNROLL
    for (int element = 0; element < Fragment::per_lane; ++element) {
        // A sum, since a choice would become an index into the registers.
        diagonal[Fragment::slot(element)] +=
            Fragment::own(lane, element) == Fragment::other(lane, element) ? sums[element] : 0;
    }
    return diagonal;
}

// The products of each of a fragment's rows of `first` with the same row of `second`.
template <class Fragment, class Tile>
CW_DEVICE PerLine<Fragment> row_products(Tile& first, Tile& second, int first_row) {
    typename Fragment::Sums sums[2] = {}; // two chains, as each product waits for the one before it
    CW_UNROLL
    for (int step = 0; step < Tile::columns / fragment_size; ++step) {
        const auto own = Fragment::read_own(first, first_row, step * fragment_size);
        // On NVIDIA, exchanging the registers takes more instructions than a second read.
        multiply_now<Fragment>(sums[step % 2], own,
                               !Fragment::reads_transposed && &first == &second
                                   ? Fragment::as_other(own)
                                   : Fragment::read_other(second, first_row, step * fragment_size));
    }
    auto diagonal = diagonal_of<Fragment>(
        make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA { return sums[0][element] + sums[1][element]; }));
    CW_UNROLL
    for (float& value : diagonal.values) value = line_sum<Fragment>(value);
    return diagonal;
}

} // namespace cw::chained
