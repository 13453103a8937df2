// An operation's instances, and the choice among them: a pure function of the device's description and the problem.
#pragma once

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "dispatch/boundary.hpp"
#include "platform/chips/built_targets.hpp"

namespace cw {

// An instance's answer to a problem. One function gives all three, as they come from the same plan.
struct Offer {
    const char* refusal = nullptr; // a string literal that completes "this instance refuses because ..."
    size_t workspace_bytes = 0;
    double cost = 0; // roughly microseconds

    static Offer refuse(const char* reason) { return {reason}; }
    static Offer accept(double cost, size_t workspace_bytes = 0) { return {nullptr, workspace_bytes, cost}; }
};

template <class Problem>
struct Instance {
    std::string name;
    TargetSet targets;
    int shared_bytes;
    std::function<Offer(const Device&, const Problem&)> assess;
    std::function<void(const Queue&, const Problem&, void* workspace)> launch;

    [[nodiscard]] bool exists_on(const Device& device) const {
        return device.is(targets) && shared_bytes <= device.shared_bytes;
    }
};

template <class Problem>
class Table {
  public:
    struct Choice {
        const Instance<Problem>* instance = nullptr;
        Offer offer;
    };

    void add(Instance<Problem> instance) { instances_.push_back(std::move(instance)); }

    // A row has `Arch`, `assess` and `launch`, and `shared_bytes` if some chips of its trait have too little.
    // Its kernels are compiled only if the build has one of the trait's targets. Rows for different chips may share
    // a name.
    template <class Row>
    void add(const std::string& name) {
        if constexpr (built_for<typename Row::Arch>) {
            int shared_bytes = 0;
            if constexpr (requires { Row::shared_bytes; }) shared_bytes = Row::shared_bytes;
            Offer (*const assess)(const Device&, const Problem&) = &Row::assess;
            void (*const launch)(const Queue&, const Problem&, void*) = &Row::launch;
            add({name, Row::Arch::targets, shared_bytes, assess, launch});
        }
    }

    // For kernels that depend on the wave size alone.
    template <template <int WaveSize> class Row>
    void add_for_each_wave_size(const std::string& name) {
        add<Row<32>>(name);
        add<Row<64>>(name);
    }

    [[nodiscard]] const std::vector<Instance<Problem>>& instances() const { return instances_; }

    // Of the instances that accept the problem and fit: the tuned one, else the cheapest, and of equals the first.
    // Null if there is none. `tuned` may be null, or name an instance that this release no longer has.
    [[nodiscard]] Choice best(const Device& device, const Problem& problem, const char* tuned,
                              size_t workspace_bytes) const {
        Choice choice;
        for (const Instance<Problem>& instance : instances_) {
            if (!instance.exists_on(device)) continue;
            const Offer offer = instance.assess(device, problem);
            if (offer.refusal != nullptr || offer.workspace_bytes > workspace_bytes) continue;
            if (tuned != nullptr && instance.name == tuned) return {&instance, offer};
            if (choice.instance == nullptr || offer.cost < choice.offer.cost) choice = {&instance, offer};
        }
        return choice;
    }

    [[nodiscard]] const Instance<Problem>& named(const Device& device, const char* name) const {
        for (const Instance<Problem>& instance : instances_) {
            if (instance.exists_on(device) && instance.name == name) return instance;
        }
        fail(CW_INVALID_ARGUMENT, "instance is \"%.100s\": %s has none of that name; cw_list_instances lists them",
             name, device.architecture.c_str());
    }

    // What a call runs, or the reason that it cannot.
    [[nodiscard]] Choice select(const Device& device, const Problem& problem, const char* forced, const char* tuned,
                                size_t workspace_bytes) const {
        Choice choice;
        if (forced != nullptr) {
            const Instance<Problem>& instance = named(device, forced);
            choice = {&instance, instance.assess(device, problem)};
            if (choice.offer.refusal != nullptr) {
                fail(CW_UNSUPPORTED, "instance %s refuses the problem: %s", forced, choice.offer.refusal);
            }
        } else {
            choice = best(device, problem, tuned, workspace_bytes);
            if (choice.instance == nullptr) choice = best(device, problem, tuned, SIZE_MAX);
            if (choice.instance == nullptr) fail(CW_UNSUPPORTED, "no instance takes the problem");
        }
        if (choice.offer.workspace_bytes > workspace_bytes) {
            fail(CW_WORKSPACE_TOO_SMALL, "workspace_bytes is %zu: instance %s needs %zu", workspace_bytes,
                 choice.instance->name.c_str(), choice.offer.workspace_bytes);
        }
        return choice;
    }

  private:
    std::vector<Instance<Problem>> instances_;
};

} // namespace cw
