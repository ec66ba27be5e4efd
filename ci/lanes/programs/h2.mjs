// `serve PORT` is an HTTP/2 origin with trailers, interim responses and resets. `ask URL` prints what a client sees.
import { readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import tls from "node:tls";

const [role, where] = process.argv.slice(2);

if (role === "serve") {
  const [key, cert] = [readFileSync("origin.key"), readFileSync("origin.pem")];
  const server = http2.createSecureServer({ key, cert, maxSessionMemory: 200 });
  server.on("stream", (stream, headers, _flags, raw) => {
    stream.on("error", () => {});
    const path = headers[":path"];
    if (path === "/trailers") {
      const seen = { headers: raw.slice(8) };
      stream.on("trailers", (trailers) => (seen.trailers = { ...trailers })).resume();
      stream.on("end", () => {
        stream.additionalHeaders({ ":status": 103, link: "</a>" });
        stream.respond({ ":status": 200 }, { waitForTrailers: true, sendDate: false });
        stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
        stream.end(JSON.stringify(seen));
      });
    } else if (path === "/echo") {
      stream.respond({ ":status": 200 }, { sendDate: false });
      stream.pipe(stream);
    } else if (path === "/early") {
      stream.respond({ ":status": 413 }, { sendDate: false });
      stream.end("too large", () => stream.close());
    } else {
      stream.respond({ ":status": 200 }, { sendDate: false, waitForTrailers: true });
      stream.on("close", () => console.log(`${path} closed with ${stream.rstCode}`));
      stream.write("start", () => path === "/reset" && stream.close(http2.constants.NGHTTP2_ENHANCE_YOUR_CALM));
    }
  });
  server.listen(where, "127.0.0.1");
} else {
  const options = { maxSessionMemory: 200 };
  if (process.env.https_proxy) {
    const connect = http.request(process.env.https_proxy, { method: "CONNECT", path: new URL(where).host }).end();
    const socket = await new Promise((resolve) => connect.on("connect", (_, socket) => resolve(socket)));
    options.createConnection = () => tls.connect({ socket, servername: "localhost", ALPNProtocols: ["h2"] });
  }
  const session = http2.connect(where, options);
  const ask = (path, act, more = {}) =>
    new Promise((resolve) => {
      const [stream, seen] = [session.request({ ":method": "POST", ":path": path, "x-a": "1" }, more), { body: "" }];
      for (const event of ["headers", "response", "trailers"])
        stream.on(event, (fields) => (seen[event] = { ...fields }));
      stream.on("data", (data) => (seen.body += data)).on("error", () => {});
      stream.on("close", () =>
        resolve({ ...seen, body: seen.body.slice(0, 200), size: seen.body.length, code: stream.rstCode }),
      );
      act(stream);
    });
  const answers = await Promise.all([
    ask("/trailers", (s) => s.on("wantTrailers", () => s.sendTrailers({ "x-sum": "7" })).end("a"), {
      waitForTrailers: true,
    }),
    ask("/reset", (s) => s.end()),
    ask("/cancel", (s) => s.end().once("data", () => s.close(http2.constants.NGHTTP2_CANCEL))),
    ask("/early", (s) => s.write("more to come")),
    ask("/echo", (s) => s.once("data", () => s.end("x".repeat(20_000_000))).write("both ways at once")),
    ...Array.from({ length: 40 }, (_, n) => ask("/echo", (s) => s.end(`${n}`))),
  ]);
  console.log(JSON.stringify(answers));
  session.close();
}
