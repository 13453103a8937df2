#include "platform/host/tensor_map.hpp"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstring>

#include "platform/nvidia/driver_function.hpp"

namespace cw {
namespace {

CUtensorMapDataType type_of_size(int bytes) {
    if (bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    return bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

} // namespace

TensorMap make_tensor_map(const void* data, int element_bytes, std::initializer_list<TensorMapAxis> axes) {
    static const auto encode = platform::driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
    constexpr int most_axes = 5;
    cuuint64_t sizes[most_axes];
    cuuint64_t strides[most_axes];
    cuuint32_t box[most_axes];
    const cuuint32_t steps[most_axes] = {1, 1, 1, 1, 1};
    cuuint32_t rank = 0;
    for (const TensorMapAxis& axis : axes) {
        sizes[rank] = axis.size;
        strides[rank] = axis.stride_bytes;
        box[rank++] = axis.box;
    }

    CUtensorMap encoded;
    const CUresult result = platform::in_context([&] {
        return encode(&encoded, type_of_size(element_bytes), rank, const_cast<void*>(data), sizes, strides + 1, box,
                      steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    });
    if (result != CUDA_SUCCESS) fail(CW_DEVICE_ERROR, "encoding a tensor map failed with driver error %d", result);

    TensorMap map;
    static_assert(sizeof map == sizeof encoded);
    std::memcpy(&map, &encoded, sizeof map);
    return map;
}

} // namespace cw
