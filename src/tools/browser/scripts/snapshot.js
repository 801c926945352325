/* exported makeSnapshots */

/**
 * @typedef {object} TreeNode
 * @property {Element} element
 * @property {string} role
 * @property {string} name
 * @property {(TreeNode | string)[]} children
 * @property {boolean} [isTransparent]
 * @property {boolean} hasControl Whether it is, or holds, something that a person can work.
 */

/**
 * Writes a frame as a tree of roles and names, one node on each line, and keeps the refs in it.
 * @param {ReturnType<typeof makeRoles>} roles
 */
function makeSnapshots(roles) {
  const { oneLine, shorten } = roles;
  const MAX_LINE_LENGTH = 2000;
  const MAX_NAME_LENGTH = 200;
  const MAX_DEPTH = 600;
  const MAX_INDENT = 24;
  const MAX_FRAMES = 100;
  const MAX_SUSPECTS = 500;
  // These are shown even with no name and no content.
  const KEPT_WHEN_EMPTY = new Set([
    "audio",
    "canvas",
    "cell",
    "columnheader",
    "separator",
    "video",
  ]);

  // White space that the page keeps, as in code, travels as these three non-characters.
  const KEPT_SPACES = { " ": "\ufdd0", "\t": "\ufdd1", "\n": "\ufdd2" };
  /** @type {Record<string, string[]>} What goes around the text of these elements. */
  const MARKS = { sub: ["_(", ")"], sup: ["^(", ")"] };

  /** @type {(text: string) => string} */
  const keepSpaces = (text) => text.replace(/[ \t\n]/g, (space) => Reflect.get(KEPT_SPACES, space));

  // Text whose white space matters is written as JSON strings, so that it stays on its lines.
  /** @type {(text: string) => string[]} */
  function toLines(text) {
    let plain = text.replace(/[\s\x85]+/g, " ").trim();
    const inner = plain
      .replace(/^[\ufdd0-\ufdd2 ]+/, "")
      .split(/([^\ufdd0-\ufdd2 ]+)/)
      .slice(0, -1);
    const isExact = inner.some((gap) => /\ufdd0\ufdd0|[\ufdd1\ufdd2]/.test(gap));
    if (!isExact) plain = oneLine(plain);
    const lines = [];
    for (let start = 0; start < plain.length; start += MAX_LINE_LENGTH) {
      let line = plain.slice(start, start + MAX_LINE_LENGTH);
      if (isExact) {
        for (const [space, kept] of Object.entries(KEPT_SPACES))
          line = line.replaceAll(kept, space);
        line = JSON.stringify(line);
      }
      lines.push(line);
    }
    return lines;
  }

  /** @type {WeakMap<Element, number>} */
  const refs = new WeakMap();
  /** @type {Map<number, WeakRef<Element>>} */
  const elements = new Map();
  const forgetter = new FinalizationRegistry((/** @type {number} */ ref) => elements.delete(ref));
  /** @type {WeakMap<Element, ShadowRoot | null>} The closed roots, and the elements that have none. */
  const closedRoots = new WeakMap();
  /** @type {Element[]} The elements that may have a closed root. */
  let suspects = [];
  let deadline = 0;
  let visits = 0;
  let isCut = false;

  /** @type {(element: Element) => ShadowRoot | null | undefined} */
  const shadowRootOf = (element) => element.shadowRoot ?? closedRoots.get(element);

  /** @type {(element: Element) => Iterable<Node>} The children as they are drawn. */
  function childrenOf(element) {
    if (element instanceof HTMLSlotElement) {
      const assigned = element.assignedNodes();
      if (assigned.length > 0) return assigned;
    }
    if (element instanceof HTMLDetailsElement && !element.open) {
      return element.querySelectorAll(":scope > summary");
    }
    // A form's fields can take the place of its properties, so the prototype is asked.
    return Reflect.get(Node.prototype, "childNodes", shadowRootOf(element) ?? element);
  }

  // A custom element may have a closed root, and so may an empty one that takes up room.
  /** @type {(element: Element) => void} */
  function noteIfSuspect(element) {
    if (suspects.length >= MAX_SUSPECTS || closedRoots.has(element) || element.shadowRoot) return;
    const tag = element.localName;
    const isEmptyBox =
      (tag === "div" || tag === "span" || tag === "section") &&
      element.firstElementChild === null &&
      !element.textContent?.trim() &&
      element.getBoundingClientRect().height > 0;
    if (isEmptyBox || (tag.includes("-") && element.matches(":defined"))) suspects.push(element);
  }

  /** @type {(into: (TreeNode | string)[], text: string) => void} */
  function addText(into, text) {
    if (typeof into.at(-1) === "string") into[into.length - 1] += text;
    else into.push(text);
  }

  /** @type {(element: Element, into: (TreeNode | string)[], depth: number, inPointer: boolean) => void} */
  function visit(element, into, depth, inPointer) {
    if (++visits % 512 === 0 && performance.now() > deadline) deadline = 0;
    if (deadline === 0 || depth > MAX_DEPTH) {
      isCut = true;
      return;
    }
    if (element.matches("[aria-hidden=true], [inert], noscript")) return;
    const style = getComputedStyle(element);
    const { display } = style;
    if (display === "none") return;
    const tag = element.localName;
    if (tag === "br")
      return addText(into, style.whiteSpace.startsWith("pre") ? keepSpaces("\n") : " ");
    noteIfSuspect(element);

    const isVisible = style.visibility === "visible";
    const isPointer = style.cursor === "pointer";
    const value = roles.valueOf(element);
    /** @type {(TreeNode | string)[]} */
    const children = value ? [keepSpaces(value)] : [];
    const keepsSpaces = style.whiteSpace !== "normal" && style.whiteSpace !== "nowrap";
    if (value === undefined && !element.matches("iframe, video, audio, svg title")) {
      for (const child of childrenOf(element)) {
        if (child instanceof Element) visit(child, children, depth + 1, isPointer);
        else if (isVisible && child instanceof Text) {
          addText(children, keepsSpaces ? keepSpaces(child.data) : child.data);
        }
      }
    }
    const isStruck = style.textDecorationLine.includes("line-through");
    const [before, after] = isStruck ? ["~~", "~~"] : Object.hasOwn(MARKS, tag) ? MARKS[tag] : [];
    if (
      before &&
      children.length === 1 &&
      typeof children[0] === "string" &&
      oneLine(children[0])
    ) {
      children[0] = before + children[0].trim() + after;
    }

    const isClickable =
      (isPointer && !inPointer) || element.matches("a, [onclick], [tabindex='0']");
    const isTransparent = style.opacity === "0";
    // Text needs an element around it that has a ref, and the body has none.
    const isInline =
      (display.startsWith("inline") || display === "contents") && depth > 1 && !isTransparent;
    const node = isVisible ? toNode(element, children, isClickable, isInline) : undefined;
    if (node) {
      // A styled control is often a transparent one that lies over its picture.
      node.isTransparent = isTransparent && !roles.CONTROLS.has(node.role);
      into.push(node);
      return;
    }
    // An element with no role leaves only its content.
    const isSetApart = () => parseFloat(style.marginLeft) > 2 || parseFloat(style.marginRight) > 2;
    const gap = display === "contents" || (display === "inline" && !isSetApart()) ? "" : " ";
    if (gap) addText(into, gap);
    for (const child of children) {
      if (typeof child === "string") addText(into, child);
      else into.push(child);
    }
    if (gap) addText(into, gap);
  }

  /** @type {(children: (TreeNode | string)[]) => string} */
  const flatText = (children) =>
    children
      .map((child) =>
        typeof child === "string" ? child : ` ${child.name} ${flatText(child.children)}`,
      )
      .join("");

  /** @type {(element: Element, content: (TreeNode | string)[], isClickable: boolean, isInline: boolean) => TreeNode | undefined} */
  function toNode(element, content, isClickable, isInline) {
    let role = roles.roleOf(element);
    const isLabel = element instanceof HTMLLabelElement && element.control?.checkVisibility();
    if (!role) {
      const hasText = () => content.some((child) => typeof child === "string" && oneLine(child));
      const hasName = element.hasAttribute("aria-label");
      const isBlockOfText = !isInline && element !== document.body && hasText();
      if (!hasName && (isLabel || !(isClickable || isBlockOfText))) return undefined;
      role = "generic";
    }

    let name = roles.ownName(element);
    // A label's text is its control's name already.
    let children = content.filter((item, index) => {
      if (typeof item !== "string") return true;
      const child = oneLine(item);
      const isNameOf = (/** @type {TreeNode | string | undefined} */ other) =>
        typeof other === "object" && other.hasControl && other.name === child;
      return (
        child && child !== name && !isNameOf(content[index - 1]) && !isNameOf(content[index + 1])
      );
    });
    const holdsControl = children.some((child) => typeof child === "object" && child.hasControl);
    if (!name && roles.NAMED_BY_CONTENT.has(role) && roles.valueOf(element) === undefined) {
      const text = oneLine(flatText(content));
      name = shorten(text, MAX_NAME_LENGTH);
      if (name === text && !holdsControl) children = [];
    }
    name ||= shorten(oneLine(element.getAttribute("title")), MAX_NAME_LENGTH);

    const isControl = isClickable || roles.CONTROLS.has(role);
    if (!name && children.length === 0 && !isControl && !KEPT_WHEN_EMPTY.has(role))
      return undefined;
    return { element, role, name, children, hasControl: isControl || holdsControl };
  }

  /** @type {(element: Element, attribute: string) => string} */
  function shortUrl(element, attribute) {
    const url = URL.parse(element.getAttribute(attribute) ?? "", document.baseURI);
    if (!url) return "";
    const isNear = url.origin === location.origin && url.origin !== "null";
    return shorten(isNear ? url.href.slice(url.origin.length) : url.href, MAX_NAME_LENGTH);
  }

  /** @type {(firstRef: number, firstDepth: number, maxLength: number, maxMilliseconds: number) => object} */
  function snapshot(firstRef, firstDepth, maxLength, maxMilliseconds) {
    deadline = performance.now() + maxMilliseconds;
    isCut = false;
    /** @type {(TreeNode | string)[]} */
    const tree = [];
    const root = document.body ?? document.documentElement;
    if (root) visit(root, tree, 0, false);

    // The host fills in each inner frame between two parts of the text.
    /** @type {(string | { ref: number, depth: number })[]} */
    const parts = [];
    let text = "";
    let length = 0;
    let nextRef = firstRef;
    const target = location.hash ? document.querySelector(":target") : null;
    /** @type {number | undefined} */
    let targetRef;

    /** @type {(depth: number, line: string) => void} */
    function addLine(depth, line) {
      const full = `${"  ".repeat(Math.min(depth, MAX_INDENT))}- ${line}\n`;
      length += full.length;
      if (length > maxLength) isCut = true;
      else text += full;
    }

    /** @type {(nodes: (TreeNode | string)[], depth: number) => void} */
    function write(nodes, depth) {
      for (const [index, node] of nodes.entries()) {
        if (length > maxLength) return;
        if (typeof node === "object") {
          writeNode(node, depth);
          continue;
        }
        const lines = toLines(node.slice(0, maxLength + 1));
        const neighbours = [nodes[index - 1], nodes[index + 1]];
        if (neighbours.some((other) => typeof other === "object" && other.name === lines[0]))
          continue;
        for (const line of lines) addLine(depth, `text: ${line}`);
      }
    }

    /** @type {(node: TreeNode, depth: number) => void} */
    function writeNode({ element, role, name, children, isTransparent }, depth) {
      let ref = refs.get(element);
      if (ref === undefined) {
        ref = nextRef++;
        refs.set(element, ref);
        elements.set(ref, new WeakRef(element));
        forgetter.register(element, ref);
      }
      if (target && targetRef === undefined) {
        const isAfter = target.compareDocumentPosition(element) & Node.DOCUMENT_POSITION_FOLLOWING;
        if (element === target || (isAfter && element.getRootNode() === document)) targetRef = ref;
      }
      const states = roles.statesOf(element, role) + (isTransparent ? " [transparent]" : "");
      let line = `${role}${name && ` ${JSON.stringify(name)}`}${states} [ref=e${ref}]`;
      const address = role === "link" ? "href" : role === "iframe" ? "src" : "";
      if (address && element.hasAttribute(address)) line += ` -> ${shortUrl(element, address)}`;

      const [only] = children;
      if (children.length === 1 && typeof only === "string" && only.length <= MAX_LINE_LENGTH) {
        addLine(depth, `${line}: ${toLines(only)[0]}`);
        return;
      }
      addLine(depth, line);
      write(children, depth + 1);
      if (element.matches("iframe, frame")) {
        if (parts.length >= MAX_FRAMES) {
          isCut = true;
          return;
        }
        parts.push(text, { ref, depth: depth + 1 });
        text = "";
      }
    }

    write(tree, firstDepth);
    parts.push(text);
    return {
      parts,
      isCut,
      targetRef,
      newRefs: nextRef - firstRef,
      hasSuspects: suspects.length > 0,
      url: location.href.slice(0, 2000),
      title: String(Reflect.get(Document.prototype, "title", document)).slice(0, 1000),
    };
  }

  function takeSuspects() {
    const taken = suspects;
    suspects = [];
    for (const element of taken) closedRoots.set(element, null);
    return taken;
  }

  /** @type {(root: ShadowRoot) => void} */
  const addShadowRoot = (root) => void closedRoots.set(root.host, root);

  /** @type {(ref: number) => Element | undefined} */
  function element(ref) {
    const found = elements.get(ref)?.deref();
    return found?.isConnected ? found : undefined;
  }

  /** @type {(target: Element) => string} Names an element as its line in a snapshot begins. */
  function describeElement(target) {
    const role = roles.roleOf(target) || "generic";
    const content =
      roles.valueOf(target) === undefined && role !== "combobox" && role !== "listbox";
    const text = content ? oneLine(target.textContent?.slice(0, 1000)) : "";
    const name = roles.ownName(target) || shorten(text, 60);
    const ref = refs.get(target);
    return `${role}${name && ` ${JSON.stringify(name)}`}${ref ? ` (e${ref})` : ""}`;
  }

  return { addShadowRoot, describeElement, element, roles, shadowRootOf, snapshot, takeSuspects };
}
