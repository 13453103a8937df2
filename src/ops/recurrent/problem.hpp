// The family's problems, after their arguments have been checked.
//
// The three recurrences are stated in one set of words. A token writes its value to the state under its key, and reads
// the state with its query: for SSD those are x, b and c. A state has a row for each value and a column for each key.
#pragma once

#include <string>

#include "crosswave/recurrent.h"
#include "tile/chained/matrix.hpp"
#include "tile/sequences/saves.hpp"

namespace cw::recurrent {

using chained::Matrix;
using chained::View;

enum class Rule : uint8_t {
    ssd,
    delta,        // one decay for a head
    channel_delta // KDA: one for each key channel
};

// What becomes of a token's gate plus its bias. The first two give SSD's step, and the rest a log decay.
enum class GateForm : uint8_t { step, softplus_step, log_decay, softplus_decay, bounded_decay };

struct Gating {
    View gate;    // [token][1, or key channel]
    View beta;    // [token][1]
    Matrix rates; // [head][1]: a, or a_log
    Matrix bias;  // [head][1, or key channel]
    GateForm form;
    float least; // of a step, or of a bounded decay
    float most;
    float beta_limit;
};

// Along which axis a pool's states lie in aligned runs of four.
enum class Quads : uint8_t { none, keys, values };

// [slot][head][value][key]
struct StateView : View {
    Quads quads;
};

// What both directions read. Views are [row of the batch][head or group][token][channel].
struct Recurrence {
    Rule rule;
    int batch;
    int heads;
    int groups;
    int group_heads;
    int key_size;
    int value_size;
    View q, k, v;
    Gating gating;
    Matrix skip; // SSD's d, as [head][value]
    float scale;
    bool normalizes;
    Sequences sequences;
    Indices documents; // where these change, the state becomes 0

    [[nodiscard]] CW_HOST_DEVICE int length() const { return static_cast<int>(sequences.tokens.rows); }
    [[nodiscard]] CW_HOST_DEVICE int64_t tokens() const { return int64_t{batch} * length(); }
    [[nodiscard]] CW_HOST_DEVICE bool corrects() const { return rule != Rule::ssd; }
    [[nodiscard]] cw_dtype dtype() const { return v.first.dtype; }
    [[nodiscard]] std::string summary() const;
};

struct Forward : Recurrence {
    StateView initial_state;
    View z, out;
    StateView last_state, saved_states;
    Saves saves;
    int64_t* bad_count;

    [[nodiscard]] bool empty() const { return batch == 0 || heads == 0 || value_size == 0; }
};

struct Backward : Recurrence {
    StateView initial_state;
    View z, dout;
    StateView dlast_state, dinitial_state;
    View dq, dk, dv, dz, dgate, dbeta;
    Matrix drates, dbias, dskip; // dskip has one column, or one for each value
    int64_t* bad_count;

    // Sums over nothing must still be written.
    [[nodiscard]] bool empty() const { return heads == 0 && (tokens() == 0 || groups == 0 || key_size == 0); }
};

} // namespace cw::recurrent
