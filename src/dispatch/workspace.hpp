// Lays out the caller's workspace. An instance plans the same way when it is asked for its size and when it runs.
#pragma once

#include <cstddef>

#include "crosswave/core.h"

namespace cw {

class WorkspaceLayout {
  public:
    // The offset of a new, aligned part.
    size_t add(size_t bytes) {
        const size_t offset = bytes_;
        bytes_ += (bytes + CW_WORKSPACE_ALIGNMENT - 1) / CW_WORKSPACE_ALIGNMENT * CW_WORKSPACE_ALIGNMENT;
        return offset;
    }

    [[nodiscard]] size_t bytes() const { return bytes_; }

  private:
    size_t bytes_ = 0;
};

template <class T = void>
T* workspace_part(void* workspace, size_t offset) {
    return reinterpret_cast<T*>(static_cast<char*>(workspace) + offset);
}

} // namespace cw
