// The ways in which a Node program reaches a server, and what it sees of each. Alone and under `run` it prints the same.

const { execFileSync } = require("node:child_process");
const { once } = require("node:events");
const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const { text } = require("node:stream/consumers");
const { Worker } = require("node:worker_threads");

const VENDOR = "https://api.openai.com/v1/chat/completions";

/** @param {string} way @param {string} [url] @returns {Promise<number>} */
async function ask(way, url = VENDOR) {
  const answer = await fetch(`${url}?${way}`, { method: "POST", body: '{"model":"m"}' });
  return (await answer.text()).length;
}

/** @param {string} way @param {https.RequestOptions} options @param {string} [padding] @returns {Promise<number>} */
async function request(way, options, padding = "") {
  const sent = https.request(`${VENDOR}?${way}`, { method: "POST", ...options });
  const [answer] = await once(sent.end(JSON.stringify({ model: "m", padding })), "response");
  return (await text(answer)).length;
}

/** @param {net.Server} server @returns {Promise<number>} */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return server.address().port;
}

async function main() {
  console.log("own preload", globalThis.preloaded);
  console.log("fetch", await ask("fetch"), await ask("plain", "http://gateway.test/v1/chat/completions"));
  console.log("https", await request("global", {}), await request("once", { agent: false }));
  const agent = new https.Agent({ keepAlive: true, maxSockets: 2 });
  console.log("agent", await Promise.all([1, 2, 3, 4].map(() => request("agent", { agent }, "x".repeat(1 << 20)))));
  const ca = require("node:fs").readFileSync("root.pem");
  console.log("own roots", await request("own-roots", { agent: new https.Agent({ ca }) }));

  const script = `const VENDOR = "${VENDOR}"; (${ask})("offspring").then((length) => console.log(length + ""))`;
  console.log("child", execFileSync(process.execPath, ["-e", script], { encoding: "utf8" }));
  console.log("worker", await text(new Worker(script, { eval: true, stdout: true }).stdout));

  const undici = require("undici");
  undici.setGlobalDispatcher(new undici.Agent());
  const global = await undici.request(`${VENDOR}?dispatcher`, { method: "POST", body: '{"model":"m"}' });
  console.log("dispatcher", (await global.body.text()).length);
  const mock = new undici.MockAgent();
  mock.get("https://api.openai.com").intercept({ path: "/" }).reply(200, "mocked");
  console.log("mock", await (await undici.fetch("https://api.openai.com", { dispatcher: mock })).text());

  const app = await listen(http.createServer((asked, answer) => answer.end(`app ${asked.url}`)));
  console.log(await text((await once(http.get(`http://localhost:${app}/ask`, { family: 4 }), "response"))[0]));
  // A server that speaks first, as a database does.
  const database = await listen(net.createServer((socket) => socket.end("greeting")));
  console.log(await text(net.connect(database, "127.0.0.1")));
  const [refused] = await once(http.get("http://127.0.0.1:81", { agent: new http.Agent() }), "error");
  console.error("refused", refused.code);
}

main();
