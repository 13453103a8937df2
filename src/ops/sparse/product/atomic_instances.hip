// Entries in any order, each added straight to c. Nothing is sorted, and so the order of a sum is not fixed.
#include "ops/sparse/entry_rows.hpp"
#include "ops/sparse/product/methods.hpp"

namespace cw::sparse {

template <class Scalar>
CW_DEVICE void add_to(Scalar* address, Scalar term) {
    if constexpr (is_complex<Scalar>) {
        atomic_add(&address->real, term.real);
        atomic_add(&address->imaginary, term.imaginary);
    } else {
        atomic_add(address, term);
    }
}

template <class Scalar>
struct AtomicKernel : ItemKernel {
    using Types = AnyTypes<Scalar>;
    struct Params {
        Operands<Scalar> operands;
        int lane_shift; // log2 of the lanes that share an entry, along the columns of c
        int64_t entry_blocks;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Operands<Scalar>& operands = params.operands;
        const Matrix& a = operands.a;
        const Place place = place_of(block, 1, params.entry_blocks);
        const int64_t batch = place.batch;
        const int64_t entry = item_of(place.second) >> params.lane_shift;
        if (entry >= a.entries) return;
        const int64_t row = a.rows.at(entry, batch);
        const int64_t inner = a.columns.at(entry, batch);
        Scalar value;
        Types::with_stored(a.values.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            value = operands.alpha * convert<Scalar>(view_of<T>(a.values, batch).read_once(entry));
        });
        const int lanes = 1 << params.lane_shift;
        const int first_column = thread_index() & (lanes - 1);
        if (!in_range(row, a.row_count) || !in_range(inner, a.column_count)) {
            if (a.bad_count != nullptr && is_first_reading(a, batch, first_column)) {
                add_to_counter(a.bad_count, int{has_bad_coordinates(a, batch, entry)});
            }
            return;
        }
        if (entry >= end_of(a, a.batches > 1 ? batch : 0)) return;

        CW_NO_UNROLL
        for (int64_t column = first_column; column < operands.c.columns; column += lanes) {
            Scalar factor;
            Types::with_stored(operands.b.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
                factor = convert<Scalar>(load_constant<T>(element_of<T>(operands.b, batch, inner, column)));
            });
            add_to(element_of<Scalar>(operands.c, batch, row, column), value * factor);
        }
    }
};

using ScatteredRows = EntryRows<int32_t, ItemKernel::threads, 8>;

// Searches the offsets for every block of the next kernel, which would spend half of its time on that.
struct FindScatterBounds : ItemKernel {
    struct Params {
        Matrix a;
        int64_t* bounds;
        int64_t count;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const int64_t index = item_of(block) / ScatteredRows::searchers;
        const int64_t bound = ScatteredRows::bound_at(params.a, index * ScatteredRows::span);
        if (index < params.count && thread_index() % ScatteredRows::searchers == 0) params.bounds[index] = bound;
    }
};

// CSR's transpose times one vector, straight from the offsets. `a` is the matrix as it is stored.
template <class Scalar>
struct ScatterKernel : ItemKernel {
    using SharedStorage = ScatteredRows;
    static constexpr int per_thread = ScatteredRows::span / threads;

