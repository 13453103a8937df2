// A peer is somebody else's way to do a problem, or a floor such as a plain copy, timed beside ours.
#pragma once

#include "problems/problem.hpp"

namespace bench {

// Owns whatever it needs by capture.
using Enqueue = std::function<void(cw_stream)>;

struct Peer {
    std::string name;
    std::string operation; // the library's name for it; empty for any
    bool writes_outputs;   // the problem's own, so that its result is verified as ours is
    // The peer's algorithms for a problem, prepared; the fastest is the baseline. Throws BadInput if it has none.
    std::vector<Enqueue> (*prepare)(problems::Problem& problem);
};

std::vector<Peer>& peers();

// In the peer's file: const bool registered = add_peer(...);
inline bool add_peer(const char* name, const char* operation, bool writes_outputs,
                     decltype(Peer::prepare) prepare) noexcept {
    peers().push_back({name, operation, writes_outputs, prepare});
    return true;
}

} // namespace bench
