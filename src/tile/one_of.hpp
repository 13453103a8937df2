// A list of types, among which a planner or a kernel chooses at run time.
#pragma once

#include "tile/select.hpp"

namespace cw {

template <class... Types>
struct OneOf {
    static constexpr int count = sizeof...(Types);
};

template <class... Lists>
struct Concatenation : std::type_identity<OneOf<>> {};
template <class List>
struct Concatenation<List> : std::type_identity<List> {};
template <class... First, class... Second, class... Others>
struct Concatenation<OneOf<First...>, OneOf<Second...>, Others...>
    : Concatenation<OneOf<First..., Second...>, Others...> {};

template <class... Lists>
using Joined = typename Concatenation<Lists...>::type;

template <template <class> class Form, class... Types>
using Each = OneOf<Form<Types>...>;

template <int Index, class List>
struct ListEntry;
template <int Index, class First, class... Others>
struct ListEntry<Index, OneOf<First, Others...>>
    : std::conditional_t<Index == 0, std::type_identity<First>, ListEntry<Index - 1, OneOf<Others...>>> {};

template <int Index, class List>
using TypeAt = typename ListEntry<Index, List>::type;

} // namespace cw
