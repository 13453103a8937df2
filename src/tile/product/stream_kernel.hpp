// The product kernel for a few rows, which reading B bounds. Each value of B is used once, so it goes from memory
// straight to the registers of the matrix instruction. A block's waves take the steps of k in turn and add their sums
// in shared memory: so a narrow tile fills the chip, with no second launch.
//
// The product is transposed, as B is the larger side of the instruction.
#pragma once

#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/atoms/register_tile.hpp"
#include "tile/product/dense_operand.hpp"
#include "tile/product/product.hpp"
#include "tile/product/tiles.hpp"

namespace cw {

// Each wave loads `Batch` steps before it multiplies the first.
template <class Unit, int M, int N, int Batch, int Resident, int EfficiencyPercent>
struct StreamTile : Tile<Unit, M, N, 1, 1> {
    static constexpr int batch = Batch, waves = 8;
    static constexpr int resident = Resident, steps_in_flight = waves * Batch;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

template <class Tile>
concept Streams = requires { Tile::batch; };

// How a wave holds a step of some lines. `slots` lanes share a line; any order of its k will do that both sides have.
template <class Atom>
struct StreamLanes {
    static constexpr int slots = Atom::k / (sizeof(typename Atom::B) / 2);
    static constexpr int chunks = step_bytes / chunk_bytes / slots;  // of a lane's line
    static constexpr int column_lines = LoadsByMatrix<Atom> ? 2 : 1; // of B's 16, which lie 8 apart
    using Line = Vector<uint32_t, 4 * chunks>;
    using Columns = Vector<Line, column_lines>;

    static CW_DEVICE int lane() { return lane_index<Atom::Arch::wave_size>(); }
    static CW_DEVICE int line() { return Atom::b_index(lane(), 0).outer; }
    static CW_DEVICE int slot() { return LoadsByMatrix<Atom> ? lane() % slots : lane() / 16 % slots; }
};

// Reads a lane's part of a k-major matrix's lines. Unless it is to be `Contiguous`, the lanes take the chunks in turn.
template <class Atom, bool Contiguous, bool Streaming = false>
class StreamLines {
    using Lanes = StreamLanes<Atom>;

  public:
    CW_DEVICE StreamLines(const MatrixView& view, Start start, int lines)
        : origin_(static_cast<const char*>(view.data) +
                  2 * (start.batch * view.batch_stride + start.outer * view.outer_stride)),
          line_bytes_(static_cast<uint32_t>(2 * view.outer_stride)), depth_(static_cast<int>(view.depth)),
          lines_(within_tile(view.outer - start.outer, lines)) {}

    [[nodiscard]] CW_DEVICE typename Lanes::Line fetch(int first_line, int step) const {
        Vector<Chunk, Lanes::chunks> chunks;
        const int line = first_line + Lanes::line();
        CW_UNROLL
        for (int index = 0; index < Lanes::chunks; ++index) {
            const int chunk = Contiguous ? Lanes::slot() * Lanes::chunks + index : index * Lanes::slots + Lanes::slot();
            const char* const base = origin_ + int64_t{step} * step_bytes;
            const uint32_t offset = line * line_bytes_ + chunk * chunk_bytes;
            const bool wanted = line < lines_ && chunk * per_chunk<Half> < depth_ - step * step_depth<Half>;
            // Where there are scalar registers, a buffer load spares the branch.
            if constexpr (Streaming && !all_have<typename Atom::Arch, feature::scalar_registers>) {
                chunks[index] = wanted ? load_streaming<Chunk>(base + offset) : Chunk{};
            } else {
                chunks[index] = load_chunk_or_zero(base, offset, wanted);
            }
        }
        return bit_cast<typename Lanes::Line>(chunks);
    }

  private:
    const char* origin_;
    uint32_t line_bytes_;
    int depth_;
    int lines_;
};

// An operand B specialises this. `fetch` starts the loads of 16 columns, which read as zeros past the last step.
template <class Operand, class Atom>
class StreamSource;

template <class T, class Atom>
class StreamSource<DenseOperand<T>, Atom> {
    using Lanes = StreamLanes<Atom>;

  public:
    using View = MatrixView;
    using Fetched = typename Lanes::Columns;
    static constexpr bool is_contiguous = false;

    CW_DEVICE StreamSource(const View& view, Start start, int columns) : lines_(view, start, columns) {}

    [[nodiscard]] CW_DEVICE Fetched fetch(int first_column, int step) const {
        Fetched columns;
        CW_UNROLL
        for (int line = 0; line < Lanes::column_lines; ++line)
            columns[line] = lines_.fetch(first_column + 8 * line, step);
        return columns;
    }

    static CW_DEVICE Fetched unpack(const Fetched& fetched) { return fetched; }

