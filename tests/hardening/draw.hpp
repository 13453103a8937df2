// Builds the keys of a random problem, as `crosswave-bench run` takes them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "problems/random.hpp"

namespace hardening {

constexpr std::string_view floating = "f16|bf16|f32";
constexpr std::string_view index_widths = "i32|i64";

class Draw {
  public:
    // `scale` multiplies the bounds of sizes.
    Draw(uint64_t seed, int64_t scale, bool extreme = false)
        : random_(seed), scale_(scale), tidy_(random_.chance(0.45)), extreme_(extreme) {}

    [[nodiscard]] const std::string& keys() const { return keys_; }
    // Whether this problem keeps to the round sizes and aligned layouts that the fast instances ask for.
    [[nodiscard]] bool tidy() const { return tidy_; }
    // Whether it goes to the ends of the range. A row may then add keys of its own, beside those of Row::extremes.
    [[nodiscard]] bool extreme() const { return extreme_; }

    // These choose, and add no key. Choices have a | between them.
    bool chance(double probability) { return random_.chance(probability); }
    int64_t integer(int64_t least, int64_t most) { return random_.integer(least, most); }
    std::string_view pick(std::string_view choices);
    // Up to `most`, with a liking for 0, 1, multiples of 8 and the neighbours of powers of two.
    int64_t length(int64_t most);
    std::vector<int64_t> shuffled(int64_t count) { return random_.shuffled(count); }
    std::vector<int64_t> integers(int64_t count, int64_t least, int64_t most);

    // These add a key, and return its value.
    void add(std::string_view words);
    int64_t set(std::string_view key, int64_t value);
    void list(std::string_view key, const std::vector<int64_t>& values);
    int64_t size(std::string_view key, int64_t most) { return set(key, length(most)); }
    int64_t count(std::string_view key, int64_t least, int64_t most) { return set(key, integer(least, most)); }
    // A few, and now and then none.
    int64_t batch(std::string_view key, int64_t most) { return count(key, chance(0.05) ? 0 : 1, most); }
    std::string_view one_of(std::string_view key, std::string_view choices);
    // Empty if the key is left at its default.
    std::string_view sometimes(std::string_view key, std::string_view choices);
    bool flag(std::string_view key, double probability = 0.4) { return set(key, chance(probability) ? 1 : 0) != 0; }
    // Each of these keys is a flag.
    void flags(std::string_view keys);
    // The ascending bounds of sequences, up to `total`; mostly from 0 and to the end.
    void starts(std::string_view key, int64_t sequences, int64_t total);

  private:
    problems::Random random_;
    int64_t scale_;
    bool tidy_;
    bool extreme_;
    std::string keys_;
};

std::vector<std::string_view> split(std::string_view text, char separator);

} // namespace hardening
