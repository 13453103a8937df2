// One linear layer quantised two ways, W4A16 and SmoothQuant W8A8, with each one's error against the bf16 layer.
#include <crosswave/quant.h>

#include <algorithm>
#include <cmath>
#include <crosswave/crosswave.hpp>
#include <cstdio>
#include <cstring>
#include <random>

namespace {

using crosswave::Buffer;
using crosswave::tensor;

constexpr int64_t tokens = 16, inputs = 512, outputs = 128, group_size = 128;

// Values that bf16 holds exactly, in both forms.
struct Matrix {
    std::vector<float> values;
    std::vector<uint16_t> bits;

    void add(float value) {
        uint32_t word = 0;
        std::memcpy(&word, &value, sizeof word);
        word = (word + 0x8000U) & 0xFFFF0000U;
        std::memcpy(&value, &word, sizeof word);
        values.push_back(value);
        bits.push_back(static_cast<uint16_t>(word >> 16));
    }
};

template <class Args>
void run(cw_handle handle, const Args& args) {
    const Buffer workspace(handle, crosswave::workspace_size(handle, args));
    crosswave::run(handle, args, workspace);
    crosswave::check(cw_stream_synchronize(handle, nullptr));
}

// Rounds each group of 128 weights to the nearest of 16 levels, packs them once, and multiplies.
std::vector<float> w4a16(cw_handle handle, const Matrix& x, const Matrix& weight) {
    std::vector<int8_t> codes(outputs * inputs);
    std::vector<float> scales(outputs * inputs / group_size);
    for (size_t group = 0; group < scales.size(); ++group) {
        const float* first = &weight.values[group * group_size];
        for (int k = 0; k < group_size; ++k) scales[group] = std::max(scales[group], std::abs(first[k]) / 7);
        for (int k = 0; k < group_size; ++k) {
            codes[group * group_size + k] = static_cast<int8_t>(std::lrint(first[k] / scales[group]));
        }
    }
    const Buffer device_codes(handle, codes), device_scales(handle, scales), device_x(handle, x.bits);
    auto packing = crosswave::make_args<cw_pack_weights_args>();
    packing.qweight = crosswave::transposed(tensor(device_codes.data(), CW_I8, {outputs, inputs}));
    packing.scales = crosswave::transposed(tensor(device_scales.data(), CW_F32, {outputs, inputs / group_size}));
    packing.k = inputs;
    packing.dtype = CW_BF16;

    auto product = crosswave::make_args<cw_weight_only_gemm_args>();
    crosswave::check(cw_pack_weights_describe(handle, &packing, &product.descriptor));
    const Buffer packed(handle, product.descriptor.bytes), y(handle, tokens * outputs * sizeof(float));
    product.packed = packing.packed = tensor(packed.data(), CW_U8, {product.descriptor.bytes});
    run(handle, packing);

    product.a = tensor(device_x.data(), CW_BF16, {tokens, inputs});
    product.d = tensor(y.data(), CW_F32, {tokens, outputs});
    run(handle, product);
    return y.download<float>();
}

// Each row as int8 with a scale, after its columns are multiplied by `factors`.
struct Int8Rows {
    Buffer codes;
    Buffer scales;
    cw_quantize_rows_args args = crosswave::make_args<cw_quantize_rows_args>();

    Int8Rows(cw_handle handle, const Matrix& matrix, int64_t rows, const std::vector<float>& factors)
        : codes(handle, rows * inputs), scales(handle, rows * sizeof(float)) {
        const Buffer values(handle, matrix.bits), smooth(handle, factors);
        args.x = tensor(values.data(), CW_BF16, {rows, inputs});
        args.smooth = tensor(smooth.data(), CW_F32, {inputs});
        args.q = tensor(codes.data(), CW_I8, {rows, inputs});
        args.scale = tensor(scales.data(), CW_F32, {rows});
        run(handle, args);
    }
};

// SmoothQuant moves `strength` of each input channel's range from the activations to the weights.
std::vector<float> w8a8(cw_handle handle, const Matrix& x, const Matrix& weight, float strength) {
    std::vector<float> of_x(inputs), of_weight(inputs);
    for (int64_t k = 0; k < inputs; ++k) {
        float largest_x = 0, largest_weight = 0;
        for (int64_t row = 0; row < tokens; ++row)
            largest_x = std::max(largest_x, std::abs(x.values[row * inputs + k]));
        for (int64_t row = 0; row < outputs; ++row) {
            largest_weight = std::max(largest_weight, std::abs(weight.values[row * inputs + k]));
        }
        of_weight[k] = std::pow(largest_x / largest_weight, strength);
        of_x[k] = 1 / of_weight[k];
    }
    const Int8Rows a(handle, x, tokens, of_x), b(handle, weight, outputs, of_weight);
    const Buffer y(handle, tokens * outputs * sizeof(float));
    auto product = crosswave::make_args<cw_scaled_gemm_args>();
    product.a = a.args.q;
    product.b = crosswave::transposed(b.args.q);
    product.a_scale = a.args.scale;
    product.b_scale = b.args.scale;
    product.d = tensor(y.data(), CW_F32, {tokens, outputs});
    run(handle, product);
    return y.download<float>();
}

double report(const char* name, const std::vector<float>& y, const Matrix& x, const Matrix& weight) {
    double squared_error = 0, squared_size = 0;
    for (int64_t index = 0; index < tokens * outputs; ++index) {
        double exact = 0;
        for (int64_t k = 0; k < inputs; ++k) {
            exact += double{x.values[index / outputs * inputs + k]} * weight.values[index % outputs * inputs + k];
        }
        squared_error += (y[index] - exact) * (y[index] - exact);
        squared_size += exact * exact;
    }
    const double error = std::sqrt(squared_error / squared_size);
    std::printf("%-24s error against bf16: %5.2f%%  (%s)\n", name, 100 * error, cw_last_instance());
    return error;
}

} // namespace

int main() try {
    const crosswave::Handle handle;
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    Matrix x, weight; // a few of x's channels are far larger than the rest, as in a language model
    for (int64_t index = 0; index < tokens * inputs; ++index) x.add(normal(random) * (index % 128 == 5 ? 40.0F : 1.0F));
    for (int64_t index = 0; index < outputs * inputs; ++index) weight.add(0.05F * normal(random));

    const double four_bits = report("W4A16, groups of 128", w4a16(handle, x, weight), x, weight);
    const double plain = report("W8A8", w8a8(handle, x, weight, 0), x, weight);
    const double smoothed = report("W8A8 with SmoothQuant", w8a8(handle, x, weight, 0.5F), x, weight);
    return four_bits < 0.15 && smoothed < 0.02 && smoothed < plain ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
