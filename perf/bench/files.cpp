#include "bench/files.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "problems/array.hpp"

namespace bench {

void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
    // A device or a pipe is written directly: renaming over it would replace it.
    const bool special = std::filesystem::is_other(path);
    const std::string draft = special ? path : path + ".partial" + std::to_string(getpid());
    std::ofstream file(draft, std::ios::binary);
    for (const std::string_view part : parts) file << part;
    file.close();

    std::error_code error(file ? 0 : errno, std::generic_category());
    if (!error && !special) std::filesystem::rename(draft, path, error);
    if (!error) return;
    if (!special) unlink(draft.c_str());
    throw problems::BadInput("cannot write " + path + ": " + error.message());
}

} // namespace bench
