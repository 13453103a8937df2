// crosswave._native. Its types are in crosswave/_native.pyi.
#include <cstdlib>

#include "bad_indices.hpp"
#include "call.hpp"
#include "crosswave/runtime.h"

namespace cw::python {
namespace {

template <class List>
nb::list listed_names(List list) {
    size_t count = 0;
    check(list(nullptr, 0, &count));
    std::vector<const char*> names(count);
    check(list(names.data(), names.size(), &count));
    nb::list result;
    for (const char* name : names) result.append(name);
    return result;
}

nb::list instances(const char* operation, int device) {
    return listed_names([&](const char** names, size_t capacity, size_t* count) {
        return cw_list_instances(handle_of(device), operation, names, capacity, count);
    });
}

nb::list explain(nb::handle name, const nb::dict& fields) {
    nb::list rows;
    for (const cw_candidate& candidate : Call(name, fields).explain()) {
        rows.append(nb::make_tuple(candidate.instance, candidate.refusal, candidate.workspace_bytes, candidate.cost,
                                   candidate.selected != 0));
    }
    return rows;
}

// Python ignores what its exit handlers raise. This runs after them all, once the program's files are closed.
void fail_at_exit() {
    Py_AtExit([] { std::exit(EXIT_FAILURE); }); // NOLINT(concurrency-mt-unsafe)
}

int32_t device_count() {
    int32_t count = 0;
    check(cw_device_count(&count));
    return count;
}

nb::tuple device_info(int device) {
    const cw_device_info& info = *cw_get_device_info(handle_of(device));
    return nb::make_tuple(info.name, info.architecture, info.index, info.compute_units, info.wave_size,
                          info.shared_memory_bytes, info.last_level_cache_bytes, info.memory_bytes);
}

} // namespace
} // namespace cw::python

NB_MODULE(_native, module) {
    using namespace cw::python;
    module.def("version", cw_version);
    module.def("backend", cw_backend);
    module.def("last_instance", cw_last_instance);
    module.def("runtime_major_version", cw_runtime_major_version);
    module.def("check_indices", wait_and_raise_bad_indices);
    module.def("fail_at_exit", fail_at_exit);
    module.def("device_count", device_count);
    module.def("device_info", device_info);
    module.def("operations", [] { return listed_names(cw_list_operations); });
    module.def("instances", instances);
    module.def("call", [](nb::handle name, const nb::dict& fields) { return Call(name, fields).run(); });
    module.def("call_noting_writes",
               [](nb::handle name, const nb::dict& fields) { return Call(name, fields).run(fields); });
    module.def("call_on_rows",
               [](nb::handle name, const nb::dict& fields) { Call(name, fields, LeadingAxes::merged).run(); });
    module.def("workspace_size",
               [](nb::handle name, const nb::dict& fields) { return Call(name, fields).workspace_bytes(); });
    module.def("explain", explain);
    nb::class_<Resource>(module, "Resource").def_prop_ro("device", &Resource::device);

    nb::dict values;
    for (const Constant& constant : constants()) values[constant.name] = constant.value;
    module.attr("constants") = values;
}
