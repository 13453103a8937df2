// Turns a checker and a table into an operation's C functions.
//
// A Problem is a plain struct with `bool empty() const` (there is nothing to write) and `std::string summary() const`.
#pragma once

#include <cstddef>

#include "dispatch/arguments.hpp"
#include "dispatch/footprint.hpp"
#include "dispatch/log.hpp"
#include "dispatch/table.hpp"
#include "platform/host/runtime.hpp"

namespace cw {

// Every operation of the build, for the list functions.
class ListedOperation {
  public:
    explicit ListedOperation(const char* name);
    virtual ~ListedOperation() = default;
    ListedOperation(const ListedOperation&) = delete;
    ListedOperation& operator=(const ListedOperation&) = delete;

    [[nodiscard]] const char* name() const { return name_; }
    virtual void list_instances(const Device& device, Listing<const char*>& names) const = 0;

  private:
    const char* name_;
};

// Copies a caller's struct, which may be from an older or a newer release, over a zeroed one of ours.
void read_args(void* ours, size_t our_size, size_t first_size, const void* theirs);
void check_workspace(const void* workspace, size_t bytes);
// What the handle's tuning file names for the problem, or null.
const char* tuned_instance(cw_handle handle, const char* operation, const std::string& problem);

template <class Args, class Problem>
class Operation final : public ListedOperation {
  public:
    Operation(const char* name, size_t first_args_size, Problem (*describe)(const Args&, const Checks&),
              void (*fill)(Table<Problem>&))
        : ListedOperation(name), first_args_size_(first_args_size), describe_(describe) {
        fill(table_);
    }

    void workspace_size(cw_handle handle, const Args* args, size_t* bytes) const {
        const Device& device = device_of(handle);
        not_null(bytes, "bytes");
        const auto [problem, forced, tuned, text] = read(handle, args, Checks::Purpose::query, false);
        *bytes = problem.empty() ? 0 : table_.select(device, problem, forced, tuned, SIZE_MAX).offer.workspace_bytes;
    }

    void run(cw_handle handle, const Args* args, void* workspace, size_t workspace_bytes, cw_stream stream) const {
        const Device& device = live_device_of(handle);
        const auto [problem, forced, tuned, text] = read(handle, args, Checks::Purpose::run, logs_dispatch());
        check_workspace(workspace, workspace_bytes);
        if (problem.empty()) return record_instance("");

        const auto [instance, offer] = table_.select(device, problem, forced, tuned, workspace_bytes);
        if (logs_dispatch()) log_dispatch(name(), text, device, instance->name, offer.workspace_bytes);
        const TraceRange range(name(), instance->name);
        const platform::DeviceScope scope(device);
        instance->launch({device, stream}, problem, workspace);
        record_instance(instance->name.c_str());
    }

    void explain(cw_handle handle, const Args* args, size_t workspace_bytes, cw_candidate* entries, size_t capacity,
                 size_t* count) const {
        const Device& device = device_of(handle);
        const auto [problem, forced, tuned, text] = read(handle, args, Checks::Purpose::query, true);
        Listing<cw_candidate> candidates(entries, capacity, count);
        record_explained_problem(text);
        if (problem.empty()) return;

        const Instance<Problem>* chosen = forced != nullptr
                                              ? &table_.named(device, forced)
                                              : table_.best(device, problem, tuned, workspace_bytes).instance;
        for (const Instance<Problem>& instance : table_.instances()) {
            if (!instance.exists_on(device)) continue;
            Offer offer = instance.assess(device, problem);
            if (offer.refusal == nullptr && offer.workspace_bytes > workspace_bytes) {
                offer.refusal = "it needs more workspace";
            }
            const bool selected = &instance == chosen && offer.refusal == nullptr;
            candidates.add({instance.name.c_str(), offer.refusal, offer.workspace_bytes, offer.cost, selected ? 1 : 0});
        }
    }

    void list_instances(const Device& device, Listing<const char*>& names) const override {
        for (const Instance<Problem>& instance : table_.instances()) {
            if (instance.exists_on(device)) names.add(instance.name.c_str());
        }
    }

  private:
    struct Request {
        Problem problem;
        const char* forced;
        const char* tuned;
        std::string text; // the problem in words, if they were needed
    };

    Request read(cw_handle handle, const Args* given, Checks::Purpose purpose, bool needs_text) const {
        Args args{};
        read_args(&args, sizeof args, first_args_size_, given);
        if (args.instance != nullptr) (void)table_.named(handle->device, args.instance); // also with nothing to do
        needs_text = needs_text || handle->tuning != nullptr;

        Footprint footprint;
        std::string layouts;
        Request request{describe_(args, Checks(purpose, &footprint, needs_text ? &layouts : nullptr)), args.instance};
        footprint.finish(purpose);
        if (!needs_text || request.problem.empty()) return request;
        request.text = request.problem.summary() + layouts;
        request.tuned = tuned_instance(handle, name(), request.text);
        return request;
    }

    size_t first_args_size_;
    Problem (*describe_)(const Args&, const Checks&);
    Table<Problem> table_;
};

} // namespace cw

// At global scope. `last_field` is the last that the struct had when it was first released, and never changes.
#define CW_DEFINE_OPERATION(op, last_field, describe, fill_table)                                                      \
    static const cw::Operation op##_operation(                                                                         \
        #op, offsetof(cw_##op##_args, last_field) + sizeof(cw_##op##_args::last_field), describe, fill_table);         \
    cw_status cw_##op##_workspace_size(cw_handle handle, const cw_##op##_args* args, size_t* bytes) {                  \
        return cw::guarded(__func__, [&] { op##_operation.workspace_size(handle, args, bytes); });                     \
    }                                                                                                                  \
    cw_status cw_##op(cw_handle handle, const cw_##op##_args* args, void* workspace, size_t workspace_bytes,           \
                      cw_stream stream) {                                                                              \
        return cw::guarded(__func__, [&] { op##_operation.run(handle, args, workspace, workspace_bytes, stream); });   \
    }                                                                                                                  \
    cw_status cw_##op##_explain(cw_handle handle, const cw_##op##_args* args, size_t workspace_bytes,                  \
                                cw_candidate* candidates, size_t capacity, size_t* count) {                            \
        return cw::guarded(                                                                                            \
            __func__, [&] { op##_operation.explain(handle, args, workspace_bytes, candidates, capacity, count); });    \
    }
