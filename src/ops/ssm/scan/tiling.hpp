// What the tuned instances of both directions accept, and how many chunks they cut time into.
#pragma once

#include "dispatch/workspace.hpp"
#include "ops/ssm/scan/summaries.hpp"

namespace cw::ssm {

constexpr double cycles_per_microsecond = 1800;

// Packed sequences count as being of one length: theirs are on the device.
int64_t usual_length(const Scan& scan);

// Null if a, b and c are as Mamba's.
const char* coefficient_refusal(const Scan& scan);
// Null if the tiled kernels can take the scan, with these further per-token tensors.
const char* tiled_refusal(const Scan& scan, std::initializer_list<const Field*> signals, const void* checkpoints);

// Cycles of a compute unit for one token of a block.
struct Pace {
    double crowded; // for each block after the first, whose waits the others fill
    double alone;
    int resident_blocks;
};

struct Schedule {
    int chunks;
    double cost;
};

Schedule unchunked_schedule(const Device& device, const Scan& scan, int slab_channels, Pace pace);
// The best with at least two chunks.
Schedule chunked_schedule(const Device& device, const Scan& scan, int slab_channels, Pace pace, Pace summary_pace);

class SummaryLayout {
  public:
    SummaryLayout(WorkspaceLayout& layout, const Scan& scan, int chunks)
        : entries_(chunks > 1 ? scan.sequences.count() * chunks * scan.channels : 0),
          additions_(layout.add(sizeof(float) * entries_ * tile_states)),
          durations_(layout.add(sizeof(float) * entries_)) {}

    [[nodiscard]] Summaries in(void* workspace) const {
        return {workspace_part<float>(workspace, additions_), workspace_part<float>(workspace, durations_)};
    }

  private:
    size_t entries_;
    size_t additions_;
    size_t durations_;
};

} // namespace cw::ssm
