// Hopper's unit: four waves run each product together as wgmma, and TMA fetches the tiles. See wave_unit.hpp.
// The other lines of a product are whole panels of 64.
#pragma once

#include "platform/device/uniform_register.hpp"
#include "tile/chained/wave_unit.hpp"
#include "tile/chained/wgmma.hpp"

namespace cw::chained {

template <class T>
struct WarpgroupUnit {
    using Fragment = MmaFragment<T>;
    using Arch = Hopper;
    using Element = T;
    using Sums = typename Fragment::Sums;
    using Own = typename Fragment::Own;
    static constexpr int waves = 4;
    static constexpr bool sends_to_tiles = true;

    template <int Rows, int Columns>
    using Tile = PanelTile<T, Rows, Columns>;
    template <int Terms, int Others>
    using Across = Tile<Terms, Others>;
    using Source = TmaView;

    template <int Rows, int Columns, int Threads, bool LandsAcross = false>
    class Feed {
      public:
        using Shared = TransactionBarrier;

        // A barrier must come before the first `send`.
        CW_DEVICE explicit Feed(Shared& filled) : filled_(filled) {
            if (thread_among<Threads>() == 0) {
                filled.initialize(1);
                publish_barriers();
            }
        }

        CW_DEVICE void send(Tile<Rows, Columns>& tile, const Source& source, const Window& window) {
            if (wave_uniform(thread_among<Threads>() / 32) == 0 && elect_one()) {
                filled_.arrive_expecting(sizeof tile);
                source.fetch(tile, window.batch, window.head, window.row, window.column, filled_);
            }
        }

        CW_DEVICE void land(Tile<Rows, Columns>& tile, const Source& /*source*/, const Window& window) {
            filled_.wait(parity_);
            parity_ ^= 1;
            if (window.rows < Rows) tile.template zero_from<Threads>(window.rows);
        }

        CW_DEVICE void land_across(Tile<Rows, Columns>& tile, const Source& source, const Window& window) {
            land(tile, source, window);
        }

      private:
        Shared& filled_;
        int parity_ = 0;
    };

    static CW_DEVICE void settle() {}
    static CW_DEVICE void publish() { fence_for_async_reads(); }
    static CW_DEVICE void sync() { shared_sync(); }

    template <int Steps, bool Adds, int First = 0, int Count, class OwnAt, class OtherTile>
    static CW_DEVICE void start_along(Sums (&sums)[Count], const OwnAt& own, OtherTile& tile, int first_other = 0) {
        start<Steps, Adds, false, OtherTile>(
            sums, own, Descriptor(tile.descriptor(first_other, First * fragment_size / panel_outer)));
    }

    template <int Steps, bool Adds, int Count, class OwnAt, class OtherTile>
    static CW_DEVICE void start_across(Sums (&sums)[Count], const OwnAt& own, OtherTile& tile, int first_other = 0) {
        start<Steps, Adds, true, OtherTile>(sums, own, Descriptor(tile.descriptor(0, first_other / panel_outer)));
    }

    template <int Steps, bool OwnIsAcross, int Count, class OwnTile, class OtherTile>
    static CW_DEVICE void start_scores(Sums (&sums)[Count], OwnTile& own, int first_own, OtherTile& tile,
                                       int first_other) {
        const Descriptor own_lines(
            own.descriptor(OwnTile::rows > group_lines ? first_own / group_lines * group_lines : 0));
        const Descriptor other_lines(tile.descriptor(first_other));
        wgmma_fence();
        CW_UNROLL
        for (int step = 0; step < Steps; ++step) {
            wgmma<T, T, Count * fragment_size>(registers_of(sums), own_lines + own.along(step),
                                               other_lines + tile.along(step), step > 0);
        }
        wgmma_commit();
    }

    template <int Pending, int Count>
    static CW_DEVICE void await(Sums (&sums)[Count]) {
        wgmma_wait<Pending>();
        pin_registers(registers_of(sums));
    }

    template <bool Transposed, class Destination>
    static CW_DEVICE void put(Destination& tile, int first_own, int first_other, const Packed<Fragment>& packed) {
        const int lane = lane_index<32>();
        store_matrices<Transposed>(Transposed
                                       ? tile.at(first_other + lane % 8 + lane / 16 * 8, first_own + lane / 8 % 2 * 8)
                                       : tile.at(first_own + lane % 16, first_other + lane / 16 * 8),
                                   bit_cast<Words4>(packed));
    }

    template <class Destination>
    static CW_DEVICE void put_across(Destination& tile, int first_own, int first_other,
                                     const Packed<Fragment>& packed) {
        put<false>(tile, first_own, first_other, packed);
    }

  private:
    // wgmma takes it from uniform registers. Left in a lane's, each step's would cost a dozen instructions.
    class Descriptor {
      public:
        CW_DEVICE explicit Descriptor(uint64_t value)
            : high_(value >> 32 << 32), low_(in_uniform_register(static_cast<uint32_t>(value))) {}
        CW_DEVICE uint64_t operator+(int offset) const { return high_ | (low_ + offset); }

      private:
        uint64_t high_;
        uint32_t low_;
    };

    template <int Count>
    static CW_DEVICE auto& registers_of(Sums (&sums)[Count]) {
        return reinterpret_cast<float(&)[Count * Fragment::per_lane]>(sums);
    }

    template <int Steps, bool Adds, bool IsAcross, class OtherTile, int Count, class OwnAt>
    static CW_DEVICE void start(Sums (&sums)[Count], const OwnAt& own, Descriptor first) {
        Own operands[Steps];
        CW_UNROLL
        for (int step = 0; step < Steps; ++step) {
            operands[step] = own(step);
            pin_registers(operands[step].values); // or their arithmetic sinks below the fence
        }
        if constexpr (Adds) pin_registers(registers_of(sums));
        wgmma_fence();
        CW_UNROLL
        for (int step = 0; step < Steps; ++step) {
            wgmma<T, Count * fragment_size, IsAcross>(
                registers_of(sums), operands[step], first + (IsAcross ? OtherTile::down(step) : OtherTile::along(step)),
                Adds || step > 0);
        }
        wgmma_commit();
    }
};

} // namespace cw::chained
