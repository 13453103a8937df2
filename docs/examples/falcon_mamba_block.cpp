// A whole Falcon-Mamba block with random weights, run as a prefill and then token by token: the two must agree.
// With --time it times the decode step instead, in a captured graph at Falcon-Mamba-7B's size.
#include <crosswave/causal_conv.h>
#include <crosswave/norm.h>
#include <crosswave/ssm.h>

#include <algorithm>
#include <cmath>
#include <crosswave/crosswave.hpp>
#include <cstdio>
#include <cstring>
#include <functional>
#include <random>

namespace {

using crosswave::check;
using crosswave::make_args;
using crosswave::transposed;

constexpr int64_t states = 16;
constexpr int64_t conv_width = 4;
constexpr float inner_epsilon = 1e-6F;

struct Config {
    int64_t model;
    int64_t channels;
    int64_t dt_rank;
    cw_dtype dtype; // f32 or bf16
};

// Owns the device memory behind the tensors that it hands out.
class Memory {
  public:
    explicit Memory(cw_handle handle) : handle_(handle) {}

    cw_tensor uniform(cw_dtype dtype, const std::vector<int64_t>& sizes, float low, float high) {
        const size_t width = cw_dtype_size(dtype);
        size_t count = 1;
        for (const int64_t size : sizes) count *= size;
        std::vector<char> bytes(count * width);
        std::uniform_real_distribution<float> draw(0, 1);
        for (size_t index = 0; index < count; ++index) {
            const float value = low + (high - low) * draw(random_);
            // A bf16 is the upper half of an f32.
            std::memcpy(&bytes[index * width], reinterpret_cast<const char*>(&value) + sizeof value - width, width);
        }
        return crosswave::tensor(buffers_.emplace_back(handle_, bytes).data(), dtype, sizes);
    }

    cw_tensor zeros(cw_dtype dtype, const std::vector<int64_t>& sizes) { return uniform(dtype, sizes, 0, 0); }

    // [inputs, outputs], stored as PyTorch stores a linear layer.
    cw_tensor projection(cw_dtype dtype, int64_t inputs, int64_t outputs) {
        const float bound = std::sqrt(3 / static_cast<float>(inputs));
        return transposed(uniform(dtype, {outputs, inputs}, -bound, bound));
    }

    [[nodiscard]] std::vector<float> download(const cw_tensor& packed) const {
        std::vector<float> values(packed.sizes[0] * packed.strides[0]);
        check(cw_copy(handle_, values.data(), packed.data, values.size() * sizeof(float), nullptr));
        check(cw_stream_synchronize(handle_, nullptr));
        return values;
    }

  private:
    cw_handle handle_;
    std::minstd_rand random_{2026};
    std::vector<crosswave::Buffer> buffers_;
};

// `count` positions of an axis, `step` apart.
cw_tensor slice(cw_tensor view, int axis, int64_t first, int64_t count, int64_t step = 1) {
    view.data = static_cast<char*>(view.data) + first * view.strides[axis] * cw_dtype_size(view.dtype);
    view.sizes[axis] = count;
    view.strides[axis] *= step;
    return view;
}

// A matrix with a row for each token, seen as [batch, columns, length]: channel-last, with no copy.
cw_tensor by_channel(const cw_tensor& rows, int64_t batch) {
    const int64_t length = rows.sizes[0] / batch;
    return crosswave::tensor(rows.data, rows.dtype, {batch, rows.sizes[1], length},
                             {length * rows.strides[0], 1, rows.strides[0]});
}

struct Weights {
    Weights(Memory& memory, const Config& config)
        : norm(memory.uniform(config.dtype, {config.model}, 0.5, 1.5)),
          in(memory.projection(config.dtype, config.model, 2 * config.channels)),
          conv(memory.uniform(config.dtype, {config.channels, conv_width}, -0.5, 0.5)),
          conv_bias(memory.uniform(config.dtype, {config.channels}, -0.5, 0.5)),
          x(memory.projection(config.dtype, config.channels, config.dt_rank + 2 * states)),
          dt(memory.projection(config.dtype, config.dt_rank, config.channels)),
          dt_bias(memory.uniform(CW_F32, {config.channels}, -5, -2)),
          a(memory.uniform(CW_F32, {config.channels, states}, -16, -1)),
          d(memory.uniform(CW_F32, {config.channels}, 0.5, 1.5)),
          out(memory.projection(config.dtype, config.channels, config.model)) {}

    cw_tensor norm, in, conv, conv_bias, x, dt, dt_bias, a, d, out;
};

// What a sequence carries from one token to the next.
struct Cache {
    Cache(Memory& memory, const Config& config, int64_t batch)
        : conv(memory.zeros(config.dtype, {batch, config.channels, conv_width})),
          scan(memory.zeros(CW_F32, {batch, config.channels, states})) {}

