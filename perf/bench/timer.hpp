// Times work on the device: warm, with the last-level cache flushed before each run, by device events.
#pragma once

#include "bench/peer.hpp"

namespace bench {

class Timer {
  public:
    Timer(cw_handle handle, bool replays_graphs);

    // The median microseconds of each. They take turns, so that all meet the same clocks and temperature.
    std::vector<double> medians(std::vector<Enqueue> contenders, int repeats);

  private:
    cw_handle handle_;
    bool replays_graphs_;
    crosswave::Stream stream_;
    crosswave::Buffer flush_;
};

} // namespace bench
