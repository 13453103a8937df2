#include "hardening/raw_call.hpp"

#include <dlfcn.h>

#include <algorithm>

namespace hardening {
namespace {

struct Layout {
    size_t bytes;
    const void* (*args_of)(const problems::Problem&);
    std::vector<Field> fields;
};

template <class Args>
const void* args_of(const problems::Problem& problem) {
    return &problem.args<Args>();
}

const Layout& layout_of(const std::string& operation) {
    static const std::map<std::string, Layout> layouts = {
#define FIELD(op, path, kind) {#path, offsetof(cw_##op##_args, path), Field::kind},
#define OPERATION(op, ...) {#op, {sizeof(cw_##op##_args), args_of<cw_##op##_args>, {__VA_ARGS__}}},
#include "argument_fields.inc" // written by list_fields.py
    };
    return layouts.at(operation);
}

// By name, since a build may leave families out.
template <class... Parameters>
cw_status call(const std::string& name, Parameters... parameters) {
    void* const function = dlsym(RTLD_DEFAULT, name.c_str());
    if (function == nullptr) throw std::logic_error("the library does not export " + name);
    return reinterpret_cast<cw_status (*)(Parameters...)>(function)(parameters...);
}

} // namespace

RawCall::RawCall(const problems::Problem& problem)
    : handle(problem.handle()), function_("cw_" + problem.library_operation()) {
    const Layout& layout = layout_of(problem.library_operation());
    fields_ = &layout.fields;
    args_.resize(layout.bytes + spare_bytes);
    std::memcpy(args_.data(), layout.args_of(problem), layout.bytes);
}

cw_status RawCall::workspace_size(size_t* bytes) const {
    return call(function_ + "_workspace_size", handle, args(), bytes);
}

cw_status RawCall::explain(cw_candidate* candidates, size_t capacity, size_t* count) const {
    return call(function_ + "_explain", handle, args(), SIZE_MAX, candidates, capacity, count);
}

cw_status RawCall::run(void* workspace, size_t bytes, cw_stream stream) const {
    return call(function_, handle, args(), workspace, bytes, stream);
}

const problems::Operand* operand_of(problems::Problem& problem, const cw_tensor& view) {
    const auto found = std::ranges::find_if(problem.operands(), [&](const problems::Operand& operand) {
        return view.data != nullptr && operand.tensor().data == view.data;
    });
    return found != problem.operands().end() ? &*found : nullptr;
}

} // namespace hardening
