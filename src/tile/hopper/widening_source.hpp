// Codes that Hopper widens into wgmma's first operand, so that the product is transposed: each wave has 16 of B's 128
// lines, and the rows of A are the instruction's width. TMA brings the codes as they are stored, and ldmatrix gives
// each lane a word of every chunk. That changes the order of k, which a copy of A follows: see KOrder.
#pragma once

#include "tile/hopper/transposed_store.hpp"
#include "tile/product/widened_operand.hpp"

namespace cw {

// A view specialises this with a TmaSource of its bytes, `Source`, and `first_line(wave, run)`: where each of a wave's
// two runs of eight lines starts.
template <class View>
struct WidenedLines;

template <>
struct WidenedLines<CodedView> {
    using Source = TmaSource<DenseOperand<int8_t>, 128>;
    static CW_DEVICE int first_line(int wave, int run) { return wave * wgmma_wave_rows + run * 8; }
};

// The scales of a lane's two lines. For each stage, the four lanes that share those fetch the scale of every fourth
// `Grain` codes, a stage ahead, and then pass them round. The MX format has no choice of type, so no branches.
template <int Bits, int Grain, bool IsMx = false>
class StageScales {
  public:
    static constexpr int count = step_bytes * 8 / Bits / Grain / 4;
    static constexpr int stage_depth = 4 * count * Grain;
    using Words = Vector<uint32_t, 2>[count];

    // `line(0)` and `line(1)` give the two.
    template <class Line>
    CW_DEVICE StageScales(const Coding& coding, const Line& line)
        : coding_(coding), scales_{line(0).scales, line(1).scales} {}

    // The zero points are found anew, which spares their addresses' registers.
    template <class Line>
    CW_DEVICE void fetch(int stage, const Line& line) {
        const int first = larger(stage, 0) * stage_depth + lane_index<4>() * Grain;
        const auto fetch_all = [&]<class Stored>(Stored, Words& words, const char* const(&lines)[2],
                                                 int64_t stride) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int index = 0; index < count; ++index) {
                const int block = IsMx ? smaller(first / Grain + 4 * index, coding_.last_block)
                                       : coding_.block_of(first + index * 4 * Grain);
                const uint32_t offset = block * static_cast<uint32_t>(stride);
                words[index] = {load_scale<Stored>(lines[0] + offset), load_scale<Stored>(lines[1] + offset)};
            }
        };
        with_scale_type(IsMx ? cw_dtype{CW_U8} : coding_.scales.dtype,
                        [&](auto stored, const auto& /*decode*/)
                            CW_INLINE_LAMBDA { fetch_all(stored, next_scales_, scales_, coding_.scales.k_stride); });
        if (!IsMx && coding_.zeros.present())
            fetch_all(uint8_t{}, next_zeros_, {line(0).zeros, line(1).zeros}, coding_.zeros.k_stride);
    }

    // Calls `use(index, line, scale, zero point)` for all that has been fetched.
    template <class Use>
    CW_DEVICE void take(const Use& use) const {
        with_scale_type(IsMx ? cw_dtype{CW_U8} : coding_.scales.dtype, [&](auto /*stored*/,
                                                                           const auto& decode) CW_INLINE_LAMBDA {
            const auto take_all = [&](const auto& zero_point) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int next = 0; next < 2 * count; ++next)
                    use(next / 2, next % 2, decode(next_scales_[next / 2][next % 2]), zero_point(next / 2, next % 2));
            };
            if (IsMx || !coding_.zeros.present())
                return take_all([](int /*index*/, int /*line*/) CW_INLINE_LAMBDA { return Bits == 4 ? 8.0F : 0; });
            take_all([&](int index, int line) CW_INLINE_LAMBDA { return coding_.zero_of(next_zeros_[index][line]); });
        });
    }

  private:
    const Coding& coding_;
    const char* scales_[2];
    Words next_scales_;
    Words next_zeros_ = {};
};

// A widener turns half a stage, which is a word of four chunks of each of two lines, into fragments.
template <class T, bool IsFloat, int Grain>
class NibbleWidener {
    using Codes = Nibbles<T, IsFloat>;

  public:
    static constexpr bool is_mx = IsFloat && Grain == 32;
    using Scales = StageScales<4, Grain, is_mx>;

    CW_DEVICE void settle(const Scales& scales) {
        scales.take([&](int index, int line, float scale, float zero_point)
                        CW_INLINE_LAMBDA { constants_[index][line] = Codes::constants(scale, zero_point); });
        if constexpr (is_mx) {
            bool folds = true;
            CW_UNROLL
            for (const auto& both : constants_) folds = folds && Codes::folds(both[0]) && Codes::folds(both[1]);
            folds_ = ballot(!folds) == 0;
        }
    }

    CW_DEVICE void widen(Words4 (&fragments)[8], const Words4 (&codes)[2], int half,
                         const LineFormat& /*format*/) const {
        if constexpr (is_mx) {
            if (folds_) [[likely]]
                return widen_all<true>(fragments, codes, half);
        }
        widen_all<false>(fragments, codes, half);
    }

  private:
    template <bool Folds>
    CW_DEVICE void widen_all(Words4 (&fragments)[8], const Words4 (&codes)[2], int half) const {
        uint32_t own[2];
        CW_UNROLL
        for (int index = 0; index < 8; ++index) {
            const int chunk = index / 2, line = index % 2, k = (4 * half + chunk) * 2 * chunk_bytes;
            if (k % Grain == 0) {
                const uint32_t constants = constants_[k / Grain / 4][line];
                own[line] = shuffle(Folds ? Codes::folded(constants) : constants,
                                    (lane_index<32>() & ~3) + k / Grain % 4 + lane_index<4>() * 8 / Grain);
            }
            const uint32_t word = codes[index / 4][index % 4];
            CW_UNROLL
            for (int pair = 0; pair < 4; ++pair) {
                fragments[2 * chunk + pair / 2][pair % 2 * 2 + line] =
                    opaque(Folds ? Codes::widen_folded(word, own[line], pair) : Codes::widen(word, own[line], pair));
            }
        }
    }

