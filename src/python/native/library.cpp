#include "library.hpp"

#include <dlfcn.h>

#include <map>

namespace cw::python {

void fail(cw_status status, const std::string& message) {
    const nb::object type = nb::module_::import_("crosswave._errors").attr("error_type")(status);
    PyErr_Format(type.ptr(), "%s", message.c_str()); // which replaces the bytes of a name that was cut short
    throw nb::python_error();
}

void fail_type(const std::string& name, nb::handle value, const char* wanted) {
    throw nb::type_error((name + " is of type " + nb::inst_name(value).c_str() + ": it must be " + wanted).c_str());
}

void* find_symbol(const std::string& name) {
    static void* const library = [] {
        Dl_info found{};
        dladdr(reinterpret_cast<void*>(&cw_version), &found);
        return dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    }();
    return dlsym(library, name.c_str());
}

cw_handle handle_of(int device) {
    static auto* const handles = new std::map<int, cw_handle>; // guarded by the interpreter's lock
    cw_handle& handle = (*handles)[device];
    if (handle == nullptr) check(cw_create(&handle, device));
    return handle;
}

bool is_emulator() {
    static const bool emulator = std::string_view(cw_backend()) == "emu";
    return emulator;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the handle exists, since the resource was made with it
Resource::~Resource() {
    using Destroy = cw_status (*)(cw_handle, void*);
    (void)reinterpret_cast<Destroy>(find_symbol(std::string(type_) + "_destroy"))(handle_of(device_), pointer_);
}

} // namespace cw::python
