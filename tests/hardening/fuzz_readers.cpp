// Seeded damage to the files that we read: .npy, gzip, Matrix Market and tuning files. Whatever it is given, a reader
// refuses it with a message that is safe to print, or returns something sound that is no larger than the file allows.
// It is a plain program, so that it is cheap to build with the sanitizers.
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>

#include "dispatch/tuning.hpp"
#include "hardening/settings.hpp"
#include "platform/host/error.hpp"
#include "problems/io/matrix_market.hpp"
#include "problems/io/npy.hpp"
#include "problems/random.hpp"

namespace {

using problems::Array;
using problems::Random;

void require(bool holds, const char* rule) {
    if (!holds) throw std::logic_error(rule);
}

// The readers take paths.
class ScratchFile {
  public:
    ScratchFile() { require(descriptor_ >= 0, "no temporary file can be made"); }
    ~ScratchFile() {
        close(descriptor_);
        unlink(path_.c_str());
    }
    ScratchFile(const ScratchFile&) = delete;
    ScratchFile& operator=(const ScratchFile&) = delete;

    [[nodiscard]] std::string holding(const std::string& bytes) const {
        require(pwrite(descriptor_, bytes.data(), bytes.size(), 0) == std::ssize(bytes) &&
                    ftruncate(descriptor_, std::ssize(bytes)) == 0,
                "the file cannot be written");
        return path_;
    }

