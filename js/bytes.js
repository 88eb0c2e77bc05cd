// Between text and bytes: Buffer, TextEncoder, TextDecoder, atob and btoa.

const go = require("go");
const { define } = require("mends");

/** Reads either alphabet as leniently as Node: up to the padding, skipping what does not belong. */
function fromBase64(text) {
  const digits = text.split("=", 1)[0].replaceAll("-", "+").replaceAll("_", "/").replace(/[^A-Za-z0-9+/]+/g, "");
  return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
}

/** @param {Uint8Array | Uint16Array} bytes one for each character */
function toLatin1(bytes) {
  const pieces = [];
  for (let i = 0; i < bytes.length; i += 8192) pieces.push(String.fromCharCode.apply(null, bytes.subarray(i, i + 8192)));
  return pieces.join("");
}

/** Reads as far as the text is hex. */
function fromHex(text) {
  const { length } = /^[\da-fA-F]*/.exec(text)[0];
  return Uint8Array.fromHex(text.slice(0, length - (length % 2)));
}

const fromLatin1 = (text) => new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));

/** @type {Record<string, {bytes: (text: string) => Uint8Array, text: (bytes: Uint8Array) => string}>} */
const encodings = {
  utf8: { bytes: (text) => new Uint8Array(go.encodeUTF8(text)), text: go.decodeUTF8 },
  base64: { bytes: fromBase64, text: (bytes) => bytes.toBase64() },
  base64url: { bytes: fromBase64, text: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }) },
  hex: { bytes: fromHex, text: (bytes) => bytes.toHex() },
  latin1: { bytes: fromLatin1, text: toLatin1 },
  binary: { bytes: fromLatin1, text: toLatin1 },
  utf16le: {
    bytes: (text) => new Uint8Array(new builtins.Uint16Array(text.length).map((_, i) => text.charCodeAt(i)).buffer),
    text: (bytes) => toLatin1(new builtins.Uint16Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 1)),
  },
  ascii: { bytes: fromLatin1, text: (bytes) => toLatin1(bytes.map((byte) => byte & 0x7f)) },
};

function encoding(name = "utf8") {
  const found = encodings[String(name).toLowerCase().replace("-", "")];
  if (!found) throw new TypeError(`The encoding "${name}" is not supported. Use ${Object.keys(encodings).join(", ")}.`);
  return found;
}

class Buffer extends Uint8Array {
  static from(source, ...rest) {
    if (typeof source === "string") return new Buffer(encoding(rest[0]).bytes(source).buffer);
    if (source instanceof ArrayBuffer) return new Buffer(source, ...rest);
    const bytes = source?.type === "Buffer" ? source.data : source;
    if (bytes?.length === undefined) throw new TypeError("Buffer.from takes a string, an array of bytes or an ArrayBuffer");
    return new Buffer(bytes);
  }
  static concat(parts, length = parts.reduce((sum, part) => sum + part.length, 0)) {
    const whole = new Buffer(length);
    for (let i = 0, at = 0; i < parts.length && at < length; at += parts[i++].length) whole.set(parts[i].subarray(0, length - at), at);
    return whole;
  }
  static byteLength = (source, name) => Buffer.from(source, name).length;
  static isBuffer = (value) => value instanceof Buffer;
  static alloc = (size, fill = 0, name) => new Buffer(size).fill(fill, 0, size, name);
  static allocUnsafe = (size) => new Buffer(size);
  static compare = (a, b) => Buffer.prototype.compare.call(a, b);

  toString(name, start, end) {
    return encoding(name).text(this.subarray(start, end));
  }
  toJSON() {
    return { type: "Buffer", data: [...this] };
  }
  slice(start, end) {
    return this.subarray(start, end);
  }
  compare(other, ...range) {
    if (!(other instanceof Uint8Array) || range.length) throw new TypeError("compare and equals take one Buffer. Use subarray for a part of it.");
    const [a, b] = [this.toHex(), other.toHex()];
    return (a > b) - (a < b);
  }
  equals(other) {
    return this.compare(other) === 0;
  }
  copy(target, at = 0, start = 0, end = this.length) {
    const part = this.subarray(start, end).subarray(0, Math.max(0, target.length - at));
    if (part.length) target.set(part, at);
    return part.length;
  }
  write(text, ...rest) {
    const name = takeEncoding(rest);
    const [bytes, at = 0, most = Infinity] = [Buffer.from(text, name), ...rest];
    let length = Math.min(bytes.length, most, this.length - at);
    if (encoding(name) === encodings.utf8) while ((bytes[length] & 0xc0) === 0x80) length--; // No character is cut.
    return bytes.copy(this, at, 0, encoding(name) === encodings.utf16le ? length & ~1 : length);
  }
  fill(value, ...rest) {
    const name = takeEncoding(rest);
    if (typeof value === "number" || value === "") return super.fill(value, ...rest);
    const [pattern, part] = [Buffer.from(value, name), this.subarray(...rest)];
    part.set(part.map((_, i) => pattern[i % pattern.length]));
    return this;
  }
  includes(...args) {
    return this.indexOf(...args) >= 0;
  }
}

