#pragma once

#include "platform/device/compiler.hpp"

namespace cw {

// On Hopper, once every block has said this, the stream's next kernel may take up free compute units. It still waits
// at its entry until this one has ended, so only the delay of its launch is hidden. It does nothing elsewhere.
CW_DEVICE void admit_next_launch() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

} // namespace cw
