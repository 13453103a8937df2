#include "fields.hpp"

#include <nanobind/stl/complex.h>

#include <cstring>
#include <type_traits>

namespace cw::python {
namespace {

template <class Row>
std::string names_of(std::span<const Row> rows) {
    std::string names;
    for (const Row& row : rows) names.append(names.empty() ? "" : ", ").append(row.name);
    return names;
}

template <class T>
void store(std::byte* place, const T& value) {
    std::memcpy(place, static_cast<const void*>(&value), sizeof value);
}

template <class T>
T load(const std::byte* place) {
    T value;
    std::memcpy(static_cast<void*>(&value), place, sizeof value);
    return value;
}

template <class T>
T number(const Field& field, nb::handle value) {
    T result{};
    if (PyBool_Check(value.ptr())) return static_cast<T>(value.ptr() == Py_True);
    if (!std::is_integral_v<T> || PyIndex_Check(value.ptr())) {
        if (nb::try_cast(value, result)) return result;
        if (PyLong_Check(value.ptr())) {
            fail(CW_INVALID_ARGUMENT,
                 std::string(field.name) + " is " + nb::str(value).c_str() + ": it is out of range");
        }
    }
    fail_type(std::string(field.name), value, std::is_integral_v<T> ? "an integer" : "a real number");
}

// One number fills an array, except that two doubles are a complex number.
template <class T>
void write_numbers(const Field& field, nb::handle value, std::byte* place) {
    const bool listed = field.count > 1 && (nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value));
    if (listed && nb::len(value) != field.count) {
        fail(CW_INVALID_ARGUMENT, std::string(field.name) + " has " + std::to_string(nb::len(value)) +
                                      " entries: it must have " + std::to_string(field.count));
    }
    if (!listed && std::is_same_v<T, double> && field.count == 2) {
        std::complex<double> both;
        if (!nb::try_cast(value, both)) fail_type(std::string(field.name), value, "a number");
        return store(place, both);
    }
    for (size_t i = 0; i < field.count; ++i) {
        store(place + i * sizeof(T), listed ? number<T>(field, value[i]) : number<T>(field, value));
    }
}

template <class T>
nb::object read_numbers(const Field& field, const std::byte* place) {
    if (field.count == 1) return nb::cast(load<T>(place));
    nb::list values;
    for (size_t i = 0; i < field.count; ++i) values.append(load<T>(place + i * sizeof(T)));
    return values;
}

int32_t choice(const Field& field, nb::handle value) {
    if (PyLong_Check(value.ptr())) return number<int32_t>(field, value);
    const cw_dtype dtype = torch_element_type(value);
    if (dtype == CW_NONE && !nb::isinstance<nb::str>(value))
        fail_type(std::string(field.name), value, "a name or an integer");
    const std::string_view name = dtype != CW_NONE ? cw_dtype_name(dtype) : text_of(value);
    for (const Choice& candidate : field.choices) {
        if (candidate.name == name) return candidate.value;
    }
    fail(CW_INVALID_ARGUMENT,
         std::string(field.name) + " is '" + std::string(name) + "': it must be one of " + names_of(field.choices));
}

void write_record(const Field& field, nb::handle value, std::byte* place, Arrays& arrays) {
    if (!nb::isinstance<nb::dict>(value)) fail_type(std::string(field.name), value, "a dict of its fields");
    for (const auto [key, item] : nb::borrow<nb::dict>(value)) {
        const Field* member = find_field(*field.members, text_of(key));
        if (member == nullptr) fail_unknown_field(field.name, *field.members, text_of(key));
        write_field(*member, item, place, arrays);
    }
}

void* resource(const Field& field, nb::handle value, Arrays& arrays) {
    const Resource* given = nb::isinstance<Resource>(value) ? nb::inst_ptr<Resource>(value) : nullptr;
    if (given == nullptr || given->type() != field.resource) {
        fail_type(std::string(field.name), value, ("a " + std::string(field.resource)).c_str());
    }
    arrays.note_device(field.name, given->device());
    return given->pointer();
}

} // namespace

std::string_view text_of(nb::handle text) {
    Py_ssize_t length = 0;
    const char* characters = PyUnicode_AsUTF8AndSize(text.ptr(), &length);
    if (characters == nullptr) throw nb::python_error();
    return {characters, static_cast<size_t>(length)};
}

const Field* find_field(Fields fields, std::string_view name) {
    for (const Field& field : fields) {
        if (field.name == name) return &field;
    }
    return nullptr;
}

void fail_unknown_field(std::string_view owner, Fields fields, std::string_view name) {
    const std::string message =
        std::string(owner) + " has no field '" + std::string(name) + "': it has " + names_of(fields);
    throw nb::type_error(message.c_str());
}

void write_field(const Field& field, nb::handle value, std::byte* base, Arrays& arrays) {
    if (value.is_none()) return;
    std::byte* place = base + field.offset;
    switch (field.kind) {
    case Kind::tensor: return store(place, arrays.view(field.name, value));
    case Kind::text:
        if (!nb::isinstance<nb::str>(value)) fail_type(std::string(field.name), value, "a string");
        return store(place, text_of(value).data());
    case Kind::int32: return write_numbers<int32_t>(field, value, place);
    case Kind::int64: return write_numbers<int64_t>(field, value, place);
    case Kind::uint32: return write_numbers<uint32_t>(field, value, place);
    case Kind::uint64: return write_numbers<uint64_t>(field, value, place);
    case Kind::float32: return write_numbers<float>(field, value, place);
    case Kind::float64: return write_numbers<double>(field, value, place);
    case Kind::choice: return store(place, choice(field, value));
    case Kind::record: return write_record(field, value, place, arrays);
    case Kind::resource: return store(place, resource(field, value, arrays));
    }
}

nb::object read_field(const Field& field, const std::byte* base, int device) {
    const std::byte* place = base + field.offset;
    switch (field.kind) {
    case Kind::tensor: break;
    case Kind::text: return nb::cast(load<const char*>(place));
    case Kind::choice:
    case Kind::int32: return read_numbers<int32_t>(field, place);
    case Kind::int64: return read_numbers<int64_t>(field, place);
    case Kind::uint32: return read_numbers<uint32_t>(field, place);
    case Kind::uint64: return read_numbers<uint64_t>(field, place);
    case Kind::float32: return read_numbers<float>(field, place);
    case Kind::float64: return read_numbers<double>(field, place);
    case Kind::record: {
        nb::dict members;
        for (const Field& member : *field.members) {
            members[nb::str(member.name.data(), member.name.size())] = read_field(member, place, device);
        }
        return members;
    }
    case Kind::resource:
        return nb::cast(new Resource(field.resource, load<void*>(place), device), nb::rv_policy::take_ownership);
    }
    fail(CW_UNSUPPORTED, std::string(field.name) + " is a tensor, which cannot be returned to Python");
}

} // namespace cw::python
