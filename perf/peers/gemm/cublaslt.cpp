// cuBLASLt on a product: each of the algorithms that its heuristic proposes, with ample workspace.
#include "peers/cublaslt.hpp"

namespace bench {
namespace {

using problems::BadInput;

cudaDataType type_of(cw_dtype dtype) {
    if (dtype == CW_F32) return CUDA_R_32F;
    return dtype == CW_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

// cuBLASLt is column-major, so it sees a row-major matrix as its transpose, and computes D^T = B^T A^T.
struct Matrix {
    cublasOperation_t operation;
    std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout;

    Matrix(const cw_tensor& view, int32_t batches) {
        const int row = view.rank - 2;
        if (row < 0) throw BadInput("cuBLASLt needs a c of d's sizes");
        const bool row_major = view.strides[row + 1] == 1;
        const int slow = row_major ? row : row + 1;
        const int fast = row_major ? row + 1 : row;
        if (view.strides[fast] != 1) throw BadInput("cuBLASLt needs one contiguous axis in each matrix");
        operation = row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
        layout = make(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type_of(view.dtype), view.sizes[fast],
                      view.sizes[slow], view.strides[slow]);
        const int64_t stride = view.rank == 3 && view.sizes[0] > 1 ? view.strides[0] : 0;
        check(cublasLtMatrixLayoutSetAttribute(layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches,
                                               sizeof batches));
        check(cublasLtMatrixLayoutSetAttribute(layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
                                               sizeof stride));
    }
};

void set_epilogue(cublasLtMatmulDesc_t product, const cw_gemm_args& args) {
    const bool has_bias = args.bias.dtype != CW_NONE, has_gelu = args.activation == CW_ACTIVATION_GELU_TANH;
    if (has_bias && (args.bias.rank != 1 || args.bias.strides[0] != 1 || args.bias.dtype != args.d.dtype))
        throw BadInput("cuBLASLt is timed with a bias only by columns, and of d's type");
    if (!has_gelu && args.activation != CW_ACTIVATION_NONE)
        throw BadInput("cuBLASLt is timed with no activation but gelu_tanh");
    const cublasLtEpilogue_t epilogues[2][2] = {{CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS},
                                                {CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS}};
    const cublasLtEpilogue_t epilogue = epilogues[has_gelu ? 1 : 0][has_bias ? 1 : 0];
    check(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
    check(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &args.bias.data,
                                         sizeof args.bias.data));
}

std::vector<Enqueue> prepare(problems::Problem& problem) {
    constexpr size_t workspace_bytes = size_t{128} << 20;
    constexpr int most_algorithms = 8;
    const auto& args = problem.args<cw_gemm_args>();
    const auto batches = static_cast<int32_t>(args.d.rank == 3 ? args.d.sizes[0] : 1);
    const Matrix a(args.a, batches);
    const Matrix b(args.b, batches);
    const Matrix d(args.d, batches);
    const Matrix c(args.beta != 0 ? args.c : args.d, batches);
    if (d.operation != CUBLAS_OP_N || c.operation != CUBLAS_OP_N)
        throw BadInput("cuBLASLt is timed on a row-major d and c");

    const auto library = make(cublasLtCreate, cublasLtDestroy);
    const auto product = make(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    check(cublasLtMatmulDescSetAttribute(product.get(), CUBLASLT_MATMUL_DESC_TRANSA, &b.operation, sizeof b.operation));
    check(cublasLtMatmulDescSetAttribute(product.get(), CUBLASLT_MATMUL_DESC_TRANSB, &a.operation, sizeof a.operation));
    set_epilogue(product.get(), args);
    const auto preference = make(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &workspace_bytes, sizeof workspace_bytes));
    // Split sums stay in f32, as ours do.
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                               &reductions, sizeof reductions));

    std::vector<cublasLtMatmulHeuristicResult_t> proposals(most_algorithms);
    int count = 0;
    check(cublasLtMatmulAlgoGetHeuristic(library.get(), product.get(), b.layout.get(), a.layout.get(), c.layout.get(),
                                         d.layout.get(), preference.get(), most_algorithms, proposals.data(), &count));
    proposals.resize(count);

    const auto workspace = std::make_shared<crosswave::Buffer>(problem.handle(), workspace_bytes);
    std::vector<Enqueue> algorithms;
    for (const auto& proposal : proposals) {
        algorithms.emplace_back([=](cw_stream stream) {
            check(cublasLtMatmul(library.get(), product.get(), &args.alpha, args.b.data, b.layout.get(), args.a.data,
                                 a.layout.get(), &args.beta, args.beta != 0 ? args.c.data : args.d.data, c.layout.get(),
                                 args.d.data, d.layout.get(), &proposal.algo, workspace->data(), workspace_bytes,
                                 static_cast<cudaStream_t>(stream)));
        });
    }
    return algorithms;
}

const bool registered = add_peer("cublaslt", "gemm", true, prepare);

} // namespace
} // namespace bench
