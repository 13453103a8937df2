#if CATCH_MAJOR_VERSION >= 3
#include <catch2/catch_session.hpp>
#include <iostream> // a Catch2 built by a newer GCC leaves it to us to set up std::cout
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

int main(int count, char** words) {
    // A status of 77 must only ever mean a skip, never 77 failed assertions.
    return Catch::Session().run(count, words) == 0 ? 0 : 1;
}