    cw_tensor conv, scan;
};

// The block's eight calls, for a matrix of tokens. It adds `hidden` to the f32 residual stream, and leaves the mixer's
// result in `hidden`, for the next block to add.
class Block {
  public:
    enum class Mode : uint8_t { prefill, decode };

    Block(cw_handle handle, Memory& memory, const Config& config, const Weights& weights, const Cache& cache, Mode mode,
          const cw_tensor& hidden, const cw_tensor& residual)
        : handle_(handle) {
        const auto activations = [&](int64_t columns) {
            return memory.zeros(config.dtype, {hidden.sizes[0], columns});
        };
        const cw_tensor normed = activations(config.model);
        const cw_tensor xz = activations(2 * config.channels);
        const cw_tensor x = slice(xz, 1, 0, config.channels);
        const cw_tensor u = activations(config.channels);
        const cw_tensor projected = activations(config.dt_rank + 2 * states);
        const cw_tensor low_rank_dt = slice(projected, 1, 0, config.dt_rank);
        const cw_tensor delta = activations(config.channels);
        const Mixed mixed{u, delta, slice(projected, 1, config.dt_rank, states),
                          slice(projected, 1, config.dt_rank + states, states),
                          slice(xz, 1, config.channels, config.channels)};

        auto norm = make_args<cw_norm_args>();
        norm.kind = CW_NORM_RMS;
        norm.x = hidden;
        norm.residual = norm.residual_out = residual;
        norm.weight = weights.norm;
        norm.y = normed;
        add(norm);
        add_projection(normed, weights.in, xz);
        add_convolution(weights, cache, mode, x, u);
        add_projection(u, weights.x, projected);

        // Of Falcon's three inner norms this is dt's. The scan applies those of b and c.
        auto dt_norm = make_args<cw_norm_args>();
        dt_norm.kind = CW_NORM_RMS;
        dt_norm.x = dt_norm.y = low_rank_dt;
        dt_norm.epsilon = inner_epsilon;
        add(dt_norm);
        add_projection(low_rank_dt, weights.dt, delta);
        add_scan(weights, cache, mode, mixed);
        add_projection(mixed.z, weights.out, hidden);
        workspace_ = crosswave::Buffer(handle, workspace_bytes_);
    }

    void enqueue(cw_stream stream = nullptr) const {
        for (const auto& call : calls_) call(workspace_, stream);
    }

  private:
    struct Mixed {
        cw_tensor u, delta, b, c, z;
    };

    template <class Args>
    void add(const Args& args) {
        workspace_bytes_ = std::max(workspace_bytes_, crosswave::workspace_size(handle_, args));
        calls_.emplace_back([handle = handle_, args](const crosswave::Buffer& workspace, cw_stream stream) {
            crosswave::run(handle, args, workspace, stream);
        });
    }

    void add_projection(const cw_tensor& input, const cw_tensor& weight, const cw_tensor& output) {
        auto args = make_args<cw_gemm_args>();
        args.a = input;
        args.b = weight;
        args.d = output;
        add(args);
    }

    void add_convolution(const Weights& weights, const Cache& cache, Mode mode, const cw_tensor& x,
                         const cw_tensor& y) {
        const auto with_weights = [&](auto args) {
            args.x = by_channel(x, cache.conv.sizes[0]);
            args.y = by_channel(y, cache.conv.sizes[0]);
            args.weight = weights.conv;
            args.bias = weights.conv_bias;
            args.activation = CW_ACTIVATION_SILU;
            return args;
        };
        if (mode == Mode::decode) {
            auto args = with_weights(make_args<cw_causal_conv_update_args>());
            args.state = cache.conv;
            add(args);
        } else {
            auto args = with_weights(make_args<cw_causal_conv_args>());
            args.last_state = cache.conv;
            add(args);
        }
    }

    // The result takes z's place.
    void add_scan(const Weights& weights, const Cache& cache, Mode mode, const Mixed& mixed) {
        const auto view = [&](const cw_tensor& rows) {
            return mode == Mode::decode ? rows : by_channel(rows, cache.scan.sizes[0]);
        };
        const auto with_operands = [&](auto args) {
            args.u = view(mixed.u);
            args.delta = view(mixed.delta);
            args.b = view(mixed.b);
            args.c = view(mixed.c);
            args.z = args.out = view(mixed.z);
            args.a = weights.a;
            args.d = weights.d;
            args.delta_bias = weights.dt_bias;
            args.softplus = args.normalize_b_c = 1;
            args.epsilon = inner_epsilon;
            return args;
        };
        if (mode == Mode::decode) {
            auto args = with_operands(make_args<cw_selective_state_update_args>());
            args.state = cache.scan;
            add(args);
        } else {
            auto args = with_operands(make_args<cw_selective_scan_args>());
            args.last_state = cache.scan;
            add(args);
        }
    }

