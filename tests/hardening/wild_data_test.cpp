// Nonsense in device memory: indices, offsets, lengths and counts, and the bytes and floats that some are made from.
// The results mean nothing, but every instance must return and keep within its tensors. Guards show near writes and the
// address space far accesses; the rest takes scripts/sanitize.sh.
#include "hardening/raw_call.hpp"
#include "hardening/settings.hpp"
#include "hardening/trial.hpp"
#include "support/testing.hpp"

namespace hardening {
namespace {

using problems::Array;
using problems::Problem;
using problems::Random;

bool holds_indices(const cw_tensor& view) { return view.dtype == CW_I32 || view.dtype == CW_I64; }

class Spoiler {
  public:
    Spoiler(Problem& problem, uint64_t seed) : problem_(problem), random_(seed) {
        const RawCall call(problem);
        for (const Field& field : call.fields()) {
            if (field.kind != Field::tensor) continue;
            const auto view = call.get<cw_tensor>(field.offset);
            if (view.dtype == CW_NONE || view.data == nullptr) continue;
            bounds_.insert(bounds_.end(), view.sizes, view.sizes + view.rank);
            const problems::Operand* operand = operand_of(problem, view);
            if (problems::element_count(sizes_of(view)) == 0) continue;
            if (operand == nullptr || operand->role() != problems::Role::output) inputs_.push_back({field.path, view});
        }
    }

    struct Input {
        const char* name;
        cw_tensor view;
    };

    [[nodiscard]] const std::vector<Input>& inputs() const { return inputs_; }

    // One element, some, or all.
    void spoil(const cw_tensor& view) {
        const problems::Sizes sizes = sizes_of(view);
        const problems::Layout layout{{view.strides, view.strides + view.rank}};
        Array memory(view.dtype, {layout.span(sizes)});
        transfer(memory.bytes(), view.data, memory.byte_count());
        const double share = random_.pick({0.0, 0.05, 0.3, 1.0});
        const int64_t certain = random_.integer(0, problems::element_count(sizes) - 1);
        problems::for_each_element(sizes, layout.strides, [&](int64_t index, int64_t offset) {
            if (index == certain || random_.chance(share)) spoil_element(memory, offset);
        });
        transfer(view.data, memory.bytes(), memory.byte_count());
    }

  private:
    void spoil_element(Array& memory, int64_t offset) {
        if (problems::is_floating(memory.dtype())) {
            return memory.set(offset, random_.pick<double>({NAN, INFINITY, -INFINITY, 3e38, -3e38, 1e-42, 0}));
        }
        const int64_t bound = bounds_[random_.integer(0, std::ssize(bounds_) - 1)];
        const auto old = static_cast<uint64_t>(memory.integer_at(offset));
        const bool wide = memory.dtype() == CW_I64;
        const int64_t edge = random_.pick<int64_t>({0, bound, static_cast<int64_t>(old), INT32_MAX, int64_t{1} << 30,
                                                    wide ? INT64_MAX : INT32_MAX, wide ? int64_t{1} << 32 : 0});
        const uint64_t near_edge = static_cast<uint64_t>(edge) + static_cast<uint64_t>(random_.integer(-2, 2));
        const auto in_range = static_cast<uint64_t>(random_.integer(0, bound));
        const uint64_t wraps = old + (uint64_t{1} << random_.integer(8, wide ? 63 : 31)); // once it is multiplied
        memory.set_integer(offset, static_cast<int64_t>(random_.pick(
                                       {near_edge, near_edge, near_edge, in_range, wraps, 0 - old, random_.bits()})));
    }

    void transfer(void* destination, const void* source, size_t bytes) const {
        crosswave::check(cw_copy(problem_.handle(), destination, source, bytes, nullptr));
        crosswave::check(cw_stream_synchronize(problem_.handle(), nullptr));
    }

    Problem& problem_;
    Random random_;
    std::vector<int64_t> bounds_; // every size of every tensor
    std::vector<Input> inputs_;
};

// `wanted` says which inputs to spoil. Each instance meets the same data.
void check_survives(Problem& problem, uint64_t seed, const std::function<bool(const Spoiler::Input&)>& wanted) {
    for (const cw_candidate& candidate : problem.candidates()) {
        if (candidate.refusal != nullptr) continue;
        problem.reset();
        Spoiler spoiler(problem, seed);
        std::string spoiled;
        for (const Spoiler::Input& input : spoiler.inputs()) {
            if (!wanted(input)) continue;
            spoiler.spoil(input.view);
            spoiled.append(" ").append(input.name);
        }
        INFO("instance " << candidate.instance << ", with nonsense in" << spoiled);
        const Workspace workspace(problem.handle(), candidate.workspace_bytes);
        CHECK_NOTHROW(problem.enqueue(candidate.instance, workspace.data(), workspace.bytes(), nullptr));
        CHECK(workspace.guards_are_intact());
        CHECK(testing::stray_write(problem) == "");
        for (problems::Operand& operand : problem.operands()) operand.reset();
    }
}

TEST_CASE("each list of indices in turn is nonsense", "[wild]") {
    const Seeds seeds(testing::on_emulator() ? 6 : 20);
    for (const Row* row : chosen_rows()) {
        for (const char* keys : row->specimens) {
            const auto problem = testing::make(row->operation, keys);
            const Spoiler listing(*problem, 0);
            for (const Spoiler::Input& target : listing.inputs()) {
                for (int64_t seed = seeds.first; seed < seeds.end && holds_indices(target.view); ++seed) {
                    INFO(test_command(*row, "[wild]", seed) << "\n" << keys);
                    check_survives(*problem, seed, [&](const auto& input) { return input.name == target.name; });
                }
            }
        }
    }
}

TEST_CASE("any inputs of a random problem are nonsense", "[wild]") {
    const Seeds seeds(testing::on_emulator() ? 6 : 20);
    for (const Row* row : chosen_rows()) {
        for (int64_t seed = seeds.first; seed < seeds.end; ++seed) {
            const RandomProblem drawn(*row, seed);
            INFO(test_command(*row, "[wild]", seed) << "\n" << drawn.keys());
            check_survives(*drawn.make(), seed, [&](const Spoiler::Input& input) {
                Random own(seed + std::hash<std::string_view>()(input.name));
                return own.chance(holds_indices(input.view) ? 0.6 : 0.4);
            });
        }
    }
}

} // namespace
} // namespace hardening