    uint32_t constants_[Scales::count][2];
    bool folds_;
};

template <class T>
class ByteWidener {
  public:
    using Scales = StageScales<8, least_block_depth>;

    CW_DEVICE void settle(const Scales& scales) {
        float zero_points[2][2];
        scales.take([&](int half, int line, float scale, float zero_point) CW_INLINE_LAMBDA {
            scales_[half][line] = scale;
            zero_points[half][line] = zero_point;
        });
        CW_UNROLL
        for (int half = 0; half < 2; ++half)
            zero_points_[half] = pack_pair<Half>(zero_points[half][0], zero_points[half][1]);
    }

    CW_DEVICE void widen(Words4 (&fragments)[4], const Words4 (&codes)[2], int half, const LineFormat& format) const {
        with_bytes<T>(format.dtype, [&](const auto& widen_word) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int index = 0; index < 8; ++index) {
                const int chunk = index / 2, line = index % 2, holder = (lane_index<32>() & ~3) + chunk;
                const float scale = shuffle(scales_[half][line], holder);
                const float zero_point =
                    format.dtype == CW_I8 ? unpack_pair<Half>(shuffle(zero_points_[half], holder))[line] : 0;
                const Words2 pairs = widen_word(codes[index / 4][index % 4], scale, zero_point);
                fragments[chunk][line] = opaque(pairs[0]);
                fragments[chunk][2 + line] = opaque(pairs[1]);
            }
        });
    }

  private:
    float scales_[2][2];
    uint32_t zero_points_[2]; // of both lines
};

template <class Type, class View, int Bits, int Steps>
struct TmaSource<WidenedOperand<Type, View, Bits>, 128, 1, Steps> : WidenedLines<View>::Source {
    static constexpr bool feeds_registers = true;
    static_assert(Steps * step_depth<Type> == step_bytes * 8 / Bits);

    View view;

    static TmaSource of(const View& view) { return {WidenedLines<View>::Source::of(view), view}; }

    // As the loops of wgmma_loop.hpp. A warpgroup's registers are busy until its products end; another multiplies while
    // this one widens.
    template <class T, int Count, class Shared, class Cursor, class Task>
    CW_DEVICE void unpacking_loop(float (&sums)[Count], Shared& shared, Cursor& cursor, int wave,
                                  const Task& task) const {
        const LineFormat format = line_format(view);
        const auto run = [&]<class Widener>(Widener widener)
                             CW_INLINE_LAMBDA { loop<T>(sums, shared, cursor, wave, task, format, widener); };
        // The loop is bound by its instructions, so the usual blocks have one with no repeated scales.
        const Coding& coding = format.coding;
        if constexpr (Bits == 8) {
            run(ByteWidener<T>{});
        } else if (coding.packing == CW_PACKING_E2M1) {
            coding.block_depth.value == 32 && coding.scales.dtype == CW_U8 ? run(NibbleWidener<T, true, 32>{})
                                                                           : run(NibbleWidener<T, true, 16>{});
        } else {
            coding.block_depth.value % 64 == 0 || !coding.scales.present() ? run(NibbleWidener<T, false, 64>{})
                                                                           : run(NibbleWidener<T, false, 16>{});
        }
        pin_registers(sums);
    }

  private:
    template <class T, int Count, class Shared, class Cursor, class Task, class Widener>
    CW_DEVICE void loop(float (&sums)[Count], Shared& shared, Cursor& cursor, int wave, const Task& task,
                        const LineFormat& format, Widener& widener) const {
        const int lane = lane_index<32>();
        const auto line = [&](int run) CW_INLINE_LAMBDA {
            return line_of(view, task.start_of_b(),
                           WidenedLines<View>::first_line(wave, run) + opaque(thread_index()) % 32 / 4, 128);
        };
        typename Widener::Scales scales(format.coding, line);
        scales.fetch(task.step(0), line);
        // One ldmatrix takes both runs of two chunks.
        const int first_address = (WidenedLines<View>::first_line(wave, lane / 8 % 2) + lane % 8) * step_bytes +
                                  (lane / 16 ^ lane % 8) * chunk_bytes;
        int step = 0;
        CW_NO_UNROLL
        do {
            const auto& stage = shared.stages[cursor.stage];
            widener.settle(scales);
            scales.fetch(task.step(step + 1), line);
            shared.ring.await(cursor);
            const int address = opaque(first_address); // or each of its four forms would take a register
            CW_UNROLL
            for (int half = 0; half < 2; ++half) {
                const Words4 codes[] = {load_matrices<false>(stage.b + (address ^ 4 * half * chunk_bytes)),
                                        load_matrices<false>(stage.b + (address ^ (4 * half + 2) * chunk_bytes))};
                Words4 fragments[2 * Steps];
                widener.widen(fragments, codes, half, format);
                wgmma_fence();
                CW_UNROLL
                for (int slice = 0; slice < 2 * Steps; ++slice) {
                    const uint64_t rows =
                        wgmma_descriptor(stage.a[half * Steps / 2 + slice / 4], panel_bytes) + 2 * (slice % 4);
                    wgmma<T, 2 * Count, false>(sums, fragments[slice], rows, step > 0 || half + slice > 0);
                }
                wgmma_commit();
                wgmma_wait<0>();
            }
            shared.ring.release(cursor.stage);
            cursor.advance();
        } while (++step < task.steps());
    }
};

} // namespace cw
