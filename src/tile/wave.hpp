// Operations across the lanes of a wave.
#pragma once

#include "platform/device/instructions.hpp"

namespace cw {

template <int WaveSize>
CW_DEVICE int lane_index() {
    return thread_index() & (WaveSize - 1);
}

template <int WaveSize>
CW_DEVICE int wave_index() {
    return static_cast<int>(static_cast<unsigned>(thread_index()) / WaveSize);
}

// In a block that is made of teams of `Threads`.
template <int Threads>
CW_DEVICE int thread_among() {
    return static_cast<int>(static_cast<unsigned>(thread_index()) % Threads);
}

// Any value made of whole words.
template <class T>
CW_DEVICE T shuffle(const T& value, int source_lane) {
    auto words = bit_cast<Vector<uint32_t, sizeof(T) / 4>>(value);
    CW_UNROLL
    for (uint32_t& word : words.values) word = shuffle_word(word, source_lane);
    return bit_cast<T>(words);
}

template <int Mask, class T>
CW_DEVICE T shuffle_xor(const T& value) {
    auto words = bit_cast<Vector<uint32_t, sizeof(T) / 4>>(value);
    CW_UNROLL
    for (uint32_t& word : words.values) word = shuffle_word_xor<Mask>(word);
    return bit_cast<T>(words);
}

// Combines each aligned group of `Lanes` lanes in a fixed order, and gives all of them the result.
template <int Lanes, class T, class Combine>
CW_DEVICE T lane_reduce(T value, const Combine& combine) {
    if constexpr (Lanes > 1) {
        value = lane_reduce<Lanes / 2>(value, combine);
        return combine(value, shuffle_xor<Lanes / 2>(value));
    } else {
        return value;
    }
}

template <int Lanes, class T>
CW_DEVICE T lane_sum(T value) {
    return lane_reduce<Lanes>(value, [](T first, T second) { return first + second; });
}

// Each lane has `Count` neighbours of a row that runs through the wave. Replaces each by the sum of those before it,
// and returns the sum of them all.
template <int WaveSize, int Count>
CW_DEVICE float sums_before(Vector<float, Count>& values) {
    const int lane = lane_index<WaveSize>();
    float through = 0;
    CW_UNROLL
    for (float& value : values.values) {
        const float own = value;
        value = through;
        through += own;
    }
    CW_UNROLL
    for (int distance = 1; distance < WaveSize; distance *= 2) {
        const float earlier = shuffle(through, (lane - distance) & (WaveSize - 1));
        through += lane >= distance ? earlier : 0;
    }
    const float earlier = shuffle(through, (lane - 1) & (WaveSize - 1));
    CW_UNROLL
    for (float& value : values.values) value += lane > 0 ? earlier : 0;
    return shuffle(through, WaveSize - 1);
}

} // namespace cw
