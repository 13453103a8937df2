// The XLA FFI handler behind crosswave.jax, and the workspace query that goes with it.
//
// The workspace is a call's last result. So XLA plans it with the program's other buffers, on every platform, and may
// record the call in a graph.
#include <algorithm>
#include <cfenv>
#include <map>
#include <mutex>
#include <vector>

#include "calls.hpp"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(crosswave::jax::Options, ffi::StructMember<int64_t>("format"),
                                      ffi::StructMember<int64_t>("sorted"), ffi::StructMember<int64_t>("row_count"),
                                      ffi::StructMember<int64_t>("column_count"),
                                      ffi::StructMember<int64_t>("transpose"),
                                      ffi::StructMember<int64_t>("compute_type"),
                                      ffi::StructMember<int64_t>("allow_atomics"));

namespace crosswave::jax {
namespace {

bool is_emulated() { return std::string_view(cw_backend()) == "emu"; }

cw_handle handle_of(int32_t device) {
    static std::mutex mutex;
    static auto& handles = *new std::map<int32_t, Handle>; // XLA's threads may outlive static destructors
    if (is_emulated()) device = 0;                         // however many host devices XLA pretends to have
    const std::lock_guard lock(mutex);
    return handles.try_emplace(device, device).first->second;
}

// XLA's CPU threads flush subnormal numbers to zero, and the emulator must not.
class DefaultArithmetic {
  public:
    DefaultArithmetic() {
        std::fegetenv(&saved_);
        std::fesetenv(FE_DFL_ENV);
    }
    ~DefaultArithmetic() { std::fesetenv(&saved_); }
    DefaultArithmetic(const DefaultArithmetic&) = delete;
    DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

  private:
    std::fenv_t saved_{};
};

template <class T>
T value_of(ffi::ErrorOr<T> result) {
    if (!result.has_value()) throw Error(CW_INTERNAL_ERROR, result.error().message());
    return *result;
}

cw_dtype dtype_of(ffi::DataType type) {
    switch (type) {
    case ffi::F16: return CW_F16;
    case ffi::BF16: return CW_BF16;
    case ffi::F32: return CW_F32;
    case ffi::F64: return CW_F64;
    case ffi::C64: return CW_C64;
    case ffi::C128: return CW_C128;
    case ffi::S32: return CW_I32;
    case ffi::S64: return CW_I64;
    default: return CW_NONE;
    }
}

cw_tensor tensor_of(const ffi::AnyBuffer& buffer) {
    const auto sizes = buffer.dimensions();
    return cw_make_tensor(buffer.untyped_data(), dtype_of(buffer.element_type()), static_cast<int32_t>(sizes.size()),
                          sizes.begin(), nullptr);
}

std::span<char> workspace_in(const ffi::AnyBuffer& buffer) {
    void* start = buffer.untyped_data();
    size_t bytes = buffer.size_bytes();
    if (std::align(CW_WORKSPACE_ALIGNMENT, 1, start, bytes) == nullptr) return {};
    return {static_cast<char*>(start), bytes};
}

ffi::ErrorCode code_of(cw_status status) {
    switch (status) {
    case CW_INVALID_ARGUMENT: return ffi::ErrorCode::kInvalidArgument;
    case CW_UNSUPPORTED:
    case CW_UNSUPPORTED_DEVICE: return ffi::ErrorCode::kUnimplemented;
    case CW_WORKSPACE_TOO_SMALL:
    case CW_OUT_OF_MEMORY: return ffi::ErrorCode::kResourceExhausted;
    default: return ffi::ErrorCode::kInternal;
    }
}

ffi::Error execute(ffi::Context context, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   std::string_view operation, Options options) try {
    std::vector<cw_tensor> arrays;
    arrays.reserve(operands.size() + results.size());
    for (size_t i = 0; i < operands.size(); ++i) arrays.push_back(tensor_of(value_of(operands.get<ffi::AnyBuffer>(i))));
    for (size_t i = 0; i + 1 < results.size(); ++i) {
        arrays.push_back(tensor_of(*value_of(results.get<ffi::AnyBuffer>(i))));
    }
    const std::span<char> workspace = workspace_in(*value_of(results.get<ffi::AnyBuffer>(results.size() - 1)));

    cw_handle handle = handle_of(value_of(context.get<ffi::DeviceOrdinal>()));
    cw_stream stream = is_emulated() ? nullptr : value_of(context.get<ffi::PlatformStream<cw_stream>>());
    const DefaultArithmetic arithmetic;
    visit_calls(operation, arrays, options,
                [&](const auto& args) { run(handle, args, workspace.data(), workspace.size(), stream); });
    return ffi::Error::Success();
} catch (const Error& error) {
    return {code_of(error.status()), error.what()};
} catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
}

} // namespace
} // namespace crosswave::jax

using namespace crosswave::jax;

extern "C" CW_API XLA_FFI_Error* crosswave_jax_execute(XLA_FFI_CallFrame* frame) {
    static const auto* handler = ffi::Ffi::Bind()
                                     .Ctx<ffi::Context>()
                                     .RemainingArgs()
                                     .RemainingRets()
                                     .Attr<std::string_view>("operation")
                                     .Attr<Options>("options")
                                     .To(execute, {ffi::Traits::kCmdBufferCompatible})
                                     .release();
    return handler->Call(frame);
}

// The bytes of a call's last result, with room to align it. The arrays need no data and no strides. On failure
// `message` is valid until this thread's next one.
extern "C" CW_API cw_status crosswave_jax_workspace_size(int32_t device, const char* operation, cw_tensor* arrays,
                                                         size_t count, const Options* options, size_t* bytes,
                                                         const char** message) {
    thread_local std::string last_message;
    const auto failure = [&](cw_status status, const std::exception& error) {
        last_message = error.what();
        *message = last_message.c_str();
        return status;
    };
    try {
        for (cw_tensor& array : std::span(arrays, count)) {
            array = cw_make_tensor(nullptr, array.dtype, array.rank, array.sizes, nullptr);
        }
        cw_handle handle = handle_of(device);
        size_t most = 0;
        visit_calls(operation, {arrays, count}, *options,
                    [&](const auto& args) { most = std::max(most, crosswave::workspace_size(handle, args)); });
        *bytes = most == 0 ? 0 : most + CW_WORKSPACE_ALIGNMENT;
        return CW_SUCCESS;
    } catch (const crosswave::Error& error) {
        return failure(error.status(), error);
    } catch (const std::exception& error) {
        return failure(CW_INTERNAL_ERROR, error);
    }
}
