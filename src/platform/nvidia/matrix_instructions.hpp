#pragma once

namespace cw {

template <class T>
CW_DEVICE Floats4 mma_16x8x16(Words4 a, Words2 b, Floats4 c) {
#define CW_MMA(type)                                                                                                   \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                                 \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                              \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (std::is_same_v<T, Half>) {
        CW_MMA("f16");
    } else {
        CW_MMA("bf16");
    }
#undef CW_MMA
    return c;
}

// NVIDIA has no such control.
template <int Priority>
CW_DEVICE void set_wave_priority() {}

template <bool Transposed>
CW_DEVICE Words4 load_matrices(const void* shared_row) {
    Words4 words;
#define CW_LDMATRIX(form)                                                                                              \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"                            \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                                      \
                 : "r"(platform::shared_address(shared_row))                                                           \
                 : "memory")
    if constexpr (Transposed) {
        CW_LDMATRIX(".trans");
    } else {
        CW_LDMATRIX("");
    }
#undef CW_LDMATRIX
    return words;
}

} // namespace cw
