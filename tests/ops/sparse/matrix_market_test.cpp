#include "problems/io/matrix_market.hpp"

#include "support/testing.hpp"

namespace {

using problems::BadInput;
using Values = std::vector<std::complex<double>>;
using namespace std::complex_literals;

const std::string banner = "%%MatrixMarket matrix ";
const std::string plain = banner + "coordinate real general\n% a comment\n2 3 3\n1 1 1.5\n2 3 -200\n1 1 0.25\n";

// Row by row, with duplicates added.
Values dense_from(const std::string& text) {
    const problems::Files files = problems::parse_matrix_market(problems::as_text(text), "a");
    if (files.contains("a")) {
        Values values(files.at("a").count());
        for (size_t index = 0; index < values.size(); ++index) values[index] = files.at("a").complex_at(index);
        return values;
    }
    const int64_t columns = files.at("a.shape").integer_at(1);
    Values values(files.at("a.shape").integer_at(0) * columns);
    for (int64_t entry = 0; entry < files.at("a.values").count(); ++entry) {
        values.at(files.at("a.rows").integer_at(entry) * columns + files.at("a.columns").integer_at(entry)) +=
            files.at("a.values").complex_at(entry);
    }
    return values;
}

std::string replaced(std::string text, const std::string& old, const std::string& replacement) {
    for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += replacement.size())
        text.replace(at, old.size(), replacement);
    return text;
}

const std::vector<std::pair<std::string, Values>>& samples() {
    static const std::vector<std::pair<std::string, Values>> all = {
        {plain, {1.75, 0, 0, 0, 0, -200}},
        {banner + "coordinate pattern symmetric\n2 2 2\n2 1\n2 2\n", {0, 1, 1, 1}},
        {banner + "coordinate integer symmetric\n2 2 1\n1 2 -4\n", {0, -4, -4, 0}},
        {banner + "coordinate unsigned-integer general\n1 2 1\n1 2 4000000000\n", {0, 4e9}},
        {banner + "coordinate real skew-symmetric\n2 2 1\n2 1 3\n", {0, -3, 3, 0}},
        {banner + "coordinate complex hermitian\n2 2 2\n1 1 5 0\n2 1 1 2\n", {5, 1.0 - 2i, 1.0 + 2i, 0}},
        {banner + "coordinate complex symmetric\n2 2 1\n2 1 1 2\n", {0, 1.0 + 2i, 1.0 + 2i, 0}},
        {banner + "coordinate real general\n1 2 0", {0, 0}},
        {banner + "array real general\n2 3\n1\n2\n3\n4\n5\n6", {1, 3, 5, 2, 4, 6}},
        {banner + "array integer symmetric\n2 2\n1\n2\n3\n", {1, 2, 2, 3}},
        {banner + "array real skew-symmetric\n3 3\n1\n2\n3\n", {0, -1, -2, 1, 0, -3, 2, 3, 0}},
        {banner + "array complex hermitian\n2 2\n1 0\n2 3\n4 0\n", {1, 2.0 - 3i, 2.0 + 3i, 4}},
        {banner + "array real general\n0 1099511627776\n", {}},
    };
    return all;
}

TEST_CASE("every form of Matrix Market file", "[host]") {
    for (const auto& [text, expected] : samples()) {
        INFO(text);
        CHECK(dense_from(text) == expected);
    }
}

TEST_CASE("files as people save them load the same", "[host]") {
    std::string wide = "\xFF\xFE";
    std::string big_endian = "\xFE\xFF";
    for (const char letter : plain) wide += {letter, '\0'};
    for (const char letter : plain) big_endian += {'\0', letter};
    for (const std::string& text :
         {replaced(plain, "\n", "\r\n"), replaced(plain, "\n", "\r"), "\xEF\xBB\xBF" + plain, wide, big_endian,
          plain + "\x1A", replaced(plain, "a comment", "Erd\xF6s, in Latin-1"),
          replaced(plain, "MatrixMarket matrix coordinate real", "matrixmarket MATRIX Coordinate REAL"),
          "\n" + replaced(plain, "\n", "\n \n\n"), replaced(plain, " ", "\t"), replaced(plain, "\n", "  \n  "),
          plain.substr(0, plain.size() - 1), replaced(plain, "-200", "-2.0D+02"),
          replaced(plain, "0.25", "+.25d0 % note"), replaced(plain, "2 3 -", "% more\n2.0e+00 3.0e+00 -"),
          replaced(plain, "2 3 3\n", "2 3 4\n2 2 1e-400\n")}) {
        INFO(text);
        CHECK(dense_from(text) == samples()[0].second);
    }
}

TEST_CASE("a bad file is refused with its line and the cause", "[host]") {
    for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
             {"", "line 1: the file is empty"},
             {"\xFF\xFE%", "byte 2 is not valid UTF-16"},
             {replaced(plain, "-200", "\u2212200"), "line 5: the value is '???200'"},
             {banner + "array unsigned-integer general\n1 1\n-1\n", "but the banner says unsigned-integer"},
             {"2 3 3\n", "line 1: a Matrix Market file begins with"},
             {replaced(plain, "real", "quaternion"), "line 1: the banner's field is 'quaternion'"},
             {replaced(plain, " general", ""), "line 1: expected 5 fields"},
             {banner + "array pattern general\n1 1\n", "an array cannot be a pattern"},
             {banner + "array real general\n%\n", "line 2: the file ends before its sizes"},
             {replaced(plain, "2 3 3", "2 3 4"), "line 6: the file ends after 3 of its 4 entries"},
             {replaced(plain, "2 3 3", "2 3 2"), "line 6: there are more entries than the 2 declared"},
             {replaced(plain, "2 3 3", "2 3 9000000000000000000"), "line 3: the sizes call for more entries"},
             {banner + "array real general\n1099511627776 1099511627776\n1\n",
              "line 2: the sizes call for more entries"},
             {replaced(plain, "2 3 3", "-2 3 3"), "line 3: the number of rows is '-2'"},
             {replaced(plain, "1 1 1.5", "0 1 1.5"), "line 4: the row is '0': it must be a whole number from 1 to 2"},
             {replaced(replaced(plain, "2 3 -", "2 4 -"), "\n", "\r\n"), "line 5: the column is '4'"},
             {replaced(plain, "1 1 1.5", "1 1.5 1"), "line 4: the column is '1.5'"},
             {replaced(plain, "1.5", "1,5"), "line 4: the value is '1,5': it must be a number"},
             {replaced(plain, "1.5", "1e999"), "it overflows a double"},
             {replaced(plain, "1.5", "1.5 2"), "line 4: expected 3 fields (row, column, value), but found 4"},
             {replaced(plain, "real", "integer"), "line 4: the value is '1.5', but the banner says integer"},
             {replaced(plain, "general", "symmetric"), "it must be square"},
             {banner + "coordinate real symmetric\n2 2 2\n2 1 1\n1 2 1\n", "line 4: there are entries on both sides"},
             {banner + "coordinate real skew-symmetric\n2 2 1\n1 1 1\n", "line 3: the diagonal of a skew-symmetric"},
             {banner + "coordinate complex hermitian\n2 2 1\n1 1 1 1\n", "line 3: the diagonal of a Hermitian"}}) {
        std::string message;
        try {
            problems::parse_matrix_market(problems::as_text(text), "a");
        } catch (const BadInput& error) {
            message = error.what();
        }
        INFO("the message is '" << message << "', and should hold '" << words << "'");
        CHECK(message.find(words) != std::string::npos);
    }
}

} // namespace
