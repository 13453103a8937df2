#include "problems/sequences.hpp"

namespace problems {

Operand* SequenceProblem::find(const std::string& name) {
    const auto found = std::ranges::find(operands(), name, &Operand::name);
    return found != operands().end() ? &*found : nullptr;
}

void SequenceProblem::add_list(Setup& setup, const std::string& name, cw_dtype dtype) {
    if (setup.file(name) != nullptr) {
        add(setup, name, Role::input, setup.file_as(name, dtype));
    } else if (setup.options.has(name)) {
        add(setup, name, Role::input, integers(dtype, setup.options.integers(name)));
    }
}

bool SequenceProblem::add_saves(Setup& setup, int64_t sequences, cw_dtype dtype) {
    for (const std::string name : {"saved_slots", "saved_tokens"}) {
        if (setup.file(name) != nullptr || !setup.options.has(name)) {
            add_list(setup, name, dtype);
            continue;
        }
        const Sizes entries = setup.options.integers(name);
        const int64_t saves = std::ssize(entries) / std::max<int64_t>(sequences, 1);
        if (saves * sequences != std::ssize(entries)) {
            throw BadInput(name + " has " + std::to_string(entries.size()) + " entries: each of the " +
                           std::to_string(sequences) + " sequences must have as many");
        }
        add(setup, name, Role::input, integers(dtype, entries, {sequences, saves}));
    }
    return find("saved_slots") != nullptr;
}

std::vector<Sequence> SequenceProblem::read_sequences(int64_t batch, int64_t length, int64_t padding, int64_t pool,
                                                      int64_t saved_pool) {
    const auto index_or = [&](const char* name, int64_t index, int64_t fallback) {
        const Operand* list = find(name);
        return list != nullptr ? list->values().integer_at(index) : fallback;
    };
    const Operand* starts = find("sequence_starts");
    const int64_t saves = find("saved_slots") != nullptr ? find("saved_slots")->values().sizes().back() : 0;
    std::vector<Sequence> sequences;
    for (int64_t index = 0; index < (starts != nullptr ? starts->values().count() - 1 : batch); ++index) {
        const int64_t given_first = index_or("sequence_starts", index, 0);
        const int64_t given_end = index_or("sequence_starts", index + 1, index_or("lengths", index, length));
        const int64_t first = std::clamp<int64_t>(given_first, 0, length);
        const int64_t end = std::clamp(given_end, first, length);
        const int64_t slot = index_or("state_slots", index, index);
        const bool has_slots = find("state_slots") != nullptr;
        const bool padded = has_slots && (slot < 0 || slot == padding), outside = has_slots && !padded && slot >= pool;
        Sequence sequence{index,
                          starts != nullptr ? 0 : index,
                          first,
                          end,
                          slot,
                          !padded && !outside,
                          index_or("has_initial_state", index, 1) != 0,
                          first != given_first || end != given_end || outside};
        for (int64_t column = 0, before = 0; column < saves && sequence.live; ++column) {
            const int64_t saved = index_or("saved_slots", index * saves + column, 0);
            const int64_t token = index_or("saved_tokens", index * saves + column, column + 1);
            if (saved < 0 || saved == padding || (find("saved_tokens") == nullptr && token > end - first)) continue;
            const bool is_next = saved < saved_pool && token > before;
            if (is_next) before = token;
            if (is_next && token <= end - first) {
                sequence.saves[token] = saved;
            } else {
                sequence.bad = true;
            }
        }
        sequences.push_back(sequence);
    }
    return sequences;
}

void SequenceProblem::expect_pools(const std::vector<Sequence>& sequences, Operand* last, Operand* saved) {
    for (Operand* pool : std::set{last, saved, find("initial_state")}) {
        if (pool == nullptr || pool->role() != Role::updated) continue;
        const Array& values = pool->values();
        std::vector<bool> written(values.sizes().front());
        for (const Sequence& sequence : sequences) {
            if (pool == last && sequence.live) written.at(sequence.slot) = true;
            for (const auto& [token, slot] : sequence.saves) written.at(slot) = written.at(slot) || pool == saved;
        }
        for (int64_t slot = 0; slot < std::ssize(written); ++slot) {
            const int64_t size = written[slot] ? 0 : values.count() / std::ssize(written);
            for (int64_t index = slot * size; index < (slot + 1) * size; ++index)
                pool->expect(index, values.complex_at(index));
        }
    }
}

std::vector<bool> idle_tokens(const std::vector<Sequence>& sequences, int64_t batch, int64_t length) {
    std::vector<bool> idle(batch * length, true);
    for (const Sequence& sequence : sequences) {
        const auto row = idle.begin() + sequence.row * length;
        if (sequence.live) std::fill(row + sequence.first, row + sequence.end, false);
    }
    return idle;
}

} // namespace problems
