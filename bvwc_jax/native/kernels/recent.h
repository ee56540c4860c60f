// Every image meets the same words, so the last few tables made from them are kept.
#pragma once

#include <list>

#include "call.h"

namespace bvwc {

template <class T>
bool SameValues(const std::vector<T>& held, const Array<const T>& array) {
  return static_cast<Index>(held.size()) == array.rows * array.width &&
         std::memcmp(held.data(), array.data, held.size() * sizeof(T)) == 0;
}

// A kept table that `Holds` these arrays, or else a new one.
template <class Table, class... Arrays>
std::shared_ptr<const Table> TableOf(const Arrays&... arrays) {
  constexpr size_t kLeastTables = 3;  // An approximate search takes turns with two.
  constexpr size_t kMostTables = 12;
  constexpr size_t kMostBytes = size_t{128} << 20;
  using Tables = std::list<std::shared_ptr<const Table>>;
  static std::mutex mutex;
  static Tables& recent = *new Tables;  // Never freed: threads may outlive `main`.

  std::unique_lock lock(mutex);
  const Tables known = recent;
  lock.unlock();
  const auto match = std::find_if(known.begin(), known.end(), [&](const auto& table) {
    return table->Holds(arrays...);
  });
  auto table = match != known.end() ? *match : std::make_shared<const Table>(arrays...);
  lock.lock();
  recent.remove(table);
  size_t bytes = 0;
  size_t tables = 0;
  recent.remove_if([&](const auto& other) {
    bytes += other->bytes();
    return ++tables >= kMostTables || (tables >= kLeastTables && bytes > kMostBytes);
  });
  recent.push_front(table);
  return table;
}

}  // namespace bvwc
