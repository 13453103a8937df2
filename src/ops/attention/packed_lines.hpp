// A fragment of lines that runs through the queries of one head of a group, and then through those of the next.
// Each lane's lines have heads of their own, which the hooks of scores.hpp cannot express.
#pragma once

#include <cmath>

#include "ops/attention/geometry.hpp"
#include "tile/chained/transfer.hpp"
#include "tile/reread.hpp"

namespace cw::attention {

// Within a tile, the offsets of a bias's keys have 32 bits.
constexpr int64_t most_packed_bias_stride = int64_t{1} << 22;

template <class Fragment>
class PackedLines {
    static constexpr int wave_size = Fragment::Arch::wave_size;

    struct Line {
        int head;
        int query;
    };

  public:
    CW_DEVICE PackedLines(const Inputs& in, int batch, int key_head, int first)
        : in_(in), batch_(batch), key_head_(key_head), first_(first) {}

    [[nodiscard]] CW_DEVICE bool exist() const { return first_ < in_.group * in_.queries.longest; }

    // The rows of Q, as a source for OwnLines.
    struct Queries {
        const PackedLines& lines;
        Span span;

        [[nodiscard]] CW_DEVICE const Queries& from(int /*row*/) const { return *this; }

        template <class Tile>
        CW_DEVICE void gather(Tile& tile) const {
            constexpr int team = wave_size / fragment_size; // lanes for each row
            const int row = lane_index<wave_size>() / team;
            const Line line = lines.line_at(row);
            const Matrix source = lines.in_.q.of(lines.batch_, line.head).from(span.first + line.query);
            CW_UNROLL
            for (int turn = 0; turn < Tile::columns / run_length / team; ++turn) {
                const int column = (turn * team + lane_index<wave_size>() % team) * run_length;
                const bool wanted = lines.exist() && line.query < span.length && column < source.columns;
                const Chunk chunk = wanted ? load_constant<Chunk>(source.data + 2 * column) : Chunk{};
                store(tile.at(row, column), Words2{chunk[0], chunk[1]});
                store(tile.at(row, column + run_length / 2), Words2{chunk[2], chunk[3]});
            }
        }
    };

    [[nodiscard]] CW_DEVICE Queries queries(const Span& span) const { return {*this, span}; }

    // Turns the products with the keys from `first_key` on into masked scores.
    template <class Sums, int Count>
    CW_DEVICE void finish(Sums (&scores)[Count], const Band& band, int first_key) const {
        const int origin = first_key + Fragment::other(opaque(thread_index()) & (wave_size - 1), 0);
        const auto for_each = [&](const auto& change) CW_INLINE_LAMBDA {
            // Worked out anew, or they and what each option derives from them would be kept in registers.
            const int lane = opaque(thread_index()) & (wave_size - 1);
            Line own[Fragment::lines];
            CW_UNROLL
            for (int slot = 0; slot < Fragment::lines; ++slot) own[slot] = line_at(Fragment::own(lane, 2 * slot));
            for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
                scores[column][element] = change(scores[column][element], own[Fragment::slot(element)],
                                                 column * fragment_size + Fragment::other(0, element));
            });
        };
        const float scale = in_.scale;
        if (!in_.bias.present()) {
            for_each([&](float product, Line /*line*/, int /*step*/) CW_INLINE_LAMBDA { return product * scale; });
        } else if (in_.bias.first.dtype == CW_BOOL) {
            add_bias<uint8_t>(for_each, first_key, origin);
        } else if (in_.bias.first.dtype == CW_F32) {
            add_bias<float>(for_each, first_key, origin);
        } else {
            add_bias<typename Fragment::Element>(for_each, first_key, origin);
        }
        if (in_.slopes.present()) {
            for_each([&](float score, Line line, int step) CW_INLINE_LAMBDA {
                const auto slope = load_constant<float>(in_.slopes.of(batch_, line.head).data);
                const auto distance = static_cast<float>(line.query + band.diagonal - origin);
                return fmaf(-slope, fabsf(distance - static_cast<float>(step)), score);
            });
        }
        if (band.shows_all(0, in_.queries.longest, first_key, Count * fragment_size)) return;
        for_each([&](float score, Line line, int step) CW_INLINE_LAMBDA {
            const int last = line.query < band.own_length ? smaller(line.query + band.high, band.other_length - 1) : -1;
            return step < line.query + band.low - origin || step > last - origin ? -INFINITY : score;
        });
    }

  private:
    // Lines past the last repeat it.
    [[nodiscard]] CW_DEVICE Line line_at(int row) const {
        const auto index = static_cast<uint32_t>(smaller(first_ + row, in_.group * in_.queries.longest - 1));
        const auto queries = static_cast<uint32_t>(in_.queries.longest);
        return {key_head_ * in_.group + static_cast<int>(index / queries), static_cast<int>(index % queries)};
    }

    // Keys past the bias's edge read its last: the mask hides them anyway.
    template <class Stored, class ForEach>
    CW_DEVICE void add_bias(const ForEach& for_each, int first_key, int origin) const {
        const View& bias = reread_in_loop<typename Fragment::Arch>(in_).bias;
        const int lane_key = origin - first_key, last = bias.first.columns - 1 - first_key;
        const auto key_bytes = static_cast<uint32_t>(bias.first.column_bytes);
        for_each([&](float product, Line line, int step) CW_INLINE_LAMBDA {
            const char* const row = in_global_memory(bias.of(batch_, line.head).at(line.query, first_key));
            const auto stored = load<Stored>(row + static_cast<uint32_t>(smaller(lane_key + step, last)) * key_bytes);
            if constexpr (sizeof(Stored) == 1) {
                return fmaf(product, in_.scale, stored != 0 ? 0 : -INFINITY);
            } else {
                return fmaf(product, in_.scale, to_float(stored));
            }
        });
    }

    const Inputs& in_;
    int batch_;
    int key_head_;
    int first_;
};

} // namespace cw::attention
