// An operand (see operand.hpp) that is decoded an element at a time, for the FMA unit.
#pragma once

#include "tile/product/operand.hpp"

namespace cw {

// A View has `outer`, `depth` and `at(outer, k)`, and no batches.
template <class LayoutType, class ViewType>
class GatherSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    using View = ViewType;
    static_assert(Layout::major == Major::k);

    CW_DEVICE GatherSource(const View& view, Start start) : view_(view), first_outer_(start.outer) {}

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

template <class View, DtypeSet Dtypes>
struct GatheredOperand : ElementOperand<float, Dtypes> {
    template <class Loop, int Outer>
    using Source = GatherSource<typename Loop::template Layout<Outer, Major::k>, View>;
};

} // namespace cw
