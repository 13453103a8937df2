// A tile of one signal in shared memory, always as rows of tokens, and its ways in and out.
#pragma once

#include "ops/ssm/scan/signal.hpp"

namespace cw::ssm {

// What lies outside the window reads as zero, and is not written. A column is spread over the banks by padding, or by
// a swizzle, which takes no memory but needs a thread's run of tokens to lie within a chunk.
template <class T, int Channels, int Tokens, int Threads, bool Swizzled>
class SignalTile {
    using Window = TileWindow<Tokens>;
    static constexpr int per_chunk = chunk_bytes / sizeof(T);
    static constexpr int per_word = 4 / sizeof(T);
    static constexpr int words = Channels * Tokens / per_word / Threads;
    static constexpr unsigned row_chunks = Tokens / per_chunk;
    static constexpr unsigned token_words = Channels / per_word;
    static constexpr int chunk_rows = Threads / row_chunks;
    static constexpr int element_rows = Threads / Tokens;
    static constexpr int thread_elements = Channels / element_rows;
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
    static_assert(words % 4 == 0 && Threads % Tokens == 0 && Threads % token_words == 0);
    static_assert(!Swizzled || words <= per_chunk);

    template <int Count>
    static constexpr int piece_tokens = smaller(Count, per_chunk);
    template <int Count>
    using Piece = Vector<T, piece_tokens<Count>>;
    template <int Count>
    using Pieces = Vector<Piece<Count>, Count / piece_tokens<Count>>;

  public:
    // A thread's share of a tile on its way in.
    using Held = Vector<uint32_t, thread_elements>;

    template <int Count>
    [[nodiscard]] CW_DEVICE Vector<float, Count> get(int channel, int token) const {
        Pieces<Count> pieces;
        CW_UNROLL
        for (int piece = 0; piece < Count / piece_tokens<Count>; ++piece) {
            pieces[piece] = load<Piece<Count>>(&values_[channel][column(channel, token + piece * piece_tokens<Count>)]);
        }
        return to_floats(bit_cast<Vector<T, Count>>(pieces));
    }

    template <int Count>
    CW_DEVICE void set(int channel, int token, const Vector<float, Count>& floats) {
        const auto pieces = bit_cast<Pieces<Count>>(from_floats<T>(floats));
        CW_UNROLL
        for (int piece = 0; piece < Count / piece_tokens<Count>; ++piece)
            store(&values_[channel][column(channel, token + piece * piece_tokens<Count>)], pieces[piece]);
    }

    // The way of a tile, for with_access.
    static CW_DEVICE Access access_of(Access common, const Window& window) {
        return window.whole() && window.channels == Channels ? common : Access::absent;
    }

    // Starts the loads, so that those of several tiles can be in flight together.
    template <Access How>
    static CW_DEVICE void fetch(Held& held, const Signal& signal, const Window& window) {
        constexpr bool whole = How != Access::absent;
        const Access access = whole ? How : access_of(signal, window);
        if (access == Access::token_chunks) {
            const char* origin = window.origin(signal);
            const Spot first = chunk_spot();
            CW_UNROLL
            for (int piece = 0; piece < words / 4; ++piece) {
                const Spot spot = first.below(piece * chunk_rows);
                const Chunk chunk =
                    load_chunk_with_line(origin, spot.chunk_offset(signal), whole || spot.within(window));
                CW_UNROLL
                for (int word = 0; word < 4; ++word) held[4 * piece + word] = chunk[word];
            }
        } else if (access == Access::channel_words) {
            CW_UNROLL
            for (int word = 0; word < words; ++word) held[word] = 0;
            for_each_word<whole>(signal, window, [&](int word, const char* address) CW_INLINE_LAMBDA {
                held[word] = load<uint32_t>(address);
            });
        } else if (access == Access::elements && (whole || window.channels > 0)) {
            // What is outside the window reads something inside, which spares a branch.
            Spot spot = element_spot();
            const char* origin = window.origin(signal);
            spot.token = whole || window.holds(spot.token) ? spot.token : window.first;
            const char* first = origin + spot.offset(signal);
            const uint32_t step = element_rows * signal.channel_bytes;
            const uint32_t last = Spot{window.channels - 1U, spot.token}.offset(signal);
            CW_UNROLL
            for (int index = 0; index < thread_elements; ++index) {
                held[index] = load<Bits>(whole ? first + uint64_t{step} * index
                                               : origin + smaller(spot.offset(signal) + step * index, last));
            }
        }
    }

