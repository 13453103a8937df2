// Gaussian elimination with partial pivoting, in an order that is parallel.
//
// A segment is a run of rows [s, e). Its unknowns s + 1 to e - 2 appear in no other row, so it can eliminate them
// alone and still choose each pivot from the whole column. Two equations remain, in its two joints: the pairs of
// unknowns (s - 1, s) and (e - 1, e). Neighbours share a joint, and merge into one segment by eliminating it from their
// four equations. All this is ordinary elimination of A with its columns permuted: no block of A has to be regular.
#pragma once

#include <limits>

#include "platform/device/instructions.hpp"
#include "tile/complex.hpp"

namespace cw::tridiagonal {

// A joint's two unknowns, or the right-hand sides of a segment's two equations.
template <class T>
using Pair = Vector<T, 2>;

// The coefficients of the left joint, then of the right.
template <class T>
using Equation = Vector<T, 4>;

// Stands in for the least pivot of rows that are not known to be regular. Any less is a breakdown.
template <class Real>
constexpr Real doubtful_pivot = std::numeric_limits<Real>::min();

template <class T>
struct Segment {
    Equation<T> equations[2];
    RealOf<T> least_pivot; // of those that it took to get here
};

template <class T>
struct Joints {
    Pair<T> left;
    Pair<T> right;
};

// Number by number: AMD's compiler takes a large struct that is only passed from memory to memory through scratch.
template <class T>
CW_DEVICE void copy_numbers(T& to, const T& from) {
    if constexpr (std::is_floating_point_v<T>) {
        to = from;
    } else if constexpr (is_complex<T>) {
        to.real = from.real;
        to.imaginary = from.imaginary;
    } else {
        constexpr int count = std::extent_v<decltype(from.values)>;
        CW_UNROLL
        for (int index = 0; index < count; ++index) copy_numbers(to[index], from[index]);
    }
}

template <class T>
CW_DEVICE void copy_numbers(Segment<T>& to, const Segment<T>& from) {
    copy_numbers(to.equations[0], from.equations[0]);
    copy_numbers(to.equations[1], from.equations[1]);
    to.least_pivot = from.least_pivot;
}

template <class T>
CW_DEVICE void copy_numbers(Joints<T>& to, const Joints<T>& from) {
    copy_numbers(to.left, from.left);
    copy_numbers(to.right, from.right);
}

template <class T, int Rows>
struct Band {
    Vector<T, Rows> lower;
    Vector<T, Rows> diagonal;
    Vector<T, Rows> upper;
};

// The power of two that brings `size` into [1, 2), as far as the exponent's range allows.
template <class Real>
CW_DEVICE Real equilibrating_scale(Real size) {
    using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
    constexpr int shift = std::numeric_limits<Real>::digits - 1;
    constexpr Bits top_exponent = 2 * std::numeric_limits<Real>::max_exponent - 1;
    constexpr Real most = 1 / std::numeric_limits<Real>::min();
    return bit_cast<Real>(((top_exponent - 1) << shift) -
                          (bit_cast<Bits>(std::fmin(size, most)) & top_exponent << shift));
}

// A matrix is regular if every row has |diagonal| >= |lower| + |upper| and |diagonal| > |upper|: a null vector could
// not have a first largest element. Rounding never makes this true. `scale` brings the row to about 1.
template <class T>
CW_DEVICE bool is_dominant(T lower, T diagonal, T upper, [[maybe_unused]] RealOf<T> scale) {
    if constexpr (is_complex<T>) {
        const auto square = [&](T value) CW_INLINE_LAMBDA {
            const T scaled = scale * value;
            return scaled.real * scaled.real + scaled.imaginary * scaled.imaginary;
        };
        return square(diagonal) > RealOf<T>{2.001F} * (square(lower) + square(upper));
    } else {
        // The difference is exact wherever the outcome is close.
        const T margin = magnitude(diagonal) - std::fmax(magnitude(lower), magnitude(upper));
        const bool is_weakly_dominant = margin >= std::fmin(magnitude(lower), magnitude(upper));
        const bool exceeds_upper = magnitude(diagonal) > magnitude(upper);
        return is_weakly_dominant && exceeds_upper;
    }
}

// Rows are scaled to about 1, and a subnormal pivot counts as zero, so f32 needs none of a division's special cases.
template <class T>
CW_DEVICE T reciprocal(T value) {
    if constexpr (is_complex<T>) {
        const RealOf<T> scale = equilibrating_scale(magnitude(value));
        const T unit = scale * value;
        return (scale * reciprocal(unit.real * unit.real + unit.imaginary * unit.imaginary)) * conjugate(unit);
    } else if constexpr (std::is_same_v<T, float>) {
        return fast_reciprocal(value);
    } else {
        return 1 / value;
    }
}

// Field by field: a choice between whole structs would become a choice between addresses, and spill them.
template <class T>
CW_DEVICE void swap_if(bool wanted, T& first, T& second) {
    if constexpr (is_complex<T>) {
        swap_if(wanted, first.real, second.real);
        swap_if(wanted, first.imaginary, second.imaginary);
    } else {
        const T old_first = first;
        const T old_second = second;
        first = wanted ? old_second : old_first;
        second = wanted ? old_first : old_second;
    }
}

// Eliminates one unknown from `Candidates` equations that have `Others` more, and remembers how.
template <class T, int Candidates, int Others>
struct Pivot {
    bool swapped[Candidates - 1];
    T inverse;
    T multipliers[Candidates - 1];
    T row[Others]; // divided by the pivot

