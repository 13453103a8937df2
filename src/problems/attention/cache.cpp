// The keys and the values of a problem, which may be in pages, of fp8, and one array.
#include <algorithm>

#include "problems/attention/attention.hpp"

namespace problems::attention {

// Pages are dealt at random. Those that no query sees have no number, and with `bad_pages` some others a wrong one.
int64_t Attention::add_page_table(Setup& setup) {
    const int64_t columns = setup.size("table_width", (keys_.rows + page_size_ - 1) / page_size_, {{"page_table", 1}});
    keys_.rows = keys_.longest = columns * page_size_;
    Sizes needed;
    for (int64_t batch = 0; batch < batches_; ++batch) {
        const auto [first, end] = seen_keys(batch);
        for (int64_t column = first / page_size_; column * page_size_ < end; ++column)
            needed.push_back(batch * columns + column);
    }
    const Sizes numbers = random().shuffled(std::ssize(needed) + 1);
    Sizes table(batches_ * columns, -1);
    const double bad_share = setup.options.number("bad_pages", 0);
    for (size_t index = 0; index < needed.size(); ++index)
        table[needed[index]] = random().chance(bad_share)
                                   ? random().pick({int64_t{-1}, std::ssize(numbers), int64_t{INT32_MAX}})
                                   : numbers[index];
    const Sizes sizes = {batches_, columns};
    page_table_ = &add(setup, "page_table", Role::input,
                       setup.file("page_table") != nullptr ? values(setup, "page_table", CW_I32, sizes)
                                                           : integers(CW_I32, table, sizes));
    args_.page_table = page_table_->tensor();
    return setup.size("pages", std::ssize(numbers), {{"k", 0}});
}

void Attention::add_cache(Setup& setup, cw_dtype dtype) {
    Options& options = setup.options;
    Sizes sizes = sizes_of(keys_, size_);
    if (page_size_ != 0) {
        pages_ = add_page_table(setup);
        heads_interleave_ = options.flag("heads_interleave");
        sizes = {pages_, keys_.heads, page_size_, size_};
        if (heads_interleave_) std::swap(sizes[1], sizes[2]);
    }
    const auto add_side = [&](const std::string& name, int64_t size, double bound) {
        sizes[3] = size;
        Array array = bulk_values(setup, name, dtype, sizes, -bound, bound);
        if (page_size_ != 0 && !setup.shapes_only && setup.file(name) == nullptr && options.flag("poison", true))
            poison_unused_slots(array);
        return &add(setup, name, Role::input, std::move(array));
    };
    k_.codes = add_side("k", size_, 2);
    v_.codes = options.flag("latent") ? k_.codes : add_side("v", value_size_, 1);
    if (v_.codes == k_.codes && value_size_ > size_) throw BadInput("with latent=1, value_size must be at most size");
    args_.k = k_.codes->tensor();
    args_.v = v_.codes->tensor();
    args_.v.sizes[3] = value_size_;
    for (cw_tensor* view : {&args_.k, &args_.v}) {
        if (!heads_interleave_) continue;
        std::swap(view->sizes[1], view->sizes[2]);
        std::swap(view->strides[1], view->strides[2]);
    }

    const std::string scales = options.choice("cache_scales", {"none", "tensor", "heads", "batches"});
    if (scales == "none") return;
    const Sizes each = scales == "tensor"  ? Sizes{}
                       : scales == "heads" ? Sizes{keys_.heads}
                                           : Sizes{batches_, keys_.heads};
    k_.scales = &optional_input(setup, "k_scale", CW_F32, each, 1, 0.3, 1.5);
    v_.scales = &optional_input(setup, "v_scale", CW_F32, each, 1, 0.3, 1.5);
    args_.k_scale = k_.scales->tensor();
    args_.v_scale = v_.scales->tensor();
}

void Attention::poison_unused_slots(Array& cache) const {
    std::vector<bool> is_used(pages_ * keys_.heads * page_size_);
    for (int64_t batch = 0; batch < batches_; ++batch) {
        for (int64_t index = 0; index < keys_.of(batch).length * keys_.heads; ++index) {
            const int64_t row = cache_row(batch, index % keys_.heads, index / keys_.heads);
            if (row >= 0) is_used[row] = true;
        }
    }
    const int64_t size = cache.sizes()[3];
    for (int64_t row = 0; row < std::ssize(is_used); ++row) {
        for (int64_t column = 0; column < size && !is_used[row]; ++column) cache.set(row * size + column, NAN);
    }
}

int64_t Attention::page_of(int64_t batch, int64_t key) const {
    const Array& table = page_table_->values();
    const int64_t page = table.integer_at(batch * table.sizes()[1] + key / page_size_);
    return page < pages_ ? page : -1;
}

int64_t Attention::cache_row(int64_t batch, int64_t head, int64_t key) const {
    if (page_size_ == 0) return keys_.row(batch, head, key);
    const int64_t page = page_of(batch, key), row = key % page_size_;
    if (page < 0) return -1;
    return heads_interleave_ ? (page * page_size_ + row) * keys_.heads + head
                             : (page * keys_.heads + head) * page_size_ + row;
}

double Attention::scale_of(const Cache& cache, int64_t batch, int64_t key_head) const {
    if (cache.scales == nullptr) return 1;
    return cache.scales->values().at((batch * keys_.heads + key_head) % cache.scales->values().count());
}

const float* Attention::row_in(const Cache& cache, const Position& at, int64_t size) const {
    const int64_t head = at.head / group_;
    std::vector<float>& values = cache.rows[(at.batch * keys_.heads + head) * keys_.longest + at.key];
    if (std::ssize(values) == size) return values.data();
    const Array& codes = cache.codes->values();
    const int64_t row = cache_row(at.batch, head, at.key);
    const double scale = scale_of(cache, at.batch, head);
    for (int64_t column = 0; column < size; ++column)
        values.push_back(row < 0 ? 0 : static_cast<float>(codes.at(row * codes.sizes()[3] + column) * scale));
    return values.data();
}

std::pair<int64_t, int64_t> Attention::seen_keys(int64_t batch) const {
    const int64_t keys = keys_.of(batch).length, queries = queries_.of(batch).length;
    const auto window = [](int64_t given) { return given < 0 ? int64_t{1} << 40 : std::min(given, int64_t{1} << 40); };
    const int64_t first = std::max<int64_t>(diagonal(batch) - window(args_.window_left), 0);
    const int64_t end = std::min(queries + diagonal(batch) + window(args_.window_right), keys);
    return queries > 0 && first < end ? std::pair{first, end} : std::pair<int64_t, int64_t>{};
}

int64_t Attention::bad_in_cache(int64_t batch) const {
    int64_t count = 0;
    for (int64_t head = 0; head < keys_.heads; ++head) {
        for (const double scale : {scale_of(k_, batch, head), scale_of(v_, batch, head)})
            count += scale > 0 && std::isfinite(scale) ? 0 : 1;
    }
    if (page_size_ == 0) return count;
    const auto [first, end] = seen_keys(batch);
    for (int64_t key = first / page_size_ * page_size_; key < end; key += page_size_)
        count += page_of(batch, key) < 0 ? 1 : 0;
    return count;
}

double Attention::cache_bytes() const {
    int64_t keys = 0;
    for (int64_t batch = 0; batch < batches_; ++batch) keys += seen_keys(batch).second - seen_keys(batch).first;
    const int64_t columns = size_ + (v_.codes != k_.codes ? value_size_ : 0);
    return static_cast<double>(keys * keys_.heads * columns) * static_cast<double>(k_.codes->values().element_bytes());
}

} // namespace problems::attention
