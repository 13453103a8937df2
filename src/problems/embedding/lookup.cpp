// embedding_lookup. docs/embedding.md lists the keys.
#include <algorithm>
#include <cstring>

#include "problems/embedding/blob.hpp"
#include "problems/embedding/request.hpp"

namespace problems::embedding {
namespace {

std::string remap_from(Setup& setup) {
    const char* given = setup.file("hash_table") != nullptr    ? "hashmap"
                        : setup.file("remap_array") != nullptr ? "array"
                                                               : "none";
    return setup.options.choice("remap", {given, "none", "hashmap", "array"});
}

class Lookup : public Request {
  public:
    explicit Lookup(Setup& setup)
        : Request(setup, remap_from(setup), {Role::input, Role::input}, "row_types"),
          args_(crosswave::make_args<cw_embedding_lookup_args>()), fp8_(Fp8::from(setup.options)),
          device_blob_(setup.shapes_only), host_blob_(setup.shapes_only) {
        Options& options = setup.options;
        const std::string pooling = options.choice("pooling", {"sum", "mean", "none"});
        args_.pooling = pooling == "sum" ? CW_POOLING_SUM : pooling == "mean" ? CW_POOLING_MEAN : CW_POOLING_NONE;
        const std::vector<std::string> modes = {"skip", "row_zero", "strict"};
        args_.bad_index =
            static_cast<int>(std::ranges::find(modes, options.choice("bad_index", modes)) - modes.begin());
        const int64_t alignment = options.integer("row_alignment", 16);
        if (alignment < 1 || alignment > 1 << 20) throw BadInput("row_alignment must be 1 to 2^20");
        args_.row_alignment = static_cast<int32_t>(alignment);
        args_.fp8_exponent_bits = fp8_.exponent_bits;
        args_.fp8_exponent_bias = fp8_.bias;
        args_.hash_bits = hash_bits_;
        make_tables(setup);

        if (options.flag("weighted", setup.file("index_weights") != nullptr)) {
            index_weights_ = &optional_input(setup, "index_weights", CW_F32, {index_count()}, 1, -2, 2);
        }
        const cw_dtype dtype = options.dtype("out_dtype", CW_F16);
        trailer_ = dtype == CW_U8 ? 8 : 0;
        columns_ = column_offsets_->values().integer_at(pools() ? features_ : 1);
        out_ = &output(setup, "out", dtype,
                       pools() ? Sizes{batch_, columns_ + trailer_ * features_}
                               : Sizes{index_count(), columns_ + trailer_});
        if (options.flag("count", true)) bad_count_ = &integers(setup, "bad_count", CW_I64, {1000}, Role::updated);

        args_.indices = indices_->tensor();
        args_.offsets = offsets_->tensor();
        args_.index_weights = tensor_of(index_weights_);
        args_.hash_table = tensor_of(hash_table_);
        args_.remap_array = tensor_of(remap_array_);
        args_.remap_offsets = tensor_of(remap_offsets_);
        args_.out = out_->tensor();
        args_.bad_count = tensor_of(bad_count_);
        bind(args_);
    }

    // A row for each index, although a cache may serve the repeats.
    [[nodiscard]] Work work() const override {
        Work work = {static_cast<double>(indices_->values().byte_count() + offsets_->values().byte_count() +
                                         out_->values().byte_count()),
                     0};
        for (int64_t feature = 0; feature < features_; ++feature) {
            const double count =
                offsets_->values().at((feature + 1) * batch_) - offsets_->values().at(feature * batch_);
            work.bytes += count * static_cast<double>(table_of(feature).shape.bytes());
            work.flops += count * 2 * static_cast<double>(table_of(feature).shape.dimension);
        }
        return work;
    }

    // 8-bit codes are checked for what they mean, against the scale and bias beside them.
    std::string verify() override {
        std::string problem = Request::verify();
        if (!problem.empty() || coded_.empty()) return problem;
        const Array found = out_->download();
        for (const auto& [first, sums] : coded_) {
            float pair[2];
            std::memcpy(pair, found.bytes() + first + sums.size(), sizeof pair);
            const auto [scale, bias] = pair;
            const auto [least, greatest] = std::ranges::minmax(sums, {}, &Sum::value);
            const double range = greatest.value - least.value;
            const double error = 3 * std::ranges::max(sums, {}, &Sum::error).error + 0x1p-20 * range;
            bool right = std::abs(bias - least.value) <= error && std::abs(255.0 * scale - range) <= error;
            for (int64_t column = 0; column < std::ssize(sums); ++column) {
                const double decoded = found.at(first + column) * scale + bias;
                right = right && std::abs(decoded - sums[column].value) <= 0.5 * scale + error + 1e-8;
            }
            if (!right) return "the codes from byte " + std::to_string(first) + " of out are wrong";
        }
        return "";
    }

