// A COO matrix in no order, times a vector: once directly, and then transposed through a plan.
#include <crosswave/sparse.h>

#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    const crosswave::Handle handle;
    //  1 0 2
    //  0 7 0   in which the 7 is stored as 3 + 4
    const crosswave::Buffer rows(handle, std::vector<int32_t>{1, 0, 1, 0});
    const crosswave::Buffer columns(handle, std::vector<int32_t>{1, 2, 1, 0});
    const crosswave::Buffer values(handle, std::vector<float>{3, 2, 4, 1});
    const crosswave::Buffer x(handle, std::vector<float>{1, 10, 100});
    const crosswave::Buffer y(handle, 2 * sizeof(float));
    const crosswave::Buffer z(handle, 3 * sizeof(float));

    auto args = crosswave::make_args<cw_spmv_args>();
    args.a.format = CW_SPARSE_COO;
    args.a.row_count = 2;
    args.a.column_count = 3;
    args.a.rows = crosswave::tensor(rows.data(), CW_I32, {4});
    args.a.columns = crosswave::tensor(columns.data(), CW_I32, {4});
    args.a.values = crosswave::tensor(values.data(), CW_F32, {4});
    args.x = crosswave::tensor(x.data(), CW_F32, {3});
    args.y = crosswave::tensor(y.data(), CW_F32, {2});
    const crosswave::Buffer workspace(handle, crosswave::workspace_size(handle, args));
    crosswave::run(handle, args, workspace); // y = A x

    auto planned = crosswave::make_args<cw_spmv_args>();
    crosswave::check(cw_sparse_plan_create(handle, &args.a, 1, &planned.plan, nullptr));
    planned.x = args.y;
    planned.y = crosswave::tensor(z.data(), CW_F32, {3});
    const crosswave::Buffer plan_workspace(handle, crosswave::workspace_size(handle, planned));
    crosswave::run(handle, planned, plan_workspace); // z = A^T y

    const std::vector<float> result = z.download<float>();
    crosswave::check(cw_sparse_plan_destroy(handle, planned.plan));
    std::printf("%s on %s: %g %g %g\n", cw_last_instance(), handle.device().name, result[0], result[1], result[2]);
    return result == std::vector<float>{201, 490, 402} ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
