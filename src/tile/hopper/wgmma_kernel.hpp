// The product kernel of Hopper, persistent and warp-specialised. One producing thread drives TMA through a ring of
// stages, and runs ahead into the next task while the consuming warpgroups finish this one.
//
// Types and layouts change only the immediates of a dozen instructions, so one kernel holds a main loop for each of its
// product's pairs of operands. They must all have the same sums and the same sources.
#pragma once

#include "platform/device/next_launch.hpp"
#include "tile/hopper/persistent_tasks.hpp"
#include "tile/hopper/row_store.hpp"
#include "tile/hopper/warp_specialised.hpp"
#include "tile/hopper/wgmma_loop.hpp"
#include "tile/product/product.hpp"

namespace cw {

// What a product makes of its tile.
template <class Product>
struct WgmmaForm {
    using Tile = typename Product::Tile;
    using Schedule = typename Product::Schedule;
    using Final = typename Product::Final;
    using Typical = TypeAt<0, typename Product::Pairs>;
    using Type = typename Typical::A::Type;
    using SourceA = TmaSource<typename Typical::A, Tile::m>;
    using SourceB = TmaSource<typename Typical::B, Tile::n, Tile::cluster, Tile::steps_a_stage>;

    // Only wgmma's first operand may be in registers, so a B that must pass through them makes the product transposed.
    static constexpr bool is_transposed = SourceB::feeds_registers;
    static constexpr bool has_integer_sums = std::is_same_v<Type, int8_t>;
    static constexpr bool promotes = sizeof(Type) == 1 && !has_integer_sums;
    static constexpr int consumers = (is_transposed ? Tile::n : Tile::m) / 64; // warpgroups
    static constexpr int consumer_waves = 4 * consumers;
    static constexpr int sums_a_lane = (is_transposed ? Tile::m : Tile::n) / 2;
};

template <class Final, class Form>
class TransposedStore;

template <class Product>
struct WgmmaKernel : WarpSpecialised<WgmmaForm<Product>::consumers, Product::Tile::resident> {
    using Frame = typename WgmmaKernel::WarpSpecialised;
    using Form = WgmmaForm<Product>;
    using Tile = typename Form::Tile;
    using Tasks = PersistentTasks<typename Form::Schedule, Form>;
    using Store = std::conditional_t<Form::is_transposed, TransposedStore<typename Form::Final, Form>,
                                     WaveStore<typename Form::Final, Form>>;

    struct alignas(1024) Stage {
        typename Form::SourceA::Tile a[Tile::steps_a_stage];
        typename Form::SourceB::Tile b;
    };

    using Frame::consumer_waves;
    static constexpr int stages =
        (Frame::usable_bytes - consumer_waves * sizeof(typename Store::Storage)) / sizeof(Stage);

    struct Params {
        typename Form::SourceA a;
        typename Form::SourceB b;
        typename Store::Params output;
        typename Form::Schedule schedule;
        typename Form::Final epilogue;
        int clusters;
        int pair; // of operands, among the product's
    };

    struct SharedStorage {
        Stage stages[WgmmaKernel::stages];
        typename Store::Storage outputs[consumer_waves];
        RingBarriers<WgmmaKernel::stages, Tile::cluster> ring;
        typename Tasks::template Storage<WgmmaKernel::stages> tasks;
    };

    template <class Arguments>
    static void launch(const Queue& queue, const Arguments& arguments, int64_t blocks, int pair) {
        const auto& [a, b, schedule, epilogue] = arguments;
        cw::launch<WgmmaKernel>(queue, {blocks, Tile::cluster},
                                {Form::SourceA::of(a), Form::SourceB::of(b), Store::Params::of(schedule, epilogue),
                                 schedule, epilogue, static_cast<int>(blocks / Tile::cluster), pair});
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Worker worker{static_cast<int>(block) / Tile::cluster, params.clusters,
                            static_cast<int>(block) % Tile::cluster, Frame::wave()};
        if (Frame::is_producer(worker.wave)) {
            params.a.prefetch_maps();
            params.b.prefetch_maps();
            params.output.prefetch_maps();
        }
        shared.ring.initialize(consumer_waves);
        admit_next_launch(); // which adds up the split tiles, if there are any
        Frame::template specialise<true>(
            worker.wave, [&]() CW_INLINE_LAMBDA { produce(params, shared, worker); },
            [&](int /*wave*/) CW_INLINE_LAMBDA { consume(params, shared, worker); });
        shared.ring.leave();
    }

