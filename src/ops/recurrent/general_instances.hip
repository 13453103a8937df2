// The instances that take anything, in f32.
#include "ops/recurrent/instances.hpp"
#include "ops/recurrent/walk/token_walker.hpp"

namespace cw::recurrent {
namespace {

template <int WaveSize>
struct TokenKernels {
    using Arch = Wave<WaveSize>;

    static const char* refusal(const Recurrence& /*problem*/, std::initializer_list<const View*> /*sources*/) {
        return nullptr;
    }
    static WalkProfile walk(const Recurrence& problem) {
        return problem.key_size <= 128 ? profile<128>() : profile<256>();
    }

    template <int Size>
    static WalkProfile profile() {
        using Kernel = WalkKernel<TokenWalker<WaveSize, Size>>;
        return profile_of<Kernel>(Size, 0.12, Kernel::launch);
    }
};

} // namespace

Methods general_methods() {
    Methods methods;
    add_method<TokenKernels<32>>(methods, "general", general_gradient, false);
    add_method<TokenKernels<64>>(methods, "general", general_gradient, false);
    return methods;
}

} // namespace cw::recurrent
