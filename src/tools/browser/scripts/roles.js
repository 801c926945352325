/* exported makeRoles */

// Gives an element its role, name and states, as WAI-ARIA and its mapping for HTML define them.
function makeRoles() {
  const MAX_NAME_LENGTH = 200;

  /** @type {(text: string) => Map<string, string>} */
  const table = (text) =>
    new Map(text.split(/\s+/).map((pair) => /** @type {[string, string]} */ (pair.split(":"))));
  const TAG_ROLES = table(`article:article aside:complementary blockquote:blockquote button:button
    canvas:canvas caption:caption dd:definition details:group dialog:dialog dt:term fieldset:group
    figure:figure footer:contentinfo form:form frame:iframe h1:heading h2:heading h3:heading
    h4:heading h5:heading h6:heading header:banner hr:separator iframe:iframe img:img li:listitem
    main:main menu:list meter:meter nav:navigation ol:list option:option output:status p:paragraph
    pre:code progress:progressbar search:search summary:button svg:img table:table td:cell
    textarea:textbox th:columnheader tr:row ul:list video:video audio:audio`);
  const INPUT_ROLES = table(`button:button checkbox:checkbox file:button image:button
    number:spinbutton radio:radio range:slider reset:button search:searchbox submit:button`);
  // These controls take their name from their content.
  const NAMED_BY_CONTENT = new Set(
    `button checkbox link menuitem menuitemcheckbox menuitemradio option radio switch tab treeitem
    heading`.split(/\s+/),
  );
  const CONTROLS = new Set([
    ...NAMED_BY_CONTENT,
    ..."combobox iframe listbox searchbox slider spinbutton textbox".split(" "),
  ]);
  CONTROLS.delete("heading");

  /** @type {(text: string | null | undefined) => string} */
  const oneLine = (text) => (text ?? "").replace(/[\s\x85\ufdd0-\ufdd2]+/g, " ").trim();

  /** @type {(text: string, length: number) => string} */
  const shorten = (text, length) => (text.length > length ? `${text.slice(0, length)}...` : text);

  /** @type {(element: Element) => string} */
  function roleOf(element) {
    const explicit = element.getAttribute("role")?.match(/^\s*([a-z-]{1,30})(\s|$)/)?.[1];
    if (explicit) return explicit === "none" || explicit === "presentation" ? "" : explicit;
    const tag = element.localName;
    if (tag === "a" || tag === "area") return element.hasAttribute("href") ? "link" : "";
    if (element instanceof HTMLInputElement) return INPUT_ROLES.get(element.type) ?? "textbox";
    if (element instanceof HTMLSelectElement) {
      return element.multiple || element.size > 1 ? "listbox" : "combobox";
    }
    const editable = element.getAttribute("contenteditable");
    if (editable !== null && editable !== "false") return "textbox";
    return TAG_ROLES.get(tag) ?? "";
  }

  // A label's text leaves out the control that it wraps.
  /** @type {(node: Node) => string} */
  function labelText(node) {
    if (!(node instanceof Element)) return node instanceof Text ? node.data : "";
    if (node.matches("select, textarea, script, style, [aria-hidden=true]")) return "";
    return node.getAttribute("alt") ?? [...node.childNodes].map(labelText).join("");
  }

  /** @type {(element: any) => string} The name that does not come from the element's content. */
  function ownName(element) {
    const root = element.getRootNode();
    const ids = element.getAttribute("aria-labelledby")?.split(/\s+/) ?? [];
    const sources = ids
      .map((/** @type {string} */ id) => root.getElementById?.(id))
      .filter(Boolean);
    let name =
      oneLine(sources.map(labelText).join(" ")) || oneLine(element.getAttribute("aria-label"));
    if (!name && element.labels instanceof NodeList) {
      name = oneLine([...element.labels].map(labelText).join(" "));
    }
    if (
      !name &&
      element instanceof HTMLInputElement &&
      /^(button|reset|submit)$/.test(element.type)
    ) {
      name = oneLine(element.value) || (element.type === "button" ? "" : element.type);
    }
    if (!name && element instanceof SVGSVGElement) {
      name = oneLine(element.querySelector(":scope > title")?.textContent);
    }
    name ||= oneLine(element.getAttribute("alt") ?? element.getAttribute("placeholder"));
    return shorten(name, MAX_NAME_LENGTH);
  }

  /** @type {(element: Element) => boolean} */
  const isDisabled = (element) => element.matches(":disabled, [aria-disabled=true]");

  /** @type {(element: any, role: string) => string} */
  function statesOf(element, role) {
    const states = [];
    if (role === "heading") {
      const level = element.getAttribute("aria-level") ?? element.localName.slice(1);
      if (Number(level)) states.push(`level=${Number(level)}`);
    }
    if (element instanceof HTMLInputElement) {
      if (!/^(text|search|number|range|checkbox|radio|button|submit|reset)$/.test(element.type)) {
        states.push(`type=${element.type}`);
      }
      if (element.checked) states.push("checked");
    }
    if (element instanceof HTMLOptionElement && element.selected) states.push("selected");
    if (element.localName === "summary" && element.parentElement?.open) states.push("expanded");
    if (element.hasAttributes()) {
      for (const state of ["checked", "expanded", "invalid", "pressed", "selected"]) {
        const value = element.getAttribute(`aria-${state}`);
        if (value === "true") states.push(state);
        if (value === "mixed") states.push(`${state}=mixed`);
      }
      for (const name of ["aria-current", "aria-sort", "aria-valuenow", "colspan", "rowspan"]) {
        const value = element.getAttribute(name) ?? "";
        const says = /^[\w.-]{1,20}$/.test(value) && value !== "false" && value !== "none";
        if (says && !(name.endsWith("span") && value === "1")) {
          states.push(`${name.replace(/aria-|now/g, "")}=${value}`);
        }
      }
    }
    if (CONTROLS.has(role)) {
      if (isDisabled(element)) states.push("disabled");
      if (element.readOnly === true) states.push("readonly");
      if (element.validationMessage && element.matches(":user-invalid")) {
        states.push(`invalid=${JSON.stringify(shorten(oneLine(element.validationMessage), 100))}`);
      }
    }
    return states.map((state) => ` [${state}]`).join("");
  }

  /** @type {(element: Element) => string | undefined} What a field holds, if the element is one. */
  function valueOf(element) {
    if (element instanceof HTMLTextAreaElement) return element.value;
    if (element instanceof HTMLProgressElement || element instanceof HTMLMeterElement) {
      return `${element.value} of ${element.max}`;
    }
    if (!(element instanceof HTMLInputElement)) return undefined;
    if (element.type === "file")
      return [...(element.files ?? [])].map((file) => file.name).join(", ");
    if (element.type === "password") return "*".repeat(Math.min(element.value.length, 32));
    return NAMED_BY_CONTENT.has(INPUT_ROLES.get(element.type) ?? "") ? "" : element.value;
  }

  return {
    CONTROLS,
    NAMED_BY_CONTENT,
    isDisabled,
    oneLine,
    ownName,
    roleOf,
    shorten,
    statesOf,
    valueOf,
  };
}
