#include "hardening/extreme_values.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hardening {
namespace {

using problems::Array;
using problems::Operand;

// Of the largest finite part.
int top_exponent(const Array& values) {
    double top = 0;
    for (int64_t index = 0; index < values.count(); ++index) {
        const std::complex<double> value = values.complex_at(index);
        for (const double part : {value.real(), value.imag()}) {
            if (std::isfinite(part)) top = std::max(top, std::abs(part));
        }
    }
    return top != 0 ? std::ilogb(top) : 0;
}

// Takes the largest value to the top of its type, to the last normal values, among the subnormals, or anywhere.
int64_t any_exponent(Draw& draw, const Array& values) {
    const problems::FloatRange range = problems::range_of(values.dtype());
    const int least = std::ilogb(range.least);
    const int normal = std::ilogb(range.least_normal);
    const int largest = std::ilogb(range.largest);
    const int64_t places[] = {largest,
                              largest,
                              normal + draw.integer(0, 3),
                              draw.integer(least + 1, normal),
                              draw.integer(normal, largest),
                              draw.integer(0, largest)};
    return places[draw.integer(0, std::ssize(places) - 1)] - top_exponent(values);
}

// What is left of an entry's bounds, as its operands get their exponents.
struct Room {
    const Extreme* entry;
    int64_t least;
    int64_t most;
};

std::vector<Room> rooms_of(const Row& row, const std::deque<Operand>& operands) {
    std::vector<Room> rooms;
    for (const Extreme& entry : row.extremes) {
        const bool has_doubles = std::ranges::any_of(operands, [&](const Operand& operand) {
            const cw_dtype dtype = operand.values().dtype();
            return matches(entry.operands, operand.name()) && (dtype == CW_F64 || dtype == CW_C128);
        });
        const int64_t reach = has_doubles ? 8 : 1;
        rooms.push_back({&entry, reach * entry.least, reach * entry.most});
    }
    return rooms;
}

} // namespace

bool is_floating_input(const Operand& operand) {
    return operand.role() != problems::Role::output && problems::is_floating(operand.values().dtype());
}

void draw_extremes(Draw& draw, const Row& row, const std::deque<Operand>& operands) {
    std::vector<Room> rooms = rooms_of(row, operands);
    bool is_first = true;
    for (const int64_t number : draw.shuffled(std::ssize(operands))) {
        const Operand& operand = operands[number];
        std::vector<Room*> own;
        for (Room& room : rooms) {
            if (matches(room.entry->operands, operand.name())) own.push_back(&room);
        }
        if (own.empty() || !is_floating_input(operand)) continue;

        const std::string_view fills = own.front()->entry->fills;
        const bool filled = !fills.empty() && draw.chance(0.35);
        if (filled) draw.one_of(operand.name() + ".fill", fills);
        if (!(std::exchange(is_first, false) && !filled) && draw.chance(0.4)) continue;
        int64_t exponent = any_exponent(draw, operand.values());
        for (const Room* room : own) exponent = std::clamp(exponent, room->least, room->most);
        for (Room* room : own) {
            room->least -= exponent;
            room->most -= exponent;
        }
        draw.set(operand.name() + ".exponent", exponent);
    }
}

} // namespace hardening
