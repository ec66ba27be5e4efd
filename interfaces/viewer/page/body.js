// Bodies, in the form that reads best or as their exact bytes.
import { h, Widget } from "./dom.js";
import { size } from "./format.js";
import { highlighted, holdsPhrase } from "./phrase.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { awaited, copyButton, facts, notice, quiet, thumbnail, wide } from "./widgets.js";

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

/** @param {ReadableBody} body */
const bodyAsText = ({ text, fields }) =>
  text || fields.map((field) => `${field.name} = ${field.text ?? `(${size(field.byte_count)})`}\n`).join("");

/** @type {(query: Query, form: string, limit: number) => Promise<BodyText | null>} */
async function readBody(query, form, limit) {
  const body = await ask("body", { ...query, limit: String(limit) });
  if (!body) return null;
  const isImage = body.form === "image";
  const isWorthMore = isImage || (state.address.text && body.form !== "binary" && !holdsPhrase(bodyAsText(body)));
  if (form === "readable" && body.is_cut && isWorthMore && limit < MOST_BYTES && !saved) {
    const whole = await readBody(query, form, MOST_BYTES);
    if (isImage || holdsPhrase(whole?.text ?? "")) return whole;
  }
  const isReadable = body.form !== "binary" && !(isImage && !body.text);
  if (form === "readable" && isReadable) return { body, form: body.form, text: bodyAsText(body), isCut: body.is_cut };
  const isHex = form !== "raw";
  const page = await ask("bytes", { ...query, limit: String(Math.min(limit, isHex ? MOST_HEX_BYTES : limit)) });
  return (
    page && {
      body,
      form: isHex ? "hex" : "raw",
      text: isHex ? hexDump(page.hex) : page.text,
      isCut: page.hex.length < 2 * page.length,
    }
  );
}

/** @param {BodyField} field */
function bodyFieldOf({ name, file_name, media_type, byte_count, text, image }) {
  const isFile = file_name != null || text == null;
  return h(
    `div.field.${isFile || text.includes("\n") ? "lines" : ""}.${name === "error" && !media_type ? "failure" : ""}`,
    highlighted(
      h("span.name", name, isFile && ` (${[file_name, media_type, size(byte_count)].filter(Boolean).join(", ")})`),
    ),
    image ? thumbnail(image) : text == null ? quiet("It is not text.") : highlighted(h("pre", text)),
  );
}

/**
 * @param {Query} query
 * @param {BodyText} read
 * @param {{form: string, limit: number}} chosen
 * @param {(changes: {form?: string, limit?: number}) => void} change
 */
function bodyContentOf(query, { body, form, text, isCut }, chosen, change) {
  const { side } = query;
  const choice = (/** @type {string} */ name) =>
    h("button", { "aria-pressed": chosen.form === name, onclick: () => change({ form: name }) }, name);
  /** @type {(label: string, wire: string) => Child} */
  const download = (label, wire) =>
    h("a.small", { href: `download?${new URLSearchParams({ ...query, wire })}`, download: "" }, label);
  const wholeText = async () => {
    const whole = await readBody(query, chosen.form, MOST_BYTES);
    if (!whole || whole.isCut) throw new Error(saved ? "this page has only its start" : "it is too long; download it");
    return whole.text;
  };
  const isDecoded = form === body.form;
  const undone = isDecoded && body.decoded_from.length > 0 && `decoded from ${body.decoded_from.join(", ")}`;
  const hasMore = !saved && chosen.limit < (form === "hex" ? MOST_HEX_BYTES : MOST_BYTES);
  const more = h("button.more", { onclick: () => change({ limit: 4 * chosen.limit }) }, "Show more");
  return [
    h(
      "div.bar",
      h("h3.role", side),
      h("span.facts", facts([size(body.length), chosen.form === "readable" && FORM_NAMES[body.form], undone])),
      h(
        "span.actions",
        body.length > 0 && h("span.switch", ["readable", "raw", "hex"].map(choice)),
        body.length > 0 && form !== "image" && copyButton(`${side} body`, wholeText),
        !saved && [download("Download", ""), download("With head", "1")],
      ),
    ),
    body.problem && notice(body.problem),
    isDecoded && body.fields.length > 0 && wide(`The ${side}'s fields`, h("div.fields", body.fields.map(bodyFieldOf))),
    form === "image" && thumbnail(text),
    form !== "image" && form !== "fields" && text && wide(`The ${side}'s body`, highlighted(h(`pre.${form}`, text))),
    isCut && (hasMore ? more : quiet(saved ? "The rest is not in this page." : "Download it to see the rest.")),
  ];
}

/**
 * Each drawing is of the first so many bytes, so asking twice can never show a part twice.
 * @param {Shown} shown
 */
export const bodiesOf = ({ seq, event_count }) =>
  ["request", "response"].map(
    (side) =>
      new Widget("body", (self) => {
        const query = { seq: String(seq), side };
        const chosen = self.choice ?? { form: "readable", limit: FIRST_BYTES };
        const content = (/** @type {BodyText | null} */ read) =>
          read && bodyContentOf(query, read, chosen, (changes) => self.choose({ ...chosen, ...changes }));
        const options = { subject: JSON.stringify(chosen), version: event_count };
        return h(
          "section.body",
          awaited(() => readBody(query, chosen.form, chosen.limit), content, options),
        );
      }),
  );

/** @param {Artifact} artifact */
export function artifactContentOf({ content_identity: id, role }) {
  const read = (/** @type {number} */ limit) => ask("artifact", { id, limit: String(limit) });
  const wholeText = async () => {
    const whole = await read(MOST_BYTES);
    if (whole.is_cut) throw new Error("it is too long; tapstone cat prints it");
    return whole.text;
  };
  return awaited(
    () => read(MOST_HEX_BYTES),
    ({ form, text, is_cut }) => {
      const hint = quiet(
        is_cut ? "It is too long to show in full. " : "It is binary. ",
        h("code", `tapstone cat ${id}`),
        " prints it.",
      );
      if (form === "binary" || (form === "image" && is_cut)) return hint;
      if (form === "image") return thumbnail(text);
      return [wide(role, h("pre", text)), copyButton("content", wholeText), is_cut && hint];
    },
  );
}
