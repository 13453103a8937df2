// Integer helpers that work on the host and the device.
#pragma once

#include <cstdint>

#include "platform/device/compiler.hpp"

namespace cw {

template <class T>
CW_HOST_DEVICE constexpr T smaller(T first, T second) {
    return second < first ? second : first;
}

template <class T>
CW_HOST_DEVICE constexpr T larger(T first, T second) {
    return first < second ? second : first;
}

template <class T>
CW_HOST_DEVICE constexpr T clamped(T value, std::type_identity_t<T> least, std::type_identity_t<T> most) {
    return larger(least, smaller(value, most));
}

template <class T, class Divisor>
CW_HOST_DEVICE constexpr T divide_up(T value, Divisor divisor) {
    return (value + static_cast<T>(divisor) - 1) / static_cast<T>(divisor);
}

template <class T, class Multiple>
CW_HOST_DEVICE constexpr T round_up(T value, Multiple multiple) {
    return divide_up(value, multiple) * static_cast<T>(multiple);
}

// How many of `tile` items lie before the end, when `left` remain.
CW_HOST_DEVICE constexpr int within_tile(int64_t left, int tile) {
    return static_cast<int>(larger<int64_t>(0, smaller<int64_t>(left, tile)));
}

CW_HOST_DEVICE bool is_aligned(const void* pointer, int bytes) {
    return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

} // namespace cw
