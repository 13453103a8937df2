// The launches around a balanced schedule: the list of pieces before, and the sum of cut rows after.
#pragma once

#include "ops/block_sparse/item_kernel.hpp"
#include "ops/block_sparse/product/schedule.hpp"

namespace cw::block_sparse {

// One block. Atomics decide where a piece is listed and which slots it gets, but no sum depends on either.
struct ListPieces : ItemKernel {
    struct Params {
        Pattern pattern;
        Balance balance;
    };
    struct SharedStorage {
        Balance::Counts counts;
        int64_t terms;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t /*block*/) {
        const auto& [pattern, balance] = params;
        if (thread_index() == 0) shared = {};
        block_sync();
        int64_t terms = 0;
        for (int row = thread_index(); row < pattern.rows; row += threads) {
            const Range range = pattern.range({}, row);
            terms += range.end - range.begin;
        }
        if (terms != 0) atomic_add(&shared.terms, terms);
        block_sync();

        // Bad offsets can make rows overlap, and their pieces might then not fit the list.
        const int piece_terms = shared.terms <= pattern.terms ? balance.piece_terms : INT32_MAX;
        const int64_t longest_other = smaller<int64_t>(2 * shared.terms / pattern.rows, piece_terms);
        for (int row = thread_index(); row < pattern.rows; row += threads) {
            const Range range = pattern.range({}, row);
            const Piece whole{row, static_cast<int>(range.begin), static_cast<int>(range.end), -1};
            if (whole.end - whole.begin > longest_other) {
                list_long_row(balance, shared.counts, whole, piece_terms);
            } else {
                balance.pieces[balance.most_pieces - 1 - atomic_add(&shared.counts.other_rows, 1)] = whole;
            }
        }
        block_sync();
        if (thread_index() == 0) *balance.counts = shared.counts;
    }

  private:
    static CW_DEVICE void list_long_row(const Balance& balance, Balance::Counts& counts, const Piece& whole,
                                        int piece_terms) {
        const int length = whole.end - whole.begin;
        const int count = (length - 1) / piece_terms + 1;
        Piece* pieces = balance.pieces + atomic_add(&counts.long_pieces, count);
        if (count == 1) return store(pieces, whole);

        const int first_slot = atomic_add(&counts.slots, count);
        const int share = divide_up(length, count);
        for (int piece = 0; piece < count; ++piece) {
            const int begin = whole.begin + piece * share;
            pieces[piece] = {whole.row, begin, smaller(begin + share, whole.end), first_slot + piece};
            balance.slots[first_slot + piece] = {whole.row, piece == 0 ? count : 0};
        }
    }
};

struct AddPieces : ItemKernel {
    struct Params {
        BlockRowSchedule schedule;
        BlockEpilogue epilogue;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const BlockRowSchedule& schedule = params.schedule;
        const Balance& balance = schedule.balance;
        const ColumnRun own = ColumnRun::at(schedule, balance.most_slots, item_of(block));
        if (own.batch >= schedule.batches.count || own.block >= balance.counts->slots) return;
        const Balance::Slot slot = balance.slots[own.block];
        if (slot.pieces == 0) return;

        const int64_t pitch = schedule.partial_pitch();
        const int rows = within_tile(schedule.height - own.first_row, Run::length);
        Run::Values sums{};
        for (int piece = 0; piece < slot.pieces; ++piece) {
            const AnyFloats first{schedule.sums_of(own.block + piece, own.batch), CW_F32};
            const Run::Values terms = (first + (own.first_row * pitch + own.column)).gather<Run::length>(pitch, rows);
            CW_UNROLL
            for (int row = 0; row < Run::length; ++row) sums[row] += terms[row];
        }
        own.finish(params.epilogue.of_block(schedule.batches.at(own.batch), slot.row), sums);
    }
};

} // namespace cw::block_sparse
