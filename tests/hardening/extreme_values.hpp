// Draws the keys that take a problem's inputs to the ends of their types, as far as its row allows.
#pragma once

#include <deque>

#include "hardening/table.hpp"
#include "problems/operand.hpp"

namespace hardening {

bool is_floating_input(const problems::Operand& operand);

// `operands` hold their ordinary values. At least one gets a key, if the row names any.
void draw_extremes(Draw& draw, const Row& row, const std::deque<problems::Operand>& operands);

} // namespace hardening
