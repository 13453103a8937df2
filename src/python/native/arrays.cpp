#include "arrays.hpp"

#include <algorithm>
#include <memory>

#include "exchange.hpp"

namespace cw::python {
namespace {

struct ElementType {
    cw_dtype ours;
    const char* torch_name;
    DLDataTypeCode dlpack_code;
};

constexpr ElementType element_types[] = {
    {CW_BF16, "bfloat16", kDLBfloat},
    {CW_F32, "float32", kDLFloat},
    {CW_F16, "float16", kDLFloat},
    {CW_I32, "int32", kDLInt},
    {CW_I64, "int64", kDLInt},
    {CW_I8, "int8", kDLInt},
    {CW_U8, "uint8", kDLUInt},
    {CW_BOOL, "bool", kDLBool},
    {CW_F64, "float64", kDLFloat},
    {CW_C64, "complex64", kDLComplex},
    {CW_C128, "complex128", kDLComplex},
    {CW_F8_E4M3, "float8_e4m3fn", kDLFloat8_e4m3fn},
    {CW_F8_E4M3_FNUZ, "float8_e4m3fnuz", kDLFloat8_e4m3fnuz},
    {CW_F8_E5M2, "float8_e5m2", kDLFloat8_e5m2},
    {CW_F8_E5M2_FNUZ, "float8_e5m2fnuz", kDLFloat8_e5m2fnuz},
};

nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

// PyTorch is reached through its Python attributes and DLPack alone, so that any release of it works. These references
// are never dropped: the interpreter may be gone by the time that static objects are destroyed.
struct Torch {
    explicit Torch(nb::handle module)
        : tensor(nb::getattr(module, "Tensor").release()),
          parameter(nb::getattr(module.attr("nn"), "Parameter").release()), exchange(tensor) {
        for (size_t i = 0; i < std::size(element_types); ++i) {
            dtypes[i] = nb::getattr(module, element_types[i].torch_name, nb::none()).release();
        }
        const nb::module_ hooks = nb::module_::import_("crosswave._torch_runtime");
        current_stream = nb::getattr(hooks, "current_stream").release();
        allocate = nb::getattr(hooks, "allocate").release();
    }

