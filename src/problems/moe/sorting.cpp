// The pairs in the order of their experts. docs/moe.md lists the keys.
#include "problems/moe/routing.hpp"

namespace problems::moe {
namespace {

class Sorting : public Problem {
  public:
    explicit Sorting(Setup& setup) : Problem(setup), args_(crosswave::make_args<cw_moe_sorting_args>()) {
        Options& options = setup.options;
        tokens_ = setup.size("tokens", 32, {{"topk_ids", 0}, {"topk_weights", 0}});
        const int64_t top_k = setup.size("top_k", 2, {{"topk_ids", 1}, {"topk_weights", 1}});
        args_.experts = small_size(setup, "experts", 8, {{"expert_mask", 0}});
        args_.tile_size = small_size(setup, "tile_size", 32);
        args_.keep_empty_experts = options.flag("keep_empty") ? 1 : 0;
        const std::vector<std::string> formats = {"packed", "token", "flat"};
        args_.id_format = static_cast<cw_moe_id_format>(std::ranges::find(formats, options.choice("format", formats)) -
                                                        formats.begin());
        const int64_t capacity = capacity_of(args_, tokens_, top_k);

        const Array* id_file = setup.file("topk_ids");
        const cw_dtype index =
            options.dtype("index_dtype", id_file != nullptr && id_file->dtype() == CW_I64 ? CW_I64 : CW_I32);
        ids_ = &add(setup, "topk_ids", Role::input,
                    id_file != nullptr ? values(setup, "topk_ids", index, {tokens_, top_k})
                                       : random_choices(setup, random(), index, tokens_, top_k, args_.experts));
        weights_ = &optional_input(setup, "topk_weights", CW_F32, {tokens_, top_k}, 1, 0, 1);
        add_mask(setup);
        if (options.has("live")) {
            live_ = &add(setup, "live_tokens", Role::input, one_integer(CW_I32, options.integer("live", 0)));
        }

        sorted_ids_ = &output(setup, "sorted_token_ids", CW_I32, {capacity});
        sorted_weights_ = &output(setup, "sorted_weights", CW_F32, {capacity});
        sorted_experts_ = &output(setup, "sorted_expert_ids", CW_I32, {capacity / args_.tile_size});
        count_ = &output(setup, "sorted_count", CW_I32, {setup.size("counts", 2)});
        if (options.has("zeroed")) {
            zeroed_ = &output(setup, "zeroed", options.dtype("dtype", CW_BF16), {tokens_, setup.size("zeroed", 0)});
            zeroed_->allow_unwritten();
        }
        if (options.flag("bad_count")) {
            bad_count_ = &add(setup, "bad_count", Role::updated, one_integer(CW_I64, counted_before));
        }

        args_.topk_ids = ids_->tensor();
        args_.topk_weights = weights_->tensor();
        args_.expert_mask = tensor_of(mask_);
        args_.live_tokens = tensor_of(live_);
        args_.sorted_token_ids = sorted_ids_->tensor();
        args_.sorted_weights = sorted_weights_->tensor();
        args_.sorted_expert_ids = sorted_experts_->tensor();
        args_.sorted_count = count_->tensor();
        args_.zeroed = tensor_of(zeroed_);
        args_.bad_count = tensor_of(bad_count_);
        bind(args_);
    }

  private:
    void add_mask(Setup& setup) {
        const Array* file = setup.file("expert_mask");
        if (!setup.options.has("dropped") && file == nullptr) return;
        const cw_dtype dtype =
            setup.options.dtype("mask_dtype", file != nullptr && file->dtype() == CW_BOOL ? CW_BOOL : CW_I32);
        const double dropped = setup.options.number("dropped", 0);
        Array mask = values(setup, "expert_mask", dtype, {args_.experts});
        const int64_t kept = setup.options.integer("kept", 1);
        for (int32_t expert = 0; expert < args_.experts && file == nullptr; ++expert) {
            mask.set_integer(expert, random().chance(dropped) ? 0 : kept);
        }
        mask_ = &add(setup, "expert_mask", Role::input, std::move(mask));
    }

    // What the list does not reach must still be poison.
    template <class T>
    static void expect_list(Operand& operand, const std::vector<T>& list, double poisoned) {
        for (int64_t index = 0; index < std::max(operand.values().count(), std::ssize(list)); ++index) {
            operand.expect(index, index < std::ssize(list) ? list[index] : poisoned);
        }
    }

    void reference() override {
        const int64_t given = live_ != nullptr ? live_->values().integer_at(0) : tokens_;
        const int64_t live = std::clamp<int64_t>(given, 0, tokens_);
        const SortedList list = sort_by_expert(args_, ids_->values(), weights_->values(),
                                               mask_ != nullptr ? &mask_->values() : nullptr, live);
        expect_list(*sorted_ids_, list.ids, -1);
        expect_list(*sorted_weights_, list.weights, NAN);
        expect_list(*sorted_experts_, list.experts, -1);
        int64_t kept = args_.experts;
        int64_t bad = list.bad_ids + (live != given ? 1 : 0);
        for (int32_t expert = 0; expert < args_.experts && mask_ != nullptr; ++expert) {
            const int64_t flag = mask_->values().integer_at(expert);
            kept -= flag == 0 ? 1 : 0;
            bad += flag != 0 && flag != 1 ? 1 : 0;
        }
        std::vector<double> counts = {static_cast<double>(list.ids.size()), static_cast<double>(live),
                                      static_cast<double>(kept)};
        counts.resize(count_->values().count());
        expect_list(*count_, counts, -1);
        if (bad_count_ != nullptr) bad_count_->expect(0, static_cast<double>(counted_before + bad));
        if (zeroed_ == nullptr) return;

        Array poisoned(zeroed_->values().dtype(), {1});
        std::fill_n(poisoned.bytes(), poisoned.byte_count(), static_cast<char>(poison));
        for (const int64_t index : sample(zeroed_->values().count(), 50)) {
            zeroed_->expect(index, index / zeroed_->values().sizes()[1] < live ? 0 : poisoned.complex_at(0));
        }
    }

    cw_moe_sorting_args args_;
    int64_t tokens_;
    const Operand* ids_;
    const Operand* weights_;
    const Operand* mask_ = nullptr;
    const Operand* live_ = nullptr;
    Operand* sorted_ids_;
    Operand* sorted_weights_;
    Operand* sorted_experts_;
    Operand* count_;
    Operand* zeroed_ = nullptr;
    Operand* bad_count_ = nullptr;
};

const bool registered = define<Sorting>("moe_sorting");

} // namespace
} // namespace problems::moe
