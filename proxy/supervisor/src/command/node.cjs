// Leads a Node program's HTTP connections through tapstone. `tapstone run` loads it with NODE_OPTIONS.
//
// Node 20 follows no proxy variable, and no later version does so for a dispatcher or an agent that the program made.
// So this replaces neither of them: it only turns the sockets that they open into tunnels.
// The syntax is that of Node 12, since every Node program that the command starts will read it.

/** @typedef {import("net").Socket} Socket */
/** @typedef {import("tls").ConnectionOptions & Partial<import("net").TcpSocketConnectOpts>} Options */

const LONGEST_REPLY = 64 * 1024;
/** With these a program chooses its own route or whom to trust, which tapstone cannot do in its place. */
const OWN_WAYS = ["ca", "cert", "pfx", "secureContext", "lookup", "localAddress"];
const INSTALLED = Symbol.for("tapstone.installed");
/** Set by a test runner that loads this after its start, when Node no longer reads NODE_EXTRA_CA_CERTS. */
const LATE = Symbol.for("tapstone.late");

/** @param {URL} proxy @param {boolean} isReplay */
function install(proxy, isReplay) {
  const channels = require("node:diagnostics_channel");
  const fs = require("node:fs");
  const http = require("node:http");
  const net = require("node:net");
  const tls = require("node:tls");
  const { Duplex } = require("node:stream");

  const { connect, _write, _writev, push } = net.Socket.prototype;
  const connectSecurely = tls.connect;
  const first = address(proxy);
  let us = first;
  const credentials = `${decodeURIComponent(proxy.username)}:${decodeURIComponent(proxy.password)}`;
  const login = proxy.password ? `Proxy-Authorization: Basic ${Buffer.from(credentials).toString("base64")}\r\n` : "";

  /**
   * The server that an HTTP client is about to connect to. Other sockets, such as a database's, are left alone.
   * @type {string | undefined}
   */
  let announced;

  /** @param {Options} options */
  function isOurs(options) {
    const server = authority(options.host, options.port);
    const isAnnounced = server === announced;
    announced = undefined;
    if (!isAnnounced || options.path || options.socket || server === authority(us.host, us.port)) {
      return false;
    }
    const hasOwnWay = OWN_WAYS.some((name) => Reflect.get(options, name)) || options.rejectUnauthorized === false;
    // In a replay, a connection that went its own way could reach a live model.
    return isReplay || !hasOwnWay;
  }

  /**
   * Connects `socket` to tapstone, and holds back what is written to it until the tunnel is open.
   * @param {Socket} socket @param {Options} options
   */
  function tunnel(socket, options) {
    const server = authority(options.host, options.port);
    const request = `CONNECT ${server} HTTP/1.1\r\nHost: ${server}\r\n${login}\r\n`;
    let reply = Buffer.alloc(0);
    // A stream has only one write under way at a time.
    let release = () => {};
    socket._write = (chunk, encoding, done) => {
      release = () => _write.call(socket, chunk, encoding, done);
    };
    socket._writev = (chunks, done) => {
      release = () => /** @type {Function} */ (_writev).call(socket, chunks, done);
    };
    socket.push = (/** @type {Buffer | null} */ chunk) => {
      reply = chunk ? Buffer.concat([reply, chunk]) : reply;
      const end = reply.indexOf("\r\n\r\n");
      if (end < 0 && chunk && reply.length < LONGEST_REPLY) {
        return true;
      }
      if (end < 0 || reply.toString("latin1", 9, 12) !== "200") {
        socket.destroy(refusal(server, reply.toString("utf8", end + 4)));
        return false;
      }
      Object.assign(socket, { _write, _writev, push });
      release();
      return end + 4 === reply.length || socket.push(reply.subarray(end + 4));
    };
    socket.prependOnceListener("connect", () => _write.call(socket, request, "latin1", () => {}));
    return Reflect.apply(connect, socket, [us]);
  }

  /** @param {Options} options @param {unknown[]} rest */
  function secureTunnel(options, rest) {
    const socket = tunnel(new net.Socket().setNoDelay(true), options);
    // Given the socket itself, TLS would take over its descriptor before tapstone has replied.
    const stream = new Duplex({
      read: () => socket.resume(),
      write: (chunk, _, done) => socket.write(chunk, done),
      final: (done) => socket.end(done),
      destroy(error, done) {
        socket.destroy();
        done(error);
      },
    });
    socket.on("data", (/** @type {Buffer} */ chunk) => stream.push(chunk) || socket.pause());
    socket.on("end", () => stream.push(null));
    socket.on("error", (/** @type {Error} */ error) => secure.destroy(error));
    const secure = Reflect.apply(connectSecurely, tls, [{ ...options, ...ownRoots(options), socket: stream }, ...rest]);
    // Pools call these so that an idle connection does not keep the program alive.
    for (const name of ["ref", "unref"]) {
      secure[name] = () => {
        socket[name]();
        return secure;
      };
    }
    return options.timeout ? secure.setTimeout(options.timeout) : secure;
  }

  /** A program's own roots take the place of those that hold tapstone's CA. @param {Options} options */
  function ownRoots(options) {
    const file = process.env.NODE_EXTRA_CA_CERTS;
    const ca = options.ca || (LATE in process ? [] : undefined);
    const mayRead = !process.permission || process.permission.has("fs.read", file);
    return ca && file && mayRead && fs.existsSync(file) ? { ca: [ca, fs.readFileSync(file)].flat() } : {};
  }

  net.Socket.prototype.connect = function (/** @type {any[]} */ ...given) {
    // `net.connect` passes its arguments as one array.
    const [options, onConnect] = Array.isArray(given[0]) ? given[0] : given;
    // Newer versions of Node read the proxy variables at their start, before a test runner's plugin took over.
    const server = options ? authority(options.host, options.port) : "";
    if (us !== first && server === authority(first.host, first.port)) {
      announced = undefined;
      return Reflect.apply(connect, this, [{ ...options, ...us }, onConnect]);
    }
    if (!announced || !options || !isOurs(options)) {
      return Reflect.apply(connect, this, given);
    }
    return tunnel(onConnect ? this.once("connect", onConnect) : this, options);
  };

  tls.connect = (/** @type {any[]} */ ...given) => {
    const isTunnelled = announced && given[0] && isOurs(given[0]);
    return isTunnelled ? secureTunnel(given[0], given.slice(1)) : Reflect.apply(connectSecurely, tls, given);
  };

  const createSocket = Reflect.get(http.Agent.prototype, "createSocket");
  /** @this {unknown} @param {import("http").ClientRequest} request @param {Options} options @param {unknown[]} rest */
  function announceAndCreate(request, options, ...rest) {
    // Any other target is meant for a proxy of the program's own.
    announced = request.path.startsWith("/") ? authority(options.host, options.port) : undefined;
    try {
      return createSocket.call(this, request, options, ...rest);
    } finally {
      announced = undefined;
    }
  }
  Reflect.set(http.Agent.prototype, "createSocket", announceAndCreate);

  // Every copy of undici, which is also behind `fetch`, publishes here just before it connects.
  const channel = channels.channel("undici:client:beforeConnect");
  channel.subscribe((/** @type {any} */ { connectParams: { hostname, port, protocol } }) => {
    // A connection that is begun in order to make another one leads to a proxy of the program's own.
    announced = announced ? undefined : authority(hostname, port || (protocol === "https:" ? 443 : 80));
    queueMicrotask(() => {
      announced = undefined;
    });
  });
  // Older versions forget the subscribers of a channel that nothing refers to.
  Reflect.set(process, INSTALLED, {
    channel,
    moveTo(/** @type {URL} */ other) {
      us = address(other);
    },
  });
}

