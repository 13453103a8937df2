#include "problems/extremes.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "problems/random.hpp"

namespace problems {

Extremes Extremes::from(Options& options, const std::string& name) {
    const int64_t exponent = options.integer(name + ".exponent", 0);
    if (exponent < -2100 || exponent > 2100) throw BadInput(name + ".exponent must be -2100 to 2100");
    const std::vector<std::string> fills = {"none", "constant", "zero", "lowest", "masked"};
    const auto fill = std::ranges::find(fills, options.choice(name + ".fill", fills)) - fills.begin();
    return {static_cast<int>(exponent), static_cast<Fill>(fill), static_cast<uint64_t>(options.integer("seed", 1))};
}

void Extremes::apply(Array& array) const {
    if (exponent == 0 && fill == Fill::none) return;
    const double largest = range_of(array.dtype()).largest;
    const auto scaled = [&](double part) { return std::clamp(std::ldexp(part, exponent), -largest, largest); };
    const int64_t width = array.sizes().empty() ? 1 : array.sizes().back();
    Random random(seed);
    for (int64_t first = 0; first < array.count(); first += width) {
        const bool filled = fill != Fill::none && (first == 0 || random.chance(0.5));
        std::optional<std::complex<double>> filler;
        if (fill == Fill::zero) filler = 0;
        if (fill == Fill::lowest) filler = -largest;
        if (fill == Fill::masked) filler = -HUGE_VAL;
        for (int64_t index = first; index < first + width; ++index) {
            std::complex<double> value = array.complex_at(index);
            if (value == 0.0 || !std::isfinite(value.real()) || !std::isfinite(value.imag())) continue;
            value = {scaled(value.real()), scaled(value.imag())};
            if (!filler) filler = value;
            array.set_complex(index, filled ? *filler : value);
        }
    }
}

} // namespace problems
