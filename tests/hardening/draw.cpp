#include "hardening/draw.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace hardening {

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    while (!text.empty()) {
        parts.push_back(text.substr(0, text.find(separator)));
        text.remove_prefix(std::min(text.size(), parts.back().size() + 1));
    }
    return parts;
}

std::string_view Draw::pick(std::string_view choices) {
    const std::vector<std::string_view> parts = split(choices, '|');
    return parts[integer(0, std::ssize(parts) - 1)];
}

int64_t Draw::length(int64_t most) {
    most *= scale_;
    if (tidy_ && most >= 32) {
        const int64_t unit = std::min<int64_t>(random_.pick({8, 16, 16, 64}), std::bit_floor<uint64_t>(most));
        return unit * integer(1, most / unit);
    }
    if (chance(0.1)) return random_.pick({0, 1, 1, 2});
    const int64_t any = integer(1, chance(0.5) ? most : (most + 7) / 8);
    return chance(0.3) ? static_cast<int64_t>(std::bit_floor<uint64_t>(any)) + integer(any > 1 ? -1 : 0, 1) : any;
}

std::vector<int64_t> Draw::integers(int64_t count, int64_t least, int64_t most) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) value = chance(0.25) ? random_.pick({least, most}) : integer(least, most);
    return values;
}

void Draw::add(std::string_view words) { keys_.append(keys_.empty() ? "" : " ").append(words); }

int64_t Draw::set(std::string_view key, int64_t value) {
    list(key, {value});
    return value;
}

void Draw::list(std::string_view key, const std::vector<int64_t>& values) {
    add(key);
    keys_ += '=';
    for (const int64_t value : values) keys_.append(keys_.ends_with('=') ? "" : ",").append(std::to_string(value));
}

std::string_view Draw::one_of(std::string_view key, std::string_view choices) {
    const std::string_view choice = pick(choices);
    add(key);
    keys_.append("=").append(choice);
    return choice;
}

std::string_view Draw::sometimes(std::string_view key, std::string_view choices) {
    return chance(tidy_ ? 0.2 : 0.4) ? one_of(key, choices) : "";
}

void Draw::flags(std::string_view keys) {
    for (const std::string_view key : split(keys, ' ')) flag(key);
}

void Draw::starts(std::string_view key, int64_t sequences, int64_t total) {
    std::vector<int64_t> bounds = integers(sequences + 1, 0, total);
    std::ranges::sort(bounds);
    if (chance(0.8)) bounds.front() = 0;
    if (chance(0.8)) bounds.back() = total;
    list(key, bounds);
}

} // namespace hardening
