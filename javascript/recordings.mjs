// Replays a test's HTTP calls from tapstone's recordings, under vitest, node:test and jest. docs/recordings.md is its manual.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { join, relative, sep } from "node:path";
import { createInterface } from "node:readline";

/** @typedef {{ name: string, place: [string, string], context: any }} Test */
/** @typedef {(order: string, members?: object) => Promise<any>} Ask */
/** @typedef {(hook: (context: any) => Promise<void>) => unknown} AddHook */

/** A runner may evaluate this module again for each file, in the same process. */
const SERVER = Symbol.for("tapstone.server");
/** Holds the variables as they were before, for a runner that inherits ours. */
const OUTER = "NODE_TAPSTONE_OUTER";

/**
 * Call this in a set-up file, before any client is made.
 * @param {string} folder From the working folder.
 * @param {{ beforeEach: AddHook, afterEach: AddHook }} runner The `vitest` or the `node:test` module.
 */
export async function useRecordings(folder, runner) {
  if (!(SERVER in process)) {
    setVariables(JSON.parse(process.env[OUTER] ?? "{}"));
    // A `tapstone run` that uses a ledger does not hand over.
    if (process.env.NODE_TAPSTONE_PROXY) {
      return;
    }
    Reflect.set(process, SERVER, start(folder));
  }
  const ask = await server();
  /** The test that is running, after those that it is a subtest of. @type {Test[]} */
  const running = [];
  const identify = identifier();
  /** Whether every test so far has passed. It is undefined before the first. @type {boolean | undefined} */
  let haveAllPassed;
  let hasListedTests = false;

  /** A miss fails the test even if the application swallowed the error. @param {boolean} passed @param {boolean} mayHaveSkipped */
  async function finish(passed, mayHaveSkipped) {
    const report = await ask("finish", { passed });
    const { problems } = report;
    running.pop();
    await ask("enter", { test: running.at(-1)?.place ?? null });
    await sumUp(ask, report, passed && problems.length === 0 && !(mayHaveSkipped && report.used.length === 0));
    if (problems.length > 0) {
      throw new Error(problems.join("\n\n"));
    }
  }

  /** node:test may run no hook after a test that skipped itself. */
  async function finishSkipped() {
    while (running.at(-1)?.context.signal?.aborted) {
      await finish(false, true);
    }
  }

  runner.beforeEach(async (context) => {
    await finishSkipped();
    const test = identify(context);
    const outer = running.at(-1);
    if (outer && !test.name.startsWith(`${outer.name} > `)) {
      throw new Error(`tapstone cannot tell this test's calls from those of "${outer.name}"; run them one at a time`);
    }
    running.push(test);
    if (!hasListedTests) {
      hasListedTests = true;
      // node:test finds a test only as it runs it.
      const names = context.task && testsIn(context.task.file);
      await ask("tests", { project: process.cwd(), tests: names ? { [test.place[0]]: numbered(names) } : {} });
    }
    await ask("enter", { test: test.place });
  });

  runner.afterEach(async (context) => {
    const test = identify(context);
    while (running.includes(test) && running.at(-1) !== test) {
      await finish(false, true);
    }
    if (running.includes(test)) {
      haveAllPassed = (haveAllPassed ?? true) && (hasPassed(context) || Boolean(context.task?.result?.pending));
      await finish(hasPassed(context), !context.task);
    }
  });

  const afterAll = Reflect.get(runner, "afterAll") ?? Reflect.get(runner, "after");
  afterAll?.(async () => {
    await finishSkipped();
    // Another file may use what this one did not, so nothing that tests share is called unused.
    const report = await ask("finish", { passed: haveAllPassed === true });
    await sumUp(ask, report, false);
    if (report.problems.length > 0) {
      throw new Error(report.problems.join("\n\n"));
    }
  });
}

/** @type {typeof import("./types.js").calls} */
export async function calls() {
  return (await server())("calls");
}

const FILLER = "This answer is scripted, and no model wrote it.";

/** @type {import("./types.js").Script} */
export const script = {
  fail: (status, { retryAfter, message, ...options } = {}) =>
    addStep({ status, retry_after: retryAfter, text: message }, options),
  answer: (text, options) => addStep({ text }, options),
  callTool: (name, input = {}, { text, ...options } = {}) =>
    addStep({ tool_calls: [{ name, arguments: input }], text }, options),
  delay: (seconds, text = FILLER, options = {}) => addStep({ delay: seconds, text }, options),
  cut: (after, text = FILLER, options = {}) => addStep({ cut_after: after, text }, options),
};

/** In JSON, `Infinity` becomes null, which stands for all the rest. @param {object} step @param {object} [options] */
async function addStep(step, options) {
  const problem = await (await server())("script", { step: { times: 1, ...step, ...options } });
  if (problem) {
    throw new Error(`tapstone cannot script this: ${problem}`);
  }
}

/** @returns {Promise<Ask>} */
function server() {
  if (!(SERVER in process)) {
    throw new Error(
      "tapstone's recordings are off; call useRecordings in a set-up file, and not while `tapstone run` uses a ledger",
    );
  }
  return /** @type {Promise<Ask>} */ (Reflect.get(process, SERVER));
}

/** Tests with one name are numbered, so that each has a folder. @param {string[]} names */
function numbered(names) {
  const counts = new Map();
  return names.map((name) => withNumber(name, counts));
}

