#include "ops/recurrent/plan.hpp"

#include <cmath>
#include <optional>

#include "dispatch/rates.hpp"
#include "dispatch/workspace.hpp"
#include "ops/recurrent/gradient/helpers.hpp"

namespace cw::recurrent {
namespace {

constexpr int fragment_size = 16;
constexpr int most_segments = 32; // of the longest sequence; they are chained one after another

// Hands out the workspace's parts. It runs once with no workspace to find the size.
class Allocator {
  public:
    explicit Allocator(void* workspace) : workspace_(workspace) {}

    [[nodiscard]] size_t bytes() const { return layout_.bytes(); }

    template <class T>
    T* take(int64_t count) {
        const size_t offset = layout_.add(count * sizeof(T));
        return workspace_ != nullptr ? workspace_part<T>(workspace_, offset) : nullptr;
    }

    // [outer][head][row][column], packed.
    View states(cw_dtype dtype, int64_t outer, int heads, int rows, int columns) {
        const int64_t row_bytes = int64_t{columns} * float_bytes(dtype);
        return {{take<char>(outer * heads * rows * row_bytes), row_bytes, float_bytes(dtype), rows, columns, dtype,
                 columns % 8 == 0},
                heads * (rows * row_bytes),
                rows * row_bytes};
    }

    // [batch][head][token][column], padded to whole chunks, which are written.
    View signal(const Recurrence& in, cw_dtype dtype, int heads, int columns, int copies = 1) {
        return states(dtype, int64_t{copies} * in.batch, heads, in.length(), round_up(columns, 8));
    }

  private:
    void* workspace_;
    WorkspaceLayout layout_;
};

int value_slabs(const Recurrence& in) { return divide_up(in.value_size, slab_lines); }
int transition_slabs(const Recurrence& in) { return in.corrects() ? divide_up(in.key_size, slab_lines) : 0; }

// The time of a walk, from how long a block takes over a chunk.
class WalkCost {
  public:
    // `most_length` bounds a sequence's tokens, and `saves` its extra pieces.
    WalkCost(const Device& device, const Method& method, const Recurrence& in, int64_t most_length, int saves)
        : device_(device), in_(in), profile_(method.walk(in)), saves_(saves) {
        const Rates rates = rates_of(device);
        // Products with the state, and with the chunk's own tokens.
        const double products = in.corrects() ? 3 : 2,
                     pairs = method.on_matrix_cores ? (products - 1) * profile_.chunk : 0;
        const double flops =
            2.0 * profile_.chunk * (products * slab_lines * profile_.size + pairs * (slab_lines + profile_.size));
        chunk_time_ = profile_.slabs * flops / profile_.efficiency /
                      (method.on_matrix_cores ? rates.matrix_flops : rates.f32_flops);
        // Fragments move the state by elements.
        state_time_ = (method.on_matrix_cores ? 2 : 1) * 4.0 * profile_.slabs * slab_lines * in.key_size /
                      (rates.memory_bytes / device.compute_units);

        // The lengths of packed sequences are on the device. The longest is taken to have a quarter of the tokens.
        const auto count = static_cast<double>(std::max<int64_t>(in.sequences.count(), 1));
        mean_ = in.sequences.tokens.packed() ? in.length() / count : in.length();
        longest_ = std::max(mean_, std::min<double>(static_cast<double>(most_length), (in.length() - count) / 4));
    }

    [[nodiscard]] double whole() const { return phase(longest_, value_slabs(in_), 0, 1); }

    struct Split {
        int64_t length;
        double cost;
    };

    [[nodiscard]] std::optional<Split> best_split() const {
        std::optional<Split> best;
        for (int count = 2; count <= most_segments; ++count) {
            const auto length = round_up(static_cast<int64_t>(std::ceil(longest_ / count)), head_interval);
            if (length == 0 || length >= in_.length()) continue;
            const auto tokens = static_cast<double>(length);
            const double chain = launch_cost + count * memory_latency * (in_.corrects() ? 5 : 1);
            const double cost =
                phase(tokens, value_slabs(in_) + transition_slabs(in_), 1, in_.corrects() ? 0.75 : 0.5) + chain +
                phase(tokens, value_slabs(in_), 0, 1);
            if (!best || cost < best->cost) best = {length, cost};
        }
        return best;
    }

