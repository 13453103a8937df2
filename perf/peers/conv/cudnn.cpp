// cuDNN's forward convolution on packed NHWC data with f32 sums: each algorithm that it offers, on the tensor cores.
#include <cudnn.h>

#include <algorithm>
#include <array>

#include "bench/peer.hpp"
#include "crosswave/conv.h"

namespace bench {
namespace {

using problems::BadInput;

void check(cudnnStatus_t status) {
    if (status != CUDNN_STATUS_SUCCESS) throw BadInput(std::string("cuDNN: ") + cudnnGetErrorString(status));
}

template <class Object>
std::shared_ptr<Object> make(cudnnStatus_t (*create)(Object**), cudnnStatus_t (*destroy)(Object*)) {
    Object* object = nullptr;
    check(create(&object));
    return {object, destroy};
}

// cuDNN names the sizes in NCHW order, whatever the layout.
std::array<int, 4> sizes_of(const cw_tensor& view) {
    int64_t packed = 1;
    for (int axis = 3; axis >= 0; packed *= view.sizes[axis--]) {
        if (view.strides[axis] != packed || packed * view.sizes[axis] > INT32_MAX) {
            throw BadInput("cuDNN is timed on packed tensors of under 2^31 elements");
        }
    }
    const auto size = [&](int axis) { return static_cast<int>(view.sizes[axis]); };
    return {size(0), size(3), size(1), size(2)};
}

std::vector<Enqueue> prepare(problems::Problem& problem) {
    const auto& args = problem.args<cw_conv2d_args>();
    if (args.x.dtype == CW_I8 || args.y.dtype != args.x.dtype || args.bias.dtype != CW_NONE ||
        args.activation != CW_ACTIVATION_NONE || !std::ranges::equal(args.pad_before, args.pad_after)) {
        throw BadInput("cuDNN is timed on f16 or bf16 with even padding, and no bias or activation");
    }
    const cudnnDataType_t type = args.x.dtype == CW_F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
    const auto images = [&](const cw_tensor& view) {
        const auto descriptor = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
        check(cudnnSetTensorNdDescriptorEx(descriptor.get(), CUDNN_TENSOR_NHWC, type, 4, sizes_of(view).data()));
        return descriptor;
    };
    const auto library = make(cudnnCreate, cudnnDestroy);
    const auto x = images(args.x);
    const auto y = images(args.y);
    const auto filter = make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
    check(cudnnSetFilterNdDescriptor(filter.get(), type, CUDNN_TENSOR_NHWC, 4, sizes_of(args.filter).data()));
    const auto convolution = make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
    check(cudnnSetConvolutionNdDescriptor(convolution.get(), 2, args.pad_before, args.stride, args.dilation,
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    check(cudnnSetConvolutionGroupCount(convolution.get(), args.groups));
    check(cudnnSetConvolutionMathType(convolution.get(), CUDNN_TENSOR_OP_MATH));

    std::vector<Enqueue> algorithms;
    for (int number = 0; number < CUDNN_CONVOLUTION_FWD_ALGO_COUNT; ++number) {
        const auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(number);
        size_t bytes = 0;
        if (cudnnGetConvolutionForwardWorkspaceSize(library.get(), x.get(), filter.get(), convolution.get(), y.get(),
                                                    algorithm, &bytes) != CUDNN_STATUS_SUCCESS) {
            continue;
        }
        const auto workspace = std::make_shared<crosswave::Buffer>(problem.handle(), bytes);
        algorithms.emplace_back([=](cw_stream stream) {
            const float one = 1;
            const float zero = 0;
            check(cudnnSetStream(library.get(), static_cast<cudaStream_t>(stream)));
            check(cudnnConvolutionForward(library.get(), &one, x.get(), args.x.data, filter.get(), args.filter.data,
                                          convolution.get(), algorithm, workspace->data(), bytes, &zero, y.get(),
                                          args.y.data));
        });
    }
    return algorithms;
}

const bool registered = add_peer("cudnn", "conv2d", true, prepare);

} // namespace
} // namespace bench
