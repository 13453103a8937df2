// What Hopper's kernels share. They are persistent and warp-specialised: one thread of the last warpgroup takes tiles
// from a queue and drives the copy engine, and two or three warpgroups own 64 lines each. A wave's wgmma sums are laid
// out as a row of MmaSquares, so all of scores.hpp serves here too.
#pragma once

#include "ops/attention/plan.hpp"
#include "ops/attention/scores.hpp"
#include "ops/attention/tiles.hpp"
#include "platform/device/hopper_instructions.hpp"
#include "platform/host/launch.hpp"
#include "tile/hopper/ring.hpp"
#include "tile/hopper/wgmma_atom.hpp"

namespace cw::attention {

template <int Groups>
struct WgmmaGroups : KernelDefaults {
    using Arch = Hopper;
    static constexpr int group_lines = 64;
    static constexpr int own_lines = Groups * group_lines;
    static constexpr int consumer_threads = Groups * warpgroup_threads;
    static constexpr int consumer_waves = consumer_threads / 32;
    static constexpr int threads = consumer_threads + warpgroup_threads;
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;

    // Named barriers: each is the first of a run, one for each warpgroup.
    static constexpr int turn_barrier = 1;
    static constexpr int group_barrier = 4;
    static_assert(Groups == 2 || Groups == 3);

    template <class Produce, class Consume>
    static CW_DEVICE void specialise(const Produce& produce, const Consume& consume) {
        const int wave = wave_uniform(wave_index<32>());
        if (wave >= consumer_waves) {
            shrink_registers<Groups == 2 ? 40 : 32>();
            if (thread_index() == consumer_threads) produce();
        } else {
            grow_registers<Groups == 2 ? 232 : 160>();
            consume(wave);
        }
    }
};

using WgmmaShape = WgmmaGroups<2>;

// As the copy engine writes it and wgmma reads it: panels of 64 columns, whose rows are swizzled.
template <class T, int Rows, int Columns>
struct alignas(1024) PanelTile {
    static constexpr int rows = Rows, columns = Columns;
    static constexpr int panel_size = Rows * step_bytes;
    static constexpr int panels = Columns / panel_outer;

    char bytes[panels * panel_size];

    CW_DEVICE char* at(unsigned row, unsigned column) {
        return bytes + column / panel_outer * panel_size + row * step_bytes +
               (column % panel_outer * 2 ^ row % 8 * chunk_bytes);
    }

    // wgmma's name for the tile from a row and a panel on, and from there to a later square.
    [[nodiscard]] CW_DEVICE uint64_t descriptor(int row = 0, int panel = 0) const {
        return wgmma_descriptor(bytes + panel * panel_size + row * step_bytes, panel_size);
    }
    static CW_DEVICE constexpr int along(int squares) { return (squares / 4 * panel_size + squares % 4 * 32) / 16; }
    static CW_DEVICE constexpr int down(int squares) { return squares * square * step_bytes / 16; }

    // By a warpgroup. Rows past a sequence's end hold another's data, and 0 times NaN would spread it.
    CW_DEVICE void clear_from(int row, int group) {
        constexpr int row_chunks = step_bytes / chunk_bytes;
        CW_NO_UNROLL
        for (int chunk = row * row_chunks + opaque(thread_index()) % warpgroup_threads; chunk < Rows * row_chunks;
             chunk += warpgroup_threads) {
            CW_UNROLL
            for (int panel = 0; panel < panels; ++panel)
                store(bytes + panel * panel_size + chunk * chunk_bytes, Chunk{});
        }
        fence_for_async_reads();
        group_sync<warpgroup_threads>(WgmmaShape::group_barrier + group);
    }
};

// A View for the copy engine.
struct BoxView {
    TensorMap map;
    int head_step; // 0 along an axis that is broadcast
    int batch_step;

    static bool takes(const View& view) {
        const Matrix& first = view.first;
        return first.has_chunks && first.rows > 0 && first.columns > 0 && (first.row_bytes != 0 || first.rows == 1) &&
               larger(view.head_bytes, view.batch_bytes) < int64_t{1} << 40;
    }

