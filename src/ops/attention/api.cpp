// cw_attention and cw_attention_backward: check the arguments and state the problems.
#include "crosswave/attention.h"

#include <cmath>

#include "dispatch/operation.hpp"
#include "ops/attention/arguments.hpp"
#include "ops/attention/plan.hpp"
#include "tile/architecture.hpp"

namespace cw::attention {
namespace {

// Keeps the count of a launch's tiles within 31 bits.
constexpr int64_t most_rows_of_all_heads = int64_t{1} << 35;
constexpr int64_t most_bias_terms = int64_t{1} << 30;

// Checks what the two argument structs have in common.
template <class Args>
class SharedArguments {
  public:
    SharedArguments(const Args& args, const Checks& checks)
        : q(checks.input("q", args.q).types(floating_types).rank(4)),
          k(keys_like(checks.input("k", args.k), q).rank(4).axis_size(3, q.size(3), "q's head size")),
          v(checks.input("v", args.v).type_of(k).rank(4).sizes({k.size(0), k.size(1), k.size(2), args.v.sizes[3]})),
          bias(checks.optional_input("bias", args.bias)
                   .types(std::array<cw_dtype, 3>{q.dtype(), CW_F32, CW_BOOL})
                   .rank(0, 4)),

          slopes_(checks.optional_input("alibi_slopes", args.alibi_slopes).type(CW_F32).rank(1, 2)),
          query_starts_(integers(checks, "query_starts", args.query_starts)),
          key_starts_(integers(checks, "key_starts", args.key_starts)),
          query_lengths_(integers(checks, "query_lengths", args.query_lengths)),
          key_lengths_(integers(checks, "key_lengths", args.key_lengths)),
          seed_(checks.optional_input("device_seed", args.device_seed).type(CW_I64)),
          offset_(checks.optional_input("device_offset", args.device_offset).type(CW_I64)) {
        read_heads();
        in.queries = sequences(q, query_starts_, query_lengths_, "max_queries", args.max_queries);
        if constexpr (is_forward) read_cache(args, checks);
        if (!in.pages.present()) in.keys = sequences(k, key_starts_, key_lengths_, "max_keys", args.max_keys);
        in.sinks = view_of(checks.optional_input("sinks", args.sinks).type(CW_F32).sizes({in.heads}), 0);
        read_scores(args);
        read_dropout(args);
        in.q = view_of(q);
        in.k = view_of(k);
        in.v = view_of(v);
        const Argument bad_count = checks.counter(args.bad_count);
        const bool has_scales = in.k_scale.present() || in.v_scale.present();
        if (in.queries.are_ragged() || in.keys.are_ragged() || has_scales) in.bad_count = counter_in(bad_count);
    }

    [[nodiscard]] Argument like_o(const Argument& tensor) const {
        return tensor.type_of(q).sizes({q.size(0), q.size(1), q.size(2), v.size(3)});
    }
    [[nodiscard]] Argument like_lse(const Argument& tensor) const {
        return tensor.type(CW_F32).sizes({q.size(0), q.size(1), q.size(2)});
    }

    Argument q, k, v, bias;
    Inputs in{};

  private:
    static constexpr bool is_forward = std::is_same_v<Args, cw_attention_args>;

    static Argument keys_like(const Argument& keys, const Argument& queries) {
        return is_forward && is_float8(keys.dtype()) ? keys : keys.type_of(queries);
    }

    void read_cache(const Args& args, const Checks& checks) {
        const Argument table = checks.optional_input("page_table", args.page_table);
        in.pages = page_table_of(table, k, in.batches);
        in.k_scale = cache_scales_of(checks.optional_input("k_scale", args.k_scale), k, in.batches);
        in.v_scale = cache_scales_of(checks.optional_input("v_scale", args.v_scale), v, in.batches);
        if (!table.present()) return;
        check_needs(table, key_lengths_.axis_size(0, in.batches, "the batch"));
        check_not_both(table, {key_starts_}, "a sequence's keys are where its pages are");
        const auto longest = static_cast<int>(table.size(1) * k.size(2));
        in.keys = {{}, packed_integers(key_lengths_), longest, longest};
    }

