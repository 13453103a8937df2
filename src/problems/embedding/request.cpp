#include "problems/embedding/request.hpp"

#include <algorithm>
#include <array>

namespace problems::embedding {
namespace {

// MLPerf's DLRM v2 on the Criteo terabyte data.
constexpr std::array<int64_t, 26> dlrm_rows = {40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
                                               40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
                                               14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};
constexpr std::array<int64_t, 26> dlrm_lengths = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                                  6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

// Rank r is drawn in proportion to the integral of x^-alpha from r + 1/2 to r + 3/2, and a prime scatters the ranks.
class RowSampler {
  public:
    RowSampler(int64_t rows, double alpha)
        : rows_(rows), power_(1 - alpha), first_(std::pow(0.5, power_)),
          last_(std::pow(static_cast<double>(rows) + 0.5, power_)) {}

    // A skewed bag holds no row twice, as in FBGEMM's benchmarks, if the table has rows to spare.
    int64_t draw(Random& random, const Sizes& bag) const {
        if (power_ >= 0) return random.integer(0, rows_ - 1);
        const bool distinct = std::ssize(bag) < std::min<int64_t>(rows_ / 2, 256);
        for (int attempt = 0;; ++attempt) {
            const auto rank = static_cast<int64_t>(std::pow(random.uniform(last_, first_), 1 / power_) - 0.5);
            const auto row =
                static_cast<int64_t>(__int128_t{std::clamp<int64_t>(rank, 0, rows_ - 1)} * 2654435761 % rows_);
            if (!distinct || attempt == 100 || std::ranges::find(bag, row) == bag.end()) return row;
        }
    }

