// The host's end of one FIFO on one replica. It holds all that passes through in one run, so the
// device never waits for the pipe.
#pragma once

#include <cstring>
#include <mutex>
#include <poplar/StreamCallback.hpp>
#include <stdexcept>
#include <string>
#include <utility>

namespace driver {

class Queue {
public:
  Queue(bool toHost, std::size_t transferBytes) : toHost(toHost), transferBytes(transferBytes) {}

  void fill(std::string data) {
    const std::lock_guard<std::mutex> lock(mutex);
    bytes = std::move(data);
  }

  // Empties the queue after a run, and returns what it held.
  std::string drain() {
    const std::lock_guard<std::mutex> lock(mutex);
    next = used = 0;
    return std::exchange(bytes, {});
  }

  // Prefetching is speculative, so a transfer counts only once Poplar has completed it.
  class Source : public poplar::StreamCallback {
  public:
    explicit Source(Queue &queue) : q(queue) {}

    Result prefetch(void *to) override { return q.take(to) ? Result::Success : Result::NotAvailable; }
    void fetch(void *to) override {
      if (!q.take(to)) throw std::runtime_error("the program wants more input than it was given");
    }
    void complete() override {
      const std::lock_guard<std::mutex> lock(q.mutex);
      if (q.used < q.next) q.used += q.transferBytes;
    }
    void invalidatePrefetched() override {
      const std::lock_guard<std::mutex> lock(q.mutex);
      q.next = q.used;
    }

  private:
    Queue &q;
  };

  void put(const void *from) {
    const std::lock_guard<std::mutex> lock(mutex);
    bytes.append(static_cast<const char *>(from), transferBytes);
  }

  const bool toHost;

private:
  bool take(void *to) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (bytes.size() - next < transferBytes) return false;
    std::memcpy(to, bytes.data() + next, transferBytes);
    next += transferBytes;
    return true;
  }

  const std::size_t transferBytes;
  std::mutex mutex; // Poplar calls back on threads of its own
  std::string bytes;
  std::size_t next = 0, used = 0;
};

} // namespace driver
