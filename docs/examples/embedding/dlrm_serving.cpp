// Serves a pruned, mixed-precision model in the shape of DLRM v2: 26 sparse features, pooled in one launch.
// The tables are cut down to at most 4000 rows so that the emulator can run it too.
#include <crosswave/embedding.h>

#include <algorithm>
#include <cmath>
#include <crosswave/crosswave.hpp>
#include <cstdio>
#include <random>

namespace {

using crosswave::Buffer;
using crosswave::check;
using crosswave::tensor;

constexpr int features = 26;
constexpr int dimension = 128;
constexpr int batch = 16;
constexpr int64_t vocabularies[features] = {40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
                                            40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
                                            14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};
constexpr int bag_sizes[features] = {3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

// Large tables keep few bits and few rows. Their ids are 64-bit hashes, far beyond any row number.
struct Table {
    int64_t rows;
    cw_row_type type;
    bool pruned;

    explicit Table(int64_t vocabulary)
        : rows(std::min<int64_t>(vocabulary, vocabulary > 1000000 ? 4000 : 500)),
          type(vocabulary > 1000000 ? CW_ROW_INT4
               : vocabulary > 1000  ? CW_ROW_INT8
                                    : CW_ROW_FP16),
          pruned(rows < vocabulary) {}

    // Of a pruned table, only the first `rows` items were kept.
    [[nodiscard]] int64_t id_of(int64_t item) const { return pruned ? item * 7919 + (int64_t{1} << 40) : item; }
    // Half a step between codes for values in [-1, 1], and the rounding of the scale and the bias.
    [[nodiscard]] float error() const {
        return (type == CW_ROW_INT4 ? 1.0F / 15 : type == CW_ROW_INT8 ? 1.0F / 255 : 0) + 0.002F;
    }
};

float trained_weight(int feature, int64_t item, int column) {
    return std::sin(static_cast<float>(feature * 31 + item * 7 + column * (item % 5 + 1)));
}

template <class T>
cw_tensor view(const void* data, cw_dtype dtype, const std::vector<T>& values) {
    return tensor(data, dtype, {static_cast<int64_t>(values.size())});
}

// What FBGEMM's module would hold, on the host.
struct Layout {
    std::vector<Table> tables;
    std::vector<int64_t> table_offsets, strides, rows, slot_offsets = {0};
    std::vector<uint8_t> row_types;
    std::vector<int32_t> column_offsets = {0};
    int64_t bytes = 0;

    Layout() {
        for (const int64_t vocabulary : vocabularies) {
            const Table& table = tables.emplace_back(vocabulary);
            check(cw_embedding_row_bytes(table.type, dimension, 16, &strides.emplace_back()));
            table_offsets.push_back(bytes);
            bytes += table.rows * strides.back();
            rows.push_back(table.rows);
            row_types.push_back(table.type);
            column_offsets.push_back(column_offsets.back() + dimension);
            slot_offsets.push_back(slot_offsets.back() + (table.pruned ? 2 * table.rows : 0));
        }
    }
};

void quantise_tables(cw_handle handle, const Layout& layout, const Buffer& blob) {
    for (int feature = 0; feature < features; ++feature) {
        const Table& table = layout.tables[feature];
        std::vector<float> weights;
        for (int64_t item = 0; item < table.rows; ++item) {
            for (int column = 0; column < dimension; ++column) weights.push_back(trained_weight(feature, item, column));
        }
        const Buffer values(handle, weights);
        auto args = crosswave::make_args<cw_embedding_quantize_args>();
        args.values = tensor(values.data(), CW_F32, {table.rows, dimension});
        args.table = tensor(static_cast<char*>(blob.data()) + layout.table_offsets[feature], CW_U8,
                            {table.rows, layout.strides[feature]});
        args.row_type = table.type;
        crosswave::run(handle, args);
        check(cw_stream_synchronize(handle, nullptr));
    }
}

std::vector<int64_t> build_hash_table(const Layout& layout) {
    std::vector<int64_t> ids, rows, offsets = {0};
    for (const Table& table : layout.tables) {
        for (int64_t item = 0; item < table.rows; ++item) {
            ids.push_back(table.id_of(item));
            rows.push_back(item);
        }
        offsets.push_back(static_cast<int64_t>(ids.size()));
    }
    std::vector<int64_t> slots(2 * layout.slot_offsets.back(), -1);
    cw_pruned_hashmap_insert_args args;
    cw_pruned_hashmap_insert_args_init(&args);
    args.indices = view(ids.data(), CW_I64, ids);
    args.stored_rows = view(rows.data(), CW_I64, rows);
    args.offsets = view(offsets.data(), CW_I64, offsets);
    args.hash_table = tensor(slots.data(), CW_I64, {layout.slot_offsets.back(), 2});
    args.remap_offsets = view(layout.slot_offsets.data(), CW_I64, layout.slot_offsets);
    args.hash_bits = 64;
    check(cw_pruned_hashmap_insert(&args));
    return slots;
}

// A batch in which a fifth of the large tables' ids were pruned and one id is corrupt, and the unquantised answer.
struct Request {
    std::vector<int64_t> ids;
    std::vector<int32_t> offsets = {0};
    std::vector<float> expected = std::vector<float>(size_t{batch} * features * dimension);

    explicit Request(const Layout& layout) {
        std::mt19937_64 random(7);
        for (int bag = 0; bag < features * batch; ++bag) {
            const int feature = bag / batch;
            const Table& table = layout.tables[feature];
            for (int entry = 0; entry < bag_sizes[feature]; ++entry) {
                const auto item = static_cast<int64_t>(random() % (table.pruned ? table.rows * 5 / 4 : table.rows));
                ids.push_back(table.id_of(item));
                for (int column = 0; column < dimension && item < table.rows; ++column) {
                    expected[(bag % batch * features + feature) * dimension + column] +=
                        trained_weight(feature, item, column);
                }
            }
            if (bag == features * batch - 1) ids.push_back(123456);
            offsets.push_back(static_cast<int32_t>(ids.size()));
        }
    }
};

} // namespace

int main() try {
    const crosswave::Handle handle;
    const Layout layout;
    const Buffer blob(handle, layout.bytes);
    quantise_tables(handle, layout, blob);
    const Buffer hash_table(handle, build_hash_table(layout));

    std::vector<Buffer> uploads;
    const auto upload = [&](const auto& values, cw_dtype dtype) {
        return view(uploads.emplace_back(handle, values).data(), dtype, values);
    };
    auto args = crosswave::make_args<cw_embedding_lookup_args>();
    args.weights = tensor(blob.data(), CW_U8, {layout.bytes});
    args.table_offsets = upload(layout.table_offsets, CW_I64);
    args.row_types = upload(layout.row_types, CW_U8);
    args.column_offsets = upload(layout.column_offsets, CW_I32);
    args.rows = upload(layout.rows, CW_I64);
    args.hash_table = tensor(hash_table.data(), CW_I64, {layout.slot_offsets.back(), 2});
    args.remap_offsets = upload(layout.slot_offsets, CW_I64);
    args.hash_bits = 64;

    const Request request(layout);
    const Buffer out(handle, request.expected.size() * sizeof(float));
    const Buffer bad_count(handle, std::vector<int64_t>{0});
    args.indices = upload(request.ids, CW_I64);
    args.offsets = upload(request.offsets, CW_I32);
    args.out = tensor(out.data(), CW_F32, {batch, features * dimension});
    args.bad_count = tensor(bad_count.data(), CW_I64, {1});
    crosswave::run(handle, args); // with no workspace, a lookup is always one launch

    const std::vector<float> pooled = out.download<float>();
    const int64_t bad = bad_count.download<int64_t>()[0];
    bool right = bad == 1;
    for (size_t index = 0; index < pooled.size(); ++index) {
        const size_t feature = index / dimension % features;
        const float bound = static_cast<float>(bag_sizes[feature]) * layout.tables[feature].error();
        right = right && std::abs(pooled[index] - request.expected[index]) <= bound;
    }
    std::printf("%s on %s: %zu ids into %d x %d features from %.1f MB of tables, %d bad id; %s\n", cw_last_instance(),
                handle.device().name, request.ids.size(), batch, features, static_cast<double>(layout.bytes) / 1e6,
                static_cast<int>(bad), right ? "within the quantisation error" : "WRONG");
    return right ? 0 : 1;
} catch (const crosswave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status() == CW_NO_DEVICE ? 77 : 1;
}
