#include "problems/embedding/rows.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>

namespace problems::embedding {
namespace {

uint64_t murmur_finaliser(uint64_t key, int bits) {
    const bool wide = bits == 64;
    const uint64_t mask = wide ? UINT64_MAX : UINT32_MAX;
    key &= mask;
    key = (key ^ key >> (wide ? 33 : 16)) * (wide ? 0xff51afd7ed558ccdU : 0x85ebca6bU) & mask;
    key = (key ^ key >> (wide ? 33 : 13)) * (wide ? 0xc4ceb9fe1a85ec53U : 0xc2b2ae35U) & mask;
    return key ^ key >> (wide ? 33 : 16);
}

// A random sign, unless `positive`, and a size between 2^exponent and four times that.
void put_half(char* bytes, Random& random, int exponent, bool positive = false) {
    const uint64_t bits = random.bits();
    const auto half =
        static_cast<uint16_t>(((exponent + 15) << 10) + (bits & 0x7FFU) + (positive ? 0 : bits & 0x8000U));
    std::memcpy(bytes, &half, sizeof half);
}

} // namespace

Sizes row_types_from(Options& options, const std::string& fallback) {
    static const std::map<std::string, int64_t> codes = {{"fp32", CW_ROW_FP32}, {"fp16", CW_ROW_FP16},
                                                         {"fp8", CW_ROW_FP8},   {"int8", CW_ROW_INT8},
                                                         {"int4", CW_ROW_INT4}, {"int2", CW_ROW_INT2}};
    Sizes types;
    std::istringstream names(options.text("type", fallback) + ",");
    for (std::string name; std::getline(names, name, ',');) {
        if (!codes.contains(name))
            throw BadInput("type is '" + name + "': it must be fp32, fp16, fp8, int8, int4 or int2");
        types.push_back(codes.at(name));
    }
    return types;
}

Fp8 Fp8::from(Options& options) {
    const int64_t bits = options.integer("fp8_exponent_bits", 4);
    const int64_t bias = options.integer("fp8_exponent_bias", 7);
    if (bits < 1 || bits > 7 || bias < 0 || bias > 120) {
        throw BadInput("fp8_exponent_bits must be 1 to 7, and fp8_exponent_bias 0 to 120");
    }
    return {static_cast<int32_t>(bits), static_cast<int32_t>(bias)};
}

double Fp8::value(uint8_t code) const {
    const int mantissa_bits = 7 - exponent_bits;
    const int exponent = (code & 0x7F) >> mantissa_bits;
    const double fraction = std::ldexp(code & ((1 << mantissa_bits) - 1), -mantissa_bits);
    const double magnitude = exponent > 0 ? std::ldexp(1 + fraction, exponent - bias) : std::ldexp(fraction, 1 - bias);
    return code >= 0x80 ? -magnitude : magnitude;
}

int RowShape::bits() const {
    constexpr int by_type[] = {32, 16, 8, 4, 2, 0, 8};
    return type >= 0 && type < std::ssize(by_type) ? by_type[type] : 0;
}

void RowShape::fill(char* row, Random& random) const {
    if (type == CW_ROW_FP32) {
        for (int64_t column = 0; column < dimension; ++column) {
            const auto value = static_cast<float>(random.uniform());
            std::memcpy(row + 4 * column, &value, sizeof value);
        }
    } else if (type == CW_ROW_FP16) {
        for (int64_t column = 0; column < dimension; ++column) put_half(row + 2 * column, random, -2);
    } else {
        std::generate_n(row, bytes(), [&] { return static_cast<char>(random.bits()); });
        if (!is_integer()) return;
        put_half(row, random, -bits(), true);
        put_half(row + 2, random, -1);
    }
}

RowShape::Element RowShape::element(const char* row, int64_t column, Fp8 fp8) const {
    if (is_integer()) {
        const int code =
            static_cast<uint8_t>(row[4 + column * bits() / 8]) >> column * bits() % 8 & ((1 << bits()) - 1);
        const double product = code * half_at(row);
        const double bias = half_at(row + 2);
        return {product + bias, std::abs(product) + std::abs(bias)};
    }
    float single = 0;
    if (type == CW_ROW_FP32) std::memcpy(&single, row + 4 * column, sizeof single);
    const double value = type == CW_ROW_FP32   ? single
                         : type == CW_ROW_FP16 ? half_at(row + 2 * column)
                                               : fp8.value(row[column]);
    return {value, std::abs(value)};
}

double half_at(const char* bytes) {
    static const std::vector<float> values = [] {
        Array every_half(CW_F16, {1 << 16});
        for (int64_t code = 0; code < every_half.count(); ++code) std::memcpy(every_half.bytes() + 2 * code, &code, 2);
        return every_half.floats();
    }();
    return values[static_cast<uint8_t>(bytes[0]) | static_cast<uint8_t>(bytes[1]) << 8];
}

int64_t find_in_hash_table(const Array& table, int64_t begin, int64_t end, int64_t key, int hash_bits) {
    const int64_t capacity = end - begin;
    const auto home = static_cast<int64_t>(murmur_finaliser(key, hash_bits) % capacity);
    for (int64_t probe = 0; probe < capacity; ++probe) {
        const int64_t slot = begin + (home + probe) % capacity;
        if (table.integer_at(2 * slot) == -1) break;
        if (table.integer_at(2 * slot) == key) return table.integer_at(2 * slot + 1);
    }
    return -1;
}

} // namespace problems::embedding
