// The environment variables that make a seeded test long, or repeat one round of it. docs/testing.md lists them.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace hardening {

inline std::string setting(const char* name, const char* fallback = "") {
    const char* text = std::getenv(name);
    return text != nullptr && *text != '\0' ? text : fallback;
}

inline int64_t positive_setting(const char* name, int64_t fallback) {
    const std::string text = setting(name);
    if (text.empty()) return fallback;
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && *end == '\0' && value > 0 && value <= int64_t{1} << 60) return value;
    throw std::invalid_argument(std::string(name) + " is '" + text + "': it must be a whole number from 1 to 2^60");
}

// Each round has the next seed, so any one can be run alone.
struct Seeds {
    int64_t first;
    int64_t end;

    explicit Seeds(int64_t default_rounds)
        : first(positive_setting("CROSSWAVE_TEST_SEED", 1)),
          end(first + positive_setting("CROSSWAVE_TEST_ROUNDS", default_rounds)) {}
};

} // namespace hardening