  private:
    int64_t rows_;
    double power_;
    double first_;
    double last_;
};

cw_tensor host_tensor(const Array& array) { return crosswave::tensor(array.bytes(), array.dtype(), array.sizes()); }

} // namespace

Request::Request(Setup& setup, const std::string& remap, Roles roles, const std::string& counted_by, int extra)
    : Problem(setup) {
    Options& options = setup.options;
    const bool dlrm = options.choice("model", {"none", "dlrm"}) == "dlrm";
    const Array* counted = setup.file(counted_by);
    features_ = setup.size("tables", counted != nullptr ? counted->count() - extra : dlrm ? std::ssize(dlrm_rows) : 4);
    if (features_ == 0) throw BadInput("tables is 0: there must be at least one");
    const Array* offsets = setup.file("offsets");
    const int64_t file_batch = offsets != nullptr ? std::max<int64_t>(offsets->count() - 1, 0) / features_ : 16;
    batch_ = setup.size("batch", file_batch);
    if (offsets != nullptr && batch_ != file_batch) {
        throw BadInput("batch is " + std::to_string(batch_) + ": the file for offsets has " +
                       std::to_string(file_batch));
    }
    element_count({features_, batch_, 64}); // refuses absurd sizes

    stored_rows_ =
        per_feature("rows", options.integers("rows", dlrm ? Sizes(dlrm_rows.begin(), dlrm_rows.end()) : Sizes{100}), 1);
    pruned_features_ = per_feature("pruned", remap == "none" ? Sizes{0} : options.integers("pruned", {1}), 0);
    if (remap == "hashmap") first_key_ = setup.size("first_key", 0);
    for (int64_t feature = 0; feature < features_; ++feature) {
        const int64_t rows = element_count({stored_rows_[feature]});
        original_rows_.push_back(pruned_features_[feature] != 0 ? first_key_ + 2 * rows : rows);
    }
    const Sizes lengths = options.integers("length", dlrm ? Sizes(dlrm_lengths.begin(), dlrm_lengths.end()) : Sizes{5});
    make_bags(setup, per_feature("length", lengths, 0), roles);
    if (remap != "none") make_remap(setup, remap == "hashmap");
}

Sizes Request::per_feature(const std::string& key, const Sizes& list, int64_t least) const {
    if (list.empty() || *std::ranges::min_element(list) < least) {
        throw BadInput(key + " is " + to_text(list) + ": it must list values of at least " + std::to_string(least));
    }
    Sizes values(features_);
    for (size_t feature = 0; feature < values.size(); ++feature) values[feature] = list[feature % list.size()];
    return values;
}

Operand& Request::integers(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& generated, Role role,
                           const std::string& dtype_key, int64_t length) {
    const Array* file = setup.file(name);
    if (!dtype_key.empty()) dtype = setup.options.dtype(dtype_key, file != nullptr ? file->dtype() : dtype);
    if (dtype == CW_NONE || is_floating(dtype)) throw BadInput(name + " needs an integer type");
    if (setup.shapes_only && file == nullptr && length >= 0) return add(setup, name, role, Array(dtype, {length}));
    return add(setup, name, role,
               file != nullptr ? file->converted(dtype) : problems::integers(CW_I64, generated).converted(dtype));
}

// Of each two neighbouring original indices, one is kept as a stored row and the other is pruned.
int64_t Request::original_index(int64_t feature, int64_t row, bool kept) const {
    if (pruned_features_[feature] == 0) return row;
    return first_key_ + 2 * row + static_cast<int64_t>((Random(row * features_ + feature).bits() + (kept ? 0 : 1)) % 2);
}

void Request::make_bags(Setup& setup, const Sizes& lengths, Roles roles) {
    Options& options = setup.options;
    const bool ragged = options.flag("ragged");
    const int64_t long_bag = setup.size("long_bag", 0);
    const double alpha = options.number("zipf", 0);
    const double absent = options.number("absent", 0);
    const double bad = options.number("bad", 0);
    const double bad_offsets = options.number("bad_offsets", 0);
    const cw_dtype dtype = setup.file("indices") == nullptr ? options.dtype("index_dtype", CW_I32) : CW_I32;
    const int64_t far = dtype == CW_I64 ? int64_t{1} << 32 : INT32_MIN; // plus a row, it narrows to that row

    int64_t expected = long_bag;
    for (const int64_t length : lengths) expected = element_count({expected + element_count({batch_, length})});
    const bool generates = !setup.shapes_only || std::max(expected, features_ * batch_) <= 1 << 16;

    Sizes indices;
    Sizes offsets = {0};
    Sizes bag;
    for (int64_t feature = 0; generates && feature < features_; ++feature) {
        const RowSampler sampler(stored_rows_[feature], alpha);
        element_count({batch_, std::max(lengths[feature], long_bag / std::max<int64_t>(batch_, 1)), 64});
        for (int64_t sample = 0; sample < batch_; ++sample) {
            int64_t length = ragged ? random().integer(0, 2 * lengths[feature]) : lengths[feature];
            if (long_bag != 0 && feature == features_ / 2 && sample == batch_ / 2) length = long_bag;
            for (bag.clear(); std::ssize(bag) < length;) {
                const int64_t row = bag.emplace_back(sampler.draw(random(), bag));
                int64_t index = original_index(feature, row, true);
                if (absent > 0 && random().chance(absent)) {
                    index = pruned_features_[feature] != 0 && random().chance(0.8) ? original_index(feature, row, false)
                                                                                   : -1;
                }
                if (bad > 0 && random().chance(bad))
                    index = random().pick<int64_t>({original_rows_[feature], -2, far + row});
                indices.push_back(index);
            }
            offsets.push_back(std::ssize(indices));
        }
    }
    for (int64_t& offset : offsets) {
        if (bad_offsets > 0 && random().chance(bad_offsets)) {
            offset = random().pick<int64_t>({-3, offset - 9, offset + 9, offset + 30});
        }
    }
    indices_ = &integers(setup, "indices", dtype, indices, roles.indices, "index_dtype", generates ? -1 : expected);
    offsets_ = &integers(setup, "offsets", indices_->values().dtype(), offsets, roles.offsets, "offset_dtype",
                         features_ * batch_ + 1);
}

void Request::make_remap(Setup& setup, bool hashed) {
    Options& options = setup.options;
    const std::string name = hashed ? "hash_table" : "remap_array";
    const Array* file = setup.file(name);
    const cw_dtype dtype = options.dtype("remap_dtype", (file != nullptr ? *file : indices_->values()).dtype());
    if (dtype != CW_I32 && dtype != CW_I64) throw BadInput("remap_dtype must be i32 or i64");
    const double load = hashed ? options.number("load", 0.5) : 0.5;
    if (!(load >= 0.001 && load <= 1)) throw BadInput("load must be 0.001 to 1");
    if (hashed)
        hash_bits_ =
            options.choice("hash_bits", {indices_->values().dtype() == CW_I64 ? "64" : "32", "32", "64"}) == "64" ? 64
                                                                                                                  : 32;

    Sizes keys;
    Sizes rows;
    Sizes key_offsets = {0};
    Sizes offsets = {0};
    for (int64_t feature = 0; feature < features_; ++feature) {
        const int64_t count = pruned_features_[feature] != 0 ? stored_rows_[feature] : 0;
        for (int64_t row = 0; row < count && !setup.shapes_only; ++row) {
            keys.push_back(original_index(feature, row, true));
            rows.push_back(row);
        }
        key_offsets.push_back(std::ssize(keys));
        offsets.push_back(offsets.back() + static_cast<int64_t>(static_cast<double>(count) / load));
    }
    remap_offsets_ = &integers(setup, "remap_offsets", CW_I64, offsets);

    Array map(dtype, hashed ? Sizes{offsets.back(), 2} : Sizes{offsets.back()});
    if (!setup.shapes_only) std::fill_n(map.bytes(), map.byte_count(), -1);
    if (file != nullptr) {
        map = file->converted(dtype);
    } else if (hashed && !setup.shapes_only) {
        const auto vector = [](const Sizes& values) {
            return crosswave::tensor(values.data(), CW_I64, {std::ssize(values)});
        };
        const cw_pruned_hashmap_insert_args args = {sizeof args,         vector(keys),     vector(rows),
                                                    vector(key_offsets), host_tensor(map), vector(offsets),
                                                    hash_bits_};
        crosswave::check(cw_pruned_hashmap_insert(&args));
    } else {
        for (int64_t feature = 0; feature < features_; ++feature) {
            for (int64_t pair = key_offsets[feature]; pair < key_offsets[feature + 1]; ++pair) {
                map.set_integer(offsets[feature] + keys[pair], rows[pair]);
            }
        }
    }
    (hashed ? hash_table_ : remap_array_) = &add(setup, name, Role::input, std::move(map));
}

Sizes Request::features_of_positions() const {
    Sizes features(index_count(), -1);
    const auto start = [&](int64_t feature) {
        return std::clamp<int64_t>(offsets_->values().integer_at(feature * batch_), 0, index_count());
    };
    for (int64_t feature = 0; feature < features_; ++feature) {
        for (int64_t position = start(feature), end = start(feature + 1); position < end; ++position) {
            features[position] = feature;
        }
    }
    return features;
}

int64_t Request::count_bad_features() const {
    const auto is_within = [](const Operand* offsets, int64_t first, int64_t step, int64_t size) {
        const int64_t begin = offsets->values().integer_at(first), end = offsets->values().integer_at(first + step);
        return 0 <= begin && begin <= end && end <= size;
    };
    const Operand* map = hash_table_ != nullptr ? hash_table_ : remap_array_;
    int64_t count = 0;
    for (int64_t feature = 0; feature < features_; ++feature) {
        const bool is_sound = is_within(offsets_, feature * batch_, batch_, index_count()) &&
                              (map == nullptr || is_within(remap_offsets_, feature, 1, map->values().sizes()[0]));
        count += is_sound ? 0 : 1;
    }
    return count;
}

bool Request::is_pruned(int64_t feature) const {
    return remap_offsets_ != nullptr && remap_range(feature).first != remap_range(feature).second;
}

std::pair<int64_t, int64_t> Request::remap_range(int64_t feature) const {
    const int64_t size = (hash_table_ != nullptr ? hash_table_ : remap_array_)->values().sizes()[0];
    const int64_t begin = std::clamp<int64_t>(remap_offsets_->values().integer_at(feature), 0, size);
    return {begin, std::clamp(remap_offsets_->values().integer_at(feature + 1), begin, size)};
}

int64_t Request::remapped(int64_t feature, int64_t index) const {
    if (!is_pruned(feature)) return index;
    const auto [begin, end] = remap_range(feature);
    if (hash_table_ != nullptr) return find_in_hash_table(hash_table_->values(), begin, end, index, hash_bits_);
    return index >= 0 && index < end - begin ? remap_array_->values().integer_at(begin + index) : -1;
}

} // namespace problems::embedding