    void read_heads() {
        if (query_starts_.present()) check_range("query_starts.sizes[0]", query_starts_.size(0), 1, INT32_MAX);
        const int64_t batches = query_starts_.present() ? query_starts_.size(0) - 1 : q.size(0);
        check_limit("the head size of q", q.size(3), largest_size);
        check_limit("the head size of v", v.size(3), largest_size);
        check_limit("batch", batches, INT32_MAX - 1);
        check_limit("heads", std::max(q.size(1), k.size(1)), INT32_MAX);
        if (k.size(1) == 0 ? q.size(1) != 0 : q.size(1) % k.size(1) != 0) {
            fail(CW_INVALID_ARGUMENT, "k.sizes[1] is %" PRId64 ": it must divide q's %" PRId64 " heads", k.size(1),
                 q.size(1));
        }
        in.batches = static_cast<int>(batches);
        in.heads = static_cast<int>(q.size(1));
        in.key_heads = static_cast<int>(k.size(1));
        in.group = in.part_heads = in.heads / std::max(in.key_heads, 1);
    }

    Spans sequences(const Argument& tensor, const Argument& starts, const Argument& lengths, const char* longest_name,
                    int64_t longest) const {
        const int64_t rows = tensor.size(2);
        starts.axis_size(0, in.batches + 1, "one more than the batch");
        lengths.axis_size(0, in.batches, "the batch");
        if (starts.present()) {
            tensor.axis_size(0, 1, "as its sequences are packed");
            check_limit("the number of packed rows", rows, INT32_MAX - most_tile_lines);
            check_range(longest_name, longest, rows > 0 && in.batches > 0 ? 1 : 0, INT64_MAX);
        } else {
            tensor.axis_size(0, in.batches, "the batch");
            longest = rows;
        }
        check_limit("the length of a sequence", longest, most_rows);
        const int64_t pairs = int64_t{in.batches} * std::max(in.heads, in.key_heads);
        check_limit("batch times heads", pairs, most_rows_of_all_heads / round_up(std::max<int64_t>(longest, 1), 128));
        return {packed_integers(starts), packed_integers(lengths), static_cast<int>(rows), static_cast<int>(longest)};
    }

    void read_scores(const Args& args) {
        const auto window = [](const char* name, int64_t keys) {
            check_range(name, keys, CW_WINDOW_UNBOUNDED, INT64_MAX);
            return keys == CW_WINDOW_UNBOUNDED ? most_rows : within_tile(keys, most_rows);
        };
        in.window_left = window("window_left", args.window_left);
        in.window_right = window("window_right", args.window_right);
        check_range("diagonal", args.diagonal, CW_DIAGONAL_TOP_LEFT, CW_DIAGONAL_BOTTOM_RIGHT);
        in.bottom_right = args.diagonal == CW_DIAGONAL_BOTTOM_RIGHT;
        if (std::isinf(args.scale)) fail(CW_INVALID_ARGUMENT, "scale is %g: it must not be infinite", args.scale);
        in.scale =
            std::isnan(args.scale) ? static_cast<float>(1 / std::sqrt(std::max<int64_t>(q.size(3), 1))) : args.scale;
        if (!(args.softcap == 0 || (args.softcap >= 0x1p-20F && args.softcap <= 0x1p60F)))
            fail(CW_INVALID_ARGUMENT, "softcap is %g: it must be 0, or from 2^-20 to 2^60", args.softcap);
        if (args.softcap != 0 && in.scale != 0)
            in.softcap = {args.softcap, in.scale / args.softcap, args.softcap / in.scale};

        const int64_t sizes[] = {in.batches, in.heads, in.queries.longest, in.keys.longest};
        const char* const rules[] = {"the batch, or 1", "the heads, or 1", "the queries, or 1", "the keys, or 1"};
        for (int axis = -bias.axes(); axis < 0; ++axis) {
            if (bias.size(axis) != 1) bias.axis_size(axis, sizes[axis + 4], rules[axis + 4]);
        }
        in.bias = view_of(bias);
        in.bias_in_tiles = bias.dtype() == q.dtype();
        in.bias.first.rows = in.queries.longest;
        in.bias.first.columns = in.keys.longest;

        slopes_.axis_size(-1, in.heads, "the heads");
        if (slopes_.size(-2) != 1) slopes_.axis_size(-2, in.batches, "the batch, or 1");
        in.slopes = view_of(slopes_, 0);
    }

