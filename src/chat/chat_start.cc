#include "chat/chat_start.h"

namespace kvsift {

ChatStart OpenChatStart(const Model& model, const ChatTemplate& format, const std::string& path) {
  const CacheFile file(path);
  ChatStart start{file.Text(model), file.ending()};
  start.sequel = SequelOf(model.engine(), format, start.text.tokens, start.ending);
  start.layout = file.LayoutAs(path);
  start.file = file;
  return start;
}

}  // namespace kvsift
