#include "platform/host/runtime.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "platform/chips/build_configuration.hpp"
#include "platform/emulator/stream.hpp"
#include "platform/host/error.hpp"

namespace cw::platform {
namespace {

// A chip with few units reaches the schedules of large problems with small ones.
int compute_units_of(const Chip& chip) {
    const char* setting = std::getenv("CROSSWAVE_EMU_UNITS");
    if (setting == nullptr || *setting == '\0') return chip.emulated.compute_units;
    const long units = std::strtol(setting, nullptr, 10);
    if (units < 1 || units > Device::most_compute_units) {
        fail(CW_INVALID_ARGUMENT, "CROSSWAVE_EMU_UNITS is \"%s\": it must be 1 to %d", setting,
             Device::most_compute_units);
    }
    return static_cast<int>(units);
}

emulator::Stream& stream_of(const Queue& queue) {
    if (queue.stream == nullptr) fail(CW_INVALID_ARGUMENT, "the default stream cannot be captured");
    return *static_cast<emulator::Stream*>(queue.stream);
}

// Huge allocations only reserve addresses, so that a small view with 64-bit strides runs on any host.
struct Mappings {
    static constexpr size_t smallest = size_t{1} << 30;
    std::mutex mutex;
    std::map<void*, size_t> bytes;
};

Mappings& mappings() {
    static auto* const all = new Mappings; // never destroyed: a caller's static buffer may be freed after it would be
    return *all;
}

[[noreturn]] void no_timers() { fail(CW_UNSUPPORTED, "the emulator has no timers: its speed says nothing of a GPU's"); }

} // namespace

int runtime_major_version() { return 0; }

int device_count() { return 1; }

Device open_device(int index) {
    const char* setting = std::getenv("CROSSWAVE_EMU_ARCH");
    const char* wanted = setting != nullptr && *setting != '\0' ? setting : "gfx942";
    for (const Chip& chip : chips) {
        std::string_view architecture = chip.emulated.architecture;
        if (compute_capability(architecture) != 0 && architecture.ends_with('a')) {
            architecture.remove_suffix(1); // a card reports sm_90 for the code of sm_90a, and either name will do
        }
        if (architecture != wanted && chip.emulated.architecture != wanted) continue;
        Device device = describe_device(architecture, compute_units_of(chip), chip.shared_kibibytes * 1024);
        device.name = "emulated " + device.architecture;
        device.index = index;
        return device;
    }
    fail(CW_UNSUPPORTED_DEVICE, "CROSSWAVE_EMU_ARCH is \"%s\": the emulated chips are %s", wanted,
         CW_BUILT_ARCHITECTURES);
}

DeviceScope::DeviceScope(const Device& /*device*/) {}
DeviceScope::~DeviceScope() = default;

void* allocate(Memory /*kind*/, size_t bytes) {
    void* pointer = nullptr;
    if (bytes < Mappings::smallest) {
        if (posix_memalign(&pointer, CW_WORKSPACE_ALIGNMENT, bytes) == 0) return pointer;
    } else {
        pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        const std::lock_guard lock(mappings().mutex);
        if (pointer != MAP_FAILED) return mappings().bytes.emplace(pointer, bytes).first->first;
    }
    fail(CW_OUT_OF_MEMORY, "allocating %zu bytes failed", bytes);
}

void release(Memory /*kind*/, void* pointer) {
    const std::lock_guard lock(mappings().mutex);
    if (const auto mapping = mappings().bytes.extract(pointer)) {
        munmap(pointer, mapping.mapped());
    } else {
        std::free(pointer);
    }
}

void copy(const Queue& queue, void* destination, const void* source, size_t bytes) {
    emulator::submit(queue.stream, [=] { std::memcpy(destination, source, bytes); });
}

void fill(const Queue& queue, void* destination, uint8_t byte, size_t bytes) {
    emulator::submit(queue.stream, [=] { std::memset(destination, byte, bytes); });
}

void* create_stream() { return new emulator::Stream; }

void destroy_stream(void* stream) { delete static_cast<emulator::Stream*>(stream); }

void synchronize(const Queue& queue) {
    if (queue.stream != nullptr && stream_of(queue).recording) {
        fail(CW_DEVICE_ERROR, "a stream cannot be synchronised while it is captured");
    }
}

void synchronize_device() {} // a launch has run by the time that it returns

void begin_capture(const Queue& queue) {
    emulator::Stream& stream = stream_of(queue);
    if (stream.recording) fail(CW_DEVICE_ERROR, "the stream is already being captured");
    stream.recording = std::make_unique<emulator::Graph>();
}

void* end_capture(const Queue& queue) {
    emulator::Stream& stream = stream_of(queue);
    if (!stream.recording) fail(CW_DEVICE_ERROR, "the stream is not being captured");
    return stream.recording.release();
}

void launch_graph(const Queue& queue, void* graph) {
    for (const emulator::Work& work : *static_cast<emulator::Graph*>(graph)) emulator::submit(queue.stream, work);
}

void destroy_graph(void* graph) { delete static_cast<emulator::Graph*>(graph); }

void* create_event() { no_timers(); }
void record_event(const Queue& /*queue*/, void* /*event*/) { no_timers(); }
double elapsed_microseconds(void* /*start*/, void* /*stop*/) { no_timers(); }
void destroy_event(void* /*event*/) { no_timers(); }

void push_range(const char* /*name*/) {}
void pop_range() {}

} // namespace cw::platform
