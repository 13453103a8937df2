#include "dispatch/operand_plan.hpp"

#include "platform/device/instructions.hpp"

namespace cw {
namespace {

constexpr int64_t most_packed_bytes = int64_t{INT32_MAX} * chunk_bytes;

// An operand as lines of neighbouring elements.
struct Lines {
    int64_t count;
    int64_t length;
    int64_t stride;
    int64_t element_stride;
};

Lines lines_of(const MatrixView& view, Major major) {
    if (major == Major::k) return {view.outer, view.depth, view.outer_stride, view.k_stride};
    return {view.depth, view.outer, view.k_stride, view.outer_stride};
}

bool readable(const MatrixView& view, Major major, const OperandReader& kernel) {
    const int element_bytes = kernel.element_bytes;
    const Lines lines = lines_of(view, major);
    const int elements = chunk_bytes / element_bytes;
    if ((lines.element_stride != 1 && lines.length != 1) || (lines.stride < lines.length && lines.count != 1) ||
        (lines.stride | view.batch_stride) % elements != 0 || !is_aligned(view.data, chunk_bytes)) {
        return false;
    }
    if (kernel.access == Access::boxes) return std::max(lines.stride, view.batch_stride) * element_bytes >> 40 == 0;
    const int tile_lines = major == Major::k ? std::max(kernel.tile.m, kernel.tile.n) : kernel.tile.k;
    return lines.length % elements == 0 &&
           std::min<int64_t>(lines.count, tile_lines) * lines.stride * element_bytes < window_bytes;
}

} // namespace

const char* PlannedOperand::prepare(const OperandReader& kernel, int64_t product_batches, bool takes_outer_major,
                                    WorkspaceLayout& workspace) {
    const int element_bytes = kernel.element_bytes;
    if (kernel.access == Access::elements || readable(view, Major::k, kernel)) return nullptr;
    if (takes_outer_major && view.outer_stride == 1 && view.k_stride != 1) major = Major::outer;
    if (readable(view, major, kernel)) return nullptr;

    // Long lines start on a cache line, so that a step never straddles two.
    const Lines lines = lines_of(view, major);
    const int64_t length = round_up(lines.length, chunk_bytes / element_bytes);
    const int64_t pitch = length * element_bytes < step_bytes ? length : round_up(length, step_bytes / element_bytes);
    const int64_t batches = view.batch_stride != 0 ? product_batches : 1;
    const int64_t bytes = batches * lines.count * pitch * element_bytes;
    if (bytes > most_packed_bytes) return "an operand needs a packed copy of 32 GiB or more";

    pack = {view.data,    nullptr,           batches,      lines.count,
            lines.length, view.batch_stride, lines.stride, lines.element_stride,
            pitch};
    pack_offset = workspace.add(bytes);
    const int64_t batch_stride = batches > 1 ? lines.count * pitch : 0;
    view = major == Major::k ? MatrixView{nullptr, view.outer, length, batch_stride, pitch, 1}
                             : MatrixView{nullptr, length, view.depth, batch_stride, 1, pitch};
    return readable(view, major, kernel) ? nullptr : "a tile of an operand spans 2 GiB or more";
}

void PlannedOperand::place(void* workspace) {
    if (pack.batches != 0) view.data = pack.destination = workspace_part(workspace, pack_offset);
}

double packing_cost(const Device& device, const PackJob& first, const PackJob& second, int element_bytes) {
    const auto cost = [&](const PackJob& job) {
        // A read that is not along a line fetches a sector for each element.
        const double traffic = job.element_stride <= 1 ? 2 : 8;
        return traffic * static_cast<double>(job.batches * job.lines * job.pitch * element_bytes) /
               rates_of(device).memory_bytes;
    };
    return first.batches + second.batches == 0 ? 0 : launch_cost + cost(first) + cost(second);
}

} // namespace cw
