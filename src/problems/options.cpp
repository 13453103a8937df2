#include "problems/options.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

namespace problems {
namespace {

template <class Number>
Number parse(const std::string& key, const std::string& text, const char* kind) {
    Number value{};
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc() || stop != end) throw BadInput(key + " is '" + text + "': it must be " + kind);
    return value;
}

template <class Words>
std::string joined(const Words& words) {
    std::string text;
    for (const std::string& word : words) text += (text.empty() ? "" : ", ") + word;
    return text;
}

} // namespace

Options::Options(const std::string& words) {
    std::istringstream stream(words);
    for (std::string word; stream >> word;) {
        const size_t equals = word.find('=');
        if (equals == std::string::npos || equals == 0) throw BadInput("'" + word + "' is not of the form key=value");
        values_[word.substr(0, equals)] = word.substr(equals + 1);
    }
}

bool Options::has(const std::string& key) {
    asked_.insert(key);
    return values_.contains(key);
}

std::string Options::text(const std::string& key, const std::string& fallback) {
    return has(key) ? values_[key] : fallback;
}

std::string Options::choice(const std::string& key, const std::vector<std::string>& choices) {
    std::string value = text(key, choices.front());
    if (std::ranges::find(choices, value) != choices.end()) return value;
    throw BadInput(key + " is '" + value + "': it must be one of " + joined(choices));
}

int64_t Options::integer(const std::string& key, int64_t fallback) {
    return has(key) ? parse<int64_t>(key, values_[key], "a 64-bit integer") : fallback;
}

double Options::number(const std::string& key, double fallback) {
    return has(key) ? parse<double>(key, values_[key], "a number") : fallback;
}

bool Options::flag(const std::string& key, bool fallback) {
    if (!has(key)) return fallback;
    const std::string value = choice(key, {"0", "1", "false", "true"});
    return value == "1" || value == "true";
}

cw_dtype Options::dtype(const std::string& key, cw_dtype fallback) {
    if (!has(key)) return fallback;
    std::vector<std::string> names;
    for (cw_dtype dtype = CW_NONE; cw_dtype_name(dtype) != nullptr; ++dtype) names.emplace_back(cw_dtype_name(dtype));
    return static_cast<cw_dtype>(std::ranges::find(names, choice(key, names)) - names.begin());
}

Sizes Options::integers(const std::string& key, const Sizes& fallback) {
    if (!has(key)) return fallback;
    Sizes values;
    std::istringstream stream(values_[key]);
    for (std::string word; std::getline(stream, word, ',');) values.push_back(parse<int64_t>(key, word, "integers"));
    return values;
}

void Options::require_all_used() const {
    for (const auto& [key, value] : values_) {
        if (asked_.contains(key)) continue;
        std::set<std::string> known = asked_;
        std::erase_if(known, [](const std::string& name) { return name.find('.') != std::string::npos; });
        throw BadInput("there is no key '" + key + "' here; there are " + joined(known));
    }
}

} // namespace problems
