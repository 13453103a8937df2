// pruned_hashmap_lookup, pruned_array_lookup and embedding_bounds_check.
#include <algorithm>

#include "problems/embedding/request.hpp"

namespace problems::embedding {
namespace {

template <class Args>
class Remapping : public Request {
  public:
    static constexpr bool hashed = std::is_same_v<Args, cw_pruned_hashmap_lookup_args>;

    explicit Remapping(Setup& setup)
        : Request(setup, hashed ? "hashmap" : "array",
                  {setup.options.flag("in_place") ? Role::updated : Role::input, Role::input}, "remap_offsets", 1) {
        out_ = indices_;
        if (indices_->role() == Role::input) {
            out_ = &output(setup, "out", setup.options.dtype("out_dtype", indices_->values().dtype()), {index_count()});
        }
        auto args = crosswave::make_args<Args>();
        args.indices = indices_->tensor();
        args.offsets = offsets_->tensor();
        args.remap_offsets = remap_offsets_->tensor();
        args.out = out_->tensor();
        if (setup.options.flag("count", true))
            bad_count_ = &integers(setup, "bad_count", CW_I64, {1000}, Role::updated);
        args.bad_count = tensor_of(bad_count_);
        if constexpr (hashed) {
            args.hash_table = hash_table_->tensor();
            args.hash_bits = hash_bits_;
        } else {
            args.remap_array = remap_array_->tensor();
        }
        bind(args);
    }

    // One slot or element an index.
    [[nodiscard]] Work work() const override {
        const size_t entry =
            hashed ? 2 * hash_table_->values().element_bytes() : remap_array_->values().element_bytes();
        return {
            static_cast<double>(indices_->values().byte_count() + out_->values().byte_count() + index_count() * entry),
            0};
    }

  private:
    void reference() override {
        const Sizes features = features_of_positions();
        int64_t faults = index_count() != 0 ? count_bad_features() : 0;
        for (int64_t position = 0; position < index_count(); ++position) {
            const int64_t feature = features[position];
            const int64_t index = indices_->values().integer_at(position);
            const int64_t row = feature >= 0 ? remapped(feature, index) : -1;
            const bool fits = out_->values().dtype() == CW_I64 || (row >= INT32_MIN && row <= INT32_MAX);
            out_->expect(position, fits ? static_cast<double>(row) : -1);
            if (index != -1 && (feature < 0 || index < 0 || !fits || is_past_the_array(feature, index))) ++faults;
        }
        if (bad_count_ != nullptr) bad_count_->expect(0, bad_count_->values().at(0) + static_cast<double>(faults));
    }

    [[nodiscard]] bool is_past_the_array(int64_t feature, int64_t index) const {
        const auto [begin, end] = remap_range(feature);
        return !hashed && begin != end && index >= end - begin;
    }

    Operand* out_;
    Operand* bad_count_ = nullptr;
};

class BoundsCheck : public Request {
  public:
    explicit BoundsCheck(Setup& setup) : Request(setup, "none", {Role::updated, Role::updated}, "rows") {
        const std::string mode = setup.options.choice("mode", {"warn", "ignore", "fatal"});
        auto args = crosswave::make_args<cw_embedding_bounds_check_args>();
        args.mode = mode_ = mode == "warn" ? CW_BOUNDS_WARN : mode == "ignore" ? CW_BOUNDS_IGNORE : CW_BOUNDS_FATAL;
        rows_ = &integers(setup, "rows", CW_I64, stored_rows_);
        if (setup.file("batch_offsets") != nullptr) batch_offsets_ = &integers(setup, "batch_offsets", CW_I32, {});
        warning_ = &integers(setup, "warning", CW_I64, {untouched}, Role::updated);
        args.rows = rows_->tensor();
        args.indices = indices_->tensor();
        args.offsets = offsets_->tensor();
        args.batch_offsets = tensor_of(batch_offsets_);
        args.warning = warning_->tensor();
        bind(args);
    }

  private:
    static constexpr int64_t untouched = 77;

    // Bag by bag, as FBGEMM does on a CPU.
    void reference() override {
        Array indices = indices_->values();
        Array offsets = offsets_->values();
        const int64_t bags = offsets.count() - 1;
        const int64_t count = indices.count();
        int64_t faults = bags != 0 && offsets.integer_at(bags) != count ? 1 : 0;
        if (bags != 0) offsets.set_integer(bags, count);

        for (int64_t bag = 0, feature = 0; bag < bags; ++bag) {
            while (bag >= (batch_offsets_ != nullptr ? batch_offsets_->values().integer_at(feature + 1)
                                                     : (feature + 1) * batch_)) {
                if (++feature == features_) throw BadInput("batch_offsets must end at the number of bags");
            }
            const int64_t begin = std::clamp<int64_t>(offsets.integer_at(bag), 0, count);
            const int64_t end = std::clamp(offsets.integer_at(bag + 1), begin, count);
            faults += begin != offsets.integer_at(bag) || end != offsets.integer_at(bag + 1) ? 1 : 0;
            offsets.set_integer(bag, begin);
            offsets.set_integer(bag + 1, end);
            for (int64_t position = begin; position < end; ++position) {
                const int64_t index = indices.integer_at(position);
                if (index >= -1 && index < std::max<int64_t>(rows_->values().integer_at(feature), 0)) continue;
                indices.set_integer(position, 0);
                ++faults;
            }
        }

        const bool fatal = mode_ == CW_BOUNDS_FATAL;
        for (const auto& [operand, repaired] : {std::pair{indices_, &indices}, {offsets_, &offsets}}) {
            const Array& expected = fatal ? operand->values() : *repaired;
            for (int64_t index = 0; index < expected.count(); ++index) operand->expect(index, expected.at(index));
        }
        const int64_t reported = fatal ? std::min<int64_t>(faults, 1) : faults;
        warning_->expect(0, mode_ == CW_BOUNDS_IGNORE ? warning_->values().at(0) : static_cast<double>(reported));
    }

    cw_bounds_mode mode_;
    const Operand* rows_;
    const Operand* batch_offsets_ = nullptr;
    Operand* warning_;
};

const bool registered = define<Remapping<cw_pruned_hashmap_lookup_args>>("pruned_hashmap_lookup") &&
                        define<Remapping<cw_pruned_array_lookup_args>>("pruned_array_lookup") &&
                        define<BoundsCheck>("embedding_bounds_check");

} // namespace
} // namespace problems::embedding
