// Serving: two prompts packed in one row leave their states in a pool, and then each takes one decode step.
#include <crosswave/causal_conv.h>

#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    using crosswave::Buffer;
    using crosswave::tensor;
    const crosswave::Handle handle;
    const Buffer weight(handle, std::vector<float>{100, 10, 1}); // one channel: y spells out its three inputs
    const Buffer pool(handle, std::vector<float>(6));            // 3 slots of 2 inputs
    const Buffer slots(handle, std::vector<int32_t>{2, 0});
    const Buffer prompts(handle, std::vector<float>{1, 2, 3, 7});
    const Buffer starts(handle, std::vector<int32_t>{0, 3, 4});
    const Buffer y(handle, prompts.bytes());

    auto prefill = crosswave::make_args<cw_causal_conv_args>();
    prefill.x = tensor(prompts.data(), CW_F32, {1, 4});
    prefill.weight = tensor(weight.data(), CW_F32, {1, 3});
    prefill.sequence_starts = tensor(starts.data(), CW_I32, {3});
    prefill.state_slots = tensor(slots.data(), CW_I32, {2});
    prefill.y = tensor(y.data(), CW_F32, {1, 4});
    prefill.last_state = tensor(pool.data(), CW_F32, {3, 1, 2});
    const Buffer workspace(handle, crosswave::workspace_size(handle, prefill));
    crosswave::run(handle, prefill, workspace);

    const Buffer tokens(handle, std::vector<float>{4, 8});
    auto step = crosswave::make_args<cw_causal_conv_update_args>();
    step.x = step.y = tensor(tokens.data(), CW_F32, {2, 1});
    step.weight = prefill.weight;
    step.state_slots = prefill.state_slots;
    step.state = prefill.last_state;
    crosswave::run(handle, step);

    const std::vector<float> first = y.download<float>();
    const std::vector<float> next = tokens.download<float>();
    std::printf("%g %g %g, then %g; %g, then %g\n", first[0], first[1], first[2], next[0], first[3], next[1]);
    return first == std::vector<float>{1, 12, 123, 7} && next == std::vector<float>{234, 78} ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
