// The forward scan's work per token: tiles from memory into Planes, and from Planes back to memory.
#pragma once

#include "ops/ssm/scan/walk.hpp"

namespace cw::ssm {

// The lanes of `TileChannels` channels move their tiles together: the whole slab's, or one wave's.
template <class Shape, class T, Walk Kind, int TileChannels>
class Producer {
    using Window = typename Shape::template Window<T>;
    using Coefficients = typename Shape::template Coefficients<T>;
    using CoefficientRows = CoefficientTile<T, Window::tokens, Shape::lanes>;
    static constexpr int run_quads = Shape::prepared_rounds;
    static constexpr int run_tokens = 4 * run_quads;

  public:
    // In these two cases no padding spreads both a row's chunks and the lanes' runs over the banks.
    static constexpr bool swizzles = sizeof(T) == 2 ? Shape::parts == 2 : Window::tokens < tile_tokens;
    using Tile = SignalTile<T, TileChannels, Window::tokens, TileChannels * Shape::parts, swizzles>;

    // What lasts from `prepare` to `emit`.
    struct Kept {
        Tile u, z;
    };

    struct Inflight {
        typename Tile::Held u, delta, z;
        typename CoefficientRows::Held b, c;
    };

    // Where the tiles' channels start in their row. `first_channel` counts within the slab.
    struct Origins {
        char *u, *delta, *z, *out, *y, *b, *c;
        float* sums;

        static CW_DEVICE Origins of(const WalkParams& params, const WalkJob& job, int first_channel) {
            const auto start = [&](const Signal& signal) CW_INLINE_LAMBDA {
                return signal.from(job.sequence.row, job.place.first_channel + first_channel).data;
            };
            return {start(params.u),
                    start(params.delta),
                    start(params.z),
                    start(params.out),
                    start(params.y),
                    CoefficientRows::source(params.scan.b, job.sequence.row, job.place.group).data,
                    CoefficientRows::source(params.scan.c, job.sequence.row, job.place.group).data,
                    params.scan.sums.origin(job.sequence.row, job.place.first_channel + first_channel)};
        }
    };

    // `origins` must outlive it, and may be in shared memory.
    CW_DEVICE Producer(const WalkParams& params, const WalkJob& job, int first_channel, const Origins& origins)
        : params_(params), scan_(params.scan), origins_(origins), access_(params.access), range_(job.range),
          channels_(within_tile(job.place.channels - first_channel, TileChannels)), channel_(Shape::own_channel()),
          part_(Shape::Lanes::part()) {
        const Partition::Place& place = job.place;
        bias_ = scan_.delta_bias.read_or_zero({.channel = place.first_channel + channel_}, channel_ < place.channels);
        skip_ = scan_.d.read_or_zero({.channel = place.first_channel + channel_}, channel_ < place.channels);
    }

    [[nodiscard]] CW_DEVICE Window window_at(int64_t token) const { return Window::at(token, channels_, range_); }

    // How whole tiles move, for with_access.
    [[nodiscard]] CW_DEVICE Access usual_access() const { return channels_ == TileChannels ? access_ : Access::absent; }

    // The same producer, in which the compiler can see that usual_access is `How`.
    template <Access How>
    [[nodiscard]] CW_DEVICE Producer knowing() const {
        Producer known = *this;
        known.access_ = How;
        known.channels_ = TileChannels;
        return known;
    }

    [[nodiscard]] CW_DEVICE Window whole_window_at(int64_t token) const {
        return {token, channels_, 0, Window::tokens};
    }

    [[nodiscard]] CW_DEVICE Access access_of(const Window& window) const { return Tile::access_of(access_, window); }

    // Of a tile that is whole in time.
    CW_DEVICE void prefetch(int64_t token) const {
        if (channels_ != TileChannels) return;
        const Window window = whole_window_at(token);
        prefetch_tile<TileChannels>(params_.u.at(origins_.u), window);
        prefetch_tile<TileChannels>(params_.delta.at(origins_.delta), window);
        if constexpr (reads_c<Kind>) prefetch_tile<TileChannels>(params_.z.at(origins_.z), window);
    }

    // Only starts the loads.
    template <Access How, bool WithZ = true>
    [[nodiscard]] CW_DEVICE Inflight fetch(const Window& window) const {
        Inflight inflight{};
        Tile::template fetch<How>(inflight.u, params_.u.at(origins_.u), window);
        Tile::template fetch<How>(inflight.delta, params_.delta.at(origins_.delta), window);
        if constexpr (reads_b<Kind>)
            CoefficientRows::fetch(inflight.b, CoefficientRows::source(scan_.b, 0, 0).at(origins_.b), scan_, window);
        if constexpr (reads_c<Kind>)
            CoefficientRows::fetch(inflight.c, CoefficientRows::source(scan_.c, 0, 0).at(origins_.c), scan_, window);
        if (WithZ && reads_c<Kind> && params_.z.present())
            Tile::template fetch<How>(inflight.z, params_.z.at(origins_.z), window);
        return inflight;
    }

    template <Access How, bool WithZ = true>
    CW_DEVICE void deposit(const Inflight& inflight, Kept& kept, Tile& delta, Coefficients& coefficients,
                           const Window& window, bool normalizes) const {
        kept.u.template deposit<How>(inflight.u, params_.u.at(origins_.u), window);
        delta.template deposit<How>(inflight.delta, params_.delta.at(origins_.delta), window);
        if constexpr (WithZ && reads_c<Kind>)
            kept.z.template deposit<How>(inflight.z, params_.z.at(origins_.z), window);
        if constexpr (reads_b<Kind>) coefficients.b.deposit(inflight.b, scan_, window, normalizes);
        if constexpr (reads_c<Kind>) coefficients.c.deposit(inflight.c, scan_, window, normalizes);
    }

