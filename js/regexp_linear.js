// goja's engine gives up at about 25,000 repeats of a group. Such a match is
// made again by Go's regexp, which has no such limit, and no lookaround or backreference.

const go = require("go");
const { RegExp } = builtins;
const { atomsOf, translate } = require("regexp");

let everyUnit;

/** Asks goja's engine what an atom matches, so that the two engines agree. @returns {string} a class for Go */
function classFor(atom, flags) {
  everyUnit ??= String.fromCharCode(...Array(0x10000).keys());
  let ranges = "";
  const one = translate(atom, flags);
  everyUnit.replace(new RegExp(`(?:${one}){1,2000}`, `${flags.replace(/[^isu]/g, "")}g`), (run, start) => {
    ranges += `\\x{${start.toString(16)}}-\\x{${(start + run.length - 1).toString(16)}}`;
  });
  return `[${ranges || "\\x{10ffff}"}]`;
}

const mayBeEmpty = (pattern) => go.linearMatcher(pattern.replace(/\\[bBAz]|\(\?m:.\)/g, "(?:)"))?.("", 0).length !== 0;

/** @typedef {{number: number, within: number[], name?: string}} Group one that captures, by its number and its ancestors' in Go's pattern */

/** In Go's pattern every group captures, and the first is the whole match. @returns {{pattern: string, groups: Group[]} | undefined} */
function forGo(source, flags) {
  const [groups, open, classes] = [[{ number: 1, within: [] }], [], new Map()];
  const anchors = flags.includes("m") ? { "^": "(?m:^)", $: "(?m:$)" } : { "^": "\\A", $: "\\z" };
  let [pattern, count] = ["", 1];
  for (const { 0: token, index } of source.matchAll(atomsOf(flags, String.raw`\((?:\?<?[=!]|\?<[^>]+>|\?.)?|\{\d+,?\d*\}`))) {
    if (/^\(\?(?!:|<[^=!])|^\\[\dck]/.test(token)) return undefined;
    if (token[0] === "(") {
      count++;
      if (token !== "(?:") groups.push({ number: count, within: open.map((outer) => outer.number), name: /<(.*)>/.exec(token)?.[1] });
      open.push({ number: count, start: pattern.length });
      pattern += "(";
    } else if (token === ")") {
      const group = (pattern += ")").slice(open.pop().start);
      if (/^[*+?{]/.test(source.slice(index + 1)) && mayBeEmpty(group)) return undefined; // The engines differ on such a round.
    } else if (/^([|*+?^$]|\\[bB]|\{\d.*)$/.test(token)) {
      pattern += anchors[token] ?? token;
    } else {
      if (!classes.has(token)) classes.set(token, classFor(token, flags));
      pattern += classes.get(token);
    }
  }
  return { pattern, groups };
}

/** @returns {(regex: RegExp, text: string) => RegExpExecArray | null} an exec for regexes of this source */
exports.linearExec = (source, flags) => {
  const { pattern, groups } = forGo(source, flags) ?? {};
  // After the start, Go is shown the unit before too, for ^ and \b.
  const [atStart, later] = ["", "(?s:.)"].map((before) => pattern && go.linearMatcher(`\\A${before}${flags.includes("y") ? "" : "(?s:.)*?"}(${pattern})`));
  const readsOtherwise = [flags.includes("m") && /\(\?m/.test(pattern) && "\r\u2028\u2029", flags.includes("u") && "\\ud800-\\udfff"].filter(Boolean).join("");
  return (regex, text) => {
    if (!atStart || (readsOtherwise && new RegExp(translate(`[${readsOtherwise}]`, "")).test(text))) {
      throw new RangeError(`/${source}/ repeats a group too often for this text. Repeat a class such as [^"]* instead, or split the text first.`);
    }
    const moves = /[gy]/.test(flags);
    const start = moves ? Math.max(regex.lastIndex - 1, 0) : 0;
    const offsets = (moves && regex.lastIndex > 0 ? later : atStart)(text, start);
    const [from, to] = [(number) => start + offsets[2 * number], (number) => start + offsets[2 * number + 1]];
    if (moves) regex.lastIndex = offsets.length ? to(1) : 0;
    if (!offsets.length) return null;
    // JavaScript forgets what an earlier round of a repeat captured.
    const isCurrent = ({ number, within }) => offsets[2 * number] >= 0 && within.every((outer) => from(outer) <= from(number));
    const match = groups.map((group) => (isCurrent(group) ? text.slice(from(group.number), to(group.number)) : undefined));
    const named = groups.flatMap(({ name }, i) => (name ? [[name, match[i]]] : []));
    return Object.assign(match, { index: from(1), input: text, groups: named.length ? Object.setPrototypeOf(Object.fromEntries(named), null) : undefined });
  };
};