/** @param {string} name @param {Map<string, number>} counts */
function withNumber(name, counts) {
  const count = (counts.get(name) ?? 0) + 1;
  counts.set(name, count);
  return count === 1 ? name : `${name} (${count})`;
}

/** A retry is the same test. @returns {(context: any) => Test} */
function identifier() {
  const known = new WeakMap();
  const counts = new Map();
  return (context) => {
    const key = context.task ?? context;
    if (!known.has(key)) {
      const name = context.task ? fullName(context.task) : (context.fullName ?? context.name);
      const file = relative(process.cwd(), context.task?.file.filepath ?? process.argv[1]).replaceAll(sep, "/");
      known.set(key, { name, place: [file, withNumber(name, counts)], context });
    }
    return known.get(key);
  };
}

/** @param {any} task @returns {string} */
function fullName(task) {
  return task.suite && !task.suite.filepath ? `${fullName(task.suite)} > ${task.name}` : task.name;
}

/** The names of all the tests in a file or suite, also of those that will not run. @param {any} suite @returns {string[]} */
function testsIn(suite) {
  return suite.tasks.flatMap((/** @type {any} */ task) => (task.tasks ? testsIn(task) : [fullName(task)]));
}

/** @param {any} context */
function hasPassed(context) {
  const result = context.task?.result;
  return context.task ? result?.state === "pass" && !result.pending : context.passed === true;
}

/** @param {Ask} ask @param {any} report @param {boolean} knowsUnused */
async function sumUp(ask, report, knowsUnused) {
  const unused = knowsUnused ? report.unused : [];
  const drops = !["", "0", "false"].includes(process.env.TAPSTONE_DROP_UNUSED ?? "");
  if (drops) {
    await ask("drop", { files: unused });
  }
  const { warnings, moved, recorded } = report;
  const lists = { "warning:": warnings, moved, recorded, [drops ? "dropped" : "unused"]: unused };
  for (const [what, items] of Object.entries(lists)) {
    for (const item of items) {
      process.stderr.write(`tapstone: ${what} ${item}\n`);
    }
  }
}

/** @param {Record<string, string | null>} variables */
function setVariables(variables) {
  for (const [name, value] of Object.entries(variables)) {
    if (value === null) {
      delete process.env[name];
    } else {
      process.env[name] = value;
    }
  }
}

/** The program in the npm package, if that is installed. On Windows the package's command is a script, which cannot be spawned. */
function findProgram() {
  const file = `@tapstone/${process.platform}-${process.arch}/bin/tapstone${process.platform === "win32" ? ".exe" : ""}`;
  try {
    // Some package managers let only the main package see its optional one.
    const main = createRequire(join(process.cwd(), "package.json")).resolve("tapstone/package.json");
    return createRequire(main).resolve(file);
  } catch {
    return "tapstone";
  }
}

/** Starts `tapstone fixture`, which stops when this process does. @param {string} folder @returns {Promise<Ask>} */
async function start(folder) {
  const { TAPSTONE_BINARY, TAPSTONE_RECORD, TAPSTONE_TIMING } = process.env;
  const flags = [
    TAPSTONE_RECORD ? ["--record", TAPSTONE_RECORD] : [],
    TAPSTONE_TIMING ? ["--timing", TAPSTONE_TIMING] : [],
  ].flat();
  const child = spawn(TAPSTONE_BINARY || findProgram(), ["fixture", ...flags, "--", folder], { detached: true });
  const handles = /** @type {import("net").Socket[]} */ (
    /** @type {unknown} */ ([child, child.stdin, child.stdout, child.stderr])
  );
  let said = "";
  child.stderr.on("data", (bytes) => {
    said = `${said}${bytes}`.slice(-4000);
    process.stderr.write(bytes);
  });
  // If it has gone, its closing says why.
  child.stdin.on("error", () => {});
  const stopped = new Promise((resolve) => {
    child.on("error", (error) => resolve(`${error.message}; install tapstone, or name it in TAPSTONE_BINARY`));
    child.on("close", (status) => resolve(said || `tapstone stopped with status ${status}`));
  });
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  let waiting = 0;

  async function read() {
    waiting += 1;
    handles.map((handle) => handle.ref());
    const line = await Promise.race([lines.next(), stopped]);
    if (line.value === undefined) {
      throw new Error(await stopped);
    }
    waiting -= 1;
    // It must not keep the tests' process alive.
    handles.map((handle) => waiting === 0 && handle.unref());
    return JSON.parse(line.value);
  }

  const { environment, preload, drops_unused } = await read();
  if (drops_unused) {
    process.env.TAPSTONE_DROP_UNUSED = "1";
  }
  const outer = Object.keys(environment).map((name) => [name, process.env[name] ?? null]);
  setVariables({ ...environment, [OUTER]: JSON.stringify(Object.fromEntries(outer)) });
  if (!preload) {
    throw new Error("tapstone cannot lead this process's calls to the recordings; set TMPDIR to a writable folder");
  }
  Reflect.set(process, Symbol.for("tapstone.late"), true);
  createRequire(import.meta.url)(preload);
  return (order, members) => {
    child.stdin.write(`${JSON.stringify({ do: order, ...members })}\n`);
    return read();
  };
}
