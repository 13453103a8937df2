// Loads and stores of f16, bf16 and f32 memory as floats, with the type known at compile time or only at run time.
#pragma once

#include "crosswave/core.h"
#include "platform/device/instructions.hpp"

namespace cw {

template <class T, int Count>
CW_DEVICE Vector<float, Count> to_floats(const Vector<T, Count>& stored) {
    Vector<float, Count> floats;
    if constexpr (sizeof(T) == 2 && Count % 2 == 0) {
        const auto pairs = bit_cast<Vector<uint32_t, Count / 2>>(stored);
        CW_UNROLL
        for (int index = 0; index < Count; ++index) floats[index] = unpack_pair<T>(pairs[index / 2])[index % 2];
    } else {
        CW_UNROLL
        for (int index = 0; index < Count; ++index) floats[index] = to_float(stored[index]);
    }
    return floats;
}

template <class T, int Count>
CW_DEVICE Vector<T, Count> from_floats(const Vector<float, Count>& floats) {
    if constexpr (sizeof(T) == 2 && Count % 2 == 0) {
        Vector<uint32_t, Count / 2> pairs;
        CW_UNROLL
        for (int pair = 0; pair < Count / 2; ++pair) {
            pairs[pair] = pack_pair<T>(floats[2 * pair], floats[2 * pair + 1]);
        }
        return bit_cast<Vector<T, Count>>(pairs);
    } else {
        Vector<T, Count> stored;
        CW_UNROLL
        for (int index = 0; index < Count; ++index) stored[index] = from_float<T>(floats[index]);
        return stored;
    }
}

// Calls `visit` with a value of the type that `dtype` names. The choice is uniform, so the branch is cheap.
template <class Visit>
CW_DEVICE void with_float_type(cw_dtype dtype, const Visit& visit) {
    if (dtype == CW_F32) {
        visit(float{});
    } else if (dtype == CW_F16) {
        visit(Half{});
    } else {
        visit(BFloat16{});
    }
}

// The same on the host, to pick a kernel.
template <class Visit>
void dispatch_float_type(cw_dtype dtype, const Visit& visit) {
    if (dtype == CW_F32) return visit(float{});
    if (dtype == CW_F16) return visit(Half{});
    visit(BFloat16{});
}

CW_HOST_DEVICE constexpr int float_bytes(cw_dtype dtype) { return dtype == CW_F32 ? 4 : 2; }

// Device memory of f16, bf16 or f32, addressed in elements.
struct AnyFloats {
    void* data;
    cw_dtype dtype;

    [[nodiscard]] CW_HOST_DEVICE AnyFloats operator+(int64_t elements) const {
        return {static_cast<char*>(data) + elements * float_bytes(dtype), dtype};
    }

    // `Count` neighbours, aligned as their vector is.
    template <int Count = 1>
    [[nodiscard]] CW_DEVICE Vector<float, Count> read() const {
        Vector<float, Count> floats;
        with_float_type(dtype, [&]<class T>(T) CW_INLINE_LAMBDA { floats = to_floats(load<Vector<T, Count>>(data)); });
        return floats;
    }

    template <int Count>
    CW_DEVICE void write(const Vector<float, Count>& floats) const {
        with_float_type(dtype, [&]<class T>(T) CW_INLINE_LAMBDA { store(data, from_floats<T>(floats)); });
    }

    // The first `count` of `Count` elements, `stride` apart. `count` is at least 1; the rest repeat the last one,
    // which needs no branch.
    template <int Count>
    [[nodiscard]] CW_DEVICE Vector<float, Count> gather(int64_t stride, int count) const {
        Vector<float, Count> floats;
        with_float_type(dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const T* element = static_cast<const T*>(data);
            CW_UNROLL
            for (int index = 0; index < Count; ++index) {
                floats[index] = to_float(*element);
                element += index + 1 < count ? stride : 0;
            }
        });
        return floats;
    }

    template <int Count>
    CW_DEVICE void scatter(int64_t stride, int count, const Vector<float, Count>& floats) const {
        with_float_type(dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int index = 0; index < Count; ++index) {
                if (index < count) static_cast<T*>(data)[index * stride] = from_float<T>(floats[index]);
            }
        });
    }
};

// A value of any floating type whose load has been issued. Converting it at once would wait for each load in turn.
class PendingFloat {
  public:
    PendingFloat() = default;
    CW_DEVICE explicit PendingFloat(uint32_t bits) : bits_(bits) {}
    CW_DEVICE PendingFloat(const AnyFloats& element, bool wanted) {
        if (wanted && element.dtype == CW_F32) bits_ = load<uint32_t>(element.data);
        if (wanted && (element.dtype == CW_F16 || element.dtype == CW_BF16)) bits_ = load<uint16_t>(element.data);
    }

    // Zero if it was absent or not wanted.
    [[nodiscard]] CW_DEVICE float value(cw_dtype dtype) const {
        if (dtype == CW_F16) return to_float(Half{static_cast<uint16_t>(bits_)});
        return bit_cast<float>(dtype == CW_F32 ? bits_ : bits_ << 16);
    }

  private:
    uint32_t bits_ = 0;
};

} // namespace cw
