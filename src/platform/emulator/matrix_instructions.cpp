#include "platform/device/matrix_instructions.hpp"

#include <algorithm>
#include <array>

#include "platform/device/byte_matrix_instructions.hpp"

namespace cw::emulator {
namespace {

template <class T>
T element_of(const void* registers, int element) {
    T value;
    std::memcpy(&value, static_cast<const char*>(registers) + element * sizeof(T), sizeof(T));
    return value;
}

template <class Sum, class T>
Sum widen(T value) {
    if constexpr (std::is_integral_v<T>) {
        return value;
    } else {
        return to_float(value);
    }
}

template <class T, class Sum>
void flush_subnormals(std::span<Sum> values) {
    constexpr double smallest_normal = std::is_same_v<T, Half> ? 0x1p-14 : 0x1p-126;
    for (Sum& value : values) value = std::abs(value) < smallest_normal ? 0 : value;
}

// Of each element of a matrix, by rows. As a table, since most of a test's time goes in these instructions.
template <int Rows, int Columns, Place (*PlaceOf)(int, int)>
constexpr auto places = [] {
    std::array<Place, size_t{Rows} * Columns> table{};
    for (int index = 0; index < Rows * Columns; ++index) table[index] = PlaceOf(index / Columns, index % Columns);
    return table;
}();

template <class Layout, class T, class Sum, size_t Count>
void read_input(Lanes lanes, const void* MatrixOperands::* operand, const std::array<Place, Count>& table,
                Sum (&matrix)[Count]) {
    const auto registers = [&](int lane) { return static_cast<MatrixOperands*>(lanes[lane])->*operand; };
    for (int lane = 0; Layout::copies == 2 && lane < 16; ++lane) {
        if (std::memcmp(registers(lane), registers(lane + 16), Layout::k * sizeof(T)) != 0) {
            fault("%s needs the same inputs in lanes %d and %d", Layout::name, lane, lane + 16);
        }
    }
#pragma GCC unroll 4
    for (size_t index = 0; index < Count; ++index) {
        matrix[index] = widen<Sum>(element_of<T>(registers(table[index].lane), table[index].element));
    }
}

struct MatrixLoad {
    const void* row;
    Words4 result;
};

template <bool Transposed>
void resolve_matrix_load(Lanes lanes) {
    require_whole_wave(lanes, "ldmatrix");
    for (int matrix = 0; matrix < 4; ++matrix) {
        const auto at = [&](int row, int column) -> uint32_t {
            if (Transposed) std::swap(row, column);
            return element_of<uint16_t>(static_cast<MatrixLoad*>(lanes[8 * matrix + row])->row, column);
        };
        for (int lane = 0; lane < 32; ++lane) {
            const int column = 2 * (lane % 4);
            static_cast<MatrixLoad*>(lanes[lane])->result[matrix] = at(lane / 4, column) | at(lane / 4, column + 1)
                                                                                               << 16;
        }
    }
}

struct ColumnLoad {
    const void* run;
    Vector<uint16_t, 4> column;
};

void resolve_column_load(Lanes lanes) {
    require_whole_wave(lanes, "a transposing read");
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
        for (int row = 0; row < 4; ++row) {
            const auto* const source = static_cast<ColumnLoad*>(lanes[lane / 16 * 16 + lane % 16 / 4 + 4 * row]);
            static_cast<ColumnLoad*>(lanes[lane])->column[row] = element_of<uint16_t>(source->run, lane % 4);
        }
    }
}

} // namespace

