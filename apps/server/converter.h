#pragma once
#include <functional>
#include <future>
#include <semaphore>

#include "kvsift/error.h"
#include "kvsift/files.h"

namespace kvsift::server {

/// Turns uploads into text, a few at a time, since each may start a program.
class Converter {
 public:
  /// Throws as ConvertFile does, and Cancelled once `is_unwanted` says so.
  TextFile Convert(const std::string& name, std::string_view bytes, const std::string& encoding,
                   const std::function<bool()>& is_unwanted) {
    constexpr std::chrono::milliseconds kPatience(50);
    while (!turns_.try_acquire_for(kPatience)) {
      if (is_unwanted()) throw Cancelled();
    }
    const std::unique_ptr<Converter, void (*)(Converter*)> turn(this, [](Converter* self) { self->turns_.release(); });
    std::stop_source stop;
    std::future<TextFile> file =
        std::async(std::launch::async, [&] { return ConvertFile(name, bytes, stop.get_token(), encoding); });
    while (file.wait_for(kPatience) != std::future_status::ready) {
      if (is_unwanted()) stop.request_stop();
    }
    return file.get();
  }

 private:
  std::counting_semaphore<> turns_{2};
};

}  // namespace kvsift::server
