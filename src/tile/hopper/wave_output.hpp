// How a wave's 16 rows of wgmma sums leave the block. Waves never wait for each other here.
#pragma once

#include "tile/hopper/box_source.hpp"
#include "tile/product/slab.hpp"

namespace cw {

// D for the copy engine, where the epilogue allows it: aligned 16-bit rows, no C, and a bias by columns at most.
struct BoxOutput {
    static constexpr int rows = 16;
    static constexpr int columns = 64;

    TensorMap map;
    bool usable;

    static BoxOutput make(const Epilogue& epilogue, int64_t batches) {
        constexpr int64_t stride_limit = int64_t{1} << 39;
        const OutputMatrix& d = epilogue.d;
        const OutputMatrix& bias = epilogue.bias;
        // The engine stores whole chunks, so a row must end with one.
        const bool whole_chunks = d.has_chunks && epilogue.columns % Run::length == 0;
        if (!whole_chunks || d.first.dtype == CW_F32 || larger(d.row_stride, d.batch_stride) >= stride_limit ||
            epilogue.c.present() || (bias.present() && (bias.row_stride != 0 || !bias.has_chunks))) {
            return {{}, false};
        }
        return {make_matrix_map(d.first.data, 2, {epilogue.columns, 0, columns},
                                {epilogue.rows, d.row_stride * 2, rows}, batches, d.batch_stride * 2),
                true};
    }
};

// A wave's own 4 KiB of shared memory.
template <int N>
class alignas(1024) WaveOutput {
  public:
    using Sums = float[N / 2];
    using Atom = WgmmaAtom<Half, N>;
    static constexpr int pieces = N / BoxOutput::columns;
    static constexpr int per_piece = BoxOutput::columns / 2;
    static constexpr int boxes = smaller(pieces, 2);
    using Piece = Vector<Words4, per_piece / 8>; // rounded to 16 bits

    // Starts the copy engine on the first `boxes` of `rounded`.
    CW_DEVICE void send(const Piece* rounded, const TensorMap& map, int batch, int row, int column) {
        const int lane = opaque(thread_index()) & 31;
        await_free();
        CW_UNROLL
        for (int box = 0; box < boxes; ++box) {
            CW_UNROLL
            for (int square = 0; square < BoxOutput::columns / 16; ++square) {
                store_matrices(boxes_[box].at({lane % 16, lane / 16 * 8}, {0, square * 16}), rounded[box][square]);
            }
        }
        fence_for_async_reads();
        wave_sync();
        if (!elect_one()) return;
        CW_UNROLL
        for (int box = 0; box < boxes; ++box) {
            tma_store(map, column + box * BoxOutput::columns, row, batch, &boxes_[box]);
        }
    }

    // For any Output; see slab.hpp.
    template <class Output>
    CW_DEVICE void finish_by_slab(const Sums& sums, const Output& output, Origin origin) {
        await_free();
        CW_NO_UNROLL
        for (int piece = 0; piece < pieces; ++piece) {
            const Origin corner = origin.moved(0, piece * BoxOutput::columns);
            if (!output.contains(corner)) break;
            with_constant<pieces>(piece, [&]<class Index>(Index) CW_INLINE_LAMBDA { put(sums, Index::value); });
            slab_.drain(output, corner, opaque(lane_index<32>()));
        }
    }

    // Partial sums need no slab: four lanes already hold a whole sector of a row. `first` is the wave's first row.
    static CW_DEVICE void store_partial(const Sums& sums, float* first) {
        const int lane = opaque(thread_index()) & 31;
        CW_UNROLL
        for (int index = 0; index < N / 2; index += 2) {
            const OutputIndex at = Atom::d_index(lane, index);
            store(first + (at.row * N + at.column), Vector<float, 2>{sums[index], sums[index + 1]});
        }
    }

    // Also before the block ends: its shared memory must outlive the engine's reads.
    static CW_DEVICE void await_free() {
        wait_tma_stores<0>();
        wave_sync();
    }

  private:
    CW_DEVICE void put(const Sums& sums, int piece) {
        const int lane = opaque(thread_index()) & 31;
        CW_UNROLL
        for (int index = 0; index < per_piece; index += 2) {
            const OutputIndex at = Atom::d_index(lane, index);
            const int first = piece * per_piece + index;
            store(slab_.at(at.row, at.column), Vector<float, 2>{sums[first], sums[first + 1]});
        }
    }

