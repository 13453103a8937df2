#include "problems/attention/attention.hpp"

#include <algorithm>
#include <array>

#include "problems/dot.hpp"

namespace problems::attention {
namespace {

std::array<uint32_t, 4> philox_7(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
    for (int round = 0; round < 7; ++round) {
        const uint64_t low = counter[0] * uint64_t{0xD2511F53};
        const uint64_t high = counter[2] * uint64_t{0xCD9E8D57};
        counter = {static_cast<uint32_t>(high >> 32 ^ counter[1] ^ key[0]), static_cast<uint32_t>(high),
                   static_cast<uint32_t>(low >> 32 ^ counter[3] ^ key[1]), static_cast<uint32_t>(low)};
        key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
    }
    return counter;
}

// A file's bias keeps every digit that an f32 score could use.
cw_dtype bias_type(Setup& setup, cw_dtype of_queries) {
    const Array* file = setup.file("bias");
    if (file == nullptr || file->dtype() == of_queries || setup.options.has("bias_dtype"))
        return setup.options.dtype("bias_dtype", of_queries);
    if (file->dtype() == CW_BOOL) return CW_BOOL;
    if (is_floating(file->dtype())) return CW_F32;
    throw BadInput(std::string("the file for bias is of ") + cw_dtype_name(file->dtype()) +
                   ": give bias_dtype=bool if it is a mask, or bias_dtype=f32 if it is to be added");
}

} // namespace

WeightedSum::WeightedSum(int64_t size, cw_dtype dtype, double smallest)
    : columns_(size), roundoff_(dtype == CW_F32 ? 0x1p-24 : (dtype == CW_F16 ? 0x1p-11 : 0x1p-8)),
      smallest_weight_(std::max(smallest, dtype == CW_F16 ? 0x1p-25 : 0x1p-120)), smallest_value_(smallest),
      largest_weight_(range_of(dtype).largest) {}

void WeightedSum::add(double weight, double weight_error, const float* row) {
    overflows_ = overflows_ || !(std::abs(weight) + weight_error <= largest_weight_);
    for (Column& column : columns_) {
        const double value = *row++;
        const double term = weight * value;
        column.sum += term;
        column.magnitude += std::abs(term);
        column.squares += term * term;
        column.error +=
            (weight_error * (1 + roundoff_) + std::min(std::abs(weight), smallest_weight_)) * std::abs(value);
        if (std::abs(value) < smallest_value_) column.error += std::abs(term);
        if (std::abs(term) < 0x1p-100 && term != 0) column.error += smallest_value_ != 0 ? 0x1p-126 : 0x1p-149;
    }
}

void WeightedSum::expect(Operand& output, int64_t first_index, double factor) const {
    if (overflows_) return output.allow_unwritten();
    for (const Column& column : columns_) {
        // The weights' roundings add up like a random walk, whose steps have a deviation under 0.58 roundoffs.
        const double rounding = roundoff_ * std::min(column.magnitude, 4 * std::sqrt(column.squares));
        output.expect(first_index++, factor * column.sum,
                      std::abs(factor) * (rounding + column.error + 0x1p-18 * column.magnitude));
    }
}

Attention::Span Attention::Side::of(int64_t batch) const {
    Span span{0, rows, rows};
    if (!starts.empty()) {
        span.first = std::clamp<int64_t>(starts[batch], 0, rows);
        span.length = span.room = std::min(std::clamp(starts[batch + 1], span.first, rows) - span.first, longest);
    }
    if (!lengths.empty()) span.length = std::clamp<int64_t>(lengths[batch], 0, span.room);
    return span;
}

bool Attention::Side::is_bad(int64_t batch) const {
    const int64_t first = starts.empty() ? 0 : starts[batch];
    const int64_t end = starts.empty() ? rows : starts[batch + 1];
    const int64_t length = lengths.empty() ? 0 : lengths[batch];
    return first < 0 || end > rows || end - first > longest || length < 0 || length > end - first;
}

int64_t Attention::Side::row(int64_t batch, int64_t head, int64_t line) const {
    return ((starts.empty() ? batch : 0) * heads + head) * rows + of(batch).first + line;
}

Attention::Attention(Setup& setup) : BulkProblem(setup), args_(crosswave::make_args<cw_attention_args>()) {
    Options& options = setup.options;
    add_sequences(setup);
    size_ = setup.size("size", 64, {{"q", 3}, {"k", 3}, {"v", 3}});
    value_size_ = setup.size("value_size", size_, {{"v", 3}});
    group_ = queries_.heads / std::max<int64_t>(keys_.heads, 1);
    const cw_dtype dtype = setup.float_type(CW_BF16, {"q", "k", "v"});
    smallest_kept_ = smallest_kept(handle(), dtype);

    args_.q = input(setup, "q", dtype, sizes_of(queries_, size_), -2, 2).tensor();
    args_.scale = static_cast<float>(options.number("scale", NAN));
    scale_ = std::isnan(args_.scale) ? 1 / std::sqrt(std::max<int64_t>(size_, 1)) : args_.scale;
    args_.window_left = options.integer("left", CW_WINDOW_UNBOUNDED);
    args_.window_right = options.integer("right", options.flag("causal") ? 0 : CW_WINDOW_UNBOUNDED);
    if (options.choice("diagonal", {"top_left", "bottom_right"}) != "top_left")
        args_.diagonal = CW_DIAGONAL_BOTTOM_RIGHT;
    args_.softcap = static_cast<float>(options.number("softcap", 0));
    add_cache(setup, options.dtype("cache_dtype", dtype));
    if (options.flag("sinks", setup.file("sinks") != nullptr))
        sinks_ = &optional_input(setup, "sinks", CW_F32, {queries_.heads}, -INFINITY, -2, 6);
    args_.sinks = tensor_of(sinks_);
    add_bias(setup);
    add_dropout(setup);
}

void Attention::add_sequences(Setup& setup) {
    const int64_t length = setup.size("length", 128);
    queries_.heads = setup.size("heads", 2, {{"q", 1}, {"k", 1}});
    keys_.heads = setup.size("key_heads", queries_.heads, {{"k", 1}, {"v", 1}});
    batches_ = setup.options.has("batch") ? setup.size("batch", 1) : -1;
    const auto settle_batches = [&](int64_t batches, const std::string& key) {
        if (batches_ >= 0 && batches != batches_) {
            throw BadInput(key + " describes " + std::to_string(batches) + " sequences, but the batch is " +
                           std::to_string(batches_));
        }
        batches_ = batches;
    };
    const auto read = [&](Side& side, const std::string& one, const std::string& many,
                          const std::vector<Setup::Axis>& axes) {
        side.starts = setup.options.integers(one + "_starts");
        side.lengths = setup.options.integers(one + "_lengths");
        side.longest = side.rows = setup.size(many, side.starts.empty() ? length : side.starts.back(), axes);
        if (!side.lengths.empty()) settle_batches(std::ssize(side.lengths), one + "_lengths");
        if (side.starts.empty()) return;
        settle_batches(std::ssize(side.starts) - 1, one + "_starts");
        int64_t longest = 1;
        for (int64_t batch = 0; batch < batches_; ++batch) longest = std::max(longest, side.of(batch).room);
        side.longest = setup.size("max_" + many, longest);
    };
    read(queries_, "query", "queries", {{"q", 2}});
    read(keys_, "key", "keys", {{"k", 2}, {"v", 2}});
    if (batches_ < 0) batches_ = setup.size("batch", 1, {{"q", 0}, {"page_table", 0}, {"k", 0}, {"v", 0}});
    page_size_ = setup.size("page_size", 0, {{setup.file("page_table") != nullptr ? "k" : "", 2}});
    if (keys_.lengths.empty() && (page_size_ != 0 || setup.options.has("least_keys"))) {
        const int64_t least = std::min(setup.size("least_keys", keys_.rows), keys_.rows);
        for (int64_t batch = 0; batch < batches_; ++batch) keys_.lengths.push_back(random().integer(least, keys_.rows));
    }

    args_.query_starts = add_integers(setup, "query_starts", CW_I32, queries_.starts);
    args_.key_starts = add_integers(setup, "key_starts", CW_I32, keys_.starts);
    args_.query_lengths = add_integers(setup, "query_lengths", CW_I32, queries_.lengths);
    args_.key_lengths = add_integers(setup, "key_lengths", CW_I32, keys_.lengths);
    args_.max_queries = queries_.longest;
    args_.max_keys = keys_.longest;
    if (setup.options.flag("bad_count")) bad_count_ = &add(setup, "bad_count", Role::updated, integers(CW_I64, {1000}));
    args_.bad_count = tensor_of(bad_count_);
}

// Each sequence keeps 40 to 100% of its keys, as a model would mask them.
Array Attention::padding_mask(const Setup& setup, cw_dtype dtype, const Sizes& sizes, const std::string& padding) {
    Array mask(dtype, sizes);
    const int64_t queries = sizes[2], keys = sizes[3];
    int64_t kept = 0;
    for (int64_t row = 0; row * keys < mask.count() && !setup.shapes_only; ++row) {
        if (row % queries == 0) kept = random().integer(keys * 2 / 5, keys);
        const int64_t first = padding == "right" ? 0 : keys - kept;
        const int64_t end = padding == "left_causal" ? keys - queries + row % queries + 1 : first + kept;
        for (int64_t key = 0; key < keys; ++key) {
            const bool shown = key >= first && key < end;
            mask.set(row * keys + key, dtype == CW_BOOL ? shown : (shown ? 0 : -HUGE_VAL));
        }
    }
    return mask;
}

// A mask hides a third of the keys at random, and in some rows the first half or all of them.
Array Attention::random_bias(Setup& setup, cw_dtype dtype, const Sizes& sizes) {
    const std::string padding = setup.options.choice("padding", {"none", "right", "left", "left_causal"});
    if (padding != "none") return padding_mask(setup, dtype, sizes, padding);
    const bool is_bool = dtype == CW_BOOL;
    Array bias = is_bool ? Array(dtype, sizes) : values(setup, "bias", dtype, sizes, -2, 2);
    if (!is_bool && !setup.options.has("masked")) return bias;

    double hidden = 0;
    if (!is_bool)
        hidden =
            setup.options.text("masked", "") == "lowest" ? -range_of(dtype).largest : setup.options.number("masked", 0);
    const int64_t keys = sizes.back();
    for (int64_t first = 0; first < bias.count() && !setup.shapes_only; first += keys) {
        const int64_t leading = random().chance(0.4) ? keys / random().integer(1, 2) : 0;
        for (int64_t key = 0; key < keys; ++key) {
            const bool hides = key < leading || random().chance(0.3);
            if (hides || is_bool) bias.set(first + key, hides ? hidden : 1);
        }
    }
    return bias;
}

void Attention::add_bias(Setup& setup) {
    const std::string shape =
        setup.options.choice("bias", {"none", "bhss", "1hss", "b1ss", "11ss", "b11s", "1h1s", "bhs1", "1h11"});
    if (shape != "none" || setup.file("bias") != nullptr) {
        Sizes sizes = {batches_, queries_.heads, queries_.longest, keys_.longest};
        for (size_t axis = 0; axis < sizes.size(); ++axis) sizes[axis] = shape[axis] == '1' ? 1 : sizes[axis];
        if (setup.file("bias") != nullptr) sizes = setup.file("bias")->sizes();
        const cw_dtype dtype = bias_type(setup, args_.q.dtype);
        bias_ = has_files() ? &optional_input(setup, "bias", dtype, sizes, dtype == CW_BOOL ? 1 : 0)
                            : &add(setup, "bias", Role::input, random_bias(setup, dtype, sizes));
    }
    const std::string alibi = setup.options.choice("alibi", {"none", "heads", "batches"});
    if (const Array* file = setup.file("alibi_slopes"); file != nullptr || alibi != "none") {
        const bool by_batch = alibi == "none" ? file->sizes().size() == 2 : alibi == "batches";
        const Sizes sizes = by_batch ? Sizes{batches_, queries_.heads} : Sizes{queries_.heads};
        slopes_ = &optional_input(setup, "alibi_slopes", CW_F32, sizes, 0, 0, 0.1);
    }
    args_.bias = tensor_of(bias_);
    args_.alibi_slopes = tensor_of(slopes_);
}

void Attention::add_dropout(Setup& setup) {
    args_.dropout = static_cast<float>(setup.options.number("dropout", 0));
    args_.seed = seed_ = random().bits();
    args_.offset = offset_ = random().bits();
    if (!setup.options.flag("device_seed")) return;
    args_.seed = 0;
    args_.offset = 3;
    args_.device_seed = add_integers(setup, "device_seed", CW_I64, {static_cast<int64_t>(seed_)});
    args_.device_offset = add_integers(setup, "device_offset", CW_I64, {static_cast<int64_t>(offset_ - 3)});
}

cw_tensor Attention::add_integers(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& values) {
    if (values.empty()) return {};
    return add(setup, name, Role::input, integers(dtype, values)).tensor();
}

Sizes Attention::sizes_of(const Side& side) const {
    return {side.starts.empty() ? batches_ : 1, side.heads, side.rows};
}

Sizes Attention::sizes_of(const Side& side, int64_t size) const {
    Sizes sizes = sizes_of(side);
    sizes.push_back(size);
    return sizes;
}

Operand& Attention::output_of(Setup& setup, const std::string& name, const Side& side, cw_dtype dtype,
                              const Sizes& sizes) {
    Operand& operand = output(setup, name, dtype, sizes);
    if (!side.starts.empty()) operand.allow_unwritten(); // rows of no sequence
    return operand;
}

void Attention::widen_inputs() { q_ = operand("q").values().floats(); }

const float* Attention::q_row(const Position& at) const {
    return q_.data() + queries_.row(at.batch, at.head, at.query) * size_;
}

const float* Attention::k_row(const Position& at) const { return row_in(k_, at, size_); }
const float* Attention::v_row(const Position& at) const { return row_in(v_, at, value_size_); }

Value Attention::dot(const float* first, const float* second, int64_t size) const {
    const Dot product = Dot::of(first, second, size, smallest_kept_);
    // Equal terms round alike, so their errors grow with their number instead of cancelling.
    const auto is_constant = [&](const float* row) { return size > 1 && std::equal(row + 1, row + size, row); };
    if (is_constant(first) && is_constant(second)) return {product.sum, product.error(size)};
    return {product.sum, 0x1p-21 * product.magnitude + product.flushable};
}

int64_t Attention::diagonal(int64_t batch) const {
    return args_.diagonal == CW_DIAGONAL_BOTTOM_RIGHT ? keys_.of(batch).length - queries_.of(batch).length : 0;
}

bool Attention::is_in_band(const Position& at) const {
    const int64_t distance = at.key - at.query - diagonal(at.batch);
    return at.query < queries_.of(at.batch).length && at.key < keys_.of(at.batch).length &&
           (args_.window_left < 0 || -distance <= args_.window_left) &&
           (args_.window_right < 0 || distance <= args_.window_right);
}

Value Attention::score(const Position& at) const {
    if (!is_in_band(at)) return {-INFINITY, 0};
    const Value product = dot(q_row(at), k_row(at), size_);
    double bias = 0;
    if (bias_ != nullptr) {
        const Sizes& sizes = bias_->values().sizes();
        const int64_t position[] = {at.batch, at.head, at.query, at.key};
        int64_t index = 0;
        for (size_t axis = 0; axis < sizes.size(); ++axis)
            index = index * sizes[axis] + position[4 - sizes.size() + axis] % sizes[axis];
        bias = bias_->values().at(index);
        if (bias_->values().dtype() == CW_BOOL) bias = bias != 0 ? 0 : -INFINITY;
        if (bias == -INFINITY) return {-INFINITY, 0};
    }
    double alibi = 0;
    if (slopes_ != nullptr) {
        const double slope = slopes_->values().at((at.batch * queries_.heads + at.head) % slopes_->values().count());
        alibi = slope * static_cast<double>(std::abs(at.key - at.query - diagonal(at.batch)));
    }
    double scaled = scale_ * product.value;
    double error = std::abs(scale_) * product.error + 0x1p-21 * std::abs(scaled);
    if (const double cap = args_.softcap; cap != 0) {
        const double nearest = std::max(std::abs(scaled) - error, 0.0); // to zero, where the cap is steepest
        scaled = cap * std::tanh(scaled / cap);
        error = std::min(error / std::pow(std::cosh(nearest / cap), 2), 2 * cap) + 0x1p-19 * std::abs(scaled);
    }
    if (std::abs(bias) <= coarse_score) return {scaled + bias - alibi, error + 0x1p-21 * (1 + std::abs(bias) + alibi)};

    // Scores are f32, so a large bias swallows the product's last digits, or all of them and their error too.
    const auto rounded = [&](double term) { return round_to(CW_F32, round_to(CW_F32, term + bias) - alibi); };
    const double value = rounded(scaled);
    return {value, std::max(rounded(scaled + error) - value, value - rounded(scaled - error)) + 0x1p-21 * coarse_score};
}

Value Attention::cap_slope(const Position& at, double lse) const {
    const double cap = args_.softcap;
    if (cap == 0) return {1, 0};
    const Value product = dot(q_row(at), k_row(at), size_);
    const double argument = std::abs(scale_ * product.value) / cap;
    const double spread = std::abs(scale_) * product.error / cap + 0x1p-21 * argument;
    const auto slope = [](double value) { return std::pow(std::cosh(std::max(value, 0.0)), -2); };
    // The tuned kernels take the capped score back from its probability.
    const double recovering = 0x1p-18 * (1 + std::min(std::abs(lse), coarse_score) / std::max(cap, 1.0));
    return {slope(argument), slope(argument - spread) - slope(argument + spread) + recovering};
}

std::vector<Value> Attention::scores(Position at) const {
    std::vector<Value> row;
    for (at.key = 0; at.key < keys_.of(at.batch).length; ++at.key) row.push_back(score(at));
    if (sinks_ != nullptr)
        row.push_back(
            {sinks_->values().at(at.head), 0x1p-21 * (1 + std::min(std::abs(sinks_->values().at(at.head)), 0x1p127))});
    return row;
}

void Attention::expect_bad_count() {
    if (bad_count_ == nullptr) return;
    const bool writes = std::ranges::any_of(
        operands(), [](const Operand& each) { return each.role() == Role::output && each.values().count() != 0; });
    const bool reads = queries_.heads != 0 && queries_.longest != 0 && writes;
    double count = bad_count_->values().at(0);
    for (int64_t batch = 0; reads && batch < batches_; ++batch)
        count +=
            (queries_.is_bad(batch) ? 1 : 0) + (keys_.is_bad(batch) ? 1 : 0) + static_cast<double>(bad_in_cache(batch));
    bad_count_->expect(0, count);
}

double Attention::kept(const Position& at) const {
    if (args_.dropout == 0) return 1;
    const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
    const auto draws =
        philox_7({low(at.key / 8), low(at.query), low(at.batch * queries_.heads + at.head), low(offset_)},
                 {low(seed_), low((seed_ >> 32) + (offset_ >> 32))});
    const auto draw = static_cast<uint16_t>(draws[at.key % 8 / 2] >> at.key % 2 * 16);
    return draw >= std::lround(args_.dropout * 65536.0) ? 1 / (1 - double{args_.dropout}) : 0;
}

void Attention::for_sampled_rows(const Side& side, int64_t Position::* line, double operations,
                                 const std::function<void(Position)>& visit) {
    for (const int64_t index : sample(batches_ * side.heads * side.longest, operations)) {
        Position at{index / side.longest / side.heads, index / side.longest % side.heads, 0, 0};
        at.*line = index % side.longest;
        if (at.*line < side.of(at.batch).room) visit(at);
    }
}

double Attention::visible_scores() const {
    int64_t count = 0;
    for (int64_t batch = 0; batch < batches_; ++batch) {
        const int64_t keys = keys_.of(batch).length;
        for (int64_t query = 0; query < queries_.of(batch).length; ++query) {
            const int64_t middle = query + diagonal(batch);
            const int64_t first = args_.window_left >= 0 ? std::max<int64_t>(middle - args_.window_left, 0) : 0;
            const int64_t end =
                args_.window_right >= 0 ? std::min(middle + 1, keys - args_.window_right) + args_.window_right : keys;
            count += std::max<int64_t>(end - first, 0);
        }
    }
    return static_cast<double>(count) * static_cast<double>(queries_.heads);
}

} // namespace problems::attention
