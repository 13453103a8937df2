// DLPack's table of C functions, which PyTorch has offered since 2.10. It describes a tensor in one call, where the
// Python attributes take six.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <optional>

namespace cw::python {

class Exchange {
  public:
    explicit Exchange(nanobind::handle type) {
        constexpr const char* name = "dlpack_exchange_api";
        const nanobind::object capsule = nanobind::getattr(type, "__dlpack_c_exchange_api__", nanobind::none());
        if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return;
        const auto* table = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), name));
        if (table->header.version.major == DLPACK_MAJOR_VERSION) describe_ = table->dltensor_from_py_object_no_sync;
    }

    // Its sizes and strides are the tensor's own. Empty if there is no table, or it cannot describe the tensor.
    [[nodiscard]] std::optional<DLTensor> describe(nanobind::handle tensor) const {
        if (describe_ == nullptr) return std::nullopt;
        DLTensor described;
        if (describe_(tensor.ptr(), &described) == 0) return described;
        PyErr_Clear();
        return std::nullopt;
    }

  private:
    DLPackDLTensorFromPyObjectNoSync describe_ = nullptr;
};

} // namespace cw::python
