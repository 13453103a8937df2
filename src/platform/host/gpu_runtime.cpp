#include "platform/host/hip.hpp"
#include "platform/host/runtime.hpp"

namespace cw::platform {
namespace {

hipStream_t stream_of(const Queue& queue) { return static_cast<hipStream_t>(queue.stream); }

} // namespace

int device_count() {
    int count = 0;
    const hipError_t error = hipGetDeviceCount(&count);
    if (error != hipSuccess || count == 0) {
        (void)hipGetLastError();
        fail(CW_NO_DEVICE, "the %s build found no GPU (%s); the emu build runs without one", CW_BACKEND_NAME,
             hipGetErrorString(error));
    }
    return count;
}

Device open_device(int index) {
    hipDeviceProp_t properties{};
    check(hipGetDeviceProperties(&properties, index), "reading the device's properties");
    Device device = describe_properties(properties);
    if (properties.name[0] != '\0') device.name = properties.name;
    device.index = index;
    device.memory_bytes = static_cast<int64_t>(properties.totalGlobalMem);
    return device;
}

DeviceScope::DeviceScope(const Device& device) {
    int current = 0;
    check(hipGetDevice(&current), "reading the current device");
    if (current == device.index) return;
    check(hipSetDevice(device.index), "selecting the handle's device");
    previous_ = current;
}

DeviceScope::~DeviceScope() {
    if (previous_ >= 0) (void)hipSetDevice(previous_);
}

void* allocate(Memory kind, size_t bytes) {
    void* pointer = nullptr;
    if (kind == Memory::device) {
        check(hipMalloc(&pointer, bytes), "allocating device memory");
    } else {
        check(hipHostMalloc(&pointer, bytes, hipHostMallocMapped | hipHostMallocPortable), "allocating mapped memory");
    }
    return pointer;
}

void release(Memory kind, void* pointer) {
    check(kind == Memory::device ? hipFree(pointer) : hipHostFree(pointer), "freeing memory");
}

void copy(const Queue& queue, void* destination, const void* source, size_t bytes) {
    check(hipMemcpyAsync(destination, source, bytes, hipMemcpyDefault, stream_of(queue)), "copying memory");
}

void fill(const Queue& queue, void* destination, uint8_t byte, size_t bytes) {
    check(hipMemsetAsync(destination, byte, bytes, stream_of(queue)), "filling memory");
}

void* create_stream() {
    hipStream_t stream = nullptr;
    check(hipStreamCreate(&stream), "creating a stream");
    return stream;
}

void destroy_stream(void* stream) { check(hipStreamDestroy(static_cast<hipStream_t>(stream)), "destroying a stream"); }

void synchronize(const Queue& queue) { check(hipStreamSynchronize(stream_of(queue)), "waiting for a stream"); }

void synchronize_device() { check(hipDeviceSynchronize(), "waiting for the device"); }

void begin_capture(const Queue& queue) {
    check(hipStreamBeginCapture(stream_of(queue), hipStreamCaptureModeThreadLocal), "beginning a capture");
}

void* end_capture(const Queue& queue) {
    hipGraph_t recorded = nullptr;
    check(hipStreamEndCapture(stream_of(queue), &recorded), "ending a capture");
    hipGraphExec_t graph = nullptr;
    const hipError_t error = hipGraphInstantiateWithFlags(&graph, recorded, 0);
    (void)hipGraphDestroy(recorded);
    check(error, "instantiating a graph");
    return graph;
}

void launch_graph(const Queue& queue, void* graph) {
    check(hipGraphLaunch(static_cast<hipGraphExec_t>(graph), stream_of(queue)), "launching a graph");
}

void destroy_graph(void* graph) {
    check(hipGraphExecDestroy(static_cast<hipGraphExec_t>(graph)), "destroying a graph");
}

void* create_event() {
    hipEvent_t event = nullptr;
    check(hipEventCreate(&event), "creating an event");
    return event;
}

void record_event(const Queue& queue, void* event) {
    check(hipEventRecord(static_cast<hipEvent_t>(event), stream_of(queue)), "recording an event");
}

double elapsed_microseconds(void* start, void* stop) {
    float milliseconds = 0;
    check(hipEventSynchronize(static_cast<hipEvent_t>(stop)), "waiting for an event");
    check(hipEventElapsedTime(&milliseconds, static_cast<hipEvent_t>(start), static_cast<hipEvent_t>(stop)),
          "reading a timer");
    return 1000.0 * milliseconds;
}

void destroy_event(void* event) { check(hipEventDestroy(static_cast<hipEvent_t>(event)), "destroying an event"); }

} // namespace cw::platform
