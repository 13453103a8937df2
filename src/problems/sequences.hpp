// What the recurrences' definitions share: where their sequences lie, and which states they save.
#pragma once

#include "problems/bulk_values.hpp"

namespace problems {

struct Sequence {
    int64_t index;
    int64_t row;
    int64_t first;
    int64_t end;
    int64_t slot;
    bool live;
    bool continues;
    bool bad;
    std::map<int64_t, int64_t> saves; // slots, by the tokens before them
};

class SequenceProblem : public BulkProblem {
  public:
    // From the operands lengths, sequence_starts, state_slots, has_initial_state and the saves. The saved states have
    // `saved_pool` slots, and the others `pool`.
    std::vector<Sequence> read_sequences(int64_t batch, int64_t length, int64_t padding, int64_t pool,
                                         int64_t saved_pool = 0);

  protected:
    using BulkProblem::BulkProblem;

    // Null, or absent, if there is none.
    Operand* find(const std::string& name);
    cw_tensor tensor(const std::string& name) { return tensor_of(find(name)); }

    // From a file, or from a key such as state_slots=3,-1,0.
    void add_list(Setup& setup, const std::string& name, cw_dtype dtype);
    // saved_slots and saved_tokens, whose keys list one sequence's after another's. Returns whether there are any.
    bool add_saves(Setup& setup, int64_t sequences, cw_dtype dtype);

    // The slots that no sequence writes keep their values. A pool may be absent, or be another of the three.
    void expect_pools(const std::vector<Sequence>& sequences, Operand* last, Operand* saved);
};

// For each token of each row, whether no live sequence holds it.
std::vector<bool> idle_tokens(const std::vector<Sequence>& sequences, int64_t batch, int64_t length);

} // namespace problems
