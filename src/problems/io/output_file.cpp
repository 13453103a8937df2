#include "problems/io/output_file.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "problems/array.hpp"

namespace problems {
namespace {

namespace fs = std::filesystem;

// The name under which the file lies, or will: a link may point at nothing yet.
fs::path end_of_links(fs::path path) {
    while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
    return path;
}

void write_parts(const fs::path& path, std::initializer_list<std::string_view> parts) {
    std::ofstream file(path, std::ios::binary);
    for (const std::string_view part : parts) file << part;
    file.close();
    if (!file) throw std::system_error(errno, std::generic_category());
}

} // namespace

void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
    fs::path draft;
    try {
        const fs::file_status before = fs::status(path); // fails on a loop of links
        const fs::path target = end_of_links(path);
        // A device or a pipe is written directly, since renaming would replace it. So is an open file with no name.
        if (fs::is_other(before) || fs::exists(before) != fs::exists(target)) return write_parts(path, parts);
        draft = target.string() + ".partial" + std::to_string(getpid());
        write_parts(draft, parts);
        if (fs::is_regular_file(before)) fs::permissions(draft, before.permissions());
        fs::rename(draft, target);
    } catch (const std::system_error& error) {
        unlink(draft.c_str());
        throw BadInput("cannot write " + path + ": " + error.code().message());
    }
}

} // namespace problems
