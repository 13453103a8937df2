// Causal attention with a bias that two batches share, and the gradient of that bias.
//
// Q and K are zero and the bias is flat, so each query averages the values that it sees.
#include <crosswave/attention.h>

#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    using Halves = std::vector<uint16_t>;
    constexpr uint16_t one = 0x3C00, two = 0x4000, three = 0x4200; // in f16
    const crosswave::Handle handle;
    const crosswave::Buffer zeros(handle, Halves(4));
    const crosswave::Buffer v(handle, Halves{one, three, one, three});
    const crosswave::Buffer d_o(handle, Halves(4, one));
    const crosswave::Buffer o(handle, 8), lse(handle, 16), dq(handle, 8), dk(handle, 8), dv(handle, 8),
        dbias(handle, 16);
    // 2 batches, 1 head, 2 rows, head size 1
    const auto rows = [](const crosswave::Buffer& buffer) {
        return crosswave::tensor(buffer.data(), CW_F16, {2, 1, 2, 1});
    };

    auto forward = crosswave::make_args<cw_attention_args>();
    auto backward = crosswave::make_args<cw_attention_backward_args>();
    const auto describe = [&](auto& args) {
        args.q = args.k = rows(zeros);
        args.v = rows(v);
        args.bias = crosswave::tensor(zeros.data(), CW_F16, {1, 1, 2, 2});
        args.o = rows(o);
        args.lse = crosswave::tensor(lse.data(), CW_F32, {2, 1, 2});
        args.window_right = 0; // causal
    };
    describe(forward);
    describe(backward);
    backward.d_o = rows(d_o);
    backward.dq = rows(dq);
    backward.dk = rows(dk);
    backward.dv = rows(dv);
    backward.dbias = crosswave::tensor(dbias.data(), CW_F32, {1, 1, 2, 2});

    const crosswave::Buffer workspace(
        handle, std::max(crosswave::workspace_size(handle, forward), crosswave::workspace_size(handle, backward)));
    crosswave::run(handle, forward, workspace);
    crosswave::run(handle, backward, workspace);

    const std::vector<float> found = dbias.download<float>();
    std::printf("%s on %s: dbias is %g %g %g %g\n", cw_last_instance(), handle.device().name, found[0], found[1],
                found[2], found[3]);
    const bool dbias_is_right =
        found[0] == 0 && found[1] == 0 && std::abs(found[2] + 1) < 1e-5 && std::abs(found[3] - 1) < 1e-5;
    return o.download<uint16_t>() == Halves{one, two, one, two} && dbias_is_right ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
