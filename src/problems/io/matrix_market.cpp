#include "problems/io/matrix_market.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

namespace problems {
namespace {

using namespace std::string_view_literals;
using Value = std::complex<double>;

constexpr int64_t most_along_an_axis = int64_t{1} << 40;

std::string lower_case(std::string_view text) {
    std::string lowered(text);
    for (char& letter : lowered)
        letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    return lowered;
}

// Safe to print, whatever the file holds.
std::string shown(std::string_view word) {
    constexpr size_t most = 40;
    std::string text(word.substr(0, most));
    std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    return "'" + text + (word.size() > most ? "...'" : "'");
}

// The lines that are not blank, as words.
class Lines {
  public:
    explicit Lines(std::string_view text) : rest_(text) {}

    bool next() {
        words_.clear();
        while (words_.empty() && !rest_.empty()) {
            ++number_;
            size_t end = 0;
            for (size_t begin = 0;; ++end) {
                const bool line_ends = end == rest_.size() || rest_[end] == '\n' || rest_[end] == '\r';
                if (!line_ends && rest_[end] != ' ' && rest_[end] != '\t') continue;
                if (end > begin && words_.size() < most_words) words_.push_back(rest_.substr(begin, end - begin));
                begin = end + 1;
                if (line_ends) break;
            }
            rest_.remove_prefix(std::min(rest_.size(), end + (rest_.substr(end).starts_with("\r\n") ? 2 : 1)));
        }
        return !words_.empty();
    }

    // Skips comments too, whether they fill a line or end it.
    bool next_data() {
        while (next()) {
            words_.erase(std::ranges::find_if(words_, [](std::string_view word) { return word[0] == '%'; }),
                         words_.end());
            if (!words_.empty()) return true;
        }
        return false;
    }

    [[nodiscard]] const std::vector<std::string_view>& words() const { return words_; }
    [[nodiscard]] int64_t bytes_left() const { return std::ssize(rest_); }

    [[noreturn]] void fail(const std::string& message) const {
        throw BadInput("line " + std::to_string(std::max<int64_t>(number_, 1)) + ": " + message);
    }

    void require_words(size_t count, const char* meaning) const {
        if (words_.size() == count) return;
        const std::string found = words_.size() < most_words ? std::to_string(words_.size()) : "many";
        fail("expected " + std::to_string(count) + " fields (" + meaning + "), but found " + found +
             ", starting with " + shown(words_[0]));
    }

    [[nodiscard]] double real(size_t word, const char* meaning) const {
        std::string text(without_plus(words_[word]));
        std::ranges::replace_if(text, [](char letter) { return letter == 'D' || letter == 'd'; }, 'e'); // Fortran's
        double value = 0;
        const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
        if (stop != text.data() + text.size() || error == std::errc::invalid_argument) {
            fail(std::string(meaning) + " is " + shown(words_[word]) + ": it must be a number");
        }
        if (error == std::errc::result_out_of_range) {
            value = std::strtod(text.c_str(), nullptr);
            if (std::isinf(value))
                fail(std::string(meaning) + " is " + shown(words_[word]) + ": it overflows a double");
        }
        return value;
    }

    // Some programs write every number as a float, indices included.
    [[nodiscard]] int64_t integer(size_t word, const char* meaning, int64_t least, int64_t most) const {
        const std::string_view text = words_[word];
        int64_t value = 0;
        const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
        bool whole = error == std::errc() && stop == text.data() + text.size();
        if (!whole) {
            const double number = real(word, meaning);
            whole = std::abs(number) <= 0x1p53 && number == std::trunc(number);
            value = whole ? static_cast<int64_t>(number) : 0;
        }
        if (whole && value >= least && value <= most) return value;
        fail(std::string(meaning) + " is " + shown(text) + ": it must be a whole number from " + std::to_string(least) +
             " to " + std::to_string(most));
    }

  private:
    static constexpr size_t most_words = 16;

    static std::string_view without_plus(std::string_view word) {
        return word.starts_with('+') && !word.starts_with("+-") ? word.substr(1) : word;
    }

    std::string_view rest_;
    int64_t number_ = 0;
    std::vector<std::string_view> words_;
};

// In the order of the banner's choices below.
enum class Field : uint8_t { real, integer, unsigned_integer, pattern, complex };
enum class Symmetry : uint8_t { general, symmetric, skew, hermitian };

struct Header {
    bool coordinate;
    Field field;
    Symmetry symmetry;
    int64_t rows;
    int64_t columns;
    int64_t stored;

