// Tensor maps with the driver's rules, and the copies that they describe.
#include "platform/emulator/hopper/box.hpp"

#include <algorithm>
#include <cstring>

#include "platform/host/error.hpp"
#include "platform/numbers/vector.hpp"

namespace cw {
namespace {

using Tensor = emulator::Box::Tensor;
static_assert(sizeof(Tensor) <= sizeof(TensorMap));

constexpr int row_bytes = 128;

void require(bool holds, const char* rule) {
    if (!holds) fail(CW_DEVICE_ERROR, "encoding a tensor map failed: %s", rule);
}

Tensor tensor_of(const void* data, int element_bytes, std::span<const TensorMapAxis> axes) {
    require(data != nullptr && reinterpret_cast<uintptr_t>(data) % chunk_bytes == 0, "its address is not aligned");
    require(!axes.empty() && axes.size() <= 4, "the emulator takes 1 to 4 axes");
    require(axes[0].box * element_bytes == row_bytes, "a box's rows are not 128 bytes");
    Tensor tensor{static_cast<char*>(const_cast<void*>(data)), {1, 1, 1, 1}, {element_bytes}, {1, 1, 1, 1}};
    for (const TensorMapAxis& axis : axes) {
        require(axis.size >= 1 && axis.size <= int64_t{1} << 32, "a size is not 1 to 2^32");
        require(axis.box >= 1 && axis.box <= 256, "a box's side is not 1 to 256");
        if (tensor.rank > 0) {
            require(axis.stride_bytes >= 0 && axis.stride_bytes % chunk_bytes == 0 && axis.stride_bytes >> 40 == 0,
                    "a stride is not a multiple of 16 below 2^40");
            tensor.strides[tensor.rank] = axis.stride_bytes;
        }
        tensor.sizes[tensor.rank] = axis.size;
        tensor.box[tensor.rank++] = static_cast<int16_t>(axis.box);
    }
    return tensor;
}

TensorMap encode(const Tensor& tensor) {
    TensorMap map{};
    std::memcpy(&map, &tensor, sizeof tensor);
    return map;
}

Tensor decode(const TensorMap& map, int rank, bool for_im2col, int first_element) {
    Tensor tensor;
    std::memcpy(&tensor, &map, sizeof tensor);
    if (tensor.rank != rank || (tensor.pixels != 0) != for_im2col) {
        emulator::fault("a TMA copy of %d axes was given a tensor map of another kind", rank);
    }
    if (first_element * tensor.strides[0] % chunk_bytes != 0) emulator::fault("a TMA copy starts within a chunk");
    return tensor;
}

} // namespace

TensorMap make_tensor_map(const void* data, int element_bytes, std::initializer_list<TensorMapAxis> axes) {
    return encode(tensor_of(data, element_bytes, axes));
}

TensorMap make_im2col_map(const void* data, int element_bytes, const std::array<TensorMapAxis, 4>& axes,
                          const std::array<Im2colAxis, 2>& walk, int pixels) {
    Tensor tensor = tensor_of(data, element_bytes, axes);
    require(pixels >= 1 && pixels <= 1024, "a box does not have 1 to 1024 pixels");
    tensor.pixels = static_cast<int16_t>(pixels);
    for (int axis = 0; axis < 2; ++axis) {
        const auto [lower, upper, step] = tensor.walk[axis] = walk[axis];
        require(std::min(lower, upper) >= -128 && std::max(lower, upper) <= 127, "a corner is not -128 to 127");
        require(step >= 1 && step <= 8, "a step is not 1 to 8");
        require(tensor.sizes[axis + 1] + upper > lower, "no pixel lies between the corners");
    }
    return encode(tensor);
}

namespace emulator {

Box Box::tiled(const TensorMap& map, int rank, Coordinates corner) {
    Box box;
    box.tensor_ = decode(map, rank, false, corner[0]);
    box.corner_ = corner;
    return box;
}

Box Box::im2col(const TensorMap& map, Coordinates corner, int x_offset, int y_offset) {
    if (std::max(x_offset, y_offset) > 255) fault("an im2col offset is over 255");
    Box box;
    box.tensor_ = decode(map, 4, true, corner[0]);
    box.corner_ = corner;
    box.tap_offsets_[0] = x_offset;
    box.tap_offsets_[1] = y_offset;
    return box;
}

Box Box::plain(const void* data, int bytes) {
    require_alignment(data, chunk_bytes);
    if (bytes <= 0 || bytes % chunk_bytes != 0) fault("a bulk copy of %d bytes is not whole chunks", bytes);
    Box box;
    box.tensor_ = {static_cast<char*>(const_cast<void*>(data)), {bytes}};
    return box;
}

int Box::bytes() const {
    if (is_plain()) return static_cast<int>(tensor_.sizes[0]);
    return row_bytes * (tensor_.pixels != 0 ? tensor_.pixels : tensor_.box[1] * tensor_.box[2] * tensor_.box[3]);
}

template <class Visit>
void Box::for_each_row(const Visit& visit) const {
    const bool is_im2col = tensor_.pixels != 0;
    int64_t at[4] = {0, corner_[1], corner_[2], corner_[3]};
    for (int row = 0; row < bytes() / row_bytes; ++row) {
        int64_t offset = 0;
        bool inside = true;
        for (int axis = 1; axis < 4; ++axis) {
            const int64_t index = at[axis] + (axis < 3 ? tap_offsets_[axis - 1] : 0);
            inside = inside && index >= 0 && index < tensor_.sizes[axis];
            offset += inside ? index * tensor_.strides[axis] : 0;
        }
        visit(row, inside ? tensor_.data + offset : nullptr);

        // A tiled copy counts through its box, and an im2col copy through the places of the filter's first tap.
        int axis = 1;
        for (; axis < 3; ++axis) {
            const auto [lower, upper, step] = tensor_.walk[axis - 1];
            at[axis] += is_im2col ? step : 1;
            if (at[axis] < (is_im2col ? tensor_.sizes[axis] + upper : corner_[axis] + tensor_.box[axis])) break;
            at[axis] = is_im2col ? lower : corner_[axis];
        }
        if (axis == 3) ++at[3];
    }
}

void Box::load(char* shared, uint32_t offset) const {
    if (is_plain()) return void(std::memcpy(shared + offset, tensor_.data, bytes()));
    const int64_t line_bytes = tensor_.sizes[0] * tensor_.strides[0];
    for_each_row([&](int row, const char* line) {
        for (int byte = 0; byte < row_bytes; byte += chunk_bytes) {
            char* const chunk = shared + swizzled(offset + row * row_bytes + byte);
            const int64_t first = corner_[0] * tensor_.strides[0] + byte;
            std::memset(chunk, 0, chunk_bytes);
            if (line == nullptr || first < 0 || first >= line_bytes) continue;
            std::memcpy(chunk, line + first, std::min<int64_t>(chunk_bytes, line_bytes - first));
        }
    });
}

// As on hardware, a line that ends within a chunk is written to that chunk's end.
void Box::store(const char* shared, uint32_t offset) const {
    for_each_row([&](int row, char* line) {
        for (int byte = 0; byte < row_bytes && line != nullptr; byte += chunk_bytes) {
            const int64_t first = corner_[0] * tensor_.strides[0] + byte;
            if (first < 0 || first >= tensor_.sizes[0] * tensor_.strides[0]) continue;
            std::memcpy(line + first, shared + swizzled(offset + row * row_bytes + byte), chunk_bytes);
        }
    });
}

} // namespace emulator
} // namespace cw
