// One head through one sequence, token by token in float64, and back again for the gradients.
//
// Beside each result goes its spread: the sum of the squares of the terms that make it up. Kernels round those terms
// one by one, so their error is in proportion to the spread's root, however much the terms cancel.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace problems::recurrent {

struct Term {
    double value = 0;
    double spread = 0;

    [[nodiscard]] double square() const { return spread + value * value; }
    Term& operator+=(const Term& other) { return *this = {value + other.value, spread + other.spread}; }
    friend Term operator*(const Term& term, double factor) {
        return {term.value * factor, term.spread * factor * factor};
    }
};

using Values = std::vector<double>;
using Terms = std::vector<Term>;

// By [token][key], [token][value] or [value][key].
struct Head {
    int64_t length, keys, values;
    bool corrects;   // the delta rule
    bool by_channel; // decays has a column for each key
    Values q, k, v;  // normalised, and q scaled
    Values decays, steps;
    std::vector<bool> restarts;
    Values initial;
    Values dout, dlast;
};

struct Walked {
    Terms out;
    std::map<int64_t, Terms> states; // by the tokens before them
};

struct Gradients {
    Terms out, dq, dk, dv, dlog_decays, dsteps, dinitial;
};

// Keeps the states that `wanted` has keys for.
Walked walk(const Head& head, const std::map<int64_t, int64_t>& wanted);
Gradients differentiate(const Head& head);

} // namespace problems::recurrent
