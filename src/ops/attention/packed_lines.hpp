// A fragment of lines that runs through the heads of a group for one query, and then for the next.
// Each lane's lines have heads of their own, which the hooks of scores.hpp cannot express.
#pragma once

#include <cmath>

#include "ops/attention/score_hooks.hpp"
#include "tile/chained/transfer.hpp"
#include "tile/reread.hpp"

namespace cw::attention {

// Within a tile, the offsets of a bias's keys have 32 bits.
constexpr int64_t most_packed_bias_stride = int64_t{1} << 22;

// Such lines of a tensor, from `first` on, with what its users need of a Matrix.
struct GroupRows {
    Matrix matrix; // of the group's first head
    int64_t head_bytes;
    Divisor group;
    int first;
    int rows;
    int columns;
    cw_dtype dtype;
    bool has_chunks;

    static CW_DEVICE GroupRows of(const Matrix& matrix, int64_t head_bytes, Divisor group, int first) {
        return {matrix,       head_bytes,       group, first, matrix.rows * group.value - first, matrix.columns,
                matrix.dtype, matrix.has_chunks};
    }

    [[nodiscard]] CW_DEVICE bool present() const { return dtype != CW_NONE; }
    [[nodiscard]] CW_DEVICE char* at(int row, int column) const {
        const auto [query, head] = group.divide(first + row);
        return matrix.at(query, column) + head * head_bytes;
    }
    [[nodiscard]] CW_DEVICE GroupRows from(int row, int column = 0) const {
        return of(matrix.from(0, column), head_bytes, group, first + row);
    }

    // As a source for OwnLines.
    template <class Tile>
    CW_DEVICE void gather(Tile& tile, int wave_size) const {
        const int team = wave_size / fragment_size; // lanes for each row
        const int lane = opaque(thread_index()) & (wave_size - 1), row = lane / team;
        const char* const source = at(row, 0);
        CW_UNROLL
        for (int turn = 0; turn < divide_up(Tile::columns / run_length, team); ++turn) {
            const int column = (turn * team + lane % team) * run_length;
            if (column >= Tile::columns) break;
            const Chunk chunk = row < rows && column < columns ? load_constant<Chunk>(source + 2 * column) : Chunk{};
            store(tile.at(row, column), Words2{chunk[0], chunk[1]});
            store(tile.at(row, column + run_length / 2), Words2{chunk[2], chunk[3]});
        }
    }
};

template <class Fragment>
class PackedLines {
    static constexpr int wave_size = Fragment::Arch::wave_size;

    struct Line {
        int head;
        int query;
    };

  public:
    // There are `count` lines from `first` on.
    CW_DEVICE PackedLines(const Inputs& in, const Divisor& group, int batch, int key_head, int first, int count)
        : in_(in), group_(group), batch_(batch), key_head_(key_head), first_(first),
          last_(first + smaller(count, fragment_size) - 1), key_scale_(scale_in(in.k_scale, batch, key_head)) {}

    [[nodiscard]] CW_DEVICE bool exist() const { return last_ >= first_; }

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
        const float scale = in_.scale * key_scale_;
        if (in_.softcap.active()) {
            const float inward = in_.softcap.inward * key_scale_, outward = in_.softcap.outward / key_scale_;
            for_each([&](float product, Line /*line*/, int /*step*/)
                         CW_INLINE_LAMBDA { return opaque(capped_product(product, inward, outward)); });
        }
        if (!in_.bias.present()) {
            for_each([&](float product, Line /*line*/, int /*step*/) CW_INLINE_LAMBDA { return product * scale; });
        } else if (in_.bias.first.dtype == CW_BOOL) {
            add_bias<uint8_t>(for_each, scale, first_key, origin);
        } else if (in_.bias.first.dtype == CW_F32) {
            add_bias<float>(for_each, scale, first_key, origin);
        } else {
            add_bias<typename Fragment::Element>(for_each, scale, first_key, origin);
        }
        if (in_.slopes.present()) {
            for_each([&](float score, Line line, int step) CW_INLINE_LAMBDA {
                const auto slope = load_constant<float>(in_.slopes.of(batch_, line.head).data);
                const auto distance = static_cast<float>(line.query + band.diagonal - origin);
                return fmaf(-slope, fabsf(distance - static_cast<float>(step)), score);
            });
        }
        const int query = group_.divide(first_).quotient;
        if (band.shows_all(query, group_.divide(last_).quotient + 1 - query, first_key, Count * fragment_size)) return;
        for_each([&](float score, Line line, int step) CW_INLINE_LAMBDA {
            const int last = line.query < band.own_length ? smaller(line.query + band.high, band.other_length - 1) : -1;
            return step < line.query + band.low - origin || step > last - origin ? -INFINITY : score;
        });
    }

  private:
    // Lines past the last repeat it.
    [[nodiscard]] CW_DEVICE Line line_at(int row) const {
        const auto [query, head] = group_.divide(smaller(first_ + row, last_));
        return {key_head_ * in_.group + head, query};
    }

    // Keys past the bias's edge read its last: the mask hides them anyway.
    template <class Stored, class ForEach>
    CW_DEVICE void add_bias(const ForEach& for_each, float scale, int first_key, int origin) const {
        const View& bias = reread_in_loop<typename Fragment::Arch>(in_).bias;
        const int lane_key = origin - first_key, last = bias.first.columns - 1 - first_key;
        const auto key_bytes = static_cast<uint32_t>(bias.first.column_bytes);
        for_each([&](float product, Line line, int step) CW_INLINE_LAMBDA {
            const char* const row = in_global_memory(bias.of(batch_, line.head).at(line.query, first_key));
            const auto stored = load<Stored>(row + static_cast<uint32_t>(smaller(lane_key + step, last)) * key_bytes);
            if constexpr (sizeof(Stored) == 1) {
                return fmaf(product, scale, stored != 0 ? 0 : -INFINITY);
            } else {
                return fmaf(product, scale, to_float(stored));
            }
        });
    }

    const Inputs& in_;
    const Divisor& group_;
    int batch_;
    int key_head_;
    int first_;
    int last_;
    float key_scale_;
};

} // namespace cw::attention