    nb::handle tensor, parameter;
    Exchange exchange;
    nb::handle current_stream, allocate;
    nb::handle dtypes[std::size(element_types)];
    nb::handle data_ptr = interned("data_ptr"), dtype = interned("dtype"), shape = interned("shape"),
               stride = interned("stride"), is_cuda = interned("is_cuda"), is_cpu = interned("is_cpu"),
               get_device = interned("get_device"), is_neg = interned("is_neg"), is_conj = interned("is_conj");
};

// Null until the program has imported PyTorch.
const Torch* loaded_torch() {
    static const Torch* torch = nullptr; // guarded by the interpreter's lock
    if (torch == nullptr) {
        PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
        if (module != nullptr && nb::hasattr(module, "nn")) torch = new Torch(module);
    }
    return torch;
}

bool is_true(const nb::object& value) { return value.ptr() == Py_True; }

[[noreturn]] void refuse(std::string_view name, const std::string& complaint) {
    fail(CW_INVALID_ARGUMENT, std::string(name) + " " + complaint);
}

int32_t checked_rank(std::string_view name, size_t rank) {
    if (rank > CW_MAX_RANK) refuse(name, "has " + std::to_string(rank) + " axes: the limit is 8");
    return static_cast<int32_t>(rank);
}

void read_integers(nb::handle tuple, int32_t count, int64_t* out) {
    for (int32_t i = 0; i < count; ++i) out[i] = nb::cast<int64_t>(nb::handle(PyTuple_GetItem(tuple.ptr(), i)));
}

cw_dtype element_type_of(DLDataType dtype) {
    for (const ElementType& type : element_types) {
        if (dtype.code == type.dlpack_code && dtype.bits == 8 * cw_dtype_size(type.ours) && dtype.lanes == 1) {
            return type.ours;
        }
    }
    return CW_NONE;
}

void refuse_lazy_view(std::string_view name, nb::handle tensor, cw_dtype dtype) {
    const Torch& torch = *loaded_torch();
    const bool is_complex = dtype == CW_C64 || dtype == CW_C128;
    if (is_true(tensor.attr(torch.is_neg)()) || (is_complex && is_true(tensor.attr(torch.is_conj)()))) {
        refuse(name, "is a lazily conjugated or negated view: pass .resolve_conj().resolve_neg() of it");
    }
}

// Leaves a tensor that has no such view as it is, for the library to refuse.
cw_tensor with_leading_axes_merged(const cw_tensor& view) {
    if (view.rank <= 2) return view;
    const int last = view.rank - 1;
    cw_tensor rows{view.data, view.dtype, 2, {1, view.sizes[last]}, {view.strides[last - 1], view.strides[last]}};
    bool evenly_spaced = true;
    for (int axis = last - 1; axis >= 0; --axis) {
        if (view.sizes[axis] == 1) continue;
        if (rows.sizes[0] == 1) rows.strides[0] = view.strides[axis];
        evenly_spaced = evenly_spaced && view.strides[axis] == rows.sizes[0] * rows.strides[0];
        rows.sizes[0] *= view.sizes[axis];
    }
    return evenly_spaced || rows.sizes[0] == 0 || rows.sizes[1] == 0 ? rows : view;
}

} // namespace

cw_dtype torch_element_type(nb::handle dtype) {
    const Torch* torch = loaded_torch();
    for (size_t i = 0; torch != nullptr && i < std::size(element_types); ++i) {
        if (dtype.is(torch->dtypes[i])) return element_types[i].ours;
    }
    return CW_NONE;
}

cw_tensor Arrays::view(std::string_view name, nb::handle array) {
    const Torch* torch = loaded_torch();
    const bool is_tensor =
        torch != nullptr && PyObject_TypeCheck(array.ptr(), reinterpret_cast<PyTypeObject*>(torch->tensor.ptr()));
    const cw_tensor whole = is_tensor ? torch_view(name, array) : dlpack_view(name, array);
    return leading_axes_ == LeadingAxes::merged ? with_leading_axes_merged(whole) : whole;
}

// Empty for all but an ordinary tensor in the memory that this build works on.
std::optional<cw_tensor> Arrays::exchanged_view(std::string_view name, nb::handle tensor) {
    const Torch& torch = *loaded_torch();
    if (!tensor.type().is(torch.tensor) && !tensor.type().is(torch.parameter)) return std::nullopt;
    const auto described = torch.exchange.describe(tensor);
    if (!described) return std::nullopt;
    const int device_type = described->device.device_type;
    const bool on_gpu = device_type == kDLCUDA || device_type == kDLROCM;
    cw_tensor view{static_cast<char*>(described->data) + described->byte_offset, element_type_of(described->dtype)};
    if (view.dtype == CW_NONE || !(on_gpu || (is_emulator() && device_type == kDLCPU))) {
        return std::nullopt;
    }
    if (on_gpu) note_gpu_memory(name, described->device.device_id);
    view.rank = checked_rank(name, described->ndim);
    std::copy_n(described->shape, view.rank, view.sizes);
    std::copy_n(described->strides, view.rank, view.strides);
    // Only the operators merge axes, and PyTorch's dispatcher has resolved what reaches them.
    if (leading_axes_ == LeadingAxes::kept) refuse_lazy_view(name, tensor, view.dtype);
    return view;
}

cw_tensor Arrays::torch_view(std::string_view name, nb::handle tensor) {
    const Torch& torch = *loaded_torch();
    from_torch_ = true;
    if (const auto exchanged = exchanged_view(name, tensor)) return *exchanged;
    cw_tensor view{};
    view.dtype = torch_element_type(nb::getattr(tensor, torch.dtype));
    if (view.dtype == CW_NONE) {
        refuse(name,
               std::string("is of ") + nb::repr(nb::getattr(tensor, "dtype")).c_str() + ", which the library lacks");
    }

    bool has_data = true;
    if (is_true(nb::getattr(tensor, torch.is_cuda))) {
        note_gpu_memory(name, nb::cast<int>(tensor.attr(torch.get_device)()));
    } else if (is_true(nb::getattr(tensor, torch.is_cpu))) {
        const bool gpu_reaches_it =
            name.starts_with("host_") && !is_emulator() &&
            (is_true(tensor.attr("is_pinned")()) || nb::cast<int64_t>(tensor.attr("numel")()) == 0);
        if (!gpu_reaches_it) note_host_memory(name);
    } else if (is_true(nb::getattr(tensor, "is_meta"))) {
        has_data = false; // enough for a query
    } else {
        refuse(name,
               std::string("is on ") + nb::repr(nb::getattr(tensor, "device")).c_str() + ", which is not supported");
    }

    refuse_lazy_view(name, tensor, view.dtype);
    const nb::object sizes = nb::getattr(tensor, torch.shape);
    view.rank = checked_rank(name, nb::len(sizes));
    read_integers(sizes, view.rank, view.sizes);
    read_integers(tensor.attr(torch.stride)(), view.rank, view.strides);
    if (has_data) view.data = PyLong_AsVoidPtr(tensor.attr(torch.data_ptr)().ptr());
    return view;
}

cw_tensor Arrays::dlpack_view(std::string_view name, nb::handle array) {
    nb::ndarray<>& borrowed = borrowed_.emplace_back();
    if (!nb::try_cast(array, borrowed, false)) {
        fail_type(std::string(name), array, "a torch.Tensor, or a writable array that supports DLPack");
    }
    const int device_type = borrowed.device_type();
    if (device_type == nb::device::cpu::value) {
        note_host_memory(name);
    } else if (device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value ||
               device_type == nb::device::rocm::value) {
        note_gpu_memory(name, borrowed.device_id());
    } else if (device_type != nb::device::cuda_host::value && device_type != nb::device::rocm_host::value) {
        refuse(name, "is on DLPack's device type " + std::to_string(device_type) + ", which is not supported");
    }

    cw_tensor view{};
    view.dtype = element_type_of({borrowed.dtype().code, borrowed.dtype().bits, borrowed.dtype().lanes});
    if (view.dtype == CW_NONE) refuse(name, "has an element type that the library lacks");
    view.data = borrowed.data();
    view.rank = checked_rank(name, borrowed.ndim());
    for (int32_t axis = 0; axis < view.rank; ++axis) {
        view.sizes[axis] = static_cast<int64_t>(borrowed.shape(axis));
        view.strides[axis] = borrowed.stride(axis);
    }
    return view;
}

void Arrays::note_gpu_memory(std::string_view name, int device) {
    if (place_ == Place::host) refuse(name, "is on a GPU, and this function takes arrays in host memory");
    if (is_emulator()) {
        refuse(name, "is on a GPU, and this is the emu build of Crosswave, which takes CPU arrays: "
                     "install it again with CROSSWAVE_BACKEND=cuda or rocm");
    }
    note_device(name, device);
}

void Arrays::note_host_memory(std::string_view name) {
    if (place_ == Place::host || is_emulator()) return;
    refuse(name, std::string("is on the CPU, and the ") + cw_backend() + " build of Crosswave takes GPU arrays");
}

void Arrays::note_device(std::string_view name, int device) {
    if (!device_) {
        device_ = device;
        first_on_device_ = name;
    } else if (*device_ != device) {
        refuse(name, "is on GPU " + std::to_string(device) + ", and " + std::string(first_on_device_) + " on GPU " +
                         std::to_string(*device_) + ": a call runs on one device");
    }
}

cw_stream Arrays::torch_stream() const {
    return is_emulator() ? nullptr : PyLong_AsVoidPtr(loaded_torch()->current_stream(device()).ptr());
}

void* Arrays::torch_workspace(size_t bytes) {
    constexpr size_t slack = CW_WORKSPACE_ALIGNMENT - 1; // its CPU allocator aligns to 64 bytes
    const Torch& torch = *loaded_torch();
    size_t room = bytes + slack;
    workspace_ = torch.allocate(room, is_emulator() ? -1 : device());
    void* start = PyLong_AsVoidPtr(workspace_.attr(torch.data_ptr)().ptr());
    return std::align(CW_WORKSPACE_ALIGNMENT, bytes, start, room);
}

} // namespace cw::python