  private:
    struct Table {
        RowShape shape;
        int64_t column;
        int64_t placement;
        int64_t offset;
        int64_t rows;
        int64_t original_rows;
    };

    struct Sum {
        double value = 0;
        double error = 0;
    };

    struct Found {
        const char* row; // null if there is none
        bool bad;
    };

    [[nodiscard]] bool pools() const { return args_.pooling != CW_POOLING_NONE; }

    void make_tables(Setup& setup) {
        Options& options = setup.options;
        const Sizes types = per_feature("type", row_types_from(options, "int4"), 0);
        const Sizes dimensions = per_feature("dimension", options.integers("dimension", {128}), 1);
        const Sizes placements = per_feature("placement", options.integers("placement", {0}), 0);
        Sizes offsets;
        Sizes columns = {0};
        std::vector<RowShape> shapes;
        for (int64_t feature = 0; feature < features_; ++feature) {
            const RowShape& shape = shapes.emplace_back(RowShape{types[feature], element_count({dimensions[feature]})});
            Blob& blob = placements[feature] == CW_PLACEMENT_DEVICE ? device_blob_ : host_blob_;
            offsets.push_back(blob.add_table(shape, stored_rows_[feature], args_.row_alignment, random()));
            columns.push_back(columns.back() + shape.dimension);
        }

        const Array* file = setup.file("weights");
        if (file != nullptr || device_blob_.bytes() <= 1 << 26) {
            weights_ = &add(setup, "weights", Role::input, file != nullptr ? *file : device_blob_.whole());
        }
        args_.weights = weights_ != nullptr ? weights_->tensor() : device_blob_.place(handle(), false);
        const auto describe = [&](const char* name, cw_dtype dtype, const Sizes& values, cw_tensor& tensor) {
            const Operand& operand = integers(setup, name, dtype, values);
            if (operand.values().count() != std::ssize(values)) {
                throw BadInput(std::string(name) + " must have " + std::to_string(values.size()) + " elements");
            }
            tensor = operand.tensor();
            return &operand;
        };
        table_offsets_ = describe("table_offsets", CW_I64, offsets, args_.table_offsets);
        row_types_ = describe("row_types", CW_U8, types, args_.row_types);
        column_offsets_ = describe("column_offsets", CW_I32, columns, args_.column_offsets);
        if (options.flag("row_counts", file == nullptr || setup.file("rows") != nullptr)) {
            rows_ = describe("rows", CW_I64, stored_rows_, args_.rows);
        }
        if (remap_offsets_ != nullptr &&
            (setup.file("original_rows") != nullptr || (rows_ != nullptr && file == nullptr))) {
            originals_ = describe("original_rows", CW_I64, original_rows_, args_.original_rows);
        }
        if (host_blob_.bytes() == 0) return;
        args_.host_weights = host_blob_.place(handle(), true);
        placements_ = describe("placements", CW_I32, placements, args_.placements);
        if (options.has("cache_hits")) make_cache(setup, shapes);
    }

    // The cache's rows differ from the tables', so the result shows which was read.
    void make_cache(Setup& setup, const std::vector<RowShape>& shapes) {
        constexpr int64_t slots_a_feature = 8;
        const double hits = setup.options.number("cache_hits", 0);
        const double bad = setup.options.number("bad", 0);
        const int64_t width = std::ranges::max(shapes, {}, &RowShape::bytes).stride(args_.row_alignment);
        Array rows(CW_U8, {slots_a_feature * features_, width});
        for (int64_t slot = 0; slot < rows.sizes()[0] && !setup.shapes_only; ++slot)
            shapes[slot / slots_a_feature].fill(rows.bytes() + slot * width, random());
        Sizes locations = setup.shapes_only ? Sizes{} : features_of_positions();
        for (int64_t& location : locations) {
            location = location >= 0 && random().chance(hits)
                           ? location * slots_a_feature + random().integer(0, slots_a_feature - 1)
                           : -1;
            if (random().chance(bad)) location = random().pick<int64_t>({-2, rows.sizes()[0]});
        }
        cache_ = &add(setup, "cache", Role::input, std::move(rows));
        locations_ =
            &integers(setup, "cache_locations", CW_I32, locations, Role::input, "location_dtype", index_count());
        args_.cache = cache_->tensor();
        args_.cache_locations = locations_->tensor();
    }

