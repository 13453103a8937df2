// Products whose operands pass through shared memory a slice of their columns at a time, so that one kernel serves
// every head size. Nothing is fetched ahead.
#pragma once

#include "ops/attention/configuration.hpp"
#include "tile/chained/f32_transfer.hpp"

namespace cw::attention {

// Lives in shared memory. The whole block calls its functions, each of which starts with a barrier. `S::size` is the
// width of a slice.
template <class S, bool OwnsKeys = false>
struct Slices {
    using Fragment = typename S::Fragment;
    template <int Rows, int Columns, bool Transposes = false>
    using TransferOf = Transfer<Fragment, Rows, Columns, S::threads, true, Transposes>;
    using BiasTransfer = TransferOf<OwnsKeys ? S::other_lines : S::own_lines, OwnsKeys ? S::own_lines : S::other_lines>;
    static constexpr int value_columns = 128; // of `add_weighted`

    PaddedTile<Fragment, S::own_lines, S::size> own;
    union {
        PaddedTile<Fragment, S::other_lines, S::size> other;
        std::conditional_t<Fragment::reads_transposed, PaddedTile<Fragment, S::other_lines, value_columns>,
                           PaddedTile<Fragment, value_columns, S::other_lines>>
            values;
    };
    typename BiasTransfer::Plain bias;

    // A product must follow before the tile is read.
    CW_DEVICE void bring_bias(const Matrix& matrix) {
        BiasTransfer transfer;
        shared_sync();
        transfer.send(bias, matrix);
        transfer.land(bias, matrix);
    }

    // sums += own_rows other_rows^T. With `has_own`, the last call left own_rows' only slice here.
    CW_DEVICE void add_product(typename S::Scores& sums, const Matrix& own_rows, const Matrix& other_rows,
                               bool has_own = false) {
        const int line = S::wave() * fragment_size;
        const auto read_own = [&](int /*row*/, int step)
                                  CW_INLINE_LAMBDA { return Fragment::read_own(own, line, step * fragment_size); };
        CW_NO_UNROLL
        for (int column = 0; column < larger(own_rows.columns, 1); column += S::size) {
            TransferOf<S::own_lines, S::size> own_transfer;
            TransferOf<S::other_lines, S::size> other_transfer;
            shared_sync();
            if (!has_own) own_transfer.send(own, own_rows.from(0, column));
            other_transfer.send(other, other_rows.from(0, column));
            if (!has_own) own_transfer.land(own, own_rows.from(0, column));
            other_transfer.land(other, other_rows.from(0, column));
            publish();
            add_scores<Fragment>(sums, read_own, other);
        }
    }

    // sums += weights rows
    template <class Output>
    CW_DEVICE void add_weighted(Output& sums, const typename S::Scores& weights, const Matrix& rows) {
        TransferOf<S::other_lines, value_columns, true> transfer;
        shared_sync();
        transfer.send(values, rows);
        transfer.land_across(values, rows);
        publish();
        chained::add_weighted<Fragment>(sums, weights, values);
    }

  private:
    static CW_DEVICE void publish() {
        await_transfers<typename S::Arch>();
        shared_sync();
    }
};

} // namespace cw::attention
