#include <llama.h>

#include <random>

#include "kvsift/cancel.h"
#include "runtime/engine.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

std::string LongMixedText(uint32_t seed) {
  const std::string prose = ContentOf("examples/station-handbook.txt");
  const std::vector<std::string> pieces = {"<|im_end|>", "<s>", "</s>", "<think>", "[INST]", "\n", " ",  "7",
                                           "-=",         "é",   "漢字", "'s",      "a-",     "<",  "\t", "🙂"};
  std::mt19937 random(seed);
  std::string text;
  while (text.size() < 100'000) {
    const std::string& piece = pieces[random() % pieces.size()];
    for (size_t count = random() % 8 == 0 ? random() % 400 : 1; count > 0; --count) text += piece;
    if (random() % 4 == 0) text += prose.substr(random() % 20'000, random() % 30);
  }
  return text;
}

TEST(Vocabulary, ALongTextHasTheTokensThatLlamaCppGivesItWhole) {
  for (const char* name : {"llama-spm", "llama-bpe", "qwen2", "gemma-4", "phi-3", "gpt-2"}) {
    llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    Babbler();  // It starts llama.cpp, and quietens it.
    const std::string path = std::string(KVSIFT_TEMPLATES "/../ggml-vocab-") + name + ".gguf";
    const std::unique_ptr<llama_model, decltype(&llama_model_free)> model(
        llama_model_load_from_file(path.c_str(), params), llama_model_free);
    ASSERT_NE(model, nullptr) << path;
    const Vocabulary vocabulary(*llama_model_get_vocab(model.get()));
    for (const bool parses_control : {false, true}) {
      const std::string text = LongMixedText(parses_control ? 1 : 2);
      std::vector<Token> whole(2 * text.size());
      whole.resize(llama_tokenize(&vocabulary.get(), text.data(), static_cast<int32_t>(text.size()), whole.data(),
                                  static_cast<int32_t>(whole.size()), false, parses_control));
      EXPECT_TRUE((parses_control ? vocabulary.WithControl(text) : vocabulary.Plain(text)) == whole) << name;
    }
  }
}

TEST(Vocabulary, TokenisingStopsWhenItIsUnwantedAndRefusesAnEndlessWord) {
  EXPECT_THAT([] { Babbler().Tokenize(std::string(2 << 20, 'a')); }, FailsWith("no break between words"));
  size_t questions = 0;
  const CancelScope scope([&] { return ++questions > 1; });
  std::string text;
  while (text.size() < 8 << 20) text += "<|im_end|>a";
  EXPECT_THROW(Babbler().TokenizeFormatted(text), Cancelled);
}

}  // namespace
}  // namespace kvsift
