// Loading a kernel's parameters again, so that they hold no registers in the meantime.
#pragma once

#include "platform/device/instructions.hpp"
#include "tile/architecture.hpp"

namespace cw {

// The same parameters, which the compiler must now load anew. What an epilogue derives from them then holds no
// registers during the main loop.
template <class Params>
CW_DEVICE const Params& reread(const Params& params) {
    return (&params)[wave_uniform(opaque(0))];
}

// Within a main loop. On CDNA, scalars that overflow their registers cost a vector instruction at every use.
template <class Arch, class Params>
CW_DEVICE const Params& reread_in_loop(const Params& params) {
    return *(all_have<Arch, feature::mfma> ? &reread(params) : &params);
}

} // namespace cw
