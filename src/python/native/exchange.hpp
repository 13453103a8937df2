// DLPack's table of C functions, which PyTorch has offered since 2.10. It describes a tensor in one call, where the
// Python attributes take six.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>

namespace cw::python {

class Exchange {
  public:
    explicit Exchange(nanobind::handle type) {
        constexpr const char* name = "dlpack_exchange_api";
        const nanobind::object capsule = nanobind::getattr(type, "__dlpack_c_exchange_api__", nanobind::none());
        if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return;
        const auto* table = static_cast<const Table*>(PyCapsule_GetPointer(capsule.ptr(), name));
        if (table->major_version == 1) describe_ = table->describe;
    }

    // Its sizes and strides are the tensor's own. Empty if there is no table, or it cannot describe the tensor.
    [[nodiscard]] std::optional<nanobind::dlpack::dltensor> describe(nanobind::handle tensor) const {
        if (describe_ == nullptr) return std::nullopt;
        nanobind::dlpack::dltensor described;
        if (describe_(tensor.ptr(), &described) == 0) return described;
        PyErr_Clear();
        return std::nullopt;
    }

  private:
    using Describe = int (*)(void* object, nanobind::dlpack::dltensor* out);

    struct Table {
        uint32_t major_version;
        uint32_t minor_version;
        const void* older_table;
        const void* owning_functions[3];
        Describe describe;
    };

    Describe describe_ = nullptr;
};

} // namespace cw::python
