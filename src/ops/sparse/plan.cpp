// cw_sparse_plan_create and cw_sparse_plan_destroy.
#include "ops/sparse/plan.hpp"

#include <memory>

#include "dispatch/workspace.hpp"
#include "ops/sparse/arguments.hpp"
#include "platform/host/runtime.hpp"

namespace cw::sparse {
namespace {

using Memory = std::unique_ptr<void, void (*)(void*)>;

// The error that led here is the one to report.
void release_after_failure(void* memory) noexcept {
    try {
        platform::release(platform::Memory::device, memory);
    } catch (const Error&) {
        return;
    }
}

Memory allocate(size_t bytes) {
    return {platform::allocate(platform::Memory::device, std::max<size_t>(bytes, 1)), release_after_failure};
}

// Waits for the stream.
template <class Offset>
void measure_rows(const Queue& queue, Matrix& matrix) {
    std::vector<Offset> offsets(matrix.row_count + 1);
    platform::copy(queue, offsets.data(), matrix.rows.data, offsets.size() * sizeof(Offset));
    platform::synchronize(queue);
    for (int64_t row = 0; row < matrix.row_count; ++row) {
        matrix.longest_row = std::max<int64_t>(matrix.longest_row, offsets[row + 1] - offsets[row]);
    }
    matrix.entries = std::clamp<int64_t>(offsets.back(), 0, matrix.entries);
}

cw_sparse_plan create_plan(const Queue& queue, const cw_sparse_matrix& source, Matrix a, bool transposed) {
    Matrix b{.compressed = true,
             .ordered = true,
             .row_count = transposed ? a.column_count : a.row_count,
             .column_count = transposed ? a.row_count : a.column_count,
             .entries = a.entries,
             .batches = 1};
    b.rows = {nullptr, b.entries > INT32_MAX, 1, 0};
    b.columns = {nullptr, b.column_count > INT32_MAX, 1, 0};
    WorkspaceLayout layout;
    const size_t rows = layout.add((b.row_count + 1) * b.rows.bytes());
    const size_t columns = layout.add(b.entries * b.columns.bytes());
    const size_t values = layout.add(b.entries * a.values.bytes);
    const size_t counter = layout.add(sizeof(int64_t));
    Memory memory = allocate(layout.bytes());
    a.bad_count = workspace_part<int64_t>(memory.get(), counter);
    platform::fill(queue, a.bad_count, 0, sizeof(int64_t));
    b.rows.data = workspace_part(memory.get(), rows);
    b.columns.data = workspace_part(memory.get(), columns);
    b.values = {workspace_part(memory.get(), values), a.values.dtype, a.values.bytes, 1, 0};

    Table<Conversion> table;
    add_conversion_instances(table);
    const Conversion conversion{a, transposed, false, {b, false, false, nullptr}, {}};
    const auto [instance, offer] = table.select(queue.device, conversion, nullptr, nullptr, SIZE_MAX);
    const Memory workspace = allocate(offer.workspace_bytes);
    instance->launch(queue, conversion, workspace.get());
    b.rows.is_wide() ? measure_rows<int64_t>(queue, b) : measure_rows<int32_t>(queue, b);
    int64_t bad_count = 0;
    platform::copy(queue, &bad_count, a.bad_count, sizeof bad_count);
    platform::synchronize(queue);

    auto* const plan = new cw_sparse_plan_state{queue.device.index, nullptr, b, bad_count, source, transposed};
    plan->memory = memory.release();
    return plan;
}

// `planned` has one axis.
bool is_same_array(const cw_tensor& given, const cw_tensor& planned) {
    return given.data == planned.data && given.dtype == planned.dtype && given.rank == 1 &&
           given.sizes[0] == planned.sizes[0] && given.strides[0] == planned.strides[0];
}

} // namespace

void check_against_plan(const cw_sparse_plan_state& plan, const cw_sparse_matrix& a, bool transposed) {
    const bool has_matrix = a.values.dtype != CW_NONE || a.rows.dtype != CW_NONE || a.columns.dtype != CW_NONE;
    if (transposed != plan.transposed && (transposed || has_matrix)) {
        fail(CW_INVALID_ARGUMENT, "transpose is %d but plan was made with %d: make a plan for each direction",
             int{transposed}, int{plan.transposed});
    }
    if (!has_matrix) return;
    const cw_sparse_matrix& source = plan.source;
    for (const auto& [name, same] : {std::pair{"format", a.format == source.format},
                                     {"row_count", a.row_count == source.row_count},
                                     {"column_count", a.column_count == source.column_count},
                                     {"values", is_same_array(a.values, source.values)},
                                     {"rows", is_same_array(a.rows, source.rows)},
                                     {"columns", is_same_array(a.columns, source.columns)}}) {
        if (same) continue;
        fail(CW_INVALID_ARGUMENT, "a.%s is not what plan was made from: a plan holds its own copy, so make a new one",
             name);
    }
}

} // namespace cw::sparse

using namespace cw;

cw_status cw_sparse_plan_create(cw_handle handle, const cw_sparse_matrix* a, int32_t transpose, cw_sparse_plan* plan,
                                cw_stream stream) {
    return guarded(__func__, [&] {
        const Device& device = live_device_of(handle);
        not_null(plan, "plan");
        const sparse::Matrix matrix = sparse::input_matrix(*not_null(a, "a"), Checks(Checks::Purpose::run)).matrix;
        const platform::DeviceScope scope(device);
        *plan = sparse::create_plan({device, stream}, *a, matrix, sparse::flag("transpose", transpose));
    });
}

cw_status cw_sparse_plan_destroy(cw_handle handle, cw_sparse_plan plan) {
    return guarded(__func__, [&] {
        if (plan == nullptr) return;
        const platform::DeviceScope scope(live_device_of(handle));
        const std::unique_ptr<cw_sparse_plan_state> state(plan);
        platform::release(platform::Memory::device, state->memory);
    });
}