    template <Access How>
    CW_DEVICE void deposit(const Held& held, const Signal& signal, const Window& window) {
        constexpr bool whole = How != Access::absent;
        const Access access = whole ? How : access_of(signal, window);
        if (access == Access::token_chunks) {
            const Spot first = chunk_spot();
            CW_UNROLL
            for (int piece = 0; piece < words / 4; ++piece) {
                const Chunk chunk = {held[4 * piece], held[4 * piece + 1], held[4 * piece + 2], held[4 * piece + 3]};
                store(at(first.below(piece * chunk_rows)), chunk);
            }
        } else if (access == Access::channel_words) {
            const Spot first = word_spot();
            const Runs runs = runs_of(held);
            CW_UNROLL
            for (int channel = 0; channel < per_word; ++channel) store(at(first.below(channel)), runs[channel]);
        } else if (access == Access::elements) {
            const Spot spot = element_spot();
            const int rows = window.holds(spot.token) ? window.channels - static_cast<int>(spot.channel) : 0;
            CW_UNROLL
            for (int index = 0; index < thread_elements; ++index) {
                store(at(spot.below(index * element_rows)),
                      static_cast<Bits>(whole || index * element_rows < rows ? held[index] : 0));
            }
        }
    }

    template <Access How>
    CW_DEVICE void write(const Signal& signal, const Window& window) {
        constexpr bool whole = How != Access::absent;
        const Access access = whole ? How : access_of(signal, window);
        if (access == Access::token_chunks) {
            char* origin = window.origin(signal);
            const Spot first = chunk_spot();
            Chunk chunks[words / 4];
            CW_UNROLL
            for (int piece = 0; piece < words / 4; ++piece)
                chunks[piece] = load<Chunk>(at(first.below(piece * chunk_rows)));
            CW_UNROLL
            for (int piece = 0; piece < words / 4; ++piece) {
                const Spot spot = first.below(piece * chunk_rows);
                if (whole || spot.within(window)) store(origin + spot.chunk_offset(signal), chunks[piece]);
            }
        } else if (access == Access::channel_words) {
            const Spot first = word_spot();
            Runs runs;
            CW_UNROLL
            for (int channel = 0; channel < per_word; ++channel) runs[channel] = load<Run>(at(first.below(channel)));
            const Words held = words_of(runs);
            for_each_word<whole>(signal, window,
                                 [&](int word, char* address) CW_INLINE_LAMBDA { store(address, held[word]); });
        } else if (access == Access::elements) {
            write_elements<whole>(signal, window);
        }
    }

  private:
    using Words = Vector<uint32_t, words>;
    using Run = Vector<uint32_t, words / per_word>; // `words` tokens of one channel
    using Runs = Vector<Run, per_word>;

    struct Spot {
        unsigned channel;
        unsigned token;

        [[nodiscard]] CW_DEVICE Spot below(int channels) const { return {channel + channels, token}; }
        [[nodiscard]] CW_DEVICE uint32_t offset(const Signal& signal) const {
            return channel * signal.channel_bytes + token * signal.token_bytes;
        }
        [[nodiscard]] CW_DEVICE uint32_t chunk_offset(const Signal& signal) const {
            return channel * signal.channel_bytes + token * static_cast<uint32_t>(sizeof(T));
        }
        [[nodiscard]] CW_DEVICE bool within(const Window& window) const {
            return static_cast<int>(channel) < window.channels && window.holds(static_cast<int>(token));
        }
    };

    // A window that cuts a chunk goes by elements.
    static CW_DEVICE Access access_of(const Signal& signal, const Window& window) {
        const bool cut = ((window.first | window.end) & (per_chunk - 1)) != 0;
        return signal.access == Access::token_chunks && cut ? Access::elements : signal.access;
    }

