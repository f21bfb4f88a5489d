// All that an application needs. The other headers are for serving, evaluating and measuring.
//
// Ownership: every type is a value or owns what it refers to. Whatever takes a Model keeps it alive. A span, a view or
//   a reference argument is needed only during the call, and a result stays valid unless its comment says otherwise.
// Errors: a fault throws a kvsift::Error (error.h) or std::bad_alloc. An exception from a callback passes through.
// Threads: free functions, Model and Service may be used from any number at once. Any other object is for one thread at
//   a time, and forks are separate objects.
#pragma once
#include "kvsift/bytes.h"
#include "kvsift/cache_file.h"
#include "kvsift/cancel.h"
#include "kvsift/document.h"
#include "kvsift/error.h"
#include "kvsift/files.h"
#include "kvsift/hub.h"
#include "kvsift/infill.h"
#include "kvsift/methods.h"
#include "kvsift/schema.h"
#include "kvsift/scorer.h"
#include "kvsift/shelf.h"
#include "kvsift/system.h"
#include "kvsift/text.h"
