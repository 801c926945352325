/* exported describeValue */

/**
 * Writes a script's value as JSON, including what JSON has no form for. A string stays as it is.
 * @param {unknown} value
 * @param {number} maxLength One more character than this is returned, to show that there was more.
 */
function describeValue(value, maxLength) {
  /** @type {unknown[]} */
  const ancestors = [];
  let remaining = maxLength;

  /** @type {(this: unknown, key: string, item: any) => unknown} */
  function replace(key, item) {
    // Every value adds at least one character, so what comes after this many would be cut anyway.
    if (remaining-- < 0) return undefined;
    if (typeof item === "bigint" || typeof item === "function" || item instanceof Error) {
      return String(item);
    }
    if (typeof item !== "object" || item === null) return item;
    if (item instanceof Element) return item.outerHTML.slice(0, key ? 200 : maxLength + 1);
    if (item instanceof Node || item === window) return String(item.nodeValue ?? item);

    while (ancestors.length > 0 && ancestors.at(-1) !== this) ancestors.pop();
    if (ancestors.includes(item)) return "[circular]";
    const isCollection = !Array.isArray(item) && Symbol.iterator in item;
    ancestors.push(isCollection ? [...item] : item);
    return ancestors.at(-1);
  }

  const text = typeof value === "string" ? value : (JSON.stringify(value, replace) ?? "undefined");
  return text.slice(0, maxLength + 1);
}
