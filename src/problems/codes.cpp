#include "problems/codes.hpp"

#include "problems/dot.hpp"

namespace problems {
namespace {

double scale_at(const Array& scales, int64_t index) {
    if (scales.dtype() != CW_U8) return scales.dtype() == CW_F8_E4M3 ? std::abs(scales.at(index)) : scales.at(index);
    return scales.integer_at(index) == 255 ? NAN : std::ldexp(1.0, static_cast<int>(scales.integer_at(index)) - 127);
}

// NVIDIA's fp8 instructions cut each term to 13 bits below the largest value in play; those losses add up like a random
// walk, and the sum's own, one an instruction, along it.
double narrow_adder_error(cw_handle handle, const std::vector<float>& a, const std::vector<float>& b) {
    const std::string chip = cw_get_device_info(handle)->architecture;
    if (chip != "sm_90" && (chip != "sm_89" || std::string("cuda") != cw_backend())) return 0;
    const size_t stretch = chip == "sm_90" ? 128 : a.size();
    double partial = 0, peak = 0;
    for (size_t term = 0; term < a.size(); ++term) {
        const double product = double{a[term]} * b[term];
        partial = (term % stretch == 0 ? 0 : partial) + product;
        peak = std::max({peak, std::abs(partial), std::abs(product)});
    }
    const auto depth = static_cast<double>(a.size());
    return 0x1p-13 * peak * (2 * std::sqrt(depth) + depth / 32);
}

} // namespace

bool is_code(cw_dtype dtype) { return cw_dtype_size(dtype) == 1; }

double from_e2m1(int64_t code) {
    constexpr double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return code % 16 < 8 ? magnitudes[code % 8] : -magnitudes[code % 8];
}

size_t CodedOperand::byte_count() const {
    size_t bytes = 0;
    for (const Operand* part : {codes, scales, zeros}) bytes += part != nullptr ? part->values().byte_count() : 0;
    return bytes;
}

const CodedOperand::Line& CodedOperand::line(int64_t index, cw_dtype widened, bool is_weight) const {
    const auto [found, is_new] = lines_.try_emplace(index);
    Line& line = found->second;
    const Array& stored = codes->values();
    const bool is_packed = packing != CW_PACKING_NONE;
    const int64_t columns = stored.sizes().back(), lines = stored.sizes().rbegin()[1];
    for (int64_t k = 0; is_new && k < columns * (is_packed ? 2 : 1); ++k) {
        const int64_t nibble = is_packed ? stored.integer_at(index * columns + k / 2) >> k % 2 * 4 & 15 : 0;
        double value = !is_packed                   ? stored.at(index * columns + k)
                       : packing == CW_PACKING_E2M1 ? from_e2m1(nibble)
                                                    : static_cast<double>(nibble - 8);
        double scale = 1;
        if (scales != nullptr) {
            const Sizes& sizes = scales->values().sizes();
            const int64_t block =
                (index / lines * sizes.rbegin()[1] + index % lines / block_n) * sizes.back() + k / block_k;
            scale = scale_at(scales->values(), block);
            if (zeros != nullptr)
                value -= static_cast<double>(is_packed ? zeros->values().integer_at(block) % 16 - 8
                                                       : zeros->values().integer_at(block));
        }
        line.exact.push_back(static_cast<float>(value * scale));
        if (!is_code(stored.dtype())) continue;
        line.rounded.push_back(static_cast<float>(
            round_to(widened, is_packed && is_weight ? value * round_to(widened, scale) : line.exact.back())));
    }
    return line;
}

Bounded coded_dot(cw_handle handle, const CodedOperand& a, int64_t row, const CodedOperand& b, int64_t column,
                  double zero_point) {
    const cw_dtype widened = is_code(a.dtype()) ? cw_dtype{CW_BF16} : a.dtype();
    const CodedOperand::Line &first = a.line(row, widened, false), &second = b.line(column, widened, true);
    const int64_t depth = std::ssize(first.exact);
    if (a.dtype() == CW_I8 && b.dtype() == CW_I8 && a.scales == nullptr && b.scales == nullptr) {
        double sum = 0;
        for (int64_t term = 0; term < depth; ++term) sum += (first.exact[term] - zero_point) * second.exact[term];
        return {sum};
    }
    const double smallest = smallest_kept(handle, widened);
    const Dot exact = Dot::of(first.exact.data(), second.exact.data(), depth, smallest);
    if (!is_code(b.dtype())) return {exact.sum, exact.error(depth)};

    const Dot rounded =
        Dot::of((is_code(a.dtype()) ? first.rounded : first.exact).data(), second.rounded.data(), depth, smallest);
    const bool are_float8 = is_code(a.dtype()) && is_floating(a.dtype()) && is_floating(b.dtype());
    const double scaling = a.scales != nullptr || b.scales != nullptr ? 0x1p-22 * exact.magnitude : 0;
    const double error =
        exact.error(depth) + scaling + (are_float8 ? narrow_adder_error(handle, first.exact, second.exact) : 0);
    if (!std::isfinite(exact.sum)) return {exact.sum, error};
    return {(exact.sum + rounded.sum) / 2, std::abs(exact.sum - rounded.sum) / 2 + error};
}

CodedOperand CodedProblem::coded_input(Setup& setup, const std::string& name, const std::string& prefix, cw_dtype dtype,
                                       Sizes sizes, double bound, const Sizes& order) {
    Options& options = setup.options;
    CodedOperand operand;
    const std::string packing = options.choice(prefix + "packing", {"none", "e2m1", "u4"});
    operand.packing = packing == "none" ? CW_PACKING_NONE : packing == "u4" ? CW_PACKING_U4 : CW_PACKING_E2M1;
    const int64_t depth = sizes.back();
    if (packing != "none" && depth % 2 != 0)
        throw BadInput("k is " + std::to_string(depth) + ": 4-bit codes need an even one");
    if (packing != "none") dtype = CW_U8;
    sizes.back() /= packing != "none" ? 2 : 1;
    const auto draw = [&](const std::string& of, cw_dtype type, double low, double high) {
        return bulk_values(setup, of, type, sizes,
                           type == CW_U8   ? -0.49
                           : type == CW_I8 ? -128.49
                                           : low,
                           type == CW_U8   ? 255.49
                           : type == CW_I8 ? 127.49
                                           : high);
    };
    operand.codes = &add(setup, name, Role::input, draw(name, dtype, -bound, bound), order);

    const int64_t block_k = setup.size(prefix + "block_k", 0),
                  block_n = prefix == "a_" ? 1 : setup.size(prefix + "block_n", 1);
    if (block_k == 0) return operand;
    if (std::max(block_k, block_n) > INT32_MAX || block_n == 0)
        throw BadInput(prefix + "block_k and block_n must be 1 to 2^31 - 1");
    operand.block_k = static_cast<int32_t>(block_k);
    operand.block_n = static_cast<int32_t>(block_n);
    sizes.back() = (depth + block_k - 1) / block_k;
    sizes.rbegin()[1] = (sizes.rbegin()[1] + block_n - 1) / block_n;
    const std::string stem = name == "gate_weight" ? "gate" : name;
    const cw_dtype scale_type = options.dtype(prefix + "scale_dtype", CW_F32);
    const double most = dtype == CW_I8 ? 1.0 / 64 : dtype == CW_U8 ? 0.5 : 1;
    operand.scales =
        &add(setup, stem + "_block_scales", Role::input,
             scale_type == CW_U8 ? bulk_values(setup, stem + "_block_scales", CW_U8, sizes, 123.5 + std::log2(most),
                                               127.49 + std::log2(most))
                                 : bulk_values(setup, stem + "_block_scales", scale_type, sizes, most / 8, most));
    if (prefix != "a_" && options.flag(prefix + "zeros", setup.file(stem + "_block_zeros") != nullptr))
        operand.zeros = &add(setup, stem + "_block_zeros", Role::input, draw(stem + "_block_zeros", dtype, 0, 0));
    return operand;
}

} // namespace problems
