#if CATCH_MAJOR_VERSION >= 3
#include <catch2/catch_session.hpp>
#include <iostream> // a Catch2 built by a newer GCC leaves it to us to set up std::cout
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <cstdio>
#include <cstdlib>

#include "crosswave/core.h"

int main(int count, char** words) try {
    Catch::Session session;
    if (session.applyCommandLine(count, words) != 0) return 1;
    // On the emulator the large cases would take hours, and all the memory.
    const bool emulated = std::string(cw_backend()) == "emu";
    auto& chosen = session.configData().testsOrTags;
    if (chosen.empty() && emulated) chosen.emplace_back("~[large]");

    // A run that matches no case fails. So, in CI, does a case that ends before its first assertion.
    int warnings = session.configData().warnings;
#if CATCH_MAJOR_VERSION < 3
    warnings |= Catch::WarnAbout::NoTests;
#endif
    if (emulated && std::getenv("CROSSWAVE_REQUIRE_ORACLES") != nullptr) warnings |= Catch::WarnAbout::NoAssertions;
    session.configData().warnings = static_cast<Catch::WarnAbout::What>(warnings);

    // A status of 77 must only ever mean a skip, never 77 failed assertions.
    return session.run() == 0 ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
