// The rarer methods of console. Each takes the console first.

const go = require("go");

/** @type {Map<string, number>} */
const [counts, starts] = [new Map(), new Map()];

function timeLog(console, label = "default", ...more) {
  if (!starts.has(`${label}`)) return console.warn("No such label '%s' for console.time()", label);
  console.log("%s: %sms", label, (go.elapsed() - starts.get(`${label}`)).toFixed(3), ...more);
}

/** Log lines are separate entries, so a group shows only its heading. */
const group = (console, ...heading) => void (heading.length && console.log(...heading));

exports["jsmcp:console"] = {
  assert: (console, holds, ...message) => void (holds || console.error(message.length ? "Assertion failed:" : "Assertion failed", ...message)),
  count(console, label = "default") {
    counts.set(`${label}`, (counts.get(`${label}`) ?? 0) + 1);
    console.log("%s: %d", label, counts.get(`${label}`));
  },
  countReset: (_, label = "default") => void counts.delete(`${label}`),
  group,
  groupCollapsed: group,
  groupEnd() {},
  time: (_, label = "default") => void starts.set(`${label}`, go.elapsed()),
  timeLog,
  timeEnd(console, label = "default") {
    timeLog(console, label);
    starts.delete(`${label}`);
  },
  trace: (console, ...message) => console.error("Trace:", ...message),
};
