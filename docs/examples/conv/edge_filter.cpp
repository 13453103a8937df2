// A Sobel filter on a quantised 3 x 4 image whose zero point is -128, with padding, a scale and a ReLU.
#include <crosswave/conv.h>

#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    const crosswave::Handle handle;
    // Each row stands for 0, 0, 10, 10.
    const crosswave::Buffer x(
        handle, std::vector<int8_t>{-128, -128, -118, -118, -128, -128, -118, -118, -128, -128, -118, -118});
    const crosswave::Buffer filter(handle, std::vector<int8_t>{-1, 0, 1, -2, 0, 2, -1, 0, 1});
    const crosswave::Buffer scale(handle, std::vector<float>{0.5F});
    const crosswave::Buffer y(handle, 12);

    auto args = crosswave::make_args<cw_conv2d_args>();
    args.x = crosswave::tensor(x.data(), CW_I8, {1, 3, 4, 1});
    args.filter = crosswave::tensor(filter.data(), CW_I8, {1, 3, 3, 1});
    args.scale = crosswave::tensor(scale.data(), CW_F32, {1});
    args.y = crosswave::tensor(y.data(), CW_I8, {1, 3, 4, 1});
    args.pad_before[0] = args.pad_before[1] = args.pad_after[0] = args.pad_after[1] = 1;
    args.x_zero_point = -128;
    args.activation = CW_ACTIVATION_RELU;

    const crosswave::Buffer workspace(handle, crosswave::workspace_size(handle, args));
    crosswave::run(handle, args, workspace);

    const std::vector<int8_t> edges = y.download<int8_t>();
    for (size_t pixel = 0; pixel < edges.size(); ++pixel)
        std::printf("%3d%s", edges[pixel], pixel % 4 == 3 ? "\n" : "");
    return edges == std::vector<int8_t>{0, 15, 15, 0, 0, 20, 20, 0, 0, 15, 15, 0} ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
