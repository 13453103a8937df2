// What the host does with a set of kernels: what it costs, its workspace, and the order of its launches.
#pragma once

#include "dispatch/table.hpp"
#include "ops/recurrent/gradient/gradient.hpp"

namespace cw::recurrent {

struct WalkProfile {
    int chunk;
    int size;
    int slabs; // of a block
    int resident;
    int shared_bytes;
    double efficiency; // its share of the unit's peak, with all its blocks resident
    void (*launch)(const Queue&, const Walk&);
};

struct GradientProfile {
    int key_slab;
    void (*launch)(const Queue&, const Gradient&);
    bool joins_readings = false;
};

// The kernels behind an instance.
struct Method {
    const char* name;
    TargetSet targets;
    bool on_matrix_cores;
    // Null if it takes the problem, and these tensors as sources of tiles.
    const char* (*refusal)(const Recurrence&, std::initializer_list<const View*>);
    WalkProfile (*walk)(const Recurrence&);
    GradientProfile (*gradient)(const Device&, const Backward&);
};

using Methods = std::vector<Method>;

Methods wgmma_ssd_methods();
Methods tiled_ssd_methods();
Methods wgmma_delta_methods();
Methods tiled_delta_methods();
Methods staged_channel_methods();
Methods channel_delta_methods();
Methods general_methods();

// SSD and the gated delta rule share these. The device says which of the tiled ones.
GradientProfile wgmma_gradient(const Device& device, const Backward& problem);
GradientProfile tiled_gradient(const Device& device, const Backward& problem);
GradientProfile mma_channel_gradient(const Device& device, const Backward& problem); // KDA's
GradientProfile general_gradient(const Device& device, const Backward& problem);

// With the sequences whole.
Walk forward_walk(const Forward& in);
void add_step_rows(Table<Forward>& table);

// Two rows for each: with the sequences whole, and split in time.
void add_rows(Table<Forward>& table, const Methods& methods);
void add_rows(Table<Backward>& table, const Methods& methods);

} // namespace cw::recurrent
