// BSR to dense: zeros everywhere, and then the blocks.
#include "dispatch/rates.hpp"
#include "ops/block_sparse/conversion/units.hpp"
#include "ops/block_sparse/item_kernel.hpp"

namespace cw::block_sparse {
namespace {

// One of `columns` units in a row of the dense form.
struct Place {
    int64_t column;
    int64_t row; // within its block
    int64_t block_row;
    int64_t batch;

    static int64_t count(const Conversion& problem, int64_t columns) {
        return problem.batches.count * problem.pattern.rows * problem.height * columns;
    }
    static CW_DEVICE Place at(const Conversion& problem, int64_t columns, int64_t index) {
        const int64_t line = index / columns;
        const int64_t panel = line / problem.height;
        return {index % columns, line % problem.height, panel % problem.pattern.rows, panel / problem.pattern.rows};
    }
};

template <class Unit>
struct ClearDense : ItemKernel {
    using Params = Conversion;

    static CW_DEVICE void run(const Conversion& problem, SharedStorage& /*shared*/, int64_t block) {
        const Place own = Place::at(problem, problem.pattern.b_blocks * problem.width, item_of(block));
        if (own.batch >= problem.batches.count) return;
        store(dense_at(problem, problem.batches.at(own.batch), own.block_row, own.row, own.column), Unit{});
    }
};

// A thread takes the same unit of each block of a block row in turn, so duplicates add in a fixed order. A block to the
// right of all before it is no duplicate, and is copied without a read.
template <class Unit>
struct PlaceBlocks : ItemKernel {
    using Params = ToDense;

    static CW_DEVICE void run(const ToDense& problem, SharedStorage& /*shared*/, int64_t block) {
        const Place own = Place::at(problem, problem.width, item_of(block));
        if (own.batch >= problem.batches.count) return;
        const Shifts batch = problem.batches.at(own.batch);
        const Range range = problem.pattern.range(batch, own.block_row);
        if (problem.bad_count != nullptr && own.row == 0 && problem.batches.opens_pattern(own.batch)) {
            problem.pattern.count_bad(problem.bad_count, batch, own.block_row, own.column, problem.width);
        }
        int64_t rightmost = -1;
        for (int64_t index = range.begin; index < range.end; ++index) {
            const auto unit = load_constant<Unit>(value_at(problem, batch, index, own.row, own.column));
            const Term term = problem.pattern.term(batch, index);
            if (!term.valid) continue;
            void* destination = dense_at(problem, batch, own.block_row, own.row, term.b * problem.width + own.column);
            term.b > rightmost ? store(destination, unit) : add(destination, unit, problem.values.first.dtype);
            rightmost = larger(rightmost, term.b);
        }
    }

  private:
    static CW_DEVICE void add(void* destination, const Unit& unit, cw_dtype dtype) {
        with_float_type(dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            if constexpr (sizeof(Unit) == chunk_bytes || sizeof(Unit) == sizeof(T)) {
                constexpr int count = sizeof(Unit) / sizeof(T);
                auto sums = to_floats(load<Vector<T, count>>(destination));
                const auto terms = to_floats(bit_cast<Vector<T, count>>(unit));
                CW_UNROLL
                for (int index = 0; index < count; ++index) sums[index] += terms[index];
                store(destination, from_floats<T>(sums));
            }
        });
    }
};

struct GeneralToDense {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const ToDense& problem) {
        return Offer::accept(2 * launch_cost + bytes_of(problem) / rates_of(device).memory_bytes);
    }

    static void launch(const Queue& queue, const ToDense& problem, void* /*workspace*/) {
        dispatch_unit(problem, [&]<class Unit>(Unit, const ToDense& units) {
            const int64_t in_a_block_column = Place::count(units, units.width);
            cw::launch<ClearDense<Unit>>(queue, ItemKernel::grid_for(in_a_block_column * units.pattern.b_blocks),
                                         units);
            cw::launch<PlaceBlocks<Unit>>(queue, ItemKernel::grid_for(in_a_block_column), units);
        });
    }
};

} // namespace

void add_to_dense_instance(Table<ToDense>& table) { table.add<GeneralToDense>("general"); }

} // namespace cw::block_sparse