    static BoxView make(const View& view, int batches, int heads, int box_rows) {
        const auto axis = [](int size, int64_t bytes, int box) {
            return bytes == 0 ? TensorMapAxis{1, chunk_bytes, box} : TensorMapAxis{size, bytes, box};
        };
        return {make_tensor_map(view.first.data, 2,
                                {{view.first.columns, 0, panel_outer},
                                 axis(view.first.rows, view.first.row_bytes, box_rows),
                                 axis(heads, view.head_bytes, 1),
                                 axis(batches, view.batch_bytes, 1)}),
                view.head_bytes != 0 ? 1 : 0, view.batch_bytes != 0 ? 1 : 0};
    }

    static BoxView of_bias(const Inputs& in, int box_rows) {
        return in.bias_in_tiles ? make(in.bias, in.batches, in.heads, box_rows) : BoxView{};
    }

    template <class Tile>
    CW_DEVICE void fetch(Tile& tile, int batch, int head, int row, int column, TransactionBarrier& done) const {
        CW_UNROLL
        for (int panel = 0; panel < Tile::panels; ++panel) {
            tma_load(tile.bytes + panel * Tile::panel_size, map, column + panel * panel_outer, row, head * head_step,
                     batch * batch_step, done);
        }
    }
};

// Null if the copy engine can fetch all the inputs.
inline const char* box_refusal(const Inputs& in, std::initializer_list<const View*> others) {
    bool takes = in.batches > 0 && in.heads > 0 && (!in.bias_in_tiles || BoxView::takes(in.bias));
    for (const View* view : {&in.q, &in.k, &in.v}) takes = takes && BoxView::takes(*view);
    for (const View* view : others) takes = takes && BoxView::takes(*view);
    return takes ? nullptr : "it needs distinct rows of whole, aligned 16-byte chunks";
}

// A launch's tiles, which blocks take as they become free. Which block takes one does not change its result.
struct TileQueue {
    Order order;
    uint32_t* taken; // starts at 0
    uint32_t blocks;

    static TileQueue make(const Device& device, const Order& order, uint32_t* taken) {
        return {order, taken, static_cast<uint32_t>(smaller<int64_t>(order.count(), device.compute_units))};
    }
};

// What the producer tells the consumers of a tile.
struct Job {
    Place place; // a negative tile ends the block
    Span queries;
    Span keys;
};

// Hands each job over together with its own lines.
template <class Shape>
class JobRing {
  public:
    CW_DEVICE void initialize() { ring_.initialize(Shape::consumer_waves); }

    // `fetch(job, barrier)` must start `bytes` of copies on the barrier, and then go on to the walked tiles.
    template <bool OwnsKeys, class Fetch>
    CW_DEVICE void produce(const TileQueue& queue, const Inputs& in, int64_t block, int bytes, const Fetch& fetch) {
        RingCursor<1> cursor;
        CW_NO_UNROLL
        for (auto index = static_cast<uint32_t>(block); index < queue.order.count();
             index = queue.blocks + atomic_add(queue.taken, 1U)) {
            const Place place = queue.order.at(index);
            const Job job{place, in.queries.of(place.batch), in.keys.of(place.batch)};
            if (place.tile * Shape::own_lines >= (OwnsKeys ? job.keys : job.queries).room) continue;
            // The job that had this slot was read before the release that the last acquire waited for.
            jobs_[cursor.parity] = job;
            fetch(job, ring_.acquire(cursor, bytes));
            cursor.advance();
        }
        jobs_[cursor.parity].place.tile = -1;
        ring_.acquire(cursor, 0);
    }

    // `work(job)` must call `release` once, when it has finished with the own lines.
    template <class Work>
    CW_DEVICE void consume(const Work& work) {
        CW_NO_UNROLL
        for (RingCursor<1> cursor;; cursor.advance()) {
            ring_.await(cursor);
            const Job& posted = jobs_[cursor.parity];
            const int tile = wave_uniform(posted.place.tile);
            if (tile < 0) return;
            work(Job{{wave_uniform(posted.place.batch), wave_uniform(posted.place.head), tile},
                     uniform(posted.queries),
                     uniform(posted.keys)});
        }
    }

