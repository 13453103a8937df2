// hipSPARSE's or cuSPARSE's gtsv2, one call a system, on diagonals packed as it wants them.
#include "dispatch/workspace.hpp"
#include "ops/tridiagonal/rows.hpp"
#include "platform/host/launch.hpp"
#include "platform/host/runtime.hpp"
#include "platform/host/vendor_tridiagonal.hpp"
#include "tile/architecture.hpp"

namespace cw::tridiagonal {

namespace {

// Packs one system's diagonals, and copies its b to x unless they are the same.
template <class T>
struct PackSystem : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;

    struct Params {
        Problem problem;
        int64_t system;
        int64_t elements;
        T* diagonals[3];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*storage*/, int64_t block) {
        const Problem& problem = params.problem;
        const int64_t index = block * threads + thread_index();
        if (index >= params.elements) return;
        const int64_t row = index % problem.matrix.rows;
        const int64_t column = index / problem.matrix.rows;
        if (column == 0) {
            const Band<T, 1> band = load_band<T, 1>(problem.matrix, params.system, row);
            params.diagonals[0][row] = band.lower[0];
            params.diagonals[1][row] = band.diagonal[0];
            params.diagonals[2][row] = band.upper[0];
        }
        if (problem.x.data == problem.b.data) return;
        *problem.x.at<T>(params.system, row, column) = *problem.b.at<T>(params.system, row, column);
    }
};

} // namespace

// Not local to this file, or nvcc would warn that a build without the vendor's library never calls it.
struct Vendor {
    using Arch = AnyWave<platform::vendor_sparse_targets>;

    static Offer assess(const Device& device, const Problem& problem) {
        if (!problem.instance_is_forced) return Offer::refuse("it runs only when it is forced");
        if (problem.singular.dtype != CW_NONE) return Offer::refuse("it cannot flag singular systems");
        if (problem.matrix.rows < 3) return Offer::refuse("it needs at least 3 rows");
        if (problem.x.row_stride != 1) return Offer::refuse("it needs x in contiguous columns");
        if (column_stride(problem) > INT32_MAX / problem.columns) return Offer::refuse("its offsets have 32 bits");
        if (device.index < 0) return Offer::refuse("only a live device can tell its workspace");
        if (!platform::vendor_sparse_loads()) return Offer::refuse("the vendor's library is not installed");
        const platform::DeviceScope scope(device);
        const size_t buffer = platform::vendor_tridiagonal_buffer_bytes({device, nullptr}, sizes_of(problem));
        return Offer::accept(std::numeric_limits<float>::max(), 3 * diagonal_bytes(problem) + buffer);
    }

    static void launch(const Queue& queue, const Problem& problem, void* workspace) {
        platform::require_vendor_sparse(queue);
        with_scalar_type(problem.dtype, [&]<class T>(T) {
            const auto part = [&](int index) { return workspace_part<T>(workspace, index * diagonal_bytes(problem)); };
            const int64_t elements = problem.matrix.rows * (problem.x.data == problem.b.data ? 1 : problem.columns);
            platform::VendorTridiagonal packed = sizes_of(problem);
            packed.lower = part(0);
            packed.diagonal = part(1);
            packed.upper = part(2);
            for (int64_t system = 0; system < problem.systems; ++system) {
                cw::launch<PackSystem<T>>(queue, {divide_up(elements, PackSystem<T>::threads)},
                                          {problem, system, elements, {part(0), part(1), part(2)}});
                packed.sides = problem.x.at<T>(system, 0);
                platform::vendor_tridiagonal_solve(queue, packed, part(3));
            }
        });
    }

  private:
    static int64_t column_stride(const Problem& problem) {
        return std::max(problem.x.column_stride, problem.matrix.rows);
    }

    static size_t diagonal_bytes(const Problem& problem) {
        return round_up(problem.matrix.rows * cw_dtype_size(problem.dtype), CW_WORKSPACE_ALIGNMENT);
    }

    static platform::VendorTridiagonal sizes_of(const Problem& problem) {
        platform::VendorTridiagonal sizes{};
        sizes.dtype = problem.dtype;
        sizes.rows = static_cast<int>(problem.matrix.rows);
        sizes.columns = static_cast<int>(problem.columns);
        sizes.column_stride = static_cast<int>(column_stride(problem));
        return sizes;
    }
};

void add_vendor_instance(Table<Problem>& table) { table.add<Vendor>(platform::vendor_sparse_name); }

} // namespace cw::tridiagonal
