// A thread converts `Count` neighbours.
#include "dispatch/rates.hpp"
#include "ops/quant/convert_fp8/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/arithmetic.hpp"
#include "tile/floats.hpp"

namespace cw::quant {

template <int Count>
struct ConvertKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = Conversion;
    using Codes = Vector<uint8_t, Count>;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 4;

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        int64_t rest = (block * threads + thread_index()) * Count;
        if (rest >= params.elements) return;
        int64_t from = 0;
        int64_t to = 0;
        CW_UNROLL
        for (int axis = 0; axis < CW_MAX_RANK; ++axis) {
            if (axis >= params.rank) continue;
            const int64_t outer = axis + 1 < params.rank ? rest / params.sizes[axis] : 0;
            const int64_t index = rest - outer * params.sizes[axis];
            from += index * params.x.strides[axis];
            to += index * params.y.strides[axis];
            rest = outer;
        }
        Vector<float, Count> values = read(params.x, from);
        CW_UNROLL
        for (float& value : values.values) value *= params.factor;
        write(params.y, to, values);
    }

  private:
    static CW_DEVICE Vector<float, Count> read(const ConvertedTensor& x, int64_t offset) {
        if (x.element_bytes > 1) return (AnyFloats{x.data, x.dtype} + offset).template read<Count>();
        const auto codes = load<Codes>(static_cast<const uint8_t*>(x.data) + offset);
        Vector<float, Count> values;
        CW_UNROLL
        for (int index = 0; index < Count; ++index) values[index] = x.format.decode(codes[index]);
        return values;
    }

    static CW_DEVICE void write(const ConvertedTensor& y, int64_t offset, const Vector<float, Count>& values) {
        if (y.element_bytes > 1) return (AnyFloats{y.data, y.dtype} + offset).write(values);
        Codes codes;
        CW_UNROLL
        for (int index = 0; index < Count; ++index) codes[index] = static_cast<uint8_t>(y.format.encode(values[index]));
        store(static_cast<uint8_t*>(y.data) + offset, codes);
    }
};

template <int Count>
struct ConvertRow {
    using Kernel = ConvertKernel<Count>;
    using Arch = AnyChip;

    static bool has_vectors(const ConvertedTensor& tensor) {
        const auto is_whole = [&](int64_t stride) { return stride * tensor.element_bytes % chunk_bytes == 0; };
        return tensor.strides[0] == 1 && is_aligned(tensor.data, chunk_bytes) &&
               std::all_of(tensor.strides + 1, std::end(tensor.strides), is_whole);
    }

    static Offer assess(const Device& device, const Conversion& problem) {
        if (Count > 1 && (problem.sizes[0] % Count != 0 || !has_vectors(problem.x) || !has_vectors(problem.y))) {
            return Offer::refuse("it needs aligned lines of a multiple of 16 neighbours");
        }
        const double bytes =
            static_cast<double>(problem.elements) * (problem.x.element_bytes + problem.y.element_bytes);
        return Offer::accept(launch_cost + (Count > 1 ? 1 : 4) * bytes / rates_of(device).memory_bytes);
    }

    static void launch(const Queue& queue, const Conversion& problem, void* /*workspace*/) {
        cw::launch<Kernel>(queue, {divide_up(problem.elements, Kernel::threads * Count)}, problem);
    }
};

void add_conversion_instances(Table<Conversion>& table) {
    table.add<ConvertRow<16>>("vectors");
    table.add<ConvertRow<1>>("general");
}

} // namespace cw::quant
