// A source (see sources.hpp) for operands that are decoded an element at a time.
#pragma once

#include "tile/product/sources.hpp"

namespace cw {

// A View has `outer`, `depth` and `at(outer, k)`, and no batches.
template <class LayoutType, class View>
class GatherSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    static constexpr bool tuned = false;
    static_assert(Layout::major == Major::k);

    CW_DEVICE GatherSource(const View& view, int64_t /*batch*/, int64_t first_outer)
        : view_(view), first_outer_(first_outer) {}

    struct Slice {
        const View& view;
        int64_t first_outer;
        int64_t first_k;

        [[nodiscard]] CW_DEVICE Chunk load(int copy) const {
            const int64_t outer = first_outer + opaque(Layout::first().outer + Layout::shift(copy).outer);
            Vector<Element, per_chunk<Element>> chunk;
            CW_UNROLL
            for (int element = 0; element < per_chunk<Element>; ++element) {
                const int64_t k = first_k + (Layout::first().k + element);
                chunk[element] = outer < view.outer && k < view.depth ? view.at(outer, k) : Element{};
            }
            return bit_cast<Chunk>(chunk);
        }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        return {view_, first_outer_, step < 0 ? view_.depth : int64_t{step} * step_depth<Element>};
    }

  private:
    const View& view_;
    int64_t first_outer_;
};

} // namespace cw
