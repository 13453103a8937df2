#include "problems/io/npy.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>
#include <optional>

#include "problems/io/output_file.hpp"

namespace problems {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct ElementType {
    std::string_view code;
    cw_dtype dtype;
    size_t bytes;
};

// Integer widths that the library lacks are widened to i64. NumPy has no bf16, so JAX saves it as two plain bytes.
constexpr ElementType element_types[] = {{"f2", CW_F16, 2},    {"f4", CW_F32, 4},  {"f8", CW_F64, 8}, {"c8", CW_C64, 8},
                                         {"c16", CW_C128, 16}, {"i1", CW_I8, 1},   {"u1", CW_U8, 1},  {"i4", CW_I32, 4},
                                         {"i8", CW_I64, 8},    {"b1", CW_BOOL, 1}, {"i2", CW_I64, 2}, {"u2", CW_I64, 2},
                                         {"u4", CW_I64, 4},    {"u8", CW_I64, 8},  {"V2", CW_BF16, 2}};

struct Header {
    ElementType type;
    bool big_endian;
    bool fortran_order;
    Sizes sizes;
};

// The header is a Python dictionary of three fixed keys.
class HeaderParser {
  public:
    explicit HeaderParser(std::string_view text) : rest_(text) {}

    Header parse() {
        std::optional<std::string> description;
        std::optional<bool> fortran_order;
        std::optional<Sizes> sizes;
        expect("{");
        while (!accept("}")) {
            const std::string key = quoted();
            expect(":");
            if (key == "descr") {
                if (accept("[")) throw BadInput("it holds records; only arrays of plain numbers are read");
                description = quoted();
            } else if (key == "fortran_order") {
                fortran_order = accept("True");
                if (!*fortran_order) expect("False");
            } else if (key == "shape") {
                sizes = shape();
            } else {
                throw BadInput("its header has the unknown key '" + key + "'");
            }
            accept(",");
        }
        if (!description || !fortran_order || !sizes) throw BadInput("its header lacks descr, fortran_order or shape");
        return {element_type(*description), description->starts_with('>'), *fortran_order, *sizes};
    }

  private:
    static ElementType element_type(const std::string& description) {
        const bool has_order = description.find_first_of("<>|=") == 0;
        for (const ElementType& type : element_types) {
            if (std::string_view(description).substr(has_order ? 1 : 0) == type.code) return type;
        }
        throw BadInput("its type is '" + description + "'; only floats, complex numbers, integers and bools are read");
    }

    bool accept(std::string_view token) {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
        if (!rest_.starts_with(token)) return false;
        rest_.remove_prefix(token.size());
        return true;
    }

    void expect(std::string_view token) {
        if (!accept(token)) throw BadInput("its header is damaged: expected " + std::string(token));
    }

    std::string quoted() {
        const char quote = accept("\"") ? '"' : '\'';
        if (quote == '\'') expect("'");
        const size_t end = rest_.find(quote);
        const std::string_view text = rest_.substr(0, end);
        if (end > 64 || // or there is no end
            std::ranges::any_of(text, [](unsigned char letter) { return std::isprint(letter) == 0; })) {
            throw BadInput("its header is damaged: expected a short string");
        }
        rest_.remove_prefix(end + 1);
        return std::string(text);
    }

    Sizes shape() {
        Sizes sizes;
        expect("(");
        while (!accept(")")) {
            const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
            if (error != std::errc()) throw BadInput("its header is damaged: expected a 64-bit size");
            if (sizes.size() > CW_MAX_RANK) throw BadInput("it has more than 8 axes");
            rest_.remove_prefix(end - rest_.data());
            accept("L"); // Python 2's long
            accept(",");
        }
        return sizes;
    }

    std::string_view rest_;
};

std::string take_exactly(InputFile& file, size_t bytes, const std::string& what) {
    std::string data = file.take(bytes);
    if (data.size() == bytes) return data;
    throw BadInput("it is truncated: " + what + " needs " + std::to_string(bytes) + " bytes, and " +
                   std::to_string(data.size()) + " are left");
}

Header read_header(InputFile& file) {
    const std::string start = file.take(magic.size());
    if (start.empty()) throw BadInput("it is empty");
    if (start.starts_with("PK")) throw BadInput("it is a zip archive (.npz or a checkpoint), not a .npy file");
    if (!magic.starts_with(start)) throw BadInput("it is not a .npy file: it does not begin with \\x93NUMPY");
    const int version = static_cast<uint8_t>(take_exactly(file, 2, "the version")[0]);
    if (version < 1 || version > 3) throw BadInput("its version is " + std::to_string(version) + ", not 1, 2 or 3");

    uint32_t length = 0;
    const std::string length_bytes = take_exactly(file, version == 1 ? 2 : 4, "the header's length");
    std::memcpy(&length, length_bytes.data(), length_bytes.size());
    return HeaderParser(take_exactly(file, length, "the header")).parse();
}

std::string header_of(const Array& array) {
    const auto* type = std::ranges::find(element_types, array.dtype(), &ElementType::dtype);
    std::string text = "{'descr': '<" + std::string(type->code) + "', 'fortran_order': False, 'shape': (";
    for (const int64_t size : array.sizes()) text += std::to_string(size) + ", ";
    text += "), }";
    const size_t before = magic.size() + 4;
    text.resize((before + text.size() + 64) / 64 * 64 - before - 1, ' '); // so that the data is aligned
    text += '\n';
    return std::string(magic) + '\1' + '\0' + static_cast<char>(text.size() % 256) +
           static_cast<char>(text.size() / 256) + text;
}

} // namespace

Array read_npy(InputFile& file) {
    const Header header = read_header(file);
    const ElementType& type = header.type;
    std::string data =
        take_exactly(file, element_count(header.sizes) * type.bytes, "an array of " + to_text(header.sizes));
    while (!file.take(size_t{1} << 16).empty()) {
    } // gzip's checksum is at the very end
    if (header.big_endian) {
        const auto width = static_cast<ptrdiff_t>(is_complex(type.dtype) ? type.bytes / 2 : type.bytes);
        for (auto number = data.begin(); number != data.end(); number += width) std::reverse(number, number + width);
    }

    Sizes strides(header.sizes.size());
    for (int64_t turn = 0, stride = 1; turn < std::ssize(strides); ++turn) {
        const int64_t axis = header.fortran_order ? turn : std::ssize(strides) - 1 - turn;
        strides[axis] = stride;
        stride *= header.sizes[axis];
    }
    Array array(type.dtype, header.sizes);
    for_each_element(header.sizes, strides, [&](int64_t index, int64_t offset) {
        std::memcpy(array.bytes() + index * array.element_bytes(), &data[offset * type.bytes], type.bytes);
        if (type.code == "i2") array.set_integer(index, static_cast<int16_t>(array.integer_at(index)));
        if (type.code == "u8" && array.integer_at(index) < 0) throw BadInput("it holds a value of 2^63 or more");
    });
    return array;
}

void write_npy(const std::string& path, const Array& array) {
    const bool narrow = is_floating(array.dtype()) && array.element_bytes() < 4;
    const Array saved = array.rounded(narrow ? CW_F32 : array.dtype());
    write_file(path, {header_of(saved), {saved.bytes(), saved.byte_count()}});
}

} // namespace problems
