#include "ops/sparse/product/wide_kernel.hpp"

namespace cw::sparse {

// A team takes its rows one after another, so a small matrix gets small tiles, which fill the chip.
template <class Kernel>
TiledProduct tiles_for(const Device& device, const Product& product, const Matrix& a) {
    constexpr int fewest_items = 128;
    const int64_t panels = product.c.batches * divide_up(product.c.columns, Kernel::width * most_team_members);
    const int64_t tiles =
        divide_up(int64_t{Kernel::resident_blocks} * device.compute_units, larger<int64_t>(panels, 1));
    return {product, a,
            static_cast<int>(
                clamped<int64_t>(divide_up(a.row_count + a.entries, tiles), fewest_items, Kernel::Staged::items))};
}

template <class Kernel>
Offer assess_wide(const Device& device, const Product& product, const Matrix& a, double slowdown) {
    // Each entry costs a team at least a line of the cache.
    const auto columns = static_cast<double>(product.c.columns);
    const double term_bytes = std::max(bytes_moved(product.b.dtype, product.b.column_stride), 48 / columns);
    const double time = overlapped(least_time(device, product), cache_time(device, terms_of(product) * term_bytes));
    return Offer::accept(4 * launch_cost + slowdown * time, tiles_for<Kernel>(device, product, a).workspace_bytes());
}

template <class Kernel>
void launch_wide(const Queue& queue, const Product& product, const Matrix& a, void* workspace) {
    const int64_t lanes = product.c.columns / Kernel::width;
    const TiledProduct tiled = tiles_for<Kernel>(queue.device, product, a);
    const Tiling tiling = tiled.start(queue, workspace);
    launch<Kernel>(
        queue, {product.c.batches * divide_up(lanes, most_team_members) * tiling.tiles},
        {Operands<typename Kernel::Scalar>::of(product, a), tiling, covering_shift(lanes, most_team_members)});
    tiled.finish(queue, tiling);
}

template <int WaveSize, class T, int Depth, int SlotsPerThread, int ResidentBlocks>
struct FixedWideMethod {
    using Arch = Wave<WaveSize>;
    template <class Index>
    using Kernel =
        WideKernel<WaveSize, FixedTypes<T, Index>, chunk_bytes / sizeof(T), Depth, SlotsPerThread, ResidentBlocks>;
    static constexpr Form form = Form::rows;

    static Offer assess(const Device& device, const Product& product, const Matrix& a) {
        if (const char* reason = fixed_types_refusal<T>(product, a)) return Offer::refuse(reason);
        if (!product.b.has_aligned_rows() || !product.c.has_aligned_rows()) {
            return Offer::refuse("it needs the rows of b and c to be whole, aligned runs of 16 bytes");
        }
        if (product.b.row_stride * sizeof(T) > UINT32_MAX) return Offer::refuse("b's rows are 4 GiB or more apart");
        return assess_wide<Kernel<int32_t>>(device, product, a, 1);
    }
    static void launch(const Queue& queue, const Product& product, const Matrix& a, void* workspace) {
        with_index_type(a, [&]<class Index>(Index) { launch_wide<Kernel<Index>>(queue, product, a, workspace); });
    }
};

template <int WaveSize>
struct GeneralWideMethod {
    using Arch = Wave<WaveSize>;
    template <class Scalar>
    using Kernel = WideKernel<WaveSize, AnyTypes<Scalar>, 1, 4, 4, sizeof(Scalar) < 16 ? 2 : 1>;
    static constexpr Form form = Form::rows;

    static Offer assess(const Device& device, const Product& product, const Matrix& a) {
        return assess_wide<Kernel<float>>(device, product, a, 2.5);
    }
    static void launch(const Queue& queue, const Product& product, const Matrix& a, void* workspace) {
        with_scalar_type(product.compute_type,
                         [&]<class Scalar>(Scalar) { launch_wide<Kernel<Scalar>>(queue, product, a, workspace); });
    }
};

template <int WaveSize>
void add_wide_for(Table<Product>& table) {
    constexpr int slots = WaveSize == 64 ? 4 : 8; // on CDNA, shared memory limits the resident blocks

    table.add<ProductRow<FixedWideMethod<WaveSize, float, 4, slots, 4>>>("wide_f32");

    table.add<ProductRow<FixedWideMethod<WaveSize, double, 4, 4, 3>>>("wide_f64");
    table.add<ProductRow<FixedWideMethod<WaveSize, Half, 4, slots, 3>>>("wide_f16");
    table.add<ProductRow<FixedWideMethod<WaveSize, BFloat16, 4, slots, 3>>>("wide_bf16");
    table.add<ProductRow<GeneralWideMethod<WaveSize>>>("wide");
}

void add_wide_instances(Table<Product>& table) {
    add_wide_for<32>(table);
    add_wide_for<64>(table);
}

} // namespace cw::sparse
