// How sequences are cut up, all of it on the device.
//
// An interval is a fixed number of tokens, counted from its sequence's start: between two checkpoints, or one block's
// share of a split sequence. A piece is what a kernel takes at once: a chunk, or less where a document ends or a
// state is saved. No piece spans two documents, so NaN in one cannot reach the other.
#pragma once

#include "ops/recurrent/problem.hpp"
#include "platform/device/lane_votes.hpp"
#include "tile/architecture.hpp"
#include "tile/wave.hpp"

namespace cw::recurrent {

// Numbers the intervals of all the sequences, without knowing their lengths. Some numbers are then unused.
struct Intervals {
    int length;
    int per_row; // unless the sequences are packed
    int count;

    static Intervals of(const Sequences& sequences, int64_t length) {
        const int64_t rows = sequences.tokens.rows;
        const int64_t per_row = larger<int64_t>(divide_up(rows, length), 1);
        const int64_t count =
            sequences.tokens.packed() ? rows / length + sequences.count() : per_row * sequences.count();
        return {static_cast<int>(length), static_cast<int>(per_row),
                sequences.count() == 0 ? 0 : static_cast<int>(count)};
    }
    static Intervals whole(const Sequences& sequences) { return of(sequences, sequences.tokens.rows + 1); }

    // `first_token` is where the sequence starts in its row.
    [[nodiscard]] CW_DEVICE int first_of(const Sequences& sequences, int sequence, int first_token) const {
        return sequences.tokens.packed() ? first_token / length + sequence : sequence * per_row;
    }

    [[nodiscard]] CW_DEVICE int sequence_of(const Sequences& sequences, int interval) const {
        if (count == sequences.count()) return interval;
        if (!sequences.tokens.packed()) return interval / per_row;
        int low = 0;
        for (auto high = static_cast<int>(sequences.count()); high - low > 1;) {
            const int middle = low + (high - low) / 2;
            (first_of(sequences, middle, static_cast<int>(sequences.tokens.of(middle).first)) <= interval ? low
                                                                                                          : high) =
                middle;
        }
        return low;
    }
};

// One interval's tokens. A sequence that is skipped has none, and like an empty one it has one interval.
struct Stretch {
    int sequence;
    int row;
    int first_token; // of the sequence, in its row
    int length;      // of the sequence
    int begin, end;  // in the sequence
    bool exists;

    static CW_DEVICE Stretch of(const Sequences& sequences, const Intervals& intervals, int interval) {
        const int index = wave_uniform(intervals.sequence_of(sequences, interval));
        const Sequence sequence = sequences[index];
        const int first = wave_uniform(static_cast<int>(sequence.tokens.first));
        const int length = wave_uniform(sequence.slot.live ? static_cast<int>(sequence.tokens.length) : 0);
        const int64_t begin = int64_t{interval - intervals.first_of(sequences, index, first)} * intervals.length;
        const bool exists = begin == 0 || (begin > 0 && begin < length);
        const int start = wave_uniform(exists ? static_cast<int>(begin) : 0);
        return {index, sequences.tokens.packed() ? 0 : index,
                first, length,
                start, exists ? smaller(start + intervals.length, length) : 0,
                exists};
    }

    [[nodiscard]] CW_DEVICE Matrix rows_of(const View& view, int head, int offset, int count) const {
        return view.of(row, head, first_token + offset, count);
    }
    // Among the tokens of all the rows.
    [[nodiscard]] CW_DEVICE int64_t token_at(const Recurrence& in, int offset) const {
        return int64_t{row} * in.length() + first_token + offset;
    }

    [[nodiscard]] CW_DEVICE bool starts_document(const Recurrence& in, int offset) const {
        const int token = first_token + offset;
        return offset > 0 && offset < length && in.documents.at(token, row) != in.documents.at(token - 1, row);
    }
};

// What all of a block's threads have in common. Without scalar registers it would take a tenth of a lane's, and the
// addresses that follow from it more, so there it is read from shared memory.
template <class Arch, class T>
CW_DEVICE const T& kept_for_block(const T& value, [[maybe_unused]] T& shared) {
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the overload below refuses a temporary
    if constexpr (all_have<Arch, feature::scalar_registers>) return value;
    if (thread_index() == 0) shared = value;
    shared_sync();
    return shared;
}

template <class Arch, class T>
const T& kept_for_block(const T&& value, T& shared) = delete;

struct Piece {
    int begin;
    int size;   // 0 once there are no more
    bool fresh; // the state that enters it is 0

    [[nodiscard]] CW_DEVICE int end() const { return begin + size; }

    // The one that starts at `edge`, or in reverse ends there, and does not go past `limit`. All of a wave calls it.
    template <int WaveSize, int Chunk>
    static CW_DEVICE Piece at(const Recurrence& in, const Stretch& stretch, int edge, int limit, bool reverse = false) {
        constexpr unsigned within = Chunk - 1;
        int size = reverse ? smaller<int>(((edge - 1) & within) + 1, edge - limit)
                           : smaller<int>(Chunk - (edge & within), limit - edge);
        bool fresh = false;
        if (in.documents.present()) {
            fresh = wave_uniform(stretch.starts_document(in, edge) ? 1 : 0) != 0;
            CW_NO_UNROLL
            for (int first = 1; first < size; first += WaveSize) {
                const int distance = first + (opaque(thread_index()) & (WaveSize - 1));
                const auto votes = static_cast<Votes<WaveSize>>(ballot(
                    distance < size && stretch.starts_document(in, reverse ? edge - distance : edge + distance)));
                if (votes != 0) size = wave_uniform(first + first_voter(votes));
            }
        }
        return {reverse ? edge - size : edge, size, fresh};
    }
};

// Calls `visit(piece)` for each of a stretch's, in order.
template <int WaveSize, int Chunk, class Visit>
CW_DEVICE void for_each_piece(const Recurrence& in, const Stretch& stretch, const Visit& visit) {
    CW_NO_UNROLL
    for (int edge = stretch.begin; edge < stretch.end;) {
        const Piece piece = Piece::at<WaveSize, Chunk>(in, stretch, edge, stretch.end);
        visit(piece);
        edge = piece.end();
    }
}

// Zeroes a head's tokens that no walk visits, of those that fall to one sequence: its padding, all of it if it is
// skipped, and the ends of a packed row. With no sequences at all, `index` is 0.
template <int Threads>
CW_DEVICE void clear_idle_tokens(const Sequences& sequences, int index, const View& view, int head, int first_column,
                                 int most_columns) {
    const auto clear = [&](int64_t row, int64_t first, int64_t end) CW_INLINE_LAMBDA {
        const Matrix matrix = view.of(row, head).from(0, first_column);
        constexpr int row_threads = 32;
        CW_NO_UNROLL
        for (int64_t token = first + thread_among<Threads>() / row_threads; token < end;
             token += Threads / row_threads) {
            CW_NO_UNROLL
            for (int column = thread_index() % row_threads; column < smaller(matrix.columns, most_columns);
                 column += row_threads)
                matrix.write(static_cast<int>(token), column, 0);
        }
    };
    const int64_t rows = sequences.tokens.rows;
    if (sequences.count() == 0) return clear(0, 0, rows);
    const Sequence sequence = sequences[index];
    const bool ends_row = !sequences.tokens.packed() || index == sequences.count() - 1;
    clear(sequence.row, sequence.slot.live ? sequence.tokens.end() : sequence.tokens.first,
          ends_row ? rows : sequence.tokens.end());
    if (index == 0) clear(0, 0, sequence.tokens.first);
}

} // namespace cw::recurrent
