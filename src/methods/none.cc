#include "methods/registry.h"

namespace kvsift {

MethodSpec NoneSpec() {
  return {"None", "Keeps every entry.", "", [](Arguments& /*arguments*/) { return Method(); }};
}

}  // namespace kvsift
