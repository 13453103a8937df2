#include "call.hpp"

#include <cstring>
#include <map>
#include <unordered_map>

#include "bad_indices.hpp"
#include "crosswave/runtime.h"
#include "fields.hpp"

namespace cw::python {
namespace {

const Function& function_named(std::string_view name) {
    for (const Function& function : functions()) {
        if (function.name == name) return function;
    }
    fail(CW_INVALID_ARGUMENT, "there is no operation '" + std::string(name) + "': crosswave.operations() lists them");
}

const Symbols& symbols_of(const Function& function) {
    static const std::vector<Symbols> all = [] {
        std::vector<Symbols> found;
        for (const Function& listed : functions()) {
            const std::string name = "cw_" + std::string(listed.name);
            found.push_back({find_symbol(name), find_symbol(name + "_workspace_size"), find_symbol(name + "_explain")});
        }
        return found;
    }();
    const Symbols& symbols = all[&function - functions().data()];
    if (symbols.function == nullptr) {
        fail(CW_UNSUPPORTED, "this build leaves out " + std::string(function.name) + ": see CROSSWAVE_FAMILIES");
    }
    return symbols;
}

nb::list last_outputs() {
    size_t count = 0;
    check(cw_last_outputs(nullptr, 0, &count));
    std::vector<const void*> outputs(count);
    check(cw_last_outputs(outputs.data(), outputs.size(), &count));
    nb::list addresses;
    for (const void* output : outputs) addresses.append(reinterpret_cast<uintptr_t>(output));
    return addresses;
}

struct BytesHash : std::hash<std::string_view> {
    using is_transparent = void;
};

} // namespace

Call::Call(nb::handle name, const nb::dict& fields, LeadingAxes leading_axes)
    : function_(function_named(text_of(name))), symbols_(symbols_of(function_)), arrays_(function_.place, leading_axes),
      watched_(find_field(function_.inputs, "bad_count")) {
    function_.set_defaults(storage_);
    for (const auto [key, value] : fields) {
        const std::string_view field_name = text_of(key);
        const Field* field = find_field(function_.inputs, field_name);
        if (field == nullptr) {
            read_option(field_name, value);
            continue;
        }
        if (field == watched_ && !value.is_none()) {
            watched_ = nullptr;
            if (value.ptr() == Py_False) continue;
        }
        const bool is_pointer = field->kind == Kind::text || field->kind == Kind::resource;
        is_self_contained_ = is_self_contained_ && (!is_pointer || value.is_none());
        write_field(*field, value, storage_.bytes, arrays_);
    }
}

void Call::read_option(std::string_view name, nb::handle value) {
    if (name != "stream" && name != "device" && name != "workspace") {
        fail_unknown_field(function_.name, function_.inputs, name);
    }
    if (value.is_none()) return;
    if (name == "workspace") {
        const cw_tensor view = arrays_.view("workspace", value);
        if (view.dtype != CW_U8 || view.rank != 1 || (view.sizes[0] > 1 && view.strides[0] != 1)) {
            fail(CW_INVALID_ARGUMENT, "workspace must be a contiguous u8 array with one axis");
        }
        workspace_.emplace(static_cast<std::byte*>(view.data), static_cast<size_t>(view.sizes[0]));
    } else if (name == "device") {
        int device = 0;
        if (!nb::try_cast(value, device, false)) fail_type("device", value, "a device's index");
        arrays_.note_device("device", device);
    } else {
        uintptr_t address = 0;
        if (!nb::try_cast(value, address, false)) fail_type("stream", value, "a stream's address");
        stream_ = PyLong_AsVoidPtr(value.ptr());
    }
}

void Call::require_operation() const {
    if (function_.invoke == nullptr) return;
    fail(CW_INVALID_ARGUMENT, std::string(function_.name) + " is a plain function: it has no instances or workspace");
}

cw_stream Call::stream() const {
    if (stream_) return *stream_;
    return arrays_.from_torch() ? arrays_.torch_stream() : nullptr;
}

size_t Call::workspace_bytes() {
    require_operation();
    using Query = cw_status (*)(cw_handle, const void*, size_t*);
    size_t bytes = 0;
    check(reinterpret_cast<Query>(symbols_.workspace_size)(handle_of(arrays_.device()), &storage_, &bytes));
    return bytes;
}

// Asking for the workspace and choosing the instance take a third of a small call. A loop repeats its arguments, as
// PyTorch reuses their addresses, and the choice depends on nothing else.
std::shared_ptr<Call::Selection> Call::remembered_selection() {
    using Selections = std::unordered_map<std::string, std::shared_ptr<Selection>, BytesHash, std::equal_to<>>;
    constexpr size_t most_selections = 1024;
    static auto* const all = new std::map<std::pair<const Function*, int>, Selections>; // under the interpreter's lock
    if (!is_self_contained_) return std::make_shared<Selection>(Selection{workspace_bytes()});

    size_t struct_size = 0;
    std::memcpy(&struct_size, storage_.bytes, sizeof struct_size);
    const std::string_view arguments(reinterpret_cast<const char*>(storage_.bytes),
                                     std::min(struct_size, sizeof storage_));
    Selections& selections = (*all)[{&function_, arrays_.device()}];
    if (const auto known = selections.find(arguments); known != selections.end()) return known->second;
    const size_t bytes = workspace_bytes();
    if (selections.size() >= most_selections) selections.clear();
    return selections.emplace(arguments, std::make_shared<Selection>(Selection{bytes})).first->second;
}

std::vector<cw_candidate> Call::explain() {
    require_operation();
    using Explain = cw_status (*)(cw_handle, const void*, size_t, cw_candidate*, size_t, size_t*);
    const auto ask = [&](std::span<cw_candidate> out) {
        size_t count = 0;
        check(reinterpret_cast<Explain>(symbols_.explain)(handle_of(arrays_.device()), &storage_,
                                                          workspace_ ? workspace_->size() : SIZE_MAX, out.data(),
                                                          out.size(), &count));
        return count;
    };
    std::vector<cw_candidate> candidates(ask({}));
    ask(candidates);
    return candidates;
}

cw_status Call::enqueue(void* workspace, size_t bytes, cw_stream stream) {
    using Run = cw_status (*)(cw_handle, const void*, void*, size_t, cw_stream);
    cw_handle handle = handle_of(arrays_.device());
    const nb::gil_scoped_release unlocked;
    return reinterpret_cast<Run>(symbols_.function)(handle, &storage_, workspace, bytes, stream);
}

void Call::run_operation() {
    if (workspace_) return check(enqueue(workspace_->data(), workspace_->size(), stream()));
    const auto selection = remembered_selection(); // shared, as another thread may drop it while this one launches
    if (selection->instance != nullptr) {
        std::byte* const field = storage_.bytes + find_field(function_.inputs, "instance")->offset;
        std::memcpy(field, static_cast<const void*>(&selection->instance), sizeof selection->instance);
    }
    run_with_own_workspace(selection->workspace_bytes);
    if (const char* ran = cw_last_instance(); *ran != '\0') selection->instance = ran;
}

void Call::run_with_own_workspace(size_t bytes) {
    if (bytes == 0) return check(enqueue(nullptr, 0, stream()));
    if (arrays_.from_torch() && !stream_) return check(enqueue(arrays_.torch_workspace(bytes), bytes, stream()));

    // No allocator knows this stream, so the memory is ours until the work is done.
    cw_handle handle = handle_of(arrays_.device());
    void* workspace = nullptr;
    check(cw_allocate(handle, bytes, &workspace));
    cw_status status = enqueue(workspace, bytes, stream());
    if (status == CW_SUCCESS) status = cw_stream_synchronize(handle, stream());
    const cw_status freed = cw_free(handle, workspace);
    check(status != CW_SUCCESS ? status : freed);
}

nb::object Call::run_plain_function() {
    const bool on_device = function_.place == Place::device;
    cw_handle handle = on_device ? handle_of(arrays_.device()) : nullptr;
    cw_stream queue = on_device ? stream() : nullptr;
    check([&] {
        const nb::gil_scoped_release unlocked;
        return function_.invoke(symbols_.function, storage_, handle, queue);
    }());

    nb::list results;
    for (const Field& result : function_.results) results.append(read_field(result, storage_.bytes, arrays_.device()));
    if (results.size() > 1) return nb::tuple(results);
    return results.size() == 1 ? nb::object(results[0]) : nb::none();
}

nb::object Call::run(nb::handle noted) {
    raise_bad_indices();
    if (watched_ != nullptr) {
        const cw_tensor counter = watched_counter(function_, arrays_.device());
        std::memcpy(storage_.bytes + watched_->offset, &counter, sizeof counter);
    }
    nb::object result = nb::none();
    if (function_.invoke != nullptr) {
        result = run_plain_function();
    } else {
        run_operation();
        if (noted.is_valid() && arrays_.from_torch()) {
            nb::module_::import_("crosswave._torch_runtime").attr("note_writes")(noted, last_outputs());
        }
    }
    if (watched_ != nullptr) raise_bad_indices(); // the emulator and the plain functions have finished by now
    return result;
}

} // namespace cw::python
