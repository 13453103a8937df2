// Whether the vendor's library can do work on a queue.
#include <mutex>
#include <set>

#include "platform/host/runtime.hpp"
#include "platform/vendor_sparse/library.hpp"

namespace cw::platform {

#if defined(CW_BACKEND_CUDA)
void require_vendor_sparse(const Queue& /*queue*/) { forget_last_error(); }
#else
namespace {

bool is_capturing(const Queue& queue) {
    hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
    check(hipStreamIsCapturing(static_cast<hipStream_t>(queue.stream), &status), "asking whether a stream is captured");
    return status != hipStreamCaptureStatusNone;
}

// Only a result proves that a kernel ran: rocSPARSE ignores a launch's status, and before HIP 7 its next call of the
// runtime erases it. All its kernels are built for the same chips, so one of them will do.
bool runs_a_kernel(const Queue& queue) {
    struct Trial {
        int offsets[3] = {0, 0, 1}; // one entry, in the second row
        int row = -1;
    } trial;
    const VendorSparseHandle handle(queue);
    const std::unique_ptr<Trial, void (*)(Trial*)> on_device(
        static_cast<Trial*>(allocate(Memory::device, sizeof trial)), [](Trial* memory) { (void)hipFree(memory); });
    copy(queue, on_device.get(), &trial, sizeof trial);
    CW_SPARSE_CALL(Xcsr2coo, handle, on_device->offsets, 1, 2, &on_device->row, HIPSPARSE_INDEX_BASE_ZERO);
    forget_last_error();
    copy(queue, &trial, on_device.get(), sizeof trial);
    synchronize(queue);
    return trial.row == 1;
}

} // namespace

void require_vendor_sparse(const Queue& queue) {
    if (is_capturing(queue)) {
        fail(CW_UNSUPPORTED, "instance hipsparse allocates memory, so it cannot be captured: do not force it here");
    }
    forget_last_error();

    static std::mutex mutex;
    static auto& proven_devices = *new std::set<int>; // threads may outlive static destructors
    const std::lock_guard lock(mutex);
    if (proven_devices.contains(queue.device.index)) return;
    if (!runs_a_kernel(queue)) {
        fail(CW_UNSUPPORTED, "instance hipsparse cannot run: the installed rocSPARSE has no code for %s",
             queue.device.architecture.c_str());
    }
    proven_devices.insert(queue.device.index);
}
#endif

} // namespace cw::platform
