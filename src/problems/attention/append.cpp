// New keys and values go to their places in a cache, turned and quantised. docs/paged_attention.md lists the keys.
#include <algorithm>

#include "crosswave/attention.h"
#include "problems/bounded.hpp"
#include "problems/problem.hpp"

namespace problems::attention {
namespace {

class Append : public Problem {
  public:
    explicit Append(Setup& setup) : Problem(setup), args_(crosswave::make_args<cw_cache_append_args>()) {
        Options& options = setup.options;
        starts_ = options.integers("starts");
        tokens_ = setup.size("tokens", starts_.empty() ? 1 : starts_.back(), {{"k", 2}});
        batches_ = starts_.empty() ? setup.size("batch", 2, {{"k", 0}}) : std::ssize(starts_) - 1;
        rows_ = starts_.empty() ? batches_ : 1;
        key_heads_ = setup.size("key_heads", 2, {{"k", 1}});
        const int64_t size = setup.size("size", 64, {{"k", 3}});
        const cw_dtype dtype = setup.float_type(CW_BF16, {"k"});
        if (!starts_.empty()) args_.starts = add(setup, "starts", Role::input, integers(CW_I32, starts_)).tensor();
        add_places(setup);

        const cw_dtype stored = options.dtype("cache_dtype", dtype);
        const bool has_scales = options.flag("cache_scales");
        const auto add_side = [&](const std::string& name, int64_t columns) {
            return Side{&input(setup, name, dtype, {rows_, key_heads_, tokens_, columns}),
                        &add(setup, name + "_cache", Role::updated,
                             values(setup, name + "_cache", stored, {pages_, key_heads_, page_size_, columns})),
                        has_scales
                            ? &optional_input(setup, name + "_scale", CW_F32, {batches_, key_heads_}, 1, 0.01, 0.1)
                            : nullptr};
        };
        k_ = add_side("k", size);
        if (options.flag("v", true)) v_ = add_side("v", setup.size("value_size", size, {{"v", 3}}));
        if (const int64_t heads = setup.size("heads", 0, {{"q", 1}}); heads != 0) {
            q_ = {&input(setup, "q", dtype, {rows_, heads, tokens_, size}),
                  &output(setup, "q_out", dtype, {rows_, heads, tokens_, size})};
            if (!starts_.empty()) q_.destination->allow_unwritten();
        }
        add_rotation(setup, dtype);
        if (options.flag("new_lengths")) new_lengths_ = &output(setup, "new_lengths", CW_I32, {batches_});
        if (options.flag("bad_count")) bad_count_ = &add(setup, "bad_count", Role::updated, integers(CW_I64, {1000}));

        std::tie(args_.k, args_.k_cache, args_.k_scale) = k_.tensors();
        std::tie(args_.v, args_.v_cache, args_.v_scale) = v_.tensors();
        std::tie(args_.q, args_.q_out, std::ignore) = q_.tensors();
        args_.new_lengths = tensor_of(new_lengths_);
        args_.bad_count = tensor_of(bad_count_);
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        double bytes = 0;
        for (const Side& side : {k_, v_, q_}) {
            if (side.source == nullptr) continue;
            const Array& source = side.source->values();
            bytes += static_cast<double>(source.count() *
                                         (source.element_bytes() + side.destination->values().element_bytes()));
        }
        return {bytes, 0};
    }

  private:
    struct Side {
        const Operand* source = nullptr;
        Operand* destination = nullptr;
        const Operand* scales = nullptr;

        [[nodiscard]] std::tuple<cw_tensor, cw_tensor, cw_tensor> tensors() const {
            return {tensor_of(source), tensor_of(destination), tensor_of(scales)};
        }
    };

    // With the key `bad`, that share of the numbers is replaced by one out of range.
    const Operand* add_indices(Setup& setup, const std::string& name, cw_dtype dtype, Sizes numbers, const Sizes& sizes,
                               int64_t limit) {
        numbers.resize(element_count(sizes));
        const double bad_share = setup.options.number("bad", 0);
        for (int64_t& number : numbers)
            number = random().chance(bad_share) ? random().pick({int64_t{-1}, int64_t{-7}, limit}) : number;
        return &add(setup, name, Role::input,
                    setup.file(name) != nullptr ? values(setup, name, dtype, sizes) : integers(dtype, numbers, sizes));
    }