    // Opaque, or the addresses of all three ways would be kept in registers through the scan.
    static CW_DEVICE unsigned thread() { return opaque(static_cast<unsigned>(thread_index())) % Threads; }

    static CW_DEVICE Spot chunk_spot() {
        const unsigned index = thread();
        return {index / row_chunks, index % row_chunks * per_chunk};
    }

    static CW_DEVICE Spot word_spot() {
        const unsigned index = thread();
        return {index % token_words * per_word, index / token_words * words};
    }

    template <bool Whole, class Visit>
    static CW_DEVICE void for_each_word(const Signal& signal, const Window& window, const Visit& visit) {
        const Spot spot = word_spot();
        char* first = window.origin(signal) + spot.offset(signal);
        const uint32_t held = static_cast<int>(spot.channel) < window.channels ? window.token_bits() >> spot.token : 0;
        CW_UNROLL
        for (int word = 0; word < words; ++word) {
            if (Whole || (held >> word & 1) != 0) visit(word, first + uint64_t{signal.token_bytes} * word);
        }
    }

    // A thread takes one token of every `element_rows`-th channel.
    static CW_DEVICE Spot element_spot() {
        const unsigned index = thread();
        return {index / Tokens, index % Tokens};
    }

    template <bool Whole>
    CW_DEVICE void write_elements(const Signal& signal, const Window& window) {
        const Spot spot = element_spot();
        char* first = window.origin(signal) + spot.offset(signal);
        const uint32_t step = element_rows * signal.channel_bytes;
        if constexpr (Whole) {
            constexpr int batch = smaller(thread_elements, 8);
            CW_UNROLL
            for (int done = 0; done < thread_elements; done += batch) {
                uint32_t elements[batch];
                CW_UNROLL
                for (int index = 0; index < batch; ++index)
                    elements[index] = load<Bits>(at(spot.below((done + index) * element_rows)));
                CW_UNROLL
                for (int index = 0; index < batch; ++index)
                    store(first + uint64_t{step} * (done + index), static_cast<Bits>(elements[index]));
            }
        } else {
            CW_NO_UNROLL
            for (Spot next = spot; next.within(window); next.channel += element_rows, first += step) {
                store(first, load<Bits>(at(next)));
            }
        }
    }

    // Words hold neighbouring channels and runs neighbouring tokens: 16-bit values are transposed two by two.
    static CW_DEVICE Runs runs_of(const Held& held) {
        Runs runs;
        CW_UNROLL
        for (int index = 0; index < words / per_word; ++index) {
            if constexpr (per_word == 1) {
                runs[0][index] = held[index];
            } else {
                runs[0][index] = pick_bytes<0, 1, 4, 5>(held[2 * index], held[2 * index + 1]);
                runs[1][index] = pick_bytes<2, 3, 6, 7>(held[2 * index], held[2 * index + 1]);
            }
        }
        return runs;
    }

    static CW_DEVICE Words words_of(const Runs& runs) {
        if constexpr (per_word == 1) {
            return runs[0];
        } else {
            Words held;
            CW_UNROLL
            for (int pair = 0; pair < words / 2; ++pair) {
                held[2 * pair] = pick_bytes<0, 1, 4, 5>(runs[0][pair], runs[1][pair]);
                held[2 * pair + 1] = pick_bytes<2, 3, 6, 7>(runs[0][pair], runs[1][pair]);
            }
            return held;
        }
    }

    template <class Index>
    static CW_DEVICE Index column(Index channel, Index token) {
        return Swizzled ? token ^ static_cast<Index>((channel >> 1 & (row_chunks - 1)) * per_chunk) : token;
    }

    CW_DEVICE T* at(Spot spot) { return &values_[spot.channel][column(spot.channel, spot.token)]; }

    alignas(chunk_bytes) T values_[Channels][Tokens + (Swizzled ? 0 : per_chunk)];
};

} // namespace cw::ssm
