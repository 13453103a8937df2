// cuSPARSE on contiguous f32 operands with 32-bit indices: each of its algorithms, preprocessed beforehand.
#include <cusparse.h>

#include "bench/peer.hpp"
#include "crosswave/sparse.h"

namespace bench {
namespace {

using problems::BadInput;
using problems::Sizes;

constexpr auto as_it_is = CUSPARSE_OPERATION_NON_TRANSPOSE;

void check(cusparseStatus_t status) {
    if (status != CUSPARSE_STATUS_SUCCESS) throw BadInput(std::string("cuSPARSE: ") + cusparseGetErrorString(status));
}

// Takes a cuSPARSE object from its create function.
template <class Object, class... Parameters, class Destroy, class... Values>
std::shared_ptr<Object> make(cusparseStatus_t (*create)(Object**, Parameters...), Destroy destroy, Values... values) {
    Object* object = nullptr;
    check(create(&object, values...));
    return {object, destroy};
}

void require(const cw_tensor& view, cw_dtype dtype, int rank) {
    if (view.dtype == dtype && view.rank == rank && view.strides[rank - 1] == 1) return;
    throw BadInput("cuSPARSE is timed on contiguous f32 operands with i32 indices and no batches");
}

auto describe(const cw_sparse_matrix& a) {
    require(a.values, CW_F32, 1);
    require(a.rows, CW_I32, 1);
    require(a.columns, CW_I32, 1);
    if (a.format == CW_SPARSE_CSR) {
        return make(cusparseCreateCsr, cusparseDestroySpMat, a.row_count, a.column_count, a.values.sizes[0],
                    a.rows.data, a.columns.data, a.values.data, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                    CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F);
    }
    if (a.sorted == 0) throw BadInput("cuSPARSE needs COO in row order");
    return make(cusparseCreateCoo, cusparseDestroySpMat, a.row_count, a.column_count, a.values.sizes[0], a.rows.data,
                a.columns.data, a.values.data, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F);
}

auto describe_vector(const cw_tensor& view) {
    require(view, CW_F32, 1);
    return make(cusparseCreateDnVec, cusparseDestroyDnVec, view.sizes[0], view.data, CUDA_R_32F);
}

auto describe_dense(const cw_tensor& view) {
    require(view, CW_F32, 2);
    return make(cusparseCreateDnMat, cusparseDestroyDnMat, view.sizes[0], view.sizes[1], view.strides[0], view.data,
                CUDA_R_32F, CUSPARSE_ORDER_ROW);
}

// `call(function, last argument)` passes a product's arguments to one of its three functions. An algorithm that
// cuSPARSE does not have for the problem is left out.
template <class Call, class Size, class Step>
void add_algorithm(std::vector<Enqueue>& algorithms, cw_handle device, const std::shared_ptr<cusparseContext>& library,
                   const Call& call, Size buffer_size, Step preprocess, Step multiply) {
    size_t bytes = 0;
    if (call(buffer_size, &bytes) != CUSPARSE_STATUS_SUCCESS) return;
    const auto buffer = std::make_shared<crosswave::Buffer>(device, bytes + 1);
    if (call(preprocess, buffer->data()) != CUSPARSE_STATUS_SUCCESS) return;
    if (call(multiply, buffer->data()) != CUSPARSE_STATUS_SUCCESS) return;
    crosswave::check(cw_stream_synchronize(device, nullptr));
    algorithms.emplace_back([=](cw_stream stream) {
        check(cusparseSetStream(library.get(), static_cast<cudaStream_t>(stream)));
        check(call(multiply, buffer->data()));
    });
}

std::vector<Enqueue> spmv(problems::Problem& problem) {
    const auto& args = problem.args<cw_spmv_args>();
    const auto library = make(cusparseCreate, cusparseDestroy);
    const auto operation = args.transpose != 0 ? CUSPARSE_OPERATION_TRANSPOSE : as_it_is;
    std::vector<cusparseSpMVAlg_t> choices = {CUSPARSE_SPMV_CSR_ALG1, CUSPARSE_SPMV_CSR_ALG2};
    if (args.a.format == CW_SPARSE_COO) choices = {CUSPARSE_SPMV_COO_ALG1, CUSPARSE_SPMV_COO_ALG2};
    std::vector<Enqueue> algorithms;
    for (const cusparseSpMVAlg_t choice : choices) {
        const auto call = [=, a = describe(args.a), x = describe_vector(args.x), y = describe_vector(args.y),
                           alpha = static_cast<float>(args.alpha[0]),
                           beta = static_cast<float>(args.beta[0])](auto function, auto last) {
            return function(library.get(), operation, &alpha, a.get(), x.get(), &beta, y.get(), CUDA_R_32F, choice,
                            last);
        };
        add_algorithm(algorithms, problem.handle(), library, call, cusparseSpMV_bufferSize, cusparseSpMV_preprocess,
                      cusparseSpMV);
    }
    return algorithms;
}

std::vector<Enqueue> spmm(problems::Problem& problem) {
    const auto& args = problem.args<cw_spmm_args>();
    const auto library = make(cusparseCreate, cusparseDestroy);
    const auto operation = args.transpose != 0 ? CUSPARSE_OPERATION_TRANSPOSE : as_it_is;
    std::vector<cusparseSpMMAlg_t> choices = {CUSPARSE_SPMM_CSR_ALG1, CUSPARSE_SPMM_CSR_ALG2, CUSPARSE_SPMM_CSR_ALG3};
    if (args.a.format == CW_SPARSE_COO)
        choices = {CUSPARSE_SPMM_COO_ALG1, CUSPARSE_SPMM_COO_ALG3, CUSPARSE_SPMM_COO_ALG4};
    std::vector<Enqueue> algorithms;
    for (const cusparseSpMMAlg_t choice : choices) {
        const auto call = [=, a = describe(args.a), b = describe_dense(args.b), c = describe_dense(args.c),
                           alpha = static_cast<float>(args.alpha[0]),
                           beta = static_cast<float>(args.beta[0])](auto function, auto last) {
            return function(library.get(), operation, as_it_is, &alpha, a.get(), b.get(), &beta, c.get(), CUDA_R_32F,
                            choice, last);
        };
        add_algorithm(algorithms, problem.handle(), library, call, cusparseSpMM_bufferSize, cusparseSpMM_preprocess,
                      cusparseSpMM);
    }
    return algorithms;
}

std::vector<Enqueue> to_dense(problems::Problem& problem) {
    const auto& args = problem.args<cw_sparse_to_dense_args>();
    const auto library = make(cusparseCreate, cusparseDestroy);
    const auto a = describe(args.a);
    const auto dense = describe_dense(args.dense);
    const auto choice = CUSPARSE_SPARSETODENSE_ALG_DEFAULT;
    size_t bytes = 0;
    check(cusparseSparseToDense_bufferSize(library.get(), a.get(), dense.get(), choice, &bytes));
    const auto buffer = std::make_shared<crosswave::Buffer>(problem.handle(), bytes + 1);
    return {[=](cw_stream stream) {
        check(cusparseSetStream(library.get(), static_cast<cudaStream_t>(stream)));
        check(cusparseSparseToDense(library.get(), a.get(), dense.get(), choice, buffer->data()));
    }};
}

// cuSPARSE converts in two calls, of which the first counts the nonzeros and writes the offsets. `Counts` says whether
// that one is timed too.
template <bool Counts>
std::vector<Enqueue> from_dense(problems::Problem& problem) {
    const auto& args = problem.args<cw_sparse_from_dense_args>();
    const auto library = make(cusparseCreate, cusparseDestroy);
    const auto dense = describe_dense(args.dense);
    const auto b = describe(args.b);
    const auto choice = CUSPARSE_DENSETOSPARSE_ALG_DEFAULT;
    size_t bytes = 0;
    check(cusparseDenseToSparse_bufferSize(library.get(), dense.get(), b.get(), choice, &bytes));
    const auto buffer = std::make_shared<crosswave::Buffer>(problem.handle(), bytes + 1);
    check(cusparseDenseToSparse_analysis(library.get(), dense.get(), b.get(), choice, buffer->data()));
    Sizes found(3);
    check(cusparseSpMatGetSize(b.get(), &found[0], &found[1], &found[2]));
    if (found[2] != args.b.values.sizes[0]) throw BadInput("cuSPARSE needs the capacity to be the exact count");

    // It does not keep a row's entries in order, so its result cannot be held against our reference.
    return {[=](cw_stream stream) {
        check(cusparseSetStream(library.get(), static_cast<cudaStream_t>(stream)));
        if (Counts) check(cusparseDenseToSparse_analysis(library.get(), dense.get(), b.get(), choice, buffer->data()));
        check(cusparseDenseToSparse_convert(library.get(), dense.get(), b.get(), choice, buffer->data()));
    }};
}

const bool registered = add_peer("cusparse", "spmv", true, spmv) && add_peer("cusparse", "spmm", true, spmm) &&
                        add_peer("cusparse", "sparse_to_dense", true, to_dense) &&
                        add_peer("cusparse", "sparse_from_dense", false, from_dense<true>) &&
                        add_peer("cusparse-counted", "sparse_from_dense", false, from_dense<false>);

} // namespace
} // namespace bench
