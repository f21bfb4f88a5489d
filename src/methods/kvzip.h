#pragma once
#include "methods/arguments.h"

namespace kvsift {

Method MakeKvZip(Arguments& arguments);

}  // namespace kvsift
