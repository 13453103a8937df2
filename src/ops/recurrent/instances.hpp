// What the files of instances share.
#pragma once

#include "ops/recurrent/plan.hpp"
#include "ops/recurrent/walk/kernel.hpp"
#include "tile/chained/wave_unit.hpp"

namespace cw::recurrent {

template <class T>
using MmaUnit = chained::WaveUnit<chained::MmaFragment<T>>;
template <class T>
using MfmaUnit = chained::WaveUnit<chained::MfmaFragment<T>>;
template <class T>
using DeepMfmaUnit = chained::WaveUnit<chained::DeepMfmaFragment<T>>;
template <class T>
using CompactWmmaUnit = chained::WaveUnit<chained::CompactWmmaFragment<T>>;
template <class T>
using WmmaUnit = chained::WaveUnit<chained::WmmaFragment<T>>;

template <class Visit>
auto with_16_bit_type(const Recurrence& problem, const Visit& visit) {
    return problem.dtype() == CW_F16 ? visit(Half{}) : visit(BFloat16{});
}

// `Typical` is the kernel that needs the most.
template <class Typical>
WalkProfile profile_of(int size, double efficiency, void (*launch)(const Queue&, const Walk&)) {
    return {Typical::chunk,           size,       Typical::slabs, Typical::resident_blocks,
            shared_bytes_of<Typical>, efficiency, launch};
}

// Of the instances on matrix units.
template <class Unit, Rule Wanted, int MostKeys>
const char* chunked_refusal(const Recurrence& problem, std::initializer_list<const View*> sources) {
    if (problem.rule != Wanted)
        return Wanted == Rule::channel_delta ? "it needs a gate for each key channel" : "it needs one gate for a head";
    if (problem.dtype() == CW_F32) return "it takes f16 and bf16 only";
    if (problem.key_size > MostKeys) return "it takes at most 128 keys";
    if (problem.key_size == 0 || problem.value_size == 0 || problem.heads == 0) return "the states are empty";
    const bool takes = std::ranges::all_of(sources, [](const View* view) { return Unit::Source::takes(*view); });
    return takes ? nullptr : "it needs distinct rows of whole, aligned 16-byte chunks";
}

// `Kernels` has `Arch`, `refusal` and `walk`. They are compiled only if the build has one of its targets.
template <class Kernels>
void add_method(Methods& methods, const char* name, GradientProfile (*gradient)(const Device&, const Backward&),
                bool on_matrix_cores = true) {
    if constexpr (built_for<typename Kernels::Arch>)
        methods.push_back({name, Kernels::Arch::targets, on_matrix_cores, Kernels::refusal, Kernels::walk, gradient});
}

} // namespace cw::recurrent
