#include "platform/host/device.hpp"

#include <algorithm>

#include "platform/chips/build_configuration.hpp"
#include "platform/host/error.hpp"

namespace cw {
namespace {

// Follows the vendors' loaders: AMD code must match exactly; NVIDIA takes the newest machine code of the chip's
// generation, and failing that the newest PTX.
TargetSet target_of_loaded_code(std::string_view chip) {
    const int capability = compute_capability(chip);
    int best_rank = 0;
    TargetSet best = 0;
    for_each_architecture(CW_BUILT_ARCHITECTURES, [&](std::string_view built) {
        const int code = compute_capability(built);
        int rank = 0;
        if (code == 0) {
            rank = built == chip ? 1 : 0;
        } else if (built.starts_with("compute_")) {
            rank = code <= capability ? code : 0;
        } else if (built.ends_with('a') ? code == capability : code <= capability && code / 10 == capability / 10) {
            rank = 10000 + code;
        }
        if (rank > best_rank) {
            best_rank = rank;
            best = target_of(built);
        }
    });
    return best;
}

// Each instance's cost model asks in each call, and reading the records' lists would take half of the host's time.
const Chip& record_of(const std::string& architecture) {
    thread_local std::string known;
    thread_local const Chip* record = nullptr;
    if (record == nullptr || architecture != known) {
        known = architecture;
        record = &chip_of(target_of(architecture));
    }
    return *record;
}

} // namespace

int Device::chiplets() const {
    const auto [usual, other] = chip().chiplet_units;
    return usual == 0 ? 1 : std::max(1, compute_units / (compute_units % usual == 0 ? usual : other));
}

Rates rates_of(const Device& device) {
    // NVIDIA's code also runs on later chips, whose own record knows them better, unless that is of a smaller class.
    const Chip& own = record_of(device.architecture);
    const bool is_alike = !device.has(feature::wgmma) && own.shared_kibibytes * 1024 >= device.shared_bytes;
    Rates rates = (is_alike ? own : device.chip()).rates;
    rates.memory_bytes *= device.compute_units;
    return rates;
}

Device describe_device(std::string_view architecture, int compute_units, int shared_bytes) {
    Device device;
    device.architecture = architecture.substr(0, architecture.find(':'));
    device.name = device.architecture;
    device.compute_units = compute_units;
    device.shared_bytes = shared_bytes;
    device.target = target_of_loaded_code(device.architecture);

    const char* chip = device.architecture.c_str();
    if (target_of(device.architecture) == 0) {
        fail(
            CW_UNSUPPORTED_DEVICE,
            "architecture \"%s\" is not supported: it must be an AMD chip that docs/building.md lists, or sm_80 and up",
            chip);
    }
    if (device.target == 0) {
        fail(CW_UNSUPPORTED_DEVICE,
             "this %s build has no code for %s, only for %s: rebuild with -DCROSSWAVE_ARCHITECTURES=%s",
             CW_BACKEND_NAME, chip, CW_BUILT_ARCHITECTURES, chip);
    }
    return device;
}

} // namespace cw
