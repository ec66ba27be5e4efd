// Building elements. Recorded text only ever becomes text nodes, and the content security policy forbids parsing markup.
import { readable } from "./text.js";

const SVG_TAGS = new Set(["svg", "path"]);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(parent: Element, selector: string) => HTMLElement[]} */
export const allIn = (parent, selector) => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);

/**
 * h("a.class", {attribute or onevent}, ...children). Null, false and empty strings are left out.
 * @param {string} name
 * @param {...(Child | Attributes)} rest
 */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = /** @type {HTMLElement} */ (
    SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag)
  );
  element.classList.add(...classes.filter(Boolean));
  const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object ? rest.shift() : {});
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) Object.assign(element, { [key]: value });
    else if (key === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(key, String(value));
  }
  return fill(element, /** @type {Child[]} */ (rest));
}

/**
 * @param {HTMLElement} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  if (element.firstChild) element.replaceChildren();
  for (const child of /** @type {unknown[]} */ (children).flat(10)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(readable(String(child)));
  }
  return element;
}

/**
 * Makes these the children, and leaves alone those that already are, so that focus and selection survive.
 * @param {Element} parent
 * @param {Element[]} elements
 */
export function reconcile(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) {
    if (!wanted.has(child)) child.remove();
  }
  let present = parent.firstElementChild;
  for (const element of elements) {
    if (element === present) present = present.nextElementSibling;
    else parent.insertBefore(element, present);
  }
}
