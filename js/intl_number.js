// Intl.NumberFormat for en-US, and in part for en-GB and en-CA.

const { refuse, checkOptions } = require("intl");

const symbols = { USD: "$", EUR: "€", GBP: "£", JPY: "¥", INR: "₹", KRW: "₩", ILS: "₪", VND: "₫", PHP: "₱" };
Object.assign(symbols, { CAD: "CA$", AUD: "A$", NZD: "NZ$", HKD: "HK$", TWD: "NT$", MXN: "MX$", BRL: "R$", CNY: "CN¥" });
const shownAsCode = "AED ARS CHF CZK DKK EGP MYR NGN NOK PLN RON RUB SAR SEK SGD THB TRY UAH ZAR".split(" ");
const scales = { short: ["", "K", "M", "B", "T"], long: ["", " thousand", " million", " billion", " trillion"] };

const supported = {
  style: ["decimal", "percent", "currency"],
  currency: null,
  currencyDisplay: ["symbol", "code"],
  notation: ["standard", "compact"],
  compactDisplay: ["short", "long"],
  signDisplay: ["auto", "always", "exceptZero", "negative", "never"],
  useGrouping: [true, false],
  minimumIntegerDigits: { min: 1, max: 21 },
  minimumFractionDigits: { min: 0, max: 100 },
  maximumFractionDigits: { min: 0, max: 100 },
  minimumSignificantDigits: { min: 1, max: 21 },
  maximumSignificantDigits: { min: 1, max: 21 },
};

/** @typedef {{digits: string, point: number}} Decimal 0.DIGITS times ten to the power of point */

/** Like Node, this goes by the digits that a number prints as, so 1.005 rounds up. @returns {Decimal} */
function toDecimal(number) {
  if (typeof number === "bigint") return { digits: `${number}`, point: `${number}`.length };
  const [mantissa, exponent] = number.toExponential().split("e");
  return { digits: mantissa.replace(".", ""), point: Number(exponent) + 1 };
}

/** Keeps the first count digits, rounding half up. @returns {Decimal} */
function round({ digits, point }, count) {
  if (count >= digits.length) return { digits, point };
  const kept = count < 0 ? "0" : `${BigInt(digits.slice(0, count)) + (digits[count] >= "5" ? 1n : 0n)}`;
  return { digits: kept, point: kept === "0" ? 1 : point + kept.length - count };
}

exports.NumberFormat = class NumberFormat {
  #options;
  #prefix = "";
  /** @type {(point: number) => number} how many digits to keep at most */
  #keep;
  /** @type {(point: number) => number} how many decimals to show at least */
  #pad;

  constructor(locales, options) {
    const o = (this.#options = checkOptions(locales, options, supported));
    const home = { "en-GB": "GBP", "en-CA": "CAD" }[o.locale];
    if (home && (o.notation === "compact" || (o.style === "currency" && ![home, "EUR"].includes(o.currency)))) {
      refuse(`A compact number or a foreign currency in ${o.locale}`, 'Use "en-US".');
    }
    let [least, most] = [0, o.style === "percent" ? 0 : 3];
    if (o.style === "currency") {
      if (!o.currency) throw new TypeError("Currency code is required with currency style.");
      const code = o.currency.toUpperCase();
      if (!symbols[code] && !shownAsCode.includes(code)) refuse(`The currency ${code}`, "Format the number and add the code.");
      if (o.compactDisplay === "long") refuse("compactDisplay: long with a currency", "Use short.");
      this.#prefix = (o.currencyDisplay !== "code" && (code === home ? symbols[code].at(-1) : symbols[code])) || `${code}\u00a0`;
      if (o.notation !== "compact") least = most = ["JPY", "KRW", "VND"].includes(code) ? 0 : 2;
    }
    least = o.minimumFractionDigits ?? Math.min(least, o.maximumFractionDigits ?? least);
    most = o.maximumFractionDigits ?? Math.max(most, least);
    if (o.minimumSignificantDigits || o.maximumSignificantDigits) {
      [least, most] = [o.minimumSignificantDigits ?? 1, o.maximumSignificantDigits ?? 21];
      [this.#keep, this.#pad] = [() => most, (point) => least - point];
    } else if (o.notation === "compact" && (o.minimumFractionDigits ?? o.maximumFractionDigits) === undefined) {
      [this.#keep, this.#pad] = [(point) => Math.max(point, 2), () => 0];
    } else [this.#keep, this.#pad] = [(point) => point + Number(most), () => least];
    if (least > most) throw new RangeError("The minimum number of digits is above the maximum.");
  }

  format = (value) => {
    const { style, signDisplay = "auto" } = this.#options;
    const number = typeof value === "bigint" || (typeof value === "string" && /^-?[1-9]\d{15,}$/.test(value)) ? BigInt(value) : Number(value);
    const isNegative = number < 0 || Object.is(number, -0);
    const size = isNegative ? -number : number;
    const text = size < 1 / 0 ? this.#digits(toDecimal(size)) : size > 0 ? "∞" : "NaN";
    const sign = isNegative ? "-" : signDisplay === "always" || signDisplay === "exceptZero" ? "+" : "";
    const isUnsigned = signDisplay === "never" || (["exceptZero", "negative"].includes(signDisplay) && !/[1-9∞]/.test(text));
    const prefix = size < 1 / 0 ? this.#prefix : this.#prefix.trim();
    return (isUnsigned ? "" : sign) + prefix + text + (style === "percent" ? "%" : "");
  };

  /** @param {Decimal} exact */
  #digits(exact) {
    const { style, notation, compactDisplay = "short", useGrouping, minimumIntegerDigits = 1 } = this.#options;
    if (style === "percent" && exact.digits !== "0") exact.point += 2;
    const scaleOf = ({ point }) => (notation === "compact" ? Math.max(0, Math.min(4, Math.floor((point - 1) / 3))) : 0);
    const rounded = round(exact, this.#keep(exact.point - 3 * scaleOf(exact)));
    const point = rounded.point - 3 * scaleOf(rounded);
    const digits = "0".repeat(Math.max(0, -point)) + rounded.digits.padEnd(point, "0");
    let whole = digits.slice(0, Math.max(0, point)).padStart(minimumIntegerDigits, "0");
    const fraction = digits.slice(Math.max(0, point)).replace(/0+$/, "").padEnd(this.#pad(point), "0");
    if (useGrouping ?? (notation !== "compact" || whole.length > 4)) {
      for (let at = whole.length - 3; at > 0; at -= 3) whole = `${whole.slice(0, at)},${whole.slice(at)}`;
    }
    return whole + (fraction && `.${fraction}`) + scales[compactDisplay][scaleOf(rounded)];
  }
};
