#include "bad_indices.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "crosswave/runtime.h"
#include "library.hpp"

namespace cw::python {
namespace {

struct Counter {
    const Function* function;
    int device;
    volatile int64_t* count;
    int64_t reported; // the host never writes the count, which a kernel may be adding to
};

constexpr int no_device = -1;

// The interpreter's lock guards both, and they last as long as the process, as a captured graph may.
std::vector<Counter>& counters() {
    static auto* const all = new std::vector<Counter>;
    return *all;
}

// One for each function.
std::map<int, int64_t*>& counts_of_devices() {
    static auto* const all = new std::map<int, int64_t*>;
    return *all;
}

int64_t* counts_of(int device) {
    if (const auto found = counts_of_devices().find(device); found != counts_of_devices().end()) return found->second;
    const size_t size = functions().size();
    void* memory = nullptr;
    if (device == no_device) {
        memory = new int64_t[size];
    } else {
        check(cw_allocate_mapped(handle_of(device), size * sizeof(int64_t), &memory));
    }
    std::fill_n(static_cast<int64_t*>(memory), size, 0);
    return counts_of_devices()[device] = static_cast<int64_t*>(memory);
}

cw_status wait_for(int device) {
    if (device == no_device) return CW_SUCCESS;
    cw_handle handle = handle_of(device);
    const nb::gil_scoped_release unlocked;
    return cw_device_synchronize(handle);
}

} // namespace

cw_tensor watched_counter(const Function& function, int device) {
    if (function.place == Place::host) device = no_device;
    int64_t* count = counts_of(device) + (&function - functions().data());
    if (std::ranges::find(counters(), count, &Counter::count) == counters().end()) {
        counters().push_back({&function, device, count, 0});
    }
    return {count, CW_I64, 1, {1}, {1}};
}

void raise_bad_indices() {
    const auto moved = std::ranges::find_if(counters(), [](const Counter& one) { return *one.count != one.reported; });
    if (moved == counters().end()) return;
    (void)wait_for(moved->device); // or a kernel that is still counting would be reported twice

    std::string places;
    for (Counter& counter : counters()) {
        const int64_t count = *counter.count;
        if (count == counter.reported) continue;
        places += (places.empty() ? "" : "; ") + std::string(counter.function->name);
        if (counter.device != no_device) places += " on device " + std::to_string(counter.device);
        places += " (" + std::to_string(count - counter.reported) + " found)";
        counter.reported = count;
    }
    if (places.empty()) return; // another thread has raised it meanwhile
    const nb::object type = nb::module_::import_("crosswave._errors").attr("BadIndexError");
    PyErr_Format(type.ptr(),
                 "%s: an index, an offset or a length is out of range, two sequences write one state slot, or data "
                 "does not fit its output, and the result "
                 "lacks that data. A GPU reports this late, so the call at fault may be an earlier one: "
                 "crosswave.check_indices() reports it at once. To skip such data on purpose, pass bad_index='skip'",
                 places.c_str());
    throw nb::python_error();
}

void wait_and_raise_bad_indices() {
    const std::map devices = counts_of_devices(); // a copy, as other threads run meanwhile
    for (const auto& [device, counts] : devices) check(wait_for(device));
    raise_bad_indices();
}

} // namespace cw::python
