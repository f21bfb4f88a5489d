#pragma once
#include "methods/arguments.h"

namespace kvsift {

Method MakeDecoding(Arguments& arguments);

}  // namespace kvsift
