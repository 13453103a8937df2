// embedding_quantize and embedding_dequantize.
#include <algorithm>
#include <cstring>

#include "problems/embedding/rows.hpp"
#include "problems/problem.hpp"

namespace problems::embedding {
namespace {

class Conversion : public Problem {
  protected:
    explicit Conversion(Setup& setup)
        : Problem(setup), rows_(setup.size("rows", 100, {{"values", 0}, {"table", 0}})),
          shape_{row_types_from(setup.options, "int4").front(),
                 element_count({setup.size("dimension", 128, {{"values", 1}})})},
          fp8_(Fp8::from(setup.options)) {
        const int64_t alignment = std::max<int64_t>(1, element_count({setup.size("row_alignment", 16)}));
        width_ = setup.size("width", shape_.stride(alignment), {{"table", 1}});
        if (width_ < shape_.bytes()) throw BadInput("a row needs " + std::to_string(shape_.bytes()) + " bytes");
    }

    template <class Args>
    [[nodiscard]] Args common_args() const {
        auto args = crosswave::make_args<Args>();
        args.values = values_->tensor();
        args.table = table_->tensor();
        args.row_type = static_cast<cw_row_type>(shape_.type);
        args.fp8_exponent_bits = fp8_.exponent_bits;
        args.fp8_exponent_bias = fp8_.bias;
        return args;
    }

    std::vector<int64_t> sampled_rows() {
        return sample(shape_.dimension != 0 ? rows_ : 0, 300.0 * static_cast<double>(shape_.dimension));
    }

    int64_t rows_;
    RowShape shape_;
    Fp8 fp8_;
    int64_t width_;
    Operand* values_ = nullptr;
    Operand* table_ = nullptr;
};

class Quantize : public Conversion {
  public:
    explicit Quantize(Setup& setup) : Conversion(setup) {
        const double range = setup.options.number("range", 1);
        values_ =
            &input(setup, "values", setup.float_type(CW_F32, {"values"}), {rows_, shape_.dimension}, -range, range);
        table_ = &output(setup, "table", CW_U8, {rows_, width_});
        if (shape_.dimension == 0) table_->allow_unwritten();
        auto args = common_args<cw_embedding_quantize_args>();
        args.fp8_largest = largest_ = static_cast<float>(setup.options.number("fp8_largest", INFINITY));
        bind(args);
    }

  private:
    // The nearest code, and of two the even one.
    [[nodiscard]] uint8_t fp8_code(double value) const {
        const double magnitude = std::min<double>(std::abs(value), largest_);
        uint8_t code = 0;
        for (int step = 64; step != 0; step /= 2) code += fp8_.value(code + step) <= magnitude ? step : 0;
        if (code < 127) {
            const double middle = (fp8_.value(code) + fp8_.value(code + 1)) / 2;
            code += magnitude > middle || (magnitude == middle && code % 2 != 0) ? 1 : 0;
        }
        return code | (std::signbit(value) ? 0x80 : 0);
    }

    // The format is defined by its f32 steps, so the bytes are exact.
    void encode_integers(const std::vector<float>& values, std::vector<char>& row) const {
        const auto [least, greatest] = std::ranges::minmax(values);
        const auto top = static_cast<float>((1 << shape_.bits()) - 1);
        Array header(CW_F16, {2});
        header.set(1, least);
        const float origin = shape_.type == CW_ROW_INT8 ? least : static_cast<float>(header.at(1));
        header.set(0, (greatest - origin) / top);
        if (shape_.type != CW_ROW_INT8 && header.at(0) == 0) header.set(0, 1);
        const float inverse =
            shape_.type == CW_ROW_INT8 ? top / (greatest - least + 1e-8F) : 1 / static_cast<float>(header.at(0));
        std::memcpy(row.data(), header.bytes(), 4);
        for (int64_t column = 0; column < shape_.dimension; ++column) {
            const auto code =
                static_cast<int>(std::clamp(std::nearbyint((values[column] - origin) * inverse), 0.0F, top));
            row[4 + column * shape_.bits() / 8] |= static_cast<char>(code << column * shape_.bits() % 8);
        }
    }

    void reference() override {
        for (const int64_t row : sampled_rows()) {
            Array values(CW_F32, {shape_.dimension});
            for (int64_t column = 0; column < shape_.dimension; ++column) {
                values.set(column, values_->values().at(row * shape_.dimension + column));
            }
            std::vector<char> bytes(width_);
            if (shape_.is_integer()) {
                encode_integers(values.floats(), bytes);
            } else if (shape_.type == CW_ROW_FP8) {
                std::ranges::transform(values.floats(), bytes.begin(), [&](float value) { return fp8_code(value); });
            } else {
                std::memcpy(bytes.data(), values.rounded(shape_.type == CW_ROW_FP16 ? CW_F16 : CW_F32).bytes(),
                            shape_.bytes());
            }
            for (int64_t byte = 0; byte < width_; ++byte)
                table_->expect(row * width_ + byte, static_cast<uint8_t>(bytes[byte]));
        }
    }

    float largest_;
};

class Dequantize : public Conversion {
  public:
    explicit Dequantize(Setup& setup) : Conversion(setup) {
        Array table(CW_U8, {rows_, width_});
        for (int64_t row = 0; row < rows_ && !setup.shapes_only; ++row)
            shape_.fill(table.bytes() + row * width_, random());
        if (setup.file("table") != nullptr) table = values(setup, "table", CW_U8, {rows_, width_});
        table_ = &add(setup, "table", Role::input, std::move(table));
        values_ = &output(setup, "values", setup.options.dtype("dtype", CW_F32), {rows_, shape_.dimension});
        bind(common_args<cw_embedding_dequantize_args>());
    }

  private:
    void reference() override {
        for (const int64_t row : sampled_rows()) {
            for (int64_t column = 0; column < shape_.dimension; ++column) {
                const double value = shape_.element(table_->values().bytes() + row * width_, column, fp8_).value;
                values_->expect(row * shape_.dimension + column, round_to(CW_F32, value));
            }
        }
    }
};

const bool registered = define<Quantize>("embedding_quantize") && define<Dequantize>("embedding_dequantize");

} // namespace
} // namespace problems::embedding