    // The unknown is the first of each equation. The search pairs neighbours first, whose zeros lie in the same places.
    template <bool Weighted = false>
    CW_DEVICE void factor(T (&equations)[Candidates][Others + 1], T (&remaining)[Candidates - 1][Others],
                          RealOf<T>& least_pivot) {
        for_each_match([&](int match, int winner, int rival) CW_INLINE_LAMBDA {
            swapped[match] = claim<Weighted>(equations[winner], equations[rival]) <
                             claim<Weighted>(equations[rival], equations[winner]);
            CW_UNROLL
            for (int term = 0; term <= Others; ++term) {
                swap_if(swapped[match], equations[winner][term], equations[rival][term]);
            }
        });
        least_pivot = std::fmin(least_pivot, magnitude(equations[0][0]));
        inverse = reciprocal(equations[0][0]);
        CW_UNROLL
        for (int term = 0; term < Others; ++term) row[term] = equations[0][term + 1] * inverse;
        CW_UNROLL
        for (int other = 0; other < Candidates - 1; ++other) {
            multipliers[other] = equations[other + 1][0];
            CW_UNROLL
            for (int term = 0; term < Others; ++term) {
                remaining[other][term] = multiply_add(-multipliers[other], row[term], equations[other + 1][term + 1]);
            }
        }
    }

    // The same on right-hand sides. Returns the pivot row's, and moves the others to the front.
    CW_DEVICE T forward(T* sides) const {
        for_each_match([&](int match, int winner, int rival)
                           CW_INLINE_LAMBDA { swap_if(swapped[match], sides[winner], sides[rival]); });
        const T side = sides[0] * inverse;
        CW_UNROLL
        for (int other = 0; other < Candidates - 1; ++other) {
            sides[other] = multiply_add(-multipliers[other], side, sides[other + 1]);
        }
        return side;
    }

    // The first of the others was found last, so it is needed last.
    CW_DEVICE T backward(T side, const T (&others)[Others]) const {
        CW_UNROLL
        for (int term = Others - 1; term >= 0; --term) side = multiply_add(-row[term], others[term], side);
        return side;
    }

    template <class Visit>
    CW_DEVICE void for_each_swap(const Visit& visit) {
        CW_UNROLL
        for (bool& swap : swapped) visit(swap);
    }

  private:
    // An equation's size in the pivot's column; if weighted, over 1 + its last two coefficients, cross-multiplied.
    template <bool Weighted>
    static CW_DEVICE RealOf<T> claim(const T (&equation)[Others + 1], const T (&rival)[Others + 1]) {
        const RealOf<T> size = magnitude(equation[0]);
        return Weighted ? size + size * (magnitude(rival[Others - 1]) + magnitude(rival[Others])) : size;
    }

