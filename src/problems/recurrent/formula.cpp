#include "problems/recurrent/formula.hpp"

#include <algorithm>
#include <span>

namespace problems::recurrent {
namespace {

// One value's row of the state, or of its gradient. Rows never mix.
using Row = std::span<Term>;

Term dot(const Row& row, const double* vector) {
    Term sum;
    for (size_t key = 0; key < row.size(); ++key) {
        sum.value += row[key].value * vector[key];
        sum.spread += row[key].square() * vector[key] * vector[key];
    }
    return {sum.value, sum.square()};
}

void add(const Row& row, double value, double square, const double* vector) {
    for (size_t key = 0; key < row.size(); ++key) row[key] += Term{value, square} * vector[key];
}

Term product(const Term& first, const Term& second) {
    return {first.value * second.value, first.square() * second.square()};
}

class RowWalk {
  public:
    explicit RowWalk(const Head& head) : head_(head), fading_(head.length, 1) {
        // The delta rule overwrites old errors as it does old values, but within a chunk its terms all count.
        for (int64_t token = 0; token < head.length && head.corrects; ++token) {
            double overlap = 0;
            for (int64_t key = 0; key < head.keys; ++key) overlap += head.steps[token] * k(token)[key] * k(token)[key];
            fading_[token] =
                1 - std::clamp(overlap * (2 - overlap) / static_cast<double>(std::max<int64_t>(head.keys, 1)), 0.0,
                               1.0 / 256);
        }
    }

    [[nodiscard]] const double* q(int64_t token) const { return head_.q.data() + token * head_.keys; }
    [[nodiscard]] const double* k(int64_t token) const { return head_.k.data() + token * head_.keys; }

    [[nodiscard]] Terms row_of(const Values& state, int64_t value) const {
        Terms row(head_.keys);
        for (int64_t key = 0; key < head_.keys && !state.empty(); ++key)
            row[key].value = state[value * head_.keys + key];
        return row;
    }

    void decay(const Row& row, int64_t token) const {
        if (head_.restarts[token]) return (void)std::ranges::fill(row, Term{});
        const double* decays = head_.decays.data() + token * (head_.by_channel ? head_.keys : 1);
        for (size_t key = 0; key < row.size(); ++key) {
            row[key] = row[key] * decays[head_.by_channel ? key : 0];
            row[key].spread *= fading_[token];
            // float64's subnormals are slow, and far below anything that f32 can tell from 0.
            if (row[key].square() < 1e-200) row[key] = {};
        }
    }

    // `base` less the row times the token's key. What it passes on is its own rounding, and not the row's old errors.
    [[nodiscard]] std::pair<Term, double> error_of(const Row& row, int64_t token, double base) const {
        const Term read = dot(row, k(token));
        double own = base * base + read.value * read.value;
        for (size_t key = 0; key < row.size(); ++key)
            own += row[key].value * row[key].value * k(token)[key] * k(token)[key];
        return {{base - read.value, read.spread + own}, own};
    }

    // Returns what the token wrote, before its step.
    [[nodiscard]] Term write(const Row& row, int64_t token, int64_t value) const {
        const double input = head_.v[token * head_.values + value], step = head_.steps[token];
        const auto [written, square] =
            head_.corrects ? error_of(row, token, input) : std::pair{Term{input}, input * input};
        add(row, step * written.value, step * step * square, k(token));
        return written;
    }

  private:
    const Head& head_;
    Values fading_;
};

} // namespace

Walked walk(const Head& head, const std::map<int64_t, int64_t>& wanted) {
    const RowWalk rows(head);
    Walked walked{Terms(head.length * head.values)};
    for (const auto& [token, slot] : wanted) walked.states[token] = {};
    for (int64_t value = 0; value < head.values; ++value) {
        Terms row = rows.row_of(head.initial, value);
        for (int64_t token = 0;; ++token) {
            if (const auto kept = walked.states.find(token); kept != walked.states.end())
                kept->second.insert(kept->second.end(), row.begin(), row.end());
            if (token == head.length) break;
            rows.decay(row, token);
            (void)rows.write(row, token, value);
            walked.out[token * head.values + value] = dot(row, rows.q(token));
        }
    }
    return walked;
}

Gradients differentiate(const Head& head) {
    const RowWalk rows(head);
    const int64_t length = head.length, keys = head.keys;
    Gradients all{Terms(length * head.values), Terms(length * keys),      Terms(length * keys),
                  Terms(length * head.values), Terms(head.decays.size()), Terms(length)};
    Terms decayed(length * keys), written(length);
    for (int64_t value = 0; value < head.values; ++value) {
        const auto dout = [&](int64_t token) { return head.dout[token * head.values + value]; };
        Terms row = rows.row_of(head.initial, value);
        for (int64_t token = 0; token < length; ++token) {
            rows.decay(row, token);
            std::ranges::copy(row, decayed.begin() + token * keys);
            written[token] = rows.write(row, token, value);
            all.out[token * head.values + value] = dot(row, rows.q(token));
            for (int64_t key = 0; key < keys; ++key) all.dq[token * keys + key] += product(row[key], {dout(token)});
        }

        row = rows.row_of(head.dlast, value);
        for (int64_t token = length - 1; token >= 0; --token) {
            const double step = head.steps[token];
            const Term* before = decayed.data() + token * keys;
            Term* const dk = all.dk.data() + token * keys;
            add(row, dout(token), dout(token) * dout(token), rows.q(token));
            const auto [negated, square] = rows.error_of(row, token, 0);
            const Term read = head.corrects ? negated * -1 : dot(row, rows.k(token));
            const Term dv = all.dv[token * head.values + value] = read * step;
            all.dsteps[token] += product(read, written[token]);
            for (int64_t key = 0; key < keys; ++key) dk[key] += product(row[key], written[token] * step);
            if (head.corrects) {
                for (int64_t key = 0; key < keys; ++key) dk[key] += product(before[key], dv * -1);
                add(row, -dv.value, step * step * square, rows.k(token));
            }
            for (int64_t key = 0; key < keys; ++key)
                all.dlog_decays[head.by_channel ? token * keys + key : token] += product(row[key], before[key]);
            rows.decay(row, token);
        }
        all.dinitial.insert(all.dinitial.end(), row.begin(), row.end());
    }
    return all;
}

} // namespace problems::recurrent
