// Draws the tree that the server made of a text. Only these tags can come of it, and a link cannot be followed.
import { h } from "./dom.js";
import { copyButton, wide } from "./widgets.js";

/** @type {Record<string, string>} */
const MARKDOWN_TAGS = {
  paragraph: "p",

  head: "tr",
  row: "tr",
  emphasis: "em",
  strong: "strong",
  struck: "s",
  code: "code",
  rule: "hr",
};

/**
 * @param {MarkdownNode} node
 * @returns {Child}
 */
export function markdownOf(node) {
  if (typeof node === "string") return node;
  const { kind, detail = "" } = node;
  const children = node.children.map(markdownOf);
  switch (kind) {
    case "heading":
      return h(Number(detail) < 3 ? "h4.large" : "h4", children);
    case "list":
      return h("ul", { dir: "auto" }, children);
    case "numbered":
      return h("ol", { dir: "auto" }, children);
    case "item":
      return h("li", { value: detail || null }, children);
    case "quote":
      return h("blockquote", { dir: "auto" }, children);
    case "block":
      return h(
        "div.code",
        h(
          "div.bar",
          h("span", detail),
          copyButton("code", () => children.join("")),
        ),
        h("pre", children),
      );
    case "table":
      return wide("Table", h("table", h("tbody", children)));
    case "title":
    case "cell":
      return h(kind === "title" ? "th" : "td", { style: { textAlign: detail } }, children);
    case "link":
      return [h("u", children), children[0] !== detail && h("span.address", ` (${detail})`)];
    default:
      return h(MARKDOWN_TAGS[kind] ?? "span", children);
  }
}
