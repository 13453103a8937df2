// Speculative decoding with SSD: three draft tokens leave a state each, and the next step goes on from the accepted
// one. With a = -ln 2 and x, dt, b and c all 1, each token halves the state and adds 1.
#include <crosswave/recurrent.h>

#include <cmath>
#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    using crosswave::Buffer;
    using crosswave::tensor;
    const crosswave::Handle handle;
    const Buffer ones(handle, std::vector<float>(3, 1));
    const Buffer a(handle, std::vector<float>{-std::log(2.0F)});
    const Buffer slots(handle, std::vector<int32_t>{0, 1, 2}); // one for each draft
    const Buffer pool(handle, std::vector<float>{10, 0, 0});
    const Buffer out(handle, 3 * sizeof(float));

    auto args = crosswave::make_args<cw_ssd_args>();
    args.x = args.b = args.c = tensor(ones.data(), CW_F32, {1, 3, 1, 1});
    args.dt = tensor(ones.data(), CW_F32, {1, 3, 1});
    args.a = tensor(a.data(), CW_F32, {1});
    args.initial_state = args.saved_states = tensor(pool.data(), CW_F32, {3, 1, 1, 1});
    args.saved_slots = tensor(slots.data(), CW_I32, {1, 3});
    args.out = tensor(out.data(), CW_F32, {1, 3, 1, 1});

    const auto step_gives = [&](int accepted, const std::vector<float>& expected) {
        args.state_slots = tensor(static_cast<int32_t*>(slots.data()) + accepted - 1, CW_I32, {1});
        const Buffer workspace(handle, crosswave::workspace_size(handle, args));
        crosswave::run(handle, args, workspace);
        const std::vector<float> found = out.download<float>();
        bool right = true;
        for (size_t token = 0; token < found.size(); ++token) {
            std::printf("%g ", found[token]);
            right = right && std::abs(found[token] - expected[token]) < 1e-5;
        }
        return right;
    };
    // Two of the first three are accepted, so the second step starts from 4.
    const bool right = step_gives(1, {6, 4, 3}) && step_gives(2, {3, 2.5, 2.25});
    std::printf("on %s\n", handle.device().name);
    return right ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