    template <class Visit>
    static CW_DEVICE void for_each_match(const Visit& visit) {
        static_assert(Candidates == 3 || Candidates == 4);
        visit(0, 0, 1);
        if constexpr (Candidates == 4) visit(2, 2, 3);
        visit(1, 0, 2);
    }
};

// One thread's rows. Two equations sweep down them, and each next row competes with those for the pivot.
//
// By size alone the two could take turns for ever, as on (-1, 1, 1), and their coefficients of the left joint would
// grow as Fibonacci's numbers do. So those coefficients count against an equation's claim.
template <class T, int Rows>
class Leaf {
  public:
    using Values = Vector<T, Rows>;

    CW_DEVICE Segment<T> factor(Band<T, Rows> band) {
        RealOf<T> least_pivot = equilibrate(band) ? 1 : doubtful_pivot<RealOf<T>>;
        const auto& [lower, diagonal, upper] = band;
        // The next two unknowns, one that they have not reached, and the left joint.
        T equations[3][5] = {{upper[0], T{}, T{}, lower[0], diagonal[0]}, {diagonal[1], upper[1], T{}, T{}, lower[1]}};
        CW_UNROLL
        for (int row = 2; row < Rows; ++row) {
            assign(equations[2], lower[row], diagonal[row], upper[row], T{}, T{});
            T remaining[2][4];
            pivots_[row - 2].template factor<true>(equations, remaining, least_pivot);
            CW_UNROLL
            for (int kept = 0; kept < 2; ++kept) {
                const T* terms = remaining[kept];
                assign(equations[kept], terms[0], terms[1], T{}, terms[2], terms[3]);
            }
        }
        return {{{equations[0][3], equations[0][4], equations[0][0], equations[0][1]},
                 {equations[1][3], equations[1][4], equations[1][0], equations[1][1]}},
                least_pivot};
    }

    // Leaves in `values` what `backward` needs.
    CW_DEVICE Pair<T> forward(Values& values) const {
        T sides[3] = {scales_[0] * values[0], scales_[1] * values[1]};
        CW_UNROLL
        for (int row = 2; row < Rows; ++row) {
            sides[2] = scales_[row] * values[row];
            values[row - 1] = pivots_[row - 2].forward(sides);
        }
        return {sides[0], sides[1]};
    }

    CW_DEVICE void backward(Values& values, const Joints<T>& joints) const {
        values[0] = joints.left[1];
        values[Rows - 1] = joints.right[0];
        T after_next = joints.right[1];
        CW_UNROLL
        for (int row = Rows - 2; row > 0; --row) {
            const T others[4] = {values[row + 1], after_next, joints.left[0], joints.left[1]};
            values[row] = pivots_[row - 1].backward(values[row], others);
            after_next = values[row + 1];
        }
    }

    template <class Visit>
    CW_DEVICE void for_each_swap(const Visit& visit) {
        CW_UNROLL
        for (auto& pivot : pivots_) pivot.for_each_swap(visit);
    }

  private:
    static CW_DEVICE void assign(T (&terms)[5], T first, T second, T third, T fourth, T fifth) {
        terms[0] = first;
        terms[1] = second;
        terms[2] = third;
        terms[3] = fourth;
        terms[4] = fifth;
    }

    // Exact, and it makes the choice of pivots independent of each equation's units. Says if all rows are dominant.
    CW_DEVICE bool equilibrate(Band<T, Rows>& band) {
        auto& [lower, diagonal, upper] = band;
        bool dominant = true;
        CW_UNROLL
        for (int row = 0; row < Rows; ++row) {
            scales_[row] = equilibrating_scale(
                std::fmax(std::fmax(magnitude(lower[row]), magnitude(upper[row])), magnitude(diagonal[row])));
            dominant &= is_dominant(lower[row], diagonal[row], upper[row], scales_[row]);
            lower[row] = scales_[row] * lower[row];
            diagonal[row] = scales_[row] * diagonal[row];
            upper[row] = scales_[row] * upper[row];
        }
        return dominant;
    }

