#include "problems/embedding/blob.hpp"

#include <algorithm>

#include "problems/operand.hpp"

namespace problems::embedding {

int64_t Blob::add_table(RowShape shape, int64_t rows, int64_t alignment, Random& random) {
    constexpr int64_t period = 4099;
    const int64_t stride = shape.stride(alignment);
    const int64_t table_alignment = alignment < 16 ? 1 : 128; // so that small alignments reach odd addresses too
    const int64_t offset = (bytes_ + table_alignment - 1) / table_alignment * table_alignment;
    const int64_t bytes = element_count({rows, stride});
    bytes_ = offset + bytes;
    if (shapes_only_) return offset;
    std::vector<char> pattern(std::min(rows, period) * stride, static_cast<char>(poison));
    for (size_t row = 0; row < pattern.size(); row += stride) shape.fill(&pattern[row], random);
    tables_.push_back({offset, bytes, std::move(pattern)});
    return offset;
}

const char* Blob::row_at(int64_t offset) const {
    const auto after = std::ranges::upper_bound(tables_, offset, {}, &Table::offset);
    const Table& table = *(after - 1);
    if (offset - table.offset >= table.bytes) throw BadInput("a row lies between two generated tables");
    return &table.pattern[(offset - table.offset) % std::ssize(table.pattern)];
}

Array Blob::whole() const {
    Array all(CW_U8, {bytes_});
    for (const auto& [offset, bytes, pattern] : tables_) {
        for (int64_t done = 0; done < bytes; done += std::ssize(pattern)) {
            std::copy_n(pattern.begin(), std::min(std::ssize(pattern), bytes - done), all.bytes() + offset + done);
        }
    }
    return all;
}

cw_tensor Blob::place(cw_handle handle, bool mapped) {
    if (shapes_only_) return crosswave::tensor(nullptr, CW_U8, {bytes_});
    void* memory = nullptr;
    crosswave::check((mapped ? cw_allocate_mapped : cw_allocate)(handle, bytes_, &memory));
    memory_.reset(memory, [=](void* owned) { (mapped ? cw_free_mapped : cw_free)(handle, owned); });
    for (const auto& [offset, bytes, pattern] : tables_) {
        char* const table = static_cast<char*>(memory) + offset;
        crosswave::check(cw_copy(handle, table, pattern.data(), pattern.size(), nullptr));
        for (int64_t done = std::ssize(pattern); done < bytes; done *= 2) {
            crosswave::check(cw_copy(handle, table + done, table, std::min(done, bytes - done), nullptr));
        }
    }
    crosswave::check(cw_stream_synchronize(handle, nullptr));
    return crosswave::tensor(memory, CW_U8, {bytes_});
}

} // namespace problems::embedding