    [[nodiscard]] Table table_of(int64_t feature) const {
        const auto entry = [&](const Operand* operand, int64_t fallback = 0) {
            return operand != nullptr ? operand->values().integer_at(feature) : fallback;
        };
        const int64_t first = entry(column_offsets_);
        const int64_t end = column_offsets_->values().integer_at(feature + 1);
        const bool has_columns = pools() ? first >= 0 && first < end && end <= columns_ : end - first == columns_;
        Table table = {{entry(row_types_), has_columns ? end - first : 0},
                       first,
                       entry(placements_),
                       entry(table_offsets_),
                       0,
                       INT64_MAX};
        const bool is_on_device = table.placement == CW_PLACEMENT_DEVICE;
        int64_t table_end = is_on_device ? args_.weights.sizes[0] : host_blob_.bytes();
        for (int64_t other = 0; rows_ == nullptr && other < features_; ++other) {
            const int64_t start = table_offsets_->values().integer_at(other);
            const int64_t placement = placements_ != nullptr ? placements_->values().integer_at(other) : 0;
            if (start > table.offset && (placement == CW_PLACEMENT_DEVICE) == is_on_device) {
                table_end = std::min(table_end, start);
            }
        }
        if (has_columns && table.shape.bits() != 0 && table.offset >= 0) {
            table.rows =
                std::min(entry(rows_, INT64_MAX), (table_end - table.offset) / table.shape.stride(args_.row_alignment));
        }
        if (remap_array_ != nullptr && is_pruned(feature))
            table.original_rows = remap_range(feature).second - remap_range(feature).first;
        table.original_rows = entry(originals_, table.original_rows);
        return table;
    }

    [[nodiscard]] Found find(const Table& table, int64_t feature, int64_t position) const {
        bool bad = false;
        const auto checked = [&](int64_t index, int64_t rows) -> int64_t {
            if (index == -1 || (index >= 0 && index < rows)) return index;
            bad = true;
            return args_.bad_index == CW_BAD_INDEX_ROW_ZERO && rows > 0 ? 0 : -1;
        };
        int64_t index = indices_->values().integer_at(position);
        if (remap_offsets_ != nullptr) index = remapped(feature, checked(index, table.original_rows));
        index = checked(index, table.rows);
        if (index == -1) return {nullptr, bad};

        if (table.placement == CW_PLACEMENT_HOST_CACHED && cache_ != nullptr) {
            const int64_t slot = locations_->values().integer_at(position);
            const Sizes& sizes = cache_->values().sizes();
            if (slot >= 0 && slot < sizes[0]) return {cache_->values().bytes() + slot * sizes[1], bad};
            bad = bad || slot != -1;
        }
        const int64_t offset = table.offset + index * table.shape.stride(args_.row_alignment);
        if (table.placement != CW_PLACEMENT_DEVICE) return {host_blob_.row_at(offset), bad};
        return {weights_ != nullptr ? weights_->values().bytes() + offset : device_blob_.row_at(offset), bad};
    }

    [[nodiscard]] int64_t offset(int64_t bag) const {
        const bool moved = bag == features_ * batch_ && bag != 0 && args_.bad_index == CW_BAD_INDEX_ROW_ZERO;
        return moved ? index_count() : offsets_->values().integer_at(bag);
    }

    [[nodiscard]] std::pair<int64_t, int64_t> positions(int64_t first_bag, int64_t end_bag) const {
        const int64_t begin = std::clamp<int64_t>(offset(first_bag), 0, index_count());
        return {begin, std::clamp(offset(end_bag), begin, index_count())};
    }

    // Of the positions from `begin` to `end`, for the output from element `first` on.
    void expect_sum(const Table& table, int64_t feature, int64_t begin, int64_t end, int64_t first) {
        std::vector<Sum> sums(pools() ? table.shape.dimension : columns_);
        const auto length = static_cast<double>(end - begin);
        for (int64_t position = begin; position < end; ++position) {
            const char* row = find(table, feature, position).row;
            const double given = index_weights_ != nullptr && pools() ? index_weights_->values().at(position) : 1;
            const double weight = args_.pooling == CW_POOLING_MEAN ? given / length : given;
            for (int64_t column = 0; row != nullptr && column < table.shape.dimension; ++column) {
                const auto [value, magnitude] = table.shape.element(row, column, fp8_);
                sums[column].value += weight * value;
                // Roundings to nearest add up like a random walk. One row alone is rounded once, with its output.
                if (pools()) sums[column].error += 0x1p-24 * (4 + 2 * std::sqrt(length)) * std::abs(weight) * magnitude;
                sums[column].error += pools() ? 0x1p-140 : 0; // a code times a weighted scale that underflows
                if (!pools() && args_.out.dtype != CW_F32) sums[column].error = 0x1p-24 * std::abs(value);
            }
        }
        if (trailer_ != 0) return void(coded_.emplace_back(first, std::move(sums)));
        for (const Sum& sum : sums) out_->expect(first++, sum.value, sum.error);
    }

