// A Boost.Context fiber that can be restarted on the same stack, abandoned in the middle, and followed by ASan.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

namespace cw::emulator {

class Fiber {
  public:
    Fiber() = default;
    ~Fiber();
    Fiber(const Fiber&) = delete;
    Fiber& operator=(const Fiber&) = delete;

    // The next switch to this fiber calls `body`, which must end with `leave_for`. A fiber that is never started
    // stands for the operating system's thread.
    void start(void (*body)(), int stagger);

    // Called on the running fiber.
    void switch_to(Fiber& next) { transfer(next, true); }
    [[noreturn]] void leave_for(Fiber& next);

  private:
    static void begin(boost::context::detail::transfer_t from);
    void transfer(Fiber& next, bool returns);
    static void arrive(boost::context::detail::transfer_t from, void* sanitizer_stack);

    boost::context::detail::fcontext_t context_ = nullptr;
    Fiber* next_ = nullptr;
    void (*body_)() = nullptr;
    char* mapping_ = nullptr;
    const void* stack_ = nullptr;
    size_t stack_bytes_ = 0;
};

} // namespace cw::emulator