template <class Layout, class A, class B, class Sum>
void resolve_product(Lanes lanes) {
    require_features(Layout::needs, Layout::name);
    require_whole_wave(lanes, Layout::name);
    constexpr int m = Layout::m, n = Layout::n, k = Layout::k;
    const bool flush = sizeof(A) == 2 && (running_chip().features & feature::flushes_subnormal_products) != 0;

    Sum a[m * k], b[k * n];
    read_input<Layout, A>(lanes, &MatrixOperands::a, places<m, k, Layout::a>, a);
    read_input<Layout, B>(lanes, &MatrixOperands::b, places<k, n, Layout::b>, b);
    if (flush) flush_subnormals<A, Sum>(a);
    if (flush) flush_subnormals<B, Sum>(b);
    for (int i = 0; i < m; ++i) {
        Sum row[n] = {};
        for (int depth = 0; depth < k; ++depth) {
#pragma GCC unroll 32
            for (int j = 0; j < n; ++j) row[j] += a[i * k + depth] * b[depth * n + j];
        }
        for (int j = 0; j < n; ++j) {
            const Place place = places<m, n, Layout::d>[i * n + j];
            Sum& sum = static_cast<Sum*>(static_cast<MatrixOperands*>(lanes[place.lane])->sums)[place.element];
            sum += row[j];
            if (flush) flush_subnormals<float, Sum>({&sum, 1});
        }
    }
}

template <class Layout, class Codes>
void resolve_scaled_product(Lanes lanes) {
    require_features(Layout::needs, Layout::name);
    require_whole_wave(lanes, Layout::name);
    const auto of_lane = [&](Place place) { return static_cast<ScaledOperands*>(lanes[place.lane]); };
    const auto value = [](const void* registers, int element, uint32_t scale) -> double {
        const uint32_t byte = element_of<uint8_t>(registers, element * Codes::code_bits / 8);
        const float code =
            Codes::code_bits == 8 ? to_float(E4M3{static_cast<uint8_t>(byte)}) : from_e2m1(byte >> element % 2 * 4);
        return double{code} * (Codes::scale_dtype == CW_U8 ? from_e8m0(scale & 0xFFU)
                                                           : to_float(E4M3{static_cast<uint8_t>(scale & 0x7FU)}));
    };

    double b[Layout::k][Layout::n];
    for (int depth = 0; depth < Layout::k; ++depth) {
        for (int j = 0; j < Layout::n; ++j) {
            const Place code = Layout::b(depth, j), scale = Layout::b_scale(depth / Codes::block, j);
            b[depth][j] = value(of_lane(code)->operands.b, code.element, of_lane(scale)->b_scales >> 8 * scale.element);
        }
    }
    for (int i = 0; i < Layout::m; ++i) {
        double row[Layout::n] = {};
        for (int depth = 0; depth < Layout::k; ++depth) {
            const Place code = Layout::a(i, depth), scale = Layout::a_scale(i, depth / Codes::block);
            const double a =
                value(of_lane(code)->operands.a, code.element, of_lane(scale)->a_scales >> 8 * scale.element);
            for (int j = 0; j < Layout::n; ++j) row[j] += a * b[depth][j];
        }
        for (int j = 0; j < Layout::n; ++j) {
            const Place place = Layout::d(i, j);
            static_cast<float*>(of_lane(place)->operands.sums)[place.element] += static_cast<float>(row[j]);
        }
    }
}