    union {
        SharedTile<Half, BoxOutput::rows> boxes_[boxes];
        Slab<32, BoxOutput::rows, BoxOutput::columns> slab_;
    };
};

// A wave's finished rows, rounded and waiting in spare registers. Every block ends its tile at the same moment, and
// the L2 takes microseconds to absorb them all; held here, they trickle out behind the next tile's products instead.
template <int N>
class PendingRows {
  public:
    using Output = WaveOutput<N>;

    [[nodiscard]] CW_DEVICE bool empty() const { return pieces_left_ == 0; }

    CW_DEVICE void take(const typename Output::Sums& sums, const Epilogue& epilogue, Origin origin) {
        // The plain product has a path of its own, as jumping over the other's code costs instruction fetches.
        const bool is_f16 = epilogue.d.first.dtype == CW_F16;
        if (!epilogue.bias.present() && epilogue.activation == CW_ACTIVATION_NONE) {
            is_f16 ? take_scaled<Half>(sums, epilogue.alpha) : take_scaled<BFloat16>(sums, epilogue.alpha);
        } else {
            CW_UNROLL
            for (int piece = 0; piece < Output::pieces; ++piece) {
                Values values = scaled(sums, piece, epilogue.alpha);
                if (epilogue.bias.present()) add_bias(values, epilogue, origin.moved(0, piece * BoxOutput::columns));
                activate(epilogue.activation, values);
                rounded_[piece] = is_f16 ? round<Half>(values) : round<BFloat16>(values);
            }
        }
        batch_ = static_cast<int>(origin.batch);
        row_ = static_cast<int>(origin.row);
        column_ = static_cast<int>(origin.column);
        pieces_left_ = Output::pieces;
    }

    // Sends as much as the wave's shared memory holds.
    CW_DEVICE void send_some(Output& output, const TensorMap& map) {
        output.send(rounded_, map, batch_, row_, column_);
        column_ += Output::boxes * BoxOutput::columns;
        pieces_left_ -= Output::boxes;
        CW_UNROLL
        for (int piece = Output::boxes; piece < Output::pieces; ++piece) {
            rounded_[piece - Output::boxes] = rounded_[piece];
        }
    }

    // From a main loop: seldom enough that the last pieces have left the shared memory.
    CW_DEVICE void send_during(int step, Output& output, const TensorMap& map) {
        if (step % 4 == 0 && !empty()) send_some(output, map);
    }

    CW_DEVICE void send_all(Output& output, const TensorMap& map) {
        CW_NO_UNROLL
        while (!empty()) send_some(output, map);
        CW_UNROLL
        for (auto& piece : rounded_) piece = {}; // so that the compiler knows that the registers are free
    }

  private:
    static_assert(Output::pieces % Output::boxes == 0);

    using Values = Vector<float, Output::per_piece>;

    static CW_DEVICE Values scaled(const typename Output::Sums& sums, int piece, float alpha) {
        Values values;
        CW_UNROLL
        for (int index = 0; index < Output::per_piece; ++index) {
            values[index] = alpha * sums[piece * Output::per_piece + index];
        }
        return values;
    }

    template <class T>
    static CW_DEVICE typename Output::Piece round(const Values& values) {
        return bit_cast<typename Output::Piece>(from_floats<T>(values));
    }

    template <class T>
    CW_DEVICE void take_scaled(const typename Output::Sums& sums, float alpha) {
        CW_UNROLL
        for (int piece = 0; piece < Output::pieces; ++piece) rounded_[piece] = round<T>(scaled(sums, piece, alpha));
        keep_apart<std::is_same_v<T, Half>>();
    }

    static CW_DEVICE void add_bias(Values& values, const Epilogue& epilogue, Origin corner) {
        const int lane = opaque(thread_index()) & 31;
        const int columns = within_tile(epilogue.columns - corner.column, BoxOutput::columns);
        with_float_type(epilogue.bias.first.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const T* bias = static_cast<const T*>(epilogue.bias.at(corner.batch, 0, corner.column).data);
            CW_UNROLL
            for (int index = 0; index < Output::per_piece; index += 4) {
                const int column = Output::Atom::d_index(lane, index).column;
                const auto pair = to_floats(column < columns ? load<Vector<T, 2>>(bias + column) : Vector<T, 2>{});
                CW_UNROLL
                for (int next = 0; next < 4; ++next) values[index + next] += pair[next % 2];
            }
        });
    }

    typename Output::Piece rounded_[Output::pieces] = {};
    int pieces_left_ = 0;
    int batch_ = 0;
    int row_ = 0;
    int column_ = 0;
};

} // namespace cw
