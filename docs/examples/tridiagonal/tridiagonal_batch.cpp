// Two systems in one call, in place: one that needs pivoting, and one that is singular.
#include <crosswave/tridiagonal.h>

#include <cmath>
#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    const crosswave::Handle handle;
    const crosswave::Buffer dl(handle, std::vector<float>{0, 1, 1, 1}); // both systems share dl and du
    const crosswave::Buffer du(handle, std::vector<float>{1, 1, 1, 0});
    const crosswave::Buffer d(handle, std::vector<float>{0, 0, 0, 0, -1, -2, -2, -1});
    const crosswave::Buffer b(handle, std::vector<float>{2, 4, 6, 3, 1, 1, 1, 1});
    const crosswave::Buffer singular(handle, 2 * sizeof(int32_t));

    auto args = crosswave::make_args<cw_tridiagonal_args>();
    args.dl = crosswave::tensor(dl.data(), CW_F32, {4});
    args.du = crosswave::tensor(du.data(), CW_F32, {4});
    args.d = crosswave::tensor(d.data(), CW_F32, {2, 4});
    args.x = args.b = crosswave::tensor(b.data(), CW_F32, {2, 4, 1});
    args.singular = crosswave::tensor(singular.data(), CW_I32, {2});

    const crosswave::Buffer workspace(handle, crosswave::workspace_size(handle, args));
    crosswave::run(handle, args, workspace);

    const std::vector<float> x = b.download<float>();
    const std::vector<int32_t> flags = singular.download<int32_t>();
    std::printf("x = %g %g %g %g, singular = %d %d\n", x[0], x[1], x[2], x[3], flags[0], flags[1]);
    const bool solved = std::vector(x.begin(), x.begin() + 4) == std::vector<float>{1, 2, 3, 4};
    return solved && std::isnan(x[4]) && flags == std::vector<int32_t>{0, 1} ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
