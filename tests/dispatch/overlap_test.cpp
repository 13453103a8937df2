// An output is refused exactly when it shares a byte with an input.
#include <set>

#include "problems/random.hpp"
#include "support/testing.hpp"

namespace {

// Somewhere in the first kilobytes of the buffer. Its own elements are distinct, as an output's must be.
cw_tensor draw_view(problems::Random& random, char* buffer, cw_dtype dtype, int64_t rows, int64_t columns) {
    const int inner = random.chance(0.5) ? 1 : 0;
    cw_tensor view{buffer + random.integer(0, 24) * cw_dtype_size(dtype), dtype, 2, {rows, columns}, {}};
    view.strides[inner] = random.integer(1, 6);
    view.strides[1 - inner] = (view.sizes[inner] - 1) * view.strides[inner] + random.integer(1, 30);
    return view;
}

std::set<const char*> bytes_of(const cw_tensor& view) {
    const auto size = static_cast<int64_t>(cw_dtype_size(view.dtype));
    std::set<const char*> bytes;
    for (int64_t row = 0; row < view.sizes[0]; ++row) {
        for (int64_t column = 0; column < view.sizes[1]; ++column) {
            const char* element =
                static_cast<char*>(view.data) + (row * view.strides[0] + column * view.strides[1]) * size;
            for (int64_t byte = 0; byte < size; ++byte) bytes.insert(element + byte);
        }
    }
    return bytes;
}

TEST_CASE("overlap is found by extents and strides", "[small]") {
    const crosswave::Buffer buffer(testing::handle(), 4096);
    const crosswave::Buffer other(testing::handle(), 4096);
    problems::Random random(1);
    constexpr int rounds = 400;
    int refusals = 0;
    for (int round = 0; round < rounds; ++round) {
        const int64_t m = random.integer(1, 4);
        const int64_t n = random.integer(1, 4);
        const int64_t k = random.integer(1, 4);
        auto args = crosswave::make_args<cw_gemm_args>();
        args.a = draw_view(random, static_cast<char*>(buffer.data()), random.pick({CW_F16, CW_F32}), m, k);
        args.b = crosswave::tensor(other.data(), args.a.dtype, {k, n});
        args.d = draw_view(random, static_cast<char*>(buffer.data()), random.pick({CW_F16, CW_F32}), m, n);
        std::set<const char*> all = bytes_of(args.a);
        std::set<const char*> written = bytes_of(args.d);
        all.merge(written); // leaves behind what they share

        INFO("round " << round);
        REQUIRE(cw_gemm(testing::handle(), &args, nullptr, 0, nullptr) ==
                (written.empty() ? CW_SUCCESS : CW_INVALID_ARGUMENT));
        refusals += written.empty() ? 0 : 1;
    }
    CHECK(refusals > rounds / 5);
    CHECK(refusals < rounds * 4 / 5);
}

} // namespace
