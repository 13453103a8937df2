// A linear layer with a bias and a ReLU, through the C++ layer.
#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    const crosswave::Handle handle;
    const crosswave::Buffer x(handle, std::vector<float>{1, 2, 3, 4, 5, 6}); // 2 tokens of 3 features
    const crosswave::Buffer weight(handle,
                                   std::vector<float>{1, 0, -1, 2, 2, 2}); // 2 outputs of 3, as PyTorch keeps it
    const crosswave::Buffer bias(handle, std::vector<float>{1, 0.5});
    const crosswave::Buffer y(handle, 4 * sizeof(float));

    auto args = crosswave::make_args<cw_gemm_args>();
    args.a = crosswave::tensor(x.data(), CW_F32, {2, 3});
    args.b = crosswave::transposed(crosswave::tensor(weight.data(), CW_F32, {2, 3}));
    args.bias = crosswave::tensor(bias.data(), CW_F32, {2});
    args.d = crosswave::tensor(y.data(), CW_F32, {2, 2});
    args.activation = CW_ACTIVATION_RELU;

    const crosswave::Buffer workspace(handle, crosswave::workspace_size(handle, args));
    crosswave::run(handle, args, workspace);

    const std::vector<float> result = y.download<float>();
    std::printf("%s on %s: %g %g %g %g\n", cw_last_instance(), handle.device().name, result[0], result[1], result[2],
                result[3]);
    return result == std::vector<float>{0, 12.5, 0, 30.5} ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
