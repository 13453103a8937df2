#include "platform/vendor_sparse/library.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <list>
#include <string>

namespace cw::platform {

struct VendorSparseHandle::Slot {
    int device;
    void* stream;
    std::mutex mutex;
    CW_SPARSE(Handle_t) handle = nullptr;

    Slot(int device_index, void* its_stream) : device(device_index), stream(its_stream) {}
    ~Slot() {
        if (handle != nullptr) (void)CW_SPARSE_FUNCTION(Destroy)(handle);
    }
};

namespace {

using Slot = VendorSparseHandle::Slot;

// Only the release whose header was compiled in will do, since constants change between them. The loader's own search
// comes first: it finds a copy that a framework has already loaded.
void* library() {
    static void* const loaded = [] {
        void* found = dlopen(CW_VENDOR_SPARSE_SONAME, RTLD_NOW | RTLD_LOCAL);
        if (found != nullptr) return found;
        return dlopen(CW_VENDOR_SPARSE_FOLDER "/" CW_VENDOR_SPARSE_SONAME, RTLD_NOW | RTLD_LOCAL);
    }();
    return loaded;
}

// A stream's first call may come in a capture, and making a handle allocates. That is no part of the captured work.
class OutsideCapture {
  public:
    OutsideCapture() { exchange(); }
    ~OutsideCapture() { exchange(); }
    OutsideCapture(const OutsideCapture&) = delete;
    OutsideCapture& operator=(const OutsideCapture&) = delete;

  private:
    void exchange() { (void)hipThreadExchangeStreamCaptureMode(&mode_); }

    hipStreamCaptureMode mode_ = hipStreamCaptureModeRelaxed;
};

// A handle owns device memory that its calls use, so streams cannot share one.
std::shared_ptr<Slot> slot_for(const Queue& queue) {
    constexpr size_t most_slots = 32;
    static std::mutex mutex;
    // Never destroyed: at exit the GPU's runtime may be gone first.
    static auto& latest_first = *new std::list<std::shared_ptr<Slot>>;

    const OutsideCapture outside_capture; // for the handle that makes way
    const std::lock_guard lock(mutex);
    const auto found = std::ranges::find_if(latest_first, [&](const std::shared_ptr<Slot>& slot) {
        return slot->device == queue.device.index && slot->stream == queue.stream;
    });
    if (found != latest_first.end()) {
        latest_first.splice(latest_first.begin(), latest_first, found);
    } else {
        latest_first.push_front(std::make_shared<Slot>(queue.device.index, queue.stream));
        if (latest_first.size() > most_slots) latest_first.pop_back();
    }
    return latest_first.front();
}

} // namespace

bool vendor_sparse_loads() { return library() != nullptr; }

void* vendor_sparse_symbol(const char* name) {
    if (library() == nullptr) fail(CW_UNSUPPORTED, "%s could not be loaded", CW_VENDOR_SPARSE_SONAME);
    void* const symbol = dlsym(library(), (vendor_sparse_name + std::string(name)).c_str());
    if (symbol == nullptr) fail(CW_UNSUPPORTED, "%s has no %s%s", CW_VENDOR_SPARSE_SONAME, vendor_sparse_name, name);
    return symbol;
}

void check_vendor_sparse(CW_SPARSE(Status_t) status, const char* name) {
    if (status == CW_SPARSE_CONSTANT(STATUS_SUCCESS)) return;
    if (status == CW_SPARSE_CONSTANT(STATUS_NOT_SUPPORTED)) {
        fail(CW_UNSUPPORTED, "%s%s does not support the problem", vendor_sparse_name, name);
    }
    fail(status == CW_SPARSE_CONSTANT(STATUS_ALLOC_FAILED) ? CW_OUT_OF_MEMORY : CW_DEVICE_ERROR,
         "%s%s failed with status %d", vendor_sparse_name, name, static_cast<int>(status));
}

VendorSparseHandle::VendorSparseHandle(const Queue& queue) : slot_(slot_for(queue)), lock_(slot_->mutex) {
    if (slot_->handle == nullptr) {
        const OutsideCapture outside_capture;
        (void)CW_SPARSE_FUNCTION(Destroy); // so that the destructor cannot fail
        CW_SPARSE_CALL(Create, &slot_->handle);
        forget_last_error(); // rocSPARSE has launched a kernel, unchecked
    }
    CW_SPARSE_CALL(SetStream, slot_->handle, static_cast<hipStream_t>(queue.stream));
}

VendorSparseHandle::operator CW_SPARSE(Handle_t)() const { return slot_->handle; }

} // namespace cw::platform
