#include "ops/sparse/product/balanced_kernel.hpp"

namespace cw::sparse {

template <class Kernel>
Offer assess_balanced(const Device& device, const Product& product, const Matrix& a, double slowdown) {
    return Offer::accept(4 * launch_cost + slowdown * time_by_columns(device, product),
                         TiledProduct(product, a, Kernel::SharedStorage::items).workspace_bytes());
}

template <class Kernel>
void launch_balanced(const Queue& queue, const Product& product, const Matrix& a, void* workspace) {
    const TiledProduct tiled(product, a, Kernel::SharedStorage::items);
    const Tiling tiling = tiled.start(queue, workspace);
    launch<Kernel>(queue, {product.c.batches * tiling.tiles * product.c.columns},
                   {Operands<typename Kernel::Scalar>::of(product, a), tiling, 0});
    tiled.finish(queue, tiling);
}

template <class Chip, class T, int Threads, int SlotsPerThread, int ResidentBlocks>
struct FixedBalancedMethod {
    using Arch = Chip;
    // Wide indices wait in twice the registers.
    template <class Index>
    using Kernel =
        BalancedKernel<Arch, FixedTypes<T, Index>, Threads, SlotsPerThread, sizeof(Index) == 4 ? ResidentBlocks : 5>;
    static constexpr Form form = Form::rows;

    static Offer assess(const Device& device, const Product& product, const Matrix& a) {
        if (const char* reason = fixed_types_refusal<T>(product, a)) return Offer::refuse(reason);
        if (product.b.rows > 1 && product.b.row_stride != 1) return Offer::refuse("it needs contiguous dense columns");
        return assess_balanced<Kernel<int32_t>>(device, product, a, 1);
    }
    static void launch(const Queue& queue, const Product& product, const Matrix& a, void* workspace) {
        with_index_type(a, [&]<class Index>(Index) { launch_balanced<Kernel<Index>>(queue, product, a, workspace); });
    }
};

template <int WaveSize>
struct GeneralBalancedMethod {
    using Arch = Wave<WaveSize>;
    template <class Scalar>
    using Kernel = BalancedKernel<Arch, AnyTypes<Scalar>, 256, 4, 2>;
    static constexpr Form form = Form::rows;

    static Offer assess(const Device& device, const Product& product, const Matrix& a) {
        return assess_balanced<Kernel<float>>(device, product, a, 1.4);
    }
    static void launch(const Queue& queue, const Product& product, const Matrix& a, void* workspace) {
        with_scalar_type(product.compute_type,
                         [&]<class Scalar>(Scalar) { launch_balanced<Kernel<Scalar>>(queue, product, a, workspace); });
    }
};

void add_balanced_instances(Table<Product>& table) {
    using Roomy = Wave<32, feature::roomy_registers>;
    using Tight = Wave<32, feature::tight_registers>; // eight resident blocks would spill
    table.add<ProductRow<FixedBalancedMethod<Roomy, float, 128, 16, 8>>>("balanced_f32");
    table.add<ProductRow<FixedBalancedMethod<Tight, float, 128, 16, 7>>>("balanced_f32");
    table.add<ProductRow<FixedBalancedMethod<Wave<64>, float, 128, 16, 8>>>("balanced_f32");
    table.add<ProductRow<FixedBalancedMethod<Wave<32>, double, 128, 12, 6>>>("balanced_f64");
    table.add<ProductRow<FixedBalancedMethod<Wave<64>, double, 128, 12, 6>>>("balanced_f64");
    table.add<ProductRow<FixedBalancedMethod<Wave<32>, Complex<float>, 128, 12, 6>>>("balanced_c64");
    table.add<ProductRow<FixedBalancedMethod<Wave<64>, Complex<float>, 128, 12, 6>>>("balanced_c64");
    table.add<ProductRow<GeneralBalancedMethod<32>>>("balanced");
    table.add<ProductRow<GeneralBalancedMethod<64>>>("balanced");
}

} // namespace cw::sparse