template void resolve_scaled_product<BlockScaledMfmaLayout, MxFp4>(Lanes);
template void resolve_scaled_product<BlockScaledMmaLayout<8>, MxFp8>(Lanes);
template void resolve_scaled_product<BlockScaledMmaLayout<4>, MxFp4>(Lanes);
template void resolve_scaled_product<BlockScaledMmaLayout<4>, NvFp4>(Lanes);
template void resolve_product<MfmaLayout<16, 16>, Half>(Lanes);
template void resolve_product<MfmaLayout<16, 16>, BFloat16>(Lanes);
template void resolve_product<MfmaLayout<32, 8>, Half>(Lanes);
template void resolve_product<MfmaLayout<32, 8>, BFloat16>(Lanes);
template void resolve_product<MfmaLayout<16, 4>, float>(Lanes);
template void resolve_product<MfmaLayout<32, 2>, float>(Lanes);
template void resolve_product<WmmaLayout, Half>(Lanes);
template void resolve_product<WmmaLayout, BFloat16>(Lanes);
template void resolve_product<MmaLayout<16>, Half>(Lanes);
template void resolve_product<MmaLayout<16>, BFloat16>(Lanes);
template void resolve_product<MfmaLayout<16, 16, feature::int8_mfma>, int8_t, int8_t, int32_t>(Lanes);
template void resolve_product<MfmaLayout<16, 32, feature::byte_mfma>, int8_t, int8_t, int32_t>(Lanes);
template void resolve_product<MfmaLayout<32, 16, feature::byte_mfma>, int8_t, int8_t, int32_t>(Lanes);
template void resolve_product<WmmaLayout, int8_t, int8_t, int32_t>(Lanes);
template void resolve_product<MmaLayout<32>, int8_t, int8_t, int32_t>(Lanes);
template void resolve_product<MfmaLayout<16, 32, feature::byte_mfma>, E4M3Fnuz, E4M3Fnuz>(Lanes);
template void resolve_product<MfmaLayout<16, 32, feature::byte_mfma>, E4M3Fnuz, E5M2Fnuz>(Lanes);
template void resolve_product<MfmaLayout<16, 32, feature::byte_mfma>, E5M2Fnuz, E4M3Fnuz>(Lanes);
template void resolve_product<MfmaLayout<16, 32, feature::byte_mfma>, E5M2Fnuz, E5M2Fnuz>(Lanes);
template void resolve_product<MmaLayout<32, feature::fp8_mma>, E4M3, E4M3>(Lanes);
template void resolve_product<MmaLayout<32, feature::fp8_mma>, E4M3, E5M2>(Lanes);
template void resolve_product<MmaLayout<32, feature::fp8_mma>, E5M2, E4M3>(Lanes);
template void resolve_product<MmaLayout<32, feature::fp8_mma>, E5M2, E5M2>(Lanes);
template void resolve_product<MfmaLayout<32, 16, feature::byte_mfma>, E4M3Fnuz, E4M3Fnuz>(Lanes);
template void resolve_product<MfmaLayout<16, 32, feature::deep_mfma>, Half>(Lanes);
template void resolve_product<MfmaLayout<16, 32, feature::deep_mfma>, BFloat16>(Lanes);
template void resolve_product<MfmaLayout<32, 16, feature::deep_mfma>, Half>(Lanes);
template void resolve_product<MfmaLayout<32, 16, feature::deep_mfma>, BFloat16>(Lanes);
template void resolve_product<CompactWmmaLayout<2>, Half>(Lanes);
template void resolve_product<CompactWmmaLayout<2>, BFloat16>(Lanes);
template void resolve_product<MfmaLayout<16, 64, feature::deep_mfma>, int8_t, int8_t, int32_t>(Lanes);
template void resolve_product<CompactWmmaLayout<1>, int8_t, int8_t, int32_t>(Lanes);
template void resolve_product<MfmaLayout<16, 32, feature::deep_mfma>, E4M3, E4M3>(Lanes);
template void resolve_product<ScaledMfmaLayout, E4M3, E4M3>(Lanes);
template void resolve_product<ScaledMfmaLayout, E4M3, E5M2>(Lanes);
template void resolve_product<ScaledMfmaLayout, E5M2, E4M3>(Lanes);
template void resolve_product<ScaledMfmaLayout, E5M2, E5M2>(Lanes);
template void resolve_product<CompactWmmaLayout<1>, E4M3, E4M3>(Lanes);
template void resolve_product<CompactWmmaLayout<1>, E4M3, E5M2>(Lanes);
template void resolve_product<CompactWmmaLayout<1>, E5M2, E4M3>(Lanes);
template void resolve_product<CompactWmmaLayout<1>, E5M2, E5M2>(Lanes);

Words2 load_columns(const void* shared) {
    require_features(feature::transposing_reads, "transposing read");
    require_alignment(shared, sizeof(Words2));
    if (!in_shared_memory(shared, sizeof(Words2))) fault("a transposing read is outside shared memory");
    ColumnLoad operands{shared, {}};
    meet(resolve_column_load, &operands);
    return bit_cast<Words2>(operands.column);
}

Words4 load_matrices(const void* shared_row, bool transposed) {
    require_features(feature::mma, "ldmatrix");
    require_alignment(shared_row, chunk_bytes);
    if (!in_shared_memory(shared_row, chunk_bytes)) fault("ldmatrix reads outside shared memory");
    MatrixLoad operands{shared_row, {}};
    meet(transposed ? resolve_matrix_load<true> : resolve_matrix_load<false>, &operands);
    return operands.result;
}

} // namespace cw::emulator
