#include "problems/attention/softmax.hpp"

#include <algorithm>
#include <utility>

namespace problems::attention {

void RowSoftmax::Exponentials::add(int64_t key, double exponent) {
    if (exponent > first_) {
        leader_ = key;
        std::swap(exponent, first_);
    }
    if (exponent == -INFINITY) return;
    if (exponent > second_) rest_ *= std::exp(std::exchange(second_, exponent) - exponent);
    rest_ += std::exp(exponent - second_);
}

double RowSoftmax::Exponentials::logarithm() const { return first_ + std::log1p(without(leader_, first_, first_)); }

double RowSoftmax::Exponentials::without(int64_t key, double exponent, double unit) const {
    if (key == leader_) return rest_ * std::exp(second_ - unit);
    return (1 + rest_ * std::exp(second_ - first_) - std::exp(exponent - first_)) * std::exp(first_ - unit);
}

RowSoftmax::RowSoftmax(const std::vector<Value>& scores) : sum_error_(0x1p-23 * std::sqrt(scores.size())) {
    for (const Value& score : scores) top_ = std::max(top_, score.value);
    for (int64_t key = 0; key < std::ssize(scores); ++key) {
        if (scores[key].value == -INFINITY) continue;
        const double exponent = scores[key].value - top_;
        total_ += std::exp(exponent);
        least_.add(key, exponent - scores[key].error);
        most_.add(key, exponent + scores[key].error);
    }
}

// A probability is greatest when its own score is at its most and all the others are at their least.
Value RowSoftmax::probability(int64_t key, const Value& score) const {
    const double exponent = score.value - top_;
    const double low = exponent - score.error;
    const double high = exponent + score.error;
    const double value = std::exp(exponent) / total_;
    const double most = 1 / (1 + least_.without(key, low, high));
    const double least = 1 / (1 + most_.without(key, high, low));
    return {value, std::max(most - value, value - least) + most * sum_error_};
}

Value RowSoftmax::log_sum_exp() const {
    if (total_ == 0) return {-INFINITY, 0};
    const double logarithm = std::log(total_);
    const double spread = std::max(most_.logarithm() - logarithm, logarithm - least_.logarithm());
    return {top_ + logarithm, spread + sum_error_ + 0x1p-21 * (std::abs(top_) + 8)};
}

} // namespace problems::attention
