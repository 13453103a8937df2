// The start of a pre-norm block: adds a layer's output to the residual stream, in place, and normalises the sum.
#include <crosswave/norm.h>

#include <cmath>
#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    const crosswave::Handle handle;
    const crosswave::Buffer x(handle, std::vector<float>{1, 2, 3, 4, 0, 0, 0, 8}); // 2 tokens of 4 features
    const crosswave::Buffer residual(handle, std::vector<float>{1, 0, -5, -2, 0, 0, 0, 2});
    const crosswave::Buffer weight(handle, std::vector<float>{1, 2, 3, 4});
    const crosswave::Buffer y(handle, 8 * sizeof(float));

    auto args = crosswave::make_args<cw_norm_args>();
    args.kind = CW_NORM_RMS;
    args.x = crosswave::tensor(x.data(), CW_F32, {2, 4});
    args.residual = args.residual_out = crosswave::tensor(residual.data(), CW_F32, {2, 4});
    args.weight = crosswave::tensor(weight.data(), CW_F32, {4});
    args.y = crosswave::tensor(y.data(), CW_F32, {2, 4});

    const crosswave::Buffer workspace(handle, crosswave::workspace_size(handle, args));
    crosswave::run(handle, args, workspace);

    const std::vector<float> result = y.download<float>();
    const std::vector<float> expected = {1, 2, -3, 4, 0, 0, 0, 8}; // the sums' root mean squares are 2 and 5
    bool right = residual.download<float>() == std::vector<float>{2, 2, -2, 2, 0, 0, 0, 10};
    for (size_t index = 0; index < result.size(); ++index) {
        std::printf("%g ", result[index]);
        right = right && std::abs(result[index] - expected[index]) < 1e-4F;
    }
    std::printf("from %s on %s\n", cw_last_instance(), handle.device().name);
    return right ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