    void add_places(Setup& setup) {
        Options& options = setup.options;
        const std::string placing = options.choice("placing", {"pages", "rows", "slots"});
        const int64_t cached = setup.size("cached", 40);
        page_size_ = setup.size("page_size", placing == "rows" ? cached + tokens_ : 16, {{"k_cache", 2}});
        const int64_t columns = placing == "rows" ? 1 : (cached + tokens_) / std::max<int64_t>(page_size_, 1) + 1;
        pages_ = setup.size("pages", batches_ * columns, {{"k_cache", 0}});
        capacity_ = page_size_ * (placing == "slots" ? pages_ : columns);
        positions_count_ = cached + tokens_;

        Sizes lengths(batches_);
        for (int64_t& length : lengths) length = random().integer(0, cached);
        lengths_ = add_indices(setup, "lengths", CW_I32, lengths, {batches_}, capacity_);
        const cw_dtype index_type = options.dtype("index_dtype", CW_I64);
        if (placing == "pages")
            table_ = add_indices(setup, "page_table", CW_I32, random().shuffled(pages_), {batches_, columns}, pages_);
        if (placing == "slots")
            slots_ = add_indices(setup, "slots", index_type, random().shuffled(capacity_), {rows_, tokens_}, capacity_);
        if (options.flag("positions", setup.file("positions") != nullptr)) {
            Sizes positions(rows_ * tokens_);
            for (int64_t& position : positions) position = random().integer(0, positions_count_ - 1);
            positions_ = add_indices(setup, "positions", index_type, positions, {rows_, tokens_}, positions_count_);
        }
        args_.lengths = lengths_->tensor();
        args_.page_table = tensor_of(table_);
        args_.slots = tensor_of(slots_);
        args_.positions = tensor_of(positions_);
    }

    void add_rotation(Setup& setup, cw_dtype dtype) {
        pairs_ = setup.size("pairs", 0, {{"cos", 1}});
        args_.interleaved = setup.options.flag("interleaved") ? 1 : 0;
        args_.queries_together = setup.options.flag("queries_together") ? 1 : 0;
        const cw_dtype angle_type = setup.options.dtype("angle_dtype", dtype);
        if (pairs_ == 0) return;
        positions_count_ = setup.size("angles", positions_count_, {{"cos", 0}});
        cos_ = &input(setup, "cos", angle_type, {positions_count_, pairs_});
        sin_ = &input(setup, "sin", angle_type, {positions_count_, pairs_});
        args_.cos = cos_->tensor();
        args_.sin = sin_->tensor();
    }

    [[nodiscard]] bool has_position(int64_t position) const {
        return pairs_ == 0 || (position >= 0 && position < positions_count_);
    }

    // A negative position turns nothing.
    [[nodiscard]] Bounded turned(const Array& source, int64_t first, int64_t column, int64_t position) const {
        const double own = source.at(first + column);
        if (position < 0 || column >= 2 * pairs_) return {own};
        const bool is_second = args_.interleaved != 0 ? column % 2 == 1 : column >= pairs_;
        const int64_t distance = args_.interleaved != 0 ? 1 : pairs_;
        const int64_t angle = position * pairs_ + (args_.interleaved != 0 ? column / 2 : column % pairs_);
        const double along = own * cos_->values().at(angle);
        const double across =
            (is_second ? source.at(first + column - distance) : -source.at(first + column + distance)) *
            sin_->values().at(angle);
        return {along + across, 0x1p-23 * (std::abs(along) + std::abs(across))};
    }

    // The cache's page times its size, plus the row; negative if there is none.
    [[nodiscard]] int64_t slot_of(int64_t sequence, int64_t token, int64_t within) const {
        const int64_t length = lengths_->values().integer_at(sequence);
        const int64_t place =
            slots_ != nullptr ? slots_->values().integer_at(token) : (length < 0 ? -1 : length + within);
        if (place < 0 || place >= capacity_) return -1;
        if (slots_ != nullptr) return place;
        const int64_t page =
            table_ != nullptr ? table_->values().integer_at(sequence * table_->values().sizes()[1] + place / page_size_)
                              : sequence;
        return page >= 0 && page < pages_ ? page * page_size_ + place % page_size_ : -1;
    }

    // Calls `visit(head, column, first index of the row, value)`.
    template <class Visit>
    void for_each_value(const Side& side, int64_t token, int64_t position, const Visit& visit) const {
        if (side.source == nullptr) return;
        const Array& source = side.source->values();
        const int64_t heads = source.sizes()[1], size = source.sizes()[3];
        for (int64_t index = 0; index < heads * size; ++index) {
            const int64_t first = ((token / tokens_ * heads + index / size) * tokens_ + token % tokens_) * size;
            visit(index / size, index % size, first, turned(source, first, index % size, position));
        }
    }

