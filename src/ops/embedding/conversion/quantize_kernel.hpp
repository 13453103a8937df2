// Floats to stored rows, with the bytes that FBGEMM's quantisers give. A group of lanes takes a row.
#pragma once

#include "ops/embedding/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::embedding {

template <int WaveSize>
struct QuantizeRows : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = 256;

    struct Params {
        Conversion conversion;
        Group group;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Conversion& conversion = params.conversion;
        const Group group = params.group;
        const int64_t row = block * group.count_in(threads) + group.index();
        const int dimension = row < conversion.rows ? conversion.dimension : 0;
        const int passes = group.passes(conversion.dimension);
        const int64_t source = dimension != 0 ? row * conversion.values.row_stride : 0;

        LaneValues values = {};
        Extremes extremes;
        CW_NO_UNROLL
        for (int pass = header_bytes(conversion.format.type) != 0 ? passes - 1 : 0; pass >= 0; --pass) {
            values = conversion.values.read(source, dimension, group.runs(pass));
            extremes.include(values, group.runs(pass), dimension);
        }
        extremes.share_within<WaveSize>(group);
        if (dimension == 0) return;

        auto* const stored = reinterpret_cast<uint8_t*>(conversion.table + row * conversion.stride);
        const Scaling scaling = scaling_for(conversion.format.type, extremes);
        CW_NO_UNROLL
        for (int pass = 0; pass < passes; ++pass) {
            const LaneRuns runs = group.runs(pass);
            if (pass != 0) values = conversion.values.read(source, dimension, runs);
            with_row_type(conversion.format.type, [&]<class Type>(Type) CW_INLINE_LAMBDA {
                write_runs<Type::value>(conversion, stored, runs, values, scaling);
            });
        }
        CW_NO_UNROLL
        for (int byte = conversion.format.bytes + group.member(); byte < conversion.padded_bytes;
             byte += group.lanes()) {
            stored[byte] = 0;
        }
    }

  private:
    // A code is (value - origin) * inverse, rounded.
    struct Scaling {
        uint32_t header;
        float origin;
        float inverse;
    };

    // FBGEMM takes 8-bit codes from the f32 scale and bias, and narrower ones from the rounded pair that it stores.
    static CW_DEVICE Scaling scaling_for(cw_row_type type, Extremes extremes) {
        if (type == CW_ROW_INT8) {
            const float range = extremes.greatest - extremes.least;
            return {pack_pair<Half>(range / 255, extremes.least), extremes.least, 255 / (range + 1e-8F)};
        }
        const float bias = to_float(from_float<Half>(extremes.least));
        const float rounded =
            to_float(from_float<Half>((extremes.greatest - bias) / (type == CW_ROW_INT4 ? 15.0F : 3.0F)));
        const float scale = rounded == 0 ? 1 : rounded;
        return {pack_pair<Half>(scale, bias), bias, 1 / scale};
    }

    template <cw_row_type Type>
    static CW_DEVICE uint32_t encode(const Conversion& conversion, float value, Scaling scaling) {
        if constexpr (Type == CW_ROW_FP32) {
            return bit_cast<uint32_t>(value);
        } else if constexpr (Type == CW_ROW_FP16) {
            return from_float<Half>(value).bits;
        } else if constexpr (Type == CW_ROW_FP8) {
            return conversion.fp8.encode(value, conversion.fp8_limit);
        } else {
            constexpr auto greatest = static_cast<float>((1 << element_bits(Type)) - 1);
            return static_cast<uint32_t>(fminf(fmaxf(rintf((value - scaling.origin) * scaling.inverse), 0), greatest));
        }
    }

    template <cw_row_type Type>
    static CW_DEVICE void write_runs(const Conversion& conversion, uint8_t* row, LaneRuns runs,
                                     const LaneValues& values, Scaling scaling) {
        using Piece = RowPiece<Type, true>;
        if (header_bytes(Type) != 0 && runs.first == 0) put<4, 4>(conversion.format, row, 0, &scaling.header);
        CW_UNROLL
        for (int run = 0; run < lane_runs; ++run) {
            uint32_t words[Piece::run_words] = {};
            CW_UNROLL
            for (int column = 0; column < run_columns; ++column) {
                const uint32_t code = encode<Type>(conversion, values.runs[run][column], scaling);
                const bool kept = column < conversion.dimension - runs.column(run);
                words[column * Piece::bits / 32] |= (kept ? code : 0) << column * Piece::bits % 32;
            }
            const int first = header_bytes(Type) + runs[run] * Piece::run_bytes;
            put<Piece::run_bytes, Piece::access_bytes>(conversion.format, row, first, words);
        }
    }

    // Those of the bytes that lie within the row.
    template <int Bytes, int AccessBytes>
    static CW_DEVICE void put(RowFormat format, uint8_t* row, int first, const uint32_t* words) {
        if (!format.wide || first + Bytes > format.bytes) {
            CW_UNROLL
            for (int byte = 0; byte < Bytes; ++byte) {
                if (first + byte < format.bytes) row[first + byte] = words[byte / 4] >> byte % 4 * 8;
            }
        } else if constexpr (AccessBytes == 2) {
            store(row + first, static_cast<uint16_t>(words[0]));
        } else {
            CW_UNROLL
            for (int byte = 0; byte < Bytes; byte += AccessBytes) {
                Vector<uint32_t, AccessBytes / 4> access;
                CW_UNROLL
                for (int word = 0; word < AccessBytes / 4; ++word) access[word] = words[byte / 4 + word];
                store(row + first + byte, access);
            }
        }
    }
};

} // namespace cw::embedding