  private:
    // Each sequence leaves out `skipped` of its segments. A block that could have shared its unit gains little alone.
    [[nodiscard]] double phase(double length, int slabs, int skipped, double effort) const {
        const auto time_of = [&](double tokens) {
            const double chunks =
                profile_.chunk <= 8 ? tokens / profile_.chunk : std::ceil(tokens / profile_.chunk) + saves_;
            return effort * chunks * chunk_time_ + (2 + saves_) * state_time_;
        };
        const double segments = std::max(std::ceil(mean_ / std::max(length, 1.0)), 1.0) - skipped;
        const double rounds = std::ceil(static_cast<double>(in_.sequences.count()) * segments * in_.heads *
                                        divide_up(slabs, profile_.slabs) / device_.compute_units);
        const double crowded = time_of(std::min(mean_, length)) * (rounds + std::ceil(rounds / profile_.resident)) *
                               profile_.resident / (profile_.resident + 1);
        return launch_cost + std::max(crowded, (profile_.resident > 1 ? 1.5 : 1) * time_of(length));
    }

    const Device& device_;
    const Recurrence& in_;
    WalkProfile profile_;
    int saves_;
    double chunk_time_, state_time_, mean_, longest_;
};

// What a row has decided about a problem.
struct Decision {
    const char* refusal = nullptr;
    int64_t segment_length = 0; // 0 if the sequences stay whole
    double walk_cost = 0;
};

Decision decide(const Device& device, const Method& method, bool splits, const Recurrence& in,
                std::initializer_list<const View*> sources, const Saves& saves) {
    if (const char* reason = method.refusal(in, sources)) return {reason};
    if (method.walk(in).shared_bytes > device.shared_bytes) return {"its tiles do not fit in shared memory"};
    const bool has_drafts = saves.columns > 0 && !saves.tokens.present();
    const WalkCost cost(device, method, in, has_drafts ? saves.columns : in.length(), saves.columns);
    if (!splits) return {nullptr, 0, cost.whole()};
    const auto split = cost.best_split();
    if (!split) return {"the sequences are too short to split"};
    return {nullptr, split->length, split->cost};
}

Segments plan_segments(const Recurrence& in, const Decision& decision, Allocator& allocator) {
    if (decision.segment_length == 0) return {Intervals::whole(in.sequences)};
    const Intervals intervals = Intervals::of(in.sequences, decision.segment_length);
    const int lines = in.corrects() ? value_slabs(in) * slab_lines + in.key_size : in.value_size;
    const StateView summaries{allocator.states(CW_F32, intervals.count, in.heads, lines, in.key_size),
                              in.key_size % 4 == 0 ? Quads::keys : Quads::none};
    return {intervals, summaries, allocator.take<float>(int64_t{intervals.count} * in.heads)};
}

void launch_walk(const Queue& queue, const Method& method, Walk walk) {
    const auto launch = method.walk(walk).launch;
    walk.slabs = value_slabs(walk);
    if (walk.segments.summaries.present()) {
        Walk summing{static_cast<const Recurrence&>(walk), walk.reverse, Phase::summaries,
                     walk.slabs + transition_slabs(walk), walk.input};
        summing.segments = walk.segments;
        launch(queue, summing);
        chain_segments(queue, walk);
        walk.phase = Phase::segments;
    }
    launch(queue, walk);
}

struct ForwardPlan {
    Decision decision;
    Walk walk;
    size_t workspace_bytes = 0;

    ForwardPlan(const Device& device, const Method& method, bool splits, const Forward& in, void* workspace)
        : decision(decide(device, method, splits, in, {&in.q, &in.k, &in.v}, in.saves)), walk(forward_walk(in)) {
        if (decision.refusal != nullptr) return;
        Allocator allocator(workspace);
        walk.segments = plan_segments(in, decision, allocator);
        workspace_bytes = allocator.bytes();
    }

    [[nodiscard]] double cost() const { return decision.walk_cost; }

