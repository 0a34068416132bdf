// The host's end of a FIFO.
#pragma once

#include <functional>
#include <memory>
#include <type_traits>

namespace poplar {

class StreamCallback {
public:
  enum class Result { Success, NotAvailable };
  virtual ~StreamCallback() = default;
  virtual Result prefetch(void *p) = 0;
  virtual void fetch(void *p) = 0;
  virtual void complete() = 0;
  virtual void invalidatePrefetched() {}
};

// A callback that never prefetches.
class LegacyStreamCallback : public StreamCallback {
public:
  Result prefetch(void *) final { return Result::NotAvailable; }
  void complete() final {}
};

class StreamCallbackHandle {
public:
  template <class T, class = typename std::enable_if<std::is_base_of<StreamCallback, T>::value>::type>
  StreamCallbackHandle(std::unique_ptr<T> callback) : impl(std::move(callback)) {}
  template <class F, class = decltype(std::declval<F &>()(static_cast<void *>(nullptr)))>
  StreamCallbackHandle(F f) : impl(new Callable<F>(std::move(f))) {}

  std::unique_ptr<StreamCallback> impl;

private:
  template <class F> struct Callable : LegacyStreamCallback {
    explicit Callable(F f) : f(std::move(f)) {}
    void fetch(void *p) override { f(p); }
    F f;
  };
};

} // namespace poplar
