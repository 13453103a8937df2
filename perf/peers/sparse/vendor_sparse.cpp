// cuSPARSE or hipSPARSE on contiguous f32 or c64 operands: each of its algorithms, preprocessed beforehand.
#include "peers/vendor_sparse.hpp"

#include "crosswave/sparse.h"

namespace bench::vendor_sparse {
namespace {

using problems::BadInput;
using problems::Sizes;

constexpr auto as_it_is = CW_SPARSE_CONSTANT(OPERATION_NON_TRANSPOSE);

auto type_of(const cw_tensor& view, int rank) {
    if (view.rank == rank && (view.strides[0] == 1 || view.strides[rank - 1] == 1)) {
        if (view.dtype == CW_F32) return f32;
        if (view.dtype == CW_C64) return c64;
    }
    throw BadInput(CW_SPARSE_PEER " is timed on contiguous f32 or c64 operands with no batches");
}

auto index_type_of(const cw_tensor& view) {
    if (view.rank != 1 || view.strides[0] != 1) throw BadInput(CW_SPARSE_PEER " is timed on contiguous indices");
    return view.dtype == CW_I64 ? CW_SPARSE_CONSTANT(INDEX_64I) : CW_SPARSE_CONSTANT(INDEX_32I);
}

auto describe(const cw_sparse_matrix& a) {
    if (a.rows.dtype != a.columns.dtype) throw BadInput(CW_SPARSE_PEER " is timed with one type of index");
    if (a.format == CW_SPARSE_CSR) {
        return make(CW_SPARSE(CreateCsr), CW_SPARSE(DestroySpMat), a.row_count, a.column_count, a.values.sizes[0],
                    a.rows.data, a.columns.data, a.values.data, index_type_of(a.rows), index_type_of(a.columns),
                    CW_SPARSE_CONSTANT(INDEX_BASE_ZERO), type_of(a.values, 1));
    }
    if (a.sorted == 0) throw BadInput(CW_SPARSE_PEER " needs COO in row order");
    return make(CW_SPARSE(CreateCoo), CW_SPARSE(DestroySpMat), a.row_count, a.column_count, a.values.sizes[0],
                a.rows.data, a.columns.data, a.values.data, index_type_of(a.columns),
                CW_SPARSE_CONSTANT(INDEX_BASE_ZERO), type_of(a.values, 1));
}

auto describe_vector(const cw_tensor& view) {
    return make(CW_SPARSE(CreateDnVec), CW_SPARSE(DestroyDnVec), view.sizes[0], view.data, type_of(view, 1));
}

auto describe_dense(const cw_tensor& view) {
    const bool by_rows = view.strides[1] == 1;
    return make(CW_SPARSE(CreateDnMat), CW_SPARSE(DestroyDnMat), view.sizes[0], view.sizes[1],
                view.strides[by_rows ? 0 : 1], view.data, type_of(view, 2),
                by_rows ? CW_SPARSE_CONSTANT(ORDER_ROW) : by_columns);
}

// A real product reads the first part only.
std::complex<float> scalar(const double (&parts)[2]) {
    return {static_cast<float>(parts[0]), static_cast<float>(parts[1])};
}

// `call(function, last argument)` passes a product's arguments to one of its three functions. An algorithm that
// the library does not have for the problem is left out.
template <class Call, class Size, class Step>
void add_algorithm(std::vector<Enqueue>& algorithms, cw_handle device, const Library& library, const Call& call,
                   Size buffer_size, Step preprocess, Step multiply) {
    size_t bytes = 0;
    if (!succeeds(call(buffer_size, &bytes))) return;
    const auto buffer = std::make_shared<crosswave::Buffer>(device, bytes + 1);
    if (!succeeds(call(preprocess, buffer->data()))) return;
    if (!succeeds(call(multiply, buffer->data()))) return;
    crosswave::check(cw_stream_synchronize(device, nullptr));
    algorithms.emplace_back([=](cw_stream stream) {
        use_stream(library, stream);
        check(call(multiply, buffer->data()));
    });
}

std::vector<Enqueue> spmv(problems::Problem& problem) {
    const auto& args = problem.args<cw_spmv_args>();
    const auto library = open_library();
    const auto operation = args.transpose != 0 ? CW_SPARSE_CONSTANT(OPERATION_TRANSPOSE) : as_it_is;
    std::vector<CW_SPARSE(SpMVAlg_t)> choices = {CW_SPARSE_CONSTANT(SPMV_CSR_ALG1), CW_SPARSE_CONSTANT(SPMV_CSR_ALG2)};
    if (args.a.format == CW_SPARSE_COO)
        choices = {CW_SPARSE_CONSTANT(SPMV_COO_ALG1), CW_SPARSE_CONSTANT(SPMV_COO_ALG2)};
    std::vector<Enqueue> algorithms;
    for (const CW_SPARSE(SpMVAlg_t) choice : choices) {
        const auto call = [=, a = describe(args.a), x = describe_vector(args.x), y = describe_vector(args.y),
                           alpha = scalar(args.alpha), type = type_of(args.a.values, 1),
                           beta = scalar(args.beta)](auto function, auto last) {
            return function(library.get(), operation, &alpha, a.get(), x.get(), &beta, y.get(), type, choice, last);
        };
        add_algorithm(algorithms, problem.handle(), library, call, CW_SPARSE(SpMV_bufferSize),
                      CW_SPARSE(SpMV_preprocess), CW_SPARSE(SpMV));
    }
    return algorithms;
}

std::vector<Enqueue> spmm(problems::Problem& problem) {
    const auto& args = problem.args<cw_spmm_args>();
    const auto library = open_library();
    const auto operation = args.transpose != 0 ? CW_SPARSE_CONSTANT(OPERATION_TRANSPOSE) : as_it_is;
    std::vector<CW_SPARSE(SpMMAlg_t)> choices = {CW_SPARSE_CONSTANT(SPMM_CSR_ALG1), CW_SPARSE_CONSTANT(SPMM_CSR_ALG2),
                                                 CW_SPARSE_CONSTANT(SPMM_CSR_ALG3)};
    if (args.a.format == CW_SPARSE_COO)
        choices = {CW_SPARSE_CONSTANT(SPMM_COO_ALG1), CW_SPARSE_CONSTANT(SPMM_COO_ALG3),
                   CW_SPARSE_CONSTANT(SPMM_COO_ALG4)};
    std::vector<Enqueue> algorithms;
    for (const CW_SPARSE(SpMMAlg_t) choice : choices) {
        const auto call = [=, a = describe(args.a), b = describe_dense(args.b), c = describe_dense(args.c),
                           alpha = scalar(args.alpha), type = type_of(args.a.values, 1),
                           beta = scalar(args.beta)](auto function, auto last) {
            return function(library.get(), operation, as_it_is, &alpha, a.get(), b.get(), &beta, c.get(), type, choice,
                            last);
        };
        add_algorithm(algorithms, problem.handle(), library, call, CW_SPARSE(SpMM_bufferSize),
                      CW_SPARSE(SpMM_preprocess), CW_SPARSE(SpMM));
    }
    return algorithms;
}

std::vector<Enqueue> sddmm(problems::Problem& problem) {
    const auto& args = problem.args<cw_sddmm_args>();
    const auto library = open_library();
    const auto call = [=, a = describe_dense(args.a), b = describe_dense(args.b), c = describe(args.c),
                       alpha = scalar(args.alpha), beta = scalar(args.beta),
                       type = type_of(args.c.values, 1)](auto function, auto last) {
        return function(library.get(), as_it_is, as_it_is, &alpha, a.get(), b.get(), &beta, c.get(), type,
                        CW_SPARSE_CONSTANT(SDDMM_ALG_DEFAULT), last);
    };
    std::vector<Enqueue> algorithms;
    add_algorithm(algorithms, problem.handle(), library, call, CW_SPARSE(SDDMM_bufferSize), CW_SPARSE(SDDMM_preprocess),
                  CW_SPARSE(SDDMM));
    return algorithms;
}

std::vector<Enqueue> to_dense(problems::Problem& problem) {
    const auto& args = problem.args<cw_sparse_to_dense_args>();
    const auto library = open_library();
    const auto a = describe(args.a);
    const auto dense = describe_dense(args.dense);
    const auto choice = CW_SPARSE_CONSTANT(SPARSETODENSE_ALG_DEFAULT);
    size_t bytes = 0;
    check(CW_SPARSE(SparseToDense_bufferSize)(library.get(), a.get(), dense.get(), choice, &bytes));
    const auto buffer = std::make_shared<crosswave::Buffer>(problem.handle(), bytes + 1);
    return {[=](cw_stream stream) {
        use_stream(library, stream);
        check(CW_SPARSE(SparseToDense)(library.get(), a.get(), dense.get(), choice, buffer->data()));
    }};
}

// The library converts in two calls, of which the first counts the nonzeros and writes the offsets. `Counts` says
// whether that one is timed too.
template <bool Counts>
std::vector<Enqueue> from_dense(problems::Problem& problem) {
    const auto& args = problem.args<cw_sparse_from_dense_args>();
    const auto library = open_library();
    const auto dense = describe_dense(args.dense);
    const auto b = describe(args.b);
    const auto choice = CW_SPARSE_CONSTANT(DENSETOSPARSE_ALG_DEFAULT);
    size_t bytes = 0;
    check(CW_SPARSE(DenseToSparse_bufferSize)(library.get(), dense.get(), b.get(), choice, &bytes));
    const auto buffer = std::make_shared<crosswave::Buffer>(problem.handle(), bytes + 1);
    check(CW_SPARSE(DenseToSparse_analysis)(library.get(), dense.get(), b.get(), choice, buffer->data()));
    Sizes found(3);
    check(CW_SPARSE(SpMatGetSize)(b.get(), &found[0], &found[1], &found[2]));
    if (found[2] != args.b.values.sizes[0]) throw BadInput(CW_SPARSE_PEER " needs the capacity to be the exact count");

    // It does not keep a row's entries in order, so its result cannot be held against our reference.
    return {[=](cw_stream stream) {
        use_stream(library, stream);
        if (Counts)
            check(CW_SPARSE(DenseToSparse_analysis)(library.get(), dense.get(), b.get(), choice, buffer->data()));
        check(CW_SPARSE(DenseToSparse_convert)(library.get(), dense.get(), b.get(), choice, buffer->data()));
    }};
}

const bool registered = add_peer(CW_SPARSE_PEER, "spmv", true, spmv) && add_peer(CW_SPARSE_PEER, "spmm", true, spmm) &&
                        add_peer(CW_SPARSE_PEER, "sddmm", true, sddmm) &&
                        add_peer(CW_SPARSE_PEER, "sparse_to_dense", true, to_dense) &&
                        add_peer(CW_SPARSE_PEER, "sparse_from_dense", false, from_dense<true>) &&
                        add_peer(CW_SPARSE_PEER "-counted", "sparse_from_dense", false, from_dense<false>);

} // namespace
} // namespace bench::vendor_sparse