    [[nodiscard]] size_t value_words() const { return field == Field::pattern ? 0 : field == Field::complex ? 2 : 1; }
    [[nodiscard]] size_t entry_words() const { return value_words() + (coordinate ? 2 : 0); }
    [[nodiscard]] cw_dtype dtype() const { return field == Field::complex ? CW_C128 : CW_F64; }
    [[nodiscard]] Value mirror(Value value) const {
        if (symmetry == Symmetry::skew) return -value;
        return symmetry == Symmetry::hermitian ? std::conj(value) : value;
    }
};

uint8_t choose(const Lines& lines, size_t word, const char* meaning, std::initializer_list<std::string_view> choices) {
    const auto* const found = std::ranges::find(choices, lower_case(lines.words()[word]));
    if (found != choices.end()) return static_cast<uint8_t>(found - choices.begin());
    std::string names;
    for (const std::string_view choice : choices) names += (names.empty() ? "" : ", ") + std::string(choice);
    lines.fail(std::string("the banner's ") + meaning + " is " + shown(lines.words()[word]) + ": it must be one of " +
               names);
}

Header read_banner(Lines& lines) {
    if (!lines.next()) lines.fail("the file is empty");
    const std::string mark = lower_case(lines.words()[0]);
    if (mark != "%%matrixmarket" && mark != "%matrixmarket") {
        lines.fail("a Matrix Market file begins with %%MatrixMarket, not " + shown(lines.words()[0]));
    }
    lines.require_words(5, "%%MatrixMarket matrix FORMAT FIELD SYMMETRY");
    choose(lines, 1, "object", {"matrix"});
    const Header header{
        choose(lines, 2, "format", {"coordinate", "array"}) == 0,
        Field{choose(lines, 3, "field", {"real", "integer", "unsigned-integer", "pattern", "complex"})},
        Symmetry{choose(lines, 4, "symmetry", {"general", "symmetric", "skew-symmetric", "hermitian"})}};
    if (header.field == Field::pattern && !header.coordinate) lines.fail("an array cannot be a pattern");
    return header;
}

Header read_header(Lines& lines) {
    Header header = read_banner(lines);
    if (!lines.next_data()) lines.fail("the file ends before its sizes");
    lines.require_words(header.coordinate ? 3 : 2, header.coordinate ? "rows, columns, entries" : "rows, columns");
    header.rows = lines.integer(0, "the number of rows", 0, most_along_an_axis);
    header.columns = lines.integer(1, "the number of columns", 0, most_along_an_axis);
    if (header.symmetry != Symmetry::general && header.rows != header.columns) {
        lines.fail("the matrix is " + to_text({header.rows, header.columns}) + ": with a symmetry it must be square");
    }

    __int128_t stored = __int128_t{header.rows} * header.columns;
    if (header.coordinate) {
        stored = lines.integer(2, "the number of entries", 0, INT64_MAX);
    } else if (header.symmetry != Symmetry::general) {
        stored = (stored + (header.symmetry == Symmetry::skew ? -header.rows : header.rows)) / 2;
    }
    // A field takes a digit and a separator. So nothing that is allocated from here on outgrows the file by much.
    const int64_t room = (lines.bytes_left() + 1) / static_cast<int64_t>(2 * header.entry_words());
    if (stored > room) {
        lines.fail("the sizes call for more entries than the rest of the file can hold, which is " +
                   std::to_string(room));
    }
    header.stored = static_cast<int64_t>(stored);
    return header;
}

void next_entry(Lines& lines, const Header& header, int64_t done) {
    static const char* const meanings[2][3] = {
        {"", "a value", "real and imaginary part"},
        {"row, column", "row, column, value", "row, column, real and imaginary part"}};
    if (!lines.next_data()) {
        lines.fail("the file ends after " + std::to_string(done) + " of its " + std::to_string(header.stored) +
                   " entries");
    }
    lines.require_words(header.entry_words(), meanings[header.coordinate ? 1 : 0][header.value_words()]);
}

Value read_value(const Lines& lines, const Header& header, bool on_diagonal) {
    const size_t first = header.coordinate ? 2 : 0;
    Value value = header.field == Field::pattern ? 1 : lines.real(first, "the value");
    if (header.field == Field::complex) value.imag(lines.real(first + 1, "the imaginary part"));
    if (header.field == Field::integer && value.real() != std::trunc(value.real())) {
        lines.fail("the value is " + shown(lines.words()[first]) + ", but the banner says integer");
    }
    if (header.field == Field::unsigned_integer && value.real() != std::abs(std::trunc(value.real()))) {
        lines.fail("the value is " + shown(lines.words()[first]) + ", but the banner says unsigned-integer");
    }
    if (on_diagonal && header.symmetry == Symmetry::skew && value != 0.0) {
        lines.fail("the diagonal of a skew-symmetric matrix must be zero");
    }
    if (on_diagonal && header.symmetry == Symmetry::hermitian && value.imag() != 0) {
        lines.fail("the diagonal of a Hermitian matrix must be real");
    }
    return value;
}

Array read_array(Lines& lines, const Header& header) {
    Array matrix(header.dtype(), {header.rows, header.columns});
    const bool general = header.symmetry == Symmetry::general;
    const auto top_of = [&](int64_t column) {
        return general ? 0 : column + (header.symmetry == Symmetry::skew ? 1 : 0);
    };
    for (int64_t done = 0, column = 0, row = top_of(0); done < header.stored; ++done) {
        next_entry(lines, header, done);
        const Value value = read_value(lines, header, row == column);
        matrix.set_complex(row * header.columns + column, value);
        if (!general && row != column) matrix.set_complex(column * header.columns + row, header.mirror(value));
        if (++row == header.rows) row = top_of(++column);
    }
    return matrix;
}

Files read_coordinates(Lines& lines, const Header& header, const std::string& name) {
    std::vector<int64_t> rows;
    std::vector<int64_t> columns;
    std::vector<Value> values;
    const auto add = [&](int64_t row, int64_t column, Value value) {
        rows.push_back(row);
        columns.push_back(column);
        values.push_back(value);
    };
    std::optional<bool> stores_lower;
    for (int64_t done = 0; done < header.stored; ++done) {
        next_entry(lines, header, done);
        const int64_t row = lines.integer(0, "the row", 1, header.rows) - 1;
        const int64_t column = lines.integer(1, "the column", 1, header.columns) - 1;
        const Value value = read_value(lines, header, row == column);
        add(row, column, value);
        if (header.symmetry == Symmetry::general || row == column) continue;
        if (stores_lower.value_or(row > column) != (row > column)) {
            lines.fail("there are entries on both sides of the diagonal, which mirroring could count twice: store one "
                       "triangle, or say general in the banner");
        }
        stores_lower = row > column;
        add(column, row, header.mirror(value));
    }

    Files files;
    files[name + ".shape"] = integers(CW_I64, {header.rows, header.columns});
    files[name + ".rows"] = integers(CW_I64, rows);
    files[name + ".columns"] = integers(CW_I64, columns);
    Array& array = files[name + ".values"] = Array(header.dtype(), {std::ssize(values)});
    for (int64_t index = 0; index < array.count(); ++index) array.set_complex(index, values[index]);
    return files;
}

} // namespace

bool is_matrix_market(InputFile& file, const std::string& path) {
    const std::string start = file.peek(64);
    if (start.starts_with("\x93NUMPY")) return false;
    const std::string name = lower_case(path);
    return lower_case(as_text(start)).find("%matrixmarket") != std::string::npos || name.ends_with(".mtx") ||
           name.ends_with(".mtx.gz");
}

Files parse_matrix_market(std::string_view text, const std::string& name) {
    if (text.ends_with("\x1A"sv)) text.remove_suffix(1); // DOS's end-of-file mark

    Lines lines(text);
    const Header header = read_header(lines);
    Files files;
    if (header.coordinate) {
        files = read_coordinates(lines, header, name);
    } else {
        files[name] = read_array(lines, header);
    }
    if (lines.next_data()) lines.fail("there are more entries than the " + std::to_string(header.stored) + " declared");
    return files;
}

Files read_matrix_market(const std::string& path, const std::string& name) {
    try {
        return parse_matrix_market(as_text(InputFile(path).take()), name);
    } catch (const BadInput& error) {
        throw BadInput("cannot read " + path + ": " + error.what());
    }
}

} // namespace problems
