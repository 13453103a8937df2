// crosswave/runtime.h over the platform layer.
#include "crosswave/runtime.h"
#include "dispatch/boundary.hpp"
#include "platform/host/launch.hpp"
#include "platform/host/runtime.hpp"
#include "tile/architecture.hpp"

namespace cw {

struct EmptyKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 64;
    struct Params {};
    static CW_DEVICE void run(const Params& /*params*/, SharedStorage& /*shared*/, int64_t /*block*/) {}
};

namespace {

template <class Body>
cw_status on_device(const char* function, cw_handle handle, cw_stream stream, const Body& body) {
    return guarded(function, [&] {
        const Queue queue{live_device_of(handle), stream};
        const platform::DeviceScope scope(queue.device);
        body(queue);
    });
}

cw_status allocate(const char* function, cw_handle handle, platform::Memory kind, size_t bytes, void** pointer) {
    return on_device(function, handle, nullptr, [&](const Queue&) {
        not_null(pointer, "pointer");
        *pointer = bytes != 0 ? platform::allocate(kind, bytes) : nullptr;
    });
}

// Destroying null does nothing, as with free.
template <class Destroy>
cw_status destroy(const char* function, cw_handle handle, void* object, const Destroy& destroy_object) {
    return on_device(function, handle, nullptr, [&](const Queue&) {
        if (object != nullptr) destroy_object(object);
    });
}

} // namespace
} // namespace cw

using namespace cw;
using platform::Memory;

int32_t cw_runtime_major_version(void) { return platform::runtime_major_version(); }

cw_status cw_allocate(cw_handle handle, size_t bytes, void** pointer) {
    return allocate(__func__, handle, Memory::device, bytes, pointer);
}

cw_status cw_allocate_mapped(cw_handle handle, size_t bytes, void** pointer) {
    return allocate(__func__, handle, Memory::mapped_host, bytes, pointer);
}

cw_status cw_free(cw_handle handle, void* pointer) {
    return destroy(__func__, handle, pointer, [](void* memory) { platform::release(Memory::device, memory); });
}

cw_status cw_free_mapped(cw_handle handle, void* pointer) {
    return destroy(__func__, handle, pointer, [](void* memory) { platform::release(Memory::mapped_host, memory); });
}

cw_status cw_copy(cw_handle handle, void* destination, const void* source, size_t bytes, cw_stream stream) {
    return on_device(__func__, handle, stream, [&](const Queue& queue) {
        if (bytes != 0) platform::copy(queue, not_null(destination, "destination"), not_null(source, "source"), bytes);
    });
}

cw_status cw_fill(cw_handle handle, void* destination, uint8_t byte, size_t bytes, cw_stream stream) {
    return on_device(__func__, handle, stream, [&](const Queue& queue) {
        if (bytes != 0) platform::fill(queue, not_null(destination, "destination"), byte, bytes);
    });
}

cw_status cw_launch_empty(cw_handle handle, cw_stream stream) {
    return on_device(__func__, handle, stream, [](const Queue& queue) { launch<EmptyKernel>(queue, {1}, {}); });
}

cw_status cw_stream_create(cw_handle handle, cw_stream* stream) {
    return on_device(__func__, handle, nullptr, [&](const Queue&) {
        not_null(stream, "stream");
        *stream = platform::create_stream();
    });
}

cw_status cw_stream_destroy(cw_handle handle, cw_stream stream) {
    return destroy(__func__, handle, stream, platform::destroy_stream);
}

cw_status cw_stream_synchronize(cw_handle handle, cw_stream stream) {
    return on_device(__func__, handle, stream, platform::synchronize);
}

cw_status cw_device_synchronize(cw_handle handle) {
    return on_device(__func__, handle, nullptr, [](const Queue&) { platform::synchronize_device(); });
}

cw_status cw_capture_begin(cw_handle handle, cw_stream stream) {
    return on_device(__func__, handle, stream, platform::begin_capture);
}

cw_status cw_capture_end(cw_handle handle, cw_stream stream, cw_graph* graph) {
    return on_device(__func__, handle, stream, [&](const Queue& queue) {
        not_null(graph, "graph");
        *graph = static_cast<cw_graph>(platform::end_capture(queue));
    });
}

cw_status cw_graph_launch(cw_handle handle, cw_graph graph, cw_stream stream) {
    return on_device(__func__, handle, stream,
                     [&](const Queue& queue) { platform::launch_graph(queue, not_null(graph, "graph")); });
}

cw_status cw_graph_destroy(cw_handle handle, cw_graph graph) {
    return destroy(__func__, handle, graph, platform::destroy_graph);
}

cw_status cw_event_create(cw_handle handle, cw_event* event) {
    return on_device(__func__, handle, nullptr, [&](const Queue&) {
        not_null(event, "event");
        *event = static_cast<cw_event>(platform::create_event());
    });
}

cw_status cw_event_record(cw_handle handle, cw_event event, cw_stream stream) {
    return on_device(__func__, handle, stream,
                     [&](const Queue& queue) { platform::record_event(queue, not_null(event, "event")); });
}

cw_status cw_event_elapsed(cw_handle handle, cw_event start, cw_event stop, double* microseconds) {
    return on_device(__func__, handle, nullptr, [&](const Queue&) {
        not_null(microseconds, "microseconds");
        *microseconds = platform::elapsed_microseconds(not_null(start, "start"), not_null(stop, "stop"));
    });
}

cw_status cw_event_destroy(cw_handle handle, cw_event event) {
    return destroy(__func__, handle, event, platform::destroy_event);
}
