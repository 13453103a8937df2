// cw_pruned_hashmap_insert. Pairs go in one by one, in their order, since that is what fixes the table's bytes.
#include "dispatch/footprint.hpp"
#include "ops/embedding/arguments.hpp"

namespace cw::embedding {
namespace {

// Puts back what was overwritten, unless the whole insertion is kept.
class Insertion {
  public:
    Insertion(const Remap& table, int64_t pairs) : table_(table) { changes_.reserve(pairs); }
    Insertion(const Insertion&) = delete;
    Insertion& operator=(const Insertion&) = delete;

    ~Insertion() {
        for (auto change = changes_.rbegin(); change != changes_.rend(); ++change) {
            if (!change->probe.found) table_.keys.set(change->probe.slot, empty_key);
            table_.rows.set(change->probe.slot, change->row);
        }
    }

    void insert(Range slots, int64_t position, int64_t key, int64_t row) {
        if (key == empty_key) {
            fail(CW_INVALID_ARGUMENT, "indices[%" PRId64 "] is -1: that key marks an empty slot", position);
        }
        if (!table_.keys.holds(key) || !table_.rows.holds(row)) {
            fail(CW_INVALID_ARGUMENT, "pair %" PRId64 " is (%" PRId64 ", %" PRId64 "): hash_table must then be i64",
                 position, key, row);
        }
        const Remap::Probe probe = table_.probe(slots, key);
        if (probe.slot < 0) {
            fail(CW_INVALID_ARGUMENT,
                 "hash_table is full: its slots %" PRId64 " to %" PRId64 " have no room for indices[%" PRId64 "]",
                 slots.begin, slots.end - 1, position);
        }
        changes_.push_back({probe, table_.rows[probe.slot]});
        table_.keys.set(probe.slot, key);
        table_.rows.set(probe.slot, row);
    }

    void keep() { changes_.clear(); }

  private:
    struct Change {
        Remap::Probe probe;
        int64_t row;
    };

    Remap table_;
    std::vector<Change> changes_;
};

template <class Vector>
void check_rising(const char* name, const Vector& offsets, int64_t count, int64_t most) {
    for (int64_t index = 0, least = 0; index < count; least = offsets[index++]) {
        if (offsets[index] >= least && offsets[index] <= most) continue;
        fail(CW_INVALID_ARGUMENT, "%s[%" PRId64 "] is %" PRId64 ": it must be %" PRId64 " to %" PRId64, name, index,
             offsets[index], least, most);
    }
}

void insert(const cw_pruned_hashmap_insert_args& args) {
    Footprint footprint;
    const Checks checks(Checks::Purpose::run, &footprint);
    const Argument indices = checks.input("indices", args.indices);
    const Argument offsets = checks.input("offsets", args.offsets);
    const Argument map_offsets = checks.input("remap_offsets", args.remap_offsets);
    const Bags bags = describe_bags(indices, offsets, count_features(map_offsets, 1));
    const Argument stored_rows = checks.input("stored_rows", args.stored_rows).types(index_types).sizes_of(indices);
    const Argument hash_table = checks.output("hash_table", args.hash_table);
    footprint.finish(Checks::Purpose::run);
    const Remap table = describe_hash_table(hash_table, map_offsets, args.hash_bits);
    check_rising("offsets", bags.offsets, bags.count + 1, bags.index_count);
    check_rising("remap_offsets", table.offsets, bags.features + 1, table.size);

    const Integers rows = integers(stored_rows);
    for (const Range& in_no_bag : {Range{0, bags.offsets[0]}, Range{bags.offsets[bags.count], bags.index_count}}) {
        for (int64_t position = in_no_bag.begin; position < in_no_bag.end; ++position) {
            if (rows[position] == pruned) continue;
            fail(CW_INVALID_ARGUMENT, "pair %" PRId64 " is in no bag: offsets must run from 0 to the number of pairs",
                 position);
        }
    }
    Insertion insertion(table, bags.index_count);
    for (int64_t feature = 0; feature < bags.features; ++feature) {
        const Range slots = table.range_of(feature);
        if (slots.length() == 0) continue;
        const int64_t end = bags.feature_start(feature + 1);
        for (int64_t position = bags.feature_start(feature); position < end; ++position) {
            if (rows[position] != pruned) insertion.insert(slots, position, bags.indices[position], rows[position]);
        }
    }
    insertion.keep();
}

} // namespace
} // namespace cw::embedding

cw_status cw_pruned_hashmap_insert(const cw_pruned_hashmap_insert_args* args) {
    return cw::guarded(__func__, [&] {
        cw_pruned_hashmap_insert_args ours{};
        cw::read_args(&ours, sizeof ours, offsetof(cw_pruned_hashmap_insert_args, hash_bits) + sizeof ours.hash_bits,
                      args);
        cw::embedding::insert(ours);
    });
}
