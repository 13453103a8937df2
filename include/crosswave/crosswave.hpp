// A thin C++17 layer over the C API: ownership, exceptions, and one spelling for every operation.
//
//   auto args = crosswave::make_args<cw_gemm_args>();
//   ...
//   crosswave::Buffer workspace(handle, crosswave::workspace_size(handle, args));
//   crosswave::run(handle, args, workspace);
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "crosswave.h"

namespace crosswave {

class Error : public std::runtime_error {
  public:
    Error(cw_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
    [[nodiscard]] cw_status status() const { return status_; }

  private:
    cw_status status_;
};

inline void check(cw_status status) {
    if (status != CW_SUCCESS) throw Error(status, cw_last_error());
}

namespace detail {

template <class State, cw_status (*Destroy)(cw_handle, State*)>
struct Release {
    cw_handle handle;
    void operator()(State* state) const { Destroy(handle, state); }
};

template <class State, cw_status (*Destroy)(cw_handle, State*)>
using Owned = std::unique_ptr<State, Release<State, Destroy>>;

template <class Entry, class Query>
std::vector<Entry> collect(const Query& query) {
    size_t count = 0;
    check(query(nullptr, 0, &count));
    std::vector<Entry> entries(count);
    check(query(entries.data(), count, &count));
    return entries;
}

} // namespace detail

// Must outlive the buffers, streams and graphs made from it.
class Handle {
  public:
    explicit Handle(int32_t device_index = 0) {
        cw_handle handle = nullptr;
        check(cw_create(&handle, device_index));
        handle_.reset(handle);
    }
    // See cw_create_offline.
    Handle(const std::string& architecture, int32_t compute_units, int32_t shared_memory_bytes) {
        cw_handle handle = nullptr;
        check(cw_create_offline(&handle, architecture.c_str(), compute_units, shared_memory_bytes));
        handle_.reset(handle);
    }

    operator cw_handle() const { return handle_.get(); }
    [[nodiscard]] const cw_device_info& device() const { return *cw_get_device_info(*this); }

  private:
    std::unique_ptr<cw_handle_state, void (*)(cw_handle)> handle_{nullptr, cw_destroy};
};

class Stream {
  public:
    explicit Stream(cw_handle handle) : stream_(nullptr, {handle}) {
        cw_stream stream = nullptr;
        check(cw_stream_create(handle, &stream));
        stream_.reset(stream);
    }

    operator cw_stream() const { return stream_.get(); }
    void synchronize() const { check(cw_stream_synchronize(stream_.get_deleter().handle, *this)); }

  private:
    detail::Owned<void, cw_stream_destroy> stream_;
};

// Device memory. Uploads and downloads use the default stream and wait for it.
class Buffer {
  public:
    Buffer(cw_handle handle, size_t bytes) : data_(nullptr, {handle}), bytes_(bytes) {
        void* data = nullptr;
        check(cw_allocate(handle, bytes, &data));
        data_.reset(data);
    }
    template <class T>
    Buffer(cw_handle handle, const std::vector<T>& values) : Buffer(handle, values.size() * sizeof(T)) {
        copy(data(), values.data(), bytes_);
    }

    [[nodiscard]] void* data() const { return data_.get(); }
    [[nodiscard]] size_t bytes() const { return bytes_; }

    template <class T>
    [[nodiscard]] std::vector<T> download() const {
        std::vector<T> values(bytes_ / sizeof(T));
        copy(values.data(), data(), values.size() * sizeof(T));
        return values;
    }

  private:
    void copy(void* destination, const void* source, size_t bytes) const {
        cw_handle handle = data_.get_deleter().handle;
        check(cw_copy(handle, destination, source, bytes, nullptr));
        check(cw_stream_synchronize(handle, nullptr));
    }

    detail::Owned<void, cw_free> data_;
    size_t bytes_;
};

// The work that `enqueue()` gives to `stream`, recorded once and launched any number of times.
class Graph {
  public:
    template <class Enqueue>
    Graph(cw_handle handle, cw_stream stream, const Enqueue& enqueue) : graph_(nullptr, {handle}) {
        cw_graph graph = nullptr;
        check(cw_capture_begin(handle, stream));
        try {
            enqueue();
        } catch (...) {
            if (cw_capture_end(handle, stream, &graph) == CW_SUCCESS) cw_graph_destroy(handle, graph);
            throw;
        }
        check(cw_capture_end(handle, stream, &graph));
        graph_.reset(graph);
    }

    void launch(cw_stream stream) const { check(cw_graph_launch(graph_.get_deleter().handle, graph_.get(), stream)); }

  private:
    detail::Owned<cw_graph_state, cw_graph_destroy> graph_;
};

// A view with the given strides, or a packed row-major one.
inline cw_tensor tensor(const void* data, cw_dtype dtype, const std::vector<int64_t>& sizes,
                        const std::vector<int64_t>& strides = {}) {
    if (!strides.empty() && strides.size() != sizes.size()) {
        throw Error(CW_INVALID_ARGUMENT, "a tensor needs as many strides as sizes");
    }
    return cw_make_tensor(data, dtype, static_cast<int32_t>(sizes.size()), sizes.data(),
                          strides.empty() ? nullptr : strides.data());
}

// The same memory with its last two axes exchanged.
inline cw_tensor transposed(cw_tensor view) {
    if (view.rank < 2 || view.rank > CW_MAX_RANK) throw Error(CW_INVALID_ARGUMENT, "a transpose needs rank 2 to 8");
    std::swap(view.sizes[view.rank - 1], view.sizes[view.rank - 2]);
    std::swap(view.strides[view.rank - 1], view.strides[view.rank - 2]);
    return view;
}

template <class Args>
Args make_args() {
    Args args;
    Operation<Args>::init(&args);
    return args;
}

template <class Args>
size_t workspace_size(cw_handle handle, const Args& args) {
    size_t bytes = 0;
    check(Operation<Args>::workspace_size(handle, &args, &bytes));
    return bytes;
}

template <class Args>
void run(cw_handle handle, const Args& args, void* workspace = nullptr, size_t workspace_bytes = 0,
         cw_stream stream = nullptr) {
    check(Operation<Args>::run(handle, &args, workspace, workspace_bytes, stream));
}

template <class Args>
void run(cw_handle handle, const Args& args, const Buffer& workspace, cw_stream stream = nullptr) {
    run(handle, args, workspace.data(), workspace.bytes(), stream);
}

template <class Args>
std::vector<cw_candidate> explain(cw_handle handle, const Args& args, size_t workspace_bytes = SIZE_MAX) {
    return detail::collect<cw_candidate>([&](cw_candidate* candidates, size_t capacity, size_t* count) {
        return Operation<Args>::explain(handle, &args, workspace_bytes, candidates, capacity, count);
    });
}

inline std::vector<std::string> operations() {
    const auto names = detail::collect<const char*>(cw_list_operations);
    return {names.begin(), names.end()};
}

inline std::vector<std::string> instances(cw_handle handle, const std::string& operation) {
    const auto names = detail::collect<const char*>([&](const char** entries, size_t capacity, size_t* count) {
        return cw_list_instances(handle, operation.c_str(), entries, capacity, count);
    });
    return {names.begin(), names.end()};
}

} // namespace crosswave