    struct Params {
        Operands<Scalar> operands;
        const int64_t* bounds;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& rows, int64_t block) {
        const Operands<Scalar>& operands = params.operands;
        const Matrix& a = operands.a;
        const int64_t begin = block * SharedStorage::span;
        const int left = static_cast<int>(smaller<int64_t>(a.entries - begin, SharedStorage::span)) - thread_index();
        const auto each_step = [&](const auto& visit) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int step = 0; step < per_thread; ++step) visit(step, step * threads < left);
        };
        int64_t columns[per_thread];
        Scalar terms[per_thread];
        with_indices(a.columns, 0, [&](auto all) CW_INLINE_LAMBDA {
            const auto mine = all.from(begin + thread_index());
            each_step([&](int step, bool inside)
                          CW_INLINE_LAMBDA { columns[step] = inside ? mine.read_once(step * threads) : 0; });
        });
        const auto values = view_of<Scalar>(a.values).from(begin + thread_index());
        each_step([&](int step, bool inside)
                      CW_INLINE_LAMBDA { terms[step] = inside ? values.read_once(step * threads) : Scalar{}; });
        rows.find(a, 0, begin, params.bounds + block);

        const auto row_of = [&](int step) CW_INLINE_LAMBDA { return rows[thread_index() + step * threads]; };
        const auto counts = [&](int step) CW_INLINE_LAMBDA {
            return step * threads < left && in_range(row_of(step), static_cast<int32_t>(a.row_count));
        };
        const Strided<Scalar> x{static_cast<Scalar*>(operands.b.data), operands.b.row_stride};
        each_step([&](int step, bool /*inside*/) CW_INLINE_LAMBDA {
            terms[step] = operands.alpha * terms[step] * x[counts(step) ? row_of(step) : 0];
        });
        int bad = 0;
        each_step([&](int step, bool /*inside*/) CW_INLINE_LAMBDA {
            if (!counts(step)) return;
            if (!in_range(columns[step], a.column_count)) return void(++bad);
            add_to(element_of<Scalar>(operands.c, 0, columns[step], 0), terms[step]);
        });
        add_to_counter(a.bad_count, bad);
        SharedStorage::count_bad_offsets(a, 0, begin);
    }
};

namespace {

struct ScatterRow {
    using Arch = AnyChip;

    static int64_t blocks_of(const Matrix& a) { return divide_up(a.entries, ScatteredRows::span); }

    static Offer assess(const Device& device, const Product& product) {
        const Matrix& a = product.a;
        if (!product.allows_atomics) return Offer::refuse("allow_atomics is 0");
        if (!a.compressed || !product.transposed || a.entries == 0 || a.row_count >= INT32_MAX ||
            product.order.present())
            return Offer::refuse("it takes the transpose of CSR, with some entries, under 2^31 rows and no order");
        for (const cw_dtype dtype : {a.values.dtype, product.b.dtype, product.c.dtype}) {
            if (dtype != product.compute_type) return Offer::refuse("it needs all values to be of the compute type");
        }
        return Offer::accept(0.6 * time_with_atomics(device, product), (blocks_of(a) + 1) * sizeof(int64_t));
    }

    static void launch(const Queue& queue, const Product& product, void* workspace) {
        const int64_t blocks = blocks_of(product.a);
        auto* const bounds = static_cast<int64_t*>(workspace);
        scale(queue, product.c, product.beta);
        cw::launch<FindScatterBounds>(queue, ItemKernel::grid_for((blocks + 1) * ScatteredRows::searchers),
                                      {product.a, bounds, blocks + 1});
        with_scalar_type(product.compute_type, [&]<class Scalar>(Scalar) {
            cw::launch<ScatterKernel<Scalar>>(queue, {blocks}, {Operands<Scalar>::of(product, product.a), bounds});
        });
    }
};

struct AtomicMethod {
    using Arch = AnyChip;
    static constexpr Form form = Form::coordinates;

    static Offer assess(const Device& device, const Product& product, const Matrix& a) {
        if (!product.allows_atomics) return Offer::refuse("allow_atomics is 0");
        if (product.c.dtype != product.compute_type) return Offer::refuse("the output is not of the compute type");
        // In row order, neighbouring lanes queue for one address.
        return Offer::accept((a.ordered ? 4 : 1) * time_with_atomics(device, product));
    }

    static void launch(const Queue& queue, const Product& product, const Matrix& a, void* /*workspace*/) {
        const int lane_shift = product.c.column_stride == 1 ? covering_shift(product.c.columns, 32) : 0;
        const int64_t entry_blocks = ItemKernel::grid_for(a.entries << lane_shift).blocks;
        scale(queue, product.c, product.beta);
        with_scalar_type(product.compute_type, [&]<class Scalar>(Scalar) {
            cw::launch<AtomicKernel<Scalar>>(queue, {product.c.batches * entry_blocks},
                                             {Operands<Scalar>::of(product, a), lane_shift, entry_blocks});
        });
    }
};

} // namespace

void add_atomic_instance(Table<Product>& table) { table.add<ProductRow<AtomicMethod>>("atomic"); }
void add_scatter_instance(Table<Product>& table) { table.add<ScatterRow>("atomic_transposed"); }

} // namespace cw::sparse
