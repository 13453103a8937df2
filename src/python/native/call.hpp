// One call of a function of the C API, by name and with its fields in a dict.
#pragma once

#include <memory>
#include <optional>

#include "arrays.hpp"

namespace cw::python {

struct Symbols {
    void* function;
    void* workspace_size;
    void* explain;
};

class Call {
  public:
    Call(nb::handle name, const nb::dict& fields, LeadingAxes leading_axes = LeadingAxes::kept);

    // Autograd is told of each tensor among `noted`, a dict of fields, that the operation writes.
    nb::object run(nb::handle noted = {});
    size_t workspace_bytes();
    std::vector<cw_candidate> explain();

  private:
    struct Selection {
        size_t workspace_bytes;
        const char* instance = nullptr; // known once it has run
    };

    void read_option(std::string_view name, nb::handle value);
    void require_operation() const;
    [[nodiscard]] cw_stream stream() const;
    std::shared_ptr<Selection> remembered_selection();
    void run_operation();
    void run_with_own_workspace(size_t bytes);
    nb::object run_plain_function();
    cw_status enqueue(void* workspace, size_t bytes, cw_stream stream);

    const Function& function_;
    const Symbols& symbols_;
    Arrays arrays_;
    std::optional<cw_stream> stream_;
    std::optional<std::span<std::byte>> workspace_;
    const Field* watched_;          // `bad_count`, unless the function has none or the caller has spoken for it
    bool is_self_contained_ = true; // no field points to a text or a plan, whose address may be used again
    Storage storage_;
};

} // namespace cw::python
