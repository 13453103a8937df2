// A wave's 16 rows of a state, as the sums of a product. They are the own operand of the products that read the state,
// so it never leaves the registers.
#pragma once

#include "ops/recurrent/gates.hpp"
#include "ops/recurrent/scaling.hpp"
#include "ops/recurrent/walk/walk.hpp"

namespace cw::recurrent {

template <class Unit, int Size>
struct FragmentState {
    using Fragment = typename Unit::Fragment;
    using Shared = Vector<float, walk_waves>;
    static constexpr int steps = Size / fragment_size;
    static constexpr int wave_size = Unit::Arch::wave_size;

    typename Unit::Sums sums[steps];
    Scale scale;

    static CW_DEVICE int first_line() { return wave_of_team<wave_size>() * fragment_size; }

    CW_DEVICE void clear() {
        CW_UNROLL
        for (int index = 0; index < steps; ++index) sums[index] = typename Unit::Sums{};
    }

    // The slab's first row is this one of the identity.
    CW_DEVICE void set_identity(int first_row) {
        const int lane = lane_of<Fragment>();
        for_each_element<Fragment, steps>([&](int step, int element) CW_INLINE_LAMBDA {
            const int row = first_row + first_line() + Fragment::own(lane, element);
            sums[step][element] = row == step * fragment_size + Fragment::other(lane, element) ? 1 : 0;
        });
    }

    CW_DEVICE void decay(float factor) {
        CW_UNROLL
        for (int step = 0; step < steps; ++step) sums[step] = times<Unit>(sums[step], factor);
    }

    // Before the state is an operand.
    CW_DEVICE void fit(Shared& shared) { scale = team_scale<Unit>(sums, shared); }

    [[nodiscard]] CW_DEVICE typename Unit::Own operand(int step) const {
        return scaled_operand<Unit>(sums[step], scale);
    }

    // These three take the slab's rows.
    CW_DEVICE void read(const Matrix& slab, Quads /*quads*/) {
        constexpr int together = Size / wave_size > 4 ? 2 : 4;
        const auto read_part = [&](int part) CW_INLINE_LAMBDA {
            typename Unit::Sums values[together];
            // What lies outside reads the first element, which needs no branch.
            const auto fetch = [&]<class Bits>(Bits) CW_INLINE_LAMBDA {
                for_each_place<together>(
                    slab, part, [&](char* address, bool inside, int step, int element) CW_INLINE_LAMBDA {
                        const PendingFloat value(load<Bits>(inside ? address : slab.data));
                        values[step][element] =
                            inside ? plain_nan(value.value(sizeof(Bits) == 4 ? CW_F32 : slab.dtype)) : 0;
                    });
            };
            slab.dtype == CW_F32 ? fetch(uint32_t{}) : fetch(uint16_t{});
            // The parts move along, so that no register is chosen at run time.
            CW_UNROLL
            for (int step = 0; step < steps; ++step)
                sums[step] = step + together < steps ? sums[(step + together) % steps] : values[step % together];
        };
        if constexpr (together == 2 && all_have<typename Unit::Arch, feature::wmma>) { // no registers to move through
            if (slab.columns <= 0) return;
            CW_UNROLL
            for (int part = 0; part < steps / together; ++part) read_part(part);
        } else {
            CW_NO_UNROLL
            for (int part = 0; part < steps / together && slab.columns > 0; ++part) read_part(part);
        }
    }

    CW_DEVICE void write(const Matrix& slab, Quads /*quads*/) const {
        CW_NO_UNROLL
        for (int step = 0; step < steps && step * fragment_size < slab.columns; ++step) {
            typename Unit::Sums values;
            with_constant<steps>(step, [&]<class Step>(Step) CW_INLINE_LAMBDA { values = sums[Step::value]; });
            with_float_type(slab.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
                for_each_place<1>(slab, step, [&](char* address, bool inside, int, int element) CW_INLINE_LAMBDA {
                    if (inside) store(address, from_float<T>(values[element]));
                });
            });
        }
    }

    CW_DEVICE void leave_checkpoint(const Matrix& slab, [[maybe_unused]] float* undoing) const {
        if (is_narrow<Unit> && thread_among<walk_waves * wave_size>() == 0) *undoing = scale.down;
        if (first_line() >= slab.rows) return;
        char* const first = slab.at(first_line(), 0);
        CW_UNROLL
        for (int step = 0; step < steps; ++step) {
            if (step * fragment_size < slab.columns)
                Fragment::write_own(first + step * fragment_size * 2, static_cast<uint32_t>(slab.row_bytes),
                                    operand(step));
        }
    }

  private:
    // Of one part of `Count` fragments.
    template <int Count, class Visit>
    static CW_DEVICE void for_each_place(const Matrix& slab, int part, const Visit& visit) {
        const int thread = opaque(thread_among<walk_waves * wave_size>());
        const int lane = thread & (wave_size - 1);
        const int first_other = part * Count * fragment_size + Fragment::other(lane, 0);
        CW_UNROLL
        for (int slot = 0; slot < Fragment::lines; ++slot) {
            const int row = thread / wave_size * fragment_size + Fragment::own(lane, slot * Fragment::run);
            const int columns = row < slab.rows ? slab.columns - first_other : 0;
            char* address = slab.at(row, first_other);
            int reached = 0;
            for_each_element<Fragment, Count>([&](int step, int element) CW_INLINE_LAMBDA {
                if (Fragment::slot(element) != slot) return;
                const int column = step * fragment_size + Fragment::other(0, element);
                address += (column - reached) * slab.column_bytes;
                reached = column;
                visit(address, column < columns, step, element);
            });
        }
    }
};

} // namespace cw::recurrent
