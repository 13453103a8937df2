// Reads the result of a ballot. A wave of 32 lanes takes half the instructions.
#pragma once

#include <cstdint>

#include "platform/device/compiler.hpp"

namespace cw {

template <int WaveSize>
using Votes = std::conditional_t<WaveSize == 64, uint64_t, uint32_t>;

template <class Bits>
CW_DEVICE int count_votes(Bits votes) {
#if defined(__CUDACC__)
    return sizeof(Bits) == 8 ? __popcll(votes) : __popc(static_cast<uint32_t>(votes));
#else
    return sizeof(Bits) == 8 ? __builtin_popcountll(votes) : __builtin_popcount(static_cast<uint32_t>(votes));
#endif
}

template <class Bits>
CW_DEVICE int count_votes_below(Bits votes, int lane) {
    return count_votes<Bits>(votes & ((Bits{1} << lane) - 1));
}

// There must be one.
template <class Bits>
CW_DEVICE int first_voter(Bits votes) {
    return count_votes<Bits>(~votes & (votes - 1));
}

} // namespace cw
