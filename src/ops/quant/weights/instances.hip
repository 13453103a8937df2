// Packing and unpacking. They run once for a layer, so each is written for every format and stride rather than speed.
#include "dispatch/rates.hpp"
#include "ops/quant/weights/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::quant {

struct WeightKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
};

// One block: a thread gives each group its rows in order, so the result does not depend on timing.
struct SortRows : WeightKernel {
    using Params = Packing;
    struct SharedStorage {
        int32_t placed;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t /*block*/) {
        const PackedWeights& packed = params.packed;
        if (thread_index() == 0) shared.placed = 0;
        block_sync();
        for (int group = thread_index(); packed.reordered && group < packed.groups; group += threads) {
            const int size = 1 << packed.group_shift;
            int32_t* const rows = packed.order() + group * size;
            int count = 0;
            for (int row = 0; group < params.groups && row < packed.k && count < size; ++row) {
                if (params.g_idx.at<int32_t>(row) == group) rows[count++] = row;
            }
            atomic_add(&shared.placed, count);
            while (count < size) rows[count++] = -1;
        }
        block_sync();
        if (thread_index() != 0) return;
        const int64_t left_out = packed.reordered ? packed.k - shared.placed : 0;
        if (params.skipped.present()) params.skipped.at<int32_t>(0) = static_cast<int32_t>(left_out);
        add_to_counter(params.bad_count, left_out);
    }
};

// A thread writes the octet in its place of one panel's step, and the constants of that step's groups.
struct PackStep : WeightKernel {
    using Params = Packing;
    static constexpr int threads = step_octets;

    static CW_HOST_DEVICE int steps(const Params& params) { return larger(params.packed.depth / packed_step, 1); }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const PackedWeights& packed = params.packed;
        const int64_t panel = block / steps(params);
        const auto step = static_cast<int>(block % steps(params));
        if (packed.depth > 0) write_octet(params, panel, step);

        const int position = step * packed_step + thread_index() / panel_columns * smallest_group;
        const int group = position >> packed.group_shift;
        if (position < (step + 1) * packed_step && position == group << packed.group_shift && group < packed.groups) {
            const int column = thread_index() % panel_columns;
            packed.constants_at(panel, group)[place_of_constants(column)] =
                packed.word_of(constants(params, group, panel * panel_columns + column));
        }
    }

  private:
    static CW_DEVICE void write_octet(const Params& params, int64_t panel, int step) {
        const PackedWeights& packed = params.packed;
        const int octet = thread_index() % unit_octets;
        const bool in_runs = packed.layout == WeightLayout::runs;
        uint64_t codes = 0;
        CW_NO_UNROLL
        for (int slot = 0; slot < 8; ++slot) { // the inverse of place_of_code
            const int in_unit = in_runs ? octet % 16 : octet % 32 / 4 + slot / 2 % 2 * 8;
            const int k = in_runs ? octet / 16 * 8 + slot : octet / 32 * 16 + slot / 4 * 8 + octet % 4 * 2 + slot % 2;
            const int64_t column = panel * panel_columns + thread_index() / unit_octets * unit_columns + in_unit;
            const int64_t row = packed.row_at(step * packed_step + k);
            if (row >= 0 && column < packed.n)
                codes |= uint64_t{code(params, row, column)} << bit_of_slot(slot, packed.bits);
        }
        char* const destination = packed.step_at(panel, step) + thread_index() * packed.bits;
        packed.bits == 4 ? store(destination, static_cast<uint32_t>(codes)) : store(destination, codes);
    }

    static CW_DEVICE uint32_t field(uint32_t word, int64_t index, int bits) {
        return word >> index * bits % 32 & ((1U << bits) - 1);
    }

    // From qweight or zeros, where a row's columns are bytes or share words. `addend` is added to a whole word.
    static CW_DEVICE uint32_t along_row(const Params& params, const StoredMatrix& matrix, int64_t row, int64_t column,
                                        uint32_t addend = 0) {
        const int bits = params.packed.bits;
        if (params.format == CW_WEIGHTS_PLAIN) {
            return field(matrix.at<uint8_t>(row, column) + (matrix.dtype == CW_I8 ? 1U << (bits - 1) : 0), 0, bits);
        }
        const int64_t index = params.format == CW_WEIGHTS_AWQ ? column % 2 * 4 + column % 8 / 2 : column;
        return field(matrix.at<uint32_t>(row, column * bits / 32) + addend, index, bits);
    }

    static CW_DEVICE uint32_t code(const Params& params, int64_t row, int64_t column) {
        const StoredMatrix& qweight = params.qweight;
        const int bits = params.packed.bits;
        switch (params.format) {
        case CW_WEIGHTS_GPTQ:
        case CW_WEIGHTS_GPTQ_PER_FIELD:
        case CW_WEIGHTS_GPTQ_V2: return field(qweight.at<uint32_t>(row * bits / 32, column), row, bits);
        case CW_WEIGHTS_PK_I4: return field(qweight.at<uint8_t>(row / 2, column), 1 - row % 2, 4);
        default: return along_row(params, qweight, row, column);
        }
    }

    static CW_DEVICE PackedWeights::Constants constants(const Params& params, int group, int64_t column) {
        if (group >= params.groups || column >= params.packed.n) return {0, 0};
        const int bits = params.packed.bits;
        uint32_t zero_point = 1U << (bits - 1);
        if (params.zeros.present()) {
            // GPTQ's writer subtracts from the whole word, so a zero point of 0 has borrowed from the next field.
            const uint32_t ones = bits == 4 ? 0x11111111U : 0x01010101U;
            const uint32_t stored =
                along_row(params, params.zeros, group, column, params.format == CW_WEIGHTS_GPTQ ? ones : 0);
            zero_point = field(stored + (params.format == CW_WEIGHTS_GPTQ_PER_FIELD ? 1 : 0), 0, bits);
        }
        return {params.scales.floats_at(group, column).read()[0], static_cast<float>(zero_point)};
    }
};

