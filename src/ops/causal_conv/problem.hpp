// The three operations, after their checks.
#pragma once

#include <array>

#include "dispatch/table.hpp"
#include "tile/rows/row_runs.hpp"
#include "tile/sequences/saves.hpp"

namespace cw::causal_conv {

// Kernels number taps by their lag: tap 0 meets the current token. The tuned ones hold this many in registers.
constexpr int most_taps = 4;

// A matrix of tokens by channels for each row of a batch, or for each slot of a pool of states.
struct Signal {
    FloatMatrix first;
    int64_t batch_stride;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return first.present(); }

    [[nodiscard]] CW_HOST_DEVICE bool runs_along_time() const { return first.row_stride <= first.column_stride; }

    // The matrix that starts at this element.
    [[nodiscard]] CW_DEVICE FloatMatrix from(int64_t batch, int64_t token, int64_t channel) const {
        return {(first.at(token, channel) + batch * batch_stride).data, first.dtype, first.row_stride,
                first.column_stride};
    }
};

// What all three have.
struct Convolution {
    int64_t batch;
    int64_t channels;
    int64_t length;
    int width;
    bool has_silu;
    Signal x;
    FloatMatrix weight; // channels by width
    FloatMatrix bias;   // one row

    [[nodiscard]] CW_HOST_DEVICE int64_t elements() const { return batch * channels * length; }
    [[nodiscard]] CW_HOST_DEVICE bool is_wide() const { return width > most_taps; }
    [[nodiscard]] std::string summary() const;
};

// The sequences, and what precedes them.
struct Sequences : cw::Sequences {
    Indices ids;
    Signal initial_state;
    int64_t history; // of every state

    // Whether some tokens must not see their neighbours, or belong to no sequence.
    [[nodiscard]] bool are_ragged() const { return may_leave_tokens_idle() || ids.present(); }

    // It continues only if there is a state to read. A packed row may have tokens and no sequence.
    [[nodiscard]] CW_DEVICE Sequence at(int64_t index) const {
        if (count() == 0) return {};
        Sequence sequence = (*this)[index];
        sequence.continues = sequence.continues && sequence.slot.live && initial_state.present();
        return sequence;
    }
};

struct Forward : Convolution {
    Sequences sequences;
    Signal y;
    Signal last_state;
    int64_t* bad_count;
    Saves saves;
    Signal saved_states;

    [[nodiscard]] bool writes_states() const { return last_state.present() || saves.columns > 0; }
    [[nodiscard]] bool empty() const {
        return elements() == 0 && (!writes_states() || sequences.count() == 0 || channels == 0);
    }
    [[nodiscard]] std::array<Signal, 2> signals() const { return {x, y}; }
};

struct Backward : Convolution {
    Sequences sequences;
    Signal dy;
    Signal dlast_state;
    Signal dx;
    Signal dinitial_state;
    FloatMatrix dweight;
    FloatMatrix dbias;
    int64_t* bad_count;

    [[nodiscard]] CW_HOST_DEVICE bool sums_tokens() const { return dweight.present() || dbias.present(); }
    [[nodiscard]] bool empty() const {
        return channels == 0 ||
               (elements() == 0 && !sums_tokens() && (!dinitial_state.present() || sequences.count() == 0));
    }
    [[nodiscard]] std::array<Signal, 3> signals() const { return {x, dy, dx}; }
};

struct Update : Convolution {
    Slots slots;
    Indices ring_positions;
    Signal state;
    int64_t history;
    Signal y;
    int64_t* bad_count;

    [[nodiscard]] bool empty() const { return elements() == 0; }
};

void add_forward_instances(Table<Forward>& table);
void add_backward_instances(Table<Backward>& table);
void add_update_instances(Table<Update>& table);

} // namespace cw::causal_conv
