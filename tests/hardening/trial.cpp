#include "hardening/trial.hpp"

#include <algorithm>
#include <cstring>

#include "hardening/extreme_values.hpp"
#include "hardening/settings.hpp"
#include "support/devices.hpp"

namespace hardening {
namespace {

using problems::Operand;
using problems::Role;

// So that each operation, on each chip, meets other problems.
uint64_t mixed(uint64_t seed, const std::string& words) {
    for (const char letter : words) seed = problems::Random(seed).bits() + letter;
    return seed;
}

std::string chip() { return cw_get_device_info(testing::handle())->architecture; }

std::string emulator_settings() {
    if (!testing::on_emulator()) return "";
    return "CROSSWAVE_EMU_ARCH=" + chip() + " CROSSWAVE_EMU_ORDER=" + setting("CROSSWAVE_EMU_ORDER", "forward") + " ";
}

// Catch2 would break a longer line in places where a shell cannot join it again.
std::string in_short_lines(const std::string& command) {
    constexpr size_t width = 72;
    std::string lines;
    size_t line_start = 0;
    for (const std::string_view word : split(command, ' ')) {
        if (lines.size() - line_start + word.size() > width) line_start = lines.append("\\\n").size();
        lines.append(word).push_back(' ');
    }
    return lines;
}

cw_handle with_units(int units) {
    static std::map<int, crosswave::Handle> devices;
    if (!devices.contains(units)) devices.emplace(units, testing::emulated_with_units(units));
    return devices.at(units);
}

void draw_layout(Draw& draw, const Row& row, const Operand& operand) {
    const std::string& name = operand.name();
    const int64_t rank = std::ssize(operand.values().sizes());
    const auto skip = [&](const char* key) {
        draw.set(name + key, draw.tidy() ? 16 * draw.integer(1, 3) : draw.integer(1, 9));
    };
    if (!matches(row.aligned, name) && draw.chance(0.4)) skip(".offset");
    if (matches(row.contiguous, name) || rank == 0) return;
    if (draw.chance(0.4)) skip(".pad");
    if (matches(row.contiguous_rows, name)) return;
    if (draw.chance(draw.tidy() ? 0.1 : 0.4)) draw.list(name + ".order", draw.shuffled(rank));
    if (draw.tidy()) return;
    if (draw.chance(0.3)) draw.count(name + ".step", 2, 3);

    const bool may_share = operand.role() == Role::input && problems::is_floating(operand.values().dtype());
    if (may_share && !matches(row.distinct, name) && draw.chance(0.1)) {
        const cw_tensor view = operand.tensor();
        problems::Sizes strides(view.strides, view.strides + rank);
        strides[draw.integer(0, rank - 1)] = draw.chance(0.7) ? 0 : 1;
        draw.list(name + ".strides", strides);
    }
}

// One axis reaches just under, or well over, what 31 or 32 bits count in bytes or in elements.
void draw_far_stride(Draw& draw, const Row& row, const Operand& operand) {
    const cw_tensor view = operand.tensor();
    if (view.rank == 0 || matches(row.contiguous, operand.name())) return;
    const int64_t axis = matches(row.contiguous_rows, operand.name()) ? 0 : draw.integer(0, view.rank - 1);
    if (view.sizes[axis] < 2 || operand.values().count() > 1 << 15) return;
    const auto reach = static_cast<int64_t>((uint64_t{1} << draw.integer(31, 35)) / cw_dtype_size(view.dtype));
    problems::Sizes strides(view.strides, view.strides + view.rank);
    const int64_t stride = (reach / (view.sizes[axis] - 1) / 64 + draw.integer(-1, 1)) * 64;
    strides[axis] = stride + (draw.tidy() ? 0 : draw.integer(0, 1));
    draw.list(operand.name() + ".strides", strides);
}

} // namespace

std::vector<const Row*> chosen_rows() {
    const std::string wanted = setting("CROSSWAVE_TEST_OPERATIONS", "*");
    std::vector<const Row*> rows;
    for (const std::string& operation : crosswave::operations()) {
        if (!matches(wanted, operation)) continue;
        rows.push_back(find_row(operation));
        if (rows.back() == nullptr || rows.back()->specimens.empty()) {
            throw std::logic_error(operation + " needs a row, with a specimen, under tests/hardening/table");
        }
    }
    if (rows.empty()) throw std::invalid_argument("CROSSWAVE_TEST_OPERATIONS is '" + wanted + "': none matches");
    return rows;
}

std::string test_command(const Row& row, const char* tag, int64_t seed) {
    const std::string one_round = " CROSSWAVE_TEST_SEED=" + std::to_string(seed) + " CROSSWAVE_TEST_ROUNDS=1";
    return in_short_lines(emulator_settings() + "CROSSWAVE_TEST_OPERATIONS=" + row.operation +
                          (seed != 0 ? one_round : "") + " test-hardening '" + tag + "'");
}

RandomProblem::RandomProblem(const Row& row, int64_t seed, Kind kind) : row_(row), device_(testing::handle()) {
    const bool extreme = kind == Kind::extreme_values;
    problems::Random random(mixed(seed, row.operation + chip() + (extreme ? " extreme" : "")));
    const int64_t scale = testing::on_emulator() ? (random.chance(0.04) && !extreme ? 3 : 1) : random.pick({1, 2, 4});
    if (testing::on_emulator()) units_ = random.pick({0, 0, 1, 2, 3, 8});
    if (units_ != 0) device_ = with_units(units_);

    Draw draw(random.bits(), scale, extreme);
    draw.set("seed", seed);
    row.draw(draw);
    keys_ = draw.keys();
    try {
        const auto packed = make(); // only to learn its operands
        const double share = random.pick({0.0, 0.3, 0.3, 1.0});
        const double far_share = kind == Kind::far_strides && random.chance(0.25) ? 0.3 : 0;
        for (const Operand& operand : packed->operands()) {
            if (draw.chance(far_share)) draw_far_stride(draw, row, operand);
            if (draw.chance(share)) draw_layout(draw, row, operand);
        }
        if (extreme) draw_extremes(draw, row, packed->operands());
    } catch (const std::exception& error) {
        throw std::runtime_error(bench_command() + "\n" + error.what());
    }
    keys_ = draw.keys();
}

std::string RandomProblem::bench_command() const {
    return in_short_lines(emulator_settings() +
                          (units_ != 0 ? "CROSSWAVE_EMU_UNITS=" + std::to_string(units_) + " " : "") +
                          "crosswave-bench run " + row_.operation + " " + keys_ + " --instance all --verify");
}

std::unique_ptr<problems::Problem> RandomProblem::make() const {
    return problems::Problem::make(row_.operation, {device_, problems::Options(keys_)});
}

std::string changed_input(problems::Problem& problem) {
    for (const Operand& operand : problem.operands()) {
        if (operand.role() != Role::input || operand.values().count() == 0) continue;
        const problems::Array now = operand.download();
        if (std::memcmp(now.bytes(), operand.values().bytes(), now.byte_count()) != 0) return operand.name();
    }
    return "";
}

Workspace::Workspace(cw_handle handle, size_t bytes)
    : guard_bytes_(problems::guard_bytes()),
      memory_(handle, std::vector<uint8_t>(bytes + 2 * guard_bytes_, problems::poison)) {}

bool Workspace::guards_are_intact() const {
    const std::vector<uint8_t> image = memory_.download<uint8_t>();
    const auto is_poison = [](uint8_t byte) { return byte == problems::poison; };
    return std::all_of(image.begin(), image.begin() + guard_bytes_, is_poison) &&
           std::all_of(image.end() - guard_bytes_, image.end(), is_poison);
}

} // namespace hardening