    void launch(const Queue& queue, const Method& method, const Forward& in) const {
        if (in.sequences.count() == 0) return clear_idle(queue, in.sequences, in.out, in.heads);
        launch_walk(queue, method, walk);
    }
};

// As few shares of a group's heads as fill the chip: each repeats the work on q and k, and needs partial sums.
int shares_of(const Device& device, const Recurrence& in, int64_t blocks) {
    if (in.rule == Rule::channel_delta || in.group_heads == 0) return in.group_heads;
    int best = 1;
    double least = INFINITY;
    for (int shares = 1; shares <= std::min(in.group_heads, 32); ++shares) {
        const int heads = divide_up(in.group_heads, shares);
        if (divide_up(in.group_heads, heads) != shares) continue;
        const auto rounds = static_cast<double>(divide_up(blocks * shares, device.compute_units));
        const double cost = rounds * (heads * value_slabs(in) + (shares > 1 ? 8 : 4));
        if (cost < 0.9 * least) least = cost, best = shares;
    }
    return best;
}

struct BackwardPlan {
    Decision decision;
    Walk states, dstates;
    Gradient gradient;
    GateWorkspace gates{};
    View gated{};
    size_t workspace_bytes = 0;

    BackwardPlan(const Device& device, const Method& method, bool splits, const Backward& in, void* workspace)
        : decision(
              decide(device, method, splits, in, {&in.q, &in.k, &in.v, &in.dout, in.corrects() ? &in.dv : &in.v}, {})),
          states{in}, dstates{in, true}, gradient{in} {
        // The gated gradient goes from kernel to kernel in the operands' type, and would underflow there.
        if (decision.refusal == nullptr && method.on_matrix_cores && in.z.present() && in.dtype() == CW_F16)
            decision.refusal = "with z it takes bf16 only";
        if (decision.refusal != nullptr) return;
        Allocator allocator(workspace);
        plan_walks(in, method.on_matrix_cores ? in.dtype() : CW_F32, allocator);
        plan_gradient(device, in, method.gradient(device, in), allocator);
        workspace_bytes = allocator.bytes();
    }

    // The last kernel is the same for both rows, and takes about as long as both walks of a full chip.
    [[nodiscard]] double cost() const { return 2 * decision.walk_cost + 5 * launch_cost; }

    void launch(const Queue& queue, const Method& method, const Backward& in) const {
        if (in.sequences.count() == 0) clear_idle(queue, in.sequences, in.dv, in.heads);
        launch_walk(queue, method, states);
        if (in.z.present()) differentiate_gate(queue, in, gated);
        launch_walk(queue, method, dstates);
        if (in.rule != Rule::channel_delta) sum_exponents(queue, gradient);
        Gradient computed = gradient;
        if (in.tokens() > 0 && in.sequences.count() > 0) {
            method.gradient(queue.device, in).launch(queue, gradient);
        } else {
            computed.states.intervals.count = 0; // none has left any terms to sum
        }
        finish_gradients(queue, in, computed, gates);
    }

  private:
    // `dtype` is that of what passes between the kernels.
    void plan_walks(const Backward& in, cw_dtype dtype, Allocator& allocator) {
        const Intervals intervals =
            Intervals::of(in.sequences, in.rule == Rule::channel_delta ? channel_interval : head_interval);
        for (Walk* walk : {&states, &dstates}) {
            walk->checkpoints = {
                allocator.states(dtype, intervals.count, in.heads, round_up(in.value_size, fragment_size),
                                 round_up(in.key_size, fragment_size)),
                intervals, allocator.take<float>(int64_t{intervals.count} * in.heads * value_slabs(in))};
        }
        states.segments = dstates.segments = plan_segments(in, decision, allocator);
        states.input = in.v;
        states.first = in.initial_state;
        if (in.z.present()) gated = allocator.signal(in, dtype, in.heads, in.value_size);
        if (in.dz.present()) states.out = gated;
        dstates.input = in.z.present() ? gated : in.dout;
        dstates.out = in.dv;
        dstates.first = in.dlast_state;
        dstates.last = in.dinitial_state;
        dstates.bad_count = in.bad_count;
        if (!in.corrects()) return;
        states.keeps_errors = true;
        const auto kept = [&] {
            return Kept{allocator.signal(in, dtype, in.heads, in.value_size),
                        allocator.take<float>(dtype == CW_F16 ? int64_t{value_slabs(in)} * in.heads * in.tokens() : 0)};
        };
        states.errors = dstates.errors = kept();
        states.out = states.errors.values;
        if (in.dtype() == CW_F16) dstates.dv = kept();
        gates.beta_terms = dstates.beta_terms =
            allocator.take<float>(int64_t{value_slabs(in)} * in.heads * in.tokens());
        if (in.normalizes) dstates.norms = allocator.take<Vector<float, 2>>(in.groups * in.tokens());
    }

