// Two prompts packed into one row, whose states live in a pool; then one decoded token for the first of them.
// With a = -ln 2 and dt, u, b and c all 1, each token halves the state and adds 1.
#include <crosswave/ssm.h>

#include <cmath>
#include <crosswave/crosswave.hpp>
#include <cstdio>

int main() try {
    using crosswave::Buffer;
    using crosswave::tensor;
    const crosswave::Handle handle;
    const Buffer ones(handle, std::vector<float>(5, 1));
    const Buffer a(handle, std::vector<float>{-std::log(2.0F)});
    const Buffer starts(handle, std::vector<int32_t>{0, 3, 5});
    const Buffer slots(handle, std::vector<int32_t>{2, 0});
    const Buffer continues(handle, std::vector<uint8_t>{0, 1}); // the first prompt is new
    const Buffer pool(handle, std::vector<float>{8, 8, 8});
    const Buffer out(handle, 6 * sizeof(float));

    auto scan = crosswave::make_args<cw_selective_scan_args>();
    scan.u = scan.delta = scan.b = scan.c = tensor(ones.data(), CW_F32, {1, 1, 5});
    scan.a = tensor(a.data(), CW_F32, {1, 1});
    scan.sequence_starts = tensor(starts.data(), CW_I32, {3});
    scan.state_slots = tensor(slots.data(), CW_I32, {2});
    scan.has_initial_state = tensor(continues.data(), CW_BOOL, {2});
    scan.initial_state = scan.last_state = tensor(pool.data(), CW_F32, {3, 1, 1});
    scan.out = tensor(out.data(), CW_F32, {1, 1, 5});
    const Buffer workspace(handle, crosswave::workspace_size(handle, scan));
    crosswave::run(handle, scan, workspace);

    auto step = crosswave::make_args<cw_selective_state_update_args>();
    step.u = step.delta = step.b = step.c = tensor(ones.data(), CW_F32, {1, 1});
    step.a = scan.a;
    step.state = scan.last_state;
    step.state_slots = tensor(slots.data(), CW_I32, {1});
    step.out = tensor(static_cast<float*>(out.data()) + 5, CW_F32, {1, 1});
    crosswave::run(handle, step);

    const std::vector<float> found = out.download<float>();
    const std::vector<float> expected = {1, 1.5, 1.75, 5, 3.5, 1.875};
    bool right = true;
    for (size_t token = 0; token < found.size(); ++token) {
        std::printf("%g ", found[token]);
        right = right && std::abs(found[token] - expected[token]) < 1e-5;
    }
    std::printf("on %s\n", handle.device().name);
    return right ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