  private:
    StreamLines<Atom, is_contiguous, true> lines_;
};

template <class Tile, class Atom, class B, class Final>
struct StreamKernel {
    using Arch = typename Atom::Arch;
    using Lanes = StreamLanes<Atom>;
    using Source = StreamSource<B, Atom>;
    using Params = ProductArguments<MatrixView, typename Source::View, TileSchedule, Final>;
    static constexpr int threads = Tile::waves * Arch::wave_size;
    static constexpr int resident_blocks = Tile::resident;
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;
    static constexpr int row_atoms = Tile::m / Atom::n, column_atoms = Tile::n / Atom::m;
    using TransposedSums = Sums<Atom, Tile::n, Tile::m>;
    static_assert(Tile::m * Tile::n <= threads * Run::length);

    struct SharedStorage {
        float sums[Tile::waves][Tile::m][Tile::n + 4];
    };

    template <class Arguments>
    static void launch(const Queue& queue, const Arguments& arguments, int64_t blocks, int /*pair*/) {
        cw::launch<StreamKernel>(queue, {blocks}, {arguments.a, arguments.b, arguments.schedule, arguments.epilogue});
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        admit_next_launch();
        const Origin tile = origin_of(params.schedule, block);
        const StreamLines<Atom, Source::is_contiguous> a(params.a, {tile.batch, tile.row}, Tile::m);
        const Source b(params.b, {tile.batch, tile.column}, Tile::n);
        const int wave = wave_uniform(wave_index<Arch::wave_size>());
        TransposedSums sums;
        CW_NO_UNROLL
        for (int first = wave; first < params.schedule.steps; first += Tile::steps_in_flight) {
            typename Source::Fetched columns[Tile::batch][column_atoms];
            typename Lanes::Line rows[Tile::batch][row_atoms];
            CW_UNROLL
            for (int turn = 0; turn < Tile::batch; ++turn) {
                CW_UNROLL
                for (int atom = 0; atom < column_atoms; ++atom)
                    columns[turn][atom] = b.fetch(atom * Atom::m, first + turn * Tile::waves);
                CW_UNROLL
                for (int atom = 0; atom < row_atoms; ++atom)
                    rows[turn][atom] = a.fetch(atom * Atom::n, first + turn * Tile::waves);
            }
            schedule_fence(); // or AMD's compiler puts each load just before its use
            CW_UNROLL
            for (int index = 0; index < Tile::batch * column_atoms; ++index) {
                const int turn = index / column_atoms, atom = index % column_atoms;
                multiply(sums.values[atom], Source::unpack(columns[turn][atom]), rows[turn]);
            }
        }
        leave(shared.sums[wave], sums);
        shared_sync();
        finish(params.epilogue, shared, origin_of(reread(params).schedule, block)); // the loop has no registers for it
    }

  private:
    static CW_DEVICE Origin origin_of(const TileSchedule& schedule, int64_t block) {
        return schedule.origin_of(schedule.locate(static_cast<int>(block)));
    }

    static CW_DEVICE void multiply(typename Atom::D (&sums)[row_atoms], const typename Lanes::Columns& columns,
                                   const typename Lanes::Line (&rows)[row_atoms]) {
        constexpr int parts = step_depth<Half> / Atom::k;
        using Parts = Vector<typename Atom::B, parts>;
        CW_UNROLL
        for (int part = 0; part < parts; ++part) {
            typename Atom::A operand;
            CW_UNROLL
            for (int word = 0; word < static_cast<int>(sizeof operand) / 4; ++word) {
                operand[word] =
                    columns[word % Lanes::column_lines][part * 4 * Lanes::chunks / parts + word / Lanes::column_lines];
            }
            CW_UNROLL
            for (int atom = 0; atom < row_atoms; ++atom)
                sums[atom] = Atom::multiply(operand, bit_cast<Parts>(rows[atom])[part], sums[atom]);
        }
    }

    static CW_DEVICE void leave(float (&tile)[Tile::m][Tile::n + 4], const TransposedSums& sums) {
        CW_UNROLL
        for (int atom = 0; atom < column_atoms * row_atoms; ++atom) {
            const int column = atom / row_atoms, row = atom % row_atoms;
            CW_UNROLL
            for (int element = 0; element < TransposedSums::per_atom; ++element) {
                const OutputIndex index = Atom::d_index(Lanes::lane(), element);
                tile[row * Atom::n + index.column][column * Atom::m + index.row] = sums.values[column][row][element];
            }
        }
    }

    static CW_DEVICE void finish(const Final& epilogue, const SharedStorage& shared, Origin tile) {
        const Run run = Run::at(thread_index(), Tile::n, epilogue.runs_along_rows(tile, Tile::n));
        if (run.row >= Tile::m) return;
        const int stride = run.along_row ? 1 : Tile::n + 4;
        Run::Values totals = {};
        CW_UNROLL
        for (const auto& of_wave : shared.sums) {
            const float* const first = &of_wave[0][0] + run.row * (Tile::n + 4) + run.column;
            CW_UNROLL
            for (int index = 0; index < Run::length; ++index) totals[index] += first[index * stride];
        }
        epilogue.finish(tile, run, totals);
    }
};

} // namespace cw
