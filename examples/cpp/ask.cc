// Compresses a document once, and streams an answer to each question.
#include <kvsift/kvsift.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: ask MODEL.gguf DOCUMENT.txt QUESTION...\n";
    return 2;
  }
  const kvsift::Model model(argv[1]);
  kvsift::Document document(model, kvsift::ReadTextFile(argv[2]), {.ratio = 0.5});
  const kvsift::Observer printer{.on_text = [](std::string_view text) { std::cout << text << std::flush; }};
  for (int question = 3; question < argc; ++question) {
    document.Ask(argv[question], kvsift::AnswerSampling(), printer);
    std::cout << '\n';
  }
  const kvsift::CacheStats& cache = document.stats();
  std::cerr << kvsift::FormatBytes(cache.bytes) << " in place of " << kvsift::FormatBytes(cache.full_bytes) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
