// Element types and the making of views.
#include <algorithm>
#include <array>

#include "crosswave/core.h"

namespace {

struct ElementType {
    const char* name;
    size_t bytes;
};

// In the order of cw_dtype's values.
constexpr auto element_types = std::to_array<ElementType>({{"none", 0},
                                                           {"f16", 2},
                                                           {"bf16", 2},
                                                           {"f32", 4},
                                                           {"f64", 8},
                                                           {"c64", 8},
                                                           {"c128", 16},
                                                           {"i8", 1},
                                                           {"u8", 1},
                                                           {"i32", 4},
                                                           {"i64", 8},
                                                           {"bool", 1},
                                                           {"e4m3", 1},
                                                           {"e5m2", 1},
                                                           {"e4m3fnuz", 1},
                                                           {"e5m2fnuz", 1}});

ElementType element_type(cw_dtype dtype) {
    return static_cast<size_t>(dtype) < element_types.size() ? element_types[dtype] : ElementType{nullptr, 0};
}

} // namespace

size_t cw_dtype_size(cw_dtype dtype) { return element_type(dtype).bytes; }

const char* cw_dtype_name(cw_dtype dtype) { return element_type(dtype).name; }

cw_tensor cw_make_tensor(const void* data, cw_dtype dtype, int32_t rank, const int64_t* sizes, const int64_t* strides) {
    cw_tensor view{const_cast<void*>(data), dtype, rank, {}, {}};
    if (rank < 0 || rank > CW_MAX_RANK) return view; // the operation that is given it names the fault
    uint64_t packed = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
        view.sizes[axis] = sizes != nullptr ? sizes[axis] : -1;
        view.strides[axis] = strides != nullptr ? strides[axis] : static_cast<int64_t>(packed);
        packed *= static_cast<uint64_t>(std::max<int64_t>(view.sizes[axis], 1));
    }
    return view;
}
