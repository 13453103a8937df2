// The emulator's streams. Work runs at once, on the caller's time, unless the stream is recording a graph.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace cw::emulator {

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
    std::unique_ptr<Graph> recording;
};

inline void submit(void* stream, Work work) {
    const auto* state = static_cast<Stream*>(stream);
    if (state != nullptr && state->recording) {
        state->recording->push_back(std::move(work));
    } else {
        work();
    }
}

} // namespace cw::emulator
