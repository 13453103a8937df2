// The main loop of the pooled lookup: each group of a wave adds up the rows of its own stretch of indices.
// In a step every lane turns one index into an address, and the group then reads those rows together.
#pragma once

#include "ops/embedding/lookup/staged_tile.hpp"

namespace cw::embedding {

// `Registers` hold rows in flight. A plain tile needs no byte loads.
template <class Tile, int Registers, bool Plain>
struct BagSum {
    // The whole wave calls this. Bad indices are counted only if `counts`.
    static CW_DEVICE Sums of(const Lookup& lookup, Tile& tile, int64_t begin, int length, int pass, bool counts) {
        int64_t position = begin + tile.group.member();
        int left = length - tile.group.member(); // this lane has an index while it is positive
        Entry next{};
        if (left > 0) next = fetch(lookup, position);

        Sums sums = Sums::from(0);
        CW_NO_UNROLL
        while (ballot(left > 0) != 0) {
            const Group group = tile.group;
            const int thread = Plain ? thread_index() : opaque(thread_index()); // spares the registers of its addresses
            uintptr_t address = 0;
            if (left > 0) {
                const int64_t index = lookup.bags.indices.join(next.index);
                address = lookup.tables.row_address(tile.feature, index, position, counts);
            }
            // A lane with no row names the first, which is read but not added: so loads need no predicate.
            const Votes present = static_cast<Votes>(ballot(address != 0)) >> group.template first_lane<wave_size>() &
                                  static_cast<Votes>(-1) >> (wave_size - group.lanes());
            tile.addresses[thread] = address != 0 ? address : tile.feature.first_row;
            tile.weights[thread] = next.weight;
            wave_sync();

            position += static_cast<uint32_t>(group.lanes());
            left -= group.lanes();
            if (left > 0) next = fetch(lookup, position);
            with_row_piece<Plain>(tile.feature.format, [&]<class Piece>(Piece) CW_INLINE_LAMBDA {
                add_rows<Piece>(sums, tile, group, pass, present, lookup.tables.fp8);
            });
            wave_sync();
        }
        return sums;
    }

  private:
    static constexpr int wave_size = Tile::wave_size;
    using Votes = std::conditional_t<wave_size == 32, uint32_t, uint64_t>;

    // Loaded a step before it is needed.
    struct Entry {
        Integers::Words index;
        float weight;
    };

    static CW_DEVICE Entry fetch(const Lookup& lookup, int64_t position) {
        return {lookup.bags.indices.fetch(position), lookup.index_weights.value_or(position, 1)};
    }

    // A group has a power of two of entries, so a batch of loads stays among them if it stops only at a power of two.
    template <class Piece>
    static CW_DEVICE void add_rows(Sums& sums, const Tile& tile, Group group, int pass, Votes present,
                                   const Fp8Format& fp8) {
        constexpr int fitting = Piece::access_bytes == 1 ? 1 : Registers / Piece::registers;
        constexpr int depth = fitting >= 8 ? 8 : fitting >= 4 ? 4 : fitting >= 2 ? 2 : 1;
        CW_NO_UNROLL
        for (int entry = thread_index() & -group.lanes(); present != 0; present >>= depth, entry += depth) {
            // Opaque, or every type's offsets would be worked out early and hold registers.
            const LaneRuns runs = {opaque(group.runs(pass).first), group.lanes()};
            Piece pieces[depth];
            const int bytes = tile.feature.format.bytes;
            CW_UNROLL
            for (int slot = 0; slot < depth; ++slot) {
                if (slot != 0 && (slot & (slot - 1)) == 0 && present >> slot == 0) break;
                pieces[slot].read(tile.addresses[entry + slot], bytes, runs);
            }
            CW_UNROLL
            for (int slot = 0; slot < depth; ++slot) {
                if (slot != 0 && (slot & (slot - 1)) == 0 && present >> slot == 0) break;
                if ((present >> slot & 1) != 0) pieces[slot].add_to(sums, tile.weights[entry + slot], fp8);
            }
        }
    }
};

} // namespace cw::embedding