    RealOf<T> scales_[Rows];
    Pivot<T, 3, 4> pivots_[Rows - 2];
};

// Eliminates the joint between two segments or, at the root, finds the first and the last unknown of a system.
template <class T>
class Merge {
  public:
    CW_DEVICE Segment<T> factor(const Segment<T>& left, const Segment<T>& right) {
        const auto& [a, b] = left.equations;
        const auto& [c, d] = right.equations;
        T four[4][6] = {{a[2], a[3], a[0], a[1], T{}, T{}},
                        {b[2], b[3], b[0], b[1], T{}, T{}},
                        {c[0], c[1], T{}, T{}, c[2], c[3]},
                        {d[0], d[1], T{}, T{}, d[2], d[3]}};
        T three[3][5];
        T two[2][4];
        RealOf<T> least_pivot = std::fmin(left.least_pivot, right.least_pivot);
        first_.factor(four, three, least_pivot);
        second_.factor(three, two, least_pivot);
        return {{{two[0][0], two[0][1], two[0][2], two[0][3]}, {two[1][0], two[1][1], two[1][2], two[1][3]}},
                least_pivot};
    }

    // Leaves in `kept` what `backward` needs.
    CW_DEVICE Pair<T> forward(const Pair<T>& left, const Pair<T>& right, Pair<T>& kept) const {
        T sides[4] = {left[0], left[1], right[0], right[1]};
        kept[0] = first_.forward(sides);
        kept[1] = second_.forward(sides);
        return {sides[0], sides[1]};
    }

    CW_DEVICE Pair<T> backward(const Pair<T>& kept, const Joints<T>& outer) const {
        const auto& [left, right] = outer;
        const T second = second_.backward(kept[1], {left[0], left[1], right[0], right[1]});
        return {first_.backward(kept[0], {second, left[0], left[1], right[0], right[1]}), second};
    }

    // A whole system has no unknown beyond its ends, which leaves two equations in two. Returns its least pivot.
    CW_DEVICE RealOf<T> factor_ends(const Segment<T>& whole) {
        Equation<T> top = whole.equations[0];
        Equation<T> bottom = whole.equations[1];
        first_.swapped[0] = magnitude(top[1]) < magnitude(bottom[1]);
        swap_if(first_.swapped[0], top[1], bottom[1]);
        swap_if(first_.swapped[0], top[2], bottom[2]);
        first_.inverse = reciprocal(top[1]);
        first_.row[0] = top[2] * first_.inverse;
        first_.multipliers[0] = bottom[1];
        const T last = multiply_add(-bottom[1], first_.row[0], bottom[2]);
        second_.inverse = reciprocal(last);
        return std::fmin(whole.least_pivot, std::fmin(magnitude(top[1]), magnitude(last)));
    }

    CW_DEVICE Joints<T> solve_ends(Pair<T> sides) const {
        swap_if(first_.swapped[0], sides[0], sides[1]);
        const T side = sides[0] * first_.inverse;
        const T last = multiply_add(-first_.multipliers[0], side, sides[1]) * second_.inverse;
        return {{T{}, multiply_add(-first_.row[0], last, side)}, {last, T{}}};
    }

    template <class Visit>
    CW_DEVICE void for_each_swap(const Visit& visit) {
        first_.for_each_swap(visit);
        second_.for_each_swap(visit);
    }

  private:
    Pivot<T, 4, 5> first_;
    Pivot<T, 3, 4> second_;
};

// Factors that are kept across a loop would hold a register for each exchange of rows. These two keep them all in one.
template <class Factors>
CW_DEVICE uint32_t pack_swaps(Factors& factors) {
    uint32_t bits = 0;
    int position = 0;
    factors.for_each_swap([&](bool swap) CW_INLINE_LAMBDA { bits |= uint32_t{swap} << position++; });
    return opaque(bits);
}

template <class Factors>
CW_DEVICE void unpack_swaps(Factors& factors, uint32_t packed) {
    const uint32_t bits = opaque(packed);
    int position = 0;
    factors.for_each_swap([&](bool& swap) CW_INLINE_LAMBDA { swap = (bits >> position++ & 1) != 0; });
}

} // namespace cw::tridiagonal
