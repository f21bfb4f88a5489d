#include "completion.h"

#include <sstream>

#include "kvsift/compression.h"
#include "kvsift/methods.h"

namespace kvsift::cli {
namespace {

using Words = std::vector<std::string>;

std::string Listed(const Words& words, char separator = ' ') {
  std::string list;
  for (const std::string& word : words) list += list.empty() ? word : separator + word;
  return list;
}

struct Choices {
  Words after;
  Words words;
};

std::vector<Choices> AllChoices() {
  Choices methods{{"--method", "--methods"}};
  for (const MethodInfo& method : ListMethods()) methods.words.push_back(method.name);
  Choices types{{"-ctk", "-ctv", "--cache-type-k", "--cache-type-v"}};
  for (const CacheType type : kCacheTypes) types.words.emplace_back(CacheTypeName(type));
  return {methods, types, {{"--compat"}, {"kvpress", "none"}}, {{"completion"}, {"bash", "zsh", "fish"}}};
}

std::string BashScript(const std::vector<CommandWords>& commands, const Words& first_words) {
  std::ostringstream script;
  script << "_kvsift() {\n  local word=${COMP_WORDS[COMP_CWORD]} choices=\n"
         << "  if ((COMP_CWORD == 1)); then\n    choices='" << Listed(first_words) << "'\n"
         << "  elif [[ $word == -* ]]; then\n    case ${COMP_WORDS[1]} in\n";
  for (const auto& [name, flags] : commands) script << "      " << name << ") choices='" << Listed(flags) << "' ;;\n";
  script << "    esac\n  else\n    case ${COMP_WORDS[COMP_CWORD - 1]} in\n";
  for (const auto& [after, words] : AllChoices()) {
    script << "      " << Listed(after, '|') << ") choices='" << Listed(words) << "' ;;\n";
  }
  script << "    esac\n  fi\n  COMPREPLY=($(compgen -W \"$choices\" -- \"$word\"))\n}\n"
         << "complete -o default -F _kvsift kvsift\n";
  return script.str();
}

std::string FishScript(const std::vector<CommandWords>& commands, const Words& first_words) {
  std::ostringstream script;
  script << "complete -c kvsift -f -n 'test (count (commandline -opc)) = 1' -a '" << Listed(first_words) << "'\n";
  for (const auto& [name, flags] : commands) {
    script << "complete -c kvsift -n '__fish_seen_subcommand_from " << name << "'";
    for (const std::string& flag : flags)
      script << (flag[1] == '-' ? " -l " + flag.substr(2) : " -o " + flag.substr(1));
    script << '\n';
  }
  for (const auto& [after, words] : AllChoices()) {
    script << "complete -c kvsift -f -n 'contains -- (commandline -opc)[-1] " << Listed(after) << "' -a '"
           << Listed(words) << "'\n";
  }
  return script.str();
}

}  // namespace

std::string CompletionScript(const std::string& shell, const std::vector<CommandWords>& commands) {
  Words first_words = {"--help", "--version"};
  for (const CommandWords& command : commands) first_words.push_back(command.name);
  if (shell == "fish") return FishScript(commands, first_words);
  return (shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "") + BashScript(commands, first_words);
}

}  // namespace kvsift::cli
