// How a wave's 16 rows of wgmma sums leave the block. Waves never wait for each other here.
#pragma once

#include "tile/hopper/persistent_tasks.hpp"
#include "tile/hopper/waiting_rows.hpp"
#include "tile/product/staging.hpp"

namespace cw {

// What an epilogue does to sums that are still in their registers, beyond its `as_dense()`. It is made before the main
// loop, so that its loads have long arrived.
template <class Final, class Form>
struct RegisterEpilogue {
    static constexpr bool leaves_rows_to_tma = true;

    CW_DEVICE RegisterEpilogue(const Final& /*epilogue*/, Origin /*origin*/) {}

    // Whether it could do its part: up to `as_dense()`, or the store too if it leaves no rows to TMA.
    template <class Sums>
    CW_DEVICE bool try_to_apply(Sums& /*sums*/, const Final& /*epilogue*/, Origin /*origin*/) const {
        return true;
    }
};

// The other epilogues seldom have a C, and spare the code.
template <class Final>
constexpr bool adds_c_in_registers = std::is_same_v<Final, Epilogue>;

// D for TMA, where the epilogue allows it: aligned 16-bit rows, a C like them, and a bias by columns at most.
template <class Tasks>
struct TmaOutput {
    TensorMap map;
    Epilogue epilogue;
    bool usable;

    template <class Schedule, class Final>
    static TmaOutput of(const Schedule& schedule, const Final& whole) {
        constexpr int64_t stride_limit = int64_t{1} << 39;
        const Epilogue epilogue = whole.as_dense();
        const OutputMatrix& d = epilogue.d;
        const OutputMatrix& c = epilogue.c;
        const OutputMatrix& bias = epilogue.bias;
        const bool takes_c = adds_c_in_registers<Final> && c.has_chunks && c.first.dtype == d.first.dtype;
        // TMA stores whole chunks, so a row must end with one.
        const bool whole_chunks = d.has_chunks && epilogue.columns % Run::length == 0;
        if (!whole_chunks || d.first.dtype == CW_F32 || larger(d.row_stride, d.batch_stride) >= stride_limit ||
            (c.present() && !takes_c) || (bias.present() && (bias.row_stride != 0 || !bias.has_chunks))) {
            return {{}, epilogue, false};
        }
        return {make_tensor_map(d.first.data, 2,
                                {{epilogue.columns, 0, piece_columns},
                                 map_axis(epilogue.rows, d.row_stride * 2, wgmma_wave_rows),
                                 map_axis(Tasks::batches(schedule), d.batch_stride * 2)}),
                epilogue, true};
    }

    CW_DEVICE void prefetch_maps() const {
        if (usable) prefetch_tensor_map(map);
    }
};

// The store of wgmma_kernel.hpp, one for the life of a wave. An epilogue whose rows TMA cannot write specialises it.
template <class Final, class Form>
class WaveStore {
    static constexpr int n = Form::Tile::n;
    static constexpr int pieces = n / piece_columns;
    using Rows = WaitingRows<pieces>;
    using Sums = float[n / 2];
    using Hook = RegisterEpilogue<Final, Form>;
    using Tasks = PersistentTasks<typename Form::Schedule, Form>;
    // fp8's second set of sums leaves no registers for rows to wait in.
    static constexpr bool defers = Hook::leaves_rows_to_tma && !Form::promotes;

  public:
    using Params = TmaOutput<Tasks>;

    union alignas(1024) Storage {
        typename Rows::Tiles rounded;
        StagingTile<32, wgmma_wave_rows, piece_columns> staging;
    };

    CW_DEVICE WaveStore(const Params& output, const Final& epilogue, Storage& storage, const Worker& worker)
        : output_(output), epilogue_(epilogue), storage_(storage),
          row_(worker.rank * Form::Tile::m + worker.wave * wgmma_wave_rows) {}

    template <class Task>
    [[nodiscard]] CW_DEVICE Hook preload(const Task& task) const {
        const Origin origin = task.origin().moved(row_, 0);
        if (output_.usable) finisher().prefetch_addends(origin, n);
        return {epilogue_, origin};
    }

    CW_DEVICE void continue_during(int step) {
        if (defers && step % Tasks::store_period == 0 && rows_.any_left()) send_some();
    }

    template <class Task>
    CW_DEVICE void take(Sums& sums, const Hook& hook, const Task& task) {
        if constexpr (defers) send_all();
        const Origin origin = task.origin().moved(row_, 0);
        if (!output_.epilogue.contains(origin)) return;
        if (task.is_partial()) return store_partial(sums, task.partial_rows(row_));
        if ((output_.usable || !Hook::leaves_rows_to_tma) && hook.try_to_apply(sums, epilogue_, origin)) {
            if constexpr (Hook::leaves_rows_to_tma) {
                rows_.keep(sums, finisher(), origin, storage_.rounded);
                if constexpr (!defers) send_all();
            }
            return;
        }
        task.with_output(epilogue_, [&](const auto& output, Origin tile)
                                        CW_INLINE_LAMBDA { finish_by_staging(sums, output, tile.moved(row_, 0)); });
    }

    // The block's shared memory must outlive TMA's reads.
    CW_DEVICE void finish() {
        if constexpr (defers) send_all();
        Rows::await_free();
    }

  private:
    [[nodiscard]] CW_DEVICE PieceEpilogue<adds_c_in_registers<Final>> finisher() const { return {output_.epilogue}; }

    // Partial sums need no staging: four lanes already hold a whole sector of a row.
    static CW_DEVICE void store_partial(const Sums& sums, PartialRows rows) {
        const int lane = opaque(thread_index()) & 31;
        CW_UNROLL
        for (int index = 0; index < n / 2; index += 2) {
            const OutputIndex at = wgmma_index(lane, index);
            if (index / 4 * 8 >= rows.columns) break;
            store(rows.first + (at.row * rows.pitch + at.column), Vector<float, 2>{sums[index], sums[index + 1]});
        }
    }

    template <class Output>
    CW_DEVICE void finish_by_staging(const Sums& sums, const Output& output, Origin origin) {
        Rows::await_free();
        CW_NO_UNROLL
        for (int piece = 0; piece < pieces; ++piece) {
            const Origin corner = origin.moved(0, piece * piece_columns);
            if (!output.contains(corner)) break;
            with_constant<pieces>(piece, [&]<class Index>(Index) CW_INLINE_LAMBDA {
                const int lane = opaque(thread_index()) & 31;
                const PieceValues values = piece_of(sums, Index::value);
                CW_UNROLL
                for (int index = 0; index < sums_a_piece; index += 2) {
                    const OutputIndex at = wgmma_index(lane, index);
                    store(storage_.staging.at(at.row, at.column), Vector<float, 2>{values[index], values[index + 1]});
                }
            });
            storage_.staging.drain(output, corner, opaque(lane_index<32>()));
        }
    }

    CW_DEVICE void send_some() { rows_.send_some(output_.map, storage_.rounded); }

    CW_DEVICE void send_all() {
        CW_NO_UNROLL
        while (rows_.any_left()) send_some();
        rows_.forget();
    }

    const Params& output_;
    const Final& epilogue_;
    Storage& storage_;
    int row_; // of the wave, within the cluster's tile
    Rows rows_;
};

} // namespace cw
