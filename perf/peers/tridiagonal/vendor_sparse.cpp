// cuSPARSE or hipSPARSE on f32 or f64 systems in its own layout, in place: gtsv2 for one, and gtsv2StridedBatch for a
// batch.
#include "peers/vendor_sparse.hpp"

#include "crosswave/tridiagonal.h"

namespace bench::vendor_sparse {
namespace {

using problems::BadInput;

int narrow(int64_t value) {
    if (value > INT32_MAX) throw BadInput(CW_SPARSE_PEER " takes 32-bit sizes");
    return static_cast<int>(value);
}

// `call(function, library, last)` passes the problem to the solver or to its size query.
template <class Query, class Solver, class Call>
Enqueue with_buffer(cw_handle handle, Query query, Solver solver, const Call& call) {
    const Library library = open_library();
    size_t bytes = 0;
    check(call(query, library.get(), &bytes));
    const auto buffer = std::make_shared<crosswave::Buffer>(handle, bytes);
    return [=](cw_stream stream) {
        use_stream(library, stream);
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
        throw BadInput(CW_SPARSE_PEER " is timed with in_place=1, contiguous columns, no flags, and n=1 in a batch");
    }

    const auto* dl = static_cast<const T*>(args.dl.data);
    const auto* d = static_cast<const T*>(args.d.data);
    const auto* du = static_cast<const T*>(args.du.data);
    auto* const sides = static_cast<T*>(x.data);
    const auto pick = [](auto for_f32, auto for_f64) { return std::get<single ? 0 : 1>(std::pair(for_f32, for_f64)); };
    if (batch > 1) {
        const int stride = narrow(x.strides[0]);
        return with_buffer(
            handle, pick(CW_SPARSE(Sgtsv2StridedBatch_bufferSizeExt), CW_SPARSE(Dgtsv2StridedBatch_bufferSizeExt)),
            pick(CW_SPARSE(Sgtsv2StridedBatch), CW_SPARSE(Dgtsv2StridedBatch)),
            [=](auto function, CW_SPARSE(Handle_t) library, auto last) {
                return function(library, m, dl, d, du, sides, batch, stride, last);
            });
    }
    const int ldb = n == 1 ? m : narrow(x.strides[row_axis + 1]);
    return with_buffer(handle, pick(CW_SPARSE(Sgtsv2_bufferSizeExt), CW_SPARSE(Dgtsv2_bufferSizeExt)),
                       pick(CW_SPARSE(Sgtsv2), CW_SPARSE(Dgtsv2)),
                       [=](auto function, CW_SPARSE(Handle_t) library, auto last) {
                           return function(library, m, n, dl, d, du, sides, ldb, last);
                       });
}

std::vector<Enqueue> prepare(problems::Problem& problem) {
    const auto& args = problem.args<cw_tridiagonal_args>();
    if (args.d.dtype == CW_F32) return {prepare_typed<float>(problem.handle(), args)};
    if (args.d.dtype == CW_F64) return {prepare_typed<double>(problem.handle(), args)};
    throw BadInput(CW_SPARSE_PEER " is timed on f32 and f64; for complex systems, force the instance " CW_SPARSE_PEER);
}

const bool registered = add_peer(CW_SPARSE_PEER, "tridiagonal", true, prepare);

} // namespace
} // namespace bench::vendor_sparse
