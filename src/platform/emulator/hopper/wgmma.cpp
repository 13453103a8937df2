// wgmma, from the PTX manual's layouts, and stmatrix. Each wave works out its own 16 rows.
#include <algorithm>
#include <cstring>
#include <utility>

#include "platform/device/hopper_instructions.hpp"
#include "platform/emulator/hopper/state.hpp"

namespace cw {
namespace emulator {
namespace {

constexpr int wave_rows = 16;
constexpr int depth_bytes = 32;
constexpr int most_columns = 256;

using Accumulator = WavePipeline::Accumulator;

uint64_t checksum(uint32_t offset, uint32_t bytes) {
    const char* first = shared_memory(running_rank()) + offset;
    uint64_t sum = 0;
    for (uint32_t byte = 0; byte < bytes; byte += sizeof sum) sum = sum * 31 + load<uint64_t>(first + byte);
    return sum;
}

template <class T>
using Term = std::conditional_t<std::is_same_v<T, int8_t>, int32_t, float>;

template <class T>
Term<T> term_at(const void* address) {
    T value;
    std::memcpy(&value, address, sizeof value);
    if constexpr (std::is_integral_v<T>) {
        return value;
    } else {
        return to_float(value);
    }
}

// Reads lines [first, first + count) of the operand that a descriptor names, as terms[k][line].
template <class T, class Terms>
void read_operand(uint64_t descriptor, bool transposed, int first, int count, Terms& terms, WavePipeline& wave) {
    if (descriptor >> 62 != 1 || (descriptor >> 49 & 7) != 0)
        fault("the emulator's wgmma takes 128-byte swizzles only");
    const auto field = [&](int bit) { return static_cast<uint32_t>(descriptor >> bit & 0x3FFF) << 4; };
    const uint32_t start = field(0), leading = field(16), stride = field(32);
    const char* shared = shared_memory(running_rank());

    // Whole groups of eight 128-byte rows, since the swizzle moves chunks within them.
    const auto note_read = [&](uint32_t offset) {
        offset -= offset % 1024;
        if (!in_shared_memory(shared + offset, 1024)) fault("a wgmma operand reaches outside shared memory");
        const auto is_noted = [&](const WavePipeline::Read& read) {
            return read.offset == offset && read.group == wave.committed_groups;
        };
        if (std::ranges::none_of(wave.reads, is_noted)) {
            wave.reads.push_back({offset, 1024, checksum(offset, 1024), wave.committed_groups});
        }
    };
    constexpr int run = chunk_bytes / sizeof(T); // the swizzle keeps these together: along k, or across the lines
    for (int line = first; line < first + count; line += transposed ? run : 1) {
        for (int k = 0; k < depth_bytes / static_cast<int>(sizeof(T)); k += transposed ? 1 : run) {
            const uint32_t offset =
                transposed ? start + line / 64 * leading + k / 8 * stride + k % 8 * 128 + line % 64 * sizeof(T)
                           : start + line / 8 * stride + line % 8 * 128 + k * sizeof(T);
            if (line % 8 == 0 && k % 8 == 0) note_read(offset);
            const char* const chunk = shared + swizzled(offset);
#pragma GCC unroll 16
            for (int next = 0; next < run; ++next) {
                (transposed ? terms[k][line - first + next] : terms[k + next][line - first]) =
                    term_at<T>(chunk + next * sizeof(T));
            }
        }
    }
}

// Calls `visit(row, column, register)` for each of the wave's sums.
template <class Visit>
void for_each_sum(const Accumulator& accumulator, const Visit& visit) {
    for (int row = 0; row < wave_rows; ++row) {
        for (int column = 0; column < accumulator.columns; ++column) {
            const Place place = MmaLayout<16>::d(row, column % 8);
            visit(row * accumulator.columns + column,
                  static_cast<uint32_t*>(accumulator.registers[place.lane])[column / 8 * 4 + place.element]);
        }
    }
}

const WgmmaOperands& operands_of(void* lane) { return *static_cast<WgmmaOperands*>(lane); }

// The sums leave their registers for as long as an instruction that adds to them is in flight.
Accumulator& accumulator_for(Lanes lanes, WavePipeline& wave) {
    const WgmmaOperands& first = operands_of(lanes[0]);
    for (Accumulator& accumulator : wave.accumulators) {
        if (accumulator.registers[0] != first.sums) continue;
        if (accumulator.columns != first.columns) fault("wgmmas of two shapes are in flight on the same sums");
        return accumulator;
    }
    if (!wave.fenced) fault("a wgmma takes its sums from registers with no wgmma_fence before it");
    Accumulator& accumulator = wave.accumulators.emplace_back();
    accumulator.columns = first.columns;
    accumulator.sums.resize(static_cast<size_t>(wave_rows) * first.columns);
    std::ranges::transform(lanes, accumulator.registers.begin(), [](void* lane) { return operands_of(lane).sums; });
    for_each_sum(accumulator,
                 [&](int index, uint32_t& own) { accumulator.sums[index] = std::exchange(own, UINT32_MAX); });
    return accumulator;
}

// fp8 sums keep 14 significant bits, so a kernel must carry a long sum on in f32 itself.
template <class A, class Sum>
uint32_t as_kept(Sum sum) {
    constexpr bool is_float8 = sizeof(A) == 1 && std::is_same_v<Sum, float>;
    return bit_cast<uint32_t>(sum) & (is_float8 ? 0xFFFFFC00U : UINT32_MAX);
}

void resolve_fence(Lanes lanes) {
    require_whole_wave(lanes, "wgmma.fence");
    hopper_state("wgmma").running_wave().fenced = true;
}

void resolve_commit(Lanes lanes) {
    require_whole_wave(lanes, "wgmma.commit_group");
    ++hopper_state("wgmma").running_wave().committed_groups;
}

void resolve_wait(Lanes lanes) {
    require_whole_wave(lanes, "wgmma.wait_group");
    WavePipeline& wave = hopper_state("wgmma").running_wave();
    const int first_pending = wave.committed_groups - *static_cast<int*>(lanes[0]);
    const auto is_done = [&](const auto& entry) { return entry.group < first_pending; };
    for (const WavePipeline::Read& read : wave.reads) {
        if (is_done(read) && checksum(read.offset, read.bytes) != read.checksum) {
            fault("shared memory changed under a wgmma that was in flight");
        }
    }
    for (const Accumulator& accumulator : wave.accumulators) {
        if (!is_done(accumulator)) continue;
        for_each_sum(accumulator, [&](int index, uint32_t& own) {
            if (own != UINT32_MAX) fault("the sums of a wgmma were written while it was in flight");
            own = accumulator.sums[index];
        });
    }
    std::erase_if(wave.reads, is_done);
    std::erase_if(wave.accumulators, is_done);
    wave.fenced = false;
}

struct MatrixStore {
    void* row;
    Words4 words;
};

template <bool Transposed>
void resolve_matrix_store(Lanes lanes) {
    require_whole_wave(lanes, "stmatrix");
    const auto of = [&](int lane) -> const MatrixStore& { return *static_cast<MatrixStore*>(lanes[lane]); };
    for (int matrix = 0; matrix < 4; ++matrix) {
        for (int element = 0; element < 64; ++element) {
            const int row = element / 8, column = element % 8;
            static_cast<uint16_t*>(of(8 * matrix + (Transposed ? column : row)).row)[Transposed ? row : column] =
                static_cast<uint16_t>(of(element / 2).words[matrix] >> element % 2 * 16);
        }
    }
}

} // namespace

template <class A, class B>
void resolve_wgmma(Lanes lanes) {
    using Sum = Term<A>;
    constexpr int depth = depth_bytes / sizeof(A);
    require_whole_wave(lanes, "wgmma");
    WavePipeline& wave = hopper_state("wgmma").running_wave();
    const WgmmaOperands& first = operands_of(lanes[0]);
    for (void* lane : lanes) {
        const WgmmaOperands& own = operands_of(lane);
        if (own.a != first.a || own.b != first.b || own.accumulate != first.accumulate) {
            fault("the lanes of a wave give wgmma different descriptors");
        }
    }

    Sum a[depth][wave_rows];
    if (first.a_registers == nullptr) {
        read_operand<A>(first.a, first.transposes_a, running_thread / 32 % 4 * wave_rows, wave_rows, a, wave);
    } else {
        for (int index = 0; index < depth * wave_rows; ++index) {
            const Place place = MmaLayout<depth>::a(index % wave_rows, index / wave_rows);
            a[index / wave_rows][index % wave_rows] =
                term_at<A>(static_cast<const A*>(operands_of(lanes[place.lane]).a_registers) + place.element);
        }
    }
    Sum b[depth][most_columns];
    read_operand<B>(first.b, first.transposes_b, 0, first.columns, b, wave);

    Accumulator& accumulator = accumulator_for(lanes, wave);
    accumulator.group = wave.committed_groups;
    ++wave.instructions;
    for (int row = 0; row < wave_rows; ++row) {
        for (int column = 0; column < first.columns; column += 8) {
            Sum terms[8] = {};
            for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 8
                for (int next = 0; next < 8; ++next) terms[next] += a[k][row] * b[k][column + next];
            }
            uint32_t* const sums = &accumulator.sums[row * first.columns + column];
            for (int next = 0; next < 8; ++next) {
                sums[next] = as_kept<A>(terms[next] + (first.accumulate ? bit_cast<Sum>(sums[next]) : 0));
            }
        }
    }
}

template void resolve_wgmma<Half, Half>(Lanes);
template void resolve_wgmma<BFloat16, BFloat16>(Lanes);
template void resolve_wgmma<int8_t, int8_t>(Lanes);
template void resolve_wgmma<E4M3, E4M3>(Lanes);
template void resolve_wgmma<E4M3, E5M2>(Lanes);
template void resolve_wgmma<E5M2, E4M3>(Lanes);
template void resolve_wgmma<E5M2, E5M2>(Lanes);

void wait_for_products(int pending_groups) { meet(resolve_wait, &pending_groups); }

} // namespace emulator

// Their operand only shows that the lane is there.
void wgmma_fence() { emulator::meet(emulator::resolve_fence, &emulator::running_thread); }
void wgmma_commit() { emulator::meet(emulator::resolve_commit, &emulator::running_thread); }

uint32_t shared_address(const void* shared) { return emulator::shared_offset(shared, 0, "a wgmma descriptor"); }

template <bool Transposed>
void store_matrices(void* shared_row, Words4 words) {
    emulator::require_features(feature::wgmma, "stmatrix");
    emulator::require_alignment(shared_row, chunk_bytes);
    if (!emulator::in_shared_memory(shared_row, chunk_bytes)) emulator::fault("stmatrix writes outside shared memory");
    emulator::MatrixStore operands{shared_row, words};
    emulator::meet(emulator::resolve_matrix_store<Transposed>, &operands);
}

template void store_matrices<false>(void*, Words4);
template void store_matrices<true>(void*, Words4);

} // namespace cw
