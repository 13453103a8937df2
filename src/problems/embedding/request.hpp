// What the operations on indices share: the tables' sizes, a batch of bags, and the pruning. docs/embedding.md lists
// the keys. A file replaces the operand of its name, and references read only the operands, so files may hold anything.
#pragma once

#include "problems/embedding/rows.hpp"
#include "problems/problem.hpp"

namespace problems::embedding {

class Request : public Problem {
  protected:
    struct Roles {
        Role indices;
        Role offsets;
    };

    // `remap` is none, hashmap or array. The features are counted by the file for `counted_by`, if there is one.
    Request(Setup& setup, const std::string& remap, Roles roles, const std::string& counted_by, int extra = 0);

    // The operand's file, which keeps its own index type unless `dtype_key` is given; or else `generated`. For shapes
    // alone, a `length` stands for values that were not generated.
    Operand& integers(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& generated,
                      Role role = Role::input, const std::string& dtype_key = "", int64_t length = -1);
    // A key's list, repeated to give a value for each feature.
    Sizes per_feature(const std::string& key, const Sizes& list, int64_t least) const;

    [[nodiscard]] int64_t index_count() const { return indices_->values().count(); }
    // Of each position; -1 outside all bags.
    [[nodiscard]] Sizes features_of_positions() const;
    // Those whose offsets, or remap offsets, fall or leave their tensor.
    [[nodiscard]] int64_t count_bad_features() const;
    [[nodiscard]] bool is_pruned(int64_t feature) const;
    [[nodiscard]] std::pair<int64_t, int64_t> remap_range(int64_t feature) const;
    [[nodiscard]] int64_t remapped(int64_t feature, int64_t index) const;

    int64_t features_;
    int64_t batch_;
    Sizes stored_rows_;
    Sizes original_rows_;
    int32_t hash_bits_ = 0;
    Operand* indices_;
    Operand* offsets_;
    const Operand* hash_table_ = nullptr;
    const Operand* remap_array_ = nullptr;
    const Operand* remap_offsets_ = nullptr;

  private:
    void make_bags(Setup& setup, const Sizes& lengths, Roles roles);
    void make_remap(Setup& setup, bool hashed);
    [[nodiscard]] int64_t original_index(int64_t feature, int64_t row, bool kept) const;

    Sizes pruned_features_;
    int64_t first_key_ = 0;
};

} // namespace problems::embedding
