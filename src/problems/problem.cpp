#include "problems/problem.hpp"

#include <algorithm>
#include <future>
#include <numeric>
#include <utility>

#include "problems/extremes.hpp"

namespace problems {
namespace {

std::map<std::string, Factory>& factories() {
    static std::map<std::string, Factory> by_operation;
    return by_operation;
}

// A large array is drawn by several threads, with the values that one would draw.
void fill_uniform(Array& array, Random& random, double low, double high) {
    const bool has_pairs = is_complex(array.dtype());
    const auto fill = [&](Random& own, int64_t first, int64_t end) {
        for (int64_t index = first; index < end; ++index) {
            const double real = own.uniform(low, high);
            has_pairs ? array.set_complex(index, {real, own.uniform(low, high)}) : array.set(index, real);
        }
    };
    const int64_t share = std::max(array.count() / 16 + 1, int64_t{1} << 22);
    if (array.count() <= share) return fill(random, 0, array.count());
    (void)array.bytes(); // allocates, which the threads must not race to do
    std::vector<std::future<void>> shares;
    for (int64_t first = 0; first < array.count(); first += share) {
        const int64_t end = std::min(first + share, array.count());
        shares.push_back(std::async([=, own = random]() mutable { fill(own, first, end); }));
        random.skip((end - first) * (has_pairs ? 2 : 1));
    }
    for (std::future<void>& drawn : shares) drawn.get();
}

} // namespace

bool register_factory(const char* operation, Factory factory) noexcept {
    return factories().emplace(operation, factory).second;
}

const Array* Setup::file(const std::string& name) const {
    const auto found = files.find(name);
    return found != files.end() ? &found->second : nullptr;
}

Array Setup::file_as(const std::string& name, cw_dtype dtype) const {
    try {
        return files.at(name).converted(dtype);
    } catch (const BadInput& error) {
        throw BadInput("the file for " + name + ": " + error.what());
    }
}

int64_t Setup::size(const std::string& key, int64_t fallback, const std::vector<Axis>& axes) {
    for (const auto& [operand, axis] : axes) {
        const Array* array = file(operand);
        if (array == nullptr) continue;
        const int64_t position = axis < 0 ? axis + std::ssize(array->sizes()) : axis;
        if (position < 0 || position >= std::ssize(array->sizes())) continue;
        fallback = array->sizes()[position];
        break;
    }
    const int64_t size = options.integer(key, fallback);
    if (size < 0) throw BadInput(key + " is " + std::to_string(size) + ": it must not be negative");
    return size;
}

cw_dtype Setup::float_type(cw_dtype fallback, const std::vector<std::string>& operands) {
    const auto given = std::ranges::find_if(operands, [&](const std::string& name) { return files.contains(name); });
    if (given != operands.end()) {
        const cw_dtype own = file(*given)->dtype();
        fallback = own == CW_F16 || own == CW_BF16 ? own : CW_F32;
    }
    return options.dtype("dtype", fallback);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the factory changes its setup
std::unique_ptr<Problem> Problem::make(const std::string& operation, Setup setup) {
    const auto factory = factories().find(operation);
    if (factory == factories().end()) {
        std::string known;
        for (const std::string& name : operations()) known += " " + name;
        throw BadInput("there is no operation '" + operation + "'; there are" + known);
    }
    auto problem = factory->second(setup);
    setup.options.require_all_used();
    for (const auto& [name, array] : setup.files) {
        if (name.ends_with(".columns")) { // see matrix_market.hpp; a problem that takes a sparse file removes it
            throw BadInput("the file for " + name.substr(0, name.rfind('.')) + " is sparse: it must be an array here");
        }
        if (problem->operand(name).role() == Role::output) throw BadInput(name + " is an output, not an input");
    }
    return problem;
}

std::vector<std::string> Problem::operations() {
    std::vector<std::string> names;
    for (const auto& [name, factory] : factories()) names.push_back(name);
    return names;
}

Problem::Problem(Setup& setup)
    : handle_(setup.handle), reference_budget_(setup.reference_budget),
      has_files_(!setup.options.flag("random_optional") && !setup.files.empty()),
      random_(setup.options.integer("seed", 1)) {}

Operand& Problem::operand(const std::string& name) {
    std::string known;
    for (Operand& operand : operands_) {
        if (operand.name() == name) return operand;
        known += " " + operand.name();
    }
    throw BadInput("there is no operand '" + name + "' here; there are" + known);
}

Work Problem::work() const {
    double bytes = 0;
    for (const Operand& operand : operands_) {
        bytes += static_cast<double>(operand.values().byte_count()) * (operand.role() == Role::updated ? 2 : 1);
    }
    return {bytes, 0};
}

Array Problem::values(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& sizes, double low,
                      double high) {
    if (dtype == CW_NONE) throw BadInput(name + " needs a type other than none");
    if (const Array* file = setup.file(name)) {
        const bool is_one_number = file->count() == 1 && element_count(sizes) == 1;
        if (file->sizes() != sizes && !(is_one_number && (sizes.empty() || file->sizes().empty()))) {
            throw BadInput("the file for " + name + " has sizes " + to_text(file->sizes()) + ": they must be " +
                           to_text(sizes) + " to match the other files and the keys");
        }
        Array array = setup.file_as(name, dtype);
        array.reshape(sizes);
        return array;
    }
    Array array(dtype, sizes);
    if (!setup.shapes_only) fill_uniform(array, random_, low, high);
    return array;
}

Operand& Problem::add(Setup& setup, const std::string& name, Role role, Array values, const Sizes& order) {
    Layout layout = Layout::from(setup.options, name, values.sizes(), order);
    if (role != Role::output && is_floating(values.dtype())) {
        const Extremes extremes = Extremes::from(setup.options, name);
        if (!setup.shapes_only) extremes.apply(values);
    }
    return operands_.emplace_back(setup.shapes_only ? nullptr : handle_, name, role, std::move(values),
                                  std::move(layout));
}

Operand& Problem::optional_input(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& sizes,
                                 double neutral, double low, double high) {
    const Array* file = setup.file(name);
    const bool is_one_number = file != nullptr && file->sizes().empty();
    if (!is_one_number && !is_neutral(setup, name)) return input(setup, name, dtype, sizes, low, high);
    if (dtype == CW_NONE) throw BadInput(name + " needs a type other than none");
    const std::complex<double> value = file != nullptr ? setup.file_as(name, dtype).complex_at(0) : neutral;
    Array array(dtype, sizes);
    for (int64_t index = 0; index < array.count() && !setup.shapes_only; ++index) array.set_complex(index, value);
    return add(setup, name, Role::input, std::move(array));
}

std::vector<int64_t> Problem::sample(int64_t count, double operations) {
    const double affordable = std::max(4.0, reference_budget_ / std::max(operations, 1.0));
    const bool all = static_cast<double>(count) <= affordable;
    std::vector<int64_t> items(all ? count : static_cast<int64_t>(affordable));
    if (all) {
        std::iota(items.begin(), items.end(), 0);
        return items;
    }
    for (int64_t& item : items) item = random_.integer(0, count - 1);
    items.front() = 0;
    items.back() = count - 1;
    std::ranges::sort(items);
    items.erase(std::unique(items.begin(), items.end()), items.end());
    return items;
}

void Problem::reset() {
    for (Operand& operand : operands_) {
        if (operand.role() != Role::input) operand.reset();
    }
}

std::string Problem::run(const char* instance) {
    const size_t bytes = workspace_size(instance);
    const size_t guard = guard_bytes();
    const crosswave::Buffer workspace(handle_, bytes + 2 * guard);
    char* const start = static_cast<char*>(workspace.data());
    crosswave::check(cw_fill(handle_, start, poison, workspace.bytes(), nullptr));
    reset();

    enqueue(instance, start + guard, bytes, nullptr);
    std::string ran = cw_last_instance();

    std::vector<uint8_t> guards(2 * guard);
    crosswave::check(cw_copy(handle_, guards.data(), start, guard, nullptr));
    crosswave::check(cw_copy(handle_, guards.data() + guard, start + guard + bytes, guard, nullptr));
    crosswave::check(cw_stream_synchronize(handle_, nullptr));
    if (std::cmp_not_equal(std::ranges::count(guards, poison), guards.size())) {
        throw std::logic_error("instance " + ran + " wrote outside its workspace");
    }
    return ran;
}

std::string Problem::verify() {
    if (!std::exchange(has_reference_, true)) reference();
    for (const Operand& operand : operands_) {
        if (operand.role() == Role::input) continue;
        if (std::string problem = operand.check(); !problem.empty()) return problem;
    }
    return "";
}

} // namespace problems
