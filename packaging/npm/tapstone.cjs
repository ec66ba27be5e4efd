#!/usr/bin/env node
// Runs the program in the optional package for this machine.

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");

const isWindows = process.platform === "win32";

function findProgram() {
  const name = `@tapstone/${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${name}/bin/tapstone${isWindows ? ".exe" : ""}`);
  } catch {
    console.error(
      `tapstone: ${name} is not installed. Install again without --omit=optional, on this kind of machine. ` +
        "If there is no such package, as for Alpine, build tapstone from its source",
    );
    return process.exit(1);
  }
}

function hasTerminal() {
  try {
    fs.closeSync(fs.openSync("/dev/tty", "r"));
    return true;
  } catch {
    return isWindows;
  }
}

/** @param {string} program */
function runAsChild(program) {
  const child = spawn(program, process.argv.slice(2), { stdio: "inherit" });
  // A terminal gives Ctrl-C to the program too, and twice would read as "stop now".
  process.on("SIGINT", () => hasTerminal() || child.kill("SIGINT"));
  for (const signal of /** @type {const} */ (["SIGTERM", "SIGHUP"])) {
    process.on(signal, () => isWindows || child.kill(signal));
  }
  child.on("error", (error) => {
    console.error(`tapstone: cannot run ${program}: ${error.message}`);
    process.exit(126);
  });
  child.on("exit", (code, signal) => process.exit(signal ? 128 + os.constants.signals[signal] : code));
}

const program = findProgram();
// Since Node 22.15 this process can become the program, and is then not in the way of any signal.
const execve = Reflect.get(process, "execve");
if (execve && !isWindows) {
  execve(program, [program, ...process.argv.slice(2)], process.env);
} else {
  runAsChild(program);
}
