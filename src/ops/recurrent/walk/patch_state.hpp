// A wave's 16 rows of a state, for the FMA units.
#pragma once

#include "ops/recurrent/walk/walk.hpp"
#include "platform/numbers/quad.hpp"

namespace cw::recurrent {

// A lane has patches of four values by four keys, so it moves whole quads whichever way a pool is stored.
template <int WaveSize, int Size>
struct PatchState {
    struct Shared {};
    static constexpr int key_lanes = WaveSize / 4;
    static constexpr int patches = Size / 4 / key_lanes;

    Quad rows[patches][4];

    static CW_DEVICE int first_value(unsigned thread = thread_index()) { return thread / WaveSize * 16 + thread % 4 * 4; }
    static CW_DEVICE int first_key(int patch, unsigned thread = thread_index()) { return (patch * key_lanes + thread % WaveSize / 4) * 4; }

    template <class Visit>
    static CW_DEVICE void for_each_row(const Visit& visit) {
        CW_UNROLL
        for (int index = 0; index < 4 * patches; ++index) visit(index / 4, index % 4);
    }

    CW_DEVICE void clear() {
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA { rows[patch][row] = {}; });
    }

    CW_DEVICE void set_identity(int first_row) {
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int key = 0; key < 4; ++key) rows[patch][row][key] = first_row + first_value() + row == first_key(patch) + key ? 1 : 0;
        });
    }

    CW_DEVICE void fit(Shared& /*shared*/) {}

    CW_DEVICE void read(const Matrix& slab, Quads quads) {
        for_each_quad(slab, quads, [&]<class T>(T, char* address, bool is_vector, int count, Quad& quad) CW_INLINE_LAMBDA {
            if (is_vector) {
                if (count > 0) quad = to_floats(load_streaming<Vector<T, 4>>(address));
                return;
            }
            CW_UNROLL
            for (int index = 0; index < 4; ++index) {
                if (index < count) quad[index] = to_float(load<T>(address + index * slab.column_bytes));
            }
        });
        if (quads == Quads::values) transpose();
    }

    CW_DEVICE void write(const Matrix& slab, Quads quads) {
        if (quads == Quads::values) transpose();
        for_each_quad(slab, quads, [&]<class T>(T, char* address, bool is_vector, int count, Quad& quad) CW_INLINE_LAMBDA {
            if (is_vector) {
                if (count > 0) store_streaming(address, from_floats<T>(quad));
                return;
            }
            CW_UNROLL
            for (int index = 0; index < 4; ++index) {
                if (index < count) store(address + index * slab.column_bytes, from_float<T>(quad[index]));
            }
        });
        if (quads == Quads::values) transpose();
    }

    CW_DEVICE void leave_checkpoint(const Matrix& slab, float* /*undoing*/) const {
        const unsigned thread = opaque(thread_index());
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            const int value = first_value(thread) + row, key = first_key(patch, thread);
            if (value < slab.rows && key < slab.columns) store(slab.data + (value * slab.columns + key) * sizeof(float), rows[patch][row]);
        });
    }

    // Each of the lane's four rows times a vector in shared memory.
    [[nodiscard]] CW_DEVICE Quad times(const float* vector) const {
        Quad sums{};
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            sums[row] = dot(rows[patch][row], load<Quad>(vector + first_key(patch)), sums[row]);
        });
        const auto add = [&](const Quad& other) CW_INLINE_LAMBDA { sums = multiply_add(other, all_four(1), sums); };
        add(shuffle_xor<4>(sums));
        add(shuffle_xor<8>(sums));
        add(shuffle_xor<16>(sums));
        if constexpr (WaveSize == 64) add(shuffle_xor<32>(sums));
        return sums;
    }

    CW_DEVICE void decay(const float* decays) {
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA { rows[patch][row] = rows[patch][row] * load<Quad>(decays + first_key(patch)); });
    }

    CW_DEVICE void add(const Quad& values, const float* keys) {
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            rows[patch][row] = multiply_add(all_four(values[row]), load<Quad>(keys + first_key(patch)), rows[patch][row]);
        });
    }

  private:
    CW_DEVICE void transpose() {
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int key = 0; key < row; ++key) {
                const float above = rows[patch][key][row];
                rows[patch][key][row] = rows[patch][row][key];
                rows[patch][row][key] = above;
            }
        });
    }

    // `visit` gets the type, the quad's address, whether it is one vector, how many of it are inside, and its registers.
    template <class Visit>
    CW_DEVICE void for_each_quad(const Matrix& slab, Quads quads, const Visit& visit) {
        const unsigned thread = opaque(thread_index());
        const bool down = quads == Quads::values;
        const int64_t between = down ? slab.column_bytes : slab.row_bytes;
        char* const first = slab.at(first_value(thread), first_key(0, thread));
        const auto each = [&]<class T>(T, bool is_vector) CW_INLINE_LAMBDA {
            for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
                const int value = first_value(thread) + (down ? 0 : row);
                const int key = first_key(patch, thread) + (down ? row : 0);
                visit(T{}, first + patch * 4 * key_lanes * slab.column_bytes + row * between, is_vector,
                      value < slab.rows ? slab.columns - key : 0, rows[patch][row]);
            });
        };
        with_float_type(slab.dtype, [&](auto type) CW_INLINE_LAMBDA { quads == Quads::none ? each(type, false) : each(type, true); });
    }
};

} // namespace cw::recurrent