    cw_handle handle_;
    std::vector<std::function<void(const crosswave::Buffer&, cw_stream)>> calls_;
    size_t workspace_bytes_ = 0;
    crosswave::Buffer workspace_{handle_, 0};
};

// NaN if either holds one, or if `expected` is all zeros.
double relative_distance(const std::vector<float>& found, const std::vector<float>& expected) {
    double difference = 0;
    double size = 0;
    for (size_t index = 0; index < found.size(); ++index) {
        difference += std::pow(found[index] - expected[index], 2);
        size += std::pow(expected[index], 2);
    }
    return std::sqrt(difference / size);
}

// In f32, so that the two may differ only by the order of their sums.
bool prefill_agrees_with_decoding(const crosswave::Handle& handle) {
    constexpr Config config{32, 64, 8, CW_F32};
    constexpr int64_t batch = 2;
    constexpr int64_t length = 37;
    Memory memory(handle);
    const Weights weights(memory, config);
    const auto stream_of_tokens = [&](Memory& from) {
        return from.uniform(CW_F32, {batch * length, config.model}, -1, 1);
    };

    std::vector<std::vector<float>> results[2];
    for (const Block::Mode mode : {Block::Mode::prefill, Block::Mode::decode}) {
        Memory inputs(handle); // the same values each time
        const cw_tensor hidden = stream_of_tokens(inputs);
        const cw_tensor residual = stream_of_tokens(inputs);
        const Cache cache(memory, config, batch);
        const int64_t steps = mode == Block::Mode::decode ? length : 1;
        for (int64_t step = 0; step < steps; ++step) {
            const auto rows = [&](const cw_tensor& all) { return slice(all, 0, step, batch * length / steps, steps); };
            const Block block(handle, memory, config, weights, cache, mode, rows(hidden), rows(residual));
            block.enqueue();
            check(cw_stream_synchronize(handle, nullptr)); // before its workspace is freed
        }
        for (const cw_tensor& result : {hidden, cache.conv, cache.scan}) {
            results[static_cast<int>(mode)].push_back(memory.download(result));
        }
    }

    bool agree = true;
    int index = 0;
    for (const char* name : {"output", "convolution state", "scan state"}) {
        const double distance = relative_distance(results[1][index], results[0][index]);
        std::printf("%s: decoding is within %.1e of the prefill\n", name, distance);
        agree = agree && distance < 1e-5;
        ++index;
    }
    return agree;
}

double median_microseconds(cw_handle handle, const crosswave::Graph& graph, cw_stream stream) {
    // In a model the other blocks' weights would have emptied the cache.
    const crosswave::Buffer flush(handle,
                                  std::max<size_t>(2 * cw_get_device_info(handle)->last_level_cache_bytes, 1 << 28));
    cw_event start = nullptr;
    cw_event stop = nullptr;
    check(cw_event_create(handle, &start));
    check(cw_event_create(handle, &stop));
    std::vector<double> times(101);
    for (double& time : times) {
        check(cw_fill(handle, flush.data(), 0, flush.bytes(), stream));
        check(cw_event_record(handle, start, stream));
        graph.launch(stream);
        check(cw_event_record(handle, stop, stream));
        check(cw_event_elapsed(handle, start, stop, &time));
    }
    check(cw_event_destroy(handle, start));
    check(cw_event_destroy(handle, stop));
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

void time_decoding(const crosswave::Handle& handle) {
    constexpr Config falcon_mamba_7b{4096, 8192, 256, CW_BF16};
    Memory memory(handle);
    const Weights weights(memory, falcon_mamba_7b);
    const crosswave::Stream stream(handle);
    for (const int batch : {1, 32}) {
        const Block block(handle, memory, falcon_mamba_7b, weights, Cache(memory, falcon_mamba_7b, batch),
                          Block::Mode::decode, memory.uniform(CW_BF16, {batch, falcon_mamba_7b.model}, -1, 1),
                          memory.uniform(CW_F32, {batch, falcon_mamba_7b.model}, -1, 1));
        block.enqueue(stream); // loads the kernels, which a capture may not
        const crosswave::Graph graph(handle, stream, [&] { block.enqueue(stream); });
        std::printf("batch %d: %.1f us for one block's decode step on %s\n", batch,
                    median_microseconds(handle, graph, stream), handle.device().name);
    }
}

} // namespace

int main(int count, char** words) try {
    const bool timed = count == 2 && std::strcmp(words[1], "--time") == 0;
    if (count > 1 && (!timed || std::strcmp(cw_backend(), "emu") == 0)) {
        std::fprintf(stderr, "usage: %s [--time]; timing needs a GPU build\n", words[0]);
        return 2;
    }
    const crosswave::Handle handle;
    if (!timed) return prefill_agrees_with_decoding(handle) ? 0 : 1;
    time_decoding(handle);
    return 0;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
