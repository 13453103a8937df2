// The family's tensors as its kernels see them.
#pragma once

#include "tile/complex.hpp"
#include "tile/floats.hpp"

namespace cw::ssm {

// Floating-point values over any of the scan's axes. An axis that a tensor lacks has stride 0. Complex values are
// pairs of real ones, and the strides count those.
struct Field {
    AnyFloats first{nullptr, CW_NONE};
    int64_t row_stride = 0; // of the batch, or of a pool of states
    int64_t group_stride = 0;
    int64_t channel_stride = 0;
    int64_t state_stride = 0;
    int64_t token_stride = 0;
    int64_t imaginary_stride = 0;

    struct Index {
        int64_t row = 0;
        int64_t group = 0;
        int64_t channel = 0;
        int64_t state = 0;
        int64_t token = 0;
    };

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return first.dtype != CW_NONE; }

    [[nodiscard]] CW_HOST_DEVICE int64_t offset(const Index& index) const {
        return index.row * row_stride + index.group * group_stride + index.channel * channel_stride +
               index.state * state_stride + index.token * token_stride;
    }

    [[nodiscard]] CW_HOST_DEVICE AnyFloats at(const Index& index) const { return first + offset(index); }

    template <class Number = float>
    [[nodiscard]] CW_DEVICE Number read(const Index& index) const {
        const AnyFloats element = at(index);
        if constexpr (is_complex<Number>) {
            return {element.read()[0], (element + imaginary_stride).read()[0]};
        } else {
            return element.read()[0];
        }
    }

    template <class Number = float>
    [[nodiscard]] CW_DEVICE Number read_or_zero(const Index& index, bool wanted = true) const {
        return present() && wanted ? read<Number>(index) : Number{};
    }

    template <class Number>
    CW_DEVICE void write(const Index& index, Number value) const {
        if (!present()) return;
        const AnyFloats element = at(index);
        element.write(Vector<float, 1>{real_part(value)});
        if constexpr (is_complex<Number>) (element + imaginary_stride).write(Vector<float, 1>{value.imaginary});
    }

    // Four states from `index` on, which all exist.
    [[nodiscard]] CW_DEVICE Vector<float, 4> read_quad_or_zero(const Index& index, bool wanted) const {
        return present() && wanted ? at(index).gather<4>(state_stride, 4) : Vector<float, 4>{};
    }

    CW_DEVICE void write_quad(const Index& index, const Vector<float, 4>& values) const {
        if (present()) at(index).scatter(state_stride, 4, values);
    }
};

} // namespace cw::ssm
