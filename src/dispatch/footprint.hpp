// The tensors of one call, as its checks meet them: which it writes, and which may be the very same view.
#pragma once

#include <array>

#include "dispatch/arguments.hpp"

namespace cw {

class Footprint {
  public:
    Footprint() {} // NOLINT(modernize-use-equals-default): a call should not pay for clearing the entries

    void add(const char* name, const cw_tensor& view, bool written);
    void allow_same_view(const char* first, const char* second);

    // Refuses an output that shares memory with any other tensor, and lists the outputs for cw_last_outputs. A query's
    // pointers may be made up, so there only a common first element is refused.
    void finish(Checks::Purpose purpose) const;

  private:
    struct Entry {
        const char* name;
        cw_tensor view;
        bool written;
        uint64_t same_views; // a bit for each entry
    };

    Entry* find(const char* name);

    std::array<Entry, 48> entries_;
    size_t count_ = 0;
};

} // namespace cw
