#if CATCH_MAJOR_VERSION >= 3
#include <catch2/catch_session.hpp>
#include <iostream> // a Catch2 built by a newer GCC leaves it to us to set up std::cout
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include "crosswave/core.h"

int main(int count, char** words) {
    Catch::Session session;
    if (session.applyCommandLine(count, words) != 0) return 1;
    // On the emulator the large cases would take hours, and all the memory.
    auto& chosen = session.configData().testsOrTags;
    if (chosen.empty() && std::string(cw_backend()) == "emu") chosen.emplace_back("~[large]");
    // A status of 77 must only ever mean a skip, never 77 failed assertions.
    return session.run() == 0 ? 0 : 1;
}