    void plan_gradient(const Device& device, const Backward& in, const GradientProfile& profile, Allocator& allocator) {
        const int64_t intervals = states.checkpoints.intervals.count, head_tokens = in.heads * in.tokens();
        gradient.written = in.corrects() ? dstates.errors : Kept{in.v};
        gradient.dout = dstates.input;
        gradient.dv = dstates.dv.values.present() ? dstates.dv : Kept{in.dv};
        gradient.states = states.checkpoints;
        gradient.dstates = dstates.checkpoints;
        gradient.norms = dstates.norms;
        gradient.dgate = in.dgate;
        gradient.joins_readings = profile.joins_readings;
        gradient.key_slabs = std::max(divide_up(in.key_size, profile.key_slab), 1);
        gradient.shares = shares_of(device, in, 2 * intervals * in.groups * gradient.key_slabs);
        gradient.has_partials = gradient.shares != 1 || (in.normalizes && gradient.key_slabs > 1);
        gradient.normalizes = in.normalizes && in.heads > 0 && in.value_size > 0; // or no walk has found the norms
        for (const int side : {0, 1}) {
            gradient.sides[side] = {side == 0 ? in.dq : in.dk, 0};
            if (!gradient.has_partials) continue;
            const View partials = allocator.signal(in, CW_F32, in.groups, in.key_size, gradient.shares);
            gradient.sides[side] = {partials, in.batch * partials.batch_bytes};
        }
        gates.head_terms = allocator.take<float>(intervals * 3 * in.heads);
        if (in.dskip.columns > 1) gates.skip_terms = allocator.take<float>(intervals * in.heads * in.value_size);
        if (in.rule == Rule::channel_delta) {
            gradient.rate_terms = allocator.take<float>(intervals * in.heads * in.key_size);
            gradient.bias_terms = allocator.take<float>(intervals * in.heads * in.key_size);
            return;
        }
        gradient.decays = allocator.take<float>(3 * head_tokens);
        gradient.terms = allocator.take<Vector<float, 2>>(head_tokens * gradient.key_slabs * gradient.passes());
        gradient.diagonals = allocator.take<float>(in.corrects() ? 0 : in.tokens() * in.groups * gradient.key_slabs);
        gradient.dots = allocator.take<float>(intervals * in.heads * gradient.key_slabs * 2 * gradient_waves);
    }
};

template <class Plan, class Problem>
void add_rows_of(Table<Problem>& table, const Methods& methods) {
    for (const Method& method : methods) {
        for (const bool splits : {false, true}) {
            table.add({std::string(method.name) + (splits ? "_split" : ""), method.targets, 0,
                       [=](const Device& device, const Problem& problem) {
                           const Plan plan(device, method, splits, problem, nullptr);
                           return Offer{plan.decision.refusal, plan.workspace_bytes, plan.cost()};
                       },
                       [=](const Queue& queue, const Problem& problem, void* workspace) {
                           Plan(queue.device, method, splits, problem, workspace).launch(queue, method, problem);
                       }});
        }
    }
}

} // namespace

Walk forward_walk(const Forward& in) {
    Walk walk{in};
    walk.slabs = value_slabs(in);
    walk.input = in.v;
    walk.out = in.out;
    walk.z = in.z;
    walk.first = in.initial_state;
    walk.last = in.last_state;
    walk.saved_states = in.saved_states;
    walk.saves = in.saves;
    walk.bad_count = in.bad_count;
    return walk;
}

void add_rows(Table<Forward>& table, const Methods& methods) { add_rows_of<ForwardPlan>(table, methods); }
void add_rows(Table<Backward>& table, const Methods& methods) { add_rows_of<BackwardPlan>(table, methods); }

} // namespace cw::recurrent
