// The devices that tests run on.
#pragma once

#include <optional>

#include "crosswave/crosswave.hpp"

namespace testing {

// The device under test. If there is no GPU the program ends, and ctest reports a skip.
cw_handle handle();
bool on_emulator();
// The emulated chip with only this many compute units, so that small problems take the paths of large ones.
crosswave::Handle emulated_with_units(int units);
// A device that is only described, if this build has code for it.
std::optional<crosswave::Handle> described(const std::string& architecture, int units, int shared_kibibytes);

} // namespace testing
