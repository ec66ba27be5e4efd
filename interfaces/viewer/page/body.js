// Bodies, in the form that reads best or as their exact bytes.
import { fill, h } from "./dom.js";
import { reasonOf, size } from "./format.js";
import { highlighted, holdsPhrase } from "./phrase.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { awaited, copyButton, facts, notice, problem, quiet, thumbnail, wide } from "./widgets.js";

const FIRST_BYTES = 32 << 10;
const MOST_BYTES = 16 << 20;
const MOST_HEX_BYTES = 1 << 20;
/** @type {Record<string, string>} */
const FORM_NAMES = { json: "JSON, indented", fields: "form, decoded", image: "image", binary: "binary" };

/** @param {string} hex */
function hexDump(hex) {
  const line = (/** @type {string} */ digits, /** @type {number} */ row) => {
    const bytes = digits.match(/../g) ?? [];
    const letters = String.fromCharCode(...bytes.map((byte) => parseInt(byte, 16))).replace(/[^ -~]/g, ".");
    return `${(16 * row).toString(16).padStart(8, "0")}  ${bytes.join(" ").padEnd(47)}  ${letters}\n`;
  };
  return (hex.match(/.{1,32}/g) ?? []).map(line).join("");
}

/** Each drawing is of the first so many bytes, so asking twice can never show a part twice. */
class BodyView {
  element = h("section.body");
  form = "readable";
  limit = FIRST_BYTES;
  drawings = 0;

  /**
   * @param {number} seq
   * @param {string} side
   */
  constructor(seq, side) {
    this.query = { seq: String(seq), side };
    this.draw();
  }

  /** @type {(form: string, limit: number) => Promise<BodyText | null>} */
  async read(form, limit) {
    const body = await ask("body", { ...this.query, limit: String(limit) });
    if (!body) return null;
    const isImage = body.form === "image";
    const isWorthMore = isImage || (state.address.text && body.form !== "binary" && !holdsPhrase(body.text));
    if (form === "readable" && body.is_cut && isWorthMore && limit < MOST_BYTES && !saved) {
      const whole = await this.read(form, MOST_BYTES);
      if (isImage || holdsPhrase(whole?.text ?? "")) return whole;
    }
    const isReadable = body.form !== "binary" && !(isImage && !body.text);
    if (form === "readable" && isReadable) return { body, form: body.form, text: body.text, isCut: body.is_cut };
    const isHex = form !== "raw";
    const page = await ask("bytes", { ...this.query, limit: String(Math.min(limit, isHex ? MOST_HEX_BYTES : limit)) });
    if (!page) return null;
    if (!isHex) return { body, form: "raw", text: page.text, isCut: page.next != null };
    return { body, form: "hex", text: hexDump(page.hex), isCut: page.hex.length < 2 * page.length };
  }

  async draw() {
    const drawing = ++this.drawings;
    const failed = (/** @type {unknown} */ error) => [h("h3.role", this.query.side), problem(reasonOf(error))];
    const content = await this.read(this.form, this.limit).then((read) => read && this.contentOf(read), failed);
    if (drawing !== this.drawings) return;
    const focused = this.element.contains(document.activeElement) && document.activeElement?.textContent;
    fill(this.element, content).dispatchEvent(new Event("filled", { bubbles: true }));
    [...this.element.querySelectorAll("button")].find((button) => button.textContent === focused)?.focus();
  }

  async wholeText() {
    const whole = await this.read(this.form, MOST_BYTES);
    if (!whole || whole.isCut) throw new Error(saved ? "this page has only its start" : "it is too long; download it");
    return whole.text;
  }

  /** @param {BodyText} read */
  contentOf({ body, form, text, isCut }) {
    const { side } = this.query;
    const limit = this.limit;
    const change = (/** @type {{form?: string, limit?: number}} */ changes) => Object.assign(this, changes).draw();
    const choice = (/** @type {string} */ name) =>
      h("button", { "aria-pressed": this.form === name, onclick: () => change({ form: name }) }, name);
    /** @type {(label: string, wire: string) => Child} */
    const download = (label, wire) =>
      h("a.small", { href: `download?${new URLSearchParams({ ...this.query, wire })}`, download: "" }, label);
    const undone = form !== "hex" && body.decoded_from.length > 0 && `decoded from ${body.decoded_from.join(", ")}`;
    const hasMore = !saved && limit < (form === "hex" ? MOST_HEX_BYTES : MOST_BYTES);
    const more = h("button.more", { onclick: () => change({ limit: 4 * limit }) }, "Show more");
    return [
      h(
        "div.bar",
        h("h3.role", side),
        h("span.facts", facts([size(body.length), this.form === "readable" && FORM_NAMES[body.form], undone])),
        h(
          "span.actions",
          body.length > 0 && h("span.switch", ["readable", "raw", "hex"].map(choice)),
          body.length > 0 && form !== "image" && copyButton(`${side} body`, () => this.wholeText()),
          !saved && [download("Download", ""), download("With head", "1")],
        ),
      ),
      body.problem && notice(body.problem),
      form === "image" ? thumbnail(text) : text && wide(`The ${side}'s body`, highlighted(h(`pre.${form}`, text))),
      isCut && (hasMore ? more : quiet(saved ? "The rest is not in this page." : "Download it to see the rest.")),
    ];
  }
}

/** @param {Shown} shown */
export const bodiesOf = (shown) => ["request", "response"].map((side) => new BodyView(shown.seq, side).element);

/** @param {Artifact} artifact */
export function artifactContentOf({ content_identity: id, role }) {
  const read = (/** @type {number} */ limit) => ask("artifact", { id, limit: String(limit) });
  const wholeText = async () => {
    const whole = await read(MOST_BYTES);
    if (whole.is_cut) throw new Error("it is too long; tapstone cat prints it");
    return whole.text;
  };
  return awaited(read(MOST_HEX_BYTES), ({ form, text, is_cut }) => {
    const hint = quiet(
      is_cut ? "It is too long to show in full. " : "It is binary. ",
      h("code", `tapstone cat ${id}`),
      " prints it.",
    );
    if (form === "binary" || (form === "image" && is_cut)) return hint;
    if (form === "image") return thumbnail(text);
    return [wide(role, h("pre", text)), copyButton("content", wholeText), is_cut && hint];
  });
}
