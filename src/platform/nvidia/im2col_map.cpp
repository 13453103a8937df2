#include "platform/host/tensor_map.hpp"

#include <cuda.h>
#include <cudaTypedefs.h>

#include "platform/numbers/vector.hpp"
#include "platform/nvidia/driver_function.hpp"

namespace cw {

TensorMap make_im2col_map(const void* data, int element_bytes, const std::array<TensorMapAxis, 4>& axes,
                          const std::array<Im2colAxis, 2>& walk, int pixels) {
    static const auto encode = platform::driver_function<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
    cuuint64_t sizes[4];
    cuuint64_t strides[4];
    for (int axis = 0; axis < 4; ++axis) {
        sizes[axis] = axes[axis].size;
        strides[axis] = axes[axis].stride_bytes;
    }
    const int lower[] = {walk[0].lower, walk[1].lower};
    const int upper[] = {walk[0].upper, walk[1].upper};
    const cuuint32_t steps[] = {1, static_cast<cuuint32_t>(walk[0].step), static_cast<cuuint32_t>(walk[1].step), 1};

    CUtensorMap encoded;
    const CUresult result = platform::in_context([&] {
        return encode(&encoded, element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 4,
                      const_cast<void*>(data), sizes, strides + 1, lower, upper, axes[0].box, pixels, steps,
                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    });
    if (result != CUDA_SUCCESS) fail(CW_DEVICE_ERROR, "encoding an im2col map failed with driver error %d", result);
    return bit_cast<TensorMap>(encoded);
}

} // namespace cw
