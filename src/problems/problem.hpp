// One definition an operation serves the tests and the bench tool: its inputs from a seed or from files, a float64
// reference written from the formula, and the work that it must do.
#pragma once

#include <any>
#include <deque>
#include <functional>
#include <optional>

#include "problems/operand.hpp"
#include "problems/random.hpp"

namespace problems {

// What a problem is built from.
struct Setup {
    cw_handle handle;
    Options options;
    Files files;
    double reference_budget = INFINITY; // operations that the reference may spend before it falls back on a sample
    // The problem will be explained and never run, whatever its size. `values` then draws nothing, and operands get
    // no memory. A definition must skip its own loops over elements, and any work on the device.
    bool shapes_only = false;

    [[nodiscard]] const Array* file(const std::string& name) const;
    // The operand's file in this type; see Array::converted. There must be one.
    [[nodiscard]] Array file_as(const std::string& name, cw_dtype dtype) const;

    // An axis of an operand; negative ones count from the end.
    struct Axis {
        std::string operand;
        int axis;
    };
    // From the key, else from the first of the axes that a file has, else the fallback.
    int64_t size(const std::string& key, int64_t fallback, const std::vector<Axis>& axes = {});
    // The key `dtype`; else f16, bf16 or f32 to suit the first of these operands that has a file; else the fallback.
    cw_dtype float_type(cw_dtype fallback, const std::vector<std::string>& operands);
};

struct Work {
    double bytes; // that must be read and written
    double flops;
};

class Problem {
  public:
    virtual ~Problem() = default;
    Problem(const Problem&) = delete;
    Problem& operator=(const Problem&) = delete;

    // Throws BadInput for an unknown operation, key or file. The key `seed` chooses the random values.
    static std::unique_ptr<Problem> make(const std::string& operation, Setup setup);
    static std::vector<std::string> operations();

    // By default, every operand's bytes once.
    [[nodiscard]] virtual Work work() const;

    [[nodiscard]] cw_handle handle() const { return handle_; }
    // The library's name for what runs, which a definition may choose by a key.
    [[nodiscard]] const std::string& library_operation() const { return call_.operation; }
    template <class Args>
    [[nodiscard]] const Args& args() const {
        return std::any_cast<const Args&>(call_.args);
    }
    [[nodiscard]] std::deque<Operand>& operands() { return operands_; }
    [[nodiscard]] const std::deque<Operand>& operands() const { return operands_; }
    [[nodiscard]] Operand& operand(const std::string& name);

    // A null instance lets the library choose.
    [[nodiscard]] std::vector<cw_candidate> candidates() const { return call_.explain(); }
    [[nodiscard]] size_t workspace_size(const char* instance) const { return call_.workspace_size(instance); }
    void enqueue(const char* instance, void* workspace, size_t bytes, cw_stream stream) const {
        call_.run(instance, workspace, bytes, stream);
    }

    // Poisons the outputs and puts back what runs update.
    void reset();
    // One run on fresh outputs and a poisoned, fenced workspace. Returns the instance that ran.
    std::string run(const char* instance);
    // What is wrong with the outputs, or "".
    virtual std::string verify();

  protected:
    explicit Problem(Setup& setup);

    // Called once, to state each output's values with Operand::expect.
    virtual void reference() = 0;

    // The operand's file, converted; or else random values, uniform in [low, high).
    Array values(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& sizes, double low = -1,
                 double high = 1);
    // `order` is as in Layout::from. The keys of extremes.hpp change the values of an input here, so a reference reads
    // them from the operand.
    Operand& add(Setup& setup, const std::string& name, Role role, Array values, const Sizes& order = {});
    Operand& input(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& sizes, double low = -1,
                   double high = 1) {
        return add(setup, name, Role::input, values(setup, name, dtype, sizes, low, high));
    }
    // For an input that the operation could do without, such as a scale or a bias. Beside other operands' files it is
    // never random: with no file of its own it is `neutral`. A file of one number with no axes serves every element.
    Operand& optional_input(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& sizes, double neutral,
                            double low = -1, double high = 1);
    // Whether any operand was given a file. If so, an optional operand with none must be absent or neutral. The key
    // `random_optional` turns that off.
    [[nodiscard]] bool has_files() const { return has_files_; }
    [[nodiscard]] bool is_neutral(const Setup& setup, const std::string& optional_name) const {
        return has_files_ && setup.file(optional_name) == nullptr;
    }
    Operand& output(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& sizes) {
        return add(setup, name, Role::output, Array(dtype, sizes));
    }

    template <class Args>
    void bind(const Args& args) {
        const auto forced = [args](const char* instance) {
            Args copy = args;
            copy.instance = instance;
            return copy;
        };
        call_ = {crosswave::Operation<Args>::name, args, [this, args] { return crosswave::explain(handle_, args); },
                 [this, forced](const char* instance) { return crosswave::workspace_size(handle_, forced(instance)); },
                 [this, forced](const char* instance, void* workspace, size_t bytes, cw_stream stream) {
                     crosswave::run(handle_, forced(instance), workspace, bytes, stream);
                 }};
    }

    // Which of `count` items to check when each costs `operations`: all, or as many as the budget allows, with the
    // first and the last among them.
    std::vector<int64_t> sample(int64_t count, double operations);
    Random& random() { return random_; }

  private:
    struct Call {
        std::string operation;
        std::any args;
        std::function<std::vector<cw_candidate>()> explain;
        std::function<size_t(const char*)> workspace_size;
        std::function<void(const char*, void*, size_t, cw_stream)> run;
    };

    cw_handle handle_;
    double reference_budget_;
    bool has_files_;
    Random random_;
    std::deque<Operand> operands_;
    Call call_;
    bool has_reference_ = false;
};

inline cw_tensor tensor_of(const Operand* operand) { return operand != nullptr ? operand->tensor() : cw_tensor{}; }

using Factory = std::unique_ptr<Problem> (*)(Setup&);
bool register_factory(const char* operation, Factory factory) noexcept;

// In the definition's file: const bool registered = define<Gemm>("gemm");
template <class Definition>
bool define(const char* operation) noexcept {
    return register_factory(
        operation, [](Setup& setup) -> std::unique_ptr<Problem> { return std::make_unique<Definition>(setup); });
}

} // namespace problems
