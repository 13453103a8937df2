// cuBLASLt on 8-bit inputs: int8 to int32, or fp8 with a scale for each tensor or block and its accurate accumulation.
#include "peers/cublaslt.hpp"
#include "crosswave/quant.h"

namespace bench {
namespace {

using problems::BadInput;

cudaDataType type_of(cw_dtype dtype) {
    static const std::map<cw_dtype, cudaDataType> types = {
        {CW_I8, CUDA_R_8I},   {CW_I32, CUDA_R_32I},   {CW_F8_E4M3, CUDA_R_8F_E4M3}, {CW_F8_E5M2, CUDA_R_8F_E5M2},
        {CW_F16, CUDA_R_16F}, {CW_BF16, CUDA_R_16BF}, {CW_F32, CUDA_R_32F}};
    if (!types.contains(dtype)) throw BadInput(std::string("cuBLASLt has no ") + cw_dtype_name(dtype));
    return types.at(dtype);
}

// cuBLASLt is column-major, so it computes D^T = B^T A^T.
auto layout_of(const cw_tensor& view, int fast) {
    if (view.strides[fast] != 1) throw BadInput("cuBLASLt needs k contiguous in a and b, and n in d");
    return make(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type_of(view.dtype), view.sizes[fast],
                view.sizes[1 - fast], view.strides[1 - fast]);
}

std::vector<Enqueue> prepare(problems::Problem& problem) {
    constexpr size_t workspace_bytes = size_t{128} << 20;
    constexpr int most_algorithms = 8;
    const auto& args = problem.args<cw_scaled_gemm_args>();
    const bool is_int8 = args.a.dtype == CW_I8;
    if (args.a_scale.rank != 0 || args.b_scale.rank != 0 || args.a_zero_point.dtype != CW_NONE ||
        args.bias.dtype != CW_NONE || args.activation != CW_ACTIVATION_NONE || is_int8 != (args.d.dtype == CW_I32)) {
        throw BadInput("cuBLASLt is timed on int8 with out_dtype=i32, or fp8 with scales=tensor, and nothing else");
    }
    const auto a = layout_of(args.a, 1);
    const auto b = layout_of(args.b, 0);
    const auto d = layout_of(args.d, 1);

    const auto library = make(cublasLtCreate, cublasLtDestroy);
    const auto product = make(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                              is_int8 ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F, is_int8 ? CUDA_R_32I : CUDA_R_32F);
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
        check(cublasLtMatmulDescSetAttribute(product.get(), attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (args.a_block_scales.dtype != CW_NONE) {
#if CUBLAS_VER_MAJOR * 100 + CUBLAS_VER_MINOR < 1209
        throw BadInput("cuBLASLt has had block scales since 12.9");
#else
        const cw_tensor &of_a = args.a_block_scales, &of_b = args.b_block_scales;
        if (args.a_block_k != 128 || args.b_block_k != 128 || args.b_block_n != 128 || of_a.strides[0] != 1 ||
            of_a.strides[1] != of_a.sizes[0] || of_b.strides[0] != 1 || of_b.strides[1] % 4 != 0) {
            throw BadInput("cuBLASLt needs blocks of 128, a_block_scales.order=1,0 and a k that is a multiple of 512");
        }
        set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
        set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
        set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, of_b.data);
        set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, of_a.data);
#endif
    } else if (!is_int8) {
        set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, args.b_scale.data);
        set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, args.a_scale.data);
        set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{0});
    }
    const auto preference = make(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &workspace_bytes, sizeof workspace_bytes));
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE; // split sums keep their type, as ours do
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                               &reductions, sizeof reductions));

    std::vector<cublasLtMatmulHeuristicResult_t> proposals(most_algorithms);
    int count = 0;
    check(cublasLtMatmulAlgoGetHeuristic(library.get(), product.get(), b.get(), a.get(), d.get(), d.get(),
                                         preference.get(), most_algorithms, proposals.data(), &count));
    proposals.resize(count);

    const auto workspace = std::make_shared<crosswave::Buffer>(problem.handle(), workspace_bytes);
    std::vector<Enqueue> algorithms;
    for (const auto& proposal : proposals) {
        algorithms.emplace_back([=](cw_stream stream) {
            const int32_t integer_one = 1;
            const float float_one = 1;
            const int32_t zero = 0; // in either type
            const void* one = is_int8 ? static_cast<const void*>(&integer_one) : &float_one;
            check(cublasLtMatmul(library.get(), product.get(), one, args.b.data, b.get(), args.a.data, a.get(), &zero,
                                 args.d.data, d.get(), args.d.data, d.get(), &proposal.algo, workspace->data(),
                                 workspace_bytes, static_cast<cudaStream_t>(stream)));
        });
    }
    return algorithms;
}

const bool registered = add_peer("cublaslt", "scaled_gemm", true, prepare);

} // namespace
} // namespace bench
