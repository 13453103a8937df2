// Every way to spoil one argument of a call, found from the fields of its struct.
#pragma once

#include "hardening/raw_call.hpp"

namespace hardening {

struct Spoil {
    enum Outcome : uint8_t {
        refused,        // by the call and by both queries, unless the operation's row accepts it
        refused_by_run, // the queries have no reason to mind
        harmless        // refused, or else run within the tensors
    };

    std::string label; // "a.dtype=unknown"
    Outcome outcome;
    std::string words; // that the message must hold
    RawCall call;
};

std::vector<Spoil> spoils_of(problems::Problem& problem);

// The same call with some sizes replaced wherever they occur, packed strides, and no data.
RawCall resized(const RawCall& call, const std::map<int64_t, int64_t>& replacements);

} // namespace hardening
