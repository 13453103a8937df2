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

template <int N>
class alignas(1024) WaveOutput {
  public:
    using Sums = float[N / 2];

    // Hands the rows to the copy engine, which stores them while the wave starts on its next tile.
    CW_DEVICE void finish_by_boxes(const Sums& sums, const Epilogue& epilogue, const TensorMap& map, Origin origin) {
        const int lane = opaque(thread_index()) & 31;
        CW_UNROLL
        for (int piece = 0; piece < pieces; ++piece) {
            const Origin corner = origin.moved(0, piece * BoxOutput::columns);
            Piece values;
            CW_UNROLL
            for (int index = 0; index < per_piece; ++index) {
                values[index] = epilogue.alpha * sums[piece * per_piece + index];
            }
            if (epilogue.bias.present()) add_bias(values, epilogue, corner, lane);
            activate(epilogue.activation, values);
            const auto pairs = epilogue.d.first.dtype == CW_F16 ? bit_cast<Pairs>(from_floats<Half>(values))
                                                                : bit_cast<Pairs>(from_floats<BFloat16>(values));

            Box& box = boxes_[piece % 2];
            await_free<(pieces > 1 ? 1 : 0)>();
            CW_UNROLL
            for (int square = 0; square < BoxOutput::columns / 16; ++square) {
                store_matrices(box.at({lane % 16, lane / 16 * 8}, {0, square * 16}), pairs[square]);
            }
            fence_for_async_reads();
            wave_sync();
            if (lane == 0) {
                store_box(map, static_cast<int>(corner.column), static_cast<int>(corner.row),
                          static_cast<int>(corner.batch), &box);
            }
        }
    }

    template <class Output>
    CW_DEVICE void finish_by_slab(const Sums& sums, const Output& output, Origin origin) {
        await_free<0>();
        CW_NO_UNROLL
        for (int piece = 0; piece < pieces; ++piece) {
            const Origin corner = origin.moved(0, piece * BoxOutput::columns);
            if (!output.contains(corner)) break;
            with_constant<pieces>(piece, [&]<class Index>(Index) CW_INLINE_LAMBDA { put(sums, Index::value); });
            slab_.drain(output, corner, opaque(lane_index<32>()));
        }
    }

    // Before the block ends, with none pending: its shared memory must outlive the engine's reads.
    template <int Pending>
    static CW_DEVICE void await_free() {
        wait_box_stores<Pending>();
        wave_sync();
    }

  private:
    static constexpr int pieces = N / BoxOutput::columns;
    static constexpr int per_piece = BoxOutput::columns / 2;
    using Atom = WgmmaAtom<Half, N>;
    using Piece = Vector<float, per_piece>;
    using Pairs = Vector<Words4, per_piece / 8>;
    using Box = SharedTile<Half, BoxOutput::rows>;

    static CW_DEVICE void add_bias(Piece& values, const Epilogue& epilogue, Origin corner, int lane) {
        with_float_type(epilogue.bias.first.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const T* bias = static_cast<const T*>(epilogue.bias.at(corner.batch, 0, corner.column).data);
            const int columns = within_tile(epilogue.columns - corner.column, BoxOutput::columns);
            CW_UNROLL
            for (int index = 0; index < per_piece; index += 4) {
                const int column = Atom::d_index(lane, index).column;
                const auto pair = to_floats(column < columns ? load<Vector<T, 2>>(bias + column) : Vector<T, 2>{});
                CW_UNROLL
                for (int next = 0; next < 4; ++next) values[index + next] += pair[next % 2];
            }
        });
    }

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
        Box boxes_[2];
        Slab<32, BoxOutput::rows, BoxOutput::columns> slab_;
    };
};

} // namespace cw
