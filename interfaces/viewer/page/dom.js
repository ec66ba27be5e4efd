// Describing elements, and bringing the page into line with a description. A node that is still wanted is kept, and with
// it focus, selected text and scrolling. Recorded text only ever becomes text nodes.
import { remember, state } from "./state.js";
import { readableRuns } from "./text.js";

const SVG_TAGS = new Set(["svg", "path"]);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(parent: Element, selector: string) => HTMLElement[]} */
export const allIn = (parent, selector) => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);

/** An element, described. */
export class Tag {
  /**
   * @param {string} name
   * @param {Attributes} attributes
   * @param {Slot[]} children
   */
  constructor(name, attributes, children) {
    this.name = name;
    this.attributes = attributes;
    this.children = children;
  }
}

/** An element that describes itself when it is drawn, and can draw itself again. */
export class Widget {
  /**
   * @param {string} name Widgets of one name must describe elements of one kind.
   * @param {(self: Instance) => Tag} build
   * @param {{key?: string | number, inputs?: unknown[]}} options While its inputs are the same, it is left as it is.
   */
  constructor(name, build, { key, inputs } = {}) {
    this.name = name;
    this.build = build;
    this.key = key;
    this.inputs = inputs;
  }
}

/** A widget on the page. */
export class Instance {
  /** @type {Element | undefined} */
  element;
  /** @type {Record<string, any>} What it needs only while it is on the page. */
  memory = {};

  /**
   * @param {Widget} widget
   * @param {string} path The keys that lead to it.
   */
  constructor(widget, path) {
    this.widget = widget;
    this.path = path;
  }

  /** What the reader chose here. It outlasts the widget, so that going back shows the same view. */
  get choice() {
    return state.choices.get(this.path);
  }

  /** @param {unknown} choice */
  choose(choice) {
    remember(this.path, choice);
    this.redraw(true);
  }

  redraw(isByReader = false) {
    if (!this.element?.isConnected) return;
    patchElement(this.element, this.widget.build(this), this.path);
    this.element.dispatchEvent(new CustomEvent("drawn", { bubbles: true, detail: { isByReader } }));
  }
}

/** @type {WeakMap<Node, {key?: string, attributes?: Attributes, instance?: Instance}>} */
const drawnAs = new WeakMap();

/**
 * h("a.class", {attribute, onevent or key}, ...children). Null, false and empty strings are left out.
 * @param {string} selector
 * @param {...(Child | Attributes)} rest
 */
export function h(selector, ...rest) {
  const [name, ...classes] = selector.split(".");
  const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object ? rest.shift() : {});
  return new Tag(
    name,
    { class: classes.join(" ").trim() || null, ...attributes },
    slotsOf(/** @type {Child} */ (rest)),
  );
}

/**
 * Gives each child a key: its own, or else its place, in which what is left out counts too.
 * @param {Child} child
 * @param {Slot[]} slots
 */
function slotsOf(child, place = "", slots = []) {
  if (Array.isArray(child)) {
    for (const [at, item] of child.entries()) slotsOf(item, `${place}.${at}`, slots);
  } else if (child instanceof Tag) {
    slots.push([`${child.attributes.key ?? place} ${child.name}`, child]);
  } else if (child instanceof Widget) {
    slots.push([`${child.key ?? place} ${child.name}`, child]);
  } else if (child || child === 0) {
    for (const [at, { text, style }] of readableRuns(String(child)).entries()) {
      slots.push([`${place}:${at}${style}`, style ? new Tag("span", { class: style }, [["", text]]) : text]);
    }
  }
  return slots;
}

/**
 * @param {HTMLElement} parent
 * @param {...Child} children
 */
export const draw = (parent, ...children) => patchChildren(parent, slotsOf(children), parent.id);

/** @type {(parent: Element, slots: Slot[], path: string) => void} */
function patchChildren(parent, slots, path) {
  const present = new Map([...parent.childNodes].map((node) => [drawnAs.get(node)?.key, node]));
  const nodes = slots.map(([key, child]) => {
    const node = patch(present.get(key), child, `${path}/${key}`);
    present.delete(key);
    drawnAs.set(node, { ...drawnAs.get(node), key });
    return node;
  });
  for (const node of present.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else moveNode(parent, node, next);
  }
}

/** @type {(parent: Element, node: Node, next: Node | null) => void} */
function moveNode(parent, node, next) {
  const focused = node.isConnected && node.contains(document.activeElement) && document.activeElement;
  parent.insertBefore(node, next);
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

/** @type {(node: Node | undefined, child: Slot[1], path: string) => ChildNode} */
function patch(node, child, path) {
  if (typeof child === "string") return patchText(/** @type {Text | undefined} */ (node) ?? new Text(), child);
  const element = /** @type {Element | undefined} */ (node);
  if (child instanceof Tag) return patchElement(element, child, path);
  const instance = (element && drawnAs.get(element)?.instance) ?? new Instance(child, path);
  const { inputs } = instance.widget;
  instance.widget = child;
  if (element && child.inputs?.every((input, at) => input === inputs?.[at])) return element;
  instance.element = patchElement(element, child.build(instance), path);
  drawnAs.set(instance.element, { ...drawnAs.get(instance.element), instance });
  return instance.element;
}

/**
 * Changes only what follows the common start, so that a selection in a growing text stays.
 * @type {(node: Text, text: string) => Text}
 */
function patchText(node, text) {
  const before = node.data;
  if (before === text) return node;
  let common = 0;
  while (common < before.length && before[common] === text[common]) common++;
  node.replaceData(common, before.length, text.slice(common));
  return node;
}

/** @type {(present: Element | undefined, tag: Tag, path: string) => Element} */
function patchElement(present, { name, attributes, children }, path) {
  const space = SVG_TAGS.has(name) ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
  const element = /** @type {HTMLElement} */ (present ?? document.createElementNS(space, name));
  const before = drawnAs.get(element)?.attributes ?? {};
  for (const key of Object.keys({ ...before, ...attributes })) {
    const value = attributes[key] ?? null;
    if (value === (before[key] ?? null) || key === "key" || key === "value") continue;
    if (key.startsWith("on")) Object.assign(element, { [key]: value });
    else if (key === "style") Object.assign(element.style, value);
    else if (value === null) element.removeAttribute(key);
    else element.setAttribute(key, String(value));
  }
  drawnAs.set(element, { ...drawnAs.get(element), attributes });
  patchChildren(element, children, path);
  // A list of options must be there before one of them is chosen.
  if (attributes.value != null) Object.assign(element, { value: attributes.value });
  return element;
}
