// A wave's 16 rows of a state, for the FMA units.
#pragma once

#include "ops/recurrent/walk/walk.hpp"
#include "platform/device/pinned.hpp"
#include "platform/device/prefetch.hpp"
#include "platform/numbers/quad.hpp"
#include "tile/select.hpp"

namespace cw::recurrent {

// A lane has patches of four values by four keys, so it moves whole quads whichever way a pool is stored.
template <int WaveSize, int Size>
struct PatchState {
    struct Shared {};
    static constexpr int key_lanes = WaveSize / 4;
    static constexpr int patches = Size / 4 / key_lanes;

    Quad rows[patches][4];
    bool is_transposed = false; // each patch, as it came from a pool whose values are contiguous

    static CW_DEVICE int first_value(unsigned thread = thread_index()) {
        return thread / WaveSize * 16 + thread % 4 * 4;
    }
    static CW_DEVICE int first_key(int patch, unsigned thread = thread_index()) {
        return (patch * key_lanes + thread % WaveSize / 4) * 4;
    }

    template <class Visit>
    static CW_DEVICE void for_each_row(const Visit& visit) {
        CW_UNROLL
        for (int index = 0; index < 4 * patches; ++index) visit(index / 4, index % 4);
    }

    CW_DEVICE void clear() {
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA { rows[patch][row] = {}; });
    }

    // Of a state that has just been made.
    CW_DEVICE void set_identity(int first_row) {
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int key = 0; key < 4; ++key)
                rows[patch][row][key] = first_row + first_value() + row == first_key(patch) + key ? 1 : 0;
        });
    }

    CW_DEVICE void fit(Shared& /*shared*/) {}

    // Whether each patch is inside for all of a wave's lanes, or for none.
    static CW_HOST_DEVICE bool is_whole(const Matrix& slab, Quads quads) {
        return quads != Quads::none && slab.rows % 16 == 0 && slab.columns % (4 * key_lanes) == 0;
    }

    // Nothing here waits for a quad, so that a decode step's other loads are in flight with them.
    template <bool IsWhole = false>
    CW_DEVICE void read(const Matrix& slab, Quads quads) {
        is_transposed = quads == Quads::values;
        if (!IsWhole && !is_whole(slab, quads)) return read_elements(slab);
        for_each_quad(slab, [&]<class T>(T, char* address, Quad& quad) CW_INLINE_LAMBDA {
            // Where values are contiguous, a wave's are half a line.
            if constexpr (sizeof(T) == 4) {
                quad = bit_cast<Quad>(load_with_line(address));
            } else {
                quad = to_floats(load_streaming<Vector<T, 4>>(address));
            }
        });
    }

    template <bool IsWhole = false>
    CW_DEVICE void write(const Matrix& slab, Quads quads) {
        orient(quads == Quads::values);
        if (!IsWhole && !is_whole(slab, quads)) return write_elements(slab);
        for_each_quad(slab, [&]<class T>(T, char* address, Quad& quad)
                                CW_INLINE_LAMBDA { store_streaming(address, from_floats<T>(quad)); });
    }

    CW_DEVICE void orient(bool transposed) {
        if (transposed == is_transposed) return;
        is_transposed = transposed;
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int key = 0; key < row; ++key) {
                const float above = rows[patch][key][row];
                rows[patch][key][row] = rows[patch][row][key];
                rows[patch][row][key] = above;
            }
        });
        keep_apart<0>();
    }

    CW_DEVICE void leave_checkpoint(const Matrix& slab, float* /*undoing*/) {
        orient(false);
        const unsigned thread = opaque(thread_index());
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            const int value = first_value(thread) + row, key = first_key(patch, thread);
            if (value < slab.rows && key < slab.columns)
                store(slab.data + (value * slab.columns + key) * sizeof(float), rows[patch][row]);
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
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            rows[patch][row] = rows[patch][row] * load<Quad>(decays + first_key(patch));
        });
    }

    CW_DEVICE void add(const Quad& values, const float* keys) {
        for_each_row([&](int patch, int row) CW_INLINE_LAMBDA {
            rows[patch][row] =
                multiply_add(all_four(values[row]), load<Quad>(keys + first_key(patch)), rows[patch][row]);
        });
    }

  private:
    template <class Visit>
    CW_DEVICE void for_each_quad(const Matrix& slab, const Visit& visit) {
        const unsigned thread = opaque(thread_index());
        const int64_t between = is_transposed ? slab.column_bytes : slab.row_bytes;
        const int count = wave_uniform(first_value(thread) < slab.rows ? slab.columns / (4 * key_lanes) : 0);
        with_float_type(slab.dtype, [&](auto type) CW_INLINE_LAMBDA {
            char* first = slab.at(first_value(thread), first_key(0, thread));
            CW_UNROLL
            for (int patch = 0; patch < patches; ++patch, first += 4 * key_lanes * slab.column_bytes) {
                if (patch >= count) break;
                char* address = first;
                CW_UNROLL
                for (int row = 0; row < 4; ++row, address += between)
                    visit(type, address = pinned(address), rows[patch][row]);
            }
        });
    }

    // Where one of the lane's quads lies, and how much of it is inside.
    struct Elements {
        AnyFloats first;
        int64_t stride;
        int count;
    };

    [[nodiscard]] CW_DEVICE Elements elements_of(const Matrix& slab, int index) const {
        const unsigned thread = opaque(thread_index());
        const int value = first_value(thread) + (is_transposed ? 0 : index % 4);
        const int key = first_key(index / 4, thread) + (is_transposed ? index % 4 : 0);
        const int count = is_transposed ? slab.rows - value : slab.columns - key;
        return {slab.floats_at(value, key),
                (is_transposed ? slab.row_bytes : slab.column_bytes) / float_bytes(slab.dtype),
                value < slab.rows && key < slab.columns ? smaller(count, 4) : 0};
    }

    // The patches move along, so that no register is chosen at run time.
    CW_DEVICE void read_elements(const Matrix& slab) {
        CW_NO_UNROLL
        for (int patch = 0; patch < patches; ++patch) {
            for_each_row([&](int place, int row) CW_INLINE_LAMBDA {
                if (place + 1 < patches) return (void)(rows[place][row] = rows[(place + 1) % patches][row]);
                const auto [first, stride, count] = elements_of(slab, 4 * patch + row);
                const Quad quad = count > 0 ? first.template gather<4>(stride, count) : Quad{};
                CW_UNROLL
                for (int index = 0; index < 4; ++index) rows[place][row][index] = index < count ? quad[index] : 0;
            });
        }
    }

    CW_DEVICE void write_elements(const Matrix& slab) const {
        CW_NO_UNROLL
        for (int index = 0; index < 4 * patches; ++index) {
            Quad quad;
            with_constant<4 * patches>(
                index, [&]<class Index>(Index) CW_INLINE_LAMBDA { quad = rows[Index::value / 4][Index::value % 4]; });
            const auto [first, stride, count] = elements_of(slab, index);
            first.scatter(stride, count, quad);
        }
    }
};

} // namespace cw::recurrent
