// Which probabilities dropout keeps: a function of the seed, the offset and the position alone.
#pragma once

#include "ops/attention/problem.hpp"
#include "platform/device/global_address.hpp"
#include "tile/chained/fragments.hpp"

namespace cw::attention {

// Philox 4x32 with seven rounds (Salmon and others, 2011).
CW_DEVICE Vector<uint32_t, 4> philox(Vector<uint32_t, 4> counter, uint32_t key_low, uint32_t key_high) {
    CW_UNROLL
    for (uint32_t round = 0; round < 7; ++round) {
        const uint64_t first = uint64_t{0xD2511F53U} * counter[0];
        const uint64_t second = uint64_t{0xCD9E8D57U} * counter[2];
        counter = {static_cast<uint32_t>(second >> 32) ^ counter[1] ^ (key_low + round * 0x9E3779B9U),
                   static_cast<uint32_t>(second),
                   static_cast<uint32_t>(first >> 32) ^ counter[3] ^ (key_high + round * 0xBB67AE85U),
                   static_cast<uint32_t>(first)};
    }
    return counter;
}

// A bit for each of a lane's elements in a row of `Count` fragments. One draw covers eight keys of a query, so 32 lanes
// draw a fragment between them with nothing wasted, and then fetch the bits that their layout needs.
template <class Fragment, bool OwnsKeys, int Count>
class KeptBits {
  public:
    // `pair` is batch * heads + head.
    CW_DEVICE KeptBits(const Dropout& dropout, int pair, int first_own, int first_other) {
        const uint64_t seed =
            dropout.device_seed != nullptr ? load_uniform<uint64_t>(dropout.device_seed) : dropout.seed;
        const uint64_t offset =
            dropout.offset + (dropout.device_offset != nullptr ? load_uniform<uint64_t>(dropout.device_offset) : 0);
        const int lane = opaque(thread_index()) & (Fragment::Arch::wave_size - 1);
        CW_UNROLL
        for (int word = 0; word < words; ++word) {
            uint32_t drawn = 0;
            CW_NO_UNROLL
            for (int byte = 0; byte < smaller(Count, 4); ++byte) {
                const int other = first_other + (4 * word + byte) * fragment_size;
                const uint32_t query = (OwnsKeys ? other : first_own) + lane % fragment_size;
                const uint32_t key_run = (OwnsKeys ? first_own : other) / 8 + lane / fragment_size % 2;
                const auto draws =
                    philox({key_run, query, static_cast<uint32_t>(pair), static_cast<uint32_t>(offset)},
                           static_cast<uint32_t>(seed), static_cast<uint32_t>((seed >> 32) + (offset >> 32)));
                drawn |= kept_of(draws, dropout.threshold) << 8 * byte;
            }
            words_[word] = 0;
            CW_UNROLL
            for (int element = 0; element < Fragment::per_lane; ++element) {
                const int query = OwnsKeys ? Fragment::other(lane, element) : Fragment::own(lane, element);
                const int key = OwnsKeys ? Fragment::own(lane, element) : Fragment::other(lane, element);
                words_[word] |= (shuffle(drawn, query + key / 8 * fragment_size) >> key % 8 & 0x01010101U) << element;
            }
        }
    }

    [[nodiscard]] CW_DEVICE bool operator()(int column, int element) const {
        return (words_[column / 4] >> (column % 4 * 8 + element) & 1U) != 0;
    }

  private:
    static constexpr int words = divide_up(Count, 4);

    static CW_DEVICE uint32_t kept_of(const Vector<uint32_t, 4>& draws, uint32_t threshold) {
        uint32_t bits = 0;
        CW_UNROLL
        for (int key = 0; key < 8; ++key)
            bits |= (draws[key / 2] >> key % 2 * 16 & 0xFFFFU) >= threshold ? 1U << key : 0;
        return bits;
    }

    uint32_t words_[words];
};

} // namespace cw::attention
