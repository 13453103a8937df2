// What the product kernels share: their operands, the last step of a sum, and the table row around them.
#pragma once

#include "ops/sparse/bad_data.hpp"
#include "ops/sparse/costs.hpp"
#include "ops/sparse/counting.hpp"
#include "ops/sparse/preparation.hpp"

namespace cw::sparse {

template <class Scalar>
struct Operands {
    Matrix a; // op(A), prepared
    Dense b;
    Dense c;
    Scalar alpha;
    Scalar beta;

    static Operands of(const Product& product, const Matrix& prepared) {
        return {prepared, product.b, product.c, scalar_cast<Scalar>(product.alpha), scalar_cast<Scalar>(product.beta)};
    }
};

// The rows of c from one of them on, at `Count` neighbouring columns that are aligned as their vector is.
template <class Types, int Count = 1>
class OutputRows {
  public:
    using Scalar = typename Types::Scalar;

    CW_DEVICE OutputRows(const Operands<Scalar>& operands, int64_t batch, int64_t first_row, int64_t column)
        : operands_(operands) {
        Types::with_stored(operands.c.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            first_ = pinned(element_of<T>(operands.c, batch, first_row, column));
        });
    }

    // c = alpha sums + beta c
    CW_DEVICE void update(unsigned row, const Vector<Scalar, Count>& sums) const {
        Types::with_stored(operands_.c.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            T* const address = static_cast<T*>(first_) + row * operands_.c.row_stride;
            Vector<Scalar, Count> results;
            CW_UNROLL
            for (int index = 0; index < Count; ++index) results[index] = operands_.alpha * sums[index];
            Vector<T, Count> stored;
            if (!(operands_.beta == Scalar{})) {
                stored = load<Vector<T, Count>>(address);
                CW_UNROLL
                for (int index = 0; index < Count; ++index) {
                    results[index] = multiply_add(operands_.beta, convert<Scalar>(stored[index]), results[index]);
                }
            }
            CW_UNROLL
            for (int index = 0; index < Count; ++index) stored[index] = convert<T>(results[index]);
            store_streaming(address, stored);
        });
    }

  private:
    const Operands<Scalar>& operands_;
    void* first_ = nullptr;
};

// A block's place in a grid of three axes, of which the first is the fastest.
struct Place {
    int64_t first;
    int64_t second;
    int64_t batch;
};

CW_DEVICE Place place_of(int64_t block, int64_t first_size, int64_t second_size) {
    if (first_size == 1 && block < second_size) return {0, block, 0}; // one vector, without the divisions
    const int64_t rest = block / first_size;
    const int64_t batch = rest / second_size;
    return {block - rest * first_size, rest - batch * second_size, batch};
}

// log2 of the least power of two that covers `count`, up to `most`.
CW_HOST_DEVICE int covering_shift(int64_t count, int most) {
    int shift = 0;
    while ((1 << shift) < smaller<int64_t>(count, most)) ++shift;
    return shift;
}

// Why FixedTypes<T> does not fit, or null.
template <class T>
const char* fixed_types_refusal(const Product& product, const Matrix& prepared) {
    const bool same = prepared.values.dtype == dtype_of<T>() && product.b.dtype == dtype_of<T>() &&
                      product.c.dtype == dtype_of<T>() && product.compute_type == dtype_of<SumOf<T>>();
    if (!same) return "it is built for another type of values";
    const bool packed = prepared.rows.stride == 1 && prepared.columns.stride == 1 && prepared.values.stride == 1 &&
                        prepared.rows.dtype == prepared.columns.dtype;
    if (!packed || std::max({prepared.row_count, prepared.column_count, prepared.entries}) > INT32_MAX) {
        return "it needs contiguous sparse arrays with one type of index, and sizes below 2^31";
    }
    return nullptr;
}

// A table row from a Method, which has `Arch`, the `form` that it needs, and
//   Offer assess(device, product, prepared matrix);
//   void launch(queue, product, prepared matrix, its own part of the workspace);
template <class Method>
struct ProductRow {
    using Arch = typename Method::Arch;

    static Offer assess(const Device& device, const Product& product) {
        if (product.order.present() && Method::form != Form::rows) return Offer::refuse("it has no use for an order");
        WorkspaceLayout layout;
        const Preparation preparation(product.a, product.transposed, Method::form, layout, product.order);
        const Offer offer = Method::assess(device, product, preparation.outline());
        if (offer.refusal != nullptr) return offer;
        if (product.a.entries == 0) return Offer::accept(launch_cost + memory_time(device, product.c.bytes()));
        return Offer::accept(offer.cost + preparation.cost(device), layout.bytes() + offer.workspace_bytes);
    }

    static void launch(const Queue& queue, const Product& product, void* workspace) {
        if (product.plan_device >= 0 && product.plan_device != queue.device.index) {
            fail(CW_INVALID_ARGUMENT, "plan belongs to device %d: the handle's is %d", product.plan_device,
                 queue.device.index);
        }
        count_planned(queue, product.plan_count);
        if (product.a.entries == 0) return scale(queue, product.c, product.beta);
        WorkspaceLayout layout;
        const Preparation preparation(product.a, product.transposed, Method::form, layout, product.order);
        const Matrix prepared = preparation.run(queue, workspace).matrix;
        Method::launch(queue, product, prepared, workspace_part(workspace, layout.bytes()));
    }
};

} // namespace cw::sparse
