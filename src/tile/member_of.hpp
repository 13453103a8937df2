// A pointer to one of a kernel's parameters, chosen at run time. Given such a choice of pointers, clang 22 copies all
// the parameters to scratch memory, so for AMD it is a choice of offsets.
#pragma once

#include <cstddef>

#include "platform/device/compiler.hpp"
#include "tile/architecture.hpp"

namespace cw {

template <class Arch, class Params, class Member>
class MemberOf {
    static constexpr bool is_offset = (Arch::targets & having<feature::scalar_registers>) != 0;

  public:
    CW_DEVICE MemberOf(const Params& params, const Member& member) : base_(reinterpret_cast<const char*>(&params)) {
        point_at(member);
    }

    CW_DEVICE void point_at(const Member& member) {
        if constexpr (is_offset) {
            place_ = reinterpret_cast<const char*>(&member) - base_;
        } else {
            place_ = &member;
        }
    }

    CW_DEVICE const Member* operator->() const {
        if constexpr (is_offset) {
            return reinterpret_cast<const Member*>(base_ + place_);
        } else {
            return place_;
        }
    }

  private:
    const char* base_;
    std::conditional_t<is_offset, ptrdiff_t, const Member*> place_;
};

} // namespace cw
