// Argument checks that the scan and the decode step share.
#pragma once

#include "dispatch/arguments.hpp"
#include "ops/ssm/field.hpp"

namespace cw::ssm {

inline void check_groups(const char* name, int64_t groups, int64_t divided, const char* what) {
    if (groups >= 1 && divided % groups == 0) return;
    fail(CW_INVALID_ARGUMENT, "%s has %" PRId64 " groups: they must divide the %" PRId64 " %s", name, groups, divided,
         what);
}

template <class Args>
void check_options(const Args& args) {
    check_range("softplus", args.softplus, 0, 1);
    check_range("normalize_b_c", args.normalize_b_c, 0, 1);
    if (!std::isfinite(args.epsilon) || args.epsilon < 0) {
        fail(CW_INVALID_ARGUMENT, "epsilon is %g: it must be finite and not negative", args.epsilon);
    }
}

} // namespace cw::ssm
