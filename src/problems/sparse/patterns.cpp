#include "problems/sparse/patterns.hpp"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <sstream>
#include <thread>

namespace problems::sparse {
namespace {

constexpr double bytes_an_entry = 40; // the pattern, and the operands that are made from it

int64_t bounded(Options& options, const std::string& key, int64_t fallback, int64_t most) {
    const int64_t value = options.integer(key, fallback);
    if (value >= 0 && value <= most) return value;
    throw BadInput(key + " is " + std::to_string(value) + ": it must be 0 to " + std::to_string(most));
}

Pattern with_room_for(int64_t rows, int64_t columns, double entries) {
    require_room(entries, bytes_an_entry, "entries");
    Pattern pattern{rows, columns};
    pattern.rows.reserve(static_cast<size_t>(entries));
    pattern.columns.reserve(static_cast<size_t>(entries));
    return pattern;
}

// The neighbours of each point of a cube, with or without the diagonal ones.
Pattern stencil(int64_t side, bool diagonals) {
    const int64_t points = side * side * side;
    Pattern pattern = with_room_for(points, points, static_cast<double>(points) * (diagonals ? 27 : 7));
    for (int64_t point = 0; point < points; ++point) {
        const int64_t x = point % side;
        const int64_t y = point / side % side;
        const int64_t z = point / side / side;
        for (int64_t k = std::max<int64_t>(z - 1, 0); k <= std::min(z + 1, side - 1); ++k) {
            for (int64_t j = std::max<int64_t>(y - 1, 0); j <= std::min(y + 1, side - 1); ++j) {
                for (int64_t i = std::max<int64_t>(x - 1, 0); i <= std::min(x + 1, side - 1); ++i) {
                    if (diagonals || int{i != x} + int{j != y} + int{k != z} <= 1)
                        pattern.add(point, (k * side + j) * side + i);
                }
            }
        }
    }
    return pattern;
}

// The result does not depend on how many cores there are.
constexpr int parts = 16;

template <class Work>
void in_parts(const Work& work) {
    std::vector<std::jthread> threads;
    threads.reserve(parts);
    for (int part = 0; part < parts; ++part) threads.emplace_back(work, part);
}

// R-MAT: at each level an edge falls into one of four quadrants, with the probabilities .57, .19, .19 and .05.
// Edges that repeat are kept, and the vertices are not relabelled.
Pattern recursive_graph(int64_t levels, int64_t row_entries, Random& random) {
    const int64_t vertices = int64_t{1} << levels;
    const int64_t count = vertices * row_entries;
    Pattern pattern = with_room_for(vertices, vertices, static_cast<double>(count));
    std::vector<uint64_t> edges(count);
    const auto part_begin = [&](int part) { return edges.begin() + count * std::min(part, parts) / parts; };
    const uint64_t seed = random.bits();
    in_parts([&](int part) {
        Random own(Random(seed + part).bits());
        std::generate(part_begin(part), part_begin(part + 1), [&] {
            uint64_t edge = 0;
            for (int64_t level = 0; level < levels; ++level) {
                const uint64_t percent = (own.bits() >> 32) * 100 >> 32;
                const uint64_t quadrant = uint64_t{percent >= 57} + uint64_t{percent >= 76} + uint64_t{percent >= 95};
                edge = edge << 1 | quadrant >> 1 << 32 | (quadrant & 1);
            }
            return edge;
        });
        std::sort(part_begin(part), part_begin(part + 1));
    });
    std::vector<uint64_t> merged(count);
    for (int width = 1; width < parts; width *= 2) {
        in_parts([&](int part) {
            if (part % (2 * width) != 0) return;
            std::merge(part_begin(part), part_begin(part + width), part_begin(part + width),
                       part_begin(part + 2 * width), merged.begin() + (part_begin(part) - edges.begin()));
        });
        edges.swap(merged);
    }
    for (const uint64_t edge : edges)
        pattern.add(static_cast<int64_t>(edge >> 32), static_cast<int64_t>(edge & UINT32_MAX));
    return pattern;
}

// What a balanced kernel must survive: a stretch of empty rows, short and middling rows, and one long one. Columns are
// in no order, and repeat.
Pattern skewed(int64_t rows, int64_t columns, int64_t longest, Random& random) {
    require_room(16 * static_cast<double>(rows) + static_cast<double>(longest), bytes_an_entry, "entries");
    Pattern pattern{rows, columns};
    for (int64_t row = 0; row < rows && columns > 0; ++row) {
        const bool in_empty_stretch = row > rows / 3 && row < rows * 9 / 10;
        int64_t length = in_empty_stretch || random.chance(0.3) ? 0 : random.integer(1, random.chance(0.05) ? 200 : 9);
        if (row == rows / 4) length = longest;
        while (length-- > 0) pattern.add(row, random.integer(0, columns - 1));
    }
    return pattern;
}

Pattern scattered(int64_t rows, int64_t columns, double density, Random& random) {
    const double places = static_cast<double>(rows) * static_cast<double>(columns);
    Pattern pattern = with_room_for(rows, columns, 1.01 * density * places);
    const double rate = -std::log1p(-density);
    for (int64_t place = 0; density > 0; ++place) {
        place += static_cast<int64_t>(std::min(-std::log(1 - random.uniform(0, 1)) / rate, 0x1p61)); // the gap
        if (place >= rows * columns) break;
        pattern.add(place / columns, place % columns);
    }
    return pattern;
}

} // namespace

void require_room(double count, double bytes_each, const char* what) {
    const double memory = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
    if (count * bytes_each <= memory) return;
    std::ostringstream message;
    message << count << " " << what << " do not fit in the host's memory";
    throw BadInput(message.str());
}

Recipe scattered_recipe(int64_t rows, int64_t columns, double density) {
    if (!(density >= 0 && density <= 1)) throw BadInput("density must be 0 to 1");
    const double places = static_cast<double>(rows) * static_cast<double>(columns);
    if (places > 0x1p61) throw BadInput("a random matrix may have at most 2^61 places");
    const double mean_row = density * static_cast<double>(columns);
    return {rows, columns, std::llround(density * places), std::llround(mean_row + 5 * std::sqrt(mean_row)),
            [=](Random& random) { return scattered(rows, columns, density, random); }};
}

Recipe recipe_from(Options& options, int64_t rows, int64_t columns) {
    constexpr int64_t most = int64_t{1} << 40;
    const std::string kind = options.choice("pattern", {"random", "skewed", "stencil7", "stencil27", "rmat"});
    if (kind.starts_with("stencil")) {
        const int64_t side = bounded(options, "side", 16, 4096);
        const int64_t points = side * side * side;
        const int64_t pairs = std::max<int64_t>(3 * side - 2, 0); // of neighbours along one line
        const bool diagonals = kind == "stencil27";
        return {points, points, diagonals ? pairs * pairs * pairs : 7 * points - 6 * side * side, diagonals ? 27 : 7,
                [=](Random&) { return stencil(side, diagonals); }};
    }
    if (kind == "rmat") {
        const int64_t levels = bounded(options, "levels", 10, 30);
        const int64_t row_entries = bounded(options, "row_entries", 16, 1 << 20);
        const int64_t vertices = int64_t{1} << levels;
        const double first_row = static_cast<double>(row_entries) * std::pow(2 * (0.57 + 0.19), levels);
        return {vertices, vertices, vertices * row_entries, std::llround(first_row),
                [=](Random& random) { return recursive_graph(levels, row_entries, random); }};
    }
    rows = bounded(options, "m", rows, most);
    columns = bounded(options, "k", columns, most);
    if (kind == "skewed") {
        const int64_t longest = bounded(options, "longest", 5000, most);
        return {rows, columns, columns > 0 ? 3 * rows + longest : 0, std::max<int64_t>(longest, 200),
                [=](Random& random) { return skewed(rows, columns, longest, random); }};
    }
    const double eight_a_row = std::min(1.0, 8 / std::max(static_cast<double>(columns), 1.0));
    return scattered_recipe(rows, columns, options.number("density", eight_a_row));
}

} // namespace problems::sparse
