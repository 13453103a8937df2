// Baselines that any operation can be held against.
#include "bench/peer.hpp"

namespace bench {
namespace {

// Moves as many bytes as the problem must: half of them read, half written.
std::vector<Enqueue> copy(problems::Problem& problem) {
    cw_handle handle = problem.handle();
    const auto bytes = static_cast<size_t>(problem.work().bytes / 2);
    const auto source = std::make_shared<crosswave::Buffer>(handle, bytes);
    const auto destination = std::make_shared<crosswave::Buffer>(handle, bytes);
    return {[=](cw_stream stream) {
        crosswave::check(cw_copy(handle, destination->data(), source->data(), bytes, stream));
    }};
}

std::vector<Enqueue> launch(problems::Problem& problem) {
    return {[handle = problem.handle()](cw_stream stream) { crosswave::check(cw_launch_empty(handle, stream)); }};
}

// Our own choice of kernel, for the baseline's problem.
std::vector<Enqueue> ours(problems::Problem& problem) {
    const auto workspace = std::make_shared<crosswave::Buffer>(problem.handle(), problem.workspace_size(nullptr));
    return {
        [=, &problem](cw_stream stream) { problem.enqueue(nullptr, workspace->data(), workspace->bytes(), stream); }};
}

const bool registered = add_peer("copy", "", false, copy) && add_peer("launch", "", false, launch) &&
                        add_peer("contiguous", "attention", true, ours);

} // namespace

std::vector<Peer>& peers() {
    static std::vector<Peer> all;
    return all;
}

} // namespace bench
