// The part of global memory that one TMA copy moves, and how it lies in shared memory.
#pragma once

#include <array>

#include "platform/emulator/machine.hpp"
#include "platform/host/tensor_map.hpp"

namespace cw::emulator {

// Chunk c of row r lies at c ^ (r % 8). Hardware takes both from the bits of the address.
constexpr uint32_t swizzled(uint32_t offset) { return offset ^ (offset >> 3 & 0x70U); }

class Box {
  public:
    using Coordinates = std::array<int, 4>;

    static Box tiled(const TensorMap& map, int rank, Coordinates corner);
    static Box im2col(const TensorMap& map, Coordinates corner, int x_offset, int y_offset);
    static Box plain(const void* data, int bytes);

    [[nodiscard]] int bytes() const;
    [[nodiscard]] int shared_alignment() const { return is_plain() ? 16 : 128; }

    // `offset` is the box's within `shared`.
    void load(char* shared, uint32_t offset) const;
    void store(const char* shared, uint32_t offset) const;

    // What the emulator keeps in a TensorMap. Missing axes have size 1.
    struct Tensor {
        char* data;
        int64_t sizes[4];
        int64_t strides[4]; // in bytes
        int16_t box[4];
        int16_t rank;
        int16_t pixels; // 0 unless it is for im2col
        Im2colAxis walk[2];
    };

  private:
    [[nodiscard]] bool is_plain() const { return tensor_.rank == 0; }
    // Calls `visit(row, line)` for each 128-byte row. The line is null if it lies outside the tensor.
    template <class Visit>
    void for_each_row(const Visit& visit) const;

    Tensor tensor_{};
    Coordinates corner_{};
    int tap_offsets_[2] = {};
};

} // namespace cw::emulator
