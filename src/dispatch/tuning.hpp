// The tuning file: the instance that was measured to be the fastest, by card, operation and problem.
// The library reads it and `crosswave-bench tune` writes it. docs/tuning.md gives the format.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace cw {

class Tuning {
  public:
    struct Key {
        std::string architecture;
        int compute_units = 0;
        std::string operation;
        std::string problem;

        auto operator<=>(const Key&) const = default;
    };

    // Each fails with a message that begins with `origin` or `path`.
    static Tuning parse(std::string_view text, const std::string& origin);
    static Tuning read(const std::string& path);
    [[nodiscard]] std::string text() const;

    void set(Key key, std::string instance) { instances_[std::move(key)] = std::move(instance); }
    // Null if the problem was not tuned.
    [[nodiscard]] const char* instance_for(const Key& key) const;
    [[nodiscard]] const std::map<Key, std::string>& entries() const { return instances_; }

  private:
    std::map<Key, std::string> instances_;
};

} // namespace cw
