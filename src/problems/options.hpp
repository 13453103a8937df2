// The key=value words that describe a problem, on the command line and in tests alike.
#pragma once

#include <map>
#include <set>

#include "problems/array.hpp"

namespace problems {

class Options {
  public:
    Options() = default;
    // Words are separated by spaces. Of two with one key, the later counts.
    explicit Options(const std::string& words);

    bool has(const std::string& key);
    std::string text(const std::string& key, const std::string& fallback);
    // The first choice is the default.
    std::string choice(const std::string& key, const std::vector<std::string>& choices);
    int64_t integer(const std::string& key, int64_t fallback);
    double number(const std::string& key, double fallback);
    bool flag(const std::string& key, bool fallback = false);
    cw_dtype dtype(const std::string& key, cw_dtype fallback);
    // Separated by commas.
    Sizes integers(const std::string& key, const Sizes& fallback = {});

    // A key that nobody asked for is a mistake.
    void require_all_used() const;

  private:
    std::map<std::string, std::string> values_;
    std::set<std::string> asked_;
};

} // namespace problems
