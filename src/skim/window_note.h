#pragma once
#include "documents/layout.h"
#include "skim/probe.h"

namespace kvsift {

/// What is stored beside a window, so that a later question costs no calibration and no blank question. It may be
/// empty.
struct WindowNote {
  /// Empty unless the note has one that suits the shape.
  static WindowNote Parse(const std::string& note, const IndexedShape& shape);
  /// It is a LayoutNote too.
  std::string Text(const Layout& files) const;

  std::vector<RetrievalHead> heads;
  std::vector<size_t> ends;  // Of the passages.
  std::vector<float> usual;  // By passage, what those heads give it whatever is asked.
};

}  // namespace kvsift