    // `fetch` and then `deposit`. Loads whose layout is known only at run time hold many registers, so in that case z
    // is fetched last, once the other tiles have left theirs.
    template <Access How>
    CW_DEVICE void bring(Kept& kept, Tile& delta, Coefficients& coefficients, const Window& window) const {
        constexpr bool z_waits = How == Access::absent && reads_c<Kind>;
        deposit<How, !z_waits>(fetch<How, !z_waits>(window), kept, delta, coefficients, window, scan_.normalizes);
        if (!z_waits || !params_.z.present()) return;
        typename Tile::Held z{};
        Tile::template fetch<How>(z, params_.z.at(origins_.z), window);
        kept.z.template deposit<How>(z, params_.z.at(origins_.z), window);
    }

    // The tokens from `first` on. A run for each lane, in one piece: its series are then independent of each other.
    CW_DEVICE void prepare(Planes<Shape>& planes, const Kept& kept, const Tile& delta, const Window& window,
                           int first) const {
        const int token = first + part_ * run_tokens;
        auto steps = delta.template get<run_tokens>(tile_channel(), token);
        auto drives = kept.u.template get<run_tokens>(tile_channel(), token);
        make_steps(steps, scan_, bias_);
        if constexpr (Kind != Walk::adjoint_summary) {
            CW_UNROLL
            for (int index = 0; index < run_tokens; ++index) drives[index] *= steps[index];
        } else {
            gate(drives, kept, token);
        }
        CW_UNROLL
        for (int quad = 0; quad < run_quads; ++quad) {
            store(own_quad(planes, 0, quad), bit_cast<Vector<Quad, run_quads>>(steps)[quad]);
            store(own_quad(planes, 1, quad), bit_cast<Vector<Quad, run_quads>>(drives)[quad]);
        }
        if (window.whole()) return;
        CW_NO_UNROLL
        for (int index = 0; index < run_tokens; ++index) {
            if (!window.holds(token + index)) (*own_quad(planes, 0, index / 4))[index % 4] = 0;
        }
    }

    // If y is wanted, it takes u's place.
    CW_DEVICE void emit(Planes<Shape>& planes, Kept& kept, Tile& out, const Window& window, int first) const {
        const int token = first + part_ * run_tokens;
        const bool is_real = tile_channel() < window.channels;
        const auto bank_sums = [&](int quad) CW_INLINE_LAMBDA {
            return scan_.sums.at(in_global_memory(origins_.sums), tile_channel(), window.token + token) +
                   4 * quad * scan_.sums.channels;
        };
        Vector<Quad, run_quads> sums{};
        if (!scan_.sums.reads) {
            sums = bit_cast<Vector<Quad, run_quads>>(kept.u.template get<run_tokens>(tile_channel(), token));
            CW_UNROLL
            for (Quad& quad : sums.values) quad = all_four(skip_) * quad;
        } else if (is_real) {
            CW_UNROLL
            for (int quad = 0; quad < run_quads; ++quad) sums[quad] = load_streaming<Quad>(bank_sums(quad));
        }
        CW_UNROLL
        for (int quad = 0; quad < run_quads; ++quad) {
            const auto low = load<Quad>(own_quad(planes, 0, quad));
            const auto high = load<Quad>(own_quad(planes, 1, quad));
            CW_UNROLL
            for (int index = 0; index < 4; ++index) sums[quad][index] = sums[quad][index] + low[index] + high[index];
        }
        if (scan_.sums.writes) {
            CW_UNROLL
            for (int quad = 0; quad < run_quads; ++quad) {
                if (is_real) BankSums::leave(bank_sums(quad), sums[quad], window, token + 4 * quad);
            }
            return;
        }
        auto y = bit_cast<Vector<float, run_tokens>>(sums);
        if (writes_y()) kept.u.set(tile_channel(), token, y);
        gate(y, kept, token);
        out.set(tile_channel(), token, y);
    }

    CW_DEVICE void write(Kept& kept, Tile& out, const Window& window) const {
        if (params_.out.present()) {
            with_access(access_of(window), [&](auto access) CW_INLINE_LAMBDA {
                out.template write<access>(params_.out.at(origins_.out), window);
            });
        }
        if (writes_y()) kept.u.template write<Access::absent>(params_.y.at(origins_.y), window);
    }

    [[nodiscard]] CW_DEVICE bool writes_y() const { return params_.y.present(); }

  private:
    [[nodiscard]] CW_DEVICE int tile_channel() const { return channel_ & (TileChannels - 1); }

    CW_DEVICE Quad* own_quad(Planes<Shape>& planes, int plane, int quad) const {
        return planes.at(plane, part_ * run_quads + quad, part_, channel_);
    }

    CW_DEVICE void gate(Vector<float, run_tokens>& values, const Kept& kept, int token) const {
        if (!params_.z.present()) return;
        const auto z = kept.z.template get<run_tokens>(tile_channel(), token);
        CW_UNROLL
        for (int index = 0; index < run_tokens; ++index) values[index] *= silu(z[index]);
    }

    const WalkParams& params_;
    const Scan& scan_;
    const Origins& origins_;
    Access access_;
    TokenRange range_;
    int channels_; // of the tiles
    int channel_;  // in the slab
    int part_;
    float bias_;
    float skip_;
};

} // namespace cw::ssm