    void read_dropout(const Args& args) {
        if (!(args.dropout >= 0 && args.dropout <= 1)) {
            fail(CW_INVALID_ARGUMENT, "dropout is %g: it must be 0 to 1", args.dropout);
        }
        for (const Argument& scalar : {seed_, offset_}) {
            if (!scalar.present() || scalar.elements() == 1) continue;
            fail(CW_INVALID_ARGUMENT, "%s has %" PRId64 " elements: it must have 1", scalar.name(), scalar.elements());
        }
        const auto threshold = static_cast<uint32_t>(std::lround(args.dropout * 65536.0));
        const float gain = args.dropout == 1 ? 0 : 1 / (1 - args.dropout);
        in.dropout = {threshold,
                      threshold == 0 ? 1 : gain,
                      args.seed,
                      args.offset,
                      static_cast<const uint64_t*>(seed_.data()),
                      static_cast<const uint64_t*>(offset_.data())};
    }

    Argument slopes_, query_starts_, key_starts_, query_lengths_, key_lengths_, seed_, offset_;
};

// When each head has one query that sees every key, the heads of a group become the rows of one tile, and the keys
// that they share are read once.
void fold_group_into_rows(Forward& problem) {
    Inputs& in = problem.in;
    const bool sees_all =
        in.bottom_right ? in.window_left >= in.keys.longest - 1 : in.window_right >= in.keys.longest - 1;
    if (in.queries.rows != 1 || in.queries.are_ragged() || in.group < 2 || in.group > most_rows || !sees_all ||
        in.slopes.present() || in.dropout.active()) {
        return;
    }
    for (View* view : {&in.q, &in.bias, &in.sinks, &problem.o, &problem.lse}) {
        view->first.rows = in.group;
        view->first.row_bytes = view->head_bytes;
        view->first.has_chunks = view->first.has_chunks && view->head_bytes < INT32_MAX / most_tile_lines;
        view->head_bytes *= in.group;
    }
    in.queries.rows = in.queries.longest = in.group;
    in.heads = in.key_heads;
    in.group = 1;
    in.window_left = in.window_right = most_rows;
}

Forward describe_forward(const cw_attention_args& args, const Checks& checks) {
    const SharedArguments shared(args, checks);
    const Argument o = shared.like_o(checks.output("o", args.o));
    const Argument lse = shared.like_lse(checks.optional_output("lse", args.lse));

    Forward problem{shared.in, view_of(o), view_of(lse, -1)};
    fold_group_into_rows(problem);
    return problem;
}

void check_bias_gradient(const Argument& dbias, const Argument& bias, const Inputs& in) {
    if (!dbias.present()) return;
    if (!bias.present()) fail(CW_INVALID_ARGUMENT, "bias is absent: dbias requires it");
    if (bias.dtype() == CW_BOOL) fail(CW_INVALID_ARGUMENT, "bias.dtype is bool: a mask has no dbias");
    if (dbias.dtype() != CW_F32) dbias.type_of(bias);
    dbias.sizes_of(bias);

    const int64_t pairs = int64_t{in.batches} * in.heads;
    const int64_t score_tiles = pairs * divide_up(in.queries.longest, 64) * divide_up(in.keys.longest, 64);
    const int64_t tiles =
        dbias.size(-4) * dbias.size(-3) * divide_up(dbias.size(-2), 64) * divide_up(dbias.size(-1), 64);
    check_limit("the number of 64 x 64 tiles of dbias", tiles, INT32_MAX);
    check_limit("the number of 64 x 64 tiles of scores in one of dbias", score_tiles / std::max<int64_t>(tiles, 1),
                most_bias_terms);
}

Backward describe_backward(const cw_attention_backward_args& args, const Checks& checks) {
    const SharedArguments shared(args, checks);
    const Argument o = shared.like_o(checks.input("o", args.o));
    const Argument lse = shared.like_lse(checks.input("lse", args.lse));
    const Argument d_o = shared.like_o(checks.input("d_o", args.d_o));
    const Argument d_lse = shared.like_lse(checks.optional_input("d_lse", args.d_lse));
    const Argument dq = checks.output("dq", args.dq).type_of(shared.q).sizes_of(shared.q);
    const Argument dk = checks.output("dk", args.dk).type_of(shared.q).sizes_of(shared.k);
    const Argument dv = checks.output("dv", args.dv).type_of(shared.q).sizes_of(shared.v);
    const Argument dbias = checks.optional_output("dbias", args.dbias);
    check_bias_gradient(dbias, shared.bias, shared.in);
    const Argument dsinks = checks.optional_output("dsinks", args.dsinks).type(CW_F32).sizes({shared.in.heads});
    check_needs(dsinks, Argument("sinks", args.sinks));
    check_range("allow_atomics", args.allow_atomics, 0, 1);

    const bool has_outputs = dq.elements() + dk.elements() + dv.elements() + dbias.elements() + dsinks.elements() != 0;
    return {shared.in,
            view_of(o),
            view_of(lse, -1),
            view_of(d_o),
            view_of(d_lse, -1),
            view_of(dq),
            view_of(dk),
            view_of(dv),
            view_of(dbias),
            static_cast<int>(dbias.size(-4)),
            static_cast<int>(dbias.size(-3)),
            args.allow_atomics != 0,
            has_outputs,
            view_of(dsinks, 0)};
}

template <class Problem>
void fill_table(Table<Problem>& table) {
    if constexpr (std::is_same_v<Problem, Forward>) add_decode_instances(table);
    if constexpr (built_for<Hopper>) add_wgmma_instances(table);
    add_mma_instances(table);
    add_mfma_instances(table);
    add_wmma_instances(table);
    add_fma_instances(table);
    add_sliced_instances(table);
}

} // namespace

std::string Inputs::summary() const {
    std::string text = formatted("%s batch=%d heads=%d key_heads=%d queries=%d keys=%d size=%d", cw_dtype_name(dtype()),
                                 batches, heads, key_heads, queries.longest, keys.longest, size());
    if (window_left != most_rows) text += formatted(" window_left=%d", window_left);
    if (window_right != most_rows) text += formatted(" window_right=%d", window_right);
    if (queries.packed() || keys.packed()) text += " packed";
    if (bias.present()) text += bias_in_tiles ? " bias" : formatted(" bias=%s", cw_dtype_name(bias.first.dtype));
    if (slopes.present()) text += " alibi";
    if (dropout.active()) text += " dropout";
    if (softcap.active()) text += " softcap";
    if (pages.present()) text += formatted(" page_size=%d", pages.page_size.value);
    if (k.first.dtype != dtype()) text += formatted(" cache=%s", cw_dtype_name(k.first.dtype));
    return text;
}

} // namespace cw::attention

CW_DEFINE_OPERATION(attention, device_offset, cw::attention::describe_forward,
                    cw::attention::fill_table<cw::attention::Forward>)
CW_DEFINE_OPERATION(attention_backward, allow_atomics, cw::attention::describe_backward,
                    cw::attention::fill_table<cw::attention::Backward>)
