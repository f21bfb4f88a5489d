#pragma once
#include "methods/arguments.h"

namespace kvsift {

Method MakeSnapKv(Arguments& arguments);

}  // namespace kvsift