  private:
    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, const Worker& worker) {
        RingCursor<stages> cursor;
        const auto fetch_steps = [&](const Fetch& fetch) CW_INLINE_LAMBDA {
            const auto a = params.a.locate({fetch.a.batch, fetch.a.outer + worker.rank * Tile::m});
            const auto b = params.b.locate({fetch.b.batch, fetch.b.outer, worker.rank});
            const int bytes = Tile::steps_a_stage * params.a.bytes() + params.b.bytes();
            CW_NO_UNROLL
            for (int turn = 0; turn < fetch.steps.count; ++turn, cursor.advance()) {
                Stage& stage = shared.stages[cursor.stage];
                TransactionBarrier& filled = shared.ring.acquire(cursor, bytes);
                const int step = fetch.steps[turn];
                params.b.fetch(stage.b, b, step + fetch.b_lead, filled);
                CW_UNROLL
                for (int part = 0; part < Tile::steps_a_stage; ++part) {
                    params.a.fetch(stage.a[part], a, step * Tile::steps_a_stage + part, filled);
                }
            }
        };
        Tasks::produce(params.schedule, shared, cursor, worker, fetch_steps);
    }

    static CW_DEVICE void consume(const Params& params, SharedStorage& shared, const Worker& worker) {
        RingCursor<stages> cursor;
        Store store(params.output, params.epilogue, shared.outputs[worker.wave], worker);
        Tasks::consume(params.schedule, shared, cursor, worker, [&](const auto& task) CW_INLINE_LAMBDA {
            const auto preloaded = store.preload(task);
            // Left unset, the sums would count as live between tasks, and CUDA 12 would serialise the wgmmas.
            float sums[Form::sums_a_lane] = {};
            with_constant<Product::Pairs::count>(params.pair, [&]<class Index>(Index) CW_INLINE_LAMBDA {
                multiply<TypeAt<Index::value, typename Product::Pairs>>(
                    sums, params, shared, cursor, worker, task,
                    [&](int step) CW_INLINE_LAMBDA { store.continue_during(step); });
            });
            store.take(sums, preloaded, task);
        });
        store.finish();
    }

    // Integer sums are left in the floats as their bits.
    template <class Pair, class Task, class Meanwhile>
    static CW_DEVICE void multiply(float (&sums)[Form::sums_a_lane], const Params& params, SharedStorage& shared,
                                   RingCursor<stages>& cursor, const Worker& worker, const Task& task,
                                   const Meanwhile& meanwhile) {
        const int wave = worker.wave;
        using A = typename Pair::A;
        using B = typename Pair::B;
        [[maybe_unused]] const int steps = task.steps();
        if constexpr (Form::is_transposed) {
            params.b.template unpacking_loop<typename B::Type>(sums, shared, cursor, wave, task);
        } else if constexpr (Form::promotes) {
            promoting_loop<A, B>(sums, shared, cursor, wave / 4, steps,
                                 step_scales(params.a, params.b, task, wave + worker.rank * Frame::consumer_waves));
        } else if constexpr (Form::has_integer_sums) {
            int32_t integers[Form::sums_a_lane] = {};
            wgmma_loop<A, B>(integers, shared, cursor, wave / 4, steps, meanwhile);
            CW_UNROLL
            for (int index = 0; index < Form::sums_a_lane; ++index) sums[index] = bit_cast<float>(integers[index]);
        } else {
            wgmma_loop<A, B>(sums, shared, cursor, wave / 4, steps, meanwhile);
        }
    }
};

} // namespace cw
