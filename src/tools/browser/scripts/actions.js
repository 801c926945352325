/* exported makeActions */

/**
 * The functions that the host calls in a frame. One that cannot do its work returns a cause and a cure.
 * @param {ReturnType<typeof makeSnapshots>} snapshots
 */
function makeActions(snapshots) {
  const { describeElement, roles, shadowRootOf } = snapshots;
  // The page is at rest once it has not changed for this long. A page that never is gets a limit.
  const QUIET_MILLISECONDS = 60;
  const MAX_CHANGING_MILLISECONDS = 500;
  // A click on the label of one of these does what a click on the control does.
  const LABEL_WORKS = "input:is([type=checkbox], [type=radio], [type=file])";
  const STALE = {
    cause: "that element has just left the page",
    cure: "call browser_snapshot, and use a ref from that",
  };

  /** @type {(action: (element: any, ...rest: any[]) => unknown) => (ref: number, ...rest: any[]) => unknown} */
  const onElement =
    (action) =>
    (ref, ...rest) => {
      const element = snapshots.element(ref);
      return element ? action(element, ...rest) : STALE;
    };

  /** @type {(element: Element, problem: string, cure: string) => object} */
  const refuse = (element, problem, cure) => ({
    cause: `${describeElement(element)} ${problem}`,
    cure,
  });

  /** @type {(node: Element) => Element | null} The parent as the page is drawn. */
  const parentOf = (node) =>
    node.assignedSlot ?? node.parentElement ?? Reflect.get(node.parentNode ?? {}, "host") ?? null;

  /** @type {(x: number, y: number) => Element | null} */
  function topElementAt(x, y) {
    let found = document.elementFromPoint(x, y);
    for (;;) {
      const inner = found && shadowRootOf(found)?.elementFromPoint(x, y);
      if (!inner || inner === found) return found;
      found = inner;
    }
  }

  /** @type {(hit: Element | null, target: any) => boolean} */
  function reaches(hit, target) {
    // A hit on slotted text is reported as a hit on the shadow root's host.
    if (hit && shadowRootOf(hit)?.contains(target) && target.querySelector("slot")) return true;
    for (let node = hit; node; node = parentOf(node)) {
      if (node === target || (node instanceof HTMLLabelElement && node.control === target))
        return true;
    }
    return false;
  }

  /** @type {(element: Element) => { x: number, y: number }[]} Points of the element in the window. */
  function visiblePoints(element) {
    const points = [];
    for (const box of [...element.getClientRects()].slice(0, 8)) {
      const left = Math.max(box.left, 0);
      const top = Math.max(box.top, 0);
      const width = Math.min(box.right, innerWidth) - left;
      const height = Math.min(box.bottom, innerHeight) - top;
      if (width < 1 || height < 1) continue;
      for (const part of [0.5, 0.15, 0.85])
        points.push({ x: left + width * part, y: top + height * part });
    }
    return points;
  }

  const COVERED_CURE = "close what covers it first, or use that instead";

  /** @type {(outer: Element, text: string) => Element | undefined} The innermost element with a text. */
  function elementWithText(outer, text) {
    const hasText = (/** @type {Element} */ each) =>
      roles.oneLine(each.textContent).includes(roles.oneLine(text));
    if (!hasText(outer)) return undefined;
    const inner = [...outer.querySelectorAll(":scope > *")].find(
      (child) => hasText(child) && child.checkVisibility(),
    );
    return inner ? elementWithText(inner, text) : outer;
  }

  /** @type {(element: Element, x: number, y: number) => object} */
  function pointAt(element, x, y) {
    element.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "instant" });
    const box = element.getBoundingClientRect();
    const point = { x: box.left + x, y: box.top + y };
    if (reaches(topElementAt(point.x, point.y), element)) return point;
    const size = `${Math.round(box.width)} by ${Math.round(box.height)}`;
    return refuse(
      element,
      "cannot be reached at that pixel",
      `give one in view, within its ${size}`,
    );
  }

  /** @type {(element: any, spot: { text?: string, x?: number, y?: number } | null) => object} */
  function pointOn(element, spot) {
    if (spot?.text) {
      const inner = elementWithText(element, spot.text);
      return inner
        ? pointOn(inner, null)
        : refuse(element, "does not have that text", "copy it exactly");
    }
    if (typeof spot?.x === "number" || typeof spot?.y === "number") {
      return pointAt(element, spot.x ?? 0, spot.y ?? 0);
    }
    if (element instanceof HTMLOptionElement && element.getClientRects().length === 0) {
      return refuse(element, "is in a drop-down list", "use browser_select with the list's ref");
    }
    let cover = null;
    // A styled checkbox is often hidden behind its label.
    const labels = element.matches(LABEL_WORKS) ? element.labels : [];
    for (const target of [element, ...labels]) {
      for (const block of ["nearest", "center"]) {
        target.scrollIntoView({ block, inline: block, behavior: "instant" });
        for (const point of visiblePoints(target)) {
          const hit = topElementAt(point.x, point.y);
          if (reaches(hit, element)) return point;
          cover ??= hit;
        }
      }
    }
    if (!cover)
      return refuse(
        element,
        "is not visible",
        "use a visible element with the same text, or open the part of the page that has it",
      );
    return refuse(element, `is covered by ${describeElement(cover)}`, COVERED_CURE);
  }

  /** @type {(frame: HTMLElement, x: number, y: number) => object} Converts a point in an inner frame. */
  function pointThrough(frame, x, y) {
    const box = frame.getBoundingClientRect();
    const style = getComputedStyle(frame);
    const scale = box.width / (frame.offsetWidth || 1);
    const point = {
      x: box.left + (frame.clientLeft + parseFloat(style.paddingLeft) + x) * scale,
      y: box.top + (frame.clientTop + parseFloat(style.paddingTop) + y) * scale,
    };
    const hit = topElementAt(point.x, point.y);
    if (hit === frame) return point;
    return refuse(
      frame,
      hit ? `is covered by ${describeElement(hit)}` : "is not visible",
      COVERED_CURE,
    );
  }

  /** @type {(element: Element) => object | undefined} */
  function checkEnabled(element) {
    if (!roles.isDisabled(element)) return undefined;
    return refuse(element, "is disabled", "do first what the page needs to enable it");
  }

  /** @type {(element: Element) => void} */
  function announceChange(element) {
    element.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
    element.dispatchEvent(new Event("change", { bubbles: true }));
  }

  /** @type {(element: Element) => boolean} */
  const isFileInput = (element) => element instanceof HTMLInputElement && element.type === "file";

  // Returns "text" once the field is ready for keys, "done" if it has been filled here, or "file".
  /** @type {(element: any, text: string) => unknown} */
  function beginTyping(element, text) {
    const FIELDS = "input, textarea, [contenteditable]:not([contenteditable=false])";
    const isField = element.matches(FIELDS) || element.isContentEditable;
    const inner = (shadowRootOf(element) ?? element).querySelectorAll(FIELDS);
    const field = isField
      ? element
      : (element.control ?? (inner.length === 1 ? inner[0] : undefined));
    if (!field || /^(button|checkbox|image|radio|reset|submit)$/.test(field.type)) {
      return refuse(
        element,
        "takes no text",
        "use browser_click or browser_select, or a textbox's ref",
      );
    }
    if (roles.isDisabled(field)) return checkEnabled(field);
    if (field.readOnly) return refuse(field, "is read-only", "click it, as it may open a picker");
    if (isFileInput(field)) return "file";

    field.focus();
    if (!field.matches(":focus-within") && !field.closest(":focus")) {
      return refuse(
        field,
        "cannot get the focus",
        "it is hidden or behind a dialog, so deal with that first",
      );
    }
    if (/^(color|date|datetime-local|month|range|time|week)$/.test(field.type)) {
      const before = field.value;
      field.value = text.trim();
      if (field.value.toLowerCase() !== text.trim().toLowerCase()) {
        field.value = before;
        const cure =
          "write it as HTML does, such as 2030-12-31, 23:59, #00ff00 or a number in its range";
        return refuse(field, `does not take ${JSON.stringify(text)}`, cure);
      }
      announceChange(field);
      return "done";
    }
    if (field.isContentEditable) getSelection()?.selectAllChildren(field);
    else field.select();
    return "text";
  }

  /** @type {(element: Element, wanted: string[]) => object | undefined} */
  function select(element, wanted) {
    const list = element.closest("select");
    if (!list)
      return refuse(element, "is not a select element", "click it, and then click the option");
    if (roles.isDisabled(list)) return checkEnabled(list);
    if (!list.multiple && wanted.length !== 1) return refuse(list, "takes one option", "give one");

    const options = [...list.options].filter((option) => !roles.isDisabled(option));
    const chosen = [];
    for (const text of wanted) {
      const option =
        options.find((each) => roles.oneLine(each.label) === roles.oneLine(text)) ??
        options.find((each) => each.value === text);
      if (!option) {
        const labels = options.slice(0, 40).map((each) => JSON.stringify(each.label));
        return refuse(
          list,
          `has no option ${JSON.stringify(text)}`,
          `choose from ${labels.join(", ")}`,
        );
      }
      chosen.push(option);
    }
    for (const option of list.options) option.selected = false;
    for (const option of chosen) option.selected = true;
    announceChange(list);
    return undefined;
  }

  /** @type {(start: Element | null, isSideways: boolean) => Element} */
  function scrollerAround(start, isSideways) {
    for (let node = start; node && node !== document.documentElement; node = parentOf(node)) {
      const style = getComputedStyle(node);
      const overflows = isSideways
        ? node.scrollWidth > node.clientWidth
        : node.scrollHeight > node.clientHeight;
      if (overflows && /auto|scroll/.test(isSideways ? style.overflowX : style.overflowY))
        return node;
    }
    return document.scrollingElement ?? document.documentElement;
  }

  /** @type {(ref: number | null, direction: string | null, pixels: number | null) => unknown} */
  function scroll(ref, direction, pixels) {
    const element =
      ref === null ? topElementAt(innerWidth / 2, innerHeight / 2) : snapshots.element(ref);
    if (element === undefined) return STALE;
    if (element && ref !== null && direction === null) {
      element.scrollIntoView({ block: "center", inline: "nearest", behavior: "instant" });
      return `Scrolled to ${describeElement(element)}.`;
    }

    const isSideways = direction === "left" || direction === "right";
    const page = scrollerAround(null, isSideways);
    const canPageScroll = isSideways
      ? page.scrollWidth > page.clientWidth
      : page.scrollHeight > page.clientHeight;
    const box = ref === null && canPageScroll ? page : scrollerAround(element, isSideways);
    const [view, whole] = isSideways
      ? [box.clientWidth, box.scrollWidth]
      : [box.clientHeight, box.scrollHeight];
    const distance = direction === "top" || direction === "bottom" ? whole : (pixels ?? view * 0.9);
    const signed = /up|left|top/.test(direction ?? "") ? -distance : distance;
    box.scrollBy({ [isSideways ? "left" : "top"]: signed, behavior: "instant" });
    const position = Math.round(isSideways ? box.scrollLeft : box.scrollTop);
    return `Scrolled to ${position} of ${Math.max(whole - view, 0)} pixels.`;
  }

  function describeFocus() {
    let focused = document.activeElement;
    while (focused && shadowRootOf(focused)?.activeElement) {
      focused = shadowRootOf(focused)?.activeElement ?? null;
    }
    return focused && focused !== document.body ? describeElement(focused) : null;
  }

  // Waits until the page has no short timer pending, no short animation running, and has stopped changing.
  /** @type {(maxMilliseconds: number) => Promise<void>} */
  async function waitForRest(maxMilliseconds) {
    const started = performance.now();
    let lastChange = -Infinity;
    let lastBusy = started;
    const observer = new MutationObserver(() => (lastChange = performance.now()));
    observer.observe(document, {
      subtree: true,
      childList: true,
      characterData: true,
      attributes: true,
    });

    const isShortAnimation = (/** @type {Animation} */ animation) =>
      animation.playState === "running" &&
      Number(animation.effect?.getComputedTiming().endTime) <= 1000;
    do {
      // Observers of scrolling and size run with the next frame. A page that is not drawn has none.
      await new Promise((resolve) => {
        requestAnimationFrame(() => setTimeout(resolve));
        setTimeout(resolve, 100);
      });
      const now = performance.now();
      const question = new Event("cagekit-timers", { cancelable: true });
      if (!dispatchEvent(question) || document.getAnimations().some(isShortAnimation))
        lastBusy = now;
      else if (now - lastChange > QUIET_MILLISECONDS || now - lastBusy > MAX_CHANGING_MILLISECONDS)
        break;
    } while (performance.now() - started < maxMilliseconds);
    observer.disconnect();
  }

  return {
    ...snapshots,
    beginTyping: onElement(beginTyping),
    checkEnabled: onElement(checkEnabled),
    describe: (/** @type {number} */ ref) => {
      const element = snapshots.element(ref);
      return element ? describeElement(element) : null;
    },
    describeFocus,
    isFileInput: onElement(isFileInput),
    pointOn: onElement(pointOn),
    pointThrough: onElement(pointThrough),
    scroll,
    select: onElement(select),
    waitForRest,
  };
}
