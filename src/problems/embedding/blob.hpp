// Random tables laid out as FBGEMM does. A tall table repeats a prime number of rows, so gigabytes are filled by
// copies on the device and the host keeps only the pattern.
#pragma once

#include "crosswave/crosswave.hpp"
#include "problems/embedding/rows.hpp"

namespace problems::embedding {

class Blob {
  public:
    // With `shapes_only` it has a size and no bytes.
    explicit Blob(bool shapes_only) : shapes_only_(shapes_only) {}

    // Returns the table's offset.
    int64_t add_table(RowShape shape, int64_t rows, int64_t alignment, Random& random);

    [[nodiscard]] int64_t bytes() const { return bytes_; }
    // The row that starts at this offset.
    [[nodiscard]] const char* row_at(int64_t offset) const;

    [[nodiscard]] Array whole() const;
    // To device or mapped memory that lives as long as this does.
    cw_tensor place(cw_handle handle, bool mapped);

  private:
    struct Table {
        int64_t offset;
        int64_t bytes;
        std::vector<char> pattern;
    };

    bool shapes_only_;
    std::vector<Table> tables_;
    int64_t bytes_ = 0;
    std::shared_ptr<void> memory_;
};

} // namespace problems::embedding
