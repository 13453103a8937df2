// The softmax of one row of scores, each known within some error, which may be far more than 1.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace problems::attention {

struct Value {
    double value;
    double error;
};

class RowSoftmax {
  public:
    // A score of -inf is not visible.
    explicit RowSoftmax(const std::vector<Value>& scores);

    [[nodiscard]] Value probability(int64_t key, const Value& score) const;
    [[nodiscard]] Value log_sum_exp() const;
    // Of the weights, when that of the top score is 1.
    [[nodiscard]] double total() const { return total_; }

  private:
    // A sum of exponentials from which any one can be left out, even one that dwarfs the others.
    class Exponentials {
      public:
        void add(int64_t key, double exponent);
        [[nodiscard]] double logarithm() const;
        // The others' sum, divided by exp(`unit`).
        [[nodiscard]] double without(int64_t key, double exponent, double unit) const;

      private:
        int64_t leader_ = -1;
        double first_ = -INFINITY;
        double second_ = -INFINITY;
        double rest_ = 0; // of all but the leader, divided by exp(second_)
    };

    double top_ = -INFINITY;
    double total_ = 0;
    double sum_error_; // relative, of an f32 sum of the weights
    Exponentials least_;
    Exponentials most_;
};

} // namespace problems::attention