/** @param {any[]} args of a method whose last may name an encoding */
const takeEncoding = (args) => (typeof args.at(-1) === "string" ? args.pop() : undefined);

for (const search of ["indexOf", "lastIndexOf"]) {
  define(Buffer.prototype, {
    [search](sought, ...rest) {
      const name = takeEncoding(rest);
      if (typeof sought === "number") return Uint8Array.prototype[search].call(this, sought & 0xff, ...rest);
      const [part, step] = [Buffer.from(sought, name), search === "indexOf" ? 1 : -1];
      const [from = step > 0 ? 0 : this.length] = rest;
      if (part.length === 0) return Math.max(0, Math.min(from < 0 ? this.length + from : from, this.length));
      let at = this[search](part[0], from);
      while (at >= 0 && !part.every((byte, i) => this[at + i] === byte)) at = at + step < 0 ? -1 : this[search](part[0], at + step);
      return at;
    },
  });
}

// readUInt32BE, writeDoubleLE and their kin.
for (const type of "Int8 Uint8 Int16 Uint16 Int32 Uint32 BigInt64 BigUint64 Float32 Float64".split(" ")) {
  const size = builtins[`${type}Array`].BYTES_PER_ELEMENT;
  const view = (bytes) => new builtins.DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  for (const order of size === 1 ? [""] : ["BE", "LE"]) {
    function read(at = 0) {
      return view(this)[`get${type}`](at, order === "LE");
    }
    function write(value, at = 0) {
      const kept = builtins[`${type}Array`].of(value)[0];
      if (type[0] !== "F" && (value - kept >= 1 || kept - value >= 1)) throw new RangeError(`${value} is out of range for ${type}.`);
      view(this)[`set${type}`](at, value, order === "LE");
      return at + size;
    }
    for (const name of [{ Float32: "Float", Float64: "Double" }[type] ?? type.replace("Uint", "UInt"), type]) {
      define(Buffer.prototype, { [`read${name}${order}`]: read, [`write${name}${order}`]: write });
    }
  }
}
exports.Buffer = Buffer;

exports.TextEncoder = class TextEncoder {
  encoding = "utf-8";
  encode(text = "") {
    return encodings.utf8.bytes(`${text}`);
  }
};

exports.TextDecoder = class TextDecoder {
  encoding = "utf-8";
  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^utf-?8$/i.test(label)) throw new RangeError(`The encoding "${label}" is not supported. TextDecoder reads UTF-8.`);
    Object.assign(this, { fatal, ignoreBOM });
  }
  decode(source = new Uint8Array(), { stream } = {}) {
    if (stream) throw new TypeError("The option stream is not supported. Decode Buffer.concat(chunks) instead.");
    if (!((source.buffer ?? source) instanceof ArrayBuffer)) throw new TypeError("decode takes a Uint8Array or an ArrayBuffer");
    const bytes = new Uint8Array(source.buffer ?? source, source.byteOffset, source.byteLength);
    const text = go.decodeUTF8(bytes);
    if (this.fatal && encodings.utf8.bytes(text).toHex() !== bytes.toHex()) throw new TypeError("The data is not valid UTF-8");
    return text[0] === "\ufeff" && !this.ignoreBOM ? text.slice(1) : text;
  }
};

const invalid = (message) => require("web").namedError("InvalidCharacterError", message);

exports.btoa = (text) => {
  if (/[^\0-\xff]/.test(text)) throw invalid('btoa takes only Latin-1. Use Buffer.from(text).toString("base64").');
  return fromLatin1(`${text}`).toBase64();
};

exports.atob = (text) => {
  try {
    return toLatin1(Uint8Array.fromBase64(`${text}`));
  } catch {
    throw invalid("The string to be decoded is not correctly encoded.");
  }
};
