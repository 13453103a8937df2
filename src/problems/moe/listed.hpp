// What the problems over a sorted list share. The list is random, or comes from files.
#pragma once

#include "problems/codes.hpp"
#include "problems/moe/routing.hpp"

namespace problems::moe {

class ListedProblem : public CodedProblem {
  protected:
    using CodedProblem::CodedProblem;

    void add_list(Setup& setup, bool usually_scaled) {
        Options& options = setup.options;
        auto sorting = crosswave::make_args<cw_moe_sorting_args>();
        sorting.experts = experts_;
        sorting.tile_size = tile_size_;
        sorting.keep_empty_experts = options.flag("keep_empty") ? 1 : 0;
        const int64_t live = std::min(setup.size("live", tokens_), tokens_);
        const int64_t capacity =
            setup.size("capacity", capacity_of(sorting, tokens_, top_k_), {{"sorted_token_ids", 0}});
        const Array choices = random_choices(setup, random(), CW_I32, tokens_, top_k_, experts_);
        const Array weights = values(setup, "topk_weights", CW_F32, choices.sizes(), 0, 1);
        const SortedList list =
            setup.shapes_only ? SortedList{} : sort_by_expert(sorting, choices, weights, nullptr, live);

        // Past its end the list holds entries that would be valid, and must not be used.
        const auto list_input = [&]<class T>(const std::string& name, cw_dtype dtype, int64_t size,
                                             const std::vector<T>& listed) {
            const Array* file = setup.file(name);
            Array array = file != nullptr ? file->converted(dtype) : Array(dtype, {size});
            for (int64_t index = 0; file == nullptr && index < std::min(size, std::ssize(listed)); ++index) {
                array.set(index, listed[index]);
            }
            return &add(setup, name, Role::input, std::move(array));
        };
        ids_ = list_input("sorted_token_ids", CW_I32, capacity, list.ids);
        const bool has_weights = setup.file("sorted_weights") != nullptr || setup.file("topk_weights") != nullptr;
        if (options.flag("scaled", usually_scaled || has_weights)) {
            scales_ = has_files() && !has_weights ? &optional_input(setup, "sorted_weights", CW_F32, {capacity}, 1)
                                                  : list_input("sorted_weights", CW_F32, capacity, list.weights);
        }
        expert_ids_ = list_input("sorted_expert_ids", CW_I32, (capacity + tile_size_ - 1) / tile_size_, list.experts);
        count_ = list_input("sorted_count", CW_I32, setup.size("counts", 2),
                            std::vector{static_cast<int32_t>(list.ids.size()), static_cast<int32_t>(live), experts_});
        if (!setup.shapes_only) find_pairs();
    }

    void add_counter(Setup& setup) {
        if (setup.options.flag("bad_count"))
            bad_count_ = &add(setup, "bad_count", Role::updated, one_integer(CW_I64, counted_before));
    }

    template <class Args>
    void pass_list(Args& args) const {
        args.top_k = top_k_;
        args.tile_size = tile_size_;
        args.sorted_token_ids = ids_->tensor();
        args.sorted_weights = tensor_of(scales_);
        args.sorted_expert_ids = expert_ids_->tensor();
        args.sorted_count = count_->tensor();
        args.bad_count = tensor_of(bad_count_);
    }

    [[nodiscard]] int64_t expert_of(int64_t entry) const {
        return expert_ids_->values().integer_at(entry / tile_size_);
    }

    int64_t clamped_count(int64_t index, int64_t most) {
        const int64_t given = index < count_->values().count() ? count_->values().integer_at(index) : most;
        const int64_t clamped = std::clamp<int64_t>(given, 0, most);
        if (clamped != given) ++bad_;
        return clamped;
    }

    void find_pairs() {
        const int64_t length =
            clamped_count(0, std::min(ids_->values().count(), expert_ids_->values().count() * tile_size_));
        live_ = clamped_count(1, tokens_);
        const Array& counts = count_->values();
        if (counts.count() > 2 && counts.integer_at(2) != experts_) ++bad_;
        entries_.assign(tokens_ * top_k_, -1);
        for (int64_t entry = 0; entry < length; ++entry) {
            const auto id = static_cast<uint32_t>(ids_->values().integer_at(entry));
            const int64_t token = id % (1 << 24);
            const int64_t slot = id >> 24;
            if (token > tokens_ && counts.count() == 1) ++bad_;
            if (token >= live_) continue;
            if (slot < top_k_ && expert_of(entry) >= 0 && expert_of(entry) < experts_) {
                entries_[token * top_k_ + slot] = entry;
            } else {
                ++bad_;
            }
        }
    }

    int64_t tokens_ = 0;
    int32_t top_k_ = 0;
    int32_t experts_ = 0;
    int32_t tile_size_ = 0;
    const Operand* ids_ = nullptr;
    const Operand* scales_ = nullptr;
    const Operand* expert_ids_ = nullptr;
    const Operand* count_ = nullptr;
    Operand* bad_count_ = nullptr;

    std::vector<int64_t> entries_; // of each pair; -1 if it is not listed
    int64_t live_ = 0;
    int64_t bad_ = 0;
};

} // namespace problems::moe
