// A step's keys or values, from a cache that may be paged and of fp8.
#pragma once

#include "ops/attention/problem.hpp"
#include "platform/device/optional_load.hpp"
#include "platform/numbers/float8_instructions.hpp"
#include "tile/chained/transfer.hpp"

namespace cw::attention {

// Where a step's keys are. It is looked up a step before it is needed, so that nothing waits for the table.
template <int Keys>
struct StepPages {
    static constexpr int granules = Keys / page_granule;

    int pages[granules];

    // Only the `wanted` keys are read; the rest, and those of a page that does not exist, are zeros.
    static CW_DEVICE StepPages of(const PageTable& table, int batch, int first_key, Range wanted) {
        StepPages step;
        CW_UNROLL
        for (int granule = 0; granule < granules; ++granule) {
            const int key = first_key + granule * page_granule;
            step.pages[granule] =
                key + page_granule > wanted.begin && key < wanted.end ? table.page_of(batch, key) : -1;
        }
        return step;
    }

    [[nodiscard]] CW_DEVICE int of_row(unsigned row) const {
        int page = 0; // a chain of selections would become an array in scratch memory
        CW_UNROLL
        for (int granule = 0; granule < granules; ++granule)
            page |=
                pages[granule] & -static_cast<int>(granules == 1 || static_cast<int>(row / page_granule) == granule);
        return page;
    }
};

// One head of the keys or the values, at a step.
template <int Keys>
struct CacheRows {
    const PageTable& table;
    const StepPages<Keys>& pages;
    const View& view;
    const char* head; // its first row, or that of a packed sequence
    int first_key;
    int end_key;

    struct Row {
        const char* data;
        bool exists;
    };

    // Rows of one granule share all but the last addition.
    [[nodiscard]] CW_DEVICE Row at(unsigned row) const {
        const int page = pages.of_row(row);
        const int granule_row = table.row_of(first_key + static_cast<int>(row / page_granule * page_granule));
        const char* const granule = head + page * view.batch_bytes + granule_row * view.first.row_bytes;
        return {granule + row % page_granule * static_cast<uint32_t>(view.first.row_bytes),
                table.has(page) && first_key + static_cast<int>(row) < end_key};
    }
};

// A Transfer of `Columns` columns from `First` on. fp8 codes become the fragment's type, which holds them exactly, as
// they land. Copied asynchronously, they wait in the first half of their row, and the thread that sent them widens
// them: a copy to scattered places would ask the cache twice for each sector.
template <class Fragment, int Rows, int Columns, int Threads, bool Transposes, int First = 0>
class CacheTransfer : public Transfer<Fragment, Rows, Columns, Threads, false, Transposes, true> {
    using Base = typename CacheTransfer::Transfer;
    using Element = typename Fragment::Element;
    using Arch = typename Fragment::Arch;
    static constexpr int row_codes = Columns / chunk_bytes; // chunks of them
    static constexpr int code_copies = divide_up(Rows * row_codes, Threads);

  public:
    template <class Destination>
    CW_DEVICE void send([[maybe_unused]] Destination& tile, const CacheRows<Rows>& rows) {
        const int columns = rows.view.first.columns - First;
        const bool has_codes = is_float8(rows.view.first.dtype);
        if constexpr (Base::is_async) {
            if (has_codes) {
                return for_each_code_chunk([&](int /*copy*/, int row, int column) CW_INLINE_LAMBDA {
                    const auto [data, exists] = rows.at(row);
                    copy_chunk_async<Arch, true>(tile.at(row, column / 2), data, First + column,
                                                 exists && column < columns);
                });
            }
        }
        const auto [first_row, column] = Base::first();
        if (!Base::all_copy && first_row >= Rows) return;
        CW_UNROLL
        for (int copy = 0; copy < Base::copies; ++copy) {
            const int row = first_row + copy * Base::rows_a_copy;
            const auto [data, exists] = rows.at(row);
            const bool wanted = exists && column < columns;
            if constexpr (Base::is_async) {
                copy_chunk_async<Arch, true>(tile.at(row, column), data, 2 * (First + column), wanted);
            } else { // two lanes load each chunk of codes, so that no branch comes between the loads
                const int offset = has_codes ? (First + column) & -chunk_bytes : 2 * (First + column);
                this->chunks_[copy] = load_or_zero<Chunk>(data + offset, wanted);
            }
        }
        memory_schedule_fence();
    }

    // By whole waves, once their copies have arrived, and before they land.
    template <class Destination>
    CW_DEVICE void widen([[maybe_unused]] Destination& tile, cw_dtype dtype) {
        [[maybe_unused]] Chunk sent[code_copies] = {};
        if constexpr (Base::is_async) {
            static_assert(row_codes <= Arch::wave_size);
            for_each_code_chunk([&](int copy, int row, int column)
                                    CW_INLINE_LAMBDA { sent[copy] = load<Chunk>(tile.at(row, column / 2)); });
            wave_sync();
        }
        with_float8_decoder(dtype, [&](const auto& decode) CW_INLINE_LAMBDA {
            const auto widened = [&](uint32_t first, uint32_t second) CW_INLINE_LAMBDA {
                const auto low = decode(first), high = decode(second);
                return Chunk{pack_exact_pair<Element>(low[0], low[1]), pack_exact_pair<Element>(low[2], low[3]),
                             pack_exact_pair<Element>(high[0], high[1]), pack_exact_pair<Element>(high[2], high[3])};
            };
            if constexpr (Base::is_async) {
                // Every other four lanes start with their second half, so that eight of them cover the banks.
                const int half = loop_thread_index() / 4 % 2;
                for_each_code_chunk([&](int copy, int row, int column) CW_INLINE_LAMBDA {
                    const Chunk& codes = sent[copy];
                    const bool is_first = half == 0;
                    store(tile.at(row, column + half * run_length),
                          widened(is_first ? codes[0] : codes[2], is_first ? codes[1] : codes[3]));
                    store(tile.at(row, column + (1 - half) * run_length),
                          widened(is_first ? codes[2] : codes[0], is_first ? codes[3] : codes[1]));
                });
            } else {
                const bool is_first = Base::first().column % chunk_bytes == 0;
                CW_UNROLL
                for (Chunk& chunk : this->chunks_)
                    chunk = widened(is_first ? chunk[0] : chunk[2], is_first ? chunk[1] : chunk[3]);
            }
        });
    }

  private:
    template <class Visit>
    static CW_DEVICE void for_each_code_chunk(const Visit& visit) {
        const unsigned thread = static_cast<unsigned>(loop_thread_index()) % Threads;
        CW_UNROLL
        for (int copy = 0; copy < code_copies; ++copy) {
            const auto row = static_cast<int>(thread / row_codes) + copy * (Threads / row_codes);
            if (row < Rows) visit(copy, row, static_cast<int>(thread % row_codes * chunk_bytes));
        }
    }
};

} // namespace cw::attention
