// The decode step: one token for each sequence. Moving the state is all its cost, so long as a block is brief enough.
// This one has no pieces to find, and starts the state's loads before anything else.
#pragma once

#include "ops/recurrent/walk/token_walker.hpp"
#include "platform/device/compiler_age.hpp"
#include "platform/host/launch.hpp"

namespace cw::recurrent {

template <int WaveSize, int Size>
struct StepKernel {
    using Walker = TokenWalker<WaveSize, Size, 1>;
    using State = typename Walker::State;
    using Arch = typename Walker::Arch;
    using Params = Walk;
    using SharedStorage = typename Walker::Shared;
    static constexpr int threads = walk_waves * WaveSize;
    static constexpr bool lacks_registers =
        Size == 128 && (compiling_with<feature::tight_registers> || (compiler_is_older && WaveSize == 32));
    static constexpr int resident_blocks = Size / WaveSize > 4 ? 2 : lacks_registers ? 3 : 4;
    static constexpr unsigned promises = Walker::promises;

    static CW_DEVICE void run(const Walk& walk, SharedStorage& shared, int64_t block) {
        const uint32_t item = static_cast<uint32_t>(block) / walk.slabs;
        const auto sequence = static_cast<int>(item / walk.heads), head = static_cast<int>(item % walk.heads);
        const Job job = Job::of(walk, {sequence, sequence, 0, 1, 0, 1, true}, sequence, head,
                                static_cast<int>(static_cast<uint32_t>(block) % walk.slabs));
        const Slot slot = walk.sequences.slots.of(sequence);
        const auto slab_of = [&](const View& pool)
                                 CW_INLINE_LAMBDA { return pool.of(slot.index, head).from(job.first_line()); };
        if (slot.live) {
            State state;
            state.clear();
            if (!walk.sequences.continuing.present() || walk.sequences.continuing.is_set(sequence))
                state.template read<true>(slab_of(walk.first), walk.first.quads);
            Walker(walk, {}, shared, job).decode(state);
            if (walk.last.present()) state.template write<true>(slab_of(walk.last), walk.last.quads);
        } else if (const Matrix out = job.out_of(walk, {0, 1}); thread_index() < smaller(out.columns, slab_lines)) {
            out.write(0, thread_index(), 0);
        }
        if (walk.bad_count != nullptr && head == 0 && job.slab == 0 && thread_index() < WaveSize)
            walk.sequences.slots.template count_bad<WaveSize>(walk.bad_count, sequence);
    }
};

} // namespace cw::recurrent
