// The host's side of every product. An operation has one `plan(planner, problem)`, which returns a refusal or null. It
// runs when an instance is assessed, and then only adds up costs and workspace, and again to launch: so the two agree.
#pragma once

#include <map>
#include <span>

#include "dispatch/product/kernel_profile.hpp"
#include "dispatch/table.hpp"
#include "dispatch/workspace.hpp"
#include "tile/product/pack_job.hpp"
#include "tile/product/product.hpp"
#include "tile/product/widening.hpp"

namespace cw {

struct ProductKernel {
    KernelProfile profile;
    void (*launch)(const Queue&, const void* arguments, int64_t blocks, int pair);
    int pair;
};

// Each target that has one of the kernels, under the most shared memory that its own take.
std::map<int, TargetSet> targets_by_shared_bytes(const std::vector<ProductKernel>& kernels);

class ProductPlanner {
  public:
    // `queue` is null while the instance is only assessed.
    ProductPlanner(const Device& device, std::span<const ProductKernel> kernels, Split split, const Queue* queue,
                   void* workspace)
        : device_(device), rates_(rates_of(device)), kernels_(kernels), split_(split), queue_(queue),
          workspace_(workspace) {}

    [[nodiscard]] const Device& device() const { return device_; }
    [[nodiscard]] Split split() const { return split_; }
    [[nodiscard]] const Queue* queue() const { return queue_; }
    [[nodiscard]] Offer offer() const { return Offer::accept(cost_, layout_.bytes()); }

    // Comes first: finds the instance's kernels for these types. They differ only in the majors that they read.
    const char* choose_types(OperandFormat a, OperandFormat b);
    // The same for codes. Those of A, if no kernel takes them, may yet go as bf16 to one that widens B.
    const char* choose_coded_types(OperandFormat a, OperandFormat b);
    // Of a copy of A for such a kernel.
    [[nodiscard]] KOrder order_of_k() const {
        return kernel_.access != Access::tma ? KOrder::plain : b_.bits == 4 ? KOrder::nibbles : KOrder::bytes;
    }
    [[nodiscard]] const KernelProfile& kernel() const { return kernel_; }
    [[nodiscard]] bool reads(Major a, Major b) const { return find(a, b) != nullptr; }
    [[nodiscard]] int workers() const { return device_.compute_units / kernel_.cluster * kernel_.resident; }

    // Null while the instance is only assessed.
    template <class T = char>
    T* reserve(int64_t count) {
        const size_t offset = layout_.add(count * sizeof(T));
        return queue_ != nullptr ? workspace_part<T>(workspace_, offset) : nullptr;
    }

    void add_cost(double microseconds) { cost_ += microseconds; }
    [[nodiscard]] double memory_time(double bytes) const { return bytes / rates_.memory_bytes; }
    // Of one step of a block that has this much of its tile to fill, and loads so many bytes a microsecond.
    [[nodiscard]] double step_time(double rows, double columns, double load_rate) const;

    // Whether the kernel can read a matrix where it is. If so, its major is set.
    bool reads_in_place(MatrixView& view, Side side) const;
    // Makes sure that it can: `view` becomes an aligned copy if it must.
    const char* make_readable(MatrixView& view, Side side);
    // Has the copy made before the product, and returns where it will be.
    void* pack(PackJob job, int element_bytes);

    // Fills the schedule, and adds its cost and its partial sums. The grid follows from it.
    const char* deal_tiles(const ProductSize& size, Split how, TileSchedule& schedule);
    // For any other schedule: sizes the grid for so many tasks, and returns its blocks.
    int64_t size_grid(int64_t tasks);

    // All of the above for two matrices.
    const char* plan_matrices(MatrixView& a, MatrixView& b, int64_t batches, const Epilogue& epilogue,
                              TileSchedule& schedule);

  protected:
    void launch_product(const void* arguments, Major a, Major b);

  private:
    [[nodiscard]] const ProductKernel* find(Major a, Major b) const;
    [[nodiscard]] bool reads_outer_major(Side side) const;
    [[nodiscard]] bool is_readable(const MatrixView& view) const;
    [[nodiscard]] double tiles_time(const ProductSize& size, const TileSchedule& schedule) const;

    const Device& device_;
    Rates rates_;
    std::span<const ProductKernel> kernels_;
    Split split_;
    const Queue* queue_;
    void* workspace_;

    OperandFormat a_{};
    OperandFormat b_{};
    KernelProfile kernel_{};
    WorkspaceLayout layout_;
    double cost_ = 0;
    int64_t blocks_ = 0;
    PackJob packs_[2];
    int pack_count_ = 0;
    int packed_element_bytes_ = 0; // of both
};

template <class Arguments>
class Planner : public ProductPlanner {
  public:
    using ProductPlanner::ProductPlanner;

    // Makes any packed copies, launches the kernel, and sums any split tiles.
    void multiply(const Arguments& arguments) {
        if (queue() == nullptr) return;
        launch_product(&arguments, arguments.a.format().major, arguments.b.format().major);
        if constexpr (std::is_same_v<decltype(arguments.schedule), TileSchedule>) {
            reduce_partials(*queue(), arguments.schedule, arguments.epilogue);
        }
    }
};

} // namespace cw
