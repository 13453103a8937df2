#include "bench/timer.hpp"

#include <algorithm>

namespace bench {
namespace {

using crosswave::check;

// Twice the cache, and long enough to write that the host has enqueued the timed work before it ends.
size_t flush_bytes(cw_handle handle) {
    return std::max<size_t>(2 * cw_get_device_info(handle)->last_level_cache_bytes, size_t{256} << 20);
}

std::shared_ptr<cw_event_state> make_event(cw_handle handle) {
    cw_event event = nullptr;
    check(cw_event_create(handle, &event));
    return {event, [handle](cw_event made) { cw_event_destroy(handle, made); }};
}

} // namespace

Timer::Timer(cw_handle handle, bool replays_graphs)
    : handle_(handle), replays_graphs_(replays_graphs), stream_(handle), flush_(handle, flush_bytes(handle)) {}

std::vector<double> Timer::medians(std::vector<Enqueue> contenders, int repeats) {
    constexpr int warm_ups = 3;
    for (Enqueue& contender : contenders) {
        contender(stream_); // loads its code, which a capture may not
        if (!replays_graphs_) continue;
        const auto graph = std::make_shared<crosswave::Graph>(handle_, stream_, [&] { contender(stream_); });
        contender = [graph, resources = contender](cw_stream stream) { graph->launch(stream); };
    }

    std::vector<std::shared_ptr<cw_event_state>> events(2 * contenders.size() * (warm_ups + repeats));
    std::ranges::generate(events, [&] { return make_event(handle_); });
    for (size_t run = 0; run < events.size() / 2; ++run) {
        check(cw_fill(handle_, flush_.data(), 0, flush_.bytes(), stream_));
        check(cw_event_record(handle_, events[2 * run].get(), stream_));
        contenders[run % contenders.size()](stream_);
        check(cw_event_record(handle_, events[2 * run + 1].get(), stream_));
    }
    stream_.synchronize();

    std::vector<double> medians;
    for (size_t contender = 0; contender < contenders.size(); ++contender) {
        std::vector<double> times(repeats);
        for (int repeat = 0; repeat < repeats; ++repeat) {
            const size_t run = (warm_ups + repeat) * contenders.size() + contender;
            check(cw_event_elapsed(handle_, events[2 * run].get(), events[2 * run + 1].get(), &times[repeat]));
        }
        std::ranges::sort(times);
        medians.push_back(times[times.size() / 2]);
    }
    return medians;
}

} // namespace bench
