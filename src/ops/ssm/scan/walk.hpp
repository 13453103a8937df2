// The forward scan's vocabulary. A block walks a slab of channels through time, one token after another. The work per
// state is the Consumer's, and the work per token (moving tiles, softplus, the gate) is the Producer's. They meet in
// Planes.
#pragma once

#include "ops/ssm/lanes.hpp"
#include "ops/ssm/scan/summaries.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::ssm {

enum class Walk : uint8_t {
    scan,
    state_summary,   // for the chunks after this one: entry k + 1 sums up chunk k, and entry 0 is the initial state
    adjoint_summary, // for the backward pass of the chunks before this one: entry k sums up chunk k
};

template <Walk Kind>
constexpr bool reads_b = Kind != Walk::adjoint_summary;
template <Walk Kind>
constexpr bool reads_c = Kind != Walk::state_summary; // and z

struct WalkParams {
    Scan scan;
    Partition partition;
    Signal u; // grad_out, for the adjoint
    Signal delta, z, out, y;
    Access access; // that they share
    Field last_state;
    float* checkpoints;
    Summaries summaries;
};

// `Parts` lanes share a channel. Each takes some of its states, and a run of its tokens, so nothing is done twice.
template <class Chips, int Channels, int Parts, int ResidentBlocks, int PreparedTokens = tile_tokens>
struct WalkShape {
    using Arch = Chips;
    using Lanes = StateLanes<Arch::wave_size, Parts>;
    static constexpr int channels = Channels;
    static constexpr int parts = Parts;
    static constexpr int lanes = Channels * Parts;
    static constexpr int resident_blocks = ResidentBlocks;
    static constexpr int prepared_tokens = PreparedTokens; // that Planes hold
    static constexpr int round_tokens = 4 * Parts;
    static constexpr int prepared_rounds = PreparedTokens / round_tokens;

    template <class T>
    using Window = TileWindow<larger(PreparedTokens, compact_tile_tokens<T>)>;
    template <class T>
    using Coefficients = CoefficientPair<T, Window<T>::tokens, lanes>;

    // In the slab.
    static CW_DEVICE int own_channel() {
        return static_cast<unsigned>(thread_index()) % lanes / Arch::wave_size * Lanes::columns + Lanes::column();
    }
};

// What a block walks.
struct WalkJob {
    Partition::Place place;
    Sequence sequence;
    TokenRange range;

    template <Walk Kind>
    static CW_DEVICE WalkJob of(const WalkParams& params, int64_t block) {
        const Partition& partition = params.partition;
        const Partition::Place place = partition.place(block, Kind == Walk::adjoint_summary ? 1 : 0,
                                                       partition.chunks - (Kind == Walk::scan ? 0 : 1));
        const Sequence sequence = params.scan.sequences[place.sequence];
        return {place, sequence, partition.tokens_of(place.chunk, TokenRange::of(sequence))};
    }
};

// Rows of four tokens of each channel. On the way in, the two planes are dt and what multiplies b (dt u) or, for the
// adjoint, c. On the way out they are two halves of y.
template <class Shape>
class Planes {
  public:
    // `owner` is the part that prepares the row.
    CW_DEVICE Quad* at(int plane, int row, int owner, int channel) {
        const int column = pads ? channel : channel ^ (4 * plane) ^ (owner >= Shape::parts / 2 ? 4 : 0);
        return &quads_[plane][row * pitch + column];
    }

    CW_DEVICE Quad* at(int plane, unsigned row, int channel) {
        return at(plane, row, row / Shape::prepared_rounds, channel);
    }

  private:
    // Neighbouring lanes go to different halves of the rows or to different planes, which must lie in different banks.
    // Padding makes the addresses of a round cheaper to work out, and a swizzle takes no memory.
    static constexpr bool pads = Shape::parts == 2;
    static constexpr int rows = Shape::prepared_tokens / 4;
    static constexpr int pitch = Shape::channels + (pads ? 1 : 0);

    alignas(chunk_bytes) Quad quads_[2][rows * pitch + (pads ? 4 : 0)];
};

} // namespace cw::ssm
