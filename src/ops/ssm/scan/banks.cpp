// Runs a tiled instance on each bank of a scan's states in turn. See bank_sums.hpp.
#include "dispatch/rates.hpp"
#include "dispatch/workspace.hpp"
#include "ops/ssm/scan/coefficient_tile.hpp"

namespace cw::ssm {
namespace {

// Forward, y. Backward, the two sums behind grad_u and grad_delta, and y again if an output needs it.
int planes_of(const ForwardProblem& /*problem*/) { return 1; }
int planes_of(const BackwardProblem& problem) { return problem.grad_z.present() || problem.out.present() ? 3 : 2; }

template <class Problem>
BankSums sums_of(const Problem& problem, void* workspace) {
    const int64_t row_floats = round_up(problem.length(), tile_tokens) * problem.channels;
    return {.data = static_cast<float*>(workspace),
            .channels = problem.channels,
            .row_floats = row_floats,
            .plane_floats = problem.batch * row_floats,
            .planes = planes_of(problem)};
}

void start_at(int state, std::initializer_list<Field*> fields) {
    for (Field* field : fields) {
        if (field->first.data != nullptr) field->first = field->at({.state = state});
    }
}

void drop(std::initializer_list<Field*> fields) {
    for (Field* field : fields) *field = {};
}

void keep_bank(ForwardProblem& bank, int first) {
    start_at(first, {&bank.last_state});
    if (bank.checkpoints != nullptr) bank.checkpoints = static_cast<float*>(bank.checkpoints) + first;
    if (!bank.out.present()) bank.sums = {}; // only states are wanted
    if (bank.sums.writes) drop({&bank.out, &bank.y, &bank.z});
}

void keep_bank(BackwardProblem& bank, int first) {
    start_at(first, {&bank.grad_last_state, &bank.grad_a, &bank.grad_b, &bank.grad_c, &bank.grad_initial_state});
    if (bank.checkpoints != nullptr) bank.checkpoints = static_cast<const float*>(bank.checkpoints) + first;
    if (!bank.has_checkpoints) bank.checkpoint_states = bank.states; // each bank recomputes its own
    if (bank.sums.writes)
        drop({&bank.grad_u, &bank.grad_delta, &bank.grad_z, &bank.out, &bank.grad_d, &bank.grad_delta_bias});
}

template <class Problem>
Problem bank_of(const Problem& whole, int first, void* workspace) {
    Problem bank = whole;
    bank.states = std::min(whole.states - first, tile_states);
    bank.sums = sums_of(whole, workspace);
    bank.sums.reads = first > 0;
    bank.sums.writes = first + tile_states < whole.states;
    if (bank.sums.writes) bank.bad_count = nullptr;
    start_at(first, {&bank.a, &bank.b, &bank.c, &bank.initial_state});
    keep_bank(bank, first);
    return bank;
}

template <class Problem>
size_t bytes_of_sums(const Problem& whole) {
    const BankSums sums = bank_of(whole, 0, nullptr).sums;
    return round_up(sizeof(float) * sums.planes * sums.plane_floats, CW_WORKSPACE_ALIGNMENT);
}

} // namespace

template <class Problem>
Instance<Problem> in_banks(const Instance<Problem>& plain) {
    const auto assess = [plain](const Device& device, const Problem& whole) {
        if (whole.states <= tile_states) return plain.assess(device, whole);
        if (whole.normalizes) return Offer::refuse("it normalises at most 16 states");
        const size_t bytes = bytes_of_sums(whole);
        const double passing = 2.0 * static_cast<double>(bytes) / rates_of(device).memory_bytes;
        Offer total;
        for (int first = 0; first < whole.states; first += tile_states) {
            const Offer offer = plain.assess(device, bank_of(whole, first, nullptr));
            if (offer.refusal != nullptr) return offer;
            total = Offer::accept(total.cost + overlapped(offer.cost, passing),
                                  std::max(total.workspace_bytes, bytes + offer.workspace_bytes));
        }
        return total;
    };
    const auto enqueue = [plain](const Queue& queue, const Problem& whole, void* workspace) {
        if (whole.states <= tile_states) return plain.launch(queue, whole, workspace);
        for (int first = 0; first < whole.states; first += tile_states)
            plain.launch(queue, bank_of(whole, first, workspace), workspace_part(workspace, bytes_of_sums(whole)));
    };
    return {plain.name, plain.targets, plain.shared_bytes, assess, enqueue};
}

template Instance<ForwardProblem> in_banks(const Instance<ForwardProblem>&);
template Instance<BackwardProblem> in_banks(const Instance<BackwardProblem>&);

} // namespace cw::ssm