    [[nodiscard]] int64_t count_request_faults() const {
        if (args_.bad_index != CW_BAD_INDEX_STRICT || out_->values().count() == 0) return 0;
        int64_t count = count_bad_features() + (pools() && column_offsets_->values().integer_at(0) != 0 ? 1 : 0);
        const auto [begin, end] = positions(0, features_ * batch_);
        for (int64_t position = 0; position < index_count(); ++position) {
            if ((position < begin || position >= end) && indices_->values().integer_at(position) != -1) ++count;
        }
        return count;
    }

    [[nodiscard]] int64_t count_bad(const std::vector<Table>& tables) const {
        int64_t count = count_request_faults();
        for (int64_t feature = 0; feature < features_ && batch_ != 0; ++feature) {
            const int64_t step = pools() ? 1 : batch_;
            if (pools() && tables[feature].shape.dimension == 0) ++count;
            for (int64_t bag = feature * batch_; bag < (feature + 1) * batch_; bag += step) {
                const auto [begin, end] = positions(bag, bag + step);
                const Array& given = offsets_->values();
                if (pools() && (begin != given.integer_at(bag) || end != given.integer_at(bag + 1))) ++count;
                if (pools() && tables[feature].shape.dimension == 0) continue;
                for (int64_t position = begin; position < end; ++position)
                    count += find(tables[feature], feature, position).bad ? 1 : 0;
            }
        }
        return count;
    }

    void reference() override {
        std::vector<Table> tables(features_);
        for (int64_t feature = 0; feature < features_; ++feature) tables[feature] = table_of(feature);
        if (bad_count_ != nullptr)
            bad_count_->expect(0, bad_count_->values().at(0) + static_cast<double>(count_bad(tables)));
        if (trailer_ != 0) out_->allow_unwritten();

        const int64_t width = args_.out.sizes[1];
        const double row_cost = 30.0 * static_cast<double>(columns_);
        if (!pools()) {
            for (const int64_t position : sample(index_count(), 3 * row_cost)) {
                int64_t feature = 0;
                while (feature < features_ && offset((feature + 1) * batch_) <= position) ++feature;
                const bool inside = feature < features_ && offset(0) <= position;
                expect_sum(tables[inside ? feature : 0], feature, position, position + (inside ? 1 : 0),
                           position * width);
            }
            return;
        }
        const int64_t bags = features_ * batch_;
        const double mean_length = static_cast<double>(index_count()) / static_cast<double>(std::max<int64_t>(bags, 1));
        for (const int64_t bag : sample(bags, (2 + mean_length) * row_cost / static_cast<double>(features_))) {
            const int64_t feature = bag / batch_;
            const Table& table = tables[feature];
            if (table.shape.dimension == 0) {
                out_->allow_unwritten();
                continue;
            }
            const auto [begin, end] = positions(bag, bag + 1);
            expect_sum(table, feature, begin, end, bag % batch_ * width + table.column + trailer_ * feature);
        }
    }

    cw_embedding_lookup_args args_;
    Fp8 fp8_;
    int64_t columns_ = 0;
    int64_t trailer_ = 0;
    Blob device_blob_;
    Blob host_blob_;
    const Operand* weights_ = nullptr; // null if the blob is large
    const Operand* table_offsets_ = nullptr;
    const Operand* row_types_ = nullptr;
    const Operand* column_offsets_ = nullptr;
    const Operand* rows_ = nullptr;
    const Operand* originals_ = nullptr;
    const Operand* placements_ = nullptr;
    const Operand* cache_ = nullptr;
    const Operand* locations_ = nullptr;
    const Operand* index_weights_ = nullptr;
    Operand* out_ = nullptr;
    Operand* bad_count_ = nullptr;
    std::vector<std::pair<int64_t, std::vector<Sum>>> coded_;
};

const bool registered = define<Lookup>("embedding_lookup");

} // namespace
} // namespace problems::embedding
