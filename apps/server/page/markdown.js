// Builds elements from Markdown. It never parses HTML, so whatever a reply spells stays text.
import { element } from "./dom.js";

const INLINE = /`([^`\n]+)`|\*\*([^\n]+?)\*\*|\*([^*\s][^*\n]*)\*|\[([^[\]\n]+)\]\((https?:\/\/[^\s)]+)\)/g;
const FENCE = /^\s*```/;
const ITEM = /^\s*(?:[-*+]|(\d{1,9})[.)])\s+/;
const HEADING = /^(#{1,6})\s+/;
const RULER = /^[\s|:-]*-[\s|:-]*$/;
const DEEPEST = 8;

function inline(text) {
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(INLINE)) {
    const [whole, code, strong, stressed, label, address] = match;
    nodes.push(text.slice(done, match.index));
    done = match.index + whole.length;
    if (code) nodes.push(element("code", code));
    else if (strong) nodes.push(element("strong", ...inline(strong)));
    else if (stressed) nodes.push(element("em", stressed));
    else nodes.push(Object.assign(element("a", label), { href: address, rel: "noreferrer", target: "_blank" }));
  }
  return [...nodes, text.slice(done)];
}

function takeWhile(lines, wanted) {
  const end = lines.findIndex((line) => !wanted(line));
  return lines.splice(0, end < 0 ? lines.length : end);
}

function table([head, , ...rows]) {
  const row = (tag, line) =>
    element("tr", ...line.trim().replace(/^\||\|$/g, "").split("|").map((cell) => element(tag, ...inline(cell.trim()))));
  const whole = element("table", row("th", head), ...rows.map((line) => row("td", line)));
  return Object.assign(element("div", whole), { className: "table" });
}

function list(lines, depth) {
  const start = ITEM.exec(lines[0])[1];
  const node = start ? Object.assign(element("ol"), { start }) : element("ul");
  while (ITEM.test(lines[0] ?? "") && !ITEM.exec(lines[0])[1] === !start) {
    const first = lines.shift().replace(ITEM, "");
    const nested = takeWhile(lines, (line) => /^ {2,}\S/.test(line));
    const inner = nested.map((line) => line.replace(new RegExp(`^ {1,${nested[0].search(/\S/)}}`), ""));
    node.append(element("li", ...inline(first), ...blocks(inner, depth + 1)));
  }
  return node;
}

function block(lines, depth) {
  const [first] = lines;
  if (FENCE.test(first)) {
    lines.shift();
    const code = takeWhile(lines, (line) => !FENCE.test(line));
    lines.shift();
    return element("pre", element("code", code.join("\n")));
  }
  if (HEADING.test(first)) {
    const level = Math.min(6, HEADING.exec(first)[1].length + 1);
    return element(`h${level}`, ...inline(lines.shift().replace(HEADING, "")));
  }
  if (first.includes("|") && RULER.test(lines[1] ?? "")) return table(takeWhile(lines, (line) => line.includes("|")));
  if (depth < DEEPEST && ITEM.test(first)) return list(lines, depth);
  if (depth < DEEPEST && first.startsWith(">")) {
    const quoted = takeWhile(lines, (line) => line.startsWith(">")).map((line) => line.replace(/^> ?/, ""));
    return element("blockquote", ...blocks(quoted, depth + 1));
  }
  const isPlain = (line) => line.trim() && ![FENCE, HEADING, ITEM, /^[>|]/].some((start) => start.test(line));
  return element("p", ...inline([lines.shift(), ...takeWhile(lines, isPlain)].join("\n")));
}

function blocks(lines, depth) {
  const nodes = [];
  while (lines.length > 0) {
    if (lines[0].trim()) nodes.push(block(lines, depth));
    else lines.shift();
  }
  return nodes;
}

export const markdown = (text) => blocks(text.split("\n"), 0);