    void append(const Side& side, std::vector<bool>& is_written, int64_t sequence, int64_t token, int64_t slot,
                int64_t position) {
        for_each_value(side, token, position, [&](int64_t head, int64_t column, int64_t /*first*/, Bounded value) {
            const Array& cache = side.destination->values();
            const int64_t index =
                ((slot / page_size_ * key_heads_ + head) * page_size_ + slot % page_size_) * cache.sizes()[3] + column;
            if (side.scales != nullptr) {
                const double inverse = 1 / side.scales->values().at(sequence * key_heads_ + head);
                value = times(value, inverse, 0x1p-23 * std::abs(inverse));
            }
            const double largest =
                cache.element_bytes() == 1 && std::isfinite(value.value) ? range_of(cache.dtype()).largest : INFINITY;
            side.destination->expect(index, std::clamp(value.value, -largest, largest),
                                     std::abs(value.value) > largest ? 0 : value.error);
            is_written[index] = true;
        });
    }

    void reference() override {
        std::vector<bool> keys_written(k_.destination->values().count());
        std::vector<bool> values_written(v_.source != nullptr ? v_.destination->values().count() : 0);
        int64_t bad = 0;
        for (int64_t sequence = 0; sequence < batches_; ++sequence) {
            const int64_t first =
                starts_.empty() ? sequence * tokens_ : std::clamp<int64_t>(starts_[sequence], 0, tokens_);
            const int64_t count = starts_.empty() ? tokens_ : std::clamp(starts_[sequence + 1], first, tokens_) - first;
            bad += !starts_.empty() && (starts_[sequence] != first || starts_[sequence + 1] != first + count) ? 1 : 0;
            const int64_t length = lengths_->values().integer_at(sequence);
            if (new_lengths_ != nullptr) new_lengths_->expect(sequence, static_cast<double>(length + count));
            for (int64_t index = sequence * key_heads_; index < (sequence + 1) * key_heads_; ++index) {
                for (const double scale : {value_of(k_.scales, index, 1), value_of(v_.scales, index, 1)})
                    bad += scale > 0 && std::isfinite(scale) ? 0 : 1;
            }
            const auto position_at = [&](int64_t within) {
                return positions_ != nullptr ? positions_->values().integer_at(first + within) : length + within;
            };
            for (int64_t within = 0; within < count; ++within) {
                const int64_t token = first + within, slot = slot_of(sequence, token, within);
                const int64_t of_queries = position_at(args_.queries_together != 0 ? 0 : within);
                for_each_value(q_, token, has_position(of_queries) ? of_queries : -1,
                               [&](int64_t /*head*/, int64_t column, int64_t row, Bounded value) {
                                   expect(q_.destination, row + column, value);
                               });
                if (slot < 0 || !has_position(position_at(within))) {
                    bad += slots_ != nullptr && slots_->values().integer_at(token) == -1 ? 0 : 1;
                    continue;
                }
                append(k_, keys_written, sequence, token, slot, position_at(within));
                append(v_, values_written, sequence, token, slot, -1);
            }
        }
        for (const auto& [cache, is_written] :
             {std::pair{k_.destination, &keys_written}, {v_.destination, &values_written}}) {
            for (const int64_t index : sample(std::ssize(*is_written), 20)) {
                if (!(*is_written)[index]) cache->expect(index, cache->values().at(index));
            }
        }
        if (bad_count_ != nullptr) bad_count_->expect(0, static_cast<double>(1000 + bad));
    }

    cw_cache_append_args args_;
    Sizes starts_;
    int64_t batches_;
    int64_t rows_; // of the tensors' batch
    int64_t tokens_;
    int64_t key_heads_;
    int64_t pages_ = 0;
    int64_t page_size_ = 0;
    int64_t capacity_ = 0;
    int64_t pairs_ = 0;
    int64_t positions_count_ = 0;
    Side k_;
    Side v_;
    Side q_;
    const Operand* lengths_ = nullptr;
    const Operand* table_ = nullptr;
    const Operand* slots_ = nullptr;
    const Operand* positions_ = nullptr;
    const Operand* cos_ = nullptr;
    const Operand* sin_ = nullptr;
    Operand* new_lengths_ = nullptr;
    Operand* bad_count_ = nullptr;
};

const bool registered = define<Append>("cache_append");

} // namespace
} // namespace problems::attention
