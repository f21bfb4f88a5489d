#include "platform/portable.h"

#include <atomic>

#include "platform/machine.h"

namespace kvsift {
namespace {

std::atomic<bool>& PortableSwitch() {
  static std::atomic<bool> is_on = Environment({"KVSIFT_PORTABLE"}).has_value();
  return is_on;
}

}  // namespace

bool IsPortable() { return PortableSwitch(); }

void UsePortable(bool is_portable) { PortableSwitch() = is_portable; }

}  // namespace kvsift
