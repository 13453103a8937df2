// fp8 through the bf16 instruction, the instance that takes any problem, and the launches around every instance's own.
#include "ops/quant/scaled_tilings.hpp"
#include "ops/quant/widening_source.hpp"
#include "tile/atoms/byte_atoms.hpp"
#include "tile/product/gather_source.hpp"
#include "tile/product/pack.hpp"
#include "tile/product/staged_loop.hpp"

namespace cw::quant {

struct AnyFloat8 {
    static bool takes(cw_dtype a, cw_dtype /*b*/) { return is_float8(a); }
    static Float8View view(const MatrixView& matrix, cw_dtype dtype) { return {matrix, Float8Format::of(dtype)}; }
};

template <class Atom, int Size, int WaveColumns, int Resident>
struct Widened : ScaledDefaults, AnyFloat8 {
    using Loop = StagedLoop<BlockShape<Atom, Size, Size, 2, WaveColumns>>;
    template <int Outer>
    using Source = WideningSource<Outer, Loop::Shape::threads>;
    static constexpr Unit unit = Unit::bf16_matrix;
    static constexpr int resident = Resident;
    static constexpr double efficiency = Size / 400.0; // bound by the conversion, which a larger tile shares further
};

struct Int8View : MatrixView {
    [[nodiscard]] CW_DEVICE int32_t at(int64_t line, int64_t k) const {
        return static_cast<const int8_t*>(data)[line * outer_stride + k * k_stride];
    }
};

template <class Atom, class View>
struct Gathered {
    using Loop = StagedLoop<BlockShape<Atom, 64, 64, 2, 128 / Atom::Arch::wave_size>>;
    template <int Outer>
    using Source = GatherSource<typename Loop::template Layout<Outer, Major::k>, View>;
};

template <int WaveSize>
struct GeneralFloat8 : Gathered<FmaAtom<WaveSize>, Float8View>, AnyFloat8 {};

template <int WaveSize>
struct GeneralInt8 : Gathered<IntegerFmaAtom<WaveSize>, Int8View> {
    static bool takes(cw_dtype a, cw_dtype /*b*/) { return a == CW_I8; }
    static Int8View view(const MatrixView& matrix, cw_dtype /*dtype*/) { return {matrix}; }
};

struct ScaledGeneral : ScaledDefaults {
    static constexpr Access access = Access::elements;
    static constexpr Unit unit = Unit::fma;
    static constexpr double efficiency = 0.15;
};

template <class Form>
using Alone = ScaledTiling<Form, Form>;

template <int WaveSize>
using General = ScaledTiling<ScaledGeneral, GeneralInt8<WaveSize>, GeneralFloat8<WaveSize>>;

void add_scaled_fallback_instances(Table<ScaledProblem>& table) {
    add_rows<Alone<Widened<MfmaAtom<BFloat16>, 128, 2, 2>>, Split::stream_k>(table, "widened_128x128");
    add_rows<Alone<Widened<WmmaAtom<BFloat16>, 128, 4, 2>>, Split::stream_k>(table, "widened_128x128");
    add_rows<Alone<Widened<MmaAtom<BFloat16>, 128, 4, 1>>, Split::stream_k>(table, "widened_128x128");
    add_rows<Alone<Widened<MfmaAtom<BFloat16>, 64, 2, 3>>, Split::split_k>(table, "widened_64x64");
    add_rows<Alone<Widened<WmmaAtom<BFloat16>, 64, 4, 3>>, Split::split_k>(table, "widened_64x64");
    add_rows<Alone<Widened<MmaAtom<BFloat16>, 64, 4, 2>>, Split::split_k>(table, "widened_64x64");
    add_rows<General<32>, Split::split_k>(table, "general");
    add_rows<General<64>, Split::split_k>(table, "general");
}

void execute(const Queue& queue, const ScaledProblem& problem, const ScaledProfile& kernel, Split split,
             void* workspace, void (*multiply)(const Queue&, const ScaledProblem&, const ScaledPlan&)) {
    ScaledPlan plan = make_plan(queue.device, problem, kernel, split);
    plan.partials.slots = workspace_part<float>(workspace, plan.partials_offset);
    plan.a.place(workspace);
    plan.b.place(workspace);

    pack_operands<uint8_t>(queue, plan.a.pack, plan.b.pack);
    multiply(queue, problem, plan);
    reduce_partials(queue, plan.tiles.schedule, plan.partials, problem.epilogue);
}

} // namespace cw::quant
