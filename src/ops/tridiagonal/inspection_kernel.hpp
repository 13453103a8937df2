// After the solve: decides which systems are singular, flags them and replaces their solutions with NaN.
//
// Rounding can leave a singular matrix with no small pivot at all, and a regular one may have a tiny pivot. So every
// system that is not dominant has its determinant worked out exactly. For a long one, an earlier launch of this kernel
// multiplies out its parts.
#pragma once

#include "ops/tridiagonal/determinant.hpp"
#include "ops/tridiagonal/plan.hpp"
#include "ops/tridiagonal/rows.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::tridiagonal {

template <class T>
struct Inspect : KernelDefaults {
    using Arch = AnyChip;
    using Real = RealOf<T>;
    static constexpr int threads = Inspection::threads;
    static constexpr int resident_blocks = one_fewer_with < feature::tightest_registers, is_complex<T> ? 2 : 4,
                         sizeof(RealOf<T>) == 4 > ;
    static constexpr int run_rows = chunk_bytes / sizeof(T);

    struct Params {
        Problem problem;
        const Real* least_pivots;
        Transfer<T>* part_transfers;
        int64_t parts;
        int64_t jobs_per_system;
        int jobs_per_block;
        int lane_bits;
        bool makes_parts;
    };

    struct SharedStorage {
        union {
            Transfer<T, NarrowResidue> narrow[threads];
            Transfer<T, WideResidue> wide[threads];
        };
        int suspects[threads]; // the block's jobs that need a team; their order changes no result
        int suspect_count;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& storage, int64_t block) {
        if (params.makes_parts) admit_next_launch();
        const int thread = thread_index();
        const int64_t first_job = block * params.jobs_per_block;
        const Job own = read_job(params, first_job + thread, thread < params.jobs_per_block);
        if (thread == 0) storage.suspect_count = 0;
        shared_sync();
        if (own.broke_down || own.in_doubt) {
            storage.suspects[atomic_add(&storage.suspect_count, 1)] = thread;
        } else if (own.real && own.share == 0 && !params.makes_parts) {
            write_flag(params.problem.singular, own.system, false);
        }
        shared_sync();

        CW_NO_UNROLL
        for (int first = 0; first < storage.suspect_count; first += threads >> params.lane_bits) {
            const int suspect = first + (thread >> params.lane_bits);
            const bool real = suspect < storage.suspect_count;
            examine(params, storage, read_job(params, first_job + (real ? storage.suspects[suspect] : 0), real));
            shared_sync();
        }
    }

  private:
    struct Job {
        int64_t system;
        int64_t share; // or part
        bool real;
        bool broke_down;
        bool in_doubt;
    };

    static CW_DEVICE Job read_job(const Params& params, int64_t index, bool wanted) {
        const int64_t system = params.jobs_per_system == 1 ? index : index / params.jobs_per_system;
        const bool real = wanted && system < params.problem.systems;
        const Real least_pivot = real ? params.least_pivots[system] : 1;
        return {system, index - system * params.jobs_per_system, real, least_pivot < doubtful_pivot<Real>,
                least_pivot == doubtful_pivot<Real>};
    }

    static CW_DEVICE void examine(const Params& params, SharedStorage& storage, Job job) {
        const int lanes = 1 << params.lane_bits;
        const int lane = thread_index() & (lanes - 1);
        const int leader = thread_index() - lane;
        if (params.parts == 0) { // the quicker prime clears nearly every regular system
            if (job.in_doubt) storage.narrow[thread_index()] = of_rows<NarrowResidue>(params, job.system, 0, lane);
            multiply_out(storage.narrow, job.in_doubt, lane, lanes);
            job.in_doubt = job.in_doubt && storage.narrow[leader].has_zero_determinant();
            shared_sync();
        }
        if (job.in_doubt && params.parts != 0 && !params.makes_parts) {
            storage.wide[thread_index()] = of_parts(params, job.system, lane);
        } else if (job.in_doubt) {
            storage.wide[thread_index()] = of_rows<WideResidue>(params, job.system, job.share, lane);
        }
        multiply_out(storage.wide, job.in_doubt, lane, lanes);

        const Transfer<T>& whole = storage.wide[leader];
        if (params.makes_parts) {
            if (job.in_doubt && lane == 0) params.part_transfers[job.system * params.parts + job.share] = whole;
            return;
        }
        const bool singular = job.broke_down || (job.in_doubt && whole.has_zero_determinant());
        if (job.real && job.share == 0 && lane == 0) write_flag(params.problem.singular, job.system, singular);
        if (singular) write_nan(params.problem, job.system, job.share * lanes + lane, params.jobs_per_system * lanes);
    }

    // Leaves the product of a team's transfers with its first lane.
    template <class Residue>
    static CW_DEVICE void multiply_out(Transfer<T, Residue>* transfers, bool wanted, int lane, int lanes) {
        Transfer<T, Residue>* const own = transfers + thread_index();
        shared_sync();
        CW_NO_UNROLL
        for (int distance = 1; distance < lanes; distance *= 2) {
            if (wanted && (lane & (2 * distance - 1)) == 0) own->append(own[distance]);
            shared_sync();
        }
    }

    static CW_DEVICE Transfer<T> of_parts(const Params& params, int64_t system, int lane) {
        auto transfer = Transfer<T>::identity();
        const int64_t each = ((params.parts - 1) >> params.lane_bits) + 1;
        CW_NO_UNROLL
        for (int64_t part = lane * each; part < smaller(params.parts, (lane + 1) * each); ++part) {
            transfer.append(params.part_transfers[system * params.parts + part]);
        }
        return transfer;
    }

    template <class Residue>
    static CW_DEVICE Transfer<T, Residue> of_rows(const Params& params, int64_t system, int64_t share, int lane) {
        auto transfer = Transfer<T, Residue>::identity();
        const Matrix& matrix = params.problem.matrix;
        const int64_t pieces = (params.makes_parts ? params.parts : 1) << params.lane_bits;
        const int64_t piece = (params.makes_parts ? share << params.lane_bits : 0) + lane;
        const int64_t piece_rows = round_up(divide_up(matrix.rows, pieces), run_rows);
        const int64_t end = smaller(matrix.rows, (piece + 1) * piece_rows);
        CW_NO_UNROLL
        for (int64_t first = piece * piece_rows; first < end; first += run_rows) {
            const auto [lower, diagonal, upper] = load_band<T, run_rows>(matrix, system, first);
            CW_UNROLL
            for (int row = 0; row < run_rows; ++row) transfer.append_row(lower[row], diagonal[row], upper[row]);
        }
        return transfer;
    }

    static CW_DEVICE void write_flag(const Flags& flags, int64_t system, bool singular) {
        if (flags.dtype == CW_I32) {
            static_cast<int32_t*>(flags.data)[system * flags.stride] = singular ? 1 : 0;
        } else if (flags.dtype != CW_NONE) {
            static_cast<uint8_t*>(flags.data)[system * flags.stride] = singular ? 1 : 0;
        }
    }

    static CW_DEVICE void write_nan(const Problem& problem, int64_t system, int64_t first, int64_t step) {
        constexpr Real nan = std::numeric_limits<Real>::quiet_NaN();
        const T value = nan * scalar_cast<T>(1);
        const int64_t rows = problem.matrix.rows;
        CW_NO_UNROLL
        for (int64_t index = first; index < rows * problem.columns; index += step) {
            *problem.x.at<T>(system, index % rows, index / rows) = value;
        }
    }
};

} // namespace cw::tridiagonal
