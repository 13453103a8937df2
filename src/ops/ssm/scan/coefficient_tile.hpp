// A tile's b or c in shared memory: f32, 16 states a token, normalised if asked. All of a slab's channels share it.
#pragma once

#include "ops/ssm/functions.hpp"
#include "ops/ssm/scan/problem.hpp"
#include "ops/ssm/scan/signal_tile.hpp"
#include "platform/numbers/quad.hpp"
#include "tile/wave.hpp"

namespace cw::ssm {

// The tiled kernels hold a bank of this many states, in quads. Those that a problem lacks stay zero.
constexpr int tile_states = 16;
constexpr int tile_quads = tile_states / 4;

inline bool coefficients_fit(const Field& field) {
    return larger(field.state_stride, field.token_stride) * float_bytes(field.first.dtype) <= most_tile_stride;
}

template <class T, int Tokens, int Threads>
class CoefficientTile {
    using Window = TileWindow<Tokens>;
    static constexpr int count = Tokens * tile_states / Threads; // states of one token, for each thread
    static constexpr unsigned token_threads = tile_states / count;
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;

  public:
    using Held = Vector<uint32_t, count>;

    [[nodiscard]] CW_DEVICE Quad quad(int token, int index) const { return load<Quad>(&values_[token][4 * index]); }

    // One group of one row. States take the place of a Signal's channels.
    static CW_DEVICE Signal source(const Field& field, int64_t row, int64_t group) {
        const int64_t offset = field.offset({.row = row, .group = group});
        return {static_cast<char*>(field.first.data) + offset * sizeof(T), 0,
                static_cast<uint32_t>(field.state_stride * sizeof(T)),
                static_cast<uint32_t>(field.token_stride * sizeof(T)), Access::elements};
    }

    static CW_DEVICE void prefetch(const Signal& source, const Scan& scan, const Window& window) {
        if (thread_index() < Tokens && scan.states == tile_states) prefetch_tile<tile_states>(source, window);
    }

    // By elements, since the tile is small: any layout takes the same time. What does not exist reads what does, and is
    // zeroed later, which spares a branch.
    static CW_DEVICE void fetch(Held& held, const Signal& source, const Scan& scan, const Window& window) {
        const int token = window.holds(own_token()) ? own_token() : window.first;
        const int state = own_state() < scan.states ? own_state() : 0;
        const char* first = window.origin(source) + (token * source.token_bytes + state * source.channel_bytes);
        CW_UNROLL
        for (int index = 0; index < count; ++index)
            held[index] = load_constant<Bits>(first + uint64_t{source.channel_bytes} * index);
    }

    CW_DEVICE void deposit(const Held& held, const Scan& scan, const Window& window, bool normalizes) {
        const uint32_t kept = window.holds(own_token()) && own_state() < scan.states ? ~0U : 0;
        Vector<float, count> floats;
        CW_UNROLL
        for (int index = 0; index < count; ++index)
            floats[index] = to_float(bit_cast<T>(static_cast<Bits>(held[index] & kept)));
        if (normalizes) {
            const float scale = rms_scale(scan.states, scan.epsilon, [&](const auto& term) CW_INLINE_LAMBDA {
                float sum = 0;
                CW_UNROLL
                for (const float value : floats.values) sum += term(value);
                return lane_sum<token_threads>(sum);
            });
            CW_UNROLL
            for (float& value : floats.values) value *= window.holds(own_token()) ? scale : 0;
        }
        store(&values_[own_token()][own_state()], floats);
    }

  private:
    static CW_DEVICE int own_token() { return static_cast<unsigned>(thread_index()) / token_threads; }
    static CW_DEVICE int own_state() { return static_cast<unsigned>(thread_index()) % token_threads * count; }

    alignas(chunk_bytes) float values_[Tokens][tile_states];
};

template <class T, int Tokens, int Threads>
struct CoefficientPair {
    CoefficientTile<T, Tokens, Threads> b, c;
};

} // namespace cw::ssm
