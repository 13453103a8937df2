#include "problems/io/input_file.hpp"

#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "problems/array.hpp"

namespace problems {
namespace {

[[noreturn]] void fail_with_errno() { throw BadInput(std::generic_category().message(errno)); }

std::string utf8_from(const char* encoding, std::string& bytes) {
    std::string text(2 * bytes.size(), '\0');
    char* source = bytes.data();
    char* destination = text.data();
    size_t left = bytes.size();
    size_t room = text.size();
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == reinterpret_cast<iconv_t>(-1)) fail_with_errno();
    iconv(converter, &source, &left, &destination, &room);
    iconv_close(converter);
    if (left != 0) throw BadInput("byte " + std::to_string(bytes.size() - left) + " is not valid " + encoding);
    text.resize(text.size() - room);
    return text;
}

} // namespace

InputFile::InputFile(const std::string& path) : file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (file_ == nullptr) fail_with_errno();
}

void InputFile::read_ahead(size_t bytes) {
    char piece[1 << 16];
    while (ahead_.size() < bytes && gzeof(file_.get()) == 0) {
        const int count = gzread(file_.get(), piece, std::min(sizeof piece, bytes - ahead_.size()));
        int error = Z_OK;
        gzerror(file_.get(), &error);
        if (error == Z_ERRNO) fail_with_errno();
        if (error != Z_OK)
            throw BadInput(error == Z_BUF_ERROR ? "its gzip data is cut short" : "its gzip data is damaged");
        ahead_.append(piece, count);
    }
}

std::string InputFile::take(size_t most) {
    read_ahead(most);
    std::string bytes = std::exchange(ahead_, ahead_.substr(std::min(most, ahead_.size())));
    bytes.resize(std::min(most, bytes.size()));
    return bytes;
}

std::string InputFile::peek(size_t most) {
    read_ahead(most);
    return ahead_.substr(0, most);
}

std::string as_text(std::string bytes) {
    if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return utf8_from("UTF-16", bytes);
    if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
    return bytes;
}

} // namespace problems