    CW_DEVICE void release() {
        wave_sync();
        ring_.release(0);
    }

  private:
    RingBarriers<1, 1> ring_;
    Job jobs_[2];
};

// A wave's row of squares, as wgmma's sums and as its operand.
template <int Columns>
using SquareRow = float[Columns / square][8];
template <int Columns>
using OperandRow = Words4[Columns / square];

template <int Count>
CW_DEVICE auto& flat(float (&sums)[Count][8]) {
    return reinterpret_cast<float(&)[Count * 8]>(sums);
}

template <class T, int Count>
CW_DEVICE void to_operands(Words4 (&operands)[Count], const float (&sums)[Count][8]) {
    CW_UNROLL
    for (int column = 0; column < Count; ++column) operands[column] = MmaSquare<T>::to_operand(sums[column]);
}

// Starts scores = own other^T for a warpgroup's lines. They stay in shared memory: CUDA 13.0's assembler may overwrite
// a register operand of wgmma that has to last from one turn of a loop to the next.
template <class T, int OwnLines, int Rows, int Columns>
CW_DEVICE void start_scores(SquareRow<Rows>& scores, const PanelTile<T, OwnLines, Columns>& own, int group,
                            const PanelTile<T, Rows, Columns>& other) {
    const uint64_t first_own = own.descriptor(group * WgmmaShape::group_lines);
    const uint64_t first_other = other.descriptor();
    wgmma_fence();
    CW_UNROLL
    for (int step = 0; step < Columns / square; ++step) {
        wgmma<T, T, Rows>(flat(scores), first_own + own.along(step), first_other + other.along(step), step > 0);
    }
    wgmma_commit();
}

// Starts sums += weights other.
template <class T, int Rows, int Columns>
CW_DEVICE void start_weighted(SquareRow<Columns>& sums, const OperandRow<Rows>& weights,
                              const PanelTile<T, Rows, Columns>& other) {
    const uint64_t first = other.descriptor();
    pin_registers(flat(sums));
    wgmma_fence();
    CW_UNROLL
    for (int step = 0; step < Rows / square; ++step)
        wgmma<T, Columns, true>(flat(sums), weights[step], first + other.down(step), true);
    wgmma_commit();
}

// Waits for all but the latest `Pending` products, among them the one into `sums`.
template <int Pending, int Count>
CW_DEVICE void await_product(float (&sums)[Count][8]) {
    wgmma_wait<Pending>();
    pin_registers(flat(sums));
}

// A wave's 16 rows leave through here as whole chunks.
template <class T>
class ChunkSlab {
    using Square = MmaSquare<T>;

  public:
    template <int Count>
    CW_DEVICE void write(const float (&sums)[Count][8], const Vector<float, 2>& factors, const Matrix& matrix) {
        const int lane = opaque(thread_index()) & 31;
        const int column = lane % 8 * run_length;
        char* const first = matrix.data + lane / 8 * matrix.row_bytes + column * sizeof(T);
        CW_UNROLL
        for (int panel = 0; panel < Count / 4; ++panel) {
            CW_UNROLL
            for (int part = 0; part < 4; ++part) {
                float scaled[8];
                CW_UNROLL
                for (int element = 0; element < 8; ++element)
                    scaled[element] = sums[4 * panel + part][element] * factors[Square::slot(element)];
                store_matrices(tile_.at(lane % square, part * square + lane / square * 8), Square::to_operand(scaled));
            }
            wave_sync();
            CW_UNROLL
            for (int row = 0; row < square; row += 4) {
                const auto chunk = load<Chunk>(tile_.at(row + lane / 8, column));
                if (row + lane / 8 < matrix.rows && panel * panel_outer + column < matrix.columns) {
                    store(first + row * matrix.row_bytes + panel * step_bytes, chunk);
                }
            }
            wave_sync();
        }
    }

  private:
    Tile<Square, square, panel_outer> tile_;
};

} // namespace cw::attention
