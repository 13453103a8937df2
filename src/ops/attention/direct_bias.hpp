// A bias of f32 or bool. Shared memory has no room for tiles of f32, so each lane reads its own elements from global
// memory.
#pragma once

#include <cmath>

#include "ops/attention/problem.hpp"
#include "platform/device/global_address.hpp"
#include "tile/chained/fragments.hpp"
#include "tile/select.hpp"

namespace cw::attention {

// For one row of fragments. Positions past the bias's edges read its last row or column: the mask hides them anyway.
template <class Fragment, bool OwnsKeys>
struct DirectBias {
    Matrix bias; // of the whole head
    int first_own;
    int first_other;
    int lane;

    template <class Sums, int Count>
    CW_DEVICE void scale_and_add(Sums (&scores)[Count], float scale) const {
        if (!bias.has_chunks || first_other + Count * fragment_size > others()) return add_by_fragments(scores, scale);
        if (bias.dtype == CW_BOOL) return add_at_once<uint8_t>(scores, scale);
        add_at_once<float>(scores, scale);
    }

  private:
    static CW_DEVICE float term_of(float stored) { return stored; }
    static CW_DEVICE float term_of(uint8_t visible) { return visible != 0 ? 0 : -INFINITY; }

    [[nodiscard]] CW_DEVICE int others() const { return OwnsKeys ? bias.rows : bias.columns; }
    [[nodiscard]] CW_DEVICE int own(int first) const {
        return smaller(first, (OwnsKeys ? bias.columns : bias.rows) - 1);
    }
    [[nodiscard]] CW_DEVICE const char* at(int line, int other) const {
        return in_global_memory(OwnsKeys ? bias.at(other, line) : bias.at(line, other));
    }

    // The usual case: one address for the wave, and 32-bit offsets from it.
    template <class Stored, class Sums, int Count>
    CW_DEVICE void add_at_once(Sums (&scores)[Count], float scale) const {
        constexpr int run = OwnsKeys ? 1 : Fragment::run;
        constexpr uint32_t column_bytes = sizeof(Stored);
        const auto row_bytes = static_cast<uint32_t>(bias.row_bytes);
        const uint32_t own_bytes = OwnsKeys ? column_bytes : row_bytes;
        const uint32_t other_bytes = OwnsKeys ? row_bytes : column_bytes;
        const char* const corner = at(own(first_own), first_other);
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            if (element % run != 0) return;
            const uint32_t line = own(first_own + Fragment::own(lane, element)) - own(first_own);
            const uint32_t offset = line * own_bytes + Fragment::other(lane, 0) * other_bytes;
            const uint32_t step = (column * fragment_size + Fragment::other(0, element)) * other_bytes;
            const auto stored = load<Vector<Stored, run>>(OwnsKeys ? corner + (offset + step) : corner + offset + step);
            CW_UNROLL
            for (int next = 0; next < run; ++next)
                scores[column][element + next] = fmaf(scores[column][element + next], scale, term_of(stored[next]));
        });
    }

    // Any strides. A loop, so that few addresses hold registers at once.
    template <class Sums, int Count>
    CW_DEVICE void add_by_fragments(Sums (&scores)[Count], float scale) const {
        CW_NO_UNROLL
        for (int column = 0; column < Count; ++column) {
            const auto terms = bias.dtype == CW_BOOL ? read_fragment<uint8_t>(column) : read_fragment<float>(column);
            with_constant<Count>(column, [&]<class Column>(Column) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int element = 0; element < Fragment::per_lane; ++element)
                    scores[Column::value][element] = fmaf(scores[Column::value][element], scale, terms[element]);
            });
        }
    }

    template <class Stored>
    [[nodiscard]] CW_DEVICE Vector<float, Fragment::per_lane> read_fragment(int column) const {
        const int fresh = opaque(lane);
        Vector<float, Fragment::per_lane> terms;
        CW_UNROLL
        for (int element = 0; element < Fragment::per_lane; ++element) {
            const int other =
                smaller(first_other + column * fragment_size + Fragment::other(fresh, element), others() - 1);
            terms[element] = term_of(load<Stored>(at(own(first_own + Fragment::own(fresh, element)), other)));
        }
        return terms;
    }
};

} // namespace cw::attention
