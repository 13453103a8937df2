#include "dispatch/tuning.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <system_error>
#include <vector>

#include "platform/host/error.hpp"

namespace cw {
namespace {

constexpr std::string_view opening = "crosswave-tuning ";
constexpr std::string_view closing = "end ";
constexpr int version = 1;
constexpr size_t most_bytes = size_t{16} << 20;

// The CRC-32 of zip and PNG, so that other programs can write the file.
std::string checksum_of(std::string_view bytes) {
    uint32_t remainder = ~0U;
    for (const char byte : bytes) {
        remainder ^= static_cast<uint8_t>(byte);
        for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ ((remainder & 1) != 0 ? 0xEDB88320U : 0);
    }
    char digits[9];
    std::snprintf(digits, sizeof digits, "%08x", ~remainder);
    return digits;
}

// 0 unless the whole text is a positive number.
int positive_number(std::string_view text) {
    int value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    return error == std::errc{} && end == text.end() ? std::max(value, 0) : 0;
}

std::string_view take_until(std::string_view& text, char separator) {
    const std::string_view part = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), part.size() + 1));
    return part;
}

// Editors and version control change line ends and add blank lines; that is not damage.
class Lines {
  public:
    explicit Lines(std::string_view text) : rest_(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0)) {}

    // Empty at the end.
    std::string_view next() {
        while (!rest_.empty()) {
            ++number_;
            const std::string_view line = take_until(rest_, '\n');
            const size_t last = line.find_last_not_of(" \t\r");
            if (last != std::string_view::npos) return line.substr(0, last + 1);
        }
        return {};
    }
    [[nodiscard]] int number() const { return number_; }

  private:
    std::string_view rest_;
    int number_ = 0;
};

} // namespace

Tuning Tuning::parse(std::string_view text, const std::string& origin) {
    const char* const name = origin.c_str();
    Lines lines(text);
    const std::string_view first = lines.next();
    const int its_version = first.starts_with(opening) ? positive_number(first.substr(opening.size())) : 0;
    if (its_version == 0) {
        fail(CW_INVALID_ARGUMENT, "%.200s is not a tuning file: it must begin with \"crosswave-tuning 1\"", name);
    }
    if (its_version > version) {
        fail(CW_UNSUPPORTED, "tuning file %.200s has version %d: this library reads up to %d", name, its_version,
             version);
    }

    Tuning tuning;
    std::string body;
    std::string_view line = lines.next();
    for (; !line.empty() && !line.starts_with(closing); line = lines.next()) {
        body.append(line).push_back('\n');
        std::vector<std::string> fields;
        while (!line.empty() && fields.size() <= 5) fields.emplace_back(take_until(line, '\t'));
        if (fields.size() != 5 || positive_number(fields[1]) == 0) {
            fail(CW_INVALID_ARGUMENT,
                 "tuning file %.200s is damaged: line %d must be an architecture, compute units, an operation, "
                 "a problem and an instance, with tabs between them",
                 name, lines.number());
        }
        tuning.set({fields[0], positive_number(fields[1]), fields[2], fields[3]}, fields[4]);
    }
    if (line.empty()) fail(CW_INVALID_ARGUMENT, "tuning file %.200s is cut short: it has no \"end\" line", name);
    if (line.substr(closing.size()) != checksum_of(body)) {
        fail(CW_INVALID_ARGUMENT, "tuning file %.200s is damaged: its entries have the checksum %s, unlike line %d",
             name, checksum_of(body).c_str(), lines.number());
    }
    if (!lines.next().empty()) {
        fail(CW_INVALID_ARGUMENT, "tuning file %.200s is damaged: line %d follows the \"end\" line", name,
             lines.number());
    }
    return tuning;
}

Tuning Tuning::read(const std::string& path) {
    const auto close = [](std::FILE* file) { std::fclose(file); };
    const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
    std::string text;
    char buffer[4096];
    while (file != nullptr && text.size() <= most_bytes) {
        const size_t bytes = std::fread(buffer, 1, sizeof buffer, file.get());
        text.append(buffer, bytes);
        if (bytes < sizeof buffer) break;
    }
    if (file == nullptr || std::ferror(file.get()) != 0) {
        fail(CW_INVALID_ARGUMENT, "tuning file %.200s cannot be read: %s", path.c_str(),
             std::generic_category().message(errno).c_str());
    }
    if (text.size() > most_bytes) fail(CW_UNSUPPORTED, "tuning file %.200s is over the limit of 16 MiB", path.c_str());
    return parse(text, path);
}

std::string Tuning::text() const {
    std::string body;
    for (const auto& [key, instance] : instances_) {
        for (const std::string& field :
             {key.architecture, std::to_string(key.compute_units), key.operation, key.problem}) {
            body.append(field).push_back('\t');
        }
        body.append(instance).push_back('\n');
    }
    return std::string(opening) + std::to_string(version) + '\n' + body + std::string(closing) + checksum_of(body) +
           '\n';
}

const char* Tuning::instance_for(const Key& key) const {
    const auto found = instances_.find(key);
    return found != instances_.end() ? found->second.c_str() : nullptr;
}

} // namespace cw
