// Views of Python's arrays, and the device, stream and allocator that they imply for a call.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <vector>

#include "library.hpp"
#include "tables.hpp"

namespace cw::python {

// CW_NONE if the object is not a torch.dtype that the library has.
cw_dtype torch_element_type(nb::handle dtype);

// Merging saves a norm the microseconds that PyTorch takes to make each two-axis view.
enum class LeadingAxes : uint8_t { kept, merged };

// The arrays of one call.
class Arrays {
  public:
    Arrays(Place place, LeadingAxes leading_axes) : place_(place), leading_axes_(leading_axes) {}

    cw_tensor view(std::string_view name, nb::handle array);
    // Refuses a second device.
    void note_device(std::string_view name, int device);
    [[nodiscard]] int device() const { return device_.value_or(0); }

    [[nodiscard]] bool from_torch() const { return from_torch_; }
    [[nodiscard]] cw_stream torch_stream() const;
    // From PyTorch's allocator, for its current stream. It lives as long as this object.
    void* torch_workspace(size_t bytes);

  private:
    std::optional<cw_tensor> exchanged_view(std::string_view name, nb::handle tensor);
    cw_tensor torch_view(std::string_view name, nb::handle tensor);
    cw_tensor dlpack_view(std::string_view name, nb::handle array);
    void note_gpu_memory(std::string_view name, int device);
    void note_host_memory(std::string_view name);

    Place place_;
    LeadingAxes leading_axes_;
    std::optional<int> device_;
    std::string_view first_on_device_;
    bool from_torch_ = false;
    nb::object workspace_;
    std::vector<nb::ndarray<>> borrowed_;
};

} // namespace cw::python
