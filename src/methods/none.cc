#include "methods/registry.h"

namespace kvsift {

MethodSpec NoneSpec() {
  return {"none", "Keeps every entry.", "", [](Arguments& /*arguments*/) { return Method(); }};
}

}  // namespace kvsift
