// The codelet compiler. It preprocesses a source, finds its vertex classes and their fields, and
// compiles both the source and a table of them into a shared object.
#include "shell.hpp"
#include <cctype>
#include <fstream>
#include <iostream>
#include <map>
#include <vector>

namespace {

using namespace testsdk;
using Tokens = std::vector<std::string>;

bool isWordCharacter(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_'; }

// Splits preprocessed source into words and punctuation, leaving out system headers and literals.
Tokens tokenise(std::istream &in) {
  Tokens tokens;
  bool inSystemHeader = false;
  int includeDepth = 0, systemDepth = 0;
  for (std::string line; std::getline(in, line);) {
    if (line.compare(0, 2, "# ") == 0) {
      // A line marker's flags: 1 enters a file, 2 returns to one, and 3 marks a system header.
      const std::string flags = line.substr(line.rfind('"') + 1);
      const auto has = [&](char flag) { return flags.find(flag) != flags.npos; };
      includeDepth += has('1') - has('2');
      if (inSystemHeader) inSystemHeader = includeDepth >= systemDepth;
      else if ((inSystemHeader = has('1') && has('3'))) systemDepth = includeDepth;
    }
    if (inSystemHeader || line[0] == '#') continue;
    for (std::size_t at = 0, end; at < line.size(); at = end) {
      const char c = line[at];
      end = at + 1;
      if (c == '"' || c == '\'') {
        while (end < line.size() && line[end] != c) end += line[end] == '\\' ? 2 : 1;
        ++end;
        continue;
      }
      while (isWordCharacter(c) && isWordCharacter(line[end])) ++end;
      if (!std::isspace(static_cast<unsigned char>(c))) tokens.push_back(line.substr(at, end - at));
    }
  }
  return tokens;
}

class Scanner {
public:
  explicit Scanner(Tokens source) : tokens(std::move(source)) { scanNamespace(""); }

  // The source of the table that include/testsdk/codelet.hpp describes.
  std::string table() const {
    std::string
        text = "\n#include <testsdk/reflect.hpp>\nextern \"C\" "
               "__attribute__((visibility(\"default\")))\nconst testsdk::VertexClass *testsdkVertices() {\n",
        classes;
    for (std::size_t i = 0; i < vertices.size(); ++i) {
      const std::string &name = vertices[i], alias = "TestsdkVertex" + std::to_string(i);
      text += "using " + alias + " = " + name + ";\nstatic const testsdk::VertexField fieldsOf" + alias +
              "[] = {\n";
      for (const std::string &field : fields.at(name.substr(0, name.find('<')))) {
        const std::string member = alias + "::" + field;
        text += "testsdk::describeField<" + alias + ", decltype(" + member + "), &" + member + ">(\"" +
                field + "\"),\n";
      }
      text += "{}};\n";
      classes += "testsdk::describeClass<" + alias + ">(\"" + name + "\", fieldsOf" + alias + "),\n";
    }
    return text + "static const testsdk::VertexClass classes[] = {\n" + classes +
           "{}};\nreturn classes;\n}\n";
  }

private:
  // Reads up to and including the next ';', '{' or '}'.
  Tokens statement() {
    Tokens words;
    while (at < tokens.size()) {
      words.push_back(tokens[at++]);
      if (words.back() == ";" || words.back() == "{" || words.back() == "}") return words;
    }
    return {"}"};
  }

  void skipBlock() {
    for (Tokens words; (words = statement()).back() != "}";)
      if (words.back() == "{") skipBlock();
  }

  void scanNamespace(const std::string &prefix) {
    for (Tokens words; (words = statement()).back() != "}";) {
      std::string rest;
      if (words[0] == "namespace" && words.back() == "{") {
        for (std::size_t i = 1; i + 1 < words.size(); ++i) rest += words[i];
        scanNamespace(rest.empty() ? prefix : prefix + rest + "::");
      } else if (words.back() == "{") {
        scanBlock(prefix, words);
      } else if (words.size() > 3 && words[0] == "template" && fields.count(prefix + words[2])) {
        for (std::size_t i = 2; i + 1 < words.size(); ++i)
          rest += (isWordCharacter(words[i][0]) && !rest.empty() && isWordCharacter(rest.back()) ? " " : "") +
                  words[i];
        vertices.push_back(prefix + rest);
      }
    }
  }

  void scanBlock(const std::string &prefix, const Tokens &head) {
    const std::size_t size = head.size();
    std::size_t colon = 1;
    while (colon + 1 < size && !(head[colon] == ":" && head[colon - 1] != ":" && head[colon + 1] != ":"))
      ++colon;
    if (colon + 1 >= size || (head[size - 2] != "Vertex" && head[size - 2] != "MultiVertex"))
      return skipBlock();
    const std::string name = prefix + head[colon - 1];
    if (head[0] != "template") vertices.push_back(name);
    Tokens &members = fields[name];
    for (Tokens words; (words = statement()).back() != "}";) {
      if (words.back() == "{") skipBlock();
      else addFields(words, members);
    }
  }

  static void addFields(const Tokens &words, Tokens &members) {
    int depth = 0;
    for (std::size_t i = 0; i < words.size(); ++i) {
      const std::string &word = words[i];
      if (word == "static" || word == "using" || word == "typedef" || (word == "(" && depth == 0)) return;
      depth += (word == "<") - (word == ">");
      if (i > 0 && depth == 0 && (word == "," || word == ";" || word == "=")) members.push_back(words[i - 1]);
      if (word == "=") return;
    }
  }

  Tokens tokens;
  std::size_t at = 0;
  std::map<std::string, Tokens> fields;
  Tokens vertices;
};

int compile(const std::string &self, const Tokens &args) {
  std::string source, output, flags;
  for (std::size_t i = 0; i < args.size(); ++i) {
    const std::string &arg = args[i], kind = arg.substr(0, 2);
    const bool hasValue = i + 1 < args.size();
    if (arg == "--version") {
      std::cout << "POPLAR version " TESTSDK_VERSION " (" TESTSDK_HASH
                   ")\nA test double, not Graphcore's SDK\n";
      return 0;
    }
    if (arg == "-o" && hasValue) output = args[++i];
    else if (arg == "--target" && hasValue) ++i;
    else if ((arg == "-I" || arg == "-D") && hasValue) flags += " " + shellQuote(arg + args[++i]);
    else if (kind == "-I" || kind == "-D") flags += " " + shellQuote(arg);
    else if (arg[0] != '-' && source.empty()) source = arg;
    else if (kind != "-O" && arg != "-g" && arg.compare(0, 9, "--target=") != 0)
      throw std::runtime_error("unexpected argument " + arg);
  }
  if (source.empty() || output.empty())
    throw std::runtime_error("usage: popc [-I DIR] [-D MACRO] SOURCE -o FILE.gp");

  // CPATH names the SDK's headers too, but -isystem wins and marks them for tokenise.
  const std::string compiler = TESTSDK_CXX " -std=c++17 -D__POPC__ -isystem " +
                               shellQuote(self.substr(0, self.rfind('/')) + "/../include") + flags;
  const TemporaryFile preprocessed, table;
  if (!runShell(compiler + " -E -x c++ " + shellQuote(source) + " -o " + shellQuote(preprocessed.path)))
    return 1;
  std::ifstream in(preprocessed.path);
  std::ofstream(table.path) << Scanner(tokenise(in)).table();
  return !runShell(compiler + " -O1 -shared -fPIC -fvisibility=hidden -fno-access-control -include " +
                   shellQuote(source) + " -x c++ " + shellQuote(table.path) + " -o " + shellQuote(output));
}

} // namespace

int main(int argc, char **argv) {
  try {
    char self[4096] = {};
    return compile(readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? self : argv[0],
                   Tokens(argv + 1, argv + argc));
  } catch (const std::exception &e) {
    std::cerr << "popc: " << e.what() << "\n";
    return 1;
  }
}
