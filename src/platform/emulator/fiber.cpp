#include "platform/emulator/fiber.hpp"

#include <sys/mman.h>

#include <cstdlib>

#include "platform/host/error.hpp"

#if defined(__SANITIZE_ADDRESS__)
#define CW_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define CW_ADDRESS_SANITIZER 1
#endif
#endif

#if defined(CW_ADDRESS_SANITIZER)
#include <sanitizer/asan_interface.h>
#endif

namespace cw::emulator {
namespace {

constexpr size_t guard_bytes = size_t{64} * 1024;
constexpr size_t stack_bytes = size_t{256} * 1024;

} // namespace

Fiber::~Fiber() {
    if (mapping_ != nullptr) munmap(mapping_, guard_bytes + stack_bytes);
}

void Fiber::start(void (*body)(), int stagger) {
    if (mapping_ == nullptr) {
        void* mapping = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mapping == MAP_FAILED) fail(CW_OUT_OF_MEMORY, "the emulator could not map a thread's stack");
        mapping_ = static_cast<char*>(mapping);
        mprotect(mapping_, guard_bytes, PROT_NONE);
        stack_ = mapping_ + guard_bytes;
        stack_bytes_ = stack_bytes;
    }
#if defined(CW_ADDRESS_SANITIZER)
    __asan_unpoison_memory_region(stack_, stack_bytes); // frames that were never left
#endif
    // Stacks that all began at the same offset in a page would share a few cache sets.
    const size_t used = stack_bytes - static_cast<size_t>(stagger % 64) * 448;
    body_ = body;
    context_ = boost::context::detail::make_fcontext(mapping_ + guard_bytes + used, used, begin);
}

void Fiber::leave_for(Fiber& next) {
    transfer(next, false);
    std::abort();
}

void Fiber::begin(boost::context::detail::transfer_t from) {
    arrive(from, nullptr);
    static_cast<Fiber*>(from.data)->next_->body_();
}

void Fiber::transfer(Fiber& next, [[maybe_unused]] bool returns) {
    void* sanitizer_stack = nullptr;
    next_ = &next;
#if defined(CW_ADDRESS_SANITIZER)
    __sanitizer_start_switch_fiber(returns ? &sanitizer_stack : nullptr, next.stack_, next.stack_bytes_);
#endif
    const auto from = boost::context::detail::jump_fcontext(next.context_, this);
    arrive(from, sanitizer_stack);
}

void Fiber::arrive(boost::context::detail::transfer_t from, [[maybe_unused]] void* sanitizer_stack) {
    auto* previous = static_cast<Fiber*>(from.data);
    previous->context_ = from.fctx;
#if defined(CW_ADDRESS_SANITIZER)
    __sanitizer_finish_switch_fiber(sanitizer_stack, &previous->stack_, &previous->stack_bytes_);
#endif
}

} // namespace cw::emulator
