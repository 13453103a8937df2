// Turns every way to describe sequences into one: a word of tap masks for each token. The work is once a token rather
// than once a channel, and the main kernels know nothing of ids, starts, lengths or slots. As this kernel reads
// those, it also counts the bad ones.
#pragma once

#include "ops/causal_conv/inputs.hpp"

namespace cw::causal_conv {

// The backward pass leaves the tokens that see an initial state to its edge kernel, so that they count only once.
template <bool HidesHeads>
struct MasksKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    static constexpr int words_in_a_block = threads - tokens_in_a_word;

    struct Params {
        Convolution problem;
        Sequences sequences;
        uint32_t* words;
        int64_t* bad_count;
    };

    struct SharedStorage {
        TapMask masks[threads];
    };

    static CW_DEVICE TapMask mask_by_ids(const Params& params, int64_t batch, int64_t token) {
        const Indices& ids = params.sequences.ids;
        const int64_t id = ids.at(token, batch);
        TapMask mask = 1;
        CW_NO_UNROLL
        for (int lag = 1; lag < params.problem.width && lag <= token; ++lag) {
            if (ids.at(token - lag, batch) == id) mask |= 1U << lag;
        }
        return id < 0 ? 0 : mask;
    }

    static CW_DEVICE TapMask mask_at(const Params& params, int64_t batch, int64_t token) {
        const Sequences& all = params.sequences;
        const int width = params.problem.width;
        if (token >= params.problem.length) return 0;
        if (all.ids.present()) return mask_by_ids(params, batch, token);

        const Sequence sequence = all.at(all.index_at(batch, token));
        const int64_t position = token - sequence.tokens.first;
        if (!sequence.slot.live || position < 0 || position >= sequence.tokens.length) return 0;
        if (HidesHeads && sequence.continues && position < width - 1) return 0;
        return first_taps(within_tile(position + 1, width));
    }

    // At least one, as a row of no tokens may still have a bad length.
    static CW_HOST_DEVICE int64_t row_blocks(const Convolution& problem) {
        return larger<int64_t>(divide_up(problem.length, words_in_a_block), 1);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const int64_t length = params.problem.length;
        params.sequences.count_bad(params.bad_count, block * threads + thread_index(),
                                   params.problem.batch * row_blocks(params.problem) * threads);
        const Quotient place = divide(block, row_blocks(params.problem));
        const int64_t token = place.rest * words_in_a_block + thread_index();
        shared.masks[thread_index()] = mask_at(params, place.whole, token);
        shared_sync();
        if (thread_index() >= words_in_a_block || token >= length) return;

        uint32_t word = 0;
        CW_UNROLL
        for (int index = 0; index < tokens_in_a_word; ++index) {
            word |= shared.masks[thread_index() + index] << most_taps * index;
        }
        params.words[place.whole * length + token] = word;
    }

    static size_t workspace_bytes(const Convolution& problem) {
        return problem.batch * problem.length * sizeof(uint32_t);
    }

    static void enqueue(const Queue& queue, const Params& params) {
        launch<MasksKernel>(queue, {params.problem.batch * row_blocks(params.problem)}, params);
    }
};

} // namespace cw::causal_conv
