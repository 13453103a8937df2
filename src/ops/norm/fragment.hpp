// What the forward and backward fragments share. A fragment is the runs that one thread holds at a time.
#pragma once

#include "ops/norm/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/activation.hpp"
#include "tile/architecture.hpp"
#include "tile/rows/row_team.hpp"

namespace cw::norm {

// Single elements of contiguous rows, of a 16-bit type that is known when the kernel is compiled.
template <class T>
struct TypedElements {
    static constexpr int length = 1;
    static constexpr cw_dtype dtype = TypedRuns<T>::dtype;
    using Raw = uint32_t;

    static CW_DEVICE Raw fetch(const FloatMatrix& matrix, int64_t row, int64_t column, bool wanted) {
        return wanted ? load<uint16_t>(matrix.address<T>(row, column)) : 0;
    }
    static CW_DEVICE Vector<float, 1> floats(const FloatMatrix& /*matrix*/, Raw raw) {
        return {to_float(T{static_cast<uint16_t>(raw)})};
    }
    static CW_DEVICE void write(const FloatMatrix& matrix, int64_t row, int64_t column, const Vector<float, 1>& value) {
        store(matrix.address<T>(row, column), from_float<T>(value[0]));
    }
};

// What a kernel is compiled for. Types chosen at run time cost twice the instructions, and each fusion costs registers.
// `Side` moves the residual stream or the gate, and `Main` the rest.
template <class MainRuns, class SideRuns, bool Fuses, bool Gates>
struct FormOf {
    using Main = MainRuns;
    using Side = SideRuns;
    static constexpr int length = Main::length;
    static constexpr bool typed = Main::dtype != CW_NONE;
    static constexpr bool fuses = Fuses; // a residual, a row scale, or a gate if it has those
    static constexpr bool gates = Gates;
};

template <class T>
using Plain = FormOf<TypedRuns<T>, TypedRuns<T>, false, false>;
// For rows of any length, which therefore start anywhere.
template <class T>
using Unaligned = FormOf<TypedElements<T>, TypedElements<T>, false, false>;
template <class T>
using WithF32Residual = FormOf<TypedRuns<T, 4>, TypedRuns<float, 4>, true, false>;
template <class Runs>
using Fused = FormOf<Runs, Runs, true, true>;

// A thread's rows, or its runs along a row: evenly spaced, and only some of them inside the matrix.
struct Spaced {
    int64_t first;
    int step;
    int room; // from the first to the end

    CW_DEVICE Spaced(int64_t start, int spacing, int64_t end)
        : first(start), step(spacing), room(within_tile(end - start, INT32_MAX)) {}

    [[nodiscard]] CW_DEVICE int64_t operator[](int index) const { return first + index * step; }
    [[nodiscard]] CW_DEVICE int offset(int index) const { return index * step; }
    [[nodiscard]] CW_DEVICE bool has(int index) const { return offset(index) < room; }
};

// A team's lanes take neighbouring runs of the columns from `begin` to `end`.
template <class Form, int Threads>
CW_DEVICE Spaced runs_of(const Team<Threads>& team, int64_t begin, int64_t end) {
    return {begin + team.lane * Form::length, team.lanes * Form::length, end};
}

// How each group of a row is cut among blocks.
struct Slicing {
    int team_shift;
    int64_t slices;
    int64_t slice_width;
};

// A block's columns. Slices vary fastest, then groups.
struct Slice {
    int64_t row_block;
    int64_t group;
    int64_t index;
    int64_t begin;
    int64_t end;

    CW_DEVICE Slice(const Norm& problem, const Slicing& slicing, int64_t block) {
        const Quotient by_slice = divide(block, slicing.slices);
        const Quotient by_group = divide(by_slice.whole, problem.groups);
        row_block = by_group.whole;
        group = by_group.rest;
        index = by_slice.rest;
        begin = group * problem.width + index * slicing.slice_width;
        end = smaller(begin + slicing.slice_width, (group + 1) * problem.width);
    }
};

// Calls `visit(index, values)` with each run of a weight or bias. Runs past the end read one inside, which
// needs no branch, so all the loads are in flight together.
template <int Length, int Count, class Visit>
CW_DEVICE void for_each_run_of(const FloatMatrix& vector, const Spaced& runs, const Visit& visit) {
    with_float_type(vector.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
        const int64_t stride = Length == 1 ? vector.column_stride : 1;
        const T* const first = static_cast<const T*>(vector.data) + (runs.has(0) ? runs.first : 0) * stride;
        CW_UNROLL
        for (int index = 0; index < Count; ++index) {
            const int offset = runs.has(index) ? runs.offset(index) : 0;
            visit(index, to_floats(load_constant<Vector<T, Length>>(first + offset * stride)));
        }
    });
}

CW_DEVICE float& statistic_at(const FloatMatrix& statistic, int64_t row, int64_t group) {
    return static_cast<float*>(statistic.data)[row * statistic.row_stride + group * statistic.column_stride];
}

} // namespace cw::norm
