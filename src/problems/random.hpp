// SplitMix64: the same values from a seed on every platform, which the standard distributions do not promise.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <numbers>
#include <numeric>
#include <vector>

namespace problems {

class Random {
  public:
    explicit Random(uint64_t seed) : state_(seed) {}

    uint64_t bits() {
        uint64_t value = state_ += step;
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9U;
        value = (value ^ value >> 27) * 0x94D049BB133111EBU;
        return value ^ value >> 31;
    }

    // As if `bits` had been called so many times.
    void skip(uint64_t draws) { state_ += draws * step; }

    double uniform(double low = -1, double high = 1) {
        return low + (high - low) * static_cast<double>(static_cast<int64_t>(bits() >> 11)) * 0x1p-53;
    }

    double normal() {
        const double radius = std::sqrt(-2 * std::log(1 - uniform(0, 1)));
        return radius * std::cos(std::numbers::pi * uniform());
    }

    // Both ends included.
    int64_t integer(int64_t least, int64_t most) {
        return least + static_cast<int64_t>(bits() % static_cast<uint64_t>(most - least + 1));
    }

    bool chance(double probability) { return uniform(0, 1) < probability; }

    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[bits() % choices.size()];
    }

    // 0 to count - 1.
    std::vector<int64_t> shuffled(int64_t count) {
        std::vector<int64_t> order(count);
        std::iota(order.begin(), order.end(), 0);
        for (int64_t last = count - 1; last > 0; --last) std::swap(order[last], order[integer(0, last)]);
        return order;
    }

  private:
    static constexpr uint64_t step = 0x9E3779B97F4A7C15U;
    uint64_t state_;
};

} // namespace problems
