#pragma once
#include "api/document_text.h"
#include "skim/skimmer.h"

namespace kvsift {

/// What a Document under `skim` has beside its text. Its forks share it.
struct Skimming {
  /// For the text as it stands. It takes over what `before` has read.
  Skimming(const Sequence& empty, const DocumentText& document, SkimRules asked, const Skimming* before);

  SkimRules rules;
  SkimText text;
  std::shared_ptr<SkimMemo> memo;
  std::shared_ptr<SpilledWindows> spilled;
  std::unique_ptr<Store> store;
  std::unique_ptr<StoredWindows> stored;
  std::string fault;  // Why it has no store.

  WindowCaches& caches() const { return stored ? static_cast<WindowCaches&>(*stored) : *spilled; }
};

}  // namespace kvsift
