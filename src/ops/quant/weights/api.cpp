// cw_pack_weights and cw_unpack_weights: descriptors, and the checks of the arguments.
#include <bit>

#include "dispatch/operation.hpp"
#include "ops/quant/weights/problem.hpp"

namespace cw::quant {
namespace {

// For k, n and the groups together, so that positions fit in an int and bytes in an int64.
constexpr int64_t most_along_an_axis = int64_t{1} << 26;

constexpr std::array<cw_dtype, 2> plain_types = {CW_U8, CW_I8};

int64_t groups_of(int64_t k, int group_size) { return group_size == 0 ? 1 : divide_up(k, group_size); }

// `prefix` is the name of the struct that holds the fields.
void check_quantisation(const cw_packed_weights& shape, const char* prefix) {
    if (shape.bits != 4 && shape.bits != 8) {
        fail(CW_INVALID_ARGUMENT, "%sbits is %d: it must be 4 or 8", prefix, shape.bits);
    }
    const int size = shape.group_size;
    if (size != 0 && size != 32 && size != 64 && size != 128) {
        fail(CW_INVALID_ARGUMENT, "%sgroup_size is %d: it must be 32, 64, 128, or 0 for one group", prefix, size);
    }
    if (shape.dtype != CW_F16 && shape.dtype != CW_BF16) {
        const char* name = cw_dtype_name(shape.dtype);
        fail(CW_INVALID_ARGUMENT, "%sdtype is %s: it must be f16 or bf16", prefix, name != nullptr ? name : "unknown");
    }
    for (const auto& [name, value] : {std::pair{"k", shape.k}, {"n", shape.n}, {"groups", shape.groups}}) {
        const std::string field = std::string(prefix) + name;
        check_range(field.c_str(), value, 0, INT64_MAX);
        check_limit(field.c_str(), value, most_along_an_axis);
    }
    if (shape.reordered != 0) check_limit("groups times group_size", shape.groups * size, most_along_an_axis);
}

// Sets `bytes` to the length of the whole.
PackedWeights lay_out(const cw_packed_weights& shape, void* data, int64_t& bytes) {
    const int64_t depth = round_up(shape.reordered != 0 ? shape.groups * shape.group_size : shape.k, depth_multiple);
    const int64_t groups = groups_of(depth, shape.group_size);
    const int64_t columns = round_up(shape.n, panel_columns);
    const int64_t constants_offset = columns * depth * shape.bits / 8;
    const int64_t order_offset = constants_offset + columns * groups * 4;
    bytes = order_offset + (shape.reordered != 0 ? depth * 4 : 0);
    return {static_cast<char*>(data),
            constants_offset,
            order_offset,
            shape.k,
            shape.n,
            static_cast<int>(depth),
            static_cast<int>(groups),
            shape.group_size == 0 ? 30 : std::countr_zero(static_cast<unsigned>(shape.group_size)),
            shape.bits,
            static_cast<WeightLayout>(shape.layout),
            shape.dtype == CW_F16,
            shape.reordered != 0};
}

PackedWeights in_bytes(const cw_packed_weights& shape, const Argument& packed) {
    packed.type(CW_U8).rank(1).axis_size(0, shape.bytes, "the descriptor's bytes").contiguous();
    if (!is_aligned(packed.data(), chunk_bytes)) {
        fail(CW_INVALID_ARGUMENT, "packed.data is %p: it must be aligned to 16 bytes", packed.data());
    }
    int64_t bytes = 0;
    const PackedWeights weights = lay_out(shape, packed.data(), bytes);
    if (bytes != shape.bytes) {
        fail(CW_INVALID_ARGUMENT, "descriptor.bytes is %" PRId64 ": its other fields make it %" PRId64, shape.bytes,
             bytes);
    }
    return weights;
}

StoredMatrix stored(const Argument& argument) {
    return {argument.data(), argument.dtype(), argument.stride(0), argument.stride(1)};
}

// All but the layout, which is the device's.
cw_packed_weights check_sources(const cw_pack_weights_args& args, const Checks& checks) {
    const Argument qweight = checks.input("qweight", args.qweight);
    const Argument scales = checks.input("scales", args.scales).types(floating_types).rank(2);
    const Argument zeros = checks.optional_input("zeros", args.zeros);
    const Argument g_idx = checks.optional_input("g_idx", args.g_idx).type(CW_I32);
    check_range("format", args.format, CW_WEIGHTS_PLAIN, CW_WEIGHTS_GPTQ_PER_FIELD);
    cw_packed_weights shape{packed_version,  0,
                            args.bits,       args.dtype != CW_NONE ? args.dtype : scales.dtype(),
                            args.group_size, g_idx.present() ? 1 : 0,
                            args.k,          scales.size(1),
                            scales.size(0),  0};
    check_quantisation(shape, "");
    g_idx.sizes({args.k});
    if (g_idx.present() && args.group_size == 0) {
        fail(CW_INVALID_ARGUMENT, "g_idx is given but group_size is 0: with one group it must be absent");
    }
    if (!g_idx.present()) scales.axis_size(0, groups_of(args.k, args.group_size), "k over group_size, rounded up");
    if ((args.format == CW_WEIGHTS_AWQ || args.format == CW_WEIGHTS_PK_I4) && args.bits != 4) {
        fail(CW_INVALID_ARGUMENT, "bits is %d: the AWQ and pk_i4 formats have 4", args.bits);
    }

    const int64_t k = shape.k, n = shape.n;
    const int fields = 32 / args.bits;
    if (args.format == CW_WEIGHTS_PLAIN) {
        qweight.types(plain_types).sizes({k, n});
        zeros.type_of(qweight).sizes_of(scales);
    } else if (args.format == CW_WEIGHTS_PK_I4) {
        qweight.type(CW_U8).sizes({divide_up(k, 2), n});
        if (zeros.present()) fail(CW_INVALID_ARGUMENT, "zeros is given: pk_i4's zero point is always 8");
    } else {
        const bool along_n = args.format == CW_WEIGHTS_AWQ;
        qweight.type(CW_I32).sizes({along_n ? k : divide_up(k, fields), along_n ? divide_up(n, fields) : n});
        zeros.type(CW_I32).sizes({shape.groups, divide_up(n, fields)});
    }
    lay_out(shape, nullptr, shape.bytes);
    return shape;
}

Packing describe_packing(const cw_pack_weights_args& args, const Checks& checks) {
    const cw_packed_weights shape = check_sources(args, checks);
    const Argument packed = checks.output("packed", args.packed);
    const Argument skipped = checks.optional_output("skipped", args.skipped).type(CW_I32).rank(0, 1);
    skipped.axis_size(-1, 1, "as it is one count");
    const Argument qweight("qweight", args.qweight), scales("scales", args.scales);
    const Argument zeros("zeros", args.zeros), g_idx("g_idx", args.g_idx);
    auto* const bad_count = counter_in(checks.counter(args.bad_count));
    return {in_bytes(shape, packed), args.format,   shape.groups,    stored(qweight), stored(scales),
            stored(zeros),           stored(g_idx), stored(skipped), bad_count};
}

Unpacking describe_unpacking(const cw_unpack_weights_args& args, const Checks& checks) {
    const Argument packed = checks.input("packed", args.packed);
    const PackedWeights view = checked_weights(args.descriptor, packed);
    const int64_t k = view.k, n = view.n, groups = args.descriptor.groups;
    const Argument outputs[] = {checks.optional_output("weights", args.weights).types(floating_types).sizes({k, n}),
                                checks.optional_output("qweight", args.qweight).type(CW_U8).sizes({k, n}),
                                checks.optional_output("scales", args.scales).types(floating_types).sizes({groups, n}),
                                checks.optional_output("zeros", args.zeros).type(CW_U8).sizes({groups, n}),
                                checks.optional_output("g_idx", args.g_idx).type(CW_I32).sizes({k})};
    return {view,
            groups,
            stored(outputs[0]),
            stored(outputs[1]),
            stored(outputs[2]),
            stored(outputs[3]),
            stored(outputs[4])};
}

} // namespace

PackedWeights checked_weights(const cw_packed_weights& descriptor, const Argument& packed) {
    if (descriptor.version != packed_version) {
        fail(CW_INVALID_ARGUMENT, "descriptor.version is %d: this release packs version %d, so pack the weights again",
             descriptor.version, packed_version);
    }
    check_range("descriptor.layout", descriptor.layout, static_cast<int>(WeightLayout::runs),
                static_cast<int>(WeightLayout::fragments));
    check_range("descriptor.reordered", descriptor.reordered, 0, descriptor.group_size != 0 ? 1 : 0);
    check_quantisation(descriptor, "descriptor.");
    const int64_t groups = groups_of(descriptor.k, descriptor.group_size);
    if (descriptor.reordered == 0) check_range("descriptor.groups", descriptor.groups, groups, groups);
    return in_bytes(descriptor, packed);
}

std::string summary_of(const PackedWeights& weights) {
    return formatted("%s bits=%d n=%" PRId64 " k=%" PRId64, weights.is_f16 ? "f16" : "bf16", weights.bits, weights.n,
                     weights.k);
}

std::string Packing::summary() const { return summary_of(packed); }
std::string Unpacking::summary() const { return summary_of(packed); }

} // namespace cw::quant

cw_status cw_pack_weights_describe(cw_handle handle, const cw_pack_weights_args* args, cw_packed_weights* descriptor) {
    return cw::guarded(__func__, [&] {
        const cw::Device& device = cw::device_of(handle);
        cw::not_null(descriptor, "descriptor");
        cw_pack_weights_args ours{};
        cw::read_args(&ours, sizeof ours, offsetof(cw_pack_weights_args, dtype) + sizeof ours.dtype, args);
        *descriptor = cw::quant::check_sources(ours, cw::Checks(cw::Checks::Purpose::query));
        descriptor->layout = static_cast<int32_t>(cw::layout_for(device.target));
    });
}

CW_DEFINE_OPERATION(pack_weights, dtype, cw::quant::describe_packing, cw::quant::add_packing_instances)
CW_DEFINE_OPERATION(unpack_weights, g_idx, cw::quant::describe_unpacking, cw::quant::add_unpacking_instances)
