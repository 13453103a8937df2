// What the forward and the backward problem share: the inputs, and the formula for one score. docs/attention.md lists
// the keys.
#pragma once

#include <unordered_map>

#include "crosswave/attention.h"
#include "problems/attention/softmax.hpp"
#include "problems/bulk_values.hpp"

namespace problems::attention {

// Past this size, the way in which an f32 rounds a score or a log-sum-exp shows in the results.
constexpr double coarse_score = 256;

// A row or a column of the scores of one head.
struct Position {
    int64_t batch;
    int64_t head;
    int64_t query;
    int64_t key;
};

// Sums products whose first factors are known within some error, and are then rounded to the input type. If that
// overflows, as a dS of f16 may, the sums are not defined.
class WeightedSum {
  public:
    WeightedSum(int64_t size, cw_dtype dtype, double smallest);
    void add(double weight, double weight_error, const float* row);
    void expect(Operand& output, int64_t first_index, double factor) const;

  private:
    struct Column {
        double sum = 0;
        double magnitude = 0;
        double squares = 0;
        double error = 0;
    };
    std::vector<Column> columns_;
    double roundoff_;
    double smallest_weight_;
    double smallest_value_;
    double largest_weight_;
    bool overflows_ = false;
};

class Attention : public BulkProblem {
  protected:
    explicit Attention(Setup& setup);

    struct Span {
        int64_t first;
        int64_t length;
        int64_t room;
    };

    // The queries or the keys.
    struct Side {
        Sizes starts;
        Sizes lengths;
        int64_t rows;
        int64_t longest;
        int64_t heads;

        [[nodiscard]] Span of(int64_t batch) const;
        [[nodiscard]] bool is_bad(int64_t batch) const;
        // Among the rows of this side's tensors.
        [[nodiscard]] int64_t row(int64_t batch, int64_t head, int64_t line) const;
    };

    // Before any of the functions below.
    void widen_inputs();
    [[nodiscard]] Value dot(const float* first, const float* second, int64_t size) const;
    // -inf where the key is not visible.
    // Whether the lengths and the window show it, whatever the bias.
    [[nodiscard]] bool is_in_band(const Position& at) const;
    [[nodiscard]] Value score(const Position& at) const;
    // The derivative of the soft cap, as a backward pass that has this log-sum-exp finds it.
    [[nodiscard]] Value cap_slope(const Position& at, double lse) const;
    // Of all the keys of a query, and then of any sink.
    [[nodiscard]] std::vector<Value> scores(Position at) const;
    // 0 for what dropout drops, and its gain for the rest.
    [[nodiscard]] double kept(const Position& at) const;
    [[nodiscard]] const float* q_row(const Position& at) const;
    [[nodiscard]] const float* k_row(const Position& at) const;
    [[nodiscard]] const float* v_row(const Position& at) const;
    [[nodiscard]] WeightedSum weighted_sum(int64_t size) const { return {size, args_.q.dtype, smallest_kept_}; }
    // Calls `visit` for a sample of the rows that a call writes, with `line` set to each.
    void for_sampled_rows(const Side& side, int64_t Position::* line, double operations,
                          const std::function<void(Position)>& visit);
    [[nodiscard]] double visible_scores() const;
    // Of the keys and values that some query sees.
    [[nodiscard]] double cache_bytes() const;
    // A call with no query, or with nothing to write, reads no starts or lengths.
    void expect_bad_count();

    Operand& output_of(Setup& setup, const std::string& name, const Side& side, cw_dtype dtype, const Sizes& sizes);
    [[nodiscard]] Sizes sizes_of(const Side& side) const;
    [[nodiscard]] Sizes sizes_of(const Side& side, int64_t size) const;

    cw_attention_args args_;
    int64_t batches_;
    int64_t size_;
    int64_t value_size_;
    int64_t group_;
    double scale_;
    Side queries_;
    Side keys_;
    const Operand* bias_ = nullptr;
    const Operand* sinks_ = nullptr;

  private:
    // The keys or the values. Rows are decoded as they are needed: a sample reads few of them.
    struct Cache {
        const Operand* codes;
        const Operand* scales;
        mutable std::unordered_map<int64_t, std::vector<float>> rows;
    };

    void add_cache(Setup& setup, cw_dtype dtype);
    int64_t add_page_table(Setup& setup);
    void poison_unused_slots(Array& cache) const;
    [[nodiscard]] int64_t page_of(int64_t batch, int64_t key) const;
    // Among the rows of the cache; negative if its page does not exist.
    [[nodiscard]] int64_t cache_row(int64_t batch, int64_t head, int64_t key) const;
    [[nodiscard]] const float* row_in(const Cache& cache, const Position& at, int64_t size) const;
    [[nodiscard]] double scale_of(const Cache& cache, int64_t batch, int64_t key_head) const;
    // The first and the end of the keys that any query of a sequence sees.
    [[nodiscard]] std::pair<int64_t, int64_t> seen_keys(int64_t batch) const;
    [[nodiscard]] int64_t bad_in_cache(int64_t batch) const;

    void add_sequences(Setup& setup);
    void add_bias(Setup& setup);
    Array padding_mask(const Setup& setup, cw_dtype dtype, const Sizes& sizes, const std::string& padding);
    Array random_bias(Setup& setup, cw_dtype dtype, const Sizes& sizes);
    void add_dropout(Setup& setup);
    cw_tensor add_integers(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& values);
    [[nodiscard]] int64_t diagonal(int64_t batch) const;

    const Operand* slopes_ = nullptr;
    Operand* bad_count_ = nullptr;
    uint64_t seed_;
    uint64_t offset_;
    double smallest_kept_;
    std::vector<float> q_;
    Cache k_{};
    Cache v_{};
    const Operand* page_table_ = nullptr;
    int64_t page_size_ = 0; // 0 with no pages
    int64_t pages_ = 0;
    bool heads_interleave_ = false; // the cache's arrays are [pages, page_size, key_heads, size]
};

} // namespace problems::attention