/** @param {URL} proxy */
function address(proxy) {
  return { host: bare(proxy.hostname), port: Number(proxy.port || 80) };
}

/** @param {string} host */
function bare(host) {
  return host.replace(/^\[|\]$/g, "");
}

/** @param {unknown} host @param {unknown} port */
function authority(host, port) {
  const name = bare(String(host || "localhost"));
  return `${name.includes(":") ? `[${name}]` : name}:${port}`;
}

/** The error that a direct connection would have had, since programs act on its code. @param {string} server @param {string} said */
function refusal(server, said) {
  const unreachable = /lookup|resolve/.test(said) ? "ENOTFOUND" : "EHOSTUNREACH";
  const code = said.includes("connection refused") ? "ECONNREFUSED" : unreachable;
  return Object.assign(new Error(`connect ${code} ${server} (${said.trim()})`), { code, syscall: "connect" });
}

/** Node 22 would warn of NODE_USE_ENV_PROXY, which is tapstone's doing and not the program's. */
function hideProxyWarning() {
  for (const print of process.listeners("warning")) {
    process.off("warning", print);
    process.on("warning", (warning) => Reflect.get(warning, "code") === "UNDICI-EHPA" || print(warning));
  }
}

// Deno loads this too. It follows the proxy variables by itself, and may forbid reading the environment.
const { NODE_TAPSTONE_PROXY, NODE_TAPSTONE_REPLAY } =
  "Deno" in global ? /** @type {NodeJS.ProcessEnv} */ ({}) : process.env;
if (NODE_TAPSTONE_PROXY && INSTALLED in process) {
  // A test runner's plugin loads this a second time when it takes over from `tapstone run`.
  if (LATE in process) {
    /** @type {{ moveTo(proxy: URL): void }} */ (Reflect.get(process, INSTALLED)).moveTo(new URL(NODE_TAPSTONE_PROXY));
  }
} else if (NODE_TAPSTONE_PROXY && Number.parseInt(process.versions.node, 10) >= 16) {
  // Node 16 was the first with all that `install` requires.
  install(new URL(NODE_TAPSTONE_PROXY), NODE_TAPSTONE_REPLAY === "1");
  hideProxyWarning();
}
