// cuSPARSE on f32 or f64 systems in its own layout, in place: gtsv2 for one, and gtsv2StridedBatch for a batch.
#include <cusparse.h>

#include "bench/peer.hpp"
#include "crosswave/tridiagonal.h"

namespace bench {
namespace {

using problems::BadInput;

void check(cusparseStatus_t status) {
    if (status != CUSPARSE_STATUS_SUCCESS) throw BadInput(std::string("cuSPARSE: ") + cusparseGetErrorString(status));
}

int narrow(int64_t value) {
    if (value > INT32_MAX) throw BadInput("cuSPARSE takes 32-bit sizes");
    return static_cast<int>(value);
}

// `call(function, library, last)` passes the problem to the solver or to its size query.
template <class Query, class Solver, class Call>
Enqueue with_buffer(cw_handle handle, Query query, Solver solver, const Call& call) {
    cusparseHandle_t made = nullptr;
    check(cusparseCreate(&made));
    const std::shared_ptr<cusparseContext> library(made, cusparseDestroy);
    size_t bytes = 0;
    check(call(query, made, &bytes));
    const auto buffer = std::make_shared<crosswave::Buffer>(handle, bytes);
    return [=](cw_stream stream) {
        check(cusparseSetStream(library.get(), static_cast<cudaStream_t>(stream)));
        check(call(solver, library.get(), buffer->data()));
    };
}

template <class T>
Enqueue prepare_typed(cw_handle handle, const cw_tridiagonal_args& args) {
    constexpr bool single = std::is_same_v<T, float>;
    const cw_tensor& x = args.x;
    const int row_axis = x.rank == 3 ? 1 : 0;
    const int m = narrow(x.sizes[row_axis]);
    const int n = x.rank == 1 ? 1 : narrow(x.sizes[row_axis + 1]);
    const int batch = x.rank == 3 ? narrow(x.sizes[0]) : 1;
    bool suits = x.data == args.b.data && x.strides[row_axis] == 1 && args.transpose == 0 && (batch == 1 || n == 1);
    for (const cw_tensor& diagonal : {args.dl, args.d, args.du}) {
        suits = suits && diagonal.strides[diagonal.rank - 1] == 1 &&
                (batch == 1 || (diagonal.rank == 2 && diagonal.strides[0] == x.strides[0]));
    }
    if (!suits || args.singular.dtype != CW_NONE) {
        throw BadInput("cuSPARSE is timed with in_place=1, contiguous columns, no flags, and n=1 in a batch");
    }

    const auto* dl = static_cast<const T*>(args.dl.data);
    const auto* d = static_cast<const T*>(args.d.data);
    const auto* du = static_cast<const T*>(args.du.data);
    auto* const sides = static_cast<T*>(x.data);
    const auto pick = [](auto for_f32, auto for_f64) { return std::get<single ? 0 : 1>(std::pair(for_f32, for_f64)); };
    if (batch > 1) {
        const int stride = narrow(x.strides[0]);
        return with_buffer(handle,
                           pick(cusparseSgtsv2StridedBatch_bufferSizeExt, cusparseDgtsv2StridedBatch_bufferSizeExt),
                           pick(cusparseSgtsv2StridedBatch, cusparseDgtsv2StridedBatch),
                           [=](auto function, cusparseHandle_t library, auto last) {
                               return function(library, m, dl, d, du, sides, batch, stride, last);
                           });
    }
    const int ldb = n == 1 ? m : narrow(x.strides[row_axis + 1]);
    return with_buffer(handle, pick(cusparseSgtsv2_bufferSizeExt, cusparseDgtsv2_bufferSizeExt),
                       pick(cusparseSgtsv2, cusparseDgtsv2), [=](auto function, cusparseHandle_t library, auto last) {
                           return function(library, m, n, dl, d, du, sides, ldb, last);
                       });
}

std::vector<Enqueue> prepare(problems::Problem& problem) {
    const auto& args = problem.args<cw_tridiagonal_args>();
    if (args.d.dtype == CW_F32) return {prepare_typed<float>(problem.handle(), args)};
    if (args.d.dtype == CW_F64) return {prepare_typed<double>(problem.handle(), args)};
    throw BadInput("cuSPARSE is timed on f32 and f64; for complex systems, force the instance cusparse");
}

const bool registered = add_peer("cusparse", "tridiagonal", true, prepare);

} // namespace
} // namespace bench
