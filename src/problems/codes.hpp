// The operands of a product that may be codes, with scales and zero points for blocks of them.
#pragma once

#include <unordered_map>

#include "problems/bounded.hpp"
#include "problems/bulk_values.hpp"

namespace problems {

bool is_code(cw_dtype dtype);
double from_e2m1(int64_t code);

// An array whose last axis is k. The one before it has the lines that blocks span.
class CodedOperand {
  public:
    const Operand* codes = nullptr;
    const Operand* scales = nullptr;
    const Operand* zeros = nullptr;
    cw_packing packing = CW_PACKING_NONE;
    int32_t block_k = 0;
    int32_t block_n = 0;

    // Decoded on first use: a whole reference reads each line many times, and a sample reads few of them.
    struct Line {
        std::vector<float> exact;
        std::vector<float> rounded; // as a kernel that widens it has it
    };

    [[nodiscard]] cw_dtype dtype() const { return codes->values().dtype(); }
    [[nodiscard]] size_t byte_count() const;
    // `index` counts through all the axes but the last. Only the weights' 4-bit scales are rounded before their codes
    // meet them.
    [[nodiscard]] const Line& line(int64_t index, cw_dtype widened, bool is_weight) const;
    void forget() const { lines_.clear(); }

  private:
    mutable std::unordered_map<int64_t, Line> lines_;
};

// Of a line of each. A kernel may multiply the codes as they are, or first widen them: the bounds cover both.
Bounded coded_dot(cw_handle handle, const CodedOperand& a, int64_t row, const CodedOperand& b, int64_t column,
                  double zero_point = 0);

class CodedProblem : public BulkProblem {
  protected:
    using BulkProblem::BulkProblem;

    // The keys are `prefix` and then packing, block_k, block_n, scale_dtype and zeros. `sizes` counts values.
    CodedOperand coded_input(Setup& setup, const std::string& name, const std::string& prefix, cw_dtype dtype,
                             Sizes sizes, double bound, const Sizes& order = {});
};

} // namespace problems