  private:
    std::string path_ = std::filesystem::temp_directory_path() / "crosswave-fuzz-XXXXXX";
    int descriptor_ = mkstemp(path_.data());
};

void mutate(std::string& text, const std::string& other, Random& random) {
    const auto place_in = [&](const std::string& bytes) { return random.integer(0, std::ssize(bytes)); };
    const auto place = static_cast<size_t>(place_in(text));
    const char* const number = random.pick({"0", "1", "-1", "255", "65536", "2147483648", "4294967296", "1099511627776",
                                            "9223372036854775807", "9223372036854775808", "1e308", "1e999", "nan"});
    const size_t digit = std::min(text.find_first_of("0123456789", place), text.size());
    switch (random.integer(0, 8)) {
    case 0: text.erase(place, random.integer(1, 3)); break;
    case 1: text.replace(place, 1, 1, static_cast<char>(random.bits())); break;
    case 2: text.replace(digit, 1, 1, static_cast<char>('0' + random.integer(0, 9))); break;
    case 3: text.replace(digit, 1, number); break;
    case 4: text.resize(place); break;
    case 5: text = text.substr(0, place) + other.substr(std::min(place, other.size())); break;
    case 6: {
        const int64_t from = place_in(other);
        text.insert(place, other.substr(from, random.integer(1, 30)));
        break;
    }
    default:
        text.insert(place, random.pick({"\n",
                                        "\r",
                                        "\t",
                                        " ",
                                        "%",
                                        "-",
                                        "+",
                                        "e",
                                        "D",
                                        ".",
                                        ",",
                                        "(",
                                        ")",
                                        "'",
                                        "\"",
                                        "L",
                                        "inf",
                                        "\xFF\xFE",
                                        "\xEF\xBB\xBF",
                                        "\x1B[2J",
                                        "%n%s"}));
    }
}

struct Format {
    const char* name;
    std::vector<std::string> samples;
    // Puts right a length or a checksum, behind which damage would stay hidden.
    void (*repair)(std::string& bytes);
    // The message, if the file is refused.
    std::optional<std::string> (*read)(const std::string& bytes);
};

std::string npy(int version, const std::string& type, const char* order, const char* shape, size_t data_bytes) {
    const std::string header = "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
    std::string bytes = std::string("\x93NUMPY") + static_cast<char>(version) + '\0' + static_cast<char>(header.size());
    bytes.append(version == 1 ? 1 : 3, '\0').append(header);
    for (size_t byte = 0; byte < data_bytes; ++byte) bytes += static_cast<char>(byte * 37 % 101);
    return bytes;
}

void repair_npy(std::string& bytes) {
    if (bytes.size() < 12) return;
    const size_t end = bytes.find("}\n");
    if (end != std::string::npos) bytes[8] = static_cast<char>(end + 2 - (bytes[6] == 1 ? 10 : 12));
}

std::optional<std::string> read_npy(const std::string& bytes) {
    static const ScratchFile scratch;
    try {
        problems::InputFile file(scratch.holding(bytes));
        const Array array = problems::read_npy(file);
        require(array.count() <= std::ssize(bytes) && array.sizes().size() <= CW_MAX_RANK, "the array is too large");
        require(array.count() == problems::element_count(array.sizes()), "the count does not match the sizes");
        return std::nullopt;
    } catch (const problems::BadInput& error) {
        return error.what();
    }
}

const std::string& compressed_sample() {
    static const std::string sample = npy(1, "<f4", "False", "(2, 3)", 24);
    return sample;
}

// With a name in its header, which no checksum covers.
std::string gzip(std::string bytes, int level) {
    std::string name = "weights-of-the-first-layer.npy";
    std::string packed(bytes.size() + 256, '\0');
    z_stream stream{};
    gz_header header{};
    header.name = reinterpret_cast<Bytef*>(name.data());
    stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
    stream.avail_in = bytes.size();
    stream.next_out = reinterpret_cast<Bytef*>(packed.data());
    stream.avail_out = packed.size();
    require(deflateInit2(&stream, level, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY) == Z_OK &&
                deflateSetHeader(&stream, &header) == Z_OK && deflate(&stream, Z_FINISH) == Z_STREAM_END &&
                deflateEnd(&stream) == Z_OK,
            "a sample cannot be compressed");
    return packed.substr(0, stream.total_out);
}

// Damage never gives other values.
std::optional<std::string> read_gzip(const std::string& bytes) {
    static const ScratchFile scratch;
    try {
        problems::InputFile file(scratch.holding(bytes));
        const Array array = problems::read_npy(file);
        require(array.count() == 6 && compressed_sample().ends_with({array.bytes(), array.byte_count()}),
                "the values have changed");
        return std::nullopt;
    } catch (const problems::BadInput& error) {
        return error.what();
    }
}

std::string utf16(const std::string& text) {
    std::string wide = "\xFF\xFE";
    for (const char letter : text) wide += {letter, '\0'};
    return wide;
}

std::optional<std::string> read_matrix_market(const std::string& bytes) {
    try {
        const std::string text = problems::as_text(bytes);
        const std::vector<char> exact(text.begin(), text.end()); // no terminator or spare room to hide an overrun
        const problems::Files files = problems::parse_matrix_market({exact.data(), exact.size()}, "a");
        for (const auto& [name, array] : files) require(array.count() <= std::ssize(bytes), "an array is too large");
        for (int axis = 0; axis < 2 && files.contains("a.shape"); ++axis) {
            const Array& indices = files.at(axis == 0 ? "a.rows" : "a.columns");
            require(indices.count() == files.at("a.values").count(), "the arrays differ in length");
            for (int64_t entry = 0; entry < indices.count(); ++entry) {
                const int64_t index = indices.integer_at(entry);
                require(index >= 0 && index < files.at("a.shape").integer_at(axis), "an index is out of range");
            }
        }
        return std::nullopt;
    } catch (const problems::BadInput& error) {
        const std::string_view message = error.what();
        require(message.starts_with("line ") || message.starts_with("byte "), "the message names no place");
        return error.what();
    }
}

std::string tuning(int entries) {
    cw::Tuning file;
    for (int entry = 0; entry < entries; ++entry) {
        file.set({entry % 2 == 0 ? "gfx942" : "sm_90", 304 - entry, "gemm", "bf16 m=" + std::to_string(entry)},
                 "general");
    }
    return file.text();
}

// The reader's own message gives the checksum that it wants.
void repair_tuning(std::string& bytes) {
    try {
        (void)cw::Tuning::parse(bytes, "file");
    } catch (const cw::Error& error) {
        const std::string before = "the checksum ";
        const char* wanted = std::strstr(error.message, before.c_str());
        if (wanted != nullptr)
            bytes = bytes.substr(0, bytes.rfind("end ")) + "end " + std::string(wanted + before.size(), 8);
    }
}

std::optional<std::string> read_tuning(const std::string& bytes) {
    const std::vector<char> exact(bytes.begin(), bytes.end());
    std::optional<cw::Tuning> file;
    try {
        file = cw::Tuning::parse({exact.data(), exact.size()}, "file");
    } catch (const cw::Error& error) {
        require(error.status == CW_INVALID_ARGUMENT || error.status == CW_UNSUPPORTED, "the status is not a refusal");
        return error.message;
    }
    require(cw::Tuning::parse(file->text(), "its copy").entries() == file->entries(), "saving it changes it");
    return std::nullopt;
}

std::vector<Format> formats() {
    const std::string banner = "%%MatrixMarket matrix ";
    return {
        {"npy",
         {npy(1, "<f4", "False", "(2, 3)", 24), npy(2, ">c16", "True", "(2, 1, 2)", 64),
          npy(3, "|b1", "False", "()", 1), npy(1, ">i2", "True", "(3L, 2L)", 12), npy(1, "<u8", "False", "(4,)", 32),
          npy(1, "<V2", "False", "(3,)", 6), npy(1, "<f2", "True", "(1, 0, 3, 1, 1, 1, 1, 9)", 0)},
         repair_npy,
         read_npy},
        {"gzip", {gzip(compressed_sample(), 0), gzip(compressed_sample(), 9)}, [](std::string&) {}, read_gzip},
        {"Matrix Market",
         {banner + "coordinate real general\n% a comment\n2 3 3\n1 1 1.5\n2 3 -2D2\n1 1 +.25\n",
          banner + "coordinate pattern symmetric\r\n2 2 2\r\n2 1\r\n2 2\r\n",
          banner + "coordinate integer skew-symmetric\n2 2 1\n2 1 3\n",
          banner + "coordinate unsigned-integer general\n2 2 1\n2 1 3\n",
          banner + "coordinate complex hermitian\n2 2 2\n1 1 5 0\n2 1 1 2\n",
          banner + "array real general\n2 3\n1\n2\n3\n4\n5\n6", banner + "array real skew-symmetric\n3 3\n1\n2\n3\n",
          banner + "array complex hermitian\n2 2\n1 0\n2 3\n4 0\n", banner + "array real general\n0 9\n",
          utf16(banner + "array integer symmetric\n2 2\n1\n2\n3\n")},
         [](std::string&) {},
         read_matrix_market},
        {"tuning", {tuning(0), tuning(1), tuning(4)}, repair_tuning, read_tuning}};
}

std::string damaged(const Format& format, int64_t seed) {
    Random random(Random(seed).bits());
    const auto sample = [&] { return format.samples[random.integer(0, std::ssize(format.samples) - 1)]; };
    std::string bytes = sample();
    for (int64_t changes = random.pick({1, 1, 2, 3, 8}); changes > 0; --changes) mutate(bytes, sample(), random);
    if (random.chance(0.7)) format.repair(bytes);
    return bytes;
}

bool is_printable(char letter) { return letter >= ' ' && letter <= '~'; }

void fuzz(const Format& format, const hardening::Seeds& seeds) {
    for (const std::string& sample : format.samples) require(!format.read(sample), "a sample is refused as it stands");
    int64_t accepted = 0;
    for (int64_t seed = seeds.first; seed < seeds.end; ++seed) {
        const std::string bytes = damaged(format, seed);
        try {
            const std::optional<std::string> message = format.read(bytes);
            accepted += message ? 0 : 1;
            require(!message || (message->size() < 400 && std::ranges::all_of(*message, is_printable)),
                    "the message is not one short line of plain text");
        } catch (const std::exception&) {
            std::printf("CROSSWAVE_TEST_SEED=%s CROSSWAVE_TEST_ROUNDS=1 fuzz-readers gives this %s file:\n",
                        std::to_string(seed).c_str(), format.name);
            for (const char byte : bytes)
                std::printf(is_printable(byte) ? "%c" : "\\x%02x", static_cast<uint8_t>(byte));
            std::puts("");
            throw;
        }
    }
    const int64_t rounds = seeds.end - seeds.first;
    std::printf("%s: %s of %s damaged files were accepted\n", format.name, std::to_string(accepted).c_str(),
                std::to_string(rounds).c_str());
    require(rounds < 1000 || (accepted > rounds / 50 && accepted < rounds / 2), "the damage is too coarse or too fine");
}

} // namespace

int main() {
    try {
        for (const Format& format : formats()) fuzz(format, hardening::Seeds(30000));
        return 0;
    } catch (const std::exception& error) {
        std::printf("failed: %s\n", error.what());
        return 1;
    }
}
