// A per-token tensor (u, delta, z, a gradient) as the tiled kernels address it. Each is moved in the way that suits its
// own layout, so one call may mix layouts.
#pragma once

#include <algorithm>

#include "ops/ssm/partition.hpp"
#include "platform/device/global_address.hpp"
#include "platform/device/prefetch.hpp"

namespace cw::ssm {

enum class Access : int32_t {
    absent,
    token_chunks,  // time is contiguous and rows are aligned: 16 bytes of one channel at a time
    channel_words, // channels are contiguous: 4 bytes of each of several tokens, transposed in registers
    elements,
};

// Within a tile, byte offsets have 32 bits.
constexpr int64_t most_tile_stride = int64_t{1} << 24;

struct Signal {
    char* data;
    int64_t row_bytes;
    uint32_t channel_bytes;
    uint32_t token_bytes;
    Access access;

    static bool fits(const Field& field) {
        return larger(field.channel_stride, field.token_stride) * float_bytes(field.first.dtype) <= most_tile_stride;
    }

    static Signal of(const Field& field, int64_t group_channels) {
        const int bytes = float_bytes(field.first.dtype);
        const auto aligned = [&](int64_t stride, int to) {
            return is_aligned(field.first.data, to) && field.row_stride * bytes % to == 0 && stride * bytes % to == 0;
        };
        Access access = Access::elements;
        if (field.token_stride == 1 && aligned(field.channel_stride, chunk_bytes)) access = Access::token_chunks;
        if (field.channel_stride == 1 && aligned(field.token_stride, 4) && group_channels * bytes % 4 == 0) {
            access = Access::channel_words;
        }
        return {static_cast<char*>(field.first.data), field.row_stride * bytes,
                static_cast<uint32_t>(field.channel_stride * bytes), static_cast<uint32_t>(field.token_stride * bytes),
                field.present() ? access : Access::absent};
    }

    [[nodiscard]] CW_DEVICE bool present() const { return access != Access::absent; }

    // The same tensor, from a block's first channel in its row.
    [[nodiscard]] CW_DEVICE Signal from(int64_t row, int64_t channel) const {
        return at(data + row * row_bytes + channel * channel_bytes);
    }

    [[nodiscard]] CW_DEVICE Signal at(char* origin) const { return {origin, 0, channel_bytes, token_bytes, access}; }
};

// The way that all the signals share, or `absent` if they differ.
inline Access common_access(std::initializer_list<Signal> signals) {
    const Access first = signals.begin()->access;
    const auto agrees = [&](const Signal& signal) { return signal.access == first || signal.access == Access::absent; };
    return std::all_of(signals.begin(), signals.end(), agrees) ? first : Access::absent;
}

// A whole tile of signals that share one way moves in a straight line of code, with no test of any bound: nearly every
// tile does, and a wave runs branches several times slower than arithmetic. `visit` gets that way as a constant, or
// `absent` for any other tile.
template <class Visit>
CW_DEVICE void with_access(Access access, const Visit& visit) {
    if (access == Access::token_chunks) return visit(std::integral_constant<Access, Access::token_chunks>{});
    if (access == Access::channel_words) return visit(std::integral_constant<Access, Access::channel_words>{});
    if (access == Access::elements) return visit(std::integral_constant<Access, Access::elements>{});
    visit(std::integral_constant<Access, Access::absent>{});
}

// Where a tile starts, and the part of it that exists and belongs to the sequence: at least one token.
template <int Tokens>
struct TileWindow {
    static_assert(tile_tokens % Tokens == 0 && Tokens % checkpoint_interval == 0);
    static constexpr int tokens = Tokens;

    int64_t token;
    int channels;
    int first;
    int end;

    // Where the tile that holds `token` starts.
    static CW_DEVICE int64_t start_of(int64_t token) { return token & -int64_t{Tokens}; }

    static CW_DEVICE TileWindow at(int64_t token, int channels, TokenRange range) {
        return {token, channels, within_tile(range.first - token, Tokens), within_tile(range.end - token, Tokens)};
    }

    [[nodiscard]] CW_DEVICE bool holds(int local_token) const { return local_token >= first && local_token < end; }
    [[nodiscard]] CW_DEVICE uint32_t token_bits() const { return ~0U << first & ~0U >> (32 - end); }
    [[nodiscard]] CW_DEVICE bool whole() const { return first == 0 && end == Tokens; }
    [[nodiscard]] CW_DEVICE char* origin(const Signal& signal) const {
        return in_global_memory(signal.data) + token * signal.token_bytes;
    }
};

// Where shared memory is short, a tile holds 64 bytes of each channel whatever the type, so that two blocks always
// share a compute unit.
template <class T>
constexpr int compact_tile_tokens = 64 / sizeof(T);

// Asks for a whole tile of `Lines` channels or states. The threads lie on diagonals, which meet every run of 16
// elements along either axis.
template <int Lines>
CW_DEVICE void prefetch_tile(const Signal& signal, const TileWindow<tile_tokens>& window) {
    const auto thread = opaque(static_cast<unsigned>(thread_index()));
    const unsigned token = thread / Lines % 2 * 16 + thread % 16;
    if (signal.present())
        prefetch(window.origin(signal) + (thread % Lines * signal.channel_bytes + token * signal.token_bytes));
}

} // namespace cw::ssm
