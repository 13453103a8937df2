// The promises of the C API: graphs, threads, refusals, selection and huge sizes.
#include <algorithm>

#include "crosswave/ssm.h"
#include "support/testing.hpp"

namespace {

using problems::Operand;

const std::string forward = "selective_scan";
const std::string backward = "selective_scan_backward";
const std::string update = "selective_state_update";

// Everything that a Mamba block uses.
const std::string mamba = "full=1 softplus=1 ";

TEST_CASE("graphs and threads", "[medium]") {
    for (const std::string& operation : {forward, backward}) {
        testing::check_in_graph(operation, mamba + "channels=4 length=300 states=4 lengths=290 checkpoints=0");
        testing::check_in_threads(operation, mamba + "channels=4 length=20");
    }
    testing::check_in_graph(update, mamba + "batch=2");
    testing::check_in_threads(update, mamba + "batch=2");
}

TEST_CASE("bad arguments of the scan are refused", "[small]") {
    using Args = cw_selective_scan_args;
    const auto problem = testing::make(forward, mamba + "batch=2 channels=4 groups=2 length=8 states=4 lengths=8,3 "
                                                        "initial_state=1 checkpoints=1");
    const auto refused = testing::refuser<Args>(*problem);
    refused([](Args& args) { args.delta = {}; }, "delta is absent");
    refused([](Args& args) { args.u.rank = 2; }, "u.rank is 2");
    refused([](Args& args) { args.z.dtype = CW_F16; }, "z.dtype is f16: it must be bf16");
    refused([](Args& args) { args.a.dtype = CW_BF16; }, "a.dtype is bf16: it must be f32 or c64");
    refused([](Args& args) { args.a.dtype = CW_C64; }, "twice u's length");
    refused([](Args& args) { args.a.sizes[0] = 3; }, "a.sizes[0] is 3: it must be 4");
    refused([](Args& args) { args.b.sizes[2] = 3; }, "b.sizes[2] is 3: it must be 4");
    refused([](Args& args) { args.b.sizes[1] = 3; }, "b has 3 groups: they must divide the 4 channels");
    refused([](Args& args) { args.c.sizes[1] = 1; }, "c has 1 groups: it must have b's 2");
    refused([](Args& args) { args.d.sizes[0] = 2; }, "d has sizes [2]: they must be [4]");
    refused([](Args& args) { args.lengths.dtype = CW_F32; }, "lengths.dtype is f32");
    refused([](Args& args) { args.sequence_starts = args.lengths; }, "both given");
    refused([](Args& args) { std::swap(args.sequence_starts, args.lengths); }, "u.sizes[0] is 2: it must be 1");
    refused([](Args& args) { args.last_state.sizes[0] = 1; }, "last_state has sizes [1, 4, 4]");
    refused([](Args& args) { args.checkpoints.strides[0] = 64; }, "it must be contiguous");
    refused([](Args& args) { args.y = args.u; }, "must not share memory");
    refused([](Args& args) { args.u = args.out, args.u.strides[0] = 0; }, "must then be the same");
    refused([](Args& args) { args.softplus = 2; }, "softplus is 2");
    refused([](Args& args) { args.epsilon = -1; }, "epsilon is -1");
    refused([](Args& args) { args.b = args.a, args.normalize_b_c = 1; }, "b and c per token");
    refused([](Args& args) { args.b = args.a, args.instance = "tiled"; }, "per token only", CW_UNSUPPORTED);
    refused(
        [](Args& args) {
            args.a.sizes[1] = args.b.sizes[2] = args.c.sizes[2] = 257;
            args.initial_state = args.last_state = args.checkpoints = {};
        },
        "is 257: the limit is 256", CW_UNSUPPORTED);
}

TEST_CASE("bad arguments of the backward pass and the decode step are refused", "[small]") {
    using Backward = cw_selective_scan_backward_args;
    const auto gradients = testing::make(backward, mamba + "channels=4 length=8 states=4");
    const auto refused = testing::refuser<Backward>(*gradients);
    refused([](Backward& args) { args.da = {}; }, "da is absent");
    refused([](Backward& args) { args.z = {}; }, "dz is given but z is absent");
    refused([](Backward& args) { args.db.sizes[2] = 7; }, "db has sizes [1, 4, 7]");
    refused([](Backward& args) { args.checkpoints.sizes[1] = 2; }, "checkpoints has sizes [1, 2, 4, 4]");
    refused([](Backward& args) { args.dout = args.du; }, "must not share memory");
    refused([](Backward& args) { args.dc = args.db; }, "must not share memory");

    using Step = cw_selective_state_update_args;
    const auto step = testing::make(update, mamba + "batch=2 heads=4 channels=3 groups=2 states=4");
    const auto step_refused = testing::refuser<Step>(*step);
    step_refused([](Step& args) { args.state.rank = 3; }, "state.rank is 3: it must be 4");
    step_refused([](Step& args) { args.state.sizes[0] = 1; }, "as state_slots is absent");
    step_refused([](Step& args) { args.a.sizes[1] = 2; }, "a.sizes[1] is 2: it must be 3");
    step_refused([](Step& args) { args.b.sizes[1] = args.c.sizes[1] = 3; }, "must divide the 4 heads");
    step_refused([](Step& args) { args.state.strides[0] = 0; }, "must not overlap");
    step_refused([](Step& args) { args.state_slots = args.d; }, "state_slots.dtype is f32");
}

// A packed bf16 scan with no data, for queries.
template <class Args>
Args described_scan(int64_t batch, int64_t channels, int64_t length) {
    auto args = crosswave::make_args<Args>();
    args.u = args.delta = args.out = crosswave::tensor(nullptr, CW_BF16, {batch, channels, length});
    args.a = crosswave::tensor(nullptr, CW_F32, {channels, 16});
    args.b = args.c = crosswave::tensor(nullptr, CW_BF16, {batch, 16, length});
    return args;
}

TEST_CASE("selection and memory on described chips", "[host]") {
    for (const auto& device :
         {testing::described("sm_90", 132, 227), testing::described("gfx942:sramecc+:xnack-", 304, 64),
          testing::described("gfx1030", 40, 64)}) {
        if (!device) continue;
        INFO(device->device().architecture);
        const auto chosen = [&](int64_t batch, int64_t channels, int64_t length, size_t workspace = SIZE_MAX) {
            const auto all =
                crosswave::explain(*device, described_scan<cw_selective_scan_args>(batch, channels, length), workspace);
            return std::string(std::ranges::find(all, 1, &cw_candidate::selected)->instance);
        };
        CHECK(chosen(64, 5120, 2048) == "tiled");
        CHECK(chosen(1, 256, 65536) == "tiled_chunked");
        CHECK(chosen(1, 256, 65536, 0) != "general");

        auto args = described_scan<cw_selective_scan_backward_args>(8, 5120, 2048);
        args.dout = args.du = args.ddelta = args.u;
        args.da = args.a;
        args.db = args.dc = args.b;
        // With no checkpoints given, the workspace holds them too.
        CHECK(crosswave::workspace_size(*device, args) < size_t{8} * 8 * 5120 * 2048);
    }
}

// The last row of a batch must come out as it does alone. The other rows repeat its inputs, by a stride of 0.
template <class Args>
void check_last_row(const std::string& operation, const std::string& keys, int64_t batch,
                    std::initializer_list<cw_tensor Args::*> inputs, std::initializer_list<cw_tensor Args::*> outputs) {
    const auto alone = testing::make(operation, keys);
    cw_handle handle = testing::handle();
    (void)alone->verify(); // works out what to expect
    const Args small = alone->template args<Args>();
    Args args = small;
    for (cw_tensor Args::* input : inputs) (args.*input).sizes[0] = batch, (args.*input).strides[0] = 0;
    std::vector<crosswave::Buffer> buffers;
    for (cw_tensor Args::* output : outputs) {
        cw_tensor& view = args.*output;
        view.sizes[0] = batch;
        view.data = buffers.emplace_back(handle, batch * view.strides[0] * cw_dtype_size(view.dtype)).data();
    }
    for (const cw_candidate& candidate : crosswave::explain(handle, args)) {
        INFO(operation << ", " << candidate.instance);
        REQUIRE(candidate.refusal == nullptr);
        args.instance = candidate.instance;
        const crosswave::Buffer workspace(handle, candidate.workspace_bytes);
        for (const auto& buffer : buffers)
            crosswave::check(cw_fill(handle, buffer.data(), problems::poison, buffer.bytes(), nullptr));
        crosswave::run(handle, args, workspace);
        auto buffer = buffers.begin();
        for (cw_tensor Args::* output : outputs) {
            const size_t row_bytes = buffer->bytes() / batch;
            const char* last_row = static_cast<char*>(buffer++->data()) + (batch - 1) * row_bytes;
            crosswave::check(cw_copy(handle, (small.*output).data, last_row, row_bytes, nullptr));
        }
        // Sums over the batch are not one row's: these are checked at other sizes.
        for (const char* name : {"out", "checkpoints", "du", "ddelta", "dB", "dC"}) {
            const auto found = std::ranges::find(alone->operands(), name, &Operand::name);
            if (found == alone->operands().end()) continue;
            CHECK(found->check() == "");
        }
    }
}

void check_last_rows(int64_t batch, const std::string& sizes) {
    using Scan = cw_selective_scan_args;
    check_last_row<Scan>(forward, sizes + " checkpoints=1 last_state=0", batch,
                         {&Scan::u, &Scan::delta, &Scan::b, &Scan::c}, {&Scan::out, &Scan::checkpoints});
    using Backward = cw_selective_scan_backward_args;
    check_last_row<Backward>(backward, sizes + " states=4 checkpoints=0", batch,
                             {&Backward::u, &Backward::delta, &Backward::b, &Backward::c, &Backward::dout},
                             {&Backward::du, &Backward::ddelta, &Backward::db, &Backward::dc});
}

TEST_CASE("a batch that repeats one row", "[medium]") { check_last_rows(3, "channels=4 length=40"); }

TEST_CASE("more than 2^32 elements, in more rows than a grid's second axis allows", "[large]") {
    check_last_rows((int64_t{1} << 17) + 3, "channels=64 length=512");
}

} // namespace