// A thread for each packed k and column; there is at least one of each, for g_idx and the constants.
struct UnpackWeights : WeightKernel {
    using Params = Unpacking;

    static CW_HOST_DEVICE int64_t columns(const Params& params) { return larger<int64_t>(params.packed.n, 1); }
    static CW_HOST_DEVICE int64_t items(const Params& params) {
        return larger(params.packed.depth, 1) * columns(params);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const PackedWeights& packed = params.packed;
        const int64_t item = block * threads + thread_index();
        if (item >= items(params)) return;
        const auto position = static_cast<int>(item / columns(params));
        const int64_t column = item % columns(params);
        const int group = position >> packed.group_shift;
        const int64_t row = position < packed.depth ? packed.row_at(position) : -1;
        if (row >= 0 && column == 0 && params.g_idx.present()) params.g_idx.at<int32_t>(row) = group;
        if (column >= packed.n) return;

        if (position == group << packed.group_shift && group < params.groups) {
            const auto [scale, zero_point] = packed.constants(column, group);
            if (params.scales.present()) params.scales.floats_at(group, column).write<1>({scale});
            if (params.zeros.present()) params.zeros.at<uint8_t>(group, column) = static_cast<uint8_t>(zero_point);
        }
        if (row < 0) return;
        if (params.weights.present()) params.weights.floats_at(row, column).write<1>({packed.weight(column, position)});
        if (params.qweight.present()) {
            params.qweight.at<uint8_t>(row, column) = static_cast<uint8_t>(packed.code(column, position));
        }
    }
};

struct PackingRows {
    using Arch = AnyChip;

    template <class Problem>
    static Offer assess(const Device& device, const Problem& problem) {
        const auto weights = static_cast<double>(problem.packed.n * problem.packed.depth);
        return Offer::accept(launch_cost + 8 * weights / rates_of(device).memory_bytes);
    }
};

struct PackRow : PackingRows {
    static void launch(const Queue& queue, const Packing& problem, void* /*workspace*/) {
        Packing params = problem;
        params.packed.layout = layout_for(queue.device.target);
        if (params.packed.reordered || params.skipped.present()) cw::launch<SortRows>(queue, {1}, params);
        cw::launch<PackStep>(queue, {divide_up(params.packed.n, panel_columns) * PackStep::steps(params)}, params);
    }
};

struct UnpackRow : PackingRows {
    static void launch(const Queue& queue, const Unpacking& problem, void* /*workspace*/) {
        cw::launch<UnpackWeights>(queue, {divide_up(UnpackWeights::items(problem), UnpackWeights::threads)}, problem);
    }
};

void add_packing_instances(Table<Packing>& table) { table.add<PackRow>("general"); }
void add_unpacking_instances(Table<Unpacking>& table) { table.add<UnpackRow>("general"); }

} // namespace cw::quant
