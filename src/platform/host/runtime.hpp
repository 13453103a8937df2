// The host side of a back end. gpu_runtime.cpp implements it over HIP or CUDA, emulator/runtime.cpp on the CPU.
#pragma once

#include <cstddef>

#include "platform/host/device.hpp"

namespace cw::platform {

int runtime_major_version();
int device_count();
Device open_device(int index);

// Makes a device the thread's current one, and puts the caller's back afterwards.
class DeviceScope {
  public:
    explicit DeviceScope(const Device& device);
    ~DeviceScope();
    DeviceScope(const DeviceScope&) = delete;
    DeviceScope& operator=(const DeviceScope&) = delete;

  private:
    [[maybe_unused]] int previous_ = -1;
};

enum class Memory : uint8_t { device, mapped_host };
void* allocate(Memory kind, size_t bytes);
void release(Memory kind, void* pointer);
void copy(const Queue& queue, void* destination, const void* source, size_t bytes);
void fill(const Queue& queue, void* destination, uint8_t byte, size_t bytes);

void* create_stream();
void destroy_stream(void* stream);
void synchronize(const Queue& queue);
void synchronize_device();

void begin_capture(const Queue& queue);
void* end_capture(const Queue& queue);
void launch_graph(const Queue& queue, void* graph);
void destroy_graph(void* graph);

void* create_event();
void record_event(const Queue& queue, void* event);
double elapsed_microseconds(void* start, void* stop);
void destroy_event(void* event);

// A named range in the vendor's profiler.
void push_range(const char* name);
void pop_range();

} // namespace cw::platform
