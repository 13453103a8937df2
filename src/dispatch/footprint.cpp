#include "dispatch/footprint.hpp"

#include <cstring>
#include <vector>

#include "crosswave/runtime.h"
#include "dispatch/overlap.hpp"

namespace cw {
namespace {

thread_local std::vector<const void*> last_outputs;

} // namespace

Footprint::Entry* Footprint::find(const char* name) {
    for (Entry& entry : std::span(entries_).first(count_)) {
        if (std::strcmp(entry.name, name) == 0) return &entry;
    }
    return nullptr;
}

void Footprint::add(const char* name, const cw_tensor& view, bool written) {
    if (view.data == nullptr || Argument(name, view).elements() == 0) return;
    for (Entry& entry : std::span(entries_).first(count_)) { // one that is both read and written is checked twice
        if (entry.view.data != view.data || std::strcmp(entry.name, name) != 0) continue;
        entry.written = entry.written || written;
        return;
    }
    entries_.at(count_) = {name, view, written, 0};
    ++count_;
}

void Footprint::allow_same_view(const char* first, const char* second) {
    Entry* one = find(first);
    Entry* other = find(second);
    if (one == nullptr || other == nullptr) return;
    one->same_views |= uint64_t{1} << (other - entries_.data());
    other->same_views |= uint64_t{1} << (one - entries_.data());
}

void Footprint::finish(Checks::Purpose purpose) const {
    const auto entries = std::span(entries_).first(count_);
    for (const Entry& output : entries) {
        for (size_t index = 0; output.written && index < count_; ++index) {
            const Entry& other = entries[index];
            if (&other == &output || (output.same_views >> index & 1) != 0) continue;
            if (output.view.data == other.view.data ||
                (purpose == Checks::Purpose::run && overlaps(output.view, other.view))) {
                fail(CW_INVALID_ARGUMENT, "%s.data is %p, and it overlaps %s, at %p: they must not share memory",
                     output.name, output.view.data, other.name, other.view.data);
            }
        }
    }
    if (purpose != Checks::Purpose::run) return;
    last_outputs.clear();
    for (const Entry& entry : entries) {
        if (entry.written) last_outputs.push_back(entry.view.data);
    }
}

} // namespace cw

cw_status cw_last_outputs(const void** outputs, size_t capacity, size_t* count) {
    return cw::guarded(__func__, [&] {
        cw::Listing<const void*> listing(outputs, capacity, count);
        for (const void* output : cw::last_outputs) listing.add(output);
    });
}
